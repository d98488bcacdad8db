//! The `optim` suite: a table for each family, whose lines run all the steps and give the
//! outputs. A step that is wrapped in [`Args::function`](crate::args::Args::function) is compiled
//! if the run is.

use rushlight::{Result, Tensor};

use crate::case::{Case, Results, numbered};
use crate::table::{Table, find};

#[rustfmt::skip]
const TABLES: &[Table<Vec<Tensor>>] = &[
];

pub fn run(case: &Case) -> Result<Results> {
    Ok(numbered(find(TABLES, case.name)?(&case.args("args")?)?).collect())
}
