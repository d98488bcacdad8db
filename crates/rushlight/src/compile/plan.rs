//! A plan: a captured graph as prepared launches over numbered slots.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Guard, Launch, Lock, Named, Op};
use smallvec::SmallVec;

use super::capture::{Capture, Use};
use super::graph::{Graph, Source};
use super::memory::{self, Kind, Memory};
use super::recordings::Recordings;
use super::{Flat, passes, trace};
use crate::dispatch::allocate;
use crate::tensor::Data;
use crate::{Error, Result, Tensor, context, distributed, inspect};

pub(crate) struct Plan {
    pub capture: Capture,
    /// After the passes.
    pub graph: Graph,
    pub memory: Memory,
    /// Where a call finds the buffer of each of the first slots.
    given: Vec<Given>,
    steps: Vec<Step>,
    /// The slots of every step's inputs and outputs, end to end.
    operands: Vec<usize>,
    /// The buffer of each scratch slot, while no call is using them.
    scratch: Lock<Vec<Buffer>>,
    recordings: Recordings,
}

enum Given {
    Argument(usize),
    Constant(Arc<Buffer>),
    /// By its place in [`Capture::variables`].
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
    pub fn new(capture: Capture) -> Result<Self> {
        let mut graph = capture.graph.clone();
        passes::optimize(&mut graph);
        let memory = memory::plan(&mut graph);

        // Slots are numbered with those that are given first, then results, and the scratch last.
        let given = memory.slots.iter().map_while(|slot| {
            let Kind::Given(value) = slot.kind else { return None };
            Some(
                Given::new(&graph.values[value].source, &capture.variables)
                    .ok_or_else(trace::escaped),
            )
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
        // A collective needs the host on every call.
        let alone = !graph.nodes.iter().any(|n| matches!(n.op, Op::Named(Named::Collective(_))));
        let devices = memory.slots.iter().map(|slot| slot.device);
        let recordings = Recordings::new(devices.filter(|_| alone));
        Ok(Self {
            capture,
            graph,
            memory,
            given,
            steps,
            operands,
            scratch: Lock::default(),
            recordings,
        })
    }

    /// Replays the plan on arguments that it [takes](Capture::takes), calling `chosen` first; unless
    /// a variable has changed its dtype or device since the trace.
    pub fn run(&self, arguments: &[Tensor], chosen: impl FnOnce()) -> Result<Option<Flat>> {
        let Some(held) = self.hold_variables()? else { return Ok(None) };
        chosen();
        let mut flat = self.replay(arguments, &held)?;
        drop(held);
        self.capture.links.refuse_backward(arguments, &mut flat.tensors);
        Ok(Some(flat))
    }

    /// The variable with this identity, which the plan uses.
    #[cfg(feature = "aot")]
    pub fn variable(&self, id: usize) -> &crate::Variable {
        let mut variables = self.capture.variables.iter().map(|used| &used.variable);
        variables.find(|variable| variable.id() == id).expect("a variable")
    }

    pub fn release_memory(&self) {
        self.scratch.lock().clear();
        self.recordings.clear();
    }

    fn hold_variables(&self) -> Result<Option<Vec<Held<'_>>>> {
        let mut held = Vec::with_capacity(self.capture.variables.len());
        for used in &self.capture.variables {
            let value = used.variable.lock();
            if !self.capture.fits(used, &value) {
                return Ok(None);
            }
            held.push(if used.written {
                used.variable.note_write();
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
        Ok(Flat { tensors: results.collect(), lengths: self.capture.lengths.clone() })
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
