//! Arithmetic and comparisons between a tensor and another tensor or a number.

use rushlight_kernel::program::Expr;

use super::{Operand, Value, Yields, elementwise, result_type};
use crate::context::op;
use crate::error::ensure;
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

    /// Each element to the power `exponent`.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Result<Tensor> {
        op("pow", || {
            let values = [Value::Tensor(self), exponent.value()];
            let Value::Scalar(exponent) = values[1] else {
                return elementwise(values, Yields::Promoted, |[a, b]| a.pow(b));
            };
            let defined = exponent.to_f64() >= 0.0 || result_type(&values).is_floating_point();
            ensure!(defined, Argument, "cannot raise integers to the negative power {exponent}");
            elementwise(values, Yields::Promoted, |[x, power]| raise(x, exponent, power))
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
}

pub(super) fn subtract(a: Value, b: Value) -> Result<Tensor> {
    let bools = a.dtype() == DType::Bool || b.dtype() == DType::Bool;
    ensure!(!bools, DType, "cannot subtract bools; use `logical_xor` or `logical_not`");
    elementwise([a, b], Yields::Promoted, |[a, b]| a - b)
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
