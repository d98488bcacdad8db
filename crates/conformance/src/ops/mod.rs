//! The `ops` suite: a table for each family, whose lines give the outputs.

mod matrices;
pub mod vision;

use rushlight::{Result, Tensor};

use crate::case::{Case, Results};
use crate::table::{Table, find};

#[rustfmt::skip]
const TABLES: &[Table<Vec<Tensor>>] = &[
    matrices::TABLE,
    vision::TABLE,
];

pub fn run(case: &Case) -> Result<Results> {
    case.differentiate(&[], &find(TABLES, case.name)?)
}
