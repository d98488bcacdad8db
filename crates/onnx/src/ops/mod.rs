//! The operators: a table for each family, whose rows are written in the library's public ops.
//!
//! One row serves every version of its operator. Where an attribute has become an input,
//! [`Call::list`] and [`Call::number`] take whichever is there.

mod attention;
mod bits;
mod call;
mod control;
mod conv;
mod create;
mod detection;
mod elementwise;
mod index;
mod integer;
mod linear_attention;
mod loss;
mod matrix;
mod microsoft;
mod ml;
mod norm;
mod pool;
mod qdq;
mod quantized;
mod recurrent;
mod reduce;
mod resize;
mod select;
mod sequence;
mod shape;
mod signal;
mod text;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub(crate) use attention::SPELLED_ATTENTION;
pub(crate) use call::Call;
pub(crate) use create::constant;
pub(crate) use matrix::SPELLED_LINEAR;
pub(crate) use norm::SPELLED_NORM;
pub(crate) use qdq::{QUANTIZED_CONV, QUANTIZED_GEMM, QUANTIZED_MATMUL};
use rushlight::{Expr, Result, Tensor};
pub(crate) use shape::{SPELLED_RESHAPE, SPELLED_SIZES};

use crate::Value;

/// The newest version of the standard operators that the rows follow.
const NEWEST: i64 = 29;
/// Operators that meant something else before version 7. The others did not.
const CHANGED_BY_7: &[&str] = &[
    "Add",
    "And",
    "BatchNormalization",
    "Div",
    "Dropout",
    "Equal",
    "GRU",
    "Greater",
    "LSTM",
    "Less",
    "Mul",
    "Or",
    "PRelu",
    "Pow",
    "RNN",
    "Selu",
    "Sub",
    "Upsample",
    "Xor",
];

const FAMILIES: &[(&str, &[&[Operator]])] = &[
    ("Elementwise", &[elementwise::MATHS, bits::OPERATORS]),
    ("Activations", &[elementwise::ACTIVATIONS]),
    ("Reductions", &[reduce::OPERATORS]),
    ("Constants, casts and random numbers", &[create::OPERATORS]),
    ("Shapes", &[shape::OPERATORS]),
    ("Indexing", &[index::OPERATORS, select::OPERATORS]),
    ("Matrices", &[matrix::OPERATORS]),
    ("Convolution and pooling", &[conv::OPERATORS, pool::OPERATORS]),
    ("Images", &[resize::OPERATORS, detection::OPERATORS]),
    ("Normalisation", &[norm::OPERATORS]),
    ("Attention", &[attention::OPERATORS, linear_attention::OPERATORS]),
    ("Recurrent layers", &[recurrent::OPERATORS]),
    ("Losses", &[loss::OPERATORS]),
    ("Quantisation", &[quantized::OPERATORS]),
    ("Signals", &[signal::OPERATORS]),
    ("Strings", &[text::OPERATORS]),
    ("Control flow", &[control::OPERATORS]),
    ("Sequences and optionals", &[sequence::OPERATORS]),
    ("ONNX Runtime's fusions", &[microsoft::fused::OPERATORS, microsoft::attention::OPERATORS]),
    ("ONNX Runtime's quantisation", &[microsoft::quantized::OPERATORS, recurrent::QUANTIZED]),
    ("Classical machine learning", &[ml::OPERATORS, ml::labels::OPERATORS, ml::trees::OPERATORS]),
];

pub(crate) struct Operator {
    /// With its domain in front, unless that is the standard one.
    pub name: &'static str,
    body: Body,
    /// Whether it is given [`Bytes`](crate::bytes::Bytes) as they are.
    takes_bytes: bool,
    /// The input that is the weight of its integer product, if it has one.
    pub weight: Option<usize>,
}

impl Operator {
    const fn new(name: &'static str, body: Body) -> Self {
        Self { name, body, takes_bytes: false, weight: None }
    }

    /// For one that only moves its first input's elements, or that reads bytes itself. Whatever it
    /// asks for by [`Call::x`] is still widened.
    const fn on_bytes(self) -> Self {
        Self { takes_bytes: true, ..self }
    }

    /// For an integer product, whose weight is this input.
    const fn weighted_by(self, input: usize) -> Self {
        Self { weight: Some(input), ..self.on_bytes() }
    }
}

enum Body {
    Same(fn(&Call) -> Result<Tensor>),
    Moves(fn(&Call, &Tensor) -> Result<Tensor>),
    Plain(fn(&Call) -> Result<Tensor>),
    Many(fn(&Call) -> Result<Vec<Value>>),
}

/// An operator whose result has the element type of its first input.
const fn same(name: &'static str, body: fn(&Call) -> Result<Tensor>) -> Operator {
    Operator::new(name, Body::Same(body))
}

/// One that only moves the elements of its first input, whatever they are.
const fn moves(name: &'static str, body: fn(&Call, &Tensor) -> Result<Tensor>) -> Operator {
    Operator::new(name, Body::Moves(body))
}

/// One whose result has the type that its dtype says.
const fn plain(name: &'static str, body: fn(&Call) -> Result<Tensor>) -> Operator {
    Operator::new(name, Body::Plain(body))
}

/// Any other.
const fn many(name: &'static str, body: fn(&Call) -> Result<Vec<Value>>) -> Operator {
    Operator::new(name, Body::Many(body))
}

/// The operators that can be imported: each family's title, and its names in order.
pub fn operators() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.iter().map(|&(title, tables)| {
        let mut names: Vec<_> =
            tables.iter().copied().flatten().map(|operator| operator.name).collect();
        names.sort_unstable();
        (title, names)
    })
}

/// An operator's row; or else its name, as an error should give it.
pub(crate) fn find(
    domain: &str,
    name: &str,
    opset: Option<i64>,
) -> Result<&'static Operator, String> {
    static ROWS: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
        let rows = FAMILIES.iter().flat_map(|family| family.1).copied().flatten();
        rows.map(|operator| (operator.name, operator)).collect()
    });
    let name = match domain {
        "" | "ai.onnx" => name.to_string(),
        _ => format!("{domain}.{name}"),
    };
    let oldest = if CHANGED_BY_7.contains(&&*name) { 7 } else { 1 };
    match (ROWS.get(&*name), opset) {
        (None, _) => Err(name.escape_debug().to_string()),
        (Some(operator), Some(opset)) if (oldest..=NEWEST).contains(&opset) => Ok(operator),
        (_, Some(opset)) => Err(format!("{name} (opset {opset}, not {oldest} to {NEWEST})")),
        (_, None) => Err(format!("{name} (the model gives no opset for it)")),
    }
}

/// `f` of each element of tensors that broadcast together.
fn zip<const N: usize>(
    inputs: [&Tensor; N],
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Result<Tensor> {
    Tensor::zip_map(inputs, |x| [f(x)]).map(|[y]| y)
}

fn values<const N: usize>(tensors: [Tensor; N]) -> Result<Vec<Value>> {
    Ok(tensors.into_iter().map(Value::from).collect())
}

/// A vector as dimension `axis` of `rank`, ready to broadcast.
fn along(vector: &Tensor, axis: isize, rank: usize) -> Result<Tensor> {
    let size = |dim| if dim == axis { vector.numel() } else { 1 };
    vector.reshape((0..rank as isize).map(size).collect::<Vec<_>>())
}

/// `x` in f32 if it is in a half type, which would round at every step.
fn widened(x: &Tensor) -> Result<Tensor> {
    if x.dtype().is_floating_point() { x.to(x.dtype().widened()) } else { Ok(x.clone()) }
}
