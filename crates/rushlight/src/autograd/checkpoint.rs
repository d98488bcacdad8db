//! Trading time for memory: running part of a model again rather than keeping its activations.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::{Edge, Moment, Role, nested, record_edges};
use crate::context::{self, Ambient, op};
use crate::dispatch::VmapLevels;
use crate::error::ensure;
use crate::overlay::Snapshot;
use crate::{Generator, Result, Tensor, trace};

/// `f` of `inputs`, keeping nothing that it computes. The backward pass runs `f` again, as
/// `torch.utils.checkpoint` does. This holds under `compile` too.
///
/// `f` may use variables and capture tensors, and gradients flow to both. The second run sees the
/// variables, modes and random numbers that the first saw, and what it writes is dropped.
///
/// ```
/// # use rushlight::prelude::*;
/// let block = nn::Linear::new(4, 4)?;
/// let x = Tensor::randn([2, 4])?;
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
    let modes = context::modes();
    let generator = Generator::current()?;
    let levels = VmapLevels::with(|levels| levels.clone());
    let fresh = inputs.map(|input| input.detach().standing_for(input));
    let start = Moment::now();
    let (state, outputs) = Snapshot::record(|| f(fresh.each_ref()));
    let outputs = outputs?;
    // The first run's graph is kept just long enough to see what else it reaches.
    let captured = captured_by(&outputs, start, &fresh);
    let mut outputs = outputs.map(|output| output.detach());

    let edges = inputs.iter().map(|input| input.edge().cloned());
    let edges = edges.chain(captured.iter().cloned().map(Some)).collect();
    let saved = inputs.map(Tensor::clone);
    // The second run is in the context of the first, whatever that of the backward pass is.
    let again = move |inputs: &[Tensor]| {
        let run = || context::at(None, || f(core::array::from_fn(|i| &inputs[i])));
        let run = || context::scoped(|context| &mut context.modes, modes, run);
        let run = || VmapLevels::scoped(levels.clone(), run);
        trace::recomputing(|| state.replay(|| generator.scope(run))).map(Vec::from)
    };
    op("checkpoint", || {
        record_edges(edges, &mut outputs, move |step| {
            nested::through_captured(step, &saved, &captured, |inputs| {
                let start = Moment::now();
                let outputs = again(inputs)?;
                expect_among(&captured_by(&outputs, start, inputs), &captured)?;
                Ok(outputs)
            })
        });
    });
    Ok(outputs)
}

/// What `outputs` depend on that was there before `start`, other than `inputs`.
fn captured_by(outputs: &[Tensor], start: Moment, inputs: &[Tensor]) -> Vec<Edge> {
    let mut edges = start.edges_back(outputs.iter().filter_map(Tensor::edge));
    edges.retain(|edge| !inputs.iter().filter_map(Tensor::edge).any(|own| own.id() == edge.id()));
    edges
}

fn expect_among(found: &[Edge], expected: &[Edge]) -> Result<()> {
    let expected: BTreeSet<_> = expected.iter().map(Edge::id).collect();
    ensure!(
        found.iter().all(|edge| edge.node.role == Role::Buffer || expected.contains(&edge.id())),
        Gradient,
        "the function used other tensors in the backward pass than at first; give it whatever \
         changes as an input"
    );
    Ok(())
}
