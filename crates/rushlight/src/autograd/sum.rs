//! Adding up the gradient of one tensor from all its uses. Slices and lookups are kept as they
//! come and written into one buffer at the end, so that taking a tensor apart in `n` pieces does
//! not cost `n` tensors of zeros.

use alloc::vec::Vec;

use rushlight_graph::array::Span;
use rushlight_kernel::{Layout, Spec};

use crate::error::ensure;
use crate::tensor::shape::expands_to;
use crate::{Result, Tensor};

/// What one use of a tensor adds to its gradient.
pub(crate) enum GradientPart {
    Whole(Tensor),
    /// The gradient of a slice.
    Slice(Span, Tensor),
    /// The gradient of a gather along `dim`.
    Lookup {
        dim: usize,
        index: Tensor,
        grad: Tensor,
    },
}

/// The dimension, the index and the gradient of a gather.
type Lookup = (usize, Tensor, Tensor);

pub(super) struct GradientSum {
    /// The tensor whose gradient this is.
    spec: Spec,
    whole: Option<Tensor>,
    slices: Vec<(Span, Tensor)>,
    lookups: Vec<Lookup>,
}

impl GradientSum {
    pub fn new(spec: &Spec) -> Self {
        Self { spec: spec.clone(), whole: None, slices: Vec::new(), lookups: Vec::new() }
    }

    pub fn add(&mut self, part: GradientPart) -> Result<()> {
        let spec = &self.spec;
        match part {
            GradientPart::Whole(grad) => {
                let (found, shape) = (grad.shape(), &spec.layout.shape[..]);
                let fits = expands_to(shape, found);
                ensure!(fits, Gradient, "a gradient of {found:?} for a tensor of {shape:?}");
                let grad = grad.summed_to(shape)?.cast(spec.dtype)?;
                self.whole = Some(match self.whole.take() {
                    Some(earlier) => earlier.try_add(&grad)?,
                    None => grad,
                });
            }
            GradientPart::Slice(span, grad) => self.slices.push((span, grad)),
            GradientPart::Lookup { dim, index, grad } => self.lookups.push((dim, index, grad)),
        }
        Ok(())
    }

    /// The tensor's layout and its lookups, if nothing else has been added.
    pub fn only_lookups(&self) -> Option<(&Layout, &[Lookup])> {
        let has_others = self.whole.is_some() || !self.slices.is_empty();
        if has_others { None } else { Some((&self.spec.layout, &self.lookups)) }
    }

    /// The total, unless nothing was added.
    pub fn finish(self) -> Result<Option<Tensor>> {
        let (spec, mut total) = (self.spec, self.whole);
        if !self.slices.is_empty() {
            let layout = spec.layout.dense_like(&spec.layout.shape);
            total = Some(Tensor::assembled(layout, total.as_ref(), &self.slices, true)?);
        }
        for (dim, index, grad) in self.lookups {
            let zeros = || Tensor::filled(&spec.layout.shape, 0.into(), spec.dtype, grad.device());
            total = Some(total.map_or_else(zeros, Ok)?.scatter_added(dim, &index, &grad)?);
        }
        Ok(total)
    }
}
