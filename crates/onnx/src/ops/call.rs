//! A node as its operator sees it: inputs and attributes, checked as they are asked for.

use std::any::Any;
use std::cell::Cell;

use rushlight::{Device, Result, Tensor};

use super::Body;
use crate::element::Kind;
use crate::error::{bail, ensure};
use crate::graph::{self, Attribute, Frame, Graph, Node, Run, SizeList};
use crate::value::Content;
use crate::{Dimension, ElementType, Value};

/// The greatest size, stride or count that a setting may give, so that sums of them cannot overflow.
const MAX_SETTING: i64 = 1 << 30;
/// Operators that would take a u64's top bit for a sign.
const SIGNED: &[&str] = &[
    "ArgMax",
    "ArgMin",
    "Clip",
    "Div",
    "Mod",
    "Pow",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "TopK",
    "Unique",
];

pub(crate) struct Call<'a> {
    pub opset: i64,
    pub run: Run,
    /// Where it runs. Shape arithmetic stays on the host, since none of its inputs is elsewhere.
    pub device: Device,
    node: &'a Node,
    frame: &'a Frame<'a>,
    inputs: Vec<Option<Value>>,
    /// An attribute that was asked for as another type than it has.
    mistyped: Cell<Option<&'static str>>,
}

/// A graph that is an attribute, with the values that it uses from outside.
pub(super) struct Subgraph<'a> {
    graph: &'a std::sync::Arc<Graph>,
    captured: Vec<Value>,
    run: Run,
}

impl Subgraph<'_> {
    pub fn call(&self, mut inputs: Vec<Value>) -> Result<Vec<Value>> {
        inputs.extend_from_slice(&self.captured);
        self.graph.run(inputs, self.run)
    }

    pub fn output_count(&self) -> usize {
        self.graph.ports.len()
    }

    /// None of an output, stacked along a new axis.
    pub fn empty_stack(&self, output: usize, along: i64) -> Result<Value> {
        let port = &self.graph.ports[output];
        let size = |dim: &Dimension| if let Dimension::Fixed(size) = dim { *size } else { 0 };
        let mut shape: Vec<usize> = port.shape().unwrap_or_default().iter().map(size).collect();
        shape.insert(axis(along, shape.len() + 1)? as usize, 0);
        match port.element_type().unwrap_or(ElementType::F32) {
            ElementType::String => Value::strings(Vec::new(), &shape),
            element => Value::typed(&Tensor::zeros(shape)?, element),
        }
    }
}

macro_rules! attributes {
    ($($method:ident -> $type:ty: $pattern:pat => $value:expr;)*) => {$(
        pub(super) fn $method(&self, name: &'static str) -> Option<$type> {
            match self.node.attribute(name)? {
                $pattern => Some($value),
                _ => {
                    self.mistyped.set(Some(name));
                    None
                }
            }
        }
    )*};
}

impl<'a> Call<'a> {
    pub fn run(node: &'a Node, frame: &'a Frame<'a>, run: Run) -> Result<Vec<Value>> {
        let read = |slot| {
            let value = frame.get(slot)?;
            if node.operator.takes_bytes { Ok(value) } else { value.widened() }
        };
        let inputs = node.inputs.iter().map(|slot| slot.map(read).transpose());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let device = graph::device_of(inputs.iter().flatten());
        let call =
            Self { opset: node.opset, run, device, node, frame, inputs, mistyped: Cell::new(None) };
        let results = device.scope(|| call.results());
        if let Some(name) = call.mistyped.get() {
            bail!(Format, "the attribute {name} has the wrong type");
        }
        let results = results?;
        let missing = (results.len()..node.outputs.len()).find(|&at| call.wants(at));
        ensure!(
            missing.is_none(),
            Unsupported,
            "it has {} outputs, not {}",
            results.len(),
            node.outputs.len()
        );
        Ok(results)
    }

    fn results(&self) -> Result<Vec<Value>> {
        for value in self.inputs.iter().flatten() {
            if value.element_type() == Some(ElementType::U64)
                && SIGNED.contains(&self.node.operator.name)
            {
                let high = value.tensor()?.lt(0)?.any(..)?.item::<bool>()?;
                ensure!(!high, Unsupported, "u64 values of 2^63 or more are not supported here");
            }
        }
        Ok(vec![match self.node.operator.body {
            Body::Many(body) => return body(self),
            Body::Plain(body) => body(self)?.into(),
            Body::Same(body) => self.like(0, body(self)?)?,
            Body::Moves(body) => {
                let first = self.value(0)?;
                first.holding(body(self, &self.placed(first.array()?.0)?)?)
            }
        }])
    }

    /// `result` in the element type of an input.
    pub(super) fn like(&self, input: usize, result: Tensor) -> Result<Value> {
        let element = self.element(input)?;
        // Autocast, or moving the model to another dtype, decides which float a result is.
        let floats = element.dtype().is_floating_point() && result.dtype().is_floating_point();
        if floats && element.kind() == Kind::Native {
            Ok(Value::from(result.to(result.dtype())?))
        } else {
            Value::typed(&result, element)
        }
    }

    pub(super) fn operator(&self) -> &'static str {
        self.node.operator.name
    }

    /// What `prepare` makes of the node's attributes, which is kept from the first call on.
    pub(super) fn prepared<T: Any + Send + Sync>(
        &self,
        prepare: impl FnOnce() -> Result<T>,
    ) -> Result<&'a T> {
        let kept = match self.node.prepared.get() {
            Some(kept) => kept,
            None => {
                let made = prepare()?;
                // Or later calls would not notice.
                if let Some(name) = self.mistyped.get() {
                    bail!(Format, "the attribute {name} has the wrong type");
                }
                self.node.prepared.get_or_init(|| Box::new(made))
            }
        };
        Ok(kept.downcast_ref().expect("an operator prepares one type"))
    }

    /// Whether an input is the same at every call, or is left out.
    pub(super) fn is_constant(&self, input: usize) -> bool {
        self.node
            .inputs
            .get(input)
            .copied()
            .flatten()
            .is_none_or(|slot| self.frame.is_constant(slot))
    }

    /// What `make` gives from these `inputs`, which on the host is kept if they are constants.
    pub(super) fn kept<T: Any + Clone + Send + Sync>(
        &self,
        inputs: &[usize],
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // An export works on stand-ins, even for constants.
        let has_values = self.device.is_cpu() && !rushlight::__private::arrays::is_active();
        if has_values && inputs.iter().all(|&input| self.is_constant(input)) {
            return self.prepared(make).cloned();
        }
        make()
    }

    pub(super) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(super) fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    pub(super) fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub(super) fn given(&self, input: usize) -> Option<&Value> {
        self.inputs.get(input)?.as_ref()
    }

    pub(super) fn value(&self, input: usize) -> Result<&Value> {
        match self.given(input) {
            Some(value) => Ok(value),
            None => bail!(Format, "input {input} is missing"),
        }
    }

    /// The inputs from number `first` on.
    pub(super) fn rest(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|input| self.value(input).cloned()).collect()
    }

    pub(super) fn element(&self, input: usize) -> Result<ElementType> {
        Ok(self.value(input)?.array()?.1)
    }

    pub(super) fn shape(&self, input: usize) -> Result<&[usize]> {
        Ok(self.value(input)?.array()?.0.shape())
    }

    pub(super) fn x(&self, input: usize) -> Result<Tensor> {
        let value = self.value(input)?;
        match &value.0 {
            Content::Bytes(bytes) => bytes.widened()?.to(self.device),
            _ => self.placed(value.tensor()?),
        }
    }

    /// `tensor` on the call's device. Nearly all are there already, and then need no op.
    fn placed(&self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.device() == self.device { Ok(tensor.clone()) } else { tensor.to(self.device) }
    }

    pub(super) fn maybe(&self, input: usize) -> Result<Option<Tensor>> {
        self.given(input).map(|_| self.x(input)).transpose()
    }

    attributes! {
        integer -> i64: Attribute::Int(value) => *value;
        real -> f64: Attribute::Float(value) => f64::from(*value);
        string -> &'a str: Attribute::Text(value) => value;
        ints -> &'a [i64]: Attribute::Ints(values) => values;
        floats -> &'a [f32]: Attribute::Floats(values) => values;
        strings -> &'a [String]: Attribute::Texts(values) => values;
        stored -> &'a Value: Attribute::Value(value) => value;
        size_list -> &'a SizeList: Attribute::Sizes(list) => list;
    }

    pub(super) fn int(&self, name: &'static str, default: i64) -> i64 {
        self.integer(name).unwrap_or(default)
    }

    pub(super) fn flag(&self, name: &'static str) -> bool {
        self.int(name, 0) != 0
    }

    pub(super) fn float(&self, name: &'static str, default: f32) -> f64 {
        self.real(name).unwrap_or(default.into())
    }

    /// One of the `choices`, of which the first is the default.
    pub(super) fn choice(
        &self,
        name: &'static str,
        choices: &[&'static str],
    ) -> Result<&'static str> {
        let given = self.string(name).unwrap_or(choices[0]);
        match choices.iter().find(|choice| choice.eq_ignore_ascii_case(given)) {
            Some(choice) => Ok(choice),
            None => bail!(Unsupported, "{name} is {given:?}, not one of {}", choices.join(", ")),
        }
    }

    /// A count of at least one, which must be there unless it has a default.
    pub(super) fn count(&self, name: &'static str, default: Option<usize>) -> Result<usize> {
        match (self.integer(name), default) {
            (Some(given), _) => size(name, given, 1),
            (None, Some(default)) => Ok(default),
            (None, None) => bail!(Format, "the attribute {name} is missing"),
        }
    }

    /// `len` numbers, each of which is by default the `least` that it can be.
    pub(super) fn sizes(&self, name: &'static str, len: usize, least: usize) -> Result<Vec<usize>> {
        let Some(given) = self.ints(name).filter(|given| !given.is_empty()) else {
            return Ok(vec![least; len]);
        };
        ensure!(given.len() == len, Shape, "{name} must have {len} numbers, not {given:?}");
        given.iter().map(|&given| size(name, given, least)).collect()
    }

    /// The attribute `axis`, counted from the front.
    pub(super) fn axis(&self, default: i64, rank: usize) -> Result<isize> {
        axis(self.int("axis", default), rank)
    }

    /// An element type, unless the attribute is missing or zero.
    pub(super) fn element_named(&self, name: &'static str) -> Result<Option<ElementType>> {
        self.integer(name).filter(|&code| code != 0).map(ElementType::from_code).transpose()
    }

    /// The values of an input, on the host.
    pub(super) fn read<T: rushlight::Element>(&self, input: usize) -> Result<Vec<T>> {
        self.value(input)?.tensor()?.to_vec()
    }

    /// The one value of an input, on the host.
    pub(super) fn item<T: rushlight::Element>(&self, input: usize) -> Result<Option<T>> {
        self.given(input).map(|value| value.tensor()?.item()).transpose()
    }

    /// The same for a size, which must be there.
    pub(super) fn size(&self, input: usize, what: &str) -> Result<usize> {
        size(what, self.value(input)?.tensor()?.item()?, 0)
    }

    /// Integers that are an input, or in older versions an attribute.
    pub(super) fn list(&self, input: usize, name: &'static str) -> Result<Option<Vec<i64>>> {
        match self.ints(name) {
            Some(list) => Ok(Some(list.to_vec())),
            None => self.given(input).map(|_| self.read(input)).transpose(),
        }
    }

    /// A number that is an input, or in older versions an attribute.
    pub(super) fn number(&self, input: usize, name: &'static str) -> Result<Option<Tensor>> {
        match self.real(name) {
            Some(number) => Tensor::full((), number).map(Some),
            None => self.maybe(input)?.map(|number| number.reshape(())).transpose(),
        }
    }

    pub(super) fn graph(&self, name: &str) -> Result<Option<Subgraph<'a>>> {
        let Some(Attribute::Graph(graph, captures)) = self.node.attribute(name) else {
            return Ok(None);
        };
        let captured = captures.iter().map(|&slot| self.frame.get(slot)).collect::<Result<_>>()?;
        Ok(Some(Subgraph { graph, captured, run: self.run }))
    }

    pub(super) fn body(&self, name: &str) -> Result<Subgraph<'a>> {
        self.graph(name)?.map_or_else(|| bail!(Format, "the graph {name} is missing"), Ok)
    }
}

pub(super) fn size(what: &str, given: i64, least: usize) -> Result<usize> {
    let valid = (least as i64..=MAX_SETTING).contains(&given);
    ensure!(valid, Argument, "{what} must be from {least} to {MAX_SETTING}, not {given}");
    Ok(given as usize)
}

/// An axis, counted from the front.
pub(super) fn axis(given: i64, rank: usize) -> Result<isize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&given), Shape, "there is no axis {given} among {rank}");
    Ok(given.rem_euclid(rank) as isize)
}

/// Distinct axes, counted from the front; or all of them.
pub(super) fn axes(given: Option<&[i64]>, rank: usize) -> Result<Vec<isize>> {
    let Some(given) = given else { return Ok((0..rank as isize).collect()) };
    let mut axes = Vec::new();
    for &one in given {
        let one = axis(one, rank)?;
        ensure!(!axes.contains(&one), Shape, "the axes {given:?} repeat");
        axes.push(one);
    }
    Ok(axes)
}
