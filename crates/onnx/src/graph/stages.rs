//! Running a graph as compiled functions, with the nodes that need real values run between them.
//!
//! Nothing lists those nodes. A stage is traced until a node tries to read a value that the trace
//! does not have, and ends there. All that it depends on is in its argument, so it is `compile`
//! that chooses which shapes get a plan, and that keeps the plans in one block of memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use rushlight::{Compiled, Device, ErrorKind, Result, Tensor, Tensors, compile};

use super::{Frame, Graph, Manner, Run, Slot, device_of};
use crate::bytes::Bytes;
use crate::value::Content;
use crate::{ElementType, Value};

/// A static tensor this small may be a shape, and so is built into a plan rather than passed to it.
const MOST_BUILT_IN: usize = 64;

type Function = Box<dyn Fn(&Progress) -> Result<Progress> + Send + Sync>;
type Stage = Compiled<fn(Progress) -> Progress, Function>;

/// The stages that have been met, by the node that each starts at.
#[derive(Default)]
pub(super) struct Stages(Mutex<BTreeMap<usize, Arc<Stage>>>);

/// How far a run has come.
#[derive(Tensors)]
struct Progress {
    next_node: usize,
    training: bool,
    alive: Vec<(Slot, Carried)>,
}

/// A value that has no strings, as `compile` can take it. With no field set, it is an empty optional.
#[derive(Default, Tensors)]
struct Carried {
    /// The code of an element type, and a tensor of those elements.
    passed: Option<(i64, Tensor)>,
    /// Whether that tensor is of signed [`Bytes`], if it is of bytes.
    is_signed: Option<bool>,
    /// Such a code, a shape, and each byte. Being numbers, they are known while tracing.
    built_in: Option<(i64, Vec<usize>, Vec<u32>)>,
    sequence: Option<Vec<Carried>>,
}

pub(super) fn run(graph: &Arc<Graph>, frame: &mut Frame, run: Run) -> Result<()> {
    let mut at = 0;
    while at < graph.nodes.len() {
        if frame.alive().any(|(_, value)| has_strings(value)) {
            return (at..graph.nodes.len()).try_for_each(|at| frame.step(at, run));
        }
        let carry = |(slot, value): (Slot, &Value)| {
            let built_in = if graph.is_static[slot] { Carried::built_in(value) } else { None };
            (slot, built_in.unwrap_or_else(|| Carried::passed(value)))
        };
        let alive = frame.alive().map(carry).collect();
        let start = Progress { next_node: at, training: run.training, alive };
        let end =
            stage(graph, at, device_of(frame.alive().map(|(_, value)| value))).call(&start)?;
        *frame = end.frame(frame.graph)?;
        at = end.next_node;
        // Otherwise they would keep alive what the next node frees.
        drop((start, end));
        if at < graph.nodes.len() {
            frame.step(at, run)?;
            at += 1;
        }
    }
    Ok(())
}

fn stage(graph: &Arc<Graph>, first_node: usize, device: Device) -> Arc<Stage> {
    let make = || {
        // The graph holds its stages, so they must not hold it.
        let graph = Arc::downgrade(graph);
        let function: Function =
            Box::new(move |start| advance(&graph.upgrade().expect("a running graph"), start));
        // On the CPU most nodes are whole kernels already, and launching one costs little.
        let stage = compile(function).unwatched();
        Arc::new(if device.is_cpu() { stage.patient() } else { stage })
    };
    let mut stages = graph.stages.0.lock().unwrap_or_else(PoisonError::into_inner);
    stages.entry(first_node).or_insert_with(make).clone()
}

/// Runs nodes up to the first that a plan cannot hold.
fn advance(graph: &Graph, start: &Progress) -> Result<Progress> {
    let Progress { mut next_node, training, .. } = *start;
    let mut frame = start.frame(graph)?;
    while next_node < graph.nodes.len() {
        match frame.compute(next_node, Run { manner: Manner::Tracing, training }) {
            Err(error) if error.kind() == ErrorKind::Compile => break,
            Ok(results) if results.iter().any(has_strings) => break,
            results => frame.store(next_node, results?),
        }
        next_node += 1;
    }
    let alive = frame.alive().map(|(slot, value)| (slot, Carried::passed(value))).collect();
    Ok(Progress { next_node, training, alive })
}

fn has_strings(value: &Value) -> bool {
    match &value.0 {
        Content::Array { element, .. } => *element == ElementType::String,
        Content::Sequence(items) => items.iter().any(has_strings),
        Content::Bytes(_) | Content::Nothing => false,
    }
}

impl Frame<'_> {
    fn alive(&self) -> impl Iterator<Item = (Slot, &Value)> {
        self.values.iter().enumerate().filter_map(|(slot, value)| Some((slot, value.as_ref()?)))
    }
}

impl Progress {
    fn frame<'a>(&self, graph: &'a Graph) -> Result<Frame<'a>> {
        let values = self.alive.iter().map(|(slot, carried)| Ok((*slot, carried.value()?)));
        Ok(Frame::new(graph, values.collect::<Result<Vec<_>>>()?))
    }
}

impl Carried {
    fn passed(value: &Value) -> Self {
        match &value.0 {
            Content::Array { tensor, element, .. } => {
                Self { passed: Some((*element as i64, tensor.clone())), ..Self::default() }
            }
            Content::Bytes(bytes) => {
                let passed = Some((bytes.element as i64, bytes.tensor.clone()));
                Self { passed, is_signed: Some(bytes.is_signed), ..Self::default() }
            }
            Content::Sequence(items) => {
                Self { sequence: Some(items.iter().map(Self::passed).collect()), ..Self::default() }
            }
            Content::Nothing => Self::default(),
        }
    }

    /// If `value` is a small tensor on the host.
    fn built_in(value: &Value) -> Option<Self> {
        let Content::Array { tensor, element, .. } = &value.0 else { return None };
        let is_small = tensor.numel() <= MOST_BUILT_IN;
        if !(is_small && tensor.device() == Device::cpu() && tensor.dtype() == element.dtype()) {
            return None;
        }
        let bytes = tensor.to_bytes().ok()?.into_iter().map(u32::from).collect();
        let built_in = Some((*element as i64, tensor.shape().to_vec(), bytes));
        Some(Self { built_in, ..Self::default() })
    }

    fn value(&self) -> Result<Value> {
        if let Some((code, tensor)) = &self.passed {
            let tensor = tensor.clone();
            let element = ElementType::from_code(*code)?;
            Ok(match self.is_signed {
                Some(is_signed) => Bytes { tensor, element, is_signed }.into(),
                None => Value::held(tensor, element),
            })
        } else if let Some((code, shape, bytes)) = &self.built_in {
            let element = ElementType::from_code(*code)?;
            let bytes = Vec::from_iter(bytes.iter().map(|&byte| byte as u8));
            let make = || Tensor::from_bytes(&bytes, &shape[..], element.dtype());
            Ok(Value::held(Device::cpu().scope(make)?, element))
        } else if let Some(items) = &self.sequence {
            Ok(Value::sequence(items.iter().map(Self::value).collect::<Result<Vec<_>>>()?))
        } else {
            Ok(Value::none())
        }
    }
}
