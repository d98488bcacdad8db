//! Arithmetic and comparisons between a tensor and another tensor or a number.

use rushlight_kernel::program::Expr;

use super::{Operand, Value, Yields, elementwise, result_type};
use crate::context::op;
use crate::error::ensure;
use crate::tensor::representable;
use crate::{DType, Result, Scalar, Tensor};

/// A table of ops: the method, the name in messages, the result's dtype, and the arithmetic.
macro_rules! binary_ops {
    ($($(#[$doc:meta])* $method:ident $name:literal $yields:ident $f:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $method(&self, other: impl Operand) -> Result<Tensor> {
                op($name, || elementwise([Value::Tensor(self), other.value()], Yields::$yields, $f))
            }
        )*}
    };
}

binary_ops! {
    /// `self + other`, returning an error where the operator would panic.
    try_add "add" Promoted |[a, b]| a + b;
    /// `self * other`, returning an error where the operator would panic.
    try_mul "mul" Promoted |[a, b]| a * b;
    /// `self / other`, returning an error where the operator would panic. Integers give f32.
    try_div "div" Float |[a, b]| a / b;
    /// The greater of each pair, or NaN if either is. A tie shares the gradient.
    maximum "maximum" Promoted |[a, b]| a.maximum(b);
    /// The lesser of each pair, or NaN if either is. A tie shares the gradient.
    minimum "minimum" Promoted |[a, b]| a.minimum(b);
    /// The angle of each point `(other, self)`.
    atan2 "atan2" Float |[a, b]| a.atan2(b);
    /// `log(exp(self) + exp(other))`, without overflow.
    logaddexp "logaddexp" Float |[a, b]| logaddexp(a, b);
    /// `self / other`, rounded down, as `div(rounding_mode="floor")`.
    floor_divide "floor_divide" Number |[a, b]| floor_divide(a, b);
    /// `self / other`, rounded towards zero, as `div(rounding_mode="trunc")`.
    trunc_divide "trunc_divide" Number |[a, b]| if a.dtype().is_floating_point() { (a / b).trunc() } else { a / b };
    /// The remainder with the sign of `other`, which is also what `%` gives.
    remainder "remainder" Number |[a, b]| overshoots(a, b).select(a % b + b, a % b);
    /// The remainder with the sign of `self`.
    fmod "fmod" Number |[a, b]| a % b;
    /// `other` to the power of each element.
    rpow "pow" Sensitive |[exponent, base]| base.pow(exponent);
    /// The bits that both have, which is also what `&` gives.
    bitwise_and "bitwise_and" Bits |[a, b]| a & b;
    /// The bits that either has, which is also what `|` gives.
    bitwise_or "bitwise_or" Bits |[a, b]| a | b;
    /// The bits that just one has, which is also what `^` gives.
    bitwise_xor "bitwise_xor" Bits |[a, b]| a ^ b;
    /// Where neither is zero.
    logical_and "logical_and" Bool |[a, b]| a.cast(DType::Bool) & b.cast(DType::Bool);
    /// Where either is not zero.
    logical_or "logical_or" Bool |[a, b]| a.cast(DType::Bool) | b.cast(DType::Bool);
    /// Where just one is zero.
    logical_xor "logical_xor" Bool |[a, b]| a.cast(DType::Bool) ^ b.cast(DType::Bool);
    /// Where `self == other`.
    eq "eq" Bool |[a, b]| a.eq(b);
    /// Where `self != other`.
    ne "ne" Bool |[a, b]| a.ne(b);
    /// Where `self < other`.
    lt "lt" Bool |[a, b]| a.lt(b);
    /// Where `self <= other`.
    le "le" Bool |[a, b]| a.le(b);
    /// Where `self > other`.
    gt "gt" Bool |[a, b]| a.gt(b);
    /// Where `self >= other`.
    ge "ge" Bool |[a, b]| a.ge(b);
}

impl Tensor {
    /// `self - other`, returning an error where the operator would panic.
    #[track_caller]
    pub fn try_sub(&self, other: impl Operand) -> Result<Tensor> {
        op("sub", || subtract(Value::Tensor(self), other.value()))
    }

    /// `other - self`.
    #[track_caller]
    pub fn rsub(&self, other: impl Operand) -> Result<Tensor> {
        op("rsub", || subtract(other.value(), Value::Tensor(self)))
    }

    /// `self + alpha · other` in one pass, as `torch.add` with `alpha`.
    #[track_caller]
    pub fn add_scaled(&self, other: impl Operand, alpha: impl Into<Scalar>) -> Result<Tensor> {
        let values = [Value::Tensor(self), other.value()];
        let alpha = alpha.into();
        op("add", || {
            let alpha = factor(alpha, result_type(&values))?;
            elementwise(values, Yields::Promoted, |[a, b]| a + b * alpha)
        })
    }

    /// `self - alpha · other` in one pass, as `torch.sub` with `alpha`.
    #[track_caller]
    pub fn sub_scaled(&self, other: impl Operand, alpha: impl Into<Scalar>) -> Result<Tensor> {
        let values = [Value::Tensor(self), other.value()];
        let alpha = alpha.into();
        op("sub", || {
            expect_subtractable(values)?;
            let alpha = factor(alpha, result_type(&values))?;
            elementwise(values, Yields::Promoted, |[a, b]| a - b * alpha)
        })
    }

    /// `self + value · a · b`.
    #[track_caller]
    pub fn addcmul(&self, a: &Tensor, b: &Tensor, value: impl Into<Scalar>) -> Result<Tensor> {
        let values = [self, a, b].map(Value::Tensor);
        let value = value.into();
        let value = value.cast(result_type(&values).widened());
        op("addcmul", || elementwise(values, Yields::Number, |[x, a, b]| x + a * value * b))
    }

    /// `self + value · a / b`.
    #[track_caller]
    pub fn addcdiv(&self, a: &Tensor, b: &Tensor, value: impl Into<Scalar>) -> Result<Tensor> {
        let values = [self, a, b].map(Value::Tensor);
        let value = value.into();
        op("addcdiv", || {
            a.expect_float().or(b.expect_float())?;
            elementwise(values, Yields::Promoted, |[x, a, b]| x + a * value / b)
        })
    }

    /// The point that lies `weight` of the way from `self` to `end`.
    #[track_caller]
    pub fn lerp(&self, end: &Tensor, weight: impl Operand) -> Result<Tensor> {
        op("lerp", || {
            self.expect_float()?;
            self.expect_same_dtype(end)?;
            if let Value::Tensor(weight) = weight.value()
                && weight.rank() > 0
            {
                self.expect_same_dtype(weight)?;
            }
            // Measuring from the nearer end makes both ends exact.
            elementwise(
                [self.value(), end.value(), weight.value()],
                Yields::Promoted,
                |[a, b, w]| w.abs().lt(0.5).select(a + w * (b - a), b - (b - a) * (1 - w)),
            )
        })
    }

    /// Each element to the power `exponent`.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Result<Tensor> {
        op("pow", || {
            let values = [Value::Tensor(self), exponent.value()];
            let Value::Scalar(exponent) = values[1] else {
                return elementwise(values, Yields::Sensitive, |[a, b]| a.pow(b));
            };
            let defined = exponent.to_f64() >= 0.0 || result_type(&values).is_floating_point();
            ensure!(defined, Argument, "cannot raise integers to the negative power {exponent}");
            elementwise(values, Yields::Sensitive, |[x, power]| raise(x, exponent, power))
        })
    }

    /// `then` where this bool tensor is true, and `otherwise` elsewhere, as `torch.where`.
    #[doc(alias = "where")]
    #[track_caller]
    pub fn where_(&self, then: impl Operand, otherwise: impl Operand) -> Result<Tensor> {
        op("where", || {
            let found = self.dtype();
            ensure!(found == DType::Bool, DType, "the condition must be bool, not {found}");
            // Bool is the lowest dtype, so the condition takes no part in promotion.
            let values = [Value::Tensor(self), then.value(), otherwise.value()];
            elementwise(values, Yields::Promoted, |[condition, a, b]| condition.select(a, b))
        })
    }

    /// `value` where `mask` is true, and this tensor elsewhere. The dtype stays as it is.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        op("masked_fill", || {
            mask.expect_mask()?;
            let dtype = self.dtype();
            match value.value() {
                Value::Tensor(value) => mask.where_(value.cast(dtype)?, self),
                Value::Scalar(value) => {
                    let value = representable(value, dtype)?;
                    Self::map_as([self, mask], dtype, |[x, mask]| mask.select(value, x))
                }
            }
        })
    }
}

pub(super) fn subtract(a: Value, b: Value) -> Result<Tensor> {
    expect_subtractable([a, b])?;
    elementwise([a, b], Yields::Promoted, |[a, b]| a - b)
}

fn expect_subtractable(values: [Value; 2]) -> Result<()> {
    let bools = values.iter().any(|value| value.dtype() == DType::Bool);
    ensure!(!bools, DType, "cannot subtract bools; use `logical_xor` or `logical_not`");
    Ok(())
}

fn factor(alpha: Scalar, dtype: DType) -> Result<Scalar> {
    let fits = dtype.is_floating_point() || !alpha.dtype().is_floating_point();
    ensure!(fits, DType, "cannot scale {dtype} by the float {alpha}");
    Ok(alpha.cast(dtype.widened()))
}

/// Whether rounding `a / b` towards zero rounds it up.
fn overshoots<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    (a % b).ne(0) & ((a % b).lt(0) ^ b.lt(0))
}

/// Works from the exact remainder, since a rounded quotient may reach the next whole number.
pub(super) fn floor_divide<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    if !a.dtype().is_floating_point() {
        let rest = a - a / b * b;
        return a / b - (rest.ne(0) & (rest.lt(0) ^ b.lt(0)));
    }
    b.eq(0).select(a / b, (a - a % b) / b - overshoots(a, b)).round()
}

pub(crate) fn logaddexp<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let high = a.gt(b).select(a, b);
    let low = a.gt(b).select(b, a);
    // Equal infinities have no difference.
    let gap = (a.eq(b) & a.abs().eq(f64::INFINITY)).select(0, low - high);
    high + gap.exp().log1p()
}

/// Common powers are many times faster without the general function.
fn raise<'a>(x: Expr<'a>, exponent: Scalar, power: Expr<'a>) -> Expr<'a> {
    match exponent.to_f64() {
        2.0 => x * x,
        3.0 => x * x * x,
        0.5 => x.sqrt(),
        -0.5 => 1.0 / x.sqrt(),
        -1.0 => 1.0 / x,
        _ => x.pow(power),
    }
}
