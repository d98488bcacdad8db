//! Arithmetic, comparisons and activations.

use rushlight::{DType, Expr, Result, Tensor};

use super::{Call, Operator, many, plain, same, widened, zip};
use crate::{ElementType, Value};

macro_rules! unary {
    ($name:literal, $method:ident) => {
        same($name, |n| Ok(n.x(0)?.$method()))
    };
}

pub(super) const MATHS: &[Operator] = &[
    unary!("Abs", abs),
    unary!("Acos", acos),
    unary!("Acosh", acosh),
    unary!("Asin", asin),
    unary!("Asinh", asinh),
    unary!("Atan", atan),
    unary!("Atanh", atanh),
    unary!("Ceil", ceil),
    unary!("Cos", cos),
    unary!("Cosh", cosh),
    unary!("Erf", erf),
    unary!("Exp", exp),
    unary!("Expm1", expm1),
    unary!("Floor", floor),
    unary!("Log", log),
    unary!("Log1p", log1p),
    unary!("Neg", neg),
    unary!("Not", logical_not),
    unary!("Reciprocal", reciprocal),
    unary!("Round", round),
    unary!("Sin", sin),
    unary!("Sinh", sinh),
    unary!("Sqrt", sqrt),
    unary!("Tan", tan),
    same("Sign", |n| Ok(n.x(0)?.map(|x| x.isnan().select(x, x.sign())))),
    same("Add", |n| n.x(0)?.try_add(n.x(1)?)),
    same("Sub", |n| n.x(0)?.try_sub(n.x(1)?)),
    same("Mul", |n| n.x(0)?.try_mul(n.x(1)?)),
    same("Div", |n| zip([&n.x(0)?, &n.x(1)?], |[a, b]| a / b)),
    same(
        "Mod",
        |n| if n.flag("fmod") { n.x(0)?.fmod(n.x(1)?) } else { n.x(0)?.remainder(n.x(1)?) },
    ),
    same("Pow", pow),
    same("Sum", |n| fold(n, |a, b| a.try_add(b))),
    same("Mean", |n| fold(n, |a, b| a.try_add(b))?.try_div(n.input_count())),
    same("Max", |n| fold(n, |a, b| ordered(n, &ordered(n, a)?.maximum(ordered(n, b)?)?))),
    same("Min", |n| fold(n, |a, b| ordered(n, &ordered(n, a)?.minimum(ordered(n, b)?)?))),
    same("Clip", clip),
    same("And", |n| n.x(0)?.logical_and(n.x(1)?)),
    same("Or", |n| n.x(0)?.logical_or(n.x(1)?)),
    same("Xor", |n| n.x(0)?.logical_xor(n.x(1)?)),
    plain("Equal", |n| match n.element(0)? {
        ElementType::String => super::text::equal(n),
        _ => n.x(0)?.eq(n.x(1)?),
    }),
    plain("Less", |n| compare(n, |a, b| a.lt(b))),
    plain("LessOrEqual", |n| compare(n, |a, b| a.le(b))),
    plain("Greater", |n| compare(n, |a, b| a.gt(b))),
    plain("GreaterOrEqual", |n| compare(n, |a, b| a.ge(b))),
    plain("IsNaN", |n| Ok(n.x(0)?.isnan())),
    plain("IsInf", |n| {
        let [below, above] = ["detect_negative", "detect_positive"].map(|name| n.int(name, 1) != 0);
        Ok(n.x(0)?.map(|x| (x.eq(f64::NEG_INFINITY) & below) | (x.eq(f64::INFINITY) & above)))
    }),
    many("Where", |n| {
        let condition = n.x(0)?;
        let branches = [n.value(1)?.clone(), n.value(2)?.clone()];
        Ok(vec![Value::joined(&branches, n.device, |x| condition.where_(&x[0], &x[1]))?])
    }),
];

pub(super) const ACTIVATIONS: &[Operator] = &[
    unary!("Relu", relu),
    unary!("Sigmoid", sigmoid),
    unary!("Tanh", tanh),
    unary!("Mish", mish),
    same("HardSwish", |n| Ok(n.x(0)?.map(|x| x * (x * (1.0 / 6.0) + 0.5).relu().minimum(1)))),
    unary!("Softplus", softplus),
    unary!("Softsign", softsign),
    same("LeakyRelu", |n| Ok(n.x(0)?.leaky_relu(n.float("alpha", 0.01)))),
    same("Elu", |n| Ok(n.x(0)?.elu(n.float("alpha", 1.0)))),
    same("Celu", |n| n.x(0)?.celu(n.float("alpha", 1.0))),
    same("Selu", |n| {
        let alpha = n.float("alpha", 1.673_263_2);
        let gamma = n.float("gamma", 1.050_701);
        Ok(n.x(0)?.map(|x| x.gt(0).select(x, x.expm1() * alpha) * gamma))
    }),
    same("HardSigmoid", |n| {
        Ok(hard_sigmoid(&n.x(0)?, n.float("alpha", 0.2), n.float("beta", 0.5)))
    }),
    same("ThresholdedRelu", |n| Ok(n.x(0)?.map(|x| x.gt(n.float("alpha", 1.0)).select(x, 0)))),
    same("Shrink", |n| {
        let bias = n.float("bias", 0.0);
        let limit = n.float("lambd", 0.5);
        Ok(n.x(0)?.map(|x| x.lt(-limit).select(x + bias, x.gt(limit).select(x - bias, 0))))
    }),
    same("PRelu", |n| zip([&n.x(0)?, &n.x(1)?], |[x, slope]| x.gt(0).select(x, x * slope))),
    same("Gelu", |n| n.x(0).and_then(|x| gelu(n, [&x], |_, y| y))),
    same("GeGLU", |n| gelu(n, [&n.x(0)?, &n.x(1)?], |[_, up], gate| gate * up)),
    same("Swish", |n| Ok(n.x(0)?.map(|x| swish(n, x)))),
    same("SwiGLU", |n| zip([&n.x(0)?, &n.x(1)?], |[gate, up]| swish(n, gate) * up)),
    same("Softmax", |n| over_axis(n, |x, axis| x.softmax(axis))),
    same("LogSoftmax", |n| over_axis(n, |x, axis| x.log_softmax(axis))),
    same("Hardmax", |n| {
        over_axis(n, |x, axis| {
            let places = super::along(&Tensor::arange(x.size(axis)?)?, axis, x.rank())?;
            x.argmax(rushlight::Keep(axis))?.eq(places)?.to(x.dtype())
        })
    }),
];

fn fold(n: &Call, join: impl Fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    (1..n.input_count()).try_fold(n.x(0)?, |all, input| join(&all, &n.x(input)?))
}

/// Flips the top bit of a u64, so that it compares as an i64 does; and flips it back.
fn ordered(n: &Call, x: &Tensor) -> Result<Tensor> {
    if n.element(0)? == ElementType::U64 { x.bitwise_xor(i64::MIN) } else { Ok(x.clone()) }
}

fn compare(n: &Call, test: fn(Tensor, Tensor) -> Result<Tensor>) -> Result<Tensor> {
    test(ordered(n, &n.x(0)?)?, ordered(n, &n.x(1)?)?)
}

fn pow(n: &Call) -> Result<Tensor> {
    let base = n.x(0)?;
    let exponent = n.x(1)?;
    if !base.dtype().is_floating_point() && exponent.dtype().is_floating_point() {
        // A whole power must not be truncated from just below its value.
        let power = base.to(DType::F64)?.pow(exponent.to(DType::F64)?)?;
        return zip([&power, &exponent], |[y, e]| (e.eq(e.floor()) & e.ge(0)).select(y.round(), y));
    }
    // A known exponent such as 2 becomes a product.
    let known = (exponent.rank() == 0 && !exponent.requires_grad()).then(|| n.item::<f64>(1));
    match known {
        Some(Ok(Some(known))) if base.dtype().is_floating_point() => base.pow(known),
        _ => widened(&base)?.pow(exponent)?.to(base.dtype()),
    }
}

fn clip(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    match (n.number(1, "min")?, n.number(2, "max")?) {
        // `clamp` takes several steps more, to give PyTorch's gradient at the bounds.
        (Some(min), Some(max)) if !x.requires_grad() => {
            Tensor::map_all(&[&x, &min, &max], x.dtype(), &|x| x[0].maximum(x[1]).minimum(x[2]))
        }
        (Some(min), Some(max)) => x.clamp(min, max),
        (Some(min), None) => x.clamp_min(min),
        (None, Some(max)) => x.clamp_max(max),
        (None, None) => Ok(x),
    }
}

pub(super) fn hard_sigmoid(x: &Tensor, alpha: f64, beta: f64) -> Tensor {
    x.map(|x| (x * alpha + beta).relu().minimum(1))
}

fn swish<'a>(n: &Call, x: Expr<'a>) -> Expr<'a> {
    let alpha = n.float("alpha", 1.0);
    if alpha == 1.0 { x.silu() } else { x * (x * alpha).sigmoid() }
}

/// `then` of the inputs and the GELU of the first.
fn gelu<const N: usize>(
    n: &Call,
    inputs: [&Tensor; N],
    then: impl for<'a> FnOnce([Expr<'a>; N], Expr<'a>) -> Expr<'a>,
) -> Result<Tensor> {
    let exact = n.choice("approximate", &["none", "tanh"])? == "none";
    zip(inputs, |x| then(x, if exact { x[0].gelu() } else { x[0].gelu_tanh() }))
}

fn over_axis(n: &Call, f: impl Fn(&Tensor, isize) -> Result<Tensor>) -> Result<Tensor> {
    let x = n.x(0)?;
    let flattens = n.opset < 13;
    rows(&x, n.axis(if flattens { 1 } else { -1 }, x.rank())?, flattens, f)
}

/// `f` along `axis`, which before version 13 stood for all the axes from there on.
pub(super) fn rows(
    x: &Tensor,
    axis: isize,
    flattens: bool,
    f: impl Fn(&Tensor, isize) -> Result<Tensor>,
) -> Result<Tensor> {
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    if flattens { f(&x.flatten(axis, -1)?, axis)?.reshape_as(x) } else { f(x, axis) }
}
