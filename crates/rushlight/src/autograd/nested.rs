//! A rule that runs its op again in plain ops, and walks back through those.

use alloc::vec::Vec;

use super::{BackwardStep, Edge, GradientPart, GradientParts, Root, Walk};
use super::{is_grad_enabled, set_grad_enabled};
use crate::{Result, Tensor};

/// A rule's answer, found by running `forward` on the op's `inputs` again and walking back
/// through whatever it recorded.
pub(crate) fn through(
    step: &BackwardStep,
    inputs: &[Tensor],
    forward: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<GradientParts> {
    through_captured(step, inputs, &[], forward)
}

/// [`through`], for an op whose last inputs are what `forward` has `captured`.
pub(super) fn through_captured(
    step: &BackwardStep,
    inputs: &[Tensor],
    captured: &[Edge],
    forward: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<GradientParts> {
    // Fresh nodes keep apart inputs that are one tensor, or that depend on each other.
    let fresh = || inputs.iter().map(|input| input.detach().standing_for(input)).collect();
    let inputs: Vec<Tensor> = set_grad_enabled(true, fresh);
    let outputs = set_grad_enabled(true, || forward(&inputs))?;

    let edges = Vec::from_iter(inputs.iter().map(Tensor::edge).chain(captured.iter().map(Some)));
    let wanted = (0..edges.len()).filter(|&input| edges[input].is_some() && step.wants(input));
    let targets: Vec<&Edge> = wanted.filter_map(|input| edges[input]).collect();
    let mut roots = Vec::<Root>::new();
    for (output, grad) in outputs.iter().zip(step.grads) {
        if output.requires_grad() && grad.is_some() {
            roots.push((output, grad.as_ref()));
        }
    }
    let walk = Walk {
        targets: Some(&targets),
        nested: true,
        // A user's function may keep a tensor that it made, such as a cached weight, for later.
        retain_graph: !captured.is_empty(),
        create_graph: is_grad_enabled(),
        rows: None,
    };
    let found = walk.run(&roots)?;
    Ok(edges.iter().map(|&edge| found.at(edge?).cloned().map(GradientPart::Whole)).collect())
}
