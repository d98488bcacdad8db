//! The memory plan: a slot for each value. Values whose lives do not overlap share one, a kernel
//! overwrites an input that dies with it, and a variable is updated where it lies.

use alloc::vec::Vec;

use rushlight_kernel::{Map, Op, Spec};

use super::graph::{Graph, Node, Source, ValueId, View};
use crate::Device;

/// One buffer of a running plan.
pub(crate) struct Slot {
    pub kind: Kind,
    pub device: Device,
    pub bytes: usize,
}

pub(crate) enum Kind {
    /// The buffer of this argument, variable or constant.
    Given(ValueId),
    /// New on each call, since the caller keeps it.
    Result,
    Scratch,
}

pub(crate) struct Memory {
    pub slots: Vec<Slot>,
    /// For each value that is used, its slot.
    pub slot_of: Vec<Option<usize>>,
}

/// Plans the memory of `graph`, first adding whatever copies its results and writes need.
pub(super) fn plan(graph: &mut Graph) -> Memory {
    separate(graph);
    let deaths = deaths(graph);
    let mut memory = Memory { slots: Vec::new(), slot_of: alloc::vec![None; graph.values.len()] };
    for (id, value) in graph.values.iter().enumerate() {
        let written = graph.writes.iter().any(|write| write.0 == id);
        if !matches!(value.source, Source::Computed) && (written || deaths[id].is_some()) {
            memory.slot_of[id] =
                Some(memory.add(Kind::Given(id), value.device, value.spec.bytes()));
        }
    }
    for (initial, last) in &graph.writes {
        memory.slot_of[last.value] = memory.slot_of[*initial];
    }
    for result in &graph.results {
        let value = &graph.values[result.value];
        if memory.slot_of[result.value].is_none() {
            memory.slot_of[result.value] =
                Some(memory.add(Kind::Result, value.device, value.spec.bytes()));
        }
    }
    memory.share_scratch(graph, &deaths);
    memory
}

impl Memory {
    /// The pairs of an input and an output of `node` that are one buffer.
    pub fn in_place(&self, node: &Node) -> Vec<(usize, usize)> {
        let shared = |(output, view): (usize, &View)| {
            let mut candidates = node.op.overwritable(output, node.inputs.len());
            Some((candidates.find(|&i| self.slot(&node.inputs[i]) == self.slot(view))?, output))
        };
        node.outputs.iter().enumerate().filter_map(shared).collect()
    }

    pub fn slot(&self, view: &View) -> usize {
        self.slot_of[view.value].expect("a value that is used")
    }

    fn add(&mut self, kind: Kind, device: Device, bytes: usize) -> usize {
        self.slots.push(Slot { kind, device, bytes });
        self.slots.len() - 1
    }

    fn share_scratch(&mut self, graph: &Graph, deaths: &[Option<usize>]) {
        // The most recently freed is last, and is the likeliest to be in cache.
        let mut free: Vec<usize> = Vec::new();
        for (position, node) in graph.nodes.iter().enumerate() {
            let is_scratch = |slot: &usize| matches!(self.slots[*slot].kind, Kind::Scratch);
            let dying = node.inputs.iter().filter(|input| deaths[input.value] == Some(position));
            let mut dying: Vec<usize> =
                dying.map(|input| self.slot(input)).filter(is_scratch).collect();
            dying.sort_unstable();
            dying.dedup();
            let mut unread = Vec::new();
            for (output, view) in node.outputs.iter().enumerate() {
                if self.slot_of[view.value].is_some() {
                    continue;
                }
                let overwritten = node.inputs.iter().find_map(|input| {
                    let at = dying.iter().position(|&slot| slot == self.slot(input))?;
                    can_overwrite(node, input.value, output).then_some(at)
                });
                let slot = match overwritten {
                    Some(at) => dying.remove(at),
                    None => self.take(&mut free, graph.device_of(node), view.spec.bytes()),
                };
                self.slot_of[view.value] = Some(slot);
                unread.extend(deaths[view.value].is_none().then_some(slot));
            }
            free.extend(dying.into_iter().chain(unread));
        }
    }

    /// The free slot nearest in size, grown if need be; or a new one if none is within a factor
    /// of two, since a small value that lives long would waste a large slot.
    fn take(&mut self, free: &mut Vec<usize>, device: Device, bytes: usize) -> usize {
        let suits = |slot: &Slot| {
            slot.device == device && slot.bytes.min(bytes) >= slot.bytes.max(bytes) / 2
        };
        let candidates =
            free.iter().enumerate().rev().filter(|(_, slot)| suits(&self.slots[**slot]));
        match candidates.min_by_key(|(_, slot)| self.slots[**slot].bytes.abs_diff(bytes)) {
            Some((at, &slot)) => {
                self.slots[slot].bytes = self.slots[slot].bytes.max(bytes);
                free.remove(at)
            }
            None => self.add(Kind::Scratch, device, bytes),
        }
    }
}

/// For each value, the position of its last reader; past the end if it is a result.
fn deaths(graph: &Graph) -> Vec<Option<usize>> {
    let mut deaths = alloc::vec![None; graph.values.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|input| deaths[input.value] = Some(position));
    }
    graph.results.iter().for_each(|result| deaths[result.value] = Some(graph.nodes.len()));
    deaths
}

/// Whether `node` may write an output over `value`, as far as its own reads go.
fn can_overwrite(node: &Node, value: ValueId, output: usize) -> bool {
    let (allowed, spec) =
        (node.op.overwritable(output, node.inputs.len()), &node.outputs[output].spec);
    node.inputs.iter().enumerate().filter(|(_, input)| input.value == value).all(|(i, input)| {
        allowed.contains(&i)
            && input.spec.dtype == spec.dtype
            && input.spec.layout.matches(&spec.layout)
    })
}

/// Adds copies until each write's last value can be computed straight into its variable, and no
/// result lies in a variable that is written.
fn separate(graph: &mut Graph) {
    let (mut results, mut writes) = (graph.results.clone(), graph.writes.clone());
    let is_written = |value| writes.iter().any(|write| write.0 == value);
    // Old values are saved before any of the copies below can overwrite them.
    let saved: Vec<bool> = writes.iter().map(|write| is_written(write.1.value)).collect();
    for result in results.iter_mut().filter(|result| is_written(result.value)) {
        *result = copy(graph, result);
    }
    for (write, _) in writes.iter_mut().zip(saved).filter(|(_, saved)| *saved) {
        write.1 = copy(graph, &write.1);
    }
    graph.results = results;

    let deaths = deaths(graph);
    let mut writers = alloc::vec![None; graph.values.len()];
    for (position, node) in graph.nodes.iter().enumerate() {
        node.outputs
            .iter()
            .enumerate()
            .for_each(|(o, view)| writers[view.value] = Some((position, o)));
    }
    graph.results.iter().for_each(|result| writers[result.value] = None);
    for (initial, last) in &mut writes {
        // Taking the writer keeps a second variable from claiming the same value.
        let direct = writers[last.value].take().is_some_and(|(position, output)| {
            graph.values[last.value].spec.bytes() == last.spec.bytes()
                && deaths[*initial].is_none_or(|death| death <= position)
                && can_overwrite(&graph.nodes[position], *initial, output)
        });
        if !direct {
            *last = copy(graph, last);
        }
    }
    graph.writes = writes;
}

/// Appends a node that copies `view`.
fn copy(graph: &mut Graph, view: &View) -> View {
    let spec = Spec::contiguous(view.spec.dtype, &view.spec.layout.shape);
    let output = graph.add_value(Source::Computed, spec, graph.values[view.value].device);
    let op = Op::Map(Map::identity(view.spec.dtype));
    graph.nodes.push(Node {
        op,
        inputs: alloc::vec![view.clone()],
        outputs: alloc::vec![output.clone()],
        site: None,
        recomputed: false,
    });
    output
}
