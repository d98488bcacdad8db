//! Arithmetic, which broadcasts and promotes as PyTorch's does, and the elementary functions.

use crate::call::make;
use crate::types::{rush_status, rush_tensor};

/// `a + b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_add(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.try_add(b.get()?)?))
}

/// `a - b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sub(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.try_sub(b.get()?)?))
}

/// `a * b`, element by element.
#[unsafe(no_mangle)]
pub extern "C" fn rush_mul(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.try_mul(b.get()?)?))
}

/// `a / b`, as floats.
#[unsafe(no_mangle)]
pub extern "C" fn rush_div(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.try_div(b.get()?)?))
}

/// `a` to the power `b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_pow(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.pow(b.get()?)?))
}

/// The greater of each pair.
#[unsafe(no_mangle)]
pub extern "C" fn rush_maximum(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.maximum(b.get()?)?))
}

/// The lesser of each pair.
#[unsafe(no_mangle)]
pub extern "C" fn rush_minimum(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.minimum(b.get()?)?))
}

/// `a == b`, as `RUSH_BOOL`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_eq(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.eq(b.get()?)?))
}

/// `a != b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_ne(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.ne(b.get()?)?))
}

/// `a < b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_lt(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.lt(b.get()?)?))
}

/// `a <= b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_le(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.le(b.get()?)?))
}

/// `a > b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_gt(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.gt(b.get()?)?))
}

/// `a >= b`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_ge(
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(a.get()?.ge(b.get()?)?))
}

/// `x + value`. As with a Python float, integers become floats.
#[unsafe(no_mangle)]
pub extern "C" fn rush_add_scalar(
    x: rush_tensor,
    value: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.try_add(value)?))
}

/// `x - value`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sub_scalar(
    x: rush_tensor,
    value: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.try_sub(value)?))
}

/// `value - x`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_rsub_scalar(
    x: rush_tensor,
    value: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.rsub(value)?))
}

/// `x * value`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_mul_scalar(
    x: rush_tensor,
    value: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.try_mul(value)?))
}

/// `x / value`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_div_scalar(
    x: rush_tensor,
    value: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.try_div(value)?))
}

/// `x` to the power `value`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_pow_scalar(
    x: rush_tensor,
    value: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.pow(value)?))
}

/// `x` held between `min` and `max`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_clamp(
    x: rush_tensor,
    min: f64,
    max: f64,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.clamp(min, max)?))
}

/// `a` where `condition` is true, and `b` elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn rush_where(
    condition: rush_tensor,
    a: rush_tensor,
    b: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(condition.get()?.where_(a.get()?, b.get()?)?))
}

/// `-x`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_neg(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.neg()))
}

/// The absolute value.
#[unsafe(no_mangle)]
pub extern "C" fn rush_abs(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.abs()))
}

/// -1, 0 or 1.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sign(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.sign()))
}

/// `x * x`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_square(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.square()))
}

/// `1 / x`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_reciprocal(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.reciprocal()))
}

/// The square root.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sqrt(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.sqrt()))
}

/// The exponential.
#[unsafe(no_mangle)]
pub extern "C" fn rush_exp(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.exp()))
}

/// The natural logarithm.
#[unsafe(no_mangle)]
pub extern "C" fn rush_log(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.log()))
}

/// The sine.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sin(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.sin()))
}

/// The cosine.
#[unsafe(no_mangle)]
pub extern "C" fn rush_cos(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.cos()))
}

/// The tangent.
#[unsafe(no_mangle)]
pub extern "C" fn rush_tan(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.tan()))
}

/// The inverse sine.
#[unsafe(no_mangle)]
pub extern "C" fn rush_asin(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.asin()))
}

/// The inverse cosine.
#[unsafe(no_mangle)]
pub extern "C" fn rush_acos(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.acos()))
}

/// The inverse tangent.
#[unsafe(no_mangle)]
pub extern "C" fn rush_atan(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.atan()))
}

/// Rounds down.
#[unsafe(no_mangle)]
pub extern "C" fn rush_floor(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.floor()))
}

/// Rounds up.
#[unsafe(no_mangle)]
pub extern "C" fn rush_ceil(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.ceil()))
}

/// Rounds to the nearest, ties to even.
#[unsafe(no_mangle)]
pub extern "C" fn rush_round(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.round()))
}
