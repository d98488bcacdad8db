//! Ops on each element alone.

use rushlight::{CloseOptions, Error, ErrorKind, NanToNumOptions, Operand, Result, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "abs" => a.input().abs();
    "acos" => a.input().acos();
    "acosh" => a.input().acosh();
    "add" => a.input().add_scaled(a.tensor("other"), a.scalar("alpha"))?;
    "add.scalar" => a.input().add_scaled(a.scalar("other"), a.scalar("alpha"))?;
    "addcdiv" => a.input().addcdiv(a.tensor("tensor1"), a.tensor("tensor2"), a.scalar("value"))?;
    "addcmul" => a.input().addcmul(a.tensor("tensor1"), a.tensor("tensor2"), a.scalar("value"))?;
    "asin" => a.input().asin();
    "asinh" => a.input().asinh();
    "atan" => a.input().atan();
    "atan2" => a.input().atan2(a.tensor("other"))?;
    "atanh" => a.input().atanh();
    "bitwise_and" => a.input().bitwise_and(a.tensor("other"))?;
    "bitwise_not" => a.input().bitwise_not();
    "bitwise_or" => a.input().bitwise_or(a.tensor("other"))?;
    "bitwise_xor" => a.input().bitwise_xor(a.tensor("other"))?;
    "ceil" => a.input().ceil();
    "celu" => a.input().celu(a.float("alpha"))?;
    "clamp" => clamp(a, Args::scalar)?;
    "clamp.tensor" => clamp(a, Args::tensor)?;
    "cos" => a.input().cos();
    "cosh" => a.input().cosh();
    "div" => divide(a, a.tensor("other"))?;
    "div.scalar" => divide(a, a.scalar("other"))?;
    "elu" => a.input().elu(a.float("alpha"));
    "eq" => a.input().eq(a.tensor("other"))?;
    "eq.scalar" => a.input().eq(a.scalar("other"))?;
    "erf" => a.input().erf();
    "exp" => a.input().exp();
    "exp2" => a.input().exp2();
    "expm1" => a.input().expm1();
    "floor" => a.input().floor();
    "fmod" => a.input().fmod(a.tensor("other"))?;
    "frac" => a.input().frac();
    "ge" => a.input().ge(a.tensor("other"))?;
    "ge.scalar" => a.input().ge(a.scalar("other"))?;
    "gelu" => if a.text("approximate") == "tanh" { a.input().gelu_tanh() } else { a.input().gelu() };
    "glu" => a.input().glu(a.int("dim"))?;
    "gt" => a.input().gt(a.tensor("other"))?;
    "gt.scalar" => a.input().gt(a.scalar("other"))?;
    "hardsigmoid" => a.input().hardsigmoid();
    "hardswish" => a.input().hardswish();
    "hardtanh" => a.input().hardtanh(a.float("min_val"), a.float("max_val"))?;
    "isclose" => a.input().isclose_with(a.tensor("other"), closeness(a))?;
    "isfinite" => a.input().isfinite();
    "isinf" => a.input().isinf();
    "isnan" => a.input().isnan();
    "le" => a.input().le(a.tensor("other"))?;
    "le.scalar" => a.input().le(a.scalar("other"))?;
    "leaky_relu" => a.input().leaky_relu(a.float("negative_slope"));
    "lerp" => a.input().lerp(a.tensor("end"), a.tensor("weight"))?;
    "lerp.scalar" => a.input().lerp(a.tensor("end"), a.scalar("weight"))?;
    "log" => a.input().log();
    "log10" => a.input().log10();
    "log1p" => a.input().log1p();
    "log2" => a.input().log2();
    "logaddexp" => a.input().logaddexp(a.tensor("other"))?;
    "logical_and" => a.input().logical_and(a.tensor("other"))?;
    "logical_not" => a.input().logical_not();
    "logical_or" => a.input().logical_or(a.tensor("other"))?;
    "logical_xor" => a.input().logical_xor(a.tensor("other"))?;
    "logsigmoid" => a.input().logsigmoid();
    "lt" => a.input().lt(a.tensor("other"))?;
    "lt.scalar" => a.input().lt(a.scalar("other"))?;
    "masked_fill" => a.input().masked_fill(a.tensor("mask"), a.scalar("value"))?;
    "maximum" => a.input().maximum(a.tensor("other"))?;
    "minimum" => a.input().minimum(a.tensor("other"))?;
    "mish" => a.input().mish();
    "mul" => a.input().try_mul(a.tensor("other"))?;
    "mul.scalar" => a.input().try_mul(a.scalar("other"))?;
    "nan_to_num" => a.input().nan_to_num_with(replacements(a));
    "ne" => a.input().ne(a.tensor("other"))?;
    "ne.scalar" => a.input().ne(a.scalar("other"))?;
    "neg" => a.input().neg();
    "pow" => a.input().pow(a.tensor("exponent"))?;
    "pow.scalar" => a.input().pow(a.scalar("exponent"))?;
    "pow.scalar_base" => a.tensor("exponent").rpow(a.scalar("self"))?;
    "prelu" => a.input().prelu(a.tensor("weight"))?;
    "reciprocal" => a.input().reciprocal();
    "relu" => a.input().relu();
    "relu6" => a.input().relu6();
    "remainder" => a.input().remainder(a.tensor("other"))?;
    "remainder.scalar" => a.input().remainder(a.scalar("other"))?;
    "round" => a.input().round();
    "rsqrt" => a.input().rsqrt();
    "rsub.scalar" => a.input().rsub(a.scalar("other"))?;
    "selu" => a.input().selu();
    "sigmoid" => a.input().sigmoid();
    "sign" => a.input().sign();
    "silu" => a.input().silu();
    "sin" => a.input().sin();
    "sinh" => a.input().sinh();
    "softplus" => a.input().softplus_with(a.float("beta"), a.float("threshold"));
    "softsign" => a.input().softsign();
    "sqrt" => a.input().sqrt();
    "square" => a.input().square();
    "sub" => a.input().sub_scaled(a.tensor("other"), a.scalar("alpha"))?;
    "sub.scalar" => a.input().sub_scaled(a.scalar("other"), a.scalar("alpha"))?;
    "tan" => a.input().tan();
    "tanh" => a.input().tanh();
    "to" => a.input().to(a.dtype("dtype"))?;
    "trunc" => a.input().trunc();
    "where" => a.tensor("condition").where_(a.input(), a.tensor("other"))?;
}

fn divide(a: &Args, other: impl Operand) -> Result<Tensor> {
    match a.maybe("rounding_mode", Args::text) {
        None => a.input().try_div(other),
        Some("floor") => a.input().floor_divide(other),
        Some(_) => a.input().trunc_divide(other),
    }
}

fn clamp<'a, 'b, T: Operand>(a: &'a Args<'b>, get: fn(&'a Args<'b>, &str) -> T) -> Result<Tensor> {
    match (a.maybe("min", get), a.maybe("max", get)) {
        (Some(min), Some(max)) => a.input().clamp(min, max),
        (Some(min), None) => a.input().clamp_min(min),
        (None, Some(max)) => a.input().clamp_max(max),
        (None, None) => Err(Error::new(ErrorKind::Argument, "no method clamps without a bound")),
    }
}

fn closeness(a: &Args) -> CloseOptions {
    CloseOptions::default()
        .rtol(a.float("rtol"))
        .atol(a.float("atol"))
        .equal_nan(a.flag("equal_nan"))
}

fn replacements(a: &Args) -> NanToNumOptions {
    let options = NanToNumOptions::default().nan(a.float("nan"));
    options.posinf(a.maybe("posinf", Args::float)).neginf(a.maybe("neginf", Args::float))
}
