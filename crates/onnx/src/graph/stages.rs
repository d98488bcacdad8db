//! Running a graph as compiled plans, with the nodes that need real values run between them.
//!
//! Nothing lists those nodes. A stage is traced until a node tries to read a value that the trace
//! does not have, and ends there.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rushlight::{Compiled, Error, ErrorKind, Result, Tensor, compile};

use super::{Frame, Graph, Manner, Run, Slot};
use crate::value::Content;
use crate::{ElementType, Value};

/// The most sets of shapes that are remembered for each stage.
const MOST_KEPT: usize = 8;
/// A static tensor this small may be a shape, and so is built into a plan rather than passed to it.
const MOST_BUILT_IN: usize = 64;

type Function = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;
type Plan = Compiled<fn(Vec<Tensor>) -> Vec<Tensor>, Function>;

/// The stages that have been met, the latest first.
#[derive(Default)]
pub(super) struct Cache(Mutex<Vec<(Key, Option<Arc<Stage>>)>>);

/// All that a stage's trace depends on, besides what `compile` checks.
#[derive(PartialEq)]
struct Key {
    start: usize,
    training: bool,
    inputs: Vec<u8>,
}

struct Stage {
    plan: Plan,
    /// The node that it stops before, and the values then alive, with stand-ins for their tensors.
    end: Arc<OnceLock<(usize, Alive)>>,
}

type Alive = Vec<(Slot, Value)>;

pub(super) fn run(graph: &Arc<Graph>, frame: &mut Frame, run: Run) -> Result<()> {
    let mut at = 0;
    while at < graph.nodes.len() {
        let replayed = match stage(graph, frame, at, run)? {
            Some(stage) => stage.replay(frame)?,
            None => None,
        };
        // Shapes that are met only once, as those that depend on the data may be, are not compiled.
        let Some(end) = replayed else {
            return (at..graph.nodes.len()).try_for_each(|at| frame.step(at, run));
        };
        if end < graph.nodes.len() {
            frame.step(end, run)?;
        }
        at = end + 1;
    }
    Ok(())
}

impl Frame<'_> {
    fn alive(&self) -> impl Iterator<Item = (Slot, &Value)> {
        self.values.iter().enumerate().filter_map(|(slot, value)| Some((slot, value.as_ref()?)))
    }

    fn is_built_in(&self, slot: Slot, value: &Value) -> bool {
        self.graph.is_static[slot] && value.tensor().is_ok_and(|it| it.numel() <= MOST_BUILT_IN)
    }
}

/// The stage that starts at node number `start`, if it has been met before with these inputs.
fn stage(graph: &Arc<Graph>, frame: &Frame, start: usize, run: Run) -> Result<Option<Arc<Stage>>> {
    let mut key = Key { start, training: run.training, inputs: Vec::new() };
    for (slot, value) in frame.alive() {
        if describe(value, &mut key.inputs).is_none() {
            return Ok(None);
        }
        if frame.is_built_in(slot, value) {
            let Ok(bytes) = value.tensor()?.to_bytes() else { return Ok(None) };
            key.inputs.extend(bytes);
        }
    }
    let mut known = graph.stages.0.lock().unwrap_or_else(PoisonError::into_inner);
    let stage = match known.iter().position(|entry| entry.0 == key) {
        Some(at) => match known.remove(at).1 {
            Some(stage) => Some(stage),
            None => Some(Arc::new(Stage::new(graph, frame, start, run)?)),
        },
        None => None,
    };
    known.insert(0, (key, stage.clone()));
    let mut same_start = 0..;
    known.retain(|entry| entry.0.start != start || same_start.next() < Some(MOST_KEPT));
    Ok(stage)
}

/// Adds a value's structure, types and shapes to a key. Strings are not compiled.
fn describe(value: &Value, key: &mut Vec<u8>) -> Option<()> {
    match &value.0 {
        Content::Array { element: ElementType::String, .. } => return None,
        Content::Array { tensor, element, .. } => {
            key.push(*element as u8);
            key.extend([tensor.rank()].iter().chain(tensor.shape()).flat_map(|n| n.to_le_bytes()));
        }
        Content::Sequence(items) => {
            key.push(b'[');
            items.iter().try_for_each(|item| describe(item, key))?;
            key.push(b']');
        }
        Content::Nothing => key.push(0),
    }
    Some(())
}

/// `values`, with their tensors taken in turn from `tensors`.
fn refilled<'a>(
    values: impl Iterator<Item = &'a (Slot, Value)>,
    tensors: &[Tensor],
) -> Result<Vec<(Slot, Value)>> {
    let mut tensors = tensors.iter().cloned();
    let mut next = |_: &Tensor| {
        tensors
            .next()
            .ok_or_else(|| Error::new(ErrorKind::Compile, "a sequence changed its length"))
    };
    values.map(|(slot, value)| Ok((*slot, value.map(&mut next)?))).collect()
}

/// A value's structure, which keeps no memory alive.
fn outline((slot, value): (Slot, &Value)) -> Result<(Slot, Value)> {
    Ok((slot, value.map(&mut |_| Ok(Tensor::new(0)))?))
}

impl Stage {
    fn new(graph: &Arc<Graph>, frame: &Frame, start: usize, run: Run) -> Result<Self> {
        let (built_in, passed): (Vec<_>, Vec<_>) =
            frame.alive().partition(|&(slot, value)| frame.is_built_in(slot, value));
        let built_in: Vec<_> = built_in.into_iter().map(|(slot, it)| (slot, it.clone())).collect();
        let passed = passed.into_iter().map(outline).collect::<Result<Vec<_>>>()?;
        let end = Arc::new(OnceLock::<(usize, Vec<_>)>::new());
        // The graph holds its stages, so they must not hold it.
        let (graph, found, run) =
            (Arc::downgrade(graph), end.clone(), Run { manner: Manner::Tracing, ..run });
        let function: Function = Box::new(move |arguments| {
            let graph = graph.upgrade().expect("a graph that is running");
            let given = refilled(passed.iter(), arguments)?.into_iter().chain(built_in.clone());
            let (mut frame, mut at) = (Frame::new(&graph, given), start);
            while at < found.get().map_or(graph.nodes.len(), |end| end.0) {
                match frame.step(at, run) {
                    Err(error) if error.kind() == ErrorKind::Compile && found.get().is_none() => {
                        break;
                    }
                    stepped => stepped?,
                }
                at += 1;
            }
            _ = found.set((at, frame.alive().map(outline).collect::<Result<_>>()?));
            let mut results = Vec::new();
            frame.alive().for_each(|(_, value)| value.each(&mut |it| results.push(it.clone())));
            Ok(results)
        });
        Ok(Self { plan: compile(function).unwatched(), end })
    }

    /// Runs it and says where it ended, unless it cannot be traced as it once was.
    fn replay(&self, frame: &mut Frame) -> Result<Option<usize>> {
        let mut arguments = Vec::new();
        for (_, value) in frame.alive().filter(|&(slot, value)| !frame.is_built_in(slot, value)) {
            value.each(&mut |tensor| arguments.push(tensor.clone()));
        }
        let results = match self.plan.call(&arguments) {
            Err(error) if error.kind() == ErrorKind::Compile => return Ok(None),
            results => results?,
        };
        let (end, alive) = self.end.get().expect("a trace");
        *frame = Frame::new(frame.graph, refilled(alive.iter(), &results)?);
        Ok(Some(*end))
    }
}
