//! Adding up the gradient of one tensor from all its uses. Slices and lookups are kept as they
//! come and written into one buffer at the end, so that taking a tensor apart in `n` pieces does
//! not cost `n` tensors of zeros.

use alloc::vec::Vec;

use rushlight_graph::array::Span;
use rushlight_kernel::Spec;

use super::GradientPart;
use crate::error::ensure;
use crate::tensor::shape::expands_to;
use crate::{Result, Tensor};

/// The gradient of one tensor, so far.
pub(super) struct GradientSum {
    /// The tensor whose gradient this is.
    pub spec: Spec,
    pub whole: Option<Tensor>,
    pub slices: Vec<(Span, Tensor)>,
    /// The dimension, the index and the gradient of each gather.
    pub lookups: Vec<(usize, Tensor, Tensor)>,
}

impl GradientSum {
    pub fn new(spec: &Spec) -> Self {
        Self { spec: spec.clone(), whole: None, slices: Vec::new(), lookups: Vec::new() }
    }

    pub fn add(&mut self, part: GradientPart) -> Result<()> {
        match part {
            GradientPart::Whole(grad) => self.add_whole(&grad)?,
            GradientPart::Slice(span, grad) => self.slices.push((span, grad)),
            GradientPart::Lookup { dim, index, grad } => self.lookups.push((dim, index, grad)),
        }
        Ok(())
    }

    fn add_whole(&mut self, grad: &Tensor) -> Result<()> {
        let shape = &self.spec.layout.shape[..];
        let found = grad.shape();
        let fits = expands_to(shape, found);
        ensure!(fits, Gradient, "a gradient of {found:?} for a tensor of {shape:?}");
        let grad = grad.summed_to(shape)?.cast(self.spec.dtype)?;
        self.whole = Some(match self.whole.take() {
            Some(earlier) => earlier.try_add(&grad)?,
            None => grad,
        });
        Ok(())
    }

    /// The total, unless nothing was added.
    pub fn finish(self) -> Result<Option<Tensor>> {
        let Spec { dtype, layout } = self.spec;
        let mut total = self.whole;
        if !self.slices.is_empty() {
            // One write-slice kernel adds them all to the total so far, or to zeros.
            let dense = layout.dense_like(&layout.shape);
            total = Some(Tensor::assembled(dense, total.as_ref(), &self.slices, true)?);
        }
        for (dim, index, grad) in self.lookups {
            let base = match total {
                Some(total) => total,
                None => Tensor::filled(&layout.shape, 0.into(), dtype, grad.device())?,
            };
            // The scatter kernel, with a sum.
            total = Some(base.scatter_added(dim, &index, &grad)?);
        }
        Ok(total)
    }
}
