//! Calling a module with other weights than its own.

use alloc::vec::Vec;

use crate::context::op;
use crate::overlay::Snapshot;
use crate::{Result, Tensor, Variable};

/// Runs `f` with each variable standing for a tensor of its shape, dtype and device, as
/// `torch.func.functional_call`. Gradients flow through those tensors to whatever they were
/// computed from, which is what meta-learning and hypernetworks need.
///
/// It holds on this thread only, and the variables themselves are left as they were.
///
/// ```
/// # use rushlight::prelude::*;
/// let (layer, x) = (nn::Linear::with_bias(1, 1, false)?, tensor![[3.0]]);
/// let halved = layer.weight.get() * 0.5;
/// let y = nn::functional_call([(layer.weight.clone(), halved)], || layer.forward(&x))?;
/// assert_eq!(y.backward()?.of(&layer.weight)?.item::<f32>()?, 1.5);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn functional_call<T>(
    weights: impl IntoIterator<Item = (Variable, Tensor)>,
    f: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let weights = Vec::from_iter(weights);
    op("functional_call", || {
        weights.iter().try_for_each(|(variable, tensor)| variable.stored().expect_like(tensor))
    })?;
    Snapshot::substitute(weights, f)
}
