//! The elementary functions. Those defined on floats turn integers and bools into f32.

use core::f64::consts::{LOG2_E, LOG10_E};

use rushlight_kernel::program::Expr;

use super::cast::safe_dtype;
use super::special::by_precision;
use crate::context::op;
use crate::error::bail;
use crate::{DType, Tensor};

/// A table of ops: the method, the helper that says which dtypes it takes, and the arithmetic.
macro_rules! unary_ops {
    ($($(#[$doc:meta])* $method:ident: $takes:ident $f:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $method(&self) -> Tensor {
                self.$takes(stringify!($method), $f)
            }
        )*}
    };
}
pub(super) use unary_ops;

unary_ops! {
    /// The absolute value.
    abs: numeric |x| x.abs();
    /// `-x`.
    neg: numeric |x| -x;
    /// -1, 0 or 1; and 0 for NaN.
    sign: unary |x| if x.dtype() == DType::Bool { x } else { x.sign() };
    /// `1 / x`.
    reciprocal: sensitive |x| 1.0 / x;
    /// What is left after rounding towards zero.
    frac: floating |x| x - x.trunc();
    /// `x · x`.
    square: sensitive |x| x * x;
    /// Rounds down.
    floor: rounding |x| x.floor();
    /// Rounds up.
    ceil: rounding |x| x.ceil();
    /// Rounds to nearest, ties to even.
    round: rounding |x| x.round();
    /// Rounds towards zero.
    trunc: rounding |x| x.trunc();
    /// The square root.
    sqrt: unary |x| x.sqrt();
    /// `1 / sqrt(x)`.
    rsqrt: sensitive |x| 1.0 / x.sqrt();
    /// `e` to this power.
    exp: sensitive |x| x.exp();
    /// The natural logarithm.
    log: sensitive |x| x.log();
    /// 2 to this power.
    exp2: unary |x| x.constant(2.0).pow(x);
    /// `exp(x) - 1`, accurate near 0.
    expm1: sensitive |x| x.expm1();
    /// `log(1 + x)`, accurate near 0.
    log1p: sensitive |x| x.log1p();
    /// The logarithm in base 2.
    log2: sensitive log2;
    /// The logarithm in base 10.
    log10: sensitive log10;
    /// The sine.
    sin: unary |x| x.sin();
    /// The cosine.
    cos: unary |x| x.cos();
    /// The tangent.
    tan: sensitive |x| x.tan();
    /// The inverse sine.
    asin: sensitive |x| x.asin();
    /// The inverse cosine.
    acos: sensitive |x| x.acos();
    /// The inverse tangent.
    atan: unary |x| x.atan();
    /// The hyperbolic sine.
    sinh: sensitive |x| x.sinh();
    /// The hyperbolic cosine.
    cosh: sensitive |x| x.cosh();
    /// The inverse hyperbolic sine.
    asinh: unary |x| x.asinh();
    /// The inverse hyperbolic cosine.
    acosh: unary |x| x.acosh();
    /// The inverse hyperbolic tangent.
    atanh: unary |x| x.atanh();
    /// The hyperbolic tangent.
    tanh: unary |x| x.tanh();
    /// The error function.
    erf: unary |x| x.erf();
}

impl Tensor {
    /// A unary op that is not defined on bools.
    #[track_caller]
    pub(crate) fn numeric(
        &self,
        name: &'static str,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Self {
        self.or_failed(op(name, || match self.dtype() {
            DType::Bool => bail!(DType, "expected numbers, not bool"),
            _ => Ok(self.map(f)),
        }))
    }

    /// A unary op that is defined only on floats.
    #[track_caller]
    pub(crate) fn floating(
        &self,
        name: &'static str,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Self {
        self.or_failed(op(name, || self.expect_float().map(|()| self.map(f))))
    }

    /// A unary op that gives f32 under `autocast`.
    #[track_caller]
    pub(crate) fn sensitive(
        &self,
        name: &'static str,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Self {
        if safe_dtype(self.dtype()) == self.dtype() {
            return self.unary(name, f);
        }
        self.or_failed(op(name, || Self::map_as([self], DType::F32, |[x]| f(x))))
    }

    /// A unary op that leaves integers as they are.
    #[track_caller]
    fn rounding(&self, name: &'static str, f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>) -> Self {
        self.numeric(name, |x| if x.dtype().is_floating_point() { f(x) } else { x })
    }
}

fn log2(x: Expr<'_>) -> Expr<'_> {
    let [exponent, rest] = split_logarithm(x);
    rest * LOG2_E + exponent
}

fn log10(x: Expr<'_>) -> Expr<'_> {
    /// The parts of `log10(2)`. The first is short, so that its product with an exponent is exact.
    const LOG10_2: [f64; 2] = [1233.0 / 4096.0, 4.605_038_981_195_214e-6];
    let [exponent, rest] = split_logarithm(x);
    exponent * LOG10_2[0] + (exponent * LOG10_2[1] + rest * LOG10_E)
}

/// The exponent of the power of two nearest to `x`, and the natural logarithm of `x` over that power.
/// Only that small part is rounded, so exact powers of a base give exact results.
fn split_logarithm(x: Expr<'_>) -> [Expr<'_>; 2] {
    // Further out, the power would not be a normal number.
    let limit = by_precision(x, 126, 1022);
    let exponent = (x.log() * LOG2_E).round().maximum(-limit).minimum(limit);
    [exponent, (x * exponent.constant(2.0).pow(-exponent)).log()]
}
