//! Reading and adding at positions that another tensor gives. Each is the other's gradient.

use rushlight_graph::array::Span;
use rushlight_kernel::{Op, Reduction, Shape, Spec};

use crate::autograd::{GradientPart, parts};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::tensor::shape::{broadcast, check_size, resized};
use crate::{DType, Result, Tensor};

impl Tensor {
    /// `out[.., i, ..] = self[.., index[.., i, ..], ..]` along `dim`, in the shape of `index`.
    #[track_caller]
    pub fn gather(&self, dim: isize, index: &Tensor) -> Result<Self> {
        op("gather", || {
            let dim = self.axis(dim)?;
            if index.numel() == 0 {
                return self.flatten(0, -1)?.sliced(0, 0, 0, 1).reshaped(index.shape());
            }
            let source = self.at_least_1d()?;
            let lifted = index.as_index()?.at_least_1d()?;
            source.trimmed_to(&lifted, Some(dim))?.gathered(dim, &lifted)?.reshaped(index.shape())
        })
    }

    /// The positions of `dim` that a vector `index` lists.
    #[track_caller]
    pub fn index_select(&self, dim: isize, index: &Tensor) -> Result<Self> {
        op("index_select", || {
            let dim = self.axis(dim)?;
            let source = self.at_least_1d()?;
            let picked = source.gathered(dim, &index.spread_along(dim, source.shape())?)?;
            if self.rank() == 0 { picked.reshape(()) } else { Ok(picked) }
        })
    }

    /// As [`gather`](Self::gather), but the other dimensions broadcast, and positions may count
    /// from the end.
    #[track_caller]
    pub fn take_along_dim(&self, index: &Tensor, dim: isize) -> Result<Self> {
        op("take_along_dim", || {
            let dim = self.axis_among(dim, self.rank())?;
            let own = self.shape();
            let found = index.shape();
            ensure!(own.len() == found.len(), Shape, "an index of {found:?} does not fit {own:?}");
            let common = broadcast(&resized(own, dim, 1), &resized(found, dim, 1))?;
            let index = index.wrapped(own[dim])?.expand(&resized(&common, dim, found[dim])[..])?;
            self.expand(&resized(&common, dim, own[dim])[..])?.gathered(dim, &index)
        })
    }

    /// These indices as i64, with negative ones counted back from `size`. Those out of range are
    /// left for the kernel to report.
    pub(crate) fn wrapped(&self, size: usize) -> Result<Self> {
        Ok(self.as_index()?.map(|i| (i.lt(0) & (i + size).ge(0)).select(i + size, i)))
    }

    /// These indices as i64.
    pub(crate) fn as_index(&self) -> Result<Self> {
        let dtype = self.dtype();
        ensure!(
            matches!(dtype, DType::I64 | DType::I32),
            DType,
            "indices must be i64 or i32, not {dtype}"
        );
        self.cast(DType::I64)
    }

    /// This vector of indices, running along `dim` and repeated over the rest of `shape`.
    pub(crate) fn spread_along(&self, dim: usize, shape: &[usize]) -> Result<Self> {
        ensure!(self.rank() <= 1, Shape, "expected a vector of indices, not {:?}", self.shape());
        let alone = resized(&Shape::from_elem(1, shape.len()), dim, self.numel());
        let spread = resized(shape, dim, self.numel());
        check_size(&spread)?;
        self.as_index()?.reshaped(&alone)?.expanded(&spread)
    }

    pub(crate) fn at_least_1d(&self) -> Result<Self> {
        self.reshaped(if self.rank() == 0 { &[1] } else { self.shape() })
    }

    /// The leading part that has the shape of `index`, in every dimension `but` one.
    pub(crate) fn trimmed_to(&self, index: &Tensor, but: Option<usize>) -> Result<Self> {
        Ok(self.spanned(self.leading(index, but)?))
    }

    /// Where [`trimmed_to`](Self::trimmed_to) lies.
    pub(super) fn leading(&self, index: &Tensor, but: Option<usize>) -> Result<Span> {
        let own = self.shape();
        let wanted = index.shape();
        let others = || (0..own.len()).filter(|&dim| Some(dim) != but);
        let fits = own.len() == wanted.len() && others().all(|dim| wanted[dim] <= own[dim]);
        ensure!(fits, Shape, "an index of {wanted:?} does not fit within {own:?}");
        Ok(others().fold(Span::default(), |all, dim| all.and(dim, 0, wanted[dim], 1)))
    }

    /// The gather kernel: `index` is i64, and differs from this shape only in `dim`.
    pub(crate) fn gathered(&self, dim: usize, index: &Tensor) -> Result<Self> {
        let output = Spec::contiguous(self.dtype(), index.shape());
        let gathered = Kernel::new(Op::Gather { dim }, &[self, index], [output]).one()?;
        let index = index.clone();
        Ok(gathered.with_rule(&[self], move |step| {
            let part =
                GradientPart::Lookup { dim, index: index.clone(), grad: step.grad().clone() };
            Ok([Some(part)].into_iter().collect())
        }))
    }

    /// The scatter kernel, with no gradient: `index` is as for a gather, and `source` has its shape.
    pub(crate) fn scattered(
        &self,
        dim: usize,
        index: &Tensor,
        source: &Tensor,
        reduction: Option<Reduction>,
    ) -> Result<Self> {
        // With an empty output no kernel runs, so none would notice.
        let room = self.shape()[dim] > 0 || index.numel() == 0;
        ensure!(room, Index, "every index is out of range for dimension {dim} of size 0");
        let output = Spec { dtype: self.dtype(), layout: self.layout().dense_like(self.shape()) };
        Kernel::new(Op::Scatter { dim, reduction }, &[self, index, source], [output]).one()
    }

    pub(crate) fn scatter_added(
        &self,
        dim: usize,
        index: &Tensor,
        source: &Tensor,
    ) -> Result<Self> {
        let sum = self.scattered(dim, index, source, Some(Reduction::Sum))?;
        let index = index.clone();
        Ok(sum.with_rule(&[self, source], move |step| {
            Ok(parts![step.grad().clone(), step.when(1, || step.grad().gathered(dim, &index))?])
        }))
    }
}
