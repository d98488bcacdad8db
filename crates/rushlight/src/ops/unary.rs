//! The elementary functions. Those defined on floats turn integers and bools into f32.

use rushlight_kernel::program::Expr;

use super::cast::safe_dtype;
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
    log2: sensitive |x| logarithm(x, 2.0);
    /// The logarithm in base 10.
    log10: sensitive |x| logarithm(x, 10.0);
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

/// The nearest whole power is taken out first, so that exact powers give exact results.
fn logarithm(x: Expr<'_>, base: f64) -> Expr<'_> {
    let scale = 1.0 / libm::log(base);
    // Further out, the power would not be a normal f32.
    let limit = libm::floor(126.0 / libm::log2(base));
    let whole = (x.log() * scale).round();
    let whole = whole.abs().le(limit).select(whole, 0);
    whole + (x / whole.constant(base).pow(whole)).log() * scale
}
