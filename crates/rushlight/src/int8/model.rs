//! An integer graph as something to call.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use rushlight_graph::Graph;
use rushlight_kernel::{Shape, Spec};

use super::graphs::results_of;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::func::vmap;
use crate::nn::{Layer, Module, Visitor};
use crate::{Compiled, Result, Tensor, autocast, compile, no_grad};

type Signature = fn(Vec<Tensor>) -> Vec<Tensor>;
type Function = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// A function that computes in integers, from [`quantize`](super::quantize). It takes and gives what the
/// float function did.
///
/// It holds its own weights, which never change, and passes no gradient. Call it inside a function that
/// you compile, save as a plan or export.
pub struct Model {
    inputs: Vec<Spec>,
    compiled: Compiled<Signature, Function>,
}

impl Model {
    pub(super) fn new(graph: Graph) -> Self {
        let inputs: Vec<Spec> = graph.inputs.iter().map(|&input| graph.whole(input).spec).collect();
        let specs = inputs.clone();
        let function: Function = Box::new(move |inputs| match calls(&specs, inputs)? {
            1 => results_of(&graph, inputs),
            calls => in_turn(&graph, calls, inputs),
        });
        Self { inputs, compiled: compile(function).unwatched() }
    }

    /// Runs it on the tensors among the function's arguments, and gives those among its results.
    ///
    /// Inputs have the samples' shapes. Or they are several such, joined along the first dimension, and
    /// the results are joined likewise.
    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        op("int8::Model::run", || {
            let inputs: Vec<Tensor> = inputs.iter().map(Tensor::detach).collect();
            no_grad(|| autocast(None, || self.compiled.call(&inputs)))
        })
    }
}

/// The number of calls whose arguments are joined in `inputs`.
fn calls(specs: &[Spec], inputs: &[Tensor]) -> Result<usize> {
    let wanted = specs.len();
    let given = inputs.len();
    ensure!(wanted == given, Argument, "the model takes {wanted} input(s), not {given}");
    let first = specs.first().zip(inputs.first());
    let calls =
        first.and_then(|(spec, x)| x.shape().first()?.checked_div(*spec.layout.shape.first()?));
    let calls = calls.unwrap_or(1);
    for (spec, input) in specs.iter().zip(inputs) {
        input.check()?;
        let dtype = spec.dtype;
        let shape = &spec.layout.shape;
        ensure!(input.dtype() == dtype, DType, "the model takes {dtype}, not {}", input.dtype());
        let mut joined = shape.clone();
        match joined.first_mut() {
            Some(rows) => *rows *= calls,
            None => ensure!(calls == 1, Shape, "a model that takes a single number takes no batch"),
        }
        ensure!(
            calls > 0 && input.shape() == &joined[..],
            Shape,
            "the model takes {shape:?}, or several joined along the first dimension, not {:?}",
            input.shape()
        );
    }
    Ok(calls)
}

fn in_turn(graph: &Graph, calls: usize, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let split = |(input, &value): (&Tensor, &usize)| {
        let own = &graph.values[value].spec.layout.shape;
        input.reshaped(&[calls].into_iter().chain(own.iter().copied()).collect::<Shape>())
    };
    let inputs = inputs.iter().zip(&graph.inputs).map(split).collect::<Result<Vec<_>>>()?;
    let results = vmap(|inputs: &[Tensor]| results_of(graph, inputs)).call(&inputs)?;
    let join = |result: Tensor| if result.rank() > 1 { result.flatten(0, 1) } else { Ok(result) };
    results.into_iter().map(join).collect()
}

impl Layer for Model {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match <[Tensor; 1]>::try_from(self.run(core::slice::from_ref(input))?) {
            Ok([output]) => Ok(output),
            Err(outputs) => bail!(Argument, "the model has {} outputs; call `run`", outputs.len()),
        }
    }
}

impl Module for Model {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes: Vec<_> = self.inputs.iter().map(|spec| &spec.layout.shape).collect();
        f.debug_struct("Model").field("inputs", &shapes).finish_non_exhaustive()
    }
}
