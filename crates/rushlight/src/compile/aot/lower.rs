//! Gives each block of the memory plans a place: the caller's arrays, a constant, or the arena,
//! which holds the variables and then the scratch of whichever function is running.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use rushlight_aot::{Function, Module, Operand, Place, Step};
use rushlight_graph::{self as graph, Addresses, Graph, Memory, Node, View};
use rushlight_kernel::program::Opcode;
use rushlight_kernel::{Buffer, Map, Op, Spec};

use crate::compile::capture::{Capture, Use};
use crate::compile::interpret::lower;
use crate::context;
use crate::error::{bail, ensure};
use crate::trace::Origin;
use crate::{DType, Error, Result};

/// Of each block in the arena, from its start.
const ALIGNMENT: usize = 8;

/// A function in the nine kernels alone, with its memory planned.
pub(super) struct Placed {
    capture: Capture,
    graph: Graph,
    memory: Memory,
}

impl Placed {
    pub fn new(capture: Capture) -> Result<Self> {
        let mut graph = capture.graph.clone();
        lower(&mut graph, &|_, _| false)?;
        graph.optimize();
        let memory = Memory::plan(&mut graph, Addresses::Fixed(ALIGNMENT));
        Ok(Self { capture, graph, memory })
    }

    /// The variable that is input number `input`, unless that is an argument.
    fn variable(&self, input: usize) -> Option<&Use> {
        self.capture.variables.iter().find(|used| used.input == input)
    }

    /// The bytes that a variable holds.
    fn contents(&self, used: &Use) -> Result<Vec<u8>> {
        let (variable, now) = (&used.variable, used.variable.stored());
        match now.storage().buffer() {
            Some(buffer) if self.capture.fits(used, &now) => {
                read(buffer, now.storage().spec().bytes())
            }
            _ => bail!(Compile, "{variable:?} has been moved or loaded since it was traced"),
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

pub(super) fn module(name: String, plans: &[(String, Placed)]) -> Result<Module> {
    let mut written: Vec<(usize, Vec<u8>)> = Vec::new();
    for (_, plan) in plans {
        let inputs = 0..plan.graph.inputs.len();
        for used in inputs.filter_map(|input| plan.variable(input)).filter(|used| used.written) {
            if written.iter().all(|other| other.0 != used.variable.id()) {
                let loaded = plan.capture.input(used.input).spec.layout.is_contiguous();
                ensure!(loaded, Compile, "{:?} has not been initialised", used.variable);
                written.push((used.variable.id(), plan.contents(used)?));
            }
        }
    }
    // Those that start as zeros, such as an optimiser's moments, go last and take no flash.
    written.sort_by_key(|(_, bytes)| bytes.iter().all(|&byte| byte == 0));
    let size = written.iter().map(|(_, bytes)| bytes.len().next_multiple_of(ALIGNMENT)).sum();
    let (mut image, mut variables) = (crate::host::with_capacity(size)?, BTreeMap::new());
    for (id, bytes) in written {
        variables.insert(id, Place::Arena(image.len()));
        image.extend(bytes);
        image.resize(image.len().next_multiple_of(ALIGNMENT), 0);
    }
    let scratch = image.len();
    image.truncate(image.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));

    // An arena is an array, which in C cannot be empty.
    let module = Module { name, arena: scratch.max(1), image, ..Module::default() };
    let mut lowering = Lowering { module, variables, scratch };
    for (name, plan) in plans {
        let function = lowering.function(name, plan);
        lowering.module.functions.push(function.map_err(|e| e.within(format_args!("`{name}`")))?);
    }
    Ok(lowering.module)
}

impl Lowering {
    fn function(&mut self, name: &str, plan: &Placed) -> Result<Function> {
        let (graph, memory) = (&plan.graph, &plan.memory);
        ensure!(memory.arenas.len() <= 1, Device, "it uses more than one device");
        let mut end = self.scratch + memory.arenas.first().map_or(0, |arena| arena.1);
        let mut in_arena = |bytes: usize| {
            end += bytes.next_multiple_of(ALIGNMENT);
            Place::Arena(end - bytes.next_multiple_of(ALIGNMENT))
        };
        let mut places = Vec::new();
        for (number, block) in memory.blocks.iter().enumerate() {
            // A result that fills its block in row-major order is computed in the caller's array.
            let fills = |view: &View| {
                let (layout, own) = (&view.spec.layout, &graph.values[view.value].spec);
                memory.block(view) == number
                    && (layout.is_contiguous() && layout.offset == 0)
                    && (view.spec.dtype, view.spec.bytes()) == (own.dtype, block.bytes)
            };
            places.push(match (&block.place, graph.results.iter().position(fills)) {
                (&graph::Place::Input(input), _) => self.input(plan, input)?,
                (graph::Place::Constant(buffer), _) => self.constant(read(buffer, buffer.bytes())?),
                (graph::Place::Arena(offset), _) => Place::Arena(self.scratch + offset),
                (_, Some(result)) => Place::Result(result),
                _ => in_arena(block.bytes),
            });
        }
        self.module.arena = self.module.arena.max(end);

        let operand = |view: &View| {
            let (place, dtype) = (places[memory.block(view)], view.spec.dtype);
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
            let (from, place) = (operand(view)?, Place::Result(number));
            let spec = Spec::contiguous(view.spec.dtype, &view.spec.layout.shape);
            if from.place != place && spec.layout.numel() > 0 {
                let op = Op::Map(Map::identity(spec.dtype));
                let (inputs, outputs) = (vec![from], vec![Operand { place, spec: spec.clone() }]);
                steps.push(Step { op, inputs, outputs, origin: format!("result {number}") });
            }
            results.push(spec);
        }
        let origins = plan.capture.origins.iter().enumerate();
        let arguments = origins.filter(|(_, origin)| matches!(origin, Origin::Argument(_)));
        let arguments = arguments.map(|(input, _)| plan.capture.input(input));
        let arguments =
            arguments.map(|value| supported(value.spec.dtype).map(|()| value.spec.clone()));
        Ok(Function {
            name: name.into(),
            arguments: arguments.collect::<Result<_>>()?,
            results,
            steps,
        })
    }

    fn input(&mut self, plan: &Placed, input: usize) -> Result<Place> {
        let Some(used) = plan.variable(input) else { return Ok(Place::Argument(input)) };
        let bytes = plan.contents(used)?;
        match self.variables.get(&used.variable.id()) {
            Some(&place) => Ok(place),
            None => Ok(self.constant(bytes)),
        }
    }

    fn constant(&mut self, bytes: Vec<u8>) -> Place {
        let constants = &mut self.module.constants;
        Place::Constant(constants.iter().position(|other| *other == bytes).unwrap_or_else(|| {
            constants.push(bytes);
            constants.len() - 1
        }))
    }
}

fn step(node: &Node, operand: &dyn Fn(&View) -> Result<Operand>) -> Result<Step> {
    let Some(op) = node.op() else {
        bail!(Unsupported, "cannot export {}, which runs code on the host", node.name());
    };
    for instruction in node.map().iter().flat_map(|map| &map.program.instructions) {
        if let Opcode::Cast(dtype) = instruction.opcode {
            supported(dtype)?;
        }
    }
    Ok(Step {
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
