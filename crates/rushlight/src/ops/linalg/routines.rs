//! The CPU's factorisations, on tensors.

use rushlight_cpu::linalg::{self, QrSizes, Triangle};

use super::TriangularOptions;
use super::lu::{Factors, Singular};
use crate::ops::routine::routine;
use crate::{DType, Result, Tensor};

pub(super) fn lu(a: &Tensor, singular: Singular) -> Result<Factors> {
    let [count, side, _] = a.sizes()?;
    let refuses = singular == Singular::Refuse;
    let outputs =
        [(a.dtype(), a.shape()), (DType::I64, &[count, side]), (DType::Bool, &[count, 1, 1])];
    let [packed, rows, odd] =
        routine(("lu", refuses.into()), [a], outputs, move |a, to| linalg::lu(a, refuses, to))?;
    Ok(Factors { packed, rows, odd, by_routine: true })
}

pub(super) fn lu_solve(factors: &Factors, b: &Tensor, transposed: bool) -> Result<Tensor> {
    let inputs = [&factors.packed, &factors.rows, b];
    let [x] = routine(
        ("lu_solve", transposed.into()),
        inputs,
        [(b.dtype(), b.shape())],
        move |inputs, x| linalg::lu_solve(inputs, transposed, x),
    )?;
    Ok(x)
}

pub(super) fn substitute(a: &Tensor, b: &Tensor, options: TriangularOptions) -> Result<Tensor> {
    let triangle = Triangle { upper: options.is_upper(), unit: options.is_unit() };
    let identity = ("solve_triangular", 2 * u64::from(triangle.upper) + u64::from(triangle.unit));
    let [x] = routine(identity, [a, b], [(b.dtype(), b.shape())], move |inputs, x| {
        linalg::solve_triangular(inputs, triangle, x)
    })?;
    Ok(x)
}

/// The lower factor, from the lower triangle.
pub(super) fn cholesky(a: &Tensor) -> Result<Tensor> {
    let [upper] = routine(("cholesky", 0), [&a.mt()?], [(a.dtype(), a.shape())], linalg::cholesky)?;
    upper.mt()
}

/// `Q` and `R`, with this many columns and rows.
pub(super) fn qr(a: &Tensor, q_columns: usize, r_rows: usize) -> Result<[Tensor; 2]> {
    let [count, rows, columns] = a.sizes()?;
    let sizes = QrSizes { q_columns, r_rows };
    let shapes = [[count, q_columns, rows], [count, columns, r_rows]];
    let outputs = shapes.each_ref().map(|shape| (a.dtype(), &shape[..]));
    let [q, r] = routine(("qr", 0), [a], outputs, move |a, outputs| linalg::qr(a, sizes, outputs))?;
    Ok([q.mt()?, r.mt()?])
}
