//! Saved plans: a traced graph with its weights, in one file. The manual gives the format.
//!
//! A plan that has been opened is a compiled function like any other. It reads its variables, runs
//! the graph through dispatch and writes them back, so `compile` lowers, fuses and replays it.

mod constants;
mod contents;
mod export;

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use std::path::Path;

use contents::Contents;
pub use export::{PlanOptions, save_plan};
use rushlight_kernel::Spec;

use super::TensorFile;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::nn::Module;
use crate::{
    Compiled, DType, Error, ErrorKind, Result, Tensor, Variable, autocast, compile, no_grad,
};

type Signature = fn(Vec<Tensor>) -> Vec<Tensor>;
type Function = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// A function and its variables, from a file that [`save_plan`] wrote.
///
/// If it is a training step, its [variables](Self::variables) go on changing as it runs.
pub struct Plan {
    contents: Arc<Contents>,
    compiled: Compiled<Signature, Function>,
    inputs: Vec<PlanPort>,
    outputs: Vec<PlanPort>,
}

/// An input or output of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanPort {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
}

impl Plan {
    /// Reads a plan, and puts its weights on the current device. All of the file is checked first,
    /// so it need not be trusted; though a valid plan may take any time and memory to run.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        op("Plan::open", || {
            let file = TensorFile::open(path).map_err(damaged)?;
            let in_file = |error: Error| error.within(format_args!("{}", path.display()));
            Contents::read(&file).map(Self::new).map_err(in_file)
        })
    }

    /// As [`open`](Self::open), from a file's contents, such as the result of `include_bytes!`.
    #[track_caller]
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        op("Plan::from_bytes", || {
            Contents::read(&TensorFile::from_bytes(bytes).map_err(damaged)?).map(Self::new)
        })
    }

    /// Whether the file at `path` is meant to be a plan, whole or damaged, as its name or its
    /// header shows. It is for programs that also take other kinds of model.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        let path = path.as_ref();
        // What is read from a pipe is gone.
        let says_so = || TensorFile::open(path).is_ok_and(|file| contents::is_plan(&file));
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("plan"))
            || (path.is_file() && says_so())
    }

    fn new(contents: Contents) -> Self {
        let (inputs, outputs) = contents.ports();
        let contents = Arc::new(contents);
        let shared = contents.clone();
        let function: Function = Box::new(move |arguments| shared.call(arguments));
        Self { contents, compiled: compile(function).unwatched(), inputs, outputs }
    }

    /// What it takes, in order.
    pub fn inputs(&self) -> &[PlanPort] {
        &self.inputs
    }

    /// What it gives, in order.
    pub fn outputs(&self) -> &[PlanPort] {
        &self.outputs
    }

    /// The keys and texts of its [notes](PlanOptions::note), in the order of the keys.
    pub fn notes(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.contents.notes.iter().map(|(key, text)| (key.as_str(), text.as_str()))
    }

    /// Whether running it changes any of its variables, as a training step does.
    pub fn writes_variables(&self) -> bool {
        !self.contents.saved.graph.writes.is_empty()
    }

    /// Its variables, under the names that they were saved with: to list, copy, or move to a device.
    // Were a plan itself a module, `save` on a boxed one would be the module's, and drop the graph.
    pub fn variables(&self) -> &impl Module {
        &*self.contents
    }

    /// The variable with this name, through which to read or set a weight or a learning rate.
    #[track_caller]
    pub fn variable(&self, name: &str) -> Result<Variable> {
        op("Plan::variable", || match self.contents.named().find(|(held, _)| *held == name) {
            Some((_, variable)) => Ok(variable.clone()),
            None => bail!(Argument, "the plan has no variable {name:?}; `variables` has them all"),
        })
    }

    /// Runs it on a tensor for each input, of that input's dtype and shape. No gradient flows
    /// through it. The first call compiles it for the device.
    #[track_caller]
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        op("Plan::run", || {
            let wanted = self.inputs.len();
            let given = inputs.len();
            ensure!(wanted == given, Argument, "{self:?} takes {wanted} input(s), not {given}");
            for (port, input) in self.inputs.iter().zip(inputs) {
                port.admit("input", input)?;
            }
            let inputs: Vec<Tensor> = inputs.iter().map(Tensor::detach).collect();
            no_grad(|| autocast(None, || self.compiled.call(&inputs)))
        })
    }

    /// Saves it with its variables as they now are. An old file is replaced whole, or left whole.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        op("Plan::save", || self.contents.write(path.as_ref()))
    }
}

fn damaged(error: Error) -> Error {
    if error.kind() != ErrorKind::Format {
        return error;
    }
    Error::new(error.kind(), format_args!("the plan is damaged: {}", error.message()))
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |ports: &[PlanPort]| Vec::from_iter(ports.iter().map(ToString::to_string)).join(", ");
        write!(f, "Plan({} -> {})", list(&self.inputs), list(&self.outputs))
    }
}

impl PlanPort {
    fn new(name: &str, spec: &Spec) -> Self {
        Self { name: name.into(), dtype: spec.dtype, shape: spec.layout.shape.to_vec() }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Checks that `tensor` has its dtype and shape. `role` is what a message calls it.
    fn admit(&self, role: &str, tensor: &Tensor) -> Result<()> {
        tensor.check()?;
        let dtype = tensor.dtype();
        let shape = tensor.shape();
        if dtype == self.dtype && shape == self.shape {
            return Ok(());
        }
        let kind = if shape == self.shape { ErrorKind::DType } else { ErrorKind::Shape };
        Err(Error::new(kind, format_args!("the {role} {self} cannot be {dtype} {shape:?}")))
    }
}

impl fmt::Display for PlanPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({} {:?})", self.name, self.dtype, self.shape)
    }
}
