//! Ops with a backward of the user's own.

use core::array::from_fn;

use super::{BackwardStep, Edge, GradientPart, Moment, is_grad_enabled, no_grad, record};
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
    let saved_inputs = inputs.map(Tensor::clone);
    let saved_outputs = outputs.clone();
    let rule = move |step: &BackwardStep| {
        let outputs = from_fn(|output| step.output(output, &saved_outputs[output]));
        let is_transposed = is_transposed(step);
        let grads = from_fn(|output| gradient_of(step, output, &outputs[output], is_transposed));
        let start = Moment::now();
        let results = context::at(None, || backward(&saved_inputs, &outputs, &grads))?;
        expect_shapes(&results, &saved_inputs)?;
        if is_transposed {
            expect_transposable(step, &results, &grads, start)?;
        }
        Ok(results.into_iter().map(|grad| grad.map(GradientPart::Whole)).collect())
    };
    trace::note_user_rule();
    op("custom op", || record(&inputs, &mut outputs, rule));
    Ok(outputs)
}

/// Whether forward mode will go back through what this step computes.
fn is_transposed(step: &BackwardStep) -> bool {
    Transposing::with(|is_transposing| *is_transposing)
        && is_grad_enabled()
        && step.grads.iter().flatten().any(Tensor::requires_grad)
}

/// The gradient of the `output` with this number, or zeros.
fn gradient_of(step: &BackwardStep, number: usize, output: &Tensor, is_transposed: bool) -> Tensor {
    let grad = step.grads[number].clone().unwrap_or_else(|| output.zeros_like());
    if is_transposed && !grad.requires_grad() {
        // A result may follow from nothing but a gradient that is always zero.
        return grad.with_grad().unwrap_or(grad);
    }
    grad
}

fn expect_shapes(results: &[Option<Tensor>], inputs: &[Tensor]) -> Result<()> {
    for (number, (result, input)) in results.iter().zip(inputs).enumerate() {
        let shape = input.shape();
        let found = result.as_ref().map_or(shape, Tensor::shape);
        ensure!(
            found == shape,
            Gradient,
            "input {number} is {shape:?}, but its gradient {found:?}"
        );
    }
    Ok(())
}

fn expect_transposable(
    step: &BackwardStep,
    results: &[Option<Tensor>],
    grads: &[Tensor],
    start: Moment,
) -> Result<()> {
    for (number, result) in results.iter().enumerate() {
        let Some(result) = result else { continue };
        ensure!(
            !step.wants(number) || follows_from(result, grads, start),
            Gradient,
            "forward mode needs the gradient of input {number} to be computed from those of the \
             outputs by tensor ops, or to be `None`"
        );
    }
    Ok(())
}

/// Whether the graph made since `start` leads from `result` back to one of `sources`.
fn follows_from(result: &Tensor, sources: &[Tensor], start: Moment) -> bool {
    let is_source =
        |edge: &Edge| sources.iter().filter_map(Tensor::edge).any(|own| own.id() == edge.id());
    start.edges_back(result.edge().into_iter()).iter().any(is_source)
}
