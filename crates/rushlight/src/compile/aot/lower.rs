//! Gives each block of the memory plans a place: the caller's arrays, a constant, or the arena,
//! which holds the variables and then the scratch of whichever function is running.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use rushlight_aot::{ALIGNMENT, Function, KernelCall, Module, Operand, Place, arena, takes};
use rushlight_graph::{self as graph, Addresses, Graph, Memory, Node, View};
use rushlight_kernel::program::Opcode;
use rushlight_kernel::{Buffer, Map, Named, Op, Spec};

use super::channels::put_channels_last;
use super::fold::{contents, folded};
use crate::compile::capture::Capture;
use crate::compile::interpret::lower;
use crate::context;
use crate::error::{bail, ensure};
use crate::trace::Origin;
use crate::{DType, Error, Result};

/// Backends take indices as i64, but source can read any integers. So a gather whose indices were
/// only widened reads them as they were: for a table over bytes, in an eighth of the memory.
fn read_narrow_indices(graph: &mut Graph) {
    let mut narrow = BTreeMap::new();
    for node in &mut graph.nodes {
        match (node.op(), &node.inputs[..], &node.outputs[..]) {
            (Some(Op::Map(map)), [from], [to])
                if map.is_identity()
                    && matches!(from.spec.dtype, DType::U8 | DType::I32)
                    && from.spec.layout.matches(&to.spec.layout) =>
            {
                narrow.insert(to.value, (from.value, from.spec.dtype));
            }
            (Some(Op::Gather { .. }), [_, indices], _) => {
                if let Some(&(value, dtype)) = narrow.get(&indices.value) {
                    node.inputs[1].value = value;
                    node.inputs[1].spec.dtype = dtype;
                }
            }
            _ => {}
        }
    }
}

struct Lowering {
    module: Module,
    /// The place of each variable that is written, by its identity.
    variables: BTreeMap<usize, Place>,
    /// Where they end.
    scratch: usize,
}

pub(super) fn module(name: String, captures: &[(String, Capture)]) -> Result<Module> {
    let mut written: Vec<(usize, Vec<u8>)> = Vec::new();
    for (_, capture) in captures {
        let mut variables = Vec::from_iter(capture.variables.iter().filter(|used| used.written));
        variables.sort_by_key(|used| used.input);
        for used in variables {
            if written.iter().all(|other| other.0 != used.variable.id()) {
                let spec = &capture.input(used.input).spec;
                let loaded = spec.layout.is_contiguous();
                ensure!(loaded, Compile, "{:?} has not been initialised", used.variable);
                written.push((used.variable.id(), read(&*contents(capture, used)?, spec.bytes())?));
            }
        }
    }
    // Those that start as zeros, such as an optimiser's moments, go last and take no flash.
    written.sort_by_key(|(_, bytes)| bytes.iter().all(|&byte| byte == 0));
    let size = written.iter().map(|(_, bytes)| bytes.len().next_multiple_of(ALIGNMENT)).sum();
    let mut image = crate::host::with_capacity(size)?;
    let mut variables = BTreeMap::new();
    for (id, bytes) in written {
        variables.insert(id, Place::Arena(image.len()));
        image.extend(bytes);
        image.resize(image.len().next_multiple_of(ALIGNMENT), 0);
    }
    let scratch = image.len();
    image.truncate(image.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));

    let module = Module { name, arena: scratch, image, ..Module::default() };
    let mut lowering = Lowering { module, variables, scratch };
    for (name, capture) in captures {
        let function = lowering.function(name, capture);
        lowering.module.functions.push(function.map_err(|e| e.within(format_args!("`{name}`")))?);
    }
    Ok(lowering.module)
}

impl Lowering {
    /// The graph in the kernels that the source takes, with its constants folded.
    fn optimized(&self, capture: &Capture) -> Result<Graph> {
        let mut graph = folded(capture, |variable| !self.variables.contains_key(&variable.id()))?;
        lower(&mut graph, &|_, node| node.op().is_some_and(takes))?;
        read_narrow_indices(&mut graph);
        graph.optimize_for_source();
        put_channels_last(&mut graph);
        // Only a gradient reads the choices of a max pool.
        let uses = graph.use_counts();
        for node in &mut graph.nodes {
            let is_pool = matches!(node.op(), Some(Op::Named(Named::MaxPool(_))));
            if is_pool && uses[node.outputs[1].value] == 0 {
                node.outputs.pop();
            }
        }
        Ok(graph)
    }

    /// The place of each block.
    fn places(&mut self, capture: &Capture, graph: &Graph, memory: &Memory) -> Result<Vec<Place>> {
        let mut given = Vec::new();
        let mut scratch = Vec::new();
        for (number, block) in memory.blocks.iter().enumerate() {
            // A result that fills its block in row-major order is computed in the caller's array.
            let fills = |view: &View| {
                let layout = &view.spec.layout;
                let own = &graph.values[view.value].spec;
                memory.block(view) == number
                    && (layout.is_contiguous() && layout.offset == 0)
                    && (view.spec.dtype, view.spec.bytes()) == (own.dtype, block.bytes)
            };
            let place = match &block.place {
                graph::Place::Input(input) => Some(self.input(capture, *input)),
                graph::Place::Constant(buffer) => {
                    Some(self.constant(read(buffer, buffer.bytes())?))
                }
                _ => graph.results.iter().position(fills).map(Place::Result),
            };
            if place.is_none() {
                scratch.push(arena::Block { bytes: block.bytes, life: block.life.clone() });
            }
            given.push(place);
        }
        let (offsets, size) = arena::arrange(&scratch);
        self.module.arena = self.module.arena.max(self.scratch + size);
        let mut in_arena = offsets.iter().map(|offset| Place::Arena(self.scratch + offset));
        Ok(given.into_iter().filter_map(|place| place.or_else(|| in_arena.next())).collect())
    }

    fn function(&mut self, name: &str, capture: &Capture) -> Result<Function> {
        let mut graph = self.optimized(capture)?;
        let memory = Memory::plan(&mut graph, Addresses::Fixed(ALIGNMENT));
        ensure!(memory.arenas.len() <= 1, Device, "it uses more than one device");
        let places = self.places(capture, &graph, &memory)?;

        let operand = |view: &View| {
            let place = places[memory.block(view)];
            let dtype = view.spec.dtype;
            let typed = matches!(place, Place::Argument(_) | Place::Result(_));
            let own = graph.values[view.value].spec.dtype;
            ensure!(!typed || dtype == own, Unsupported, "cannot export {own} seen as {dtype}");
            supported(dtype).map(|()| Operand { place, spec: view.spec.clone() })
        };
        let mut steps = Vec::new();
        for node in graph.nodes.iter().filter(|node| !node.is_empty()) {
            steps.push(context::at(node.site, || step(node, &operand))?);
        }
        let mut results = Vec::new();
        for (number, view) in graph.results.iter().enumerate() {
            let from = operand(view)?;
            let place = Place::Result(number);
            let spec = Spec::contiguous(view.spec.dtype, &view.spec.layout.shape);
            if from.place != place && spec.layout.numel() > 0 {
                let op = Op::Map(Map::identity(spec.dtype));
                let inputs = vec![from];
                let outputs = vec![Operand { place, spec: spec.clone() }];
                steps.push(KernelCall { op, inputs, outputs, origin: format!("result {number}") });
            }
            results.push(spec);
        }
        let mut arguments = Vec::new();
        for (input, origin) in capture.origins.iter().enumerate() {
            if let Origin::Argument(_) = origin {
                let spec = &capture.input(input).spec;
                supported(spec.dtype)?;
                arguments.push(spec.clone());
            }
        }
        Ok(Function { name: name.into(), arguments, results, steps })
    }

    fn input(&self, capture: &Capture, input: usize) -> Place {
        let used = capture.variables.iter().find(|used| used.input == input);
        used.map_or(Place::Argument(input), |used| self.variables[&used.variable.id()])
    }

    fn constant(&mut self, bytes: Vec<u8>) -> Place {
        let constants = &mut self.module.constants;
        if let Some(same) = constants.iter().position(|other| *other == bytes) {
            return Place::Constant(same);
        }
        constants.push(bytes);
        Place::Constant(constants.len() - 1)
    }
}

fn step(node: &Node, operand: &dyn Fn(&View) -> Result<Operand>) -> Result<KernelCall> {
    let Some(op) = node.op() else {
        bail!(Unsupported, "cannot export {}, which runs code on the host", node.name());
    };
    for instruction in node.map().iter().flat_map(|map| &map.program.instructions) {
        if let Opcode::Cast(dtype) = instruction.opcode {
            supported(dtype)?;
        }
    }
    Ok(KernelCall {
        op: op.clone(),
        inputs: node.inputs.iter().map(operand).collect::<Result<_>>()?,
        outputs: node.outputs.iter().map(operand).collect::<Result<_>>()?,
        origin: node.site.map_or("copy".into(), |site| site.to_string()),
    })
}

fn supported(dtype: DType) -> Result<()> {
    let half = matches!(dtype, DType::F16 | DType::BF16);
    ensure!(!half, Unsupported, "cannot export {dtype}; convert it to f32, and leave autocast off");
    Ok(())
}

fn read(buffer: &Buffer, len: usize) -> Result<Vec<u8>> {
    let mut bytes = crate::host::filled(len, 0)?;
    buffer.read(0, &mut bytes).map(|()| bytes).map_err(Error::from_backend)
}
