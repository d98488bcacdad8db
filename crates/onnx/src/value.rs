//! What flows along a graph's edges.

use std::sync::Arc;

use rushlight::{Device, Result, Tensor};

use crate::ElementType;
use crate::bytes::Bytes;
use crate::element::Kind;
use crate::error::{bail, ensure};

/// An input or output of a model: a tensor, an array of strings, a sequence, or an empty optional.
/// An optional that holds something is that thing.
#[derive(Clone, Debug)]
pub struct Value(pub(crate) Content);

#[derive(Clone, Debug)]
pub(crate) enum Content {
    /// Strings are positions in `words`, so that operators which only move elements serve them too.
    Array {
        tensor: Tensor,
        element: ElementType,
        words: Option<Arc<[String]>>,
    },
    /// It never leaves a graph, and only reaches the operators that ask for it.
    Bytes(Bytes),
    Sequence(Arc<Vec<Value>>),
    Nothing,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        let element = tensor.dtype().into();
        Self::held(tensor, element)
    }
}

impl From<&Tensor> for Value {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl Value {
    /// A tensor converted to any numeric type, as ONNX's `Cast` converts it.
    pub fn typed(tensor: &Tensor, element: ElementType) -> Result<Self> {
        Ok(Self::held(element.convert(tensor, true)?, element))
    }

    /// An array of strings, given in row-major order.
    pub fn strings(items: Vec<String>, shape: &[usize]) -> Result<Self> {
        let tensor = Device::cpu().scope(|| Tensor::arange(items.len())?.reshape(shape))?;
        Ok(Self(Content::Array { tensor, element: ElementType::String, words: Some(items.into()) }))
    }

    /// A sequence.
    pub fn sequence(items: impl IntoIterator<Item = Self>) -> Self {
        Self(Content::Sequence(Arc::new(items.into_iter().collect())))
    }

    /// An optional that holds nothing.
    pub fn none() -> Self {
        Self(Content::Nothing)
    }

    /// Whether this is an optional that holds nothing.
    pub fn is_none(&self) -> bool {
        matches!(self.0, Content::Nothing)
    }

    /// The numbers, in the [dtype that holds](ElementType::dtype) their type.
    pub fn tensor(&self) -> Result<&Tensor> {
        match &self.0 {
            Content::Array { tensor, words: None, .. } => Ok(tensor),
            _ => bail!(DType, "expected a tensor of numbers, not {}", self.describe()),
        }
    }

    /// The strings of an array, in row-major order.
    pub fn to_strings(&self) -> Result<Vec<String>> {
        let Content::Array { tensor, words: Some(words), .. } = &self.0 else {
            bail!(DType, "expected strings, not {}", self.describe());
        };
        let word = |at: i64| words.get(at as usize).cloned().unwrap_or_default();
        let codes = tensor.to_vec::<i64>()?;
        let len = |&at: &i64| words.get(at as usize).map_or(0, String::len);
        crate::memory::expect_room_for_strings(codes.len(), codes.iter().map(len).sum())?;
        Ok(codes.into_iter().map(word).collect())
    }

    /// The items of a sequence.
    pub fn items(&self) -> Result<&[Self]> {
        match &self.0 {
            Content::Sequence(items) => Ok(items),
            _ => bail!(DType, "expected a sequence, not {}", self.describe()),
        }
    }

    /// The type of an array's elements.
    pub fn element_type(&self) -> Option<ElementType> {
        self.array().ok().map(|array| array.1)
    }

    /// An array's shape.
    pub fn shape(&self) -> Option<&[usize]> {
        self.array().ok().map(|array| array.0.shape())
    }

    /// From a tensor whose values are already of this type.
    pub(crate) fn held(tensor: Tensor, element: ElementType) -> Self {
        Self(Content::Array { tensor, element, words: None })
    }

    /// As users and most operators see it.
    pub(crate) fn widened(self) -> Result<Self> {
        match &self.0 {
            Content::Bytes(bytes) => Ok(Self::held(bytes.widened()?, bytes.element)),
            _ => Ok(self),
        }
    }

    /// The tensor behind numbers, bytes or strings.
    pub(crate) fn array(&self) -> Result<(&Tensor, ElementType)> {
        match &self.0 {
            Content::Array { tensor, element, .. } => Ok((tensor, *element)),
            Content::Bytes(bytes) => Ok((&bytes.tensor, bytes.element)),
            _ => bail!(DType, "expected a tensor, not {}", self.describe()),
        }
    }

    /// An array of the same type, whose `tensor` has only elements of this one.
    pub(crate) fn holding(&self, tensor: Tensor) -> Self {
        match &self.0 {
            Content::Array { element, words, .. } if element.kind() != Kind::Native => {
                Self(Content::Array { tensor, element: *element, words: words.clone() })
            }
            &Content::Bytes(Bytes { element, is_signed, .. }) => {
                Bytes { tensor, element, is_signed }.into()
            }
            _ => tensor.into(),
        }
    }

    /// Joins arrays of one type by a function that only moves elements.
    pub(crate) fn joined(
        parts: &[Self],
        device: Device,
        join: impl FnOnce(&[Tensor]) -> Result<Tensor>,
    ) -> Result<Self> {
        ensure!(!parts.is_empty(), Shape, "there is nothing to join");
        let mut tensors = Vec::new();
        let mut all = Vec::new();
        let element = parts[0].array()?.1;
        for part in parts {
            let (tensor, found) = part.array()?;
            let alike =
                found == element || (found.kind(), element.kind()) == (Kind::Native, Kind::Native);
            ensure!(alike, DType, "cannot join {element} and {found}");
            if let Content::Array { words: Some(words), .. } = &part.0 {
                tensors.push(tensor.try_add(all.len())?.to(device)?);
                all.extend_from_slice(words);
            } else {
                tensors.push(tensor.to(device)?);
            }
        }
        let tensor = join(&tensors)?;
        Ok(match element {
            ElementType::String => {
                Self(Content::Array { tensor, element, words: Some(all.into()) })
            }
            _ => parts[0].holding(tensor),
        })
    }

    /// The same structure, with each tensor in it replaced.
    pub(crate) fn map(&self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(match &self.0 {
            Content::Array { tensor, .. } | Content::Bytes(Bytes { tensor, .. }) => {
                self.holding(f(tensor)?)
            }
            Content::Sequence(items) => {
                Self::sequence(items.iter().map(|item| item.map(f)).collect::<Result<Vec<_>>>()?)
            }
            Content::Nothing => Self::none(),
        })
    }

    /// Shows `f` each tensor in it.
    pub(crate) fn each(&self, f: &mut dyn FnMut(&Tensor)) {
        match &self.0 {
            Content::Array { tensor, .. } | Content::Bytes(Bytes { tensor, .. }) => f(tensor),
            Content::Sequence(items) => items.iter().for_each(|item| item.each(f)),
            Content::Nothing => {}
        }
    }

    pub(crate) fn describe(&self) -> String {
        match &self.0 {
            Content::Array { tensor, element, .. }
            | Content::Bytes(Bytes { tensor, element, .. }) => {
                format!("{element} {:?}", tensor.shape())
            }
            Content::Sequence(items) => format!("a sequence of {}", items.len()),
            Content::Nothing => "an empty optional".into(),
        }
    }
}
