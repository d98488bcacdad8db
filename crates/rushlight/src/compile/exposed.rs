//! A read-only view of what a function does, before any pass has rewritten it, for writing it in
//! other formats. Not a stable interface.

#![allow(missing_docs, reason = "it mirrors the graph")]

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use rushlight_kernel::{Op, Spec};

use super::graph::{Node, Source, View};
use super::trace::{self, Trace, with_trace};
use super::{Flat, Function, Outputs};
use crate::error::ensure;
use crate::tensor::Data;
use crate::{Result, Tensor, Variable, context, no_grad};

/// A function as steps over values that are each written once.
pub struct Exposed {
    /// Where each value comes from, and how it fills its buffer.
    pub values: Vec<(Origin, Spec)>,
    pub steps: Vec<Step>,
    pub results: Vec<Operand>,
}

pub enum Origin {
    Argument(usize),
    /// A variable, with its name if it was given one; or a constant, as a vector.
    Stored(Tensor, Option<String>),
    Computed,
}

/// A position in [`Exposed::values`], and how that value is seen.
pub type Operand = (usize, Spec);

pub struct Step {
    pub work: Work,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// The op that it is part of.
    pub name: &'static str,
}

pub enum Work {
    Kernel(Op),
    /// One direction of a recurrent layer: `Tanh`, `Relu`, `Gru` or `Lstm`. From `x [steps, batch,
    /// features]`, the states, the two weights and any biases, to every `h` and the last states.
    Recurrent {
        cell: &'static str,
        reverse: bool,
    },
}

/// What a trace keeps besides its graph, while it is being exposed.
#[derive(Default)]
pub(crate) struct Notes {
    /// Whether kernels on constants are steps too, so that their sizes can be seen to change.
    follows_constants: bool,
    /// Their results. Holding them keeps their addresses from being used again.
    held: Vec<Tensor>,
    /// Steps that are not kernels, each with the number of kernels before it.
    layers: Vec<(usize, Step)>,
}

/// Traces `function` on contiguous `arguments`, without gradients. It must write no variable.
pub fn expose<Signature, F: Function<Signature>>(
    function: &F,
    arguments: &[Tensor],
    names: &[(String, Variable)],
    follows_constants: bool,
) -> Result<Exposed> {
    let arguments = arguments.iter().map(Tensor::packed).collect::<Result<Vec<_>>>()?;
    let (mut trace, flat) = Trace::capture(|| {
        with_trace(|trace| trace.notes = Some(Notes { follows_constants, ..Notes::default() }));
        let stand_ins: Vec<_> =
            arguments.iter().zip(0..).map(|(x, at)| trace::argument(at, x)).collect();
        let mut flat = Flat::default();
        no_grad(|| function.invoke(&stand_ins))?.push_onto(&mut flat);
        Ok(flat)
    })?;
    let pure = trace.variables.values().all(|used| used.current.value == used.initial);
    ensure!(
        pure,
        Compile,
        "the function changes a variable or draws random numbers, as dropout and batch norm do \
         while training; call `eval` on the model first"
    );
    let result =
        |x: &Tensor| x.check().and_then(|()| trace.view(x).map(operand).ok_or_else(trace::escaped));
    let results = flat.tensors.iter().map(result).collect::<Result<Vec<_>>>()?;

    let mut layers = trace.notes.unwrap_or_default().layers.into_iter().peekable();
    let mut steps = Vec::new();
    for (at, Node { op, inputs, outputs, site, .. }) in trace.graph.nodes.into_iter().enumerate() {
        steps.extend(core::iter::from_fn(|| Some(layers.next_if(|layer| layer.0 == at)?.1)));
        let [inputs, outputs] =
            [inputs, outputs].map(|views| views.into_iter().map(operand).collect());
        let name = site.map_or(op.name(), |site| site.op);
        steps.push(Step { work: Work::Kernel(op), inputs, outputs, name });
    }
    steps.extend(layers.map(|layer| layer.1));

    // A constant is known only by its views.
    let mut extents = alloc::vec![0; trace.graph.values.len()];
    for (value, spec) in steps.iter().flat_map(|step| &step.inputs).chain(&results) {
        extents[*value] = spec.layout.extent().max(extents[*value]);
    }
    let names: BTreeMap<_, _> = names.iter().rev().map(|(name, it)| (it.id(), name)).collect();
    let values =
        trace.graph.values.into_iter().zip(extents).map(|(value, extent)| match value.source {
            Source::Argument(number) => (Origin::Argument(number), value.spec),
            Source::Variable(id) => {
                let stored = trace.variables[&id].variable.stored().storage().clone();
                (Origin::Stored(stored, names.get(&id).copied().cloned()), value.spec)
            }
            Source::Constant(buffer) => {
                let spec = Spec::contiguous(value.spec.dtype, &[extent]);
                (
                    Origin::Stored(
                        Tensor::of(spec.clone(), value.device, Data::Buffer(buffer)),
                        None,
                    ),
                    spec,
                )
            }
            Source::Computed => (Origin::Computed, value.spec),
        });
    Ok(Exposed { values: values.collect(), steps, results })
}

fn operand(view: View) -> Operand {
    (view.value, view.spec)
}

/// Notes a kernel that has just run on constants, if such kernels are being followed.
pub(crate) fn note_kernel(op: &Op, inputs: &[&Tensor], views: &[Spec], results: &[Tensor]) {
    let site = context::site();
    with_trace(|trace| {
        let notes = trace.notes.as_mut().filter(|notes| notes.follows_constants)?;
        notes.held.extend(results.iter().cloned());
        let seen =
            |(x, spec): (&&Tensor, &Spec)| Some(View { spec: spec.clone(), ..trace.view(x)? });
        let inputs = inputs.iter().zip(views).map(seen).collect::<Option<_>>()?;
        let outputs = results.iter().map(|result| trace.adopt(result)).collect();
        trace.graph.nodes.push(Node { op: op.clone(), inputs, outputs, site, recomputed: false });
        Some(())
    });
}

/// Stand-ins of these shapes for the results of `work`, if a function is being exposed.
pub(crate) fn whole(work: Work, inputs: &[Tensor], shapes: &[&[usize]]) -> Option<Vec<Tensor>> {
    let name = context::site().map_or("", |site| site.op);
    with_trace(|trace| {
        trace.notes.as_ref()?;
        let (dtype, device) = (inputs[0].dtype(), inputs[0].device());
        let inputs = inputs.iter().map(|x| trace.view(x).map(operand)).collect::<Option<_>>()?;
        let add = |shape: &&[usize]| {
            trace.graph.add_value(Source::Computed, Spec::contiguous(dtype, shape), device)
        };
        let outputs: Vec<_> = shapes.iter().map(add).collect();
        let tensors = outputs.iter().map(|view| trace.tensor(view.clone())).collect();
        let step = Step { work, inputs, outputs: outputs.into_iter().map(operand).collect(), name };
        trace.notes.as_mut()?.layers.push((trace.graph.nodes.len(), step));
        Some(tensors)
    })?
}
