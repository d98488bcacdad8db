//! The `ops` suite: a table for each family, whose lines give the outputs.

mod distributions;
mod elementwise;
mod fourier;
mod indexing;
mod linalg;
mod losses;
mod matrices;
mod reductions;
mod shapes;
mod special;
pub mod vision;

use rushlight::{DType, Result, Tensor};

use crate::case::{Case, Results};
use crate::table::{Table, find};

#[rustfmt::skip]
pub const TABLES: &[Table<Vec<Tensor>>] = &[
    distributions::TABLE,
    elementwise::TABLE,
    fourier::TABLE,
    indexing::TABLE,
    linalg::TABLE,
    losses::TABLE,
    matrices::TABLE,
    reductions::TABLE,
    shapes::TABLE,
    special::TABLE,
    vision::TABLE,
];

pub fn run(case: &Case) -> Result<Results> {
    let compiled = case.compiled && !shape_depends_on_data(case)?;
    Case { compiled, ..*case }.differentiate(&[], &find(TABLES, case.name)?)
}

/// Such a call cannot be traced.
fn shape_depends_on_data(case: &Case) -> Result<bool> {
    let is_mask = |index: &&Tensor| index.dtype() == DType::Bool;
    Ok(match case.name {
        "bincount" | "masked_select" | "nonzero" | "repeat_interleave.tensor" | "unique" => true,
        "index" | "index_put" => case.args("args")?.tensors("indices").iter().any(is_mask),
        "one_hot" => case.args("args")?.int("num_classes") == -1,
        _ => false,
    })
}
