//! The `optim` suite: a table for each family, whose lines run all the steps and give the
//! outputs. A step that is wrapped in [`Args::function`](crate::args::Args::function) is compiled
//! if the run is.

mod optimizers;
mod schedules;

use rushlight::{Result, Tensor};

use crate::case::{Case, Results, numbered};
use crate::table::{Table, find};

pub const TABLES: &[Table<Vec<Tensor>>] = &[optimizers::TABLE, schedules::TABLE];

pub fn run(case: &Case) -> Result<Results> {
    Ok(numbered(find(TABLES, case.name)?(&case.args("args")?)?).collect())
}
