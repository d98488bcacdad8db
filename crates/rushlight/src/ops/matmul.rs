//! Matrix products, with PyTorch's rules for vectors and batches.

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Op, Shape, Spec};
use smallvec::SmallVec;

use crate::autograd::{BackwardStep, GradientParts, parts};
use crate::context::op;
use crate::dispatch::{Kernel, sum_over_rows};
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
            let x = self.shape();
            let w = weight.shape();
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

/// The shape of one side of a product.
struct Factor<'a> {
    batch: &'a [usize],
    /// The rows of the left side, or the columns of the right. A vector has none.
    kept: Option<usize>,
    /// The size that is summed over.
    depth: usize,
}

/// The two sides of a product, and the shape that their batches broadcast to.
fn factors<'a>(a: &'a [usize], b: &'a [usize]) -> Result<(Factor<'a>, Factor<'a>, Shape)> {
    let left = match *a {
        [ref batch @ .., rows, depth] => Factor { batch, kept: Some(rows), depth },
        [depth] => Factor { batch: &[], kept: None, depth },
        [] => bail!(Shape, "cannot multiply {a:?} by {b:?}: each needs a dimension"),
    };
    let right = match *b {
        [ref batch @ .., depth, columns] => Factor { batch, kept: Some(columns), depth },
        [depth] => Factor { batch: &[], kept: None, depth },
        [] => bail!(Shape, "cannot multiply {a:?} by {b:?}: each needs a dimension"),
    };
    let columns = left.depth;
    let rows = right.depth;
    ensure!(
        columns == rows,
        Shape,
        "cannot multiply {a:?} by {b:?}: {columns} columns against {rows} rows"
    );
    let Ok(batch) = broadcast(left.batch, right.batch) else {
        bail!(
            Shape,
            "cannot multiply {a:?} by {b:?}: batch {:?} against {:?}",
            left.batch,
            right.batch
        );
    };
    Ok((left, right, batch))
}

/// Checks the operands, and brings them to the matrices of one batch shape that the kernel takes.
fn multiply(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    // In mixed precision, this casts each to the half type.
    let a = a.autocast()?;
    let b = b.autocast()?;
    let bias = bias.map(Tensor::autocast).transpose()?;
    a.expect_same_dtype(&b)?;
    ensure!(a.dtype() != DType::Bool, DType, "cannot multiply matrices of bool");
    let (left, right, batch) = factors(a.shape(), b.shape())?;
    let shape: Shape = batch.iter().copied().chain(left.kept).chain(right.kept).collect();
    check_size(&shape)?;

    let [m, k, n] = [left.kept.unwrap_or(1), left.depth, right.kept.unwrap_or(1)];
    let (x, y) = if right.batch.is_empty() {
        // Against one matrix, the whole batch is a single tall product.
        let all_rows = left.batch.iter().product::<usize>() * m;
        (a.reshaped(&[all_rows, k])?, b.reshaped(&[k, n])?)
    } else {
        let x = a.reshaped(&joined(left.batch, &[m, k]))?;
        (x.expanded(&joined(&batch, &[m, k]))?, b.expanded(&joined(&batch, &[k, n]))?)
    };

    let Some(bias) = bias else { return product(&x, &y, None)?.reshaped(&shape) };
    a.expect_same_dtype(&bias)?;
    let found = bias.shape();
    ensure!(
        expands_to(found, &shape),
        Shape,
        "a bias of {found:?} does not fit the result {shape:?}"
    );
    let is_same_for_each_row = found.len() <= usize::from(right.kept.is_some());
    if is_same_for_each_row {
        product(&x, &y, Some(&bias))?.reshaped(&shape)
    } else {
        product(&x, &y, None)?.reshaped(&shape)?.try_add(&bias)
    }
}

fn joined(first: &[usize], second: &[usize]) -> Shape {
    first.iter().chain(second).copied().collect()
}

/// The kernel and its rule, on matrices with one batch shape. The bias is added by the epilogue.
pub(super) fn product(a: &Tensor, b: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let builder = Builder::default();
    let mut element = builder.input(a.dtype());
    if let Some(bias) = bias {
        element = element + builder.input(bias.dtype());
    }
    let matmul = Op::Matmul(builder.finish([element]).into());

    let last = a.rank() - 1;
    let shape = joined(&a.shape()[..last], &b.shape()[last..]);
    let inputs: SmallVec<[&Tensor; 3]> = [a, b].into_iter().chain(bias).collect();
    let mut kernel = Kernel::new(matmul, &inputs, [Spec::contiguous(a.dtype(), &shape)]);
    if let Some(bias) = kernel.views.get_mut(2) {
        bias.layout = bias.layout.expand(&shape);
    }
    // A quantised weight has a kernel of its own, which multiplies without decoding it.
    let result = match kernel.on_blocks()? {
        Some(result) => result,
        None => kernel.one()?,
    };

    let rule = MatmulRule {
        a: b.requires_grad().then(|| a.clone()),
        b: a.requires_grad().then(|| b.clone()),
        a_is_column_major: is_column_major(a),
        b_is_column_major: is_column_major(b),
        b_is_shared: !b.is_batched(),
    };
    Ok(result.with_rule(&inputs, move |step| rule.run(step)))
}

/// For `a · b + bias`, the gradients are `grad · bᵀ`, `aᵀ · grad` and `grad`.
struct MatmulRule {
    /// Each is saved only if the other has a gradient.
    a: Option<Tensor>,
    b: Option<Tensor>,
    /// A gradient is laid out as its operand is, so that the optimiser reads both in order.
    a_is_column_major: bool,
    b_is_column_major: bool,
    /// Whether all the examples of any `vmap` have the same `b`.
    b_is_shared: bool,
}

impl MatmulRule {
    fn run(&self, step: &BackwardStep) -> Result<GradientParts> {
        let grad = step.grad();
        let for_a = step.when(0, || {
            let b = self.b.as_ref().expect("saved for the gradient of `a`");
            product_in_order(grad, &transposed(b), self.a_is_column_major)
        })?;
        let for_b = step.when(1, || {
            let a = self.a.as_ref().expect("saved for the gradient of `b`");
            // This only calls the closure, but under `vmap` it may give it all the examples' rows.
            sum_over_rows(self.b_is_shared, [a, grad], |a, grad| {
                product_in_order(&transposed(a), grad, self.b_is_column_major)
            })
        })?;
        Ok(parts![for_a, for_b, grad.clone()])
    }
}

/// `x · y`, which in column-major order is the transpose of `yᵀ · xᵀ`.
fn product_in_order(x: &Tensor, y: &Tensor, column_major: bool) -> Result<Tensor> {
    if column_major {
        return Ok(transposed(&product(&transposed(y), &transposed(x), None)?));
    }
    product(x, y, None)
}

fn transposed(matrices: &Tensor) -> Tensor {
    matrices.transposed(matrices.rank() - 2, matrices.rank() - 1)
}

fn is_column_major(matrices: &Tensor) -> bool {
    matches!(matrices.layout().strides[..], [.., 1, column_stride] if column_stride > 1)
}
