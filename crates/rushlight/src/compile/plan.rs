//! A plan: prepared launches over numbered slots, and the conditions under which replaying them
//! does what the function would have done.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Guard, Launch, Lock, Named, Op, Spec};
use smallvec::SmallVec;

use super::graph::{Graph, Source, Value, ValueId};
use super::memory::{self, Kind, Memory};
use super::recordings::Recordings;
use super::trace::{self, Trace};
use super::{Flat, passes};
use crate::context::{self, Modes, op};
use crate::dispatch::allocate;
use crate::error::bail;
use crate::tensor::Data;
use crate::variable::Flag;
use crate::{Device, Error, Generator, Result, Tensor, Variable, autograd, distributed, inspect};

pub(crate) struct Plan {
    pub graph: Graph,
    pub memory: Memory,
    conditions: Conditions,
    /// In the order that they are locked.
    variables: Vec<Use>,
    /// Where a call finds the buffer of each of the first slots.
    given: Vec<Given>,
    steps: Vec<Step>,
    /// The slots of every step's inputs and outputs, end to end.
    operands: Vec<usize>,
    /// The results that gradients could have flowed back from.
    tracked: Vec<usize>,
    lengths: Vec<usize>,
    /// The buffer of each scratch slot, while no call is using them.
    scratch: Lock<Vec<Buffer>>,
    recordings: Recordings,
}

/// What the trace assumed, besides the shapes of arguments and variables.
struct Conditions {
    modes: Modes,
    requires_grad: Vec<bool>,
    flags: Vec<(Flag, bool)>,
    /// The current generator and its device, if the function draws from it.
    generator: Option<(Generator, Device)>,
}

struct Use {
    variable: Variable,
    initial: ValueId,
    written: bool,
    /// As in [`trace::Used`].
    decoded: Option<Spec>,
}

enum Given {
    Argument(usize),
    Constant(Arc<Buffer>),
    /// By its place in [`Plan::variables`].
    Variable(usize),
}

struct Step {
    node: usize,
    launch: Box<dyn Launch>,
    inputs: Range<usize>,
    outputs: Range<usize>,
}

/// A variable during a call. One that is only read stays free for other threads.
enum Held<'a> {
    Read(Tensor),
    Written(Guard<'a, Tensor>),
}

impl Plan {
    #[track_caller]
    pub fn trace(
        arguments: &[Tensor],
        function: &dyn Fn(&[Tensor]) -> Result<Flat>,
    ) -> Result<Self> {
        let (trace, flat) = Trace::capture(|| {
            let stand_ins = arguments.iter().enumerate().map(|(number, argument)| {
                let stand_in = trace::argument(number, argument);
                if argument.requires_grad() { stand_in.with_grad() } else { Ok(stand_in) }
            });
            let mut flat = context::at(None, || function(&stand_ins.collect::<Result<Vec<_>>>()?))?;
            flat.tensors = flat.tensors.iter().map(Tensor::decoded).collect::<Result<_>>()?;
            Ok(flat)
        })?;
        op("compile", || Self::new(trace, arguments, flat))
    }

    fn new(mut trace: Trace, arguments: &[Tensor], flat: Flat) -> Result<Self> {
        for result in &flat.tensors {
            result.check()?;
            let view = trace.view(result).ok_or_else(trace::escaped)?;
            trace.graph.results.push(view);
        }
        let generator = trace.draws.then(Generator::current).transpose()?;
        let conditions = Conditions {
            modes: context::modes(),
            requires_grad: arguments.iter().map(Tensor::requires_grad).collect(),
            flags: trace.flags.into_values().collect(),
            generator: generator.map(|generator| (generator.clone(), generator.device())),
        };
        let (mut graph, mut variables) = (trace.graph, Vec::new());
        for trace::Used { variable, initial, current, decoded } in trace.variables.into_values() {
            // One that the function made and dropped starts afresh on each call.
            let stored = variable.stored();
            if let Some(buffer) = stored.storage().buffer().filter(|_| variable.is_unique()) {
                graph.values[initial].source = Source::Constant(buffer.clone());
                continue;
            }
            let written = current.value != initial;
            graph.writes.extend(written.then_some((initial, current)));
            variables.push(Use { variable, initial, written, decoded });
        }
        // Addresses differ between runs, and the plan must not.
        graph.writes.sort_unstable();
        passes::optimize(&mut graph);
        let memory = memory::plan(&mut graph);
        for (value, _) in
            graph.values.iter_mut().zip(&memory.slot_of).filter(|(_, slot)| slot.is_none())
        {
            // Lets go of constants that turned out to be unused.
            value.source = Source::Computed;
        }

        // Slots are numbered with those that are given first, then results, and the scratch last.
        let given = memory.slots.iter().map_while(|slot| {
            let Kind::Given(value) = slot.kind else { return None };
            Some(Given::new(&graph.values[value].source, &variables).ok_or_else(trace::escaped))
        });
        let given = given.collect::<Result<_>>()?;
        let (mut steps, mut operands) = (Vec::new(), Vec::new());
        for (position, node) in graph.nodes.iter().enumerate().filter(|(_, node)| !node.is_empty())
        {
            let launch = node.with_call(&memory.in_place(node), |call| {
                call.check_dtypes()?;
                // SAFETY: ops checked the traced calls, and the passes keep them consistent.
                unsafe { distributed::prepare(graph.device_of(node), call) }
            });
            let launch =
                launch.map_err(|error| context::at(node.site, || Error::from_backend(error)))?;
            let [inputs, outputs] = [&node.inputs, &node.outputs].map(|views| {
                operands.extend(views.iter().map(|view| memory.slot(view)));
                operands.len() - views.len()..operands.len()
            });
            steps.push(Step { node: position, launch, inputs, outputs });
        }
        let alive = |&i: &usize| flat.tensors[i].edge().is_some_and(|edge| !edge.node.is_spent());
        let tracked = (0..flat.tensors.len()).filter(alive).collect();
        let (lengths, scratch) = (flat.lengths, Lock::default());
        // A collective needs the host on every call.
        let alone = !graph.nodes.iter().any(|n| matches!(n.op, Op::Named(Named::Collective(_))));
        let devices = memory.slots.iter().map(|slot| slot.device);
        let recordings = Recordings::new(devices.filter(|_| alone));
        Ok(Self {
            graph,
            memory,
            conditions,
            variables,
            given,
            steps,
            operands,
            tracked,
            lengths,
            scratch,
            recordings,
        })
    }

    /// Replays the plan if it applies, calling `chosen` first.
    pub fn run(&self, arguments: &[Tensor], chosen: impl FnOnce()) -> Result<Option<Flat>> {
        if !self.applies(arguments)? {
            return Ok(None);
        }
        let Some(held) = self.hold_variables()? else { return Ok(None) };
        chosen();
        let mut flat = self.replay(arguments, &held)?;
        drop(held);
        if !self.tracked.is_empty() {
            self.refuse_gradients(arguments, &mut flat);
        }
        Ok(Some(flat))
    }

    #[cfg(feature = "aot")]
    pub fn argument_count(&self) -> usize {
        self.conditions.requires_grad.len()
    }

    /// The variable with this identity, which the plan uses.
    #[cfg(feature = "aot")]
    pub fn variable(&self, id: usize) -> &Variable {
        &self.variables.iter().find(|used| used.variable.id() == id).expect("a variable").variable
    }

    pub fn release_memory(&self) {
        self.scratch.lock().clear();
        self.recordings.clear();
    }

    fn applies(&self, arguments: &[Tensor]) -> Result<bool> {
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

    /// Takes hold of the variables, unless one has changed its dtype or device since the trace.
    fn hold_variables(&self) -> Result<Option<Vec<Held<'_>>>> {
        let mut held = Vec::with_capacity(self.variables.len());
        for used in &self.variables {
            let value = used.variable.lock();
            if !is_like(value.storage(), &self.graph.values[used.initial])
                || used.decoded.as_ref() != value.is_quantized().then(|| value.spec())
            {
                return Ok(None);
            }
            held.push(if used.written {
                Held::Written(value)
            } else {
                Held::Read(value.storage().clone())
            });
        }
        for held in &mut held {
            // Whoever else holds this buffer must not see it change.
            if let Held::Written(value) = held
                && !value.is_reusable()
            {
                **value = value.copy_to(value.pool())?;
            }
        }
        Ok(Some(held))
    }

    fn replay(&self, arguments: &[Tensor], held: &[Held]) -> Result<Flat> {
        let slots = &self.memory.slots;
        let mut scratch = core::mem::take(&mut *self.scratch.lock());
        if scratch.is_empty() {
            let wanted = slots.iter().filter(|slot| matches!(slot.kind, Kind::Scratch));
            // SAFETY: a step writes each value before any reads it.
            let made = wanted.map(|slot| unsafe { Buffer::uninit(slot.device.0, slot.bytes) });
            scratch = made.collect::<Result<_, _>>().map_err(Error::from_backend)?;
        }
        let fresh = slots.iter().filter(|slot| matches!(slot.kind, Kind::Result));
        let fresh = fresh
            // SAFETY: likewise, and they become tensors only once all steps have run.
            .map(|slot| unsafe { allocate(slot.device, slot.bytes) })
            .collect::<Result<SmallVec<[_; 4]>>>()?;

        let mut shared = Vec::with_capacity(self.given.len() + fresh.len());
        for given in &self.given {
            shared.push(given.buffer(arguments, held).ok_or_else(trace::escaped)?);
        }
        shared.extend(&fresh);
        let buffer = |&slot: &usize| {
            shared.get(slot).map_or_else(|| &scratch[slot - shared.len()], |b| &***b)
        };
        let operands: Vec<_> = self.operands.iter().map(buffer).collect();
        match inspect::is_profiling() {
            true => self.launch(&operands, true)?,
            false => self.recordings.run(&operands, || self.launch(&operands, false))?,
        }
        *self.scratch.lock() = scratch;

        let results = self.graph.results.iter().map(|view| {
            let slot = self.memory.slot(view);
            Tensor::of(view.spec.clone(), slots[slot].device, Data::Buffer(shared[slot].clone()))
        });
        Ok(Flat { tensors: results.collect(), lengths: self.lengths.clone() })
    }

    fn launch(&self, operands: &[&Buffer], profiling: bool) -> Result<()> {
        self.steps.iter().try_for_each(|step| {
            let node = &self.graph.nodes[step.node];
            // SAFETY: the plan applies, so given slots are as traced. The memory plan sized and
            // shared the rest, and a written variable is held alone.
            let run = || unsafe {
                step.launch.run(&operands[step.inputs.clone()], &operands[step.outputs.clone()])
            };
            let timed = || {
                node.with_call(&[], |call| inspect::timed(self.graph.device_of(node), call, run))
            };
            let done = if profiling { context::at(node.site, timed) } else { run() };
            done.map_err(|error| context::at(node.site, || Error::from_backend(error)))
        })
    }

    /// A plan keeps nothing for a later backward pass, and one that tries must not get zeros.
    fn refuse_gradients(&self, arguments: &[Tensor], flat: &mut Flat) {
        let variables: Vec<Tensor> =
            self.variables.iter().map(|used| used.variable.get()).collect();
        let inputs: Vec<&Tensor> = arguments.iter().chain(&variables).collect();
        for &result in &self.tracked {
            autograd::record(&inputs, &mut flat.tensors[result..=result], |_| {
                bail!(
                    Compile,
                    "gradients cannot flow back into a compiled function; call `backward` inside it"
                )
            });
        }
    }
}

impl Given {
    fn new(source: &Source, variables: &[Use]) -> Option<Self> {
        match source {
            Source::Argument(number) => Some(Self::Argument(*number)),
            Source::Constant(buffer) => Some(Self::Constant(buffer.clone())),
            Source::Variable(id) => {
                variables.binary_search_by_key(id, |u| u.variable.id()).ok().map(Self::Variable)
            }
            Source::Computed => None,
        }
    }

    fn buffer<'a>(&'a self, arguments: &'a [Tensor], held: &'a [Held]) -> Option<&'a Arc<Buffer>> {
        match self {
            Self::Argument(number) => arguments[*number].buffer(),
            Self::Constant(buffer) => Some(buffer),
            Self::Variable(place) => match &held[*place] {
                Held::Read(value) => value.buffer(),
                Held::Written(value) => value.buffer(),
            },
        }
    }
}

pub(super) fn is_like(tensor: &Tensor, value: &Value) -> bool {
    tensor.dtype() == value.spec.dtype
        && tensor.device() == value.device
        && tensor.layout().matches(&value.spec.layout)
}
