//! Sorting, and what follows from it. Every sort is stable, and NaN is the greatest value.

use rushlight_kernel::program::Builder;
use rushlight_kernel::{Op, Reduction, Spec};

use super::{Value, result_type};
use crate::context::op;
use crate::dispatch::Kernel;
use crate::error::ensure;
use crate::{DType, Result, Tensor, autograd};

impl Tensor {
    /// The values in rising order along `dim`, and the positions that they came from.
    #[track_caller]
    pub fn sort(&self, dim: isize) -> Result<(Self, Self)> {
        op("sort", || self.ranked(dim, false, None))
    }

    /// As [`sort`](Self::sort), in falling order.
    #[track_caller]
    pub fn sort_descending(&self, dim: isize) -> Result<(Self, Self)> {
        op("sort", || self.ranked(dim, true, None))
    }

    /// The positions that put `dim` in rising order.
    #[track_caller]
    pub fn argsort(&self, dim: isize) -> Result<Self> {
        op("argsort", || Ok(self.detach().ranked(dim, false, None)?.1))
    }

    /// The positions that put `dim` in falling order.
    #[track_caller]
    pub fn argsort_descending(&self, dim: isize) -> Result<Self> {
        op("argsort", || Ok(self.detach().ranked(dim, true, None)?.1))
    }

    /// The `k` greatest values along `dim`, in falling order, and their positions.
    #[track_caller]
    pub fn topk(&self, k: usize, dim: isize) -> Result<(Self, Self)> {
        op("topk", || self.ranked(dim, true, Some(k)))
    }

    /// The `k` least values along `dim`, in rising order, and their positions: `topk` with
    /// `largest=False`.
    #[track_caller]
    pub fn bottomk(&self, k: usize, dim: isize) -> Result<(Self, Self)> {
        op("bottomk", || self.ranked(dim, false, Some(k)))
    }

    /// For each of `values`, the first position at which it could join these sorted rows. A
    /// vector serves values of any shape; otherwise only the last dimensions may differ.
    #[doc(alias = "bucketize")]
    #[track_caller]
    pub fn searchsorted(&self, values: &Tensor) -> Result<Self> {
        op("searchsorted", || bisect(&self.detach(), &values.detach(), false))
    }

    /// As [`searchsorted`](Self::searchsorted), but the last such position.
    #[track_caller]
    pub fn searchsorted_right(&self, values: &Tensor) -> Result<Self> {
        op("searchsorted", || bisect(&self.detach(), &values.detach(), true))
    }

    /// The first `k` values in order, or all of them, and their positions.
    fn ranked(&self, dim: isize, descending: bool, k: Option<usize>) -> Result<(Self, Self)> {
        let dim = self.axis(dim)?;
        let x = self.at_least_1d()?;
        let len = x.shape()[dim];
        let wants_greatest = k == Some(1) && descending;
        let k = k.unwrap_or(len);
        ensure!(k <= len, Argument, "cannot take {k} from dimension {dim} of {:?}", self.shape());
        if self.rank() == 0 {
            return Ok((self.clone(), Self::filled(&[], 0.into(), DType::I64, self.device())?));
        }
        if wants_greatest {
            let positions = x.reduced(Reduction::ArgMax, &[dim], DType::I64)?;
            return Ok((x.gathered(dim, &positions)?, positions));
        }
        #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
        if let Some(positions) = super::routine::select::first(&x, dim, k, descending)? {
            return Ok((x.gathered(dim, &positions)?, positions));
        }
        let outputs = [x.dtype(), DType::I64].map(|dtype| Spec::contiguous(dtype, x.shape()));
        let sorted = Kernel::new(Op::Sort { dim, descending }, &[&x], outputs).run()?;
        let [values, positions] = [0, 1].map(|output| sorted[output].sliced(dim, 0, k, 1));
        Ok((if autograd::wanted(&[&x]) { x.gathered(dim, &positions)? } else { values }, positions))
    }
}

/// A binary search for all the values at once, with a gather for each halving.
fn bisect(sorted: &Tensor, values: &Tensor, right: bool) -> Result<Tensor> {
    let shape = sorted.shape();
    let found = values.shape();
    let last = sorted.rank().saturating_sub(1);
    let fits = shape.len() == 1
        || (shape.len() > 1 && found.len() == shape.len() && found[..last] == shape[..last]);
    ensure!(fits, Shape, "cannot search rows of {shape:?} for values of {found:?}");
    let dtype = result_type(&[sorted, values].map(Value::Tensor));
    let flat = if last == 0 { values.flatten(0, -1)? } else { values.clone() };
    let sorted = sorted.cast(dtype)?;
    let flat = flat.cast(dtype)?;
    let len = shape[last];
    #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
    if let Some(positions) = super::routine::select::searched(&sorted, &flat, right)? {
        return positions.reshaped(found);
    }
    let filled = |at: usize| Tensor::filled(flat.shape(), at.into(), DType::I64, flat.device());
    let [mut low, mut high, mut middle] = [filled(0)?, filled(len)?, filled(len / 2)?];
    for _ in 0..usize::BITS - len.leading_zeros() {
        let inputs = [&low, &high, &middle, &sorted.gathered(last, &middle)?, &flat];
        let builder = Builder::default();
        let [start, end, at, probe, value] = inputs.map(|input| builder.input(input.dtype()));
        let before = if right { probe.gt(value) } else { probe.ge(value) };
        let (start, end) = (
            (!before & start.lt(end)).select(at + 1, start),
            (before & start.lt(end)).select(at, end),
        );
        let program = builder.finish([start, end, ((start + end) >> 1).minimum(len - 1)]);
        let next = Tensor::apply(program, &inputs, &[DType::I64; 3])?;
        [low, high, middle] = [0, 1, 2].map(|output| next[output].clone());
    }
    low.reshaped(found)
}
