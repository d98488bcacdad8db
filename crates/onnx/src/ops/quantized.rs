//! Quantised tensors, and products of them.

use rushlight::{DType, Result, Tensor};
use rushlight_kernel::Quant;

use super::conv::convolve;
use super::{Call, Operator, along, many, plain, values, widened, zip};
use crate::element::Kind;
use crate::error::{bail, ensure};
use crate::{ElementType, Value};

/// The most terms of two 8-bit differences whose sum an f32 always holds exactly.
const EXACT_TERMS: usize = 256;

pub(super) const OPERATORS: &[Operator] = &[
    many("QuantizeLinear", quantize_linear),
    plain("DequantizeLinear", dequantize_linear),
    many("DynamicQuantizeLinear", |n| {
        let [y, scale, zero] = quantize_dynamically(&n.x(0)?)?;
        values([y.to(DType::U8)?, scale, zero.to(DType::U8)?])
    }),
    plain("MatMulInteger", |n| product(n, [0, 2], [1, 3])),
    plain("ConvInteger", |n| convolution(n, [0, 2], [1, 3])),
    many("QLinearMatMul", |n| {
        let scale = by_row(widened(&n.x(1)?)?)?.try_mul(widened(&n.x(4)?)?)?;
        requantize(n, &product(n, [0, 2], [3, 5])?, &scale)
    }),
    many("QLinearConv", |n| {
        let sums = convolution(n, [0, 2], [3, 5])?;
        let by_channel = |x: Tensor| along(&x, 1, sums.rank());
        let sums = n.maybe(8)?.map_or(Ok(sums.clone()), |bias| sums.try_add(by_channel(bias)?))?;
        requantize(n, &sums, &n.x(1)?.try_mul(by_channel(n.x(4)?)?)?)
    }),
    plain("DequantizePacked", unpack),
];

pub(super) fn quantize_linear(n: &Call) -> Result<Vec<Value>> {
    let (x, default) = (n.x(0)?, n.given(2).map(|_| n.element(2)).transpose()?);
    let element = n.element_named("output_dtype")?.or(default).unwrap_or(ElementType::U8);
    let precision = n.element_named("precision")?.unwrap_or(n.element(1)?).dtype();
    let precision = if precision.is_floating_point() { precision } else { DType::F32 };
    let scaled = x.to(precision)?.try_div(spread(n, &x, n.x(1)?)?.to(precision)?)?;
    let zero = n.maybe(2)?.map_or_else(|| Tensor::zeros(()), |zero| spread(n, &x, zero))?;
    Ok(vec![quantize(&scaled, &zero, element, n.int("saturate", 1) != 0)?])
}

pub(super) fn dequantize_linear(n: &Call) -> Result<Tensor> {
    let (x, element) = (n.x(0)?, n.element_named("output_dtype")?.unwrap_or(n.element(1)?));
    let zero = n.maybe(2)?.map_or_else(|| Tensor::zeros(()), |zero| spread(n, &x, zero))?;
    let inputs = [&x.to(DType::F32)?, &zero, &spread(n, &x, n.x(1)?)?];
    zip(inputs, |[x, zero, scale]| (x - zero) * scale)?.to(element.dtype())
}

/// `x` as integers from 0 to 255, their scale and their zero point, all in f32.
pub(super) fn quantize_dynamically(x: &Tensor) -> Result<[Tensor; 3]> {
    let [scale, zero] = Tensor::zip_map([&x.min()?, &x.max()?], |[low, high]| {
        let (low, high) = (low.minimum(0), high.maximum(0));
        let scale = high.eq(low).select(1, (high - low) / 255);
        [scale, (-low / scale).minimum(255).round()]
    })?;
    let y = quantize(&x.try_div(&scale)?, &zero, ElementType::U8, true)?;
    Ok([y.tensor()?.to(DType::F32)?, scale, zero])
}

/// A scale or zero point, for the whole of `x`, each place along its axis, or each block there.
fn spread(n: &Call, x: &Tensor, given: Tensor) -> Result<Tensor> {
    if given.numel() == 1 {
        return given.reshape(());
    }
    let axis = n.axis(1, x.rank())?;
    if !n.flag("block_size") {
        return along(&given, axis, x.rank());
    }
    let blocks = Tensor::arange(x.size(axis)?)?.floor_divide(n.count("block_size", None)?)?;
    given.index_select(axis, &blocks)
}

pub(super) fn quantize(
    scaled: &Tensor,
    zero: &Tensor,
    element: ElementType,
    saturate: bool,
) -> Result<Value> {
    let (scaled, zero) = (widened(scaled)?, zero.to(DType::F32)?);
    if let Kind::Small(_) = element.kind() {
        return Ok(Value::held(element.convert(&scaled.try_add(zero)?, saturate)?, element));
    }
    let (low, high) = element.range();
    let held = zip([&scaled, &zero], |[x, zero]| (x.round() + zero).maximum(low).minimum(high))?;
    Ok(Value::held(held.to(element.dtype())?, element))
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
    let x = n.x(input)?.to(DType::F32)?;
    n.maybe(zero)?.map_or(Ok(x.clone()), |zero| x.try_sub(place(zero.to(DType::F32)?)?))
}

pub(super) fn product(n: &Call, left: [usize; 2], right: [usize; 2]) -> Result<Tensor> {
    let (a, b) = (centred(n, left, by_row)?, centred(n, right, Ok)?);
    if n.element(left[0])?.dtype().is_floating_point() {
        return a.matmul(&b);
    }
    exact_product(&a, &b)
}

/// The i32 product of small integers in f32, from the fast float kernel, a few terms at a time.
pub(super) fn exact_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (terms, inner) = (a.size(-1)?, if b.rank() == 1 { 0 } else { -2 });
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

/// In integers, since a float convolution may go by transforms that round.
fn convolution(n: &Call, image: [usize; 2], weight: [usize; 2]) -> Result<Tensor> {
    let x = centred(n, image, Ok)?;
    let weight = centred(n, weight, |zero| along(&zero, 0, x.rank()))?;
    convolve(n, &x.to(DType::I32)?, &weight.to(DType::I32)?, None)
}

/// GGUF's blocks.
fn unpack(n: &Call) -> Result<Tensor> {
    let format = n.string("format").unwrap_or_default();
    let named = |quant: &&Quant| {
        format.strip_prefix("gguf:").is_some_and(|it| it.eq_ignore_ascii_case(quant.name()))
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
