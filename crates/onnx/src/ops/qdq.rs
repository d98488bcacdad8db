//! `Conv`, `MatMul` and `Gemm` whose factors both come from `DequantizeLinear`, as the QDQ format
//! spells an integer product.
//!
//! The inputs are those of the two `DequantizeLinear` nodes, and then the product's bias. Types and
//! shapes are not known when they are recognised, so what is no product of bytes goes by floats.

use rushlight::{DType, Result, Tensor};

use super::call::axis;
use super::conv::convolve;
use super::integer::{Input, Product, Weight, scalar_if_single};
use super::matrix::gemm_of;
use super::quantized::{Blocks, dequantize};
use super::{Call, Operator, along, plain};

const INPUT: [usize; 2] = [0, 2];
const WEIGHT: [usize; 2] = [3, 5];
const BIAS: usize = 6;

pub(crate) static QUANTIZED_CONV: Operator = plain("Conv", |n| {
    let bias = n.maybe(BIAS)?;
    if let Some(scale) = scale(n, 0)?
        && let Some(product) = Product::conv(n, Input::of(n, INPUT)?, Weight::of(n, WEIGHT)?)?
    {
        let rank = n.shape(0)?.len();
        let bias = bias.map(|bias| along(&bias, 1, rank)).transpose()?;
        return product.scaled(&[&along(&scale, 1, rank)?], bias.as_ref(), n.element(1)?.dtype());
    }
    let [x, weight] = floats(n)?;
    convolve(n, &x, &weight, bias.as_ref())
})
.weighted_by(WEIGHT[0]);

pub(crate) static QUANTIZED_MATMUL: Operator = plain("MatMul", |n| {
    if let Some(scale) = scale(n, 1)?
        && let Some(product) = Product::matmul(Input::of(n, INPUT)?, Weight::of(n, WEIGHT)?, false)?
    {
        return product.scaled(&[&scale], None, n.element(1)?.dtype());
    }
    let [x, weight] = floats(n)?;
    x.matmul(&weight)
})
.weighted_by(WEIGHT[0]);

pub(crate) static QUANTIZED_GEMM: Operator = plain("Gemm", |n| {
    let bias = n.maybe(BIAS)?;
    let transposes = n.flag("transB");
    let is_plain = !n.flag("transA") && n.float("alpha", 1.0) == 1.0 && n.float("beta", 1.0) == 1.0;
    if is_plain
        && let Some(scale) = scale(n, if transposes { 0 } else { 1 })?
        && let Some(product) =
            Product::matmul(Input::of(n, INPUT)?, Weight::of(n, WEIGHT)?, transposes)?
    {
        return product.scaled(&[&scale], bias.as_ref(), n.element(1)?.dtype());
    }
    let [x, weight] = floats(n)?;
    gemm_of(n, x, weight, bias)
})
.weighted_by(WEIGHT[0]);

/// What the sums are multiplied by, if the input has one scale and zero point, and the weight at
/// most one for each place along the axis of its `outputs`.
fn scale(n: &Call, outputs: isize) -> Result<Option<Tensor>> {
    let is_single = |input: usize| {
        n.given(input)
            .and_then(|value| value.shape())
            .is_none_or(|shape| shape.iter().all(|&len| len == 1))
    };
    let by_output = axis(n.int("weight_axis", 1), n.shape(3)?.len()).ok() == Some(outputs);
    let is_vector = n.shape(4)?.len() <= 1;
    if !(is_single(1) && is_single(2) && (is_single(4) && is_single(5) || by_output && is_vector)) {
        return Ok(None);
    }
    let factor = |input| scalar_if_single(n.x(input)?.to(DType::F32)?);
    factor(1)?.try_mul(factor(4)?).map(Some)
}

/// The input and the weight, dequantised.
fn floats(n: &Call) -> Result<[Tensor; 2]> {
    let decode = |first: usize, name: &'static str| {
        let blocks = Blocks { axis: n.int(name, 1), size: None };
        dequantize(n, first, blocks, n.element(first + 1)?)
    };
    Ok([decode(0, "input_axis")?, decode(3, "weight_axis")?])
}
