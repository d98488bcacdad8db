//! `vmap`: a function of one example, run on a batch with no loop.

use alloc::vec::Vec;
use core::fmt;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::autograd::{
    self, BackwardStep, Edge, Edges, GradientPart, Moment, Subgraph, record_subgraph,
};
use crate::compile::Flat;
use crate::context::{Ambient, op};
use crate::dispatch::{Averaged, VmapLevel};
use crate::error::{bail, ensure};
use crate::tensor::Tensors;
use crate::{Function, Result, Tensor};

/// Makes a function of one example into one of a batch. It takes and returns what a
/// [compiled](crate::compile) function does.
///
/// Each tensor among the arguments has the examples along its first dimension, and so has each
/// result. What the function captures is shared by all. It runs once, so it cannot read its
/// examples' values or store them in a variable. Each example draws random numbers of its own.
///
/// ```
/// # use rushlight::prelude::*;
/// let layer = nn::Linear::new(4, 3)?;
/// let gradients = rushlight::func::vmap(|x: &Tensor| layer.forward(x)?.square().sum(..)?.backward());
/// let each = gradients.call(&Tensor::randn([16, 4])?)?;
/// assert_eq!(each.of(&layer.weight)?.shape(), [16, 3, 4]);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn vmap<Signature, F: Function<Signature>>(function: F) -> Vmapped<Signature, F> {
    Vmapped { function, in_dims: None, out_dim: 0, signature: PhantomData }
}

/// A function of a batch, from [`vmap`].
#[must_use]
pub struct Vmapped<Signature, F> {
    function: F,
    in_dims: Option<Vec<Option<isize>>>,
    out_dim: isize,
    signature: PhantomData<fn() -> Signature>,
}

impl<Signature, F: Function<Signature>> Vmapped<Signature, F> {
    /// For each tensor among the arguments, the dimension of its examples, or `None` if they share it.
    pub fn in_dims(self, dims: impl IntoIterator<Item = Option<isize>>) -> Self {
        Self { in_dims: Some(dims.into_iter().collect()), ..self }
    }

    /// The dimension of the examples in each result.
    pub fn out_dim(self, dim: isize) -> Self {
        Self { out_dim: dim, ..self }
    }

    /// Calls the function on a batch: with `&x`, `(&x, &y)` or a slice, as it takes them.
    #[track_caller]
    pub fn call(&self, arguments: F::Arguments<'_>) -> Result<F::Output> {
        let mut arguments = F::flatten(arguments);
        let entry = op("vmap", || Entry::new(&mut arguments.tensors, self.in_dims.as_deref()))?;
        let mut results = Flat::of(&entry.level.enter(|| self.function.invoke(arguments))?);
        op("vmap", || {
            results.tensors = entry.leave(&results.tensors)?;
            if self.out_dim != 0 {
                let moved = results.tensors.iter().map(|result| result.movedim(0, self.out_dim));
                results.tensors = moved.collect::<Result<_>>()?;
            }
            Ok(results.build())
        })
    }
}

impl<Signature, F> fmt::Debug for Vmapped<Signature, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vmapped(in_dims: {:?}, out_dim: {})", self.in_dims, self.out_dim)
    }
}

/// The way into one call of `vmap`.
struct Entry {
    level: VmapLevel,
    start: Moment,
    /// The leaf of each example that has one.
    leaves: Vec<Edge>,
    /// For each of those, the edge of its batch.
    edges: Edges,
}

impl Entry {
    /// Replaces each batch among the `arguments` by one example of it.
    fn new(arguments: &mut [Tensor], dims: Option<&[Option<isize>]>) -> Result<Self> {
        static LEVELS: AtomicUsize = AtomicUsize::new(0);
        let given = dims.map_or(arguments.len(), <[_]>::len);
        let needed = arguments.len();
        ensure!(given == needed, Argument, "`in_dims` has {given} entries for {needed} tensors");
        let mut batches = Vec::new();
        for (number, argument) in arguments.iter_mut().enumerate() {
            let Some(dim) = dims.map_or(Some(0), |dims| dims[number]) else { continue };
            ensure!(argument.rank() > 0, Shape, "tensor {number} has no dimension to map over");
            *argument = argument.decoded()?.movedim(dim, 0)?;
            batches.push(argument);
        }
        let Some(size) = batches.first().map(|batch| batch.shape()[0]) else {
            bail!(Argument, "there is no tensor to map over");
        };
        let level = VmapLevel { id: LEVELS.fetch_add(1, Ordering::Relaxed), size };
        let mut entry =
            Self { level, start: Moment::now(), leaves: Vec::new(), edges: Edges::new() };
        for batch in batches {
            let found = batch.shape()[0];
            ensure!(found == size, Shape, "one tensor has {size} examples, and another {found}");
            *batch = entry.example_of(batch)?;
        }
        Ok(entry)
    }

    fn example_of(&mut self, batch: &Tensor) -> Result<Tensor> {
        let example = self.level.example_of(batch);
        if !autograd::wanted(&[batch]) {
            return Ok(example);
        }
        let example = example.with_grad()?;
        self.leaves.extend(example.edge().cloned());
        self.edges.push(batch.edge().cloned());
        Ok(example)
    }

    /// The batches that `results` are examples of.
    fn leave(self, results: &[Tensor]) -> Result<Tensors> {
        let Self { level, start, leaves, edges } = self;
        let (tracked, outputs) = tracked(results);
        let subgraph = Subgraph::new(start, leaves, outputs);
        let edges = subgraph.edges(edges);
        stacked(level, results, &tracked, subgraph, edges)
    }
}

/// Which of `results` gradients can flow back from, and their edges.
fn tracked(results: &[Tensor]) -> (Vec<usize>, Vec<Edge>) {
    let edges = results.iter().enumerate().filter_map(|(i, result)| Some((i, result.edge()?)));
    edges.filter(|(_, edge)| !edge.node.is_spent()).map(|(i, edge)| (i, edge.clone())).unzip()
}

/// The batches of `examples`. Those that are `tracked` are the outputs of `subgraph`, and lead back
/// through it to `edges`.
fn stacked(
    level: VmapLevel,
    examples: &[Tensor],
    tracked: &[usize],
    subgraph: Subgraph,
    edges: Edges,
) -> Result<Tensors> {
    let stack =
        |example: &Tensor| example.check().and(example.decoded()).map(|x| level.stack_of(&x));
    let mut batches = examples.iter().map(stack).collect::<Result<Tensors>>()?;
    let mut outputs: Tensors = tracked.iter().map(|&number| batches[number].clone()).collect();
    record_subgraph(edges, &mut outputs, move |step| {
        let grads = backward(level, &subgraph, step)?;
        let part = |(input, grad): (usize, Option<Tensor>)| match grad {
            Some(grad) if step.asked.is_none() => as_part(grad, &step.edges()[input]).map(Some),
            grad => Ok(grad.map(GradientPart::Whole)),
        };
        grads.into_iter().enumerate().map(part).collect()
    });
    for (&number, output) in tracked.iter().zip(outputs) {
        batches[number] = output;
    }
    Ok(batches)
}

/// What the examples share gets a gradient from each, and the walk adds them up. If they are all
/// one, a product is quicker.
fn as_part(grads: Tensor, edge: &Option<Edge>) -> Result<GradientPart> {
    let rank = |edge: &Edge| edge.node.outputs.lock()[edge.output].layout.rank();
    let is_shared = edge.as_ref().is_some_and(|edge| rank(edge) < grads.rank());
    let examples = grads.shape()[0];
    if is_shared && examples > 1 && grads.layout().strides[0] == 0 && !grads.requires_grad() {
        return grads.select(0, 0)?.try_mul(examples).map(GradientPart::Whole);
    }
    Ok(GradientPart::Whole(grads))
}

/// The backward pass is `vmap` of the function's own.
fn backward(
    level: VmapLevel,
    subgraph: &Subgraph,
    step: &BackwardStep,
) -> Result<Vec<Option<Tensor>>> {
    let mut entry = Entry { level, start: Moment::now(), leaves: Vec::new(), edges: Edges::new() };
    let mut grads = Vec::new();
    for grad in step.grads {
        grads.push(grad.as_ref().map(|grad| entry.example_of(grad)).transpose()?);
    }
    let wanted: Vec<bool> = (0..subgraph.inputs.len()).map(|input| step.wants(input)).collect();
    let found = match step.asked {
        Some(asked) => subgraph.at_outputs(&grads, asked)?,
        None => {
            let averaged = (!autograd::is_grad_enabled()).then_some(level);
            Averaged::scoped(averaged, || subgraph.pull_back(&grads, &wanted))?
        }
    };

    let examples: Tensors = found.iter().flatten().cloned().collect();
    let (tracked, outputs) = tracked(&examples);
    let subgraph = subgraph.of_gradient(entry.leaves, outputs);
    let edges = subgraph.edges(entry.edges.into_iter().chain(step.edges().iter().cloned()));
    let mut batches = stacked(level, &examples, &tracked, subgraph, edges)?.into_iter();
    Ok(found.iter().map(|grad| grad.as_ref().and_then(|_| batches.next())).collect())
}
