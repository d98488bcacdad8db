//! The elementary functions. Those defined on floats turn integers and bools into f32.

use rushlight_kernel::program::Expr;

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
    /// `x · x`.
    square: unary |x| x * x;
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
    rsqrt: unary |x| 1.0 / x.sqrt();
    /// `e` to this power.
    exp: unary |x| x.exp();
    /// The natural logarithm.
    log: unary |x| x.log();
    /// The sine.
    sin: unary |x| x.sin();
    /// The cosine.
    cos: unary |x| x.cos();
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

    /// A unary op that leaves integers as they are.
    #[track_caller]
    fn rounding(&self, name: &'static str, f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>) -> Self {
        self.numeric(name, |x| if x.dtype().is_floating_point() { f(x) } else { x })
    }
}
