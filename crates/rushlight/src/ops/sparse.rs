//! Sparse matrices, and their product with dense ones.

use rushlight_kernel::{Named, Op, Spec};
use smallvec::smallvec;

use super::{BackwardKernel, FusedOp, FusedOperand};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::fault::Fault;
use crate::tensor::Tensors;
use crate::tensor::shape::check_size;
use crate::trace::arrays;
use crate::{DType, Result, Tensor};

/// A matrix that stores only some entries, such as the edges of a graph. Entries may come in any
/// order, and those that repeat a position add up. Gradients flow to the values.
///
/// ```
/// # use rushlight::prelude::*;
/// let edges = tensor![[0, 1, 1], [1, 0, 1]];
/// let matrix = rushlight::SparseTensor::coo(&edges, &tensor![2.0, 3.0, 4.0], [2, 2])?;
/// assert_eq!(matrix.mm(&tensor![[1.0], [10.0]])?.to_vec::<f32>()?, [20.0, 43.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SparseTensor {
    pub(super) rows: Tensor,
    pub(super) columns: Tensor,
    pub(super) values: Tensor,
    pub(super) shape: [usize; 2],
}

impl SparseTensor {
    /// From the entries' `[2, count]` rows and columns, and their `[count]` values.
    #[doc(alias = "sparse_coo_tensor")]
    #[track_caller]
    pub fn coo(indices: &Tensor, values: &Tensor, shape: [usize; 2]) -> Result<Self> {
        op("SparseTensor::coo", || {
            let found = indices.shape();
            ensure!(
                matches!(found, [2, _]),
                Shape,
                "the indices must be [2, count], not {found:?}"
            );
            Self::checked(&indices.select(0, 0)?, &indices.select(0, 1)?, values, shape)
        })
    }

    /// From compressed rows: those of row `i` are the entries from `offsets[i]` up to
    /// `offsets[i + 1]`.
    #[doc(alias = "sparse_csr_tensor")]
    #[track_caller]
    pub fn csr(
        offsets: &Tensor,
        columns: &Tensor,
        values: &Tensor,
        shape: [usize; 2],
    ) -> Result<Self> {
        op("SparseTensor::csr", || {
            let found = offsets.shape();
            let rows = shape[0];
            let fits = matches!(found, &[len] if len.checked_sub(1) == Some(rows));
            ensure!(fits, Shape, "{rows} rows need one more offset than that, not {found:?}");
            Self::checked(&offsets.segment_of_each(columns.numel())?, columns, values, shape)
        })
    }

    fn checked(
        rows: &Tensor,
        columns: &Tensor,
        values: &Tensor,
        shape: [usize; 2],
    ) -> Result<Self> {
        shape.iter().try_for_each(|&size| check_size(&[size]))?;
        let found = columns.shape();
        ensure!(found.len() == 1, Shape, "expected a vector of columns, not {found:?}");
        let rows = rows.as_index()?.contiguous();
        let columns = columns.as_index()?.contiguous();
        for (index, size) in [(&rows, shape[0]), (&columns, shape[1])] {
            let message = format_args!("an entry lies outside the matrix of {shape:?}");
            index.refuse_saying(Fault::OutsideMatrix, message, |i| i.lt(0) | i.ge(size))?;
        }
        Self { rows, columns, values: values.clone(), shape }.with_values(values)
    }

    /// The same positions with other values, such as the attention that each edge gets.
    #[track_caller]
    pub fn with_values(&self, values: &Tensor) -> Result<Self> {
        op("SparseTensor::with_values", || {
            values.check()?;
            let found = values.shape();
            let count = self.rows.numel();
            ensure!(found == [count], Shape, "expected a vector of {count} values, not {found:?}");
            Ok(Self { values: values.clone(), ..self.clone() })
        })
    }

    /// The numbers of rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The `[2, count]` rows and columns of the entries.
    #[track_caller]
    pub fn indices(&self) -> Result<Tensor> {
        op("SparseTensor::indices", || Tensor::stack(&[&self.rows, &self.columns], 0))
    }

    /// The values of the entries.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The transpose, which copies nothing.
    pub fn t(&self) -> Self {
        let [height, width] = self.shape;
        Self {
            rows: self.columns.clone(),
            columns: self.rows.clone(),
            values: self.values.clone(),
            shape: [width, height],
        }
    }

    /// The same matrix with one entry for each position, in order of rows. Its products are
    /// faster. The number of entries depends on the indices, so they cannot be traced.
    #[doc(alias = "to_sparse_csr")]
    #[track_caller]
    pub fn coalesce(&self) -> Result<Self> {
        op("coalesce", || {
            let (positions, merged, _) = self.positions()?.unique()?;
            let width = self.shape[1].max(1);
            let [rows, columns] = Tensor::zip_map([&positions], |[at]| [at / width, at % width])?;
            let values = self.zeros(positions.shape())?.accumulated(0, &merged, &self.values)?;
            Ok(Self { rows, columns, values, shape: self.shape })
        })
    }

    /// The whole matrix, zeros included.
    #[track_caller]
    pub fn to_dense(&self) -> Result<Tensor> {
        op("to_dense", || {
            let positions = self.positions()?;
            let zeros = self.zeros(&[self.shape[0] * self.shape[1]])?;
            zeros.accumulated(0, &positions, &self.values)?.reshaped(&self.shape)
        })
    }

    /// This matrix times a dense one, as `torch.sparse.mm`.
    #[doc(alias = "spmm", alias = "matmul")]
    #[track_caller]
    pub fn mm(&self, dense: &Tensor) -> Result<Tensor> {
        op("SparseTensor::mm", || {
            let own = self.shape;
            let found = dense.shape();
            let fits = found.len() == 2 && found[0] == own[1];
            ensure!(fits, Shape, "cannot multiply a sparse {own:?} by {found:?}");
            check_size(&[own[0], found[1]])?;
            let values = self.values.autocast_beside(dense)?;
            let dense = dense.autocast_beside(&self.values)?;
            values.expect_same_dtype(&dense)?;
            product([&self.rows, &self.columns, &values, &dense], own[0])
        })
    }

    /// Where each entry lies in row-major order.
    fn positions(&self) -> Result<Tensor> {
        check_size(&self.shape)?;
        let width = self.shape[1];
        Tensor::map_as([&self.rows, &self.columns], DType::I64, |[row, col]| row * width + col)
    }

    fn zeros(&self, shape: &[usize]) -> Result<Tensor> {
        Tensor::filled(shape, 0.into(), self.values.dtype(), self.values.device())
    }
}

/// [`Named::SparseMatmul`] of its four operands, with `height` rows.
fn product(inputs: [&Tensor; 4], height: usize) -> Result<Tensor> {
    let [rows, columns, values, dense] = inputs;
    // ONNX has no such operator.
    if arrays::is_active() {
        return definition(rows, columns, values, dense, height);
    }
    let spec = |shape: &[usize]| Spec::contiguous(dense.dtype(), shape);
    let output = spec(&[height, dense.shape()[1]]);
    let fused = FusedOp {
        define,
        forward: Kernel::new(Op::Named(Named::SparseMatmul), &inputs, [output]),
        backward: smallvec![
            BackwardKernel {
                op: Op::Named(Named::SampledMatmul),
                reads: smallvec![
                    FusedOperand::Input(0),
                    FusedOperand::Input(1),
                    FusedOperand::Grad,
                    FusedOperand::Input(3)
                ],
                gives: smallvec![(2, spec(values.shape()))],
            },
            // The transpose has the same entries, with rows for columns.
            BackwardKernel {
                op: Op::Named(Named::SparseMatmul),
                reads: smallvec![
                    FusedOperand::Input(1),
                    FusedOperand::Input(0),
                    FusedOperand::Input(2),
                    FusedOperand::Grad
                ],
                gives: smallvec![(3, spec(dense.shape()))],
            },
        ],
    };
    fused.run(move |x| definition(&x[0], &x[1], &x[2], &x[3], height))
}

/// Either sparse op in plain ones.
pub(super) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    let [rows, columns, left, right] = inputs else { unreachable!("a sparse op has four inputs") };
    let result = if *op == Named::SparseMatmul {
        definition(rows, columns, left, right, outputs[0].layout.shape[0])?
    } else {
        let pairs = [&left.index_select(0, rows)?, &right.index_select(0, columns)?];
        Tensor::map_as(pairs, left.dtype().widened(), |[a, b]| a * b)?.sum(1)?
    };
    Ok(smallvec![result])
}

fn definition(
    rows: &Tensor,
    columns: &Tensor,
    values: &Tensor,
    dense: &Tensor,
    height: usize,
) -> Result<Tensor> {
    let wide = dense.dtype().widened();
    let inputs = [&dense.index_select(0, columns)?, &values.unsqueeze(1)?];
    let terms = Tensor::map_as(inputs, wide, |[x, value]| x * value)?;
    let zeros = Tensor::filled(&[height, dense.shape()[1]], 0.into(), wide, dense.device())?;
    zeros.index_add(0, rows, &terms)?.cast(dense.dtype())
}

impl Tensor {
    /// For each of `len` elements, the number of the last of these offsets that is not past it.
    pub(super) fn segment_of_each(&self, len: usize) -> Result<Self> {
        let offsets = self.as_index()?;
        offsets.refuse(Fault::BadOffsets, |offset| offset.gt(len))?;
        offsets
            .sliced(0, 0, self.numel().min(1), 1)
            .refuse(Fault::BadOffsets, |first| first.ne(0))?;
        offsets.diff(0)?.refuse(Fault::BadOffsets, |gap| gap.lt(0))?;
        let zeros = Self::filled(&[len + 1], 0.into(), DType::I64, self.device())?;
        let starts = zeros.scatter_added(0, &offsets, &offsets.ones_like())?;
        starts.sliced(0, 0, len, 1).cumsum(0)?.try_sub(1)
    }
}
