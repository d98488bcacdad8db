//! A graph, ready to run: nodes in order over numbered slots, with functions inlined.
//!
//! Running it calls the library's ops, node by node. Under `compile`, whatever depends only on
//! shapes and constants is computed at once.

mod constants;
mod load;
mod order;
mod products;
mod recognise;
mod sizes;
mod stages;
mod survey;
mod weights;

use std::any::Any;
use std::mem;
use std::sync::{Arc, OnceLock};

pub(crate) use load::{free_inputs, load};
use rushlight::{Device, Result, Variable};
pub(crate) use sizes::{SizeList, Term};
pub(crate) use survey::MAX_NESTING;

use crate::error::{bail, ensure, within};
use crate::ops::{Call, Operator};
use crate::{Port, Value};

/// A position in [`Graph::sources`].
pub(crate) type Slot = usize;

#[derive(Default)]
pub(crate) struct Graph {
    sources: Vec<SlotSource>,
    nodes: Vec<Node>,
    /// Its own inputs, then the values that it uses from the graph around it.
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
    /// What it says of its outputs.
    pub ports: Vec<Port>,
    /// For each slot, the last node that reads it.
    last_uses: Vec<usize>,
    /// For each slot, whether its value follows from shapes and constants alone.
    is_static: Vec<bool>,
    stages: stages::Stages,
}

enum SlotSource {
    /// An input, or a node's output.
    Computed,
    Constant(Value),
    Variable(Variable),
}

pub(crate) struct Node {
    pub operator: &'static Operator,
    pub name: String,
    pub opset: i64,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Vec<(String, Attribute)>,
    /// What its operator has made of the attributes, if that takes long.
    pub prepared: OnceLock<Box<dyn Any + Send + Sync>>,
}

#[derive(Clone)]
pub(crate) enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Value(Value),
    /// A graph, and the slots of the outer one that it uses.
    Graph(Arc<Graph>, Vec<Slot>),
    /// What [`sizes`] made of several nodes.
    Sizes(SizeList),
    Other,
}

#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub manner: Manner,
    pub training: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    /// Node by node.
    Plain,
    /// By compiled plans where it can.
    Staged,
    /// Node by node, as far as such a plan can go.
    Tracing,
}

/// The values of a graph's slots, for as long as they are needed.
pub(crate) struct Frame<'a> {
    graph: &'a Graph,
    values: Vec<Option<Value>>,
}

impl Node {
    /// Its inputs, and what its graphs use from outside.
    fn reads(&self) -> impl Iterator<Item = Slot> + '_ {
        let captured = self.attributes.iter().flat_map(|(_, attribute)| match attribute {
            Attribute::Graph(_, captures) => &captures[..],
            _ => &[],
        });
        self.inputs.iter().flatten().chain(captured).copied()
    }

    /// All that it reads and makes.
    fn slots_mut(&mut self) -> impl Iterator<Item = &mut Slot> {
        let captured = self.attributes.iter_mut().flat_map(|(_, attribute)| match attribute {
            Attribute::Graph(_, captures) => &mut captures[..],
            _ => &mut [],
        });
        self.inputs.iter_mut().flatten().chain(captured).chain(self.outputs.iter_mut().flatten())
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, attribute)| attribute)
    }
}

impl Graph {
    pub fn run(self: &Arc<Self>, inputs: Vec<Value>, run: Run) -> Result<Vec<Value>> {
        let wanted = self.inputs.len();
        let found = inputs.len();
        ensure!(wanted == found, Format, "a graph of {wanted} inputs is given {found}");
        let mut frame = Frame::new(self, self.inputs.iter().copied().zip(inputs));
        match run.manner {
            Manner::Staged => stages::run(self, &mut frame, run)?,
            _ => (0..self.nodes.len()).try_for_each(|at| frame.step(at, run))?,
        }
        self.outputs.iter().map(|&slot| frame.get(slot)?.widened()).collect()
    }

    /// Drops the nodes and constants that no output needs.
    fn prune(&mut self) {
        let mut live = vec![false; self.sources.len()];
        self.outputs.iter().for_each(|&slot| live[slot] = true);
        for node in mem::take(&mut self.nodes).into_iter().rev() {
            if node.outputs.iter().flatten().any(|&slot| live[slot]) {
                node.reads().for_each(|slot| live[slot] = true);
                self.nodes.push(node);
            }
        }
        self.nodes.reverse();
        self.renumber();
    }

    /// Keeps only the slots that are mentioned, in the order that a run comes to them. Each run makes
    /// and scans a value for every slot, and rewriting leaves most unused.
    fn renumber(&mut self) {
        let mut old_sources = mem::take(&mut self.sources);
        let mut numbers = vec![None; old_sources.len()];
        let of_nodes = self.nodes.iter_mut().flat_map(Node::slots_mut);
        for slot in self.inputs.iter_mut().chain(of_nodes).chain(&mut self.outputs) {
            let old = *slot;
            *slot = *numbers[old].get_or_insert_with(|| {
                self.sources.push(mem::replace(&mut old_sources[old], SlotSource::Computed));
                self.sources.len() - 1
            });
        }
    }

    /// Works out what running needs to know.
    fn finish(&mut self) {
        self.last_uses = vec![0; self.sources.len()];
        self.is_static =
            self.sources.iter().map(|source| matches!(source, SlotSource::Constant(_))).collect();
        for (at, node) in self.nodes.iter().enumerate() {
            node.reads().for_each(|slot| self.last_uses[slot] = at);
            let is_static = matches!(node.operator.name, "Shape" | "Size")
                || node.reads().all(|slot| self.is_static[slot]);
            node.outputs.iter().flatten().for_each(|&slot| self.is_static[slot] = is_static);
        }
        self.outputs.iter().for_each(|&slot| self.last_uses[slot] = usize::MAX);
    }
}

impl<'a> Frame<'a> {
    fn new(graph: &'a Graph, given: impl IntoIterator<Item = (Slot, Value)>) -> Self {
        let mut values = vec![None; graph.sources.len()];
        given.into_iter().for_each(|(slot, value)| values[slot] = Some(value));
        Self { graph, values }
    }

    pub fn get(&self, slot: Slot) -> Result<Value> {
        match (&self.graph.sources[slot], self.values.get(slot)) {
            (SlotSource::Constant(value), _) | (_, Some(Some(value))) => Ok(value.clone()),
            (SlotSource::Variable(variable), _) => Ok(variable.get().into()),
            (SlotSource::Computed, _) => bail!(Format, "a value is used before it is made"),
        }
    }

    pub fn is_constant(&self, slot: Slot) -> bool {
        matches!(self.graph.sources[slot], SlotSource::Constant(_))
    }

    /// Runs node number `at`. If that fails, nothing has changed.
    fn step(&mut self, at: usize, run: Run) -> Result<()> {
        self.store(at, self.compute(at, run)?);
        Ok(())
    }

    /// What node number `at` gives.
    fn compute(&self, at: usize, run: Run) -> Result<Vec<Value>> {
        let node = &self.graph.nodes[at];
        Call::run(node, self, run).map_err(|error| {
            within(format_args!("in {} node {:?}", node.operator.name, node.name), error)
        })
    }

    /// Keeps the `results` of node number `at`, and frees what it was the last to read.
    fn store(&mut self, at: usize, results: Vec<Value>) {
        let node = &self.graph.nodes[at];
        for slot in node.reads().filter(|&slot| self.graph.last_uses[slot] == at) {
            self.values[slot] = None;
        }
        for (slot, result) in node.outputs.iter().zip(results) {
            if let Some(slot) = slot.filter(|&slot| self.graph.last_uses[slot] > at) {
                self.values[slot] = Some(result);
            }
        }
    }
}

/// The accelerator that any of these is on, or else the CPU.
pub(crate) fn device_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Device {
    let mut device = Device::cpu();
    for value in values {
        value.each(&mut |tensor| {
            if device.is_cpu() {
                device = tensor.device();
            }
        });
    }
    device
}
