//! Ops with a backward of the user's own.

use super::{Part, no_grad, record};
use crate::context::{self, op};
use crate::error::ensure;
use crate::{Result, Tensor};

/// An op with its own gradient, as a `torch.autograd.Function`.
///
/// `forward` runs without recording. `backward` is given the inputs, the outputs and their
/// gradients, and returns a gradient for each input, or `None` for one that has none. If it is
/// written with tensor ops on those arguments, the op has higher-order gradients too.
///
/// ```
/// # use rushlight::prelude::*;
/// // Rounds on the way forwards, and lets the gradient straight through.
/// let x = tensor![0.4, 1.7].with_grad()?;
/// let [y] = rushlight::autograd::custom(
///     [&x],
///     |[x]| Ok([x.round()]),
///     |_inputs, _outputs, [grad]| Ok([Some(grad.clone())]),
/// )?;
/// assert_eq!(y.sum(..)?.backward()?.of(&x)?.to_vec::<f32>()?, [1.0, 1.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn custom<const N: usize, const M: usize>(
    inputs: [&Tensor; N],
    forward: impl FnOnce([&Tensor; N]) -> Result<[Tensor; M]>,
    backward: impl Fn(&[Tensor; N], &[Tensor; M], &[Tensor; M]) -> Result<[Option<Tensor>; N]>
    + Send
    + Sync
    + 'static,
) -> Result<[Tensor; M]> {
    let mut outputs = no_grad(|| forward(inputs))?.map(|output| output.detach());
    let (saved_inputs, saved_outputs) = (inputs.map(Tensor::clone), outputs.clone());
    op("custom op", || {
        record(&inputs, &mut outputs, move |step| {
            let outputs = core::array::from_fn(|i| step.output(i, &saved_outputs[i]));
            let or_zeros =
                |i: usize| step.grads[i].clone().unwrap_or_else(|| outputs[i].zeros_like());
            let grads = core::array::from_fn(or_zeros);
            let results = context::at(None, || backward(&saved_inputs, &outputs, &grads))?;
            for (i, (grad, input)) in results.iter().zip(&saved_inputs).enumerate() {
                let (found, shape) = (grad.as_ref().unwrap_or(input).shape(), input.shape());
                ensure!(
                    found == shape,
                    Gradient,
                    "input {i} is {shape:?}, but its gradient {found:?}"
                );
            }
            Ok(results.into_iter().map(|grad| grad.map(Part::Whole)).collect())
        });
    });
    Ok(outputs)
}
