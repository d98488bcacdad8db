//! Ops with a backward of the user's own.

use super::{Edge, GradientPart, Moment, no_grad, record};
use crate::context::{self, Ambient, ambient, op};
use crate::error::ensure;
use crate::{Result, Tensor, trace};

ambient! {
    /// Whether the backward pass that is running will be gone back through, to give forward mode.
    pub(crate) Transposing: bool = false;
}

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
    trace::note_user_rule();
    op("custom op", || {
        record(&inputs, &mut outputs, move |step| {
            let outputs = core::array::from_fn(|i| step.output(i, &saved_outputs[i]));
            let is_transposed = Transposing::with(|is| *is)
                && super::is_grad_enabled()
                && step.grads.iter().flatten().any(Tensor::requires_grad);
            let or_zeros =
                |i: usize| step.grads[i].clone().unwrap_or_else(|| outputs[i].zeros_like());
            let mut grads = core::array::from_fn(or_zeros);
            if is_transposed {
                // A result may follow from nothing but a gradient that is always zero.
                grads =
                    grads.map(|g| if g.requires_grad() { g } else { g.with_grad().unwrap_or(g) });
            }
            let start = Moment::now();
            let results = context::at(None, || backward(&saved_inputs, &outputs, &grads))?;
            for (i, (grad, input)) in results.iter().zip(&saved_inputs).enumerate() {
                let (found, shape) = (grad.as_ref().unwrap_or(input).shape(), input.shape());
                ensure!(
                    found == shape,
                    Gradient,
                    "input {i} is {shape:?}, but its gradient {found:?}"
                );
                if let (Some(grad), true) = (grad, is_transposed && step.wants(i)) {
                    ensure!(
                        follows_from(grad, &grads, start),
                        Gradient,
                        "forward mode needs the gradient of input {i} to be computed from those of \
                         the outputs by tensor ops, or to be `None`"
                    );
                }
            }
            Ok(results.into_iter().map(|grad| grad.map(GradientPart::Whole)).collect())
        });
    });
    Ok(outputs)
}

/// Whether the graph made since `start` leads from `result` back to one of `sources`.
fn follows_from(result: &Tensor, sources: &[Tensor], start: Moment) -> bool {
    let is_source =
        |edge: &Edge| sources.iter().filter_map(Tensor::edge).any(|own| own.id() == edge.id());
    start.edges_back(result.edge().into_iter()).iter().any(is_source)
}
