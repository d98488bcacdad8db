//! Matrix products, with PyTorch's rules for vectors and batches.

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Layout, Op, Shape, Spec};
use smallvec::SmallVec;

use crate::autograd::parts;
use crate::context::{Ambient, op};
use crate::dispatch::{Averaged, Kernel};
use crate::error::{bail, ensure};
use crate::tensor::shape::{broadcast, check_size, expands_to};
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The matrix product over the last two dimensions; the others broadcast. A vector counts as
    /// a row on the left and a column on the right, and that dimension is then dropped.
    #[track_caller]
    pub fn matmul(&self, other: &Tensor) -> Result<Self> {
        op("matmul", || multiply(self, other, None))
    }

    /// `self · weightᵀ + bias` in one kernel, where `weight` is `[outputs, inputs]`.
    #[track_caller]
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Self> {
        op("linear", || {
            let (x, w) = (self.shape(), weight.shape());
            ensure!(matches!(w.len(), 1 | 2), Shape, "the weight must be a matrix, not {w:?}");
            let features = w[w.len() - 1];
            let fits = x.last() == Some(&features);
            ensure!(
                fits,
                Shape,
                "the weight {w:?} takes {features} features, but the input is {x:?}"
            );
            multiply(self, &weight.transposed(0, w.len() - 1), bias)
        })
    }
}

fn multiply(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (a, b, bias) = (a.autocast()?, b.autocast()?, bias.map(Tensor::autocast).transpose()?);
    a.expect_same_dtype(&b)?;
    ensure!(a.dtype() != DType::Bool, DType, "cannot multiply matrices of bool");
    let (left, right) = (a.shape(), b.shape());
    let (Some((&k, rows)), Some((batch, inner, columns))) = (left.split_last(), split_right(right))
    else {
        bail!(Shape, "cannot multiply {left:?} by {right:?}: each needs a dimension");
    };
    ensure!(
        k == inner,
        Shape,
        "cannot multiply {left:?} by {right:?}: {k} columns against {inner} rows"
    );
    let (outer, rows) = rows.split_at(rows.len().saturating_sub(1));
    let Ok(common) = broadcast(outer, batch) else {
        bail!(Shape, "cannot multiply {left:?} by {right:?}: batch {outer:?} against {batch:?}");
    };
    let shape = joined(&joined(&common, rows), columns);
    check_size(&shape)?;

    let (m, n) = (rows.iter().product(), columns.iter().product());
    let (x, y) = match batch {
        // Against one matrix, the whole batch is a single tall product.
        [] => (a.reshaped(&[outer.iter().product::<usize>() * m, k])?, b.reshaped(&[k, n])?),
        _ => {
            let x = a.reshaped(&joined(outer, &[m, k]))?.expanded(&joined(&common, &[m, k]))?;
            (x, b.expanded(&joined(&common, &[k, n]))?)
        }
    };
    let Some(bias) = bias else { return product(&x, &y, None)?.reshaped(&shape) };
    a.expect_same_dtype(&bias)?;
    let found = bias.shape();
    ensure!(
        expands_to(found, &shape),
        Shape,
        "a bias of {found:?} does not fit the result {shape:?}"
    );
    match found.len() <= columns.len() {
        true => product(&x, &y, Some(&bias))?.reshaped(&shape),
        false => product(&x, &y, None)?.reshaped(&shape)?.try_add(&bias),
    }
}

/// The batch, the rows and, unless it is a vector, the columns of a right operand.
fn split_right(shape: &[usize]) -> Option<(&[usize], usize, &[usize])> {
    let (batch, matrix) = shape.split_at(shape.len().saturating_sub(2));
    matrix.split_first().map(|(&rows, columns)| (batch, rows, columns))
}

fn joined(first: &[usize], second: &[usize]) -> Shape {
    first.iter().chain(second).copied().collect()
}

/// The kernel, on matrices with one batch shape.
pub(super) fn product(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let last = a.rank() - 1;
    let shape = joined(&a.shape()[..last], &b.shape()[last..]);
    let builder = Builder::default();
    let sum = builder.input(a.dtype());
    let epilogue = builder.finish([bias.map_or(sum, |bias| sum + builder.input(bias.dtype()))]);
    let inputs: SmallVec<[_; 3]> = [a, b].into_iter().chain(bias).collect();
    let output = Spec::contiguous(a.dtype(), &shape);
    let mut kernel = Kernel::new(Op::Matmul(epilogue.into()), &inputs, [output]);
    kernel.views[2..].iter_mut().for_each(|view| view.layout = view.layout.expand(&shape));

    // Each operand is needed only for the other's gradient.
    let saved_a = b.requires_grad().then(|| a.clone());
    let saved_b = a.requires_grad().then(|| b.clone());
    let flipped = [a, b].map(|operand| is_column_major(operand.layout()));
    let is_shared = !b.is_batched();
    let result = match kernel.on_blocks()? {
        Some(result) => result,
        None => kernel.one()?,
    };
    Ok(result.with_rule(&inputs, move |step| {
        let (grad, t) = (step.grad(), |x: &Tensor| x.transposed(last - 1, last));
        // A gradient is laid out as its operand is, so that the optimiser reads both in order.
        let oriented = |x: &Tensor, y: &Tensor, flipped| match flipped {
            true => Ok(t(&product(&t(y), &t(x), None)?)),
            false => product(x, y, None),
        };
        let da =
            saved_b.as_ref().filter(|_| step.wants(0)).map(|b| oriented(grad, &t(b), flipped[0]));
        let for_b = |a: &Tensor| match Averaged::with(|level| *level) {
            // One product over all the rows of a `vmap` spares a gradient for each example.
            Some(level) if is_shared && last == 1 && level.size > 0 && a.dtype() != DType::F16 => {
                let rows = |x: &Tensor| level.stack_of(x).flatten(0, 1);
                oriented(&t(&rows(a)?), &rows(grad)?, flipped[1])?.try_div(level.size)
            }
            _ => oriented(&t(a), grad, flipped[1]),
        };
        let db = saved_a.as_ref().filter(|_| step.wants(1)).map(for_b);
        Ok(parts![da.transpose()?, db.transpose()?, grad.clone()])
    }))
}

fn is_column_major(layout: &Layout) -> bool {
    let last = layout.rank() - 1;
    layout.strides[last - 1] == 1 && layout.strides[last] > 1
}
