//! What one trace of a function found: its graph, and the conditions under which running that
//! graph does what the function would have done.

use alloc::vec::Vec;

use rushlight_kernel::Spec;

use super::gradients::Links;
use super::graph::{Graph, Source, Value, ValueId};
use super::trace::{self, Trace};
use super::{Flat, compare, passes};
use crate::context::{self, Modes, op};
use crate::variable::Flag;
use crate::{Device, Generator, Result, Tensor, Variable};

/// A compiled function, whatever its signature.
pub(super) type FlatFunction<'f> = &'f dyn Fn(&[Tensor]) -> Result<Flat>;

pub(crate) struct Capture {
    /// As it was traced, less what nothing needs.
    pub graph: Graph,
    conditions: Conditions,
    /// In the order that they are locked.
    pub variables: Vec<Use>,
    pub links: Links,
    /// As in [`Flat`], for the results.
    pub lengths: Vec<usize>,
}

/// What the trace assumed, besides the shapes of arguments and variables.
struct Conditions {
    modes: Modes,
    requires_grad: Vec<bool>,
    flags: Vec<(Flag, bool)>,
    /// The current generator and its device, if the function draws from it.
    generator: Option<(Generator, Device)>,
}

pub(crate) struct Use {
    pub variable: Variable,
    pub initial: ValueId,
    pub written: bool,
    /// As in [`trace::Used`].
    decoded: Option<Spec>,
}

impl Capture {
    #[track_caller]
    pub fn trace(arguments: &[Tensor], function: FlatFunction) -> Result<Self> {
        let (trace, (stand_ins, flat)) = Trace::capture(|| {
            let stand_ins = arguments.iter().enumerate().map(|(number, argument)| {
                let stand_in = trace::argument(number, argument);
                if argument.requires_grad() { stand_in.with_grad() } else { Ok(stand_in) }
            });
            let stand_ins = stand_ins.collect::<Result<Vec<_>>>()?;
            let mut flat = context::at(None, || function(&stand_ins))?;
            flat.tensors = flat.tensors.iter().map(Tensor::decoded).collect::<Result<_>>()?;
            Ok((stand_ins, flat))
        })?;
        op("compile", || Self::new(trace, &stand_ins, flat))
    }

    fn new(mut trace: Trace, stand_ins: &[Tensor], flat: Flat) -> Result<Self> {
        for result in &flat.tensors {
            result.check()?;
            let view = trace.view(result).ok_or_else(trace::escaped)?;
            trace.graph.results.push(view);
        }
        let generator = trace.draws.then(Generator::current).transpose()?;
        let conditions = Conditions {
            modes: context::modes(),
            requires_grad: stand_ins.iter().map(Tensor::requires_grad).collect(),
            flags: trace.flags.into_values().collect(),
            generator: generator.map(|generator| (generator.clone(), generator.device())),
        };
        let links = Links::new(trace.walks, stand_ins, &flat.tensors);
        // The results' rules may hold variables that the function made.
        drop(flat.tensors);

        let (mut graph, mut variables) = (trace.graph, Vec::new());
        for trace::Used { variable, initial, current, decoded } in trace.variables.into_values() {
            // One that the function made and dropped starts afresh on each call.
            let stored = variable.stored();
            if let Some(buffer) = stored.storage().buffer()
                && variable.is_unique()
            {
                graph.values[initial].source = Source::Constant(buffer.clone());
                continue;
            }
            let written = current.value != initial;
            graph.writes.extend(written.then_some((initial, current)));
            variables.push(Use { variable, initial, written, decoded });
        }
        // Addresses differ between runs, and the plan must not.
        graph.writes.sort_unstable();
        passes::prune(&mut graph);
        Ok(Self { graph, conditions, variables, links, lengths: flat.lengths })
    }

    #[cfg(feature = "aot")]
    pub fn argument_count(&self) -> usize {
        self.conditions.requires_grad.len()
    }

    /// Whether the conditions hold for a call with these arguments, leaving the variables aside.
    pub fn takes(&self, arguments: &[Tensor]) -> Result<bool> {
        let Conditions { modes, requires_grad, flags, generator } = &self.conditions;
        let applies = *modes == context::modes()
            && arguments.iter().map(Tensor::requires_grad).eq(requires_grad.iter().copied())
            // A trace starts with its arguments.
            && arguments.iter().zip(&self.graph.values).all(|(given, value)| is_like(given, value))
            && flags.iter().all(|(flag, value)| flag.peek() == *value);
        match generator {
            Some((generator, device)) if applies => {
                let current =
                    context::with(|context| context.generator.as_ref().map(Generator::id));
                if current != Some(generator.id()) {
                    return Ok(false);
                }
                generator.move_to(*device).map(|()| true)
            }
            _ => Ok(applies),
        }
    }

    /// Whether a variable's `value` has the dtype, device and layout that it was traced with.
    pub fn fits(&self, used: &Use, value: &Tensor) -> bool {
        is_like(value.storage(), &self.graph.values[used.initial])
            && used.decoded.as_ref() == value.is_quantized().then(|| value.spec())
    }

    /// Whether all the conditions hold for a call with these arguments.
    pub fn applies(&self, arguments: &[Tensor]) -> Result<bool> {
        let fits = |used: &Use| self.fits(used, &used.variable.lock());
        Ok(self.takes(arguments)? && self.variables.iter().all(fits))
    }

    /// Whether the function seems to be waiting for a later call, as one that counts them does: it
    /// drops its gradients, or has no effect at all.
    pub fn is_idle(&self) -> bool {
        self.links.drops_gradients() || self.graph.escaping().next().is_none()
    }

    /// Whether another trace found that the function does the same.
    pub fn agrees_with(&self, other: &Self) -> Result<bool> {
        Ok(self.lengths == other.lengths && compare::graphs_agree(&self.graph, &other.graph)?)
    }
}

pub(super) fn is_like(tensor: &Tensor, value: &Value) -> bool {
    tensor.dtype() == value.spec.dtype
        && tensor.device() == value.device
        && tensor.layout().matches(&value.spec.layout)
}
