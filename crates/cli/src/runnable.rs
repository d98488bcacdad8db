//! A file that holds a whole model, which is a saved plan or ONNX, and the files of its inputs.

use std::path::Path;

use rushlight::io::{self, Plan, PlanPort};
use rushlight::prelude::*;
use rushlight_onnx::{ElementType, Port, Value};
use serde_json::json;

use crate::files::{has_extension, in_file, plain};
use crate::output::Output;
use crate::refuse;

pub enum Runnable {
    Plan(Box<Plan>),
    Onnx(rushlight_onnx::Model),
}

impl Runnable {
    pub fn open(path: &Path) -> Result<Self> {
        if Plan::is_at(path) {
            return Ok(Self::Plan(Box::new(Plan::open(path)?)));
        }
        let model = rushlight_onnx::Model::open(path)?;
        // Frozen weights are packed once.
        model.freeze()?;
        Ok(Self::Onnx(model))
    }

    pub fn inputs(&self) -> Vec<Port> {
        match self {
            Self::Plan(plan) => plan.inputs().iter().map(as_onnx).collect(),
            Self::Onnx(model) => model.inputs().into(),
        }
    }

    pub fn outputs(&self) -> Vec<Port> {
        match self {
            Self::Plan(plan) => plan.outputs().iter().map(as_onnx).collect(),
            Self::Onnx(model) => model.outputs().into(),
        }
    }

    pub fn run(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        match self {
            Self::Plan(plan) => {
                // A `.pb` file says its own type, which may be any float, as for an ONNX model.
                let typed = |(value, port): (&Value, &PlanPort)| {
                    let tensor = value.tensor()?;
                    let floats =
                        tensor.dtype().is_floating_point() && port.dtype().is_floating_point();
                    if floats { tensor.to(port.dtype()) } else { Ok(tensor.clone()) }
                };
                let inputs = inputs.iter().zip(plan.inputs()).map(typed);
                let outputs = plan.run(&inputs.collect::<Result<Vec<_>>>()?)?;
                Ok(outputs.into_iter().map(Value::from).collect())
            }
            Self::Onnx(model) => model.run(inputs),
        }
    }
}

/// ONNX's ports know how to read and write `.pb` files.
fn as_onnx(port: &PlanPort) -> Port {
    Port::of_tensor(port.name(), port.dtype().into(), port.shape())
}

/// Reads a file for each of `ports`.
pub fn read_all(paths: &[impl AsRef<Path>], ports: &[Port]) -> Result<Vec<Value>> {
    if ports.len() != paths.len() {
        let listed: String = ports.iter().map(|port| format!("\n  {port}")).collect();
        refuse!("the model takes {} input(s), not {}{listed}", ports.len(), paths.len());
    }
    paths.iter().zip(ports).map(|(path, port)| read(path.as_ref(), port)).collect()
}

fn read(path: &Path, port: &Port) -> Result<Value> {
    if !has_extension(path, "npy") {
        let bytes = std::fs::read(path).map_err(in_file(path))?;
        return port.decode(bytes).map_err(in_file(path));
    }
    // NumPy makes 64-bit numbers unless told otherwise, whatever the model takes. The host converts
    // them, since a device may lack f64.
    let stored = Device::cpu().scope(|| io::load_tensor(path))?;
    let device = Device::current();
    let wanted = match port.element_type() {
        None | Some(ElementType::String) => return Ok(stored.to(device)?.into()),
        Some(wanted) => wanted,
    };
    let converted = Device::cpu().scope(|| Value::typed(&stored, wanted))?;
    let held = converted.tensor()?;
    if !wanted.dtype().is_floating_point() && held.to_vec::<f64>()? != stored.to_vec::<f64>()? {
        refuse!("{}: its values do not fit the input {port}", path.display());
    }
    Value::typed(&held.to(device)?, wanted)
}

/// Lists a model's variables, and then what it takes and gives.
pub fn inspect(path: &Path, output: Output) -> Result<()> {
    let (state, signature) = match Runnable::open(path)? {
        Runnable::Plan(plan) => (plan.variables().state(), format!("{plan:?}")),
        Runnable::Onnx(model) => (model.state(), format!("{model:?}")),
    };
    for (name, variable) in state {
        let dtype = variable.dtype().to_string();
        let shape = variable.shape();
        let json = json!({ "name": name, "dtype": dtype, "shape": shape });
        output.line(json, format_args!("{}  {dtype}  {shape:?}", plain(&name)))?;
    }
    output.remark(format_args!("\n{}", plain(&signature)))
}
