//! Trading time for memory: running part of a model again rather than keeping its activations.

use alloc::vec::Vec;

use super::{Edge, engine, nodes_behind, record};
use crate::context::{self, Modes, op};
use crate::{Generator, Result, Tensor, compile};

/// `f` of `inputs`, keeping nothing that it computes. The backward pass runs `f` again, with the
/// same random numbers, as `torch.utils.checkpoint` does. This holds under `compile` too.
///
/// `f` may use parameters, which must not change before that pass. Anything that it writes, such
/// as a batch norm's running statistics, is written twice.
///
/// ```
/// # use rushlight::prelude::*;
/// let (block, x) = (nn::Linear::new(4, 4)?, Tensor::randn([2, 4])?);
/// // A clone shares the layer's parameters.
/// let inner = block.clone();
/// let [y] = rushlight::autograd::checkpoint([&x], move |[x]| Ok([inner.forward(x)?.gelu()]))?;
/// assert!(y.sum(..)?.backward()?.get(&block.weight).is_some());
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn checkpoint<const N: usize, const M: usize>(
    inputs: [&Tensor; N],
    f: impl Fn([&Tensor; N]) -> Result<[Tensor; M]> + Send + Sync + 'static,
) -> Result<[Tensor; M]> {
    if !super::is_grad_enabled() {
        return f(inputs);
    }
    let (modes, generator) = (context::modes(), Generator::current()?);
    inputs.iter().take(1).try_for_each(|input| generator.move_to(input.device()))?;
    let position = generator.position();
    let fresh = inputs.map(|input| input.detach().standing_for(input));
    let outputs = f(fresh.each_ref())?;

    // The first run's graph is kept just long enough to see which parameters it reaches.
    let is_input = |node: &_| fresh.iter().filter_map(Tensor::edge).any(|edge| edge.leads_to(node));
    let leaves = nodes_behind(outputs.iter().filter_map(Tensor::edge), is_input).into_iter();
    let leaves = leaves.filter(|node| node.inputs.is_empty());
    let leaves: Vec<_> = leaves.map(|node| Edge { node: node.clone(), output: 0 }).collect();
    let mut outputs = outputs.map(|output| output.detach());

    let handles: Vec<_> =
        leaves.iter().map(|leaf| position[0].clone().with_edge(Some(leaf.clone()))).collect();
    let (sources, saved) =
        (Vec::from_iter(inputs.into_iter().chain(&handles)), inputs.map(Tensor::clone));
    op("checkpoint", || {
        record(&sources, &mut outputs, move |step| {
            let again = |inputs: &[Tensor]| {
                let run = || context::at(None, || f(core::array::from_fn(|i| &inputs[i])));
                let run = || context::scoped(|c| &mut c.modes, Modes { grad: true, ..modes }, run);
                compile::recomputing(|| generator.replay(&position, run)).map(Vec::from)
            };
            engine::through_leaves(step, &saved, &leaves, again)
        });
    });
    Ok(outputs)
}
