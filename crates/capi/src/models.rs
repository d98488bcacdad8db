//! Whole models: saved plans and ONNX files.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::Arc;

use rushlight::io::{Plan, PlanPort};
use rushlight::nn::Module;
use rushlight::{Error, ErrorKind, Pool, Result, Tensor};

use crate::call::{Outcome, array, array_mut, call, give, handle, place, require, thread};
use crate::files::{as_path, string, text};
use crate::handles::{self, Object};
use crate::types::{code_of, rush_dtype, rush_model, rush_status, rush_tensor};

/// One input or output of a model. What it points to lasts as long as the model.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rush_port {
    /// Its name.
    pub name: *const c_char,
    /// The type of its elements, or -1 if an ONNX model states none.
    pub dtype: rush_dtype,
    /// Its sizes, with -1 where any will do; or NULL if an ONNX model states none.
    pub shape: *const isize,
    /// The number of sizes.
    pub rank: usize,
}

pub(crate) struct Model {
    kind: Kind,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// What a run keeps for the next must not lie in the caller's pool, which may be one step's.
    memory: Pool,
}

enum Kind {
    Plan(Box<Plan>),
    #[cfg(feature = "onnx")]
    Onnx(rushlight_onnx::Model),
}

/// What a [`rush_port`] points to.
struct Port {
    name: CString,
    dtype: rush_dtype,
    shape: Option<Vec<isize>>,
}

impl Model {
    fn open(path: &Path) -> Result<Self> {
        let memory = Pool::on_heap();
        #[cfg(feature = "onnx")]
        if !Plan::is_at(path) {
            let model = memory.scope(|| rushlight_onnx::Model::open(path))?;
            // Frozen weights are packed once.
            model.freeze()?;
            let inputs = model.inputs().iter().map(Port::of_onnx).collect::<Result<_>>()?;
            let outputs = model.outputs().iter().map(Port::of_onnx).collect::<Result<_>>()?;
            return Ok(Self { kind: Kind::Onnx(model), inputs, outputs, memory });
        }
        let plan = memory.scope(|| Plan::open(path))?;
        let inputs = plan.inputs().iter().map(Port::of_plan).collect::<Result<_>>()?;
        let outputs = plan.outputs().iter().map(Port::of_plan).collect::<Result<_>>()?;
        Ok(Self { kind: Kind::Plan(Box::new(plan)), inputs, outputs, memory })
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.memory.scope(|| match &self.kind {
            Kind::Plan(plan) => plan.run(inputs),
            #[cfg(feature = "onnx")]
            Kind::Onnx(model) => {
                let inputs: Vec<_> = inputs.iter().map(rushlight_onnx::Value::from).collect();
                model.run(&inputs)?.iter().map(|value| value.tensor().cloned()).collect()
            }
        })
    }

    fn module(&self) -> &dyn Module {
        match &self.kind {
            Kind::Plan(plan) => plan.variables(),
            #[cfg(feature = "onnx")]
            Kind::Onnx(model) => model,
        }
    }
}

impl Port {
    fn new(name: &str, dtype: rush_dtype, shape: Option<Vec<isize>>) -> Result<Self> {
        let holds_zero = |_| Error::new(ErrorKind::Format, format_args!("{name:?} is no C string"));
        Ok(Self { name: CString::new(name).map_err(holds_zero)?, dtype, shape })
    }

    fn of_plan(port: &PlanPort) -> Result<Self> {
        let shape = port.shape().iter().map(|&size| size as isize).collect();
        Self::new(port.name(), code_of(port.dtype())?, Some(shape))
    }

    #[cfg(feature = "onnx")]
    fn of_onnx(port: &rushlight_onnx::Port) -> Result<Self> {
        let size = |dimension: &_| match *dimension {
            rushlight_onnx::Dimension::Fixed(size) => size as isize,
            _ => -1,
        };
        let dtype = port.element_type().map_or(Ok(-1), |element| code_of(element.dtype()))?;
        Self::new(port.name(), dtype, port.shape().map(|shape| shape.iter().map(size).collect()))
    }
}

fn describe(ports: &[Port], index: usize) -> Outcome<rush_port> {
    require!(
        index < ports.len(),
        RUSH_ERROR_INDEX,
        "there is no number {index} among {}",
        ports.len()
    );
    let Port { name, dtype, shape } = &ports[index];
    Ok(rush_port {
        name: name.as_ptr(),
        dtype: *dtype,
        shape: shape.as_ref().map_or(std::ptr::null(), |shape| shape.as_ptr()),
        rank: shape.as_ref().map_or(0, Vec::len),
    })
}

/// Opens a saved plan or an ONNX model, on this thread's device. Its weights and working memory
/// are never in a pool's region.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_model_open(
    path: *const c_char,
    out: Option<&mut rush_model>,
) -> rush_status {
    give(out, || {
        // SAFETY: the header asks for strings that end with a zero.
        let model = Model::open(as_path(unsafe { string(path) }?)?)?;
        Ok(rush_model { id: handles::add(Object::Model(Arc::new(model))) })
    })
}

/// Runs a model on a tensor for each of its inputs, and gives one for each of its outputs. No
/// gradient flows through it. A plan of a training step changes its variables.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_model_run(
    model: rush_model,
    inputs: *const rush_tensor,
    input_count: usize,
    outputs: *mut rush_tensor,
    output_count: usize,
) -> rush_status {
    call(|| {
        let model = model.get()?;
        let given = model.outputs.len();
        require!(
            output_count == given,
            RUSH_ERROR_ARGUMENT,
            "the model gives {given} output(s), not {output_count}"
        );
        // SAFETY: the header asks for arrays of the lengths given.
        let inputs = unsafe { array(inputs, input_count) }?.iter().map(|input| input.get());
        let inputs = inputs.collect::<Outcome<Vec<_>>>()?;
        // SAFETY: likewise. It may be the array of inputs, which is no longer borrowed.
        let outputs = unsafe { array_mut(outputs, output_count) }?;

        let mut results = model.run(&inputs)?;
        if let Some(pool) = thread(|thread| thread.pools.last().map(|open| open.1.clone())) {
            results = results.iter().map(|result| pool.keep(result)).collect::<Result<_>>()?;
        }
        results.iter().try_for_each(Tensor::check)?;
        for (output, result) in outputs.iter_mut().zip(results) {
            *output = handle(result)?;
        }
        Ok(())
    })
}

/// The number of a model's inputs, and of its outputs.
#[unsafe(no_mangle)]
pub extern "C" fn rush_model_counts(
    model: rush_model,
    inputs: Option<&mut usize>,
    outputs: Option<&mut usize>,
) -> rush_status {
    call(|| {
        let model = model.get()?;
        let inputs = place(inputs)?;
        let outputs = place(outputs)?;
        *inputs = model.inputs.len();
        *outputs = model.outputs.len();
        Ok(())
    })
}

/// What a model takes as the input with this index.
#[unsafe(no_mangle)]
pub extern "C" fn rush_model_input(
    model: rush_model,
    index: usize,
    out: Option<&mut rush_port>,
) -> rush_status {
    give(out, || describe(&model.get()?.inputs, index))
}

/// What a model gives as the output with this index.
#[unsafe(no_mangle)]
pub extern "C" fn rush_model_output(
    model: rush_model,
    index: usize,
    out: Option<&mut rush_port>,
) -> rush_status {
    give(out, || describe(&model.get()?.outputs, index))
}

/// A model's weight or other variable, such as a learning rate. It reads as what the variable holds
/// now, and `rush_assign` sets it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_model_variable(
    model: rush_model,
    name: *const c_char,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    give(out, || {
        // SAFETY: the header asks for strings that end with a zero.
        let name = text(unsafe { string(name) }?)?;
        let found = model.get()?.module().state().into_iter().find(|(held, _)| held == name);
        let absent = format_args!("the model has no variable {name:?}");
        let (_, variable) = found.ok_or_else(|| Error::new(ErrorKind::Argument, absent))?;
        Ok(rush_tensor { id: handles::add(Object::Parameter(variable)) })
    })
}

/// Saves a plan, with its variables as they now are. An old file is replaced whole, or left whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_model_save(model: rush_model, path: *const c_char) -> rush_status {
    call(|| {
        let model = model.get()?;
        // SAFETY: the header asks for strings that end with a zero.
        let path = as_path(unsafe { string(path) }?)?;
        match &model.kind {
            Kind::Plan(plan) => Ok(model.memory.scope(|| plan.save(path))?),
            #[cfg(feature = "onnx")]
            Kind::Onnx(_) => {
                Err(Error::new(ErrorKind::Unsupported, "only a plan can be saved").into())
            }
        }
    })
}

/// Frees a model now. Its outputs and the handles of its variables stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn rush_model_free(model: rush_model) -> rush_status {
    call(|| model.get().map(|_| handles::remove(model.id)))
}
