//! Operators on quantised tensors. Products are of exact integers; the rest decode their inputs,
//! work in floats, and round the result.

use rushlight::{DType, Result, Tensor};

use super::{fused, plus};
use crate::bytes::Bytes;
use crate::error::ensure;
use crate::ops::call::axis;
use crate::ops::elementwise::rows;
use crate::ops::index::wrapped;
use crate::ops::integer::{Input, Product, Weight, scalar_if_single};
use crate::ops::quantized::{by_row, centred, exact_product, product, quantize};
use crate::ops::{Call, Operator, many, plain, pool, quantized, same, widened, zip};
use crate::{ElementType, Value};

pub(in crate::ops) const OPERATORS: &[Operator] = &[
    many("com.microsoft.QuantizeLinear", quantized::quantize_linear),
    plain("com.microsoft.DequantizeLinear", quantized::dequantize_linear).on_bytes(),
    many("com.microsoft.QLinearAdd", add).on_bytes(),
    many("com.microsoft.QLinearMul", |n| {
        let ratio = n.x(1)?.try_mul(n.x(4)?)?.try_div(n.x(6)?)?;
        let product = centred(n, [0, 2], Ok)?.try_mul(centred(n, [3, 5], Ok)?)?;
        nearest(n, &plus(n, product.try_mul(ratio)?, 7)?)
    })
    .on_bytes(),
    many("com.microsoft.QLinearSigmoid", |n| unary(n, |x| Ok(x.sigmoid()))).on_bytes(),
    many("com.microsoft.QLinearLeakyRelu", |n| {
        unary(n, |x| Ok(x.leaky_relu(n.float("alpha", 0.01))))
    }),
    many("com.microsoft.QLinearSoftmax", |n| {
        let flattens = n.int("opset", 13) < 13;
        unary(n, |x| {
            let axis = n.axis(if flattens { 1 } else { -1 }, x.rank())?;
            rows(x, axis, flattens, |x, axis| x.softmax(axis))
        })
    }),
    many("com.microsoft.QLinearAveragePool", |n| {
        let mean = with_channels_first(n, &real(n, 0)?, |x| pool::average_in_order(n, x))?;
        nearest(n, &plus(n, mean.try_div(n.x(3)?)?, 4)?)
    }),
    many("com.microsoft.QLinearGlobalAveragePool", |n| {
        let mean = |x: &Tensor| x.mean(pool::everywhere(x)?);
        unary(n, |x| with_channels_first(n, x, mean))
    }),
    many("com.microsoft.QLinearWhere", |n| {
        rounded(n, &n.x(0)?.where_(real(n, 1)?, real(n, 4)?)?, 7, 1)
    }),
    many("com.microsoft.QLinearConcat", |n| {
        let first = real(n, 2)?;
        let parts = (2..n.input_count()).step_by(3).map(|input| real(n, input));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        rounded(n, &Tensor::cat(&parts, n.axis(0, first.rank())?)?, 0, 2)
    }),
    many("com.microsoft.QGemm", gemm).weighted_by(3),
    plain("com.microsoft.MatMulIntegerToFloat", |n| scaled_product(n, [0, 2, 4], [1, 3, 5], 6))
        .weighted_by(1),
    same("com.microsoft.DynamicQuantizeMatMul", quantize_and_multiply).weighted_by(1),
    many("com.microsoft.QEmbedLayerNormalization", |n| {
        let operands = [2, 3, 4, 5, 6].map(|input| [input, input + 6, input + 11]);
        let decode = |operand: &[usize; 3]| n.given(operand[0]).map(|_| decoded(n, *operand));
        let weights: Vec<Option<Tensor>> = n.kept(operands.as_flattened(), || {
            operands.iter().map(|operand| decode(operand).transpose()).collect()
        })?;
        fused::embed(n, None, &|input| weights[input - 2].clone().map_or_else(|| n.x(input), Ok))
    }),
    same("com.microsoft.MatMulNBits", matmul_on_blocks),
    plain("com.microsoft.GatherBlockQuantized", gather_blocks),
];

/// The floats that three inputs stand for: integers, their scale, and their zero point.
fn decoded(n: &Call, [input, scale, zero]: [usize; 3]) -> Result<Tensor> {
    centred(n, [input, zero], Ok)?.try_mul(n.x(scale)?)
}

/// The same for three inputs in a row.
fn real(n: &Call, first: usize) -> Result<Tensor> {
    decoded(n, [first, first + 1, first + 2])
}

/// `y` in the type of the input `like`, by the input `scale` and the zero point after that.
fn rounded(n: &Call, y: &Tensor, scale: usize, like: usize) -> Result<Vec<Value>> {
    let zero = n.maybe(scale + 1)?.map_or_else(|| Tensor::zeros(()), Ok)?;
    Ok(vec![quantize(&y.try_div(n.x(scale)?)?, &zero, n.element(like)?, true)?])
}

/// Rounds steps that already include their zero point, to the type of the first input. Where ONNX
/// Runtime adds that first, it decides which way a value that lies halfway goes.
fn nearest(n: &Call, steps: &Tensor) -> Result<Vec<Value>> {
    Ok(vec![quantize(steps, &Tensor::zeros(())?, n.element(0)?, true)?])
}

fn add(n: &Call) -> Result<Vec<Value>> {
    let term = |first: usize| {
        centred(n, [first, first + 2], Ok)?.try_mul(n.x(first + 1)?.try_div(n.x(6)?)?)
    };
    nearest(n, &plus(n, term(0)?.try_add(term(3)?)?, 7)?)
}

fn unary(n: &Call, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Vec<Value>> {
    rounded(n, &f(&real(n, 0)?)?, 3, 0)
}

/// `f` of an image that may have its channels last.
fn with_channels_first(
    n: &Call,
    x: &Tensor,
    f: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if n.flag("channels_last") { f(&x.movedim(-1, 1)?)?.movedim(1, -1) } else { f(x) }
}

/// The product of two matrices, each given as for [`decoded`], plus the input `bias`.
pub(super) fn scaled_product(
    n: &Call,
    left: [usize; 3],
    right: [usize; 3],
    bias: usize,
) -> Result<Tensor> {
    let input = [left[0], left[2]];
    let weight = [right[0], right[2]];
    let left_scale = n.x(left[1])?;
    let scales = [&by_row(widened(&left_scale)?)?, &n.x(right[1])?];
    if let Some(product) = Product::matmul(Input::of(n, input)?, Weight::of(n, weight)?, false)? {
        return product.scaled(&scales, n.maybe(bias)?.as_ref(), left_scale.dtype());
    }
    let sums = product(n, input, weight)?.to(DType::F32)?;
    plus(n, sums.try_mul(scales[0].try_mul(scales[1])?)?.to(left_scale.dtype())?, bias)
}

fn quantize_and_multiply(n: &Call) -> Result<Tensor> {
    let [a, scale, zero] = n.x(0)?.quantize_dynamically()?;
    let weight_scale = scalar_if_single(n.x(2)?)?;
    let bytes = Bytes { tensor: a.clone(), element: ElementType::U8, is_signed: false };
    if let Some(weight) = Weight::of(n, [1, 3])?
        && let input = Input::new(bytes, Some(zero.clone()))?
        && let Some(product) = Product::matmul(Some(input), Some(weight), false)?
    {
        return product.scaled(&[&scale, &weight_scale], n.maybe(4)?.as_ref(), DType::F32);
    }
    let sums = exact_product(&a.to(DType::F32)?.try_sub(zero)?, &centred(n, [1, 3], Ok)?)?;
    plus(n, sums.to(DType::F32)?.try_mul(scale.try_mul(weight_scale)?)?, 4)
}

fn gemm(n: &Call) -> Result<Vec<Value>> {
    let operand = |input: usize, transposed: &'static str| {
        let x = n.x(input)?.to(DType::F32)?;
        let x = if n.flag(transposed) { x.mt()? } else { x };
        x.try_sub(n.x(input + 2)?.to(DType::F32)?)
    };
    let mut input = Input::of(n, [0, 2])?;
    if n.flag("transA") {
        input = input.map(Input::transposed).transpose()?;
    }
    let sums = match Product::matmul(input, Weight::of(n, [3, 5])?, n.flag("transB"))? {
        Some(product) => product.sums()?,
        None => exact_product(&operand(0, "transA")?, &operand(3, "transB")?)?,
    };
    let sums = plus(n, sums, 6)?;
    let scale = n.x(1)?.try_mul(n.x(4)?)?.try_mul(n.float("alpha", 1.0))?;
    let y = sums.to(DType::F32)?.try_mul(scale)?;
    if n.given(7).is_some() { rounded(n, &y, 7, 0) } else { Ok(vec![y.into()]) }
}

fn bits(n: &Call) -> Result<usize> {
    let bits = n.count("bits", Some(4))?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "bits is {bits}, not 2, 4 or 8");
    Ok(bits)
}

/// The fields of the bytes along the last axis, lowest first.
fn unpacked(bytes: &Tensor, bits: usize) -> Result<Tensor> {
    let inputs = [&bytes.unsqueeze(-1)?, &Tensor::arange(8 / bits)?];
    let fields = zip(inputs, |[byte, place]| byte >> (place * bits) & ((1 << bits) - 1))?;
    fields.to(DType::U8)?.flatten(-2, -1)
}

/// The zero point of unsigned integers that are given none.
fn middle(bits: usize) -> Result<Tensor> {
    Tensor::full((), 1i64 << (bits - 1))
}

/// Along `axis`, each of the `integers` takes the scale and the zero point that `groups` picks.
fn from_groups(
    [integers, scales, zeros]: [&Tensor; 3],
    axis: isize,
    groups: &Tensor,
) -> Result<Tensor> {
    let spread =
        |x: &Tensor| if x.rank() == 0 { Ok(x.clone()) } else { x.index_select(axis, groups) };
    let inputs = [&integers.to(DType::F32)?, &spread(scales)?, &spread(&zeros.to(DType::F32)?)?];
    zip(inputs, |[q, scale, zero]| (q - zero) * scale)?.to(scales.dtype())
}

fn matmul_on_blocks(n: &Call) -> Result<Tensor> {
    ensure!(!n.flag("weight_prepacked"), Unsupported, "weight_prepacked is not supported");
    let x = n.x(0)?;
    let weight = n.kept(&[1, 2, 3, 4], || weight_of_blocks(n))?;
    x.linear(&weight.to(x.dtype())?, n.maybe(5)?.as_ref())
}

fn weight_of_blocks(n: &Call) -> Result<Tensor> {
    let bits = bits(n)?;
    let block = n.count("block_size", None)?;
    let outputs = n.count("N", None)?;
    let inputs = n.count("K", None)?;
    let by_output = |x: Tensor| x.reshape((outputs, -1));
    let integers = unpacked(&by_output(n.x(1)?)?, bits)?.narrow(1, 0, inputs)?;
    let zeros = match n.maybe(3)? {
        Some(packed) if packed.dtype() == DType::U8 => unpacked(&by_output(packed)?, bits)?,
        Some(floats) => by_output(floats)?,
        None => middle(bits)?,
    };
    let groups = match n.maybe(4)? {
        Some(given) => given.narrow(0, 0, inputs)?.to(DType::I64)?,
        None => Tensor::arange(inputs)?.floor_divide(block)?,
    };
    from_groups([&integers, &by_output(n.x(2)?)?, &zeros], 1, &groups)
}

fn gather_blocks(n: &Call) -> Result<Tensor> {
    let data = n.x(0)?;
    let indices = n.x(1)?;
    let block = n.count("block_size", Some(128))?;
    let gathered = axis(n.int("gather_axis", 0), data.rank())?;
    let quantized = axis(n.int("quantize_axis", 1), data.rank())?;
    let flat = wrapped(&indices, data.size(gathered)?)?.reshape(indices.numel())?;
    // Only the rows that are asked for are decoded, if they are made of whole blocks.
    let early =
        |x: Tensor| if gathered == quantized { Ok(x) } else { x.index_select(gathered, &flat) };
    let is_packed = n.element(0)? == ElementType::U8;
    let read = |x: Tensor| if is_packed { unpacked(&early(x)?, bits(n)?) } else { early(x) };
    let zeros = match n.maybe(3)? {
        Some(given) => read(given)?,
        None if is_packed => middle(bits(n)?)?,
        None => Tensor::zeros(())?,
    };
    let integers = read(data)?;
    let groups = Tensor::arange(integers.size(quantized)?)?.floor_divide(block)?;
    let mut y = from_groups([&integers, &early(n.x(2)?)?, &zeros], quantized, &groups)?;
    if gathered == quantized {
        y = y.index_select(gathered, &flat)?;
    }
    let (before, after) = y.shape().split_at(gathered as usize);
    y.reshape([before, indices.shape(), &after[1..]].concat())
}
