//! What one trace of a function found: its graph, and the conditions under which running that
//! graph does what the function would have done.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_graph::{Graph, Value, ValueSource};
use rushlight_kernel::Spec;
use rushlight_system::Lock;

use super::Flat;
use super::backward::Tape;
use super::flat::Token;
use super::links::Links;
use super::run::Prepared;
use crate::context::{self, Modes, Site, op};
use crate::trace::{self, Origin, Trace};
use crate::variable::Flag;
use crate::{Device, Error, Generator, Result, Tensor, Variable};

/// A compiled function, whatever its signature.
pub(crate) type FlatFunction<'f> = &'f dyn Fn(Flat) -> Result<Flat>;

pub(crate) struct Capture {
    /// That of its trace.
    pub id: usize,
    /// As it was traced, less what nothing needs.
    pub graph: Graph,
    /// What each of the graph's inputs stands for.
    pub origins: Vec<Origin>,
    /// In the order that they are locked.
    pub variables: Vec<VariableUse>,
    conditions: Conditions,
    /// All of the results that is not tensors.
    pub(super) tokens: Vec<Token>,
    pub(super) links: Links,
    /// The way back, if gradients can flow from any result.
    pub(super) tape: Option<Tape>,
    /// The ops that did without their fused kernels on any backend.
    pub(super) fallbacks: Vec<Option<Site>>,
    /// Whether a layer was in training mode.
    training: bool,
    /// Whether it has exchanges with other processes.
    pub(super) exchanges: bool,
    /// The plan that only gives the results, and the one that also saves values for the way back.
    pub(super) plans: [Lock<Option<Arc<Prepared>>>; 2],
}

/// What the trace assumed, besides the shapes of arguments and variables.
struct Conditions {
    modes: Modes,
    requires_grad: Vec<bool>,
    tokens: Vec<Token>,
    flags: Vec<(Flag, bool)>,
    /// The current generator and its device, if the function draws from it.
    generator: Option<(Generator, Device)>,
}

pub(crate) struct VariableUse {
    pub variable: Variable,
    /// Its position among the graph's inputs.
    pub input: usize,
    pub written: bool,
    /// As in [`trace::Used`].
    pub decoded: Option<Spec>,
}

impl Capture {
    /// Traces `function` on stand-ins for `arguments`, which start at offset 0.
    #[track_caller]
    pub fn trace(arguments: &Flat, function: FlatFunction) -> Result<Self> {
        Self::trace_after(None, arguments, function)
    }

    /// As [`trace`](Self::trace). If `function` is a backward pass along the tape of an earlier
    /// trace, that is its `forward` half.
    #[track_caller]
    pub(super) fn trace_after(
        forward: Option<&Tape>,
        arguments: &Flat,
        function: FlatFunction,
    ) -> Result<Self> {
        let mut trace = Trace::default();
        trace.generator = Generator::current()?.id();
        trace.saved = forward.map(|_| BTreeMap::new());
        let (trace, (stand_ins, results)) = trace.capture(|| {
            let stand_in = |argument: &Tensor| {
                let stand_in =
                    trace::argument(trace::canonical(argument.spec()), argument.device());
                if argument.requires_grad() { stand_in.with_grad() } else { Ok(stand_in) }
            };
            let stand_ins = arguments.tensors.iter().map(stand_in).collect::<Result<_>>()?;
            let stand_ins = arguments.with_tensors(stand_ins);
            let mut results = context::at(None, || function(stand_ins.clone()))?;
            results.tensors = results.tensors.iter().map(Tensor::decoded).collect::<Result<_>>()?;
            Ok((stand_ins, results))
        })?;
        op("compile", || Self::new(trace, stand_ins, results, forward))
    }

    fn new(
        mut trace: Trace,
        stand_ins: Flat,
        results: Flat,
        forward: Option<&Tape>,
    ) -> Result<Self> {
        for result in &results.tensors {
            result.check()?;
            let view = trace.view(result).ok_or_else(trace::escaped)?;
            trace.graph.results.push(view);
        }
        let generator = trace.draws.then(Generator::current).transpose()?;
        let conditions = Conditions {
            modes: context::modes(),
            requires_grad: stand_ins.tensors.iter().map(Tensor::requires_grad).collect(),
            tokens: stand_ins.tokens,
            flags: core::mem::take(&mut trace.flags).into_values().collect(),
            generator: generator.map(|generator| (generator.clone(), generator.device())),
        };
        let start = trace.walks.start;
        let links = Links::new(core::mem::take(&mut trace.walks), &stand_ins.tensors, &results);
        let arguments = stand_ins.tensors.len();
        let mut tape = Tape::new(start, &stand_ins.tensors, &results.tensors, forward);
        // Whatever stand-ins are left after this are held by the tape's rules.
        drop((stand_ins.tensors, results.tensors));

        let variables = settle_variables(&mut trace);
        if let Some(tape) = &mut tape {
            tape.keep(&trace, arguments);
        }
        let Trace { id, mut graph, origins, fallbacks, training, exchanges, .. } = trace;
        graph.prune();
        Ok(Self {
            id,
            graph,
            origins,
            variables,
            conditions,
            tokens: results.tokens,
            links,
            tape,
            fallbacks,
            training,
            exchanges,
            plans: Default::default(),
        })
    }

    /// The value that is input number `input`.
    pub fn input(&self, input: usize) -> &Value {
        &self.graph.values[self.graph.inputs[input]]
    }

    /// Whether the conditions hold for a call with these arguments, leaving the variables aside.
    pub(super) fn takes(&self, arguments: &Flat) -> Result<bool> {
        let Conditions { modes, requires_grad, tokens, flags, generator } = &self.conditions;
        let given = &arguments.tensors;
        let applies = *modes == context::modes()
            && given.iter().map(Tensor::requires_grad).eq(requires_grad.iter().copied())
            && given.iter().enumerate().all(|(number, given)| is_like(given, self.input(number)))
            && Token::all_match(tokens, &arguments.tokens, false)
            && flags.iter().all(|(flag, value)| flag.peek() == *value);
        if !applies {
            return Ok(false);
        }
        if let Some((generator, device)) = generator {
            if !generator.is_current() {
                return Ok(false);
            }
            generator.move_to(*device)?;
        }
        Ok(true)
    }

    /// Whether a variable's `value` has the dtype, device and layout that it was traced with.
    pub fn fits(&self, used: &VariableUse, value: &Tensor) -> bool {
        is_like(value.storage(), self.input(used.input))
            && used.decoded.as_ref() == value.is_quantized().then(|| value.spec())
    }

    /// Whether all the conditions hold for a call with these arguments.
    pub(super) fn applies(&self, arguments: &Flat) -> Result<bool> {
        let fits = |used: &VariableUse| self.fits(used, &used.variable.lock());
        Ok(self.takes(arguments)? && self.variables.iter().all(fits))
    }

    /// Whether the function seems to be waiting for a later call, as one that counts them does: it
    /// drops its gradients, or has no effect at all.
    pub(super) fn is_idle(&self) -> bool {
        self.links.drops_gradients() || self.graph.escaping().next().is_none()
    }

    /// Whether the function takes no gradient, yet has a layer in training mode. Once exported, it
    /// could never be told to stop dropping values and moving its statistics.
    #[cfg_attr(not(any(feature = "aot", feature = "plan")), allow(dead_code))]
    pub fn predicts_in_training(&self) -> bool {
        self.training && !self.takes_gradients()
    }

    pub(super) fn takes_gradients(&self) -> bool {
        self.graph.nodes.iter().filter_map(|node| node.site).any(|site| site.backward)
    }

    /// Whether another trace found that the function does the same.
    pub(super) fn agrees_with(&self, other: &Self) -> Result<bool> {
        Ok(self.matches(other, &Origin::eq)? && Tape::agree(self, other)?)
    }

    /// Whether `other` has the same graph and results, given which inputs stand for the same.
    pub(super) fn matches(
        &self,
        other: &Self,
        same_origin: &dyn Fn(&Origin, &Origin) -> bool,
    ) -> Result<bool> {
        let same_input =
            |ours: usize, theirs: usize| same_origin(&self.origins[ours], &other.origins[theirs]);
        Ok(Token::all_match(&self.tokens, &other.tokens, true)
            && self.graph.agrees_with(&other.graph, &same_input).map_err(Error::from_backend)?)
    }

    /// Uses the constants of an `earlier` trace wherever they equal this one's.
    pub(super) fn share_constants(&mut self, earlier: &Self) -> Result<()> {
        if let Some(tape) = &mut self.tape
            && let Some(earlier) = &earlier.tape
        {
            tape.graph.share_constants(&earlier.graph).map_err(Error::from_backend)?;
        }
        self.graph.share_constants(&earlier.graph).map_err(Error::from_backend)
    }
}

/// Lists the variables that a trace used, and adds their writes to its graph.
fn settle_variables(trace: &mut Trace) -> Vec<VariableUse> {
    let mut variables = Vec::new();
    for trace::Used { input, current, decoded } in
        core::mem::take(&mut trace.variables).into_values()
    {
        let Origin::Variable(variable) = &trace.origins[input] else { unreachable!("a variable") };
        let first = trace.graph.inputs[input];
        // One that the function made and dropped starts afresh on each call.
        if let Some(buffer) = variable.stored().storage().buffer()
            && variable.is_unique()
        {
            trace.graph.values[first].source = ValueSource::Constant(buffer.clone());
            continue;
        }
        let written = current.value != first;
        if written {
            trace.graph.writes.push((first, current));
        }
        variables.push(VariableUse { variable: variable.clone(), input, written, decoded });
    }
    // Addresses differ between runs, and the plan must not.
    trace.graph.writes.sort_unstable_by_key(|(variable, _)| *variable);
    variables
}

fn is_like(tensor: &Tensor, value: &Value) -> bool {
    tensor.dtype() == value.spec.dtype
        && tensor.device().in_graph() == value.device
        && tensor.layout().matches(&value.spec.layout)
}
