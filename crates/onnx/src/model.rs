//! An imported model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rushlight::nn::{Layer, Mode, Module, Visitor};
use rushlight::{Device, Result, Tensor, Variable, no_grad};

use crate::error::{bail, ensure, within};
use crate::graph::{self, Graph, Manner, Run};
use crate::{Port, Value, memory, outline, port, proto, wire};

/// The most bytes in a protobuf message.
pub(crate) const MAX_FILE: u64 = i32::MAX as u64;

/// An ONNX model, on Rushlight's ops.
///
/// It is a [`Module`] whose parameters are the graph's float initialisers, under their names. It
/// starts in evaluation mode; [`train`](Module::train) turns on its `Dropout` nodes.
pub struct Model {
    graph: Arc<Graph>,
    inputs: Vec<Port>,
    variables: Vec<(String, Variable)>,
    metadata: Vec<(String, String)>,
    mode: Mode,
}

impl Model {
    /// Reads a model, and any external data in its folder. Weights go to the current device.
    ///
    /// If it uses operators that are not supported, the error names them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            let small = std::fs::metadata(path)?.len() <= MAX_FILE;
            ensure!(small, Format, "it is over 2 GB, which no ONNX file can be");
            Self::new(outline::read(path).map_or_else(|| std::fs::read(path), Ok)?, Some(path))
        };
        open().map_err(|error| within(path.display(), error))
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new(bytes.into(), None)
    }

    fn new(bytes: Vec<u8>, path: Option<&Path>) -> Result<Self> {
        let pointer = bytes.starts_with(b"version https://git-lfs");
        ensure!(!pointer, Format, "it is a Git LFS pointer; fetch the model with `git lfs pull`");
        let bytes = bytes.into();
        memory::check_room_to_decode(&bytes)?;
        let file: proto::Model = wire::decode(bytes, "an ONNX model")?;
        let Some(main) = &file.graph else {
            bail!(Format, "it is not an ONNX model: it has no graph")
        };
        let device = Device::current();
        let (graph, variables) = Device::cpu().scope(|| graph::load(&file, main, path, device))?;
        let model = Self {
            graph,
            inputs: graph::free_inputs(main).map(Port::new).collect::<Result<_>>()?,
            variables,
            metadata: file
                .metadata_props
                .into_iter()
                .map(|entry| (entry.key, entry.value))
                .collect(),
            mode: Mode::default(),
        };
        model.to(device)?;
        model.eval().map(|()| model)
    }

    /// What it takes, in order. An input that has an initialiser is a weight, and is not listed.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What it gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.graph.ports
    }

    /// The keys and values that its author stored, such as class names.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.metadata.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Runs it for inference, without gradients.
    ///
    /// It is [compiled](rushlight::compile), for any number of shapes. Nodes whose shape or control
    /// flow depends on the data run eagerly between its plans.
    pub fn run(&self, inputs: &[Value]) -> Result<Vec<Value>> {
        no_grad(|| self.evaluate(inputs, Manner::Staged))
    }

    /// Applies its ops to tensors, as a hand-written `forward` would: gradients flow, and it can
    /// be part of a function that is compiled or exported.
    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<Value> = inputs.iter().map(Value::from).collect();
        self.evaluate(&inputs, Manner::Plain)?.iter().map(|value| value.tensor().cloned()).collect()
    }

    fn evaluate(&self, inputs: &[Value], manner: Manner) -> Result<Vec<Value>> {
        if inputs.len() != self.inputs.len() {
            let ports: Vec<_> = self.inputs.iter().map(Port::to_string).collect();
            let wanted = ports.len();
            let found = inputs.len();
            bail!(Argument, "the model takes {wanted} input(s), not {found}: {}", ports.join(", "));
        }
        let admitted = self.inputs.iter().zip(inputs).map(|(port, value)| port.admit(value));
        let run = Run { manner, training: self.mode.is_training() };
        let outputs = self.graph.run(admitted.collect::<Result<_>>()?, run);
        let outputs = outputs.map_err(|error| match port::disagreement(&self.inputs, inputs) {
            Some(hint) => within(hint, error),
            None => error,
        })?;
        // Shapes and constants are on the host, wherever the rest is.
        let device = graph::device_of(inputs.iter().chain(&outputs));
        outputs.iter().map(|value| value.map(&mut |tensor| tensor.to(device))).collect()
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.mode.visit(visitor);
        self.variables.iter().for_each(|(name, variable)| visitor.child(name, variable));
    }
}

/// For a model of one input. The result is its first output.
impl Layer for Model {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match self.call(std::slice::from_ref(input))?.into_iter().next() {
            Some(output) => Ok(output),
            None => bail!(Format, "the model has no outputs"),
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "Model({} -> {})", list(&self.inputs), list(&self.graph.ports))
    }
}
