//! Gives each slot of the memory plans a place: the caller's arrays, a constant, or the arena,
//! which holds the variables and then the scratch of whichever function is running.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use rushlight_aot::{Function, Module, Operand, Place, Step};
use rushlight_kernel::program::Opcode;
use rushlight_kernel::{Buffer, Map, Op, Spec};

use crate::compile::capture::is_like;
use crate::compile::graph::{Node, Source, Value, View};
use crate::compile::memory::Kind;
use crate::compile::plan::Plan;
use crate::context;
use crate::error::{bail, ensure};
use crate::{DType, Error, Result};

/// Of each slot in the arena, from its start.
const ALIGNMENT: usize = 8;

struct Lowering {
    module: Module,
    /// The place of each variable that is written, by its identity.
    variables: BTreeMap<usize, Place>,
    /// Where they end.
    scratch: usize,
}

pub(super) fn module(name: String, plans: &[(String, Plan)]) -> Result<Module> {
    let mut written: Vec<(usize, Vec<u8>)> = Vec::new();
    for (_, plan) in plans {
        for value in plan.graph.writes.iter().map(|write| &plan.graph.values[write.0]) {
            if let Source::Variable(id) = value.source
                && written.iter().all(|other| other.0 != id)
            {
                let loaded = value.spec.layout.is_contiguous();
                ensure!(loaded, Compile, "{:?} has not been initialised", plan.variable(id));
                written.push((id, contents(plan, value)?));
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
    fn function(&mut self, name: &str, plan: &Plan) -> Result<Function> {
        let (graph, memory) = (&plan.graph, &plan.memory);
        let mut end = self.scratch;
        let mut in_arena = |bytes: usize| {
            end += bytes.next_multiple_of(ALIGNMENT);
            Place::Arena(end - bytes.next_multiple_of(ALIGNMENT))
        };
        let mut places = Vec::new();
        for (number, slot) in memory.slots.iter().enumerate() {
            // A result that fills its slot in row-major order is computed in the caller's array.
            let fills = |view: &View| {
                let (layout, own) = (&view.spec.layout, &graph.values[view.value].spec);
                memory.slot(view) == number
                    && (layout.is_contiguous() && layout.offset == 0)
                    && (view.spec.dtype, view.spec.bytes()) == (own.dtype, slot.bytes)
            };
            places.push(match (&slot.kind, graph.results.iter().position(fills)) {
                (&Kind::Given(value), _) => self.given(plan, &graph.values[value])?,
                (_, Some(result)) => Place::Result(result),
                _ => in_arena(slot.bytes),
            });
        }
        self.module.arena = self.module.arena.max(end);

        let operand = |view: &View| {
            let (place, dtype) = (places[memory.slot(view)], view.spec.dtype);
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
        // A trace starts with its arguments.
        let arguments = graph.values.iter().take(plan.capture.argument_count());
        let arguments =
            arguments.map(|value| supported(value.spec.dtype).map(|()| value.spec.clone()));
        Ok(Function {
            name: name.into(),
            arguments: arguments.collect::<Result<_>>()?,
            results,
            steps,
        })
    }

    fn given(&mut self, plan: &Plan, value: &Value) -> Result<Place> {
        let bytes = match value.source {
            Source::Argument(number) => return Ok(Place::Argument(number)),
            _ => contents(plan, value)?,
        };
        if let Source::Variable(id) = value.source
            && let Some(&place) = self.variables.get(&id)
        {
            return Ok(place);
        }
        let constants = &mut self.module.constants;
        Ok(Place::Constant(constants.iter().position(|other| *other == bytes).unwrap_or_else(
            || {
                constants.push(bytes);
                constants.len() - 1
            },
        )))
    }
}

fn step(node: &Node, operand: &dyn Fn(&View) -> Result<Operand>) -> Result<Step> {
    let name = node.op.name();
    ensure!(!matches!(node.op, Op::Named(_)), Unsupported, "cannot export the kernel {name}");
    for instruction in node.map().iter().flat_map(|map| &map.program.instructions) {
        if let Opcode::Cast(dtype) = instruction.opcode {
            supported(dtype)?;
        }
    }
    Ok(Step {
        op: node.op.clone(),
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

/// The bytes that a constant or a variable holds.
fn contents(plan: &Plan, value: &Value) -> Result<Vec<u8>> {
    let read = |buffer: &Buffer, len| {
        let mut bytes = crate::host::filled(len, 0)?;
        buffer.read(0, &mut bytes).map(|()| bytes).map_err(Error::from_backend)
    };
    match &value.source {
        Source::Constant(buffer) => read(buffer, buffer.bytes()),
        &Source::Variable(id) => {
            let (variable, now) = (plan.variable(id), plan.variable(id).stored());
            match now.storage().buffer() {
                Some(buffer) if is_like(now.storage(), value) => read(buffer, value.spec.bytes()),
                _ => bail!(Compile, "{variable:?} has been moved or loaded since it was traced"),
            }
        }
        Source::Argument(_) | Source::Computed => unreachable!("these have no contents yet"),
    }
}
