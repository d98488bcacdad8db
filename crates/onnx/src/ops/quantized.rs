//! Quantised tensors, and products of them.

use rushlight::{DType, Result, Tensor};
use rushlight_kernel::Quant;

use super::call::axis;
use super::conv::convolve;
use super::integer::{Formula, Input, Product, Weight};
use super::{Call, Operator, along, many, plain, values, widened};
use crate::bytes::Bytes;
use crate::element::Kind;
use crate::error::{bail, ensure};
use crate::value::Content;
use crate::{ElementType, Value};

/// The most terms of two 8-bit differences whose sum an f32 always holds exactly.
const EXACT_TERMS: usize = 256;

pub(super) const OPERATORS: &[Operator] = &[
    many("QuantizeLinear", quantize_linear),
    plain("DequantizeLinear", dequantize_linear).on_bytes(),
    many("DynamicQuantizeLinear", |n| values(n.x(0)?.quantize_dynamically()?)),
    plain("MatMulInteger", |n| product(n, [0, 2], [1, 3])).weighted_by(1),
    plain("ConvInteger", |n| convolution(n, [0, 2], [1, 3])).weighted_by(1),
    many("QLinearMatMul", |n| {
        let scale = by_row(widened(&n.x(1)?)?)?.try_mul(widened(&n.x(4)?)?)?;
        requantize(n, &product(n, [0, 2], [3, 5])?, &scale)
    })
    .weighted_by(3),
    many("QLinearConv", |n| {
        let sums = convolution(n, [0, 2], [3, 5])?;
        let by_channel = |x: Tensor| along(&x, 1, sums.rank());
        let sums = n.maybe(8)?.map_or(Ok(sums.clone()), |bias| sums.try_add(by_channel(bias)?))?;
        requantize(n, &sums, &n.x(1)?.try_mul(by_channel(n.x(4)?)?)?)
    })
    .weighted_by(3),
    plain("DequantizePacked", unpack),
];

/// How a tensor shares its scales and zero points, if it has several: one for each place along an
/// axis, or for each block of so many places.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub axis: i64,
    pub size: Option<usize>,
}

impl Blocks {
    fn of(n: &Call) -> Result<Self> {
        let size = n.flag("block_size").then(|| n.count("block_size", None)).transpose()?;
        Ok(Self { axis: n.int("axis", 1), size })
    }

    /// A scale or zero point, ready to broadcast with `x`. One that is left out is 0.
    fn spread(self, x: &Tensor, given: Option<Tensor>) -> Result<Tensor> {
        let Some(given) = given else { return Tensor::zeros(()) };
        if given.numel() == 1 {
            return given.reshape(());
        }
        let axis = axis(self.axis, x.rank())?;
        let Some(size) = self.size else { return along(&given, axis, x.rank()) };
        given.index_select(axis, &Tensor::arange(x.size(axis)?)?.floor_divide(size)?)
    }
}

pub(super) fn quantize_linear(n: &Call) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let default = n.given(2).map(|_| n.element(2)).transpose()?;
    let element = n.element_named("output_dtype")?.or(default).unwrap_or(ElementType::U8);
    let precision = n.element_named("precision")?.unwrap_or(n.element(1)?).dtype();
    let precision = if precision.is_floating_point() { precision } else { DType::F32 };
    let blocks = Blocks::of(n)?;
    let scale = blocks.spread(&x, Some(n.x(1)?))?;
    let zero = blocks.spread(&x, n.maybe(2)?)?;
    let quotient: Formula = &|x| (x[0].cast(precision) / x[1].cast(precision)).cast(precision);
    if let Kind::Small(_) = element.kind() {
        let scaled = Tensor::map_all(&[&x, &scale], precision, quotient)?;
        return Ok(vec![quantize(&scaled, &zero, element, n.int("saturate", 1) != 0)?]);
    }
    Ok(vec![integers(&[&x, &scale], quotient, &zero, element)?])
}

pub(super) fn dequantize_linear(n: &Call) -> Result<Tensor> {
    dequantize(n, 0, Blocks::of(n)?, n.element_named("output_dtype")?.unwrap_or(n.element(1)?))
}

/// The floats that three inputs stand for, from number `first`: integers, scale and zero point.
pub(super) fn dequantize(
    n: &Call,
    first: usize,
    blocks: Blocks,
    element: ElementType,
) -> Result<Tensor> {
    let (x, offset) = raised(n, first)?;
    let scale = blocks.spread(&x, Some(n.x(first + 1)?))?;
    let zero = blocks.spread(&x, n.maybe(first + 2)?)?;
    Tensor::map_all(&[&x, &zero, &scale], element.dtype(), &|x| {
        (x[0].cast(DType::F32) - (x[1] + offset).cast(DType::F32)) * x[2]
    })
}

/// An input, in unsigned bytes if it came in bytes, and what that adds to each element.
fn raised(n: &Call, input: usize) -> Result<(Tensor, i64)> {
    let Content::Bytes(bytes) = &n.value(input)?.0 else { return Ok((n.x(input)?, 0)) };
    Ok((bytes.clone().with_sign(false)?.tensor.to(n.device)?, Bytes::offset(bytes.element)))
}

pub(super) fn quantize(
    scaled: &Tensor,
    zero: &Tensor,
    element: ElementType,
    saturate: bool,
) -> Result<Value> {
    if let Kind::Small(_) = element.kind() {
        let shifted = widened(scaled)?.try_add(zero.to(DType::F32)?)?;
        return Ok(Value::held(element.convert(&shifted, saturate)?, element));
    }
    integers(&[scaled], &|x| x[0], zero, element)
}

/// The `steps` that `inputs` come to, rounded, moved by `zero` and held to the range of an integer
/// type, all in one pass.
fn integers(
    inputs: &[&Tensor],
    steps: Formula,
    zero: &Tensor,
    element: ElementType,
) -> Result<Value> {
    let ((low, high), offset) = (element.range(), Bytes::offset(element));
    let dtype = if element == ElementType::I8 { DType::U8 } else { element.dtype() };
    let tensor = Tensor::map_all(&[inputs, &[zero]].concat(), dtype, &|x| {
        let zero = x[inputs.len()].cast(DType::F32) + offset;
        (steps(x).round() + zero).maximum(low + offset).minimum(high + offset)
    })?;
    if element == ElementType::I8 {
        return Ok(Bytes { tensor, element, is_signed: false }.into());
    }
    Ok(Value::held(tensor, element))
}

fn requantize(n: &Call, sums: &Tensor, scale: &Tensor) -> Result<Vec<Value>> {
    let scaled = sums.to(DType::F32)?.try_mul(scale.try_div(widened(&n.x(6)?)?)?)?;
    Ok(vec![quantize(&scaled, &n.x(7)?, n.element(7)?, true)?])
}

/// A vector for the left matrix runs down its rows.
pub(super) fn by_row(x: Tensor) -> Result<Tensor> {
    if x.rank() == 1 && x.numel() > 1 { x.unsqueeze(1) } else { Ok(x) }
}

/// An input less its zero point, as f32.
pub(super) fn centred(
    n: &Call,
    [input, zero]: [usize; 2],
    place: impl Fn(Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let (x, offset) = raised(n, input)?;
    let zero = n.maybe(zero)?.map_or_else(|| Tensor::zeros(()), place)?;
    Tensor::map_all(&[&x, &zero], DType::F32, &|x| {
        x[0].cast(DType::F32) - (x[1].cast(DType::F32) + offset)
    })
}

pub(super) fn product(n: &Call, left: [usize; 2], right: [usize; 2]) -> Result<Tensor> {
    if let Some(product) = Product::matmul(Input::of(n, left)?, Weight::of(n, right)?, false)? {
        return product.sums();
    }
    let a = centred(n, left, by_row)?;
    let b = centred(n, right, Ok)?;
    if n.element(left[0])?.dtype().is_floating_point() {
        return a.matmul(&b);
    }
    exact_product(&a, &b)
}

/// The i32 product of small integers in f32, from the fast float kernel, a few terms at a time. It
/// serves where no [`Product`] does.
pub(super) fn exact_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let terms = a.size(-1)?;
    let inner = if b.rank() == 1 { 0 } else { -2 };
    ensure!(terms == b.size(inner)?, Shape, "cannot multiply {:?} by {:?}", a.shape(), b.shape());
    let part = |start: usize| {
        let len = EXACT_TERMS.min(terms - start);
        let multiply = || a.narrow(-1, start, len)?.matmul(&b.narrow(inner, start, len)?);
        rushlight::autocast(None, multiply)?.to(DType::I32)
    };
    (EXACT_TERMS..terms)
        .step_by(EXACT_TERMS)
        .try_fold(part(0)?, |sum, start| sum.try_add(part(start)?))
}

fn convolution(n: &Call, image: [usize; 2], weight: [usize; 2]) -> Result<Tensor> {
    if let Some(product) = Product::conv(n, Input::of(n, image)?, Weight::of(n, weight)?)? {
        return product.sums();
    }
    // In integers, since a float convolution may go by transforms that round.
    let x = centred(n, image, Ok)?;
    let weight = centred(n, weight, |zero| along(&zero, 0, x.rank()))?;
    convolve(n, &x.to(DType::I32)?, &weight.to(DType::I32)?, None)
}

/// GGUF's blocks.
fn unpack(n: &Call) -> Result<Tensor> {
    let format = n.string("format").unwrap_or_default();
    let named = |quant: &&Quant| {
        format.strip_prefix("gguf:").is_some_and(|name| name.eq_ignore_ascii_case(quant.name()))
    };
    let Some(&quant) = Quant::ALL.iter().find(named) else {
        bail!(Unsupported, "the format {format:?} is not supported");
    };
    let bytes = n.read::<u8>(0)?;
    ensure!(
        bytes.len().is_multiple_of(quant.block_bytes()),
        Shape,
        "the bytes are not whole blocks"
    );
    let mut decoded =
        crate::memory::filled(bytes.len() / quant.block_bytes() * quant.block_len(), 0f32)?;
    quant.decode(&bytes, &mut decoded);
    let shape = super::create::shape(n.ints("shape").unwrap_or_default())?;
    Tensor::from_slice(&decoded, shape)?
        .to(n.element_named("output_dtype")?.map_or(DType::F32, ElementType::dtype))
}
