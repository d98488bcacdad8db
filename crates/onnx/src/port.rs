//! What a model says of its inputs and outputs.

use std::collections::HashMap;
use std::fmt;

use rushlight::{Device, Result};

use crate::element::Kind;
use crate::error::{bail, ensure};
use crate::memory::encode;
use crate::{ElementType, Value, proto, wire};

/// An input or output of a model, as the model declares it.
#[derive(Clone, Debug)]
pub struct Port {
    name: String,
    form: Form,
    element: Option<ElementType>,
    shape: Option<Vec<Dimension>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Tensor,
    Sequence,
    Optional,
}

/// One dimension of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// Always this size.
    Fixed(usize),
    /// Any size, under a name such as `batch`.
    Named(String),
    /// Any size.
    Unknown,
}

impl Port {
    pub(crate) fn new(info: &proto::ValueInfo) -> Result<Self> {
        let kind = info.kind.clone().unwrap_or_default();
        let item = kind.sequence.as_ref().and_then(|sequence| sequence.kind.as_ref());
        // `ZipMap` leaves a classifier's scores as a matrix.
        if item.is_some_and(|item| item.map.is_some()) {
            let (element, shape) = (Some(ElementType::F32), Some(vec![Dimension::Unknown; 2]));
            return Ok(Self { name: info.name.clone(), form: Form::Tensor, element, shape });
        }
        let form = match (&kind.sequence, &kind.optional) {
            (Some(_), _) => Form::Sequence,
            (_, Some(_)) => Form::Optional,
            _ => Form::Tensor,
        };
        let tensor = kind.tensor.unwrap_or_default();
        let element =
            (tensor.elem_type != 0).then(|| ElementType::from_code(tensor.elem_type.into()));
        let dimension = |dim: proto::Dimension| match (dim.value.map(usize::try_from), dim.name) {
            (Some(Ok(size)), _) => Dimension::Fixed(size),
            (_, Some(name)) if !name.is_empty() => Dimension::Named(name),
            _ => Dimension::Unknown,
        };
        let shape = tensor.shape.map(|shape| shape.dim.into_iter().map(dimension).collect());
        Ok(Self { name: info.name.clone(), form, element: element.transpose()?, shape })
    }

    /// A port for a tensor of this type and shape, through which to decode or encode one.
    pub fn of_tensor(name: &str, element: ElementType, shape: &[usize]) -> Self {
        let shape = shape.iter().map(|&size| Dimension::Fixed(size)).collect();
        Self { name: name.into(), form: Form::Tensor, element: Some(element), shape: Some(shape) }
    }

    /// Its name in the graph.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements, if it is a tensor.
    pub fn element_type(&self) -> Option<ElementType> {
        self.element
    }

    /// Its dimensions, if it is a tensor of known rank.
    pub fn shape(&self) -> Option<&[Dimension]> {
        self.shape.as_deref()
    }

    /// Reads a value for it, to the current device, from a serialised `TensorProto`,
    /// `SequenceProto` or `OptionalProto`, whichever it takes.
    pub fn decode(&self, bytes: impl Into<Vec<u8>>) -> Result<Value> {
        let bytes = bytes.into().into();
        let device = Device::current();
        let value = Device::cpu().scope(|| match self.form {
            Form::Tensor => wire::read(&wire::decode(bytes, "an ONNX tensor")?, None),
            Form::Sequence => {
                wire::read_items(&wire::decode(bytes, "a sequence")?).map(Value::sequence)
            }
            Form::Optional => wire::read_optional(&wire::decode(bytes, "an optional")?),
        })?;
        value.map(&mut |tensor| tensor.to(device))
    }

    /// The message that [`decode`](Self::decode) reads.
    pub fn encode(&self, value: &Value) -> Result<Vec<u8>> {
        match self.form {
            Form::Tensor => encode(&wire::write(value, &self.name)?),
            Form::Sequence => encode(&wire::write_items(value.items()?)?),
            Form::Optional if value.is_none() => Ok(Vec::new()),
            Form::Optional => encode(&wire::write_items(std::slice::from_ref(value))?),
        }
    }

    /// `value` as this input, if it fits. A tensor may stand for a type that its dtype holds, and
    /// any float for any other, since a model can be moved to another dtype.
    pub(crate) fn admit(&self, value: &Value) -> Result<Value> {
        let refuse = || bail!(Shape, "the input {self} cannot be {}", value.describe());
        let (Some(wanted), Ok((tensor, found))) = (self.element, value.array()) else {
            let fits =
                self.element.is_none() && (self.form != Form::Sequence || value.items().is_ok());
            return if fits { Ok(value.clone()) } else { refuse() };
        };
        let fits =
            |(dim, &size): (&Dimension, _)| !matches!(dim, &Dimension::Fixed(n) if n != size);
        if let Some(shape) = &self.shape
            && (shape.len() != tensor.rank() || !shape.iter().zip(tensor.shape()).all(fits))
        {
            return refuse();
        }
        let float = |element: ElementType| {
            element.kind() == Kind::Native && element.dtype().is_floating_point()
        };
        if found == wanted || (float(found) && float(wanted)) {
            return Ok(value.clone());
        }
        let holds = found == wanted.dtype().into() && wanted != ElementType::String;
        ensure!(holds, DType, "the input {self} cannot be {}", value.describe());
        Value::typed(tensor, wanted)
    }
}

/// A named dimension that has two sizes in these inputs. Exporters reuse names loosely, so this
/// only explains a failure.
pub(crate) fn disagreement(ports: &[Port], values: &[Value]) -> Option<String> {
    let mut sizes = HashMap::new();
    for (port, value) in ports.iter().zip(values) {
        let dims = port.shape().unwrap_or_default().iter().zip(value.shape().unwrap_or_default());
        for (dim, size) in dims {
            let Dimension::Named(name) = dim else { continue };
            let (first, other) = *sizes.entry(name).or_insert((size, port.name()));
            if first != size {
                return Some(format!(
                    "{name:?} is {first} in {other:?} but {size} in {:?}",
                    port.name
                ));
            }
        }
    }
    None
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name)?;
        let Some(element) = self.element else {
            return write!(f, " ({})", format!("{:?}", self.form).to_lowercase());
        };
        let size = |dim: &Dimension| match dim {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Named(name) => name.escape_debug().to_string(),
            Dimension::Unknown => "?".into(),
        };
        match self.shape.as_ref().map(|shape| shape.iter().map(size).collect::<Vec<_>>()) {
            Some(sizes) => write!(f, " ({element} [{}])", sizes.join(", ")),
            None => write!(f, " ({element})"),
        }
    }
}
