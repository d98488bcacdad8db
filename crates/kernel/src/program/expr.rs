//! The value that a map's closure computes with. It stands for one element, and each operation
//! on it records an instruction.

use core::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use super::{Binary, Builder, Function, Opcode, Real, Unary};
use crate::{DType, Scalar};

/// One element of a tensor, inside the closure of a map.
///
/// Operators and methods take other elements or plain numbers. Comparisons are methods, and
/// [`select`](Self::select) takes the place of `if`. As in Rust, `/` and `%` on two integers
/// round towards zero.
#[derive(Clone, Copy, Debug)]
pub struct Expr<'a> {
    pub(super) builder: &'a Builder,
    pub(super) register: u32,
}

/// An [`Expr`], or a plain number that can stand beside one.
pub trait IntoExpr<'a>: Copy + Beside<'a> {}

impl<'a> IntoExpr<'a> for Expr<'a> {}
impl<T: Into<Scalar> + Copy> IntoExpr<'_> for T {}

/// Not exported, which seals [`IntoExpr`].
pub trait Beside<'a> {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Beside<'a> for Expr<'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'a, T: Into<Scalar> + Copy> Beside<'a> for T {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        let value = self.into();
        other.builder.constant(value, value.dtype().max(other.dtype()))
    }
}

macro_rules! methods {
    ($kind:ident: $($name:ident $op:expr, $doc:literal;)*) => {
        $(methods!(@$kind $name $op, $doc);)*
    };
    (@unary $name:ident $op:expr, $doc:literal) => {
        #[doc = $doc]
        pub fn $name(self) -> Self {
            self.builder.apply(Opcode::Unary($op), &[self])
        }
    };
    (@call $name:ident $op:expr, $doc:literal) => {
        #[doc = $doc]
        pub fn $name(self) -> Self {
            self.call($op, &[])
        }
    };
    (@binary $name:ident $op:expr, $doc:literal) => {
        #[doc = $doc]
        pub fn $name(self, other: impl IntoExpr<'a>) -> Self {
            self.binary($op, other)
        }
    };
}

impl<'a> Expr<'a> {
    methods! { unary:
        abs Unary::Abs, "The absolute value.";
        relu Unary::Relu, "`max(x, 0)`, with a gradient of 0 at 0.";
        floor Unary::Floor, "Rounds down.";
        ceil Unary::Ceil, "Rounds up.";
        round Unary::Round, "Rounds to nearest, ties to even.";
        trunc Unary::Trunc, "Rounds towards zero.";
        sqrt Unary::Sqrt, "The square root.";
        exp Unary::Exp, "`e` to this power.";
        expm1 Unary::Expm1, "`exp(x) - 1`, accurate near 0.";
        log Unary::Log, "The natural logarithm.";
        log1p Unary::Log1p, "`log(1 + x)`, accurate near 0.";
        sin Unary::Sin, "The sine.";
        cos Unary::Cos, "The cosine.";
        tan Unary::Tan, "The tangent.";
        asin Unary::Asin, "The inverse sine.";
        acos Unary::Acos, "The inverse cosine.";
        atan Unary::Atan, "The inverse tangent.";
        sinh Unary::Sinh, "The hyperbolic sine.";
        cosh Unary::Cosh, "The hyperbolic cosine.";
        tanh Unary::Tanh, "The hyperbolic tangent.";
        asinh Unary::Asinh, "The inverse hyperbolic sine.";
        acosh Unary::Acosh, "The inverse hyperbolic cosine.";
        atanh Unary::Atanh, "The inverse hyperbolic tangent.";
        erf Unary::Erf, "The error function.";
    }

    methods! { call:
        sigmoid Function::Sigmoid, "`1 / (1 + exp(-x))`.";
        silu Function::Silu, "`x · sigmoid(x)`.";
        gelu Function::Gelu, "`x · Φ(x)`, with `Φ` the normal distribution function.";
        gelu_tanh Function::GeluTanh, "GELU's approximation by tanh.";
    }

    methods! { binary:
        pow Binary::Pow, "This to the power `other`.";
        atan2 Binary::Atan2, "The angle of the point `(other, self)`.";
        maximum Binary::Max, "The greater, or NaN if either is. A tie shares the gradient.";
        minimum Binary::Min, "The lesser, or NaN if either is. A tie shares the gradient.";
        lt Binary::Lt, "`self < other`.";
        le Binary::Le, "`self <= other`.";
        eq Binary::Eq, "`self == other`.";
        ne Binary::Ne, "`self != other`.";
    }

    /// `self > other`.
    pub fn gt(self, other: impl IntoExpr<'a>) -> Self {
        other.beside(self).lt(self)
    }

    /// `self >= other`.
    pub fn ge(self, other: impl IntoExpr<'a>) -> Self {
        other.beside(self).le(self)
    }

    /// Whether this is NaN.
    pub fn isnan(self) -> Self {
        self.ne(self)
    }

    /// -1, 0 or 1; and 0 for NaN.
    pub fn sign(self) -> Self {
        self.gt(0).select(self.constant(1), self.lt(0).select(self.constant(-1), 0))
    }

    /// `then` where this is true, and `otherwise` elsewhere. Both are computed, but the one not
    /// chosen has no effect on the gradient, even if it is NaN.
    pub fn select(self, then: impl IntoExpr<'a>, otherwise: impl IntoExpr<'a>) -> Self {
        // A plain number takes its precision from the other branch.
        let rough = otherwise.beside(self);
        let then = then.beside(rough);
        self.builder.apply(Opcode::Select, &[self, then, otherwise.beside(then)])
    }

    /// The value that a tensor of `dtype` would hold.
    pub fn cast(self, dtype: DType) -> Self {
        self.builder.apply(Opcode::Cast(dtype), &[self])
    }

    /// A plain number, at least as precise as this value.
    pub fn constant(self, value: impl Into<Scalar>) -> Self {
        value.into().beside(self)
    }

    /// The type that this value is computed in: bool, i64, f32 or f64.
    pub fn dtype(self) -> DType {
        self.builder.instruction(self).dtype
    }

    #[doc(hidden)]
    pub fn binary(self, op: Binary, other: impl IntoExpr<'a>) -> Self {
        self.builder.apply(Opcode::Binary(op), &[self, other.beside(self)])
    }

    /// Calls a function with this as its first argument.
    #[doc(hidden)]
    pub fn call(self, function: Function, rest: &[Self]) -> Self {
        assert_eq!(1 + rest.len(), function.arity(), "the arguments of {function:?}");
        let args: super::builder::Exprs = [self].into_iter().chain(rest.iter().copied()).collect();
        self.builder.apply(Opcode::Call(function), &args)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: IntoExpr<'a>> $trait<T> for Expr<'a> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

// One float type and one integer type, so that `(1.0 - x).log()` needs no annotation.
macro_rules! number_on_the_left {
    ($($trait:ident $method:ident),*) => {$(
        number_on_the_left!(f64: $trait $method);
        number_on_the_left!(i64: $trait $method);
    )*};
    ($number:ty: $trait:ident $method:ident) => {
        impl<'a> $trait<Expr<'a>> for $number {
            type Output = Expr<'a>;
            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.constant(self).$method(other)
            }
        }
    };
}
number_on_the_left!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.builder.apply(Opcode::Unary(Unary::Neg), &[self])
    }
}

impl Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.builder.apply(Opcode::Unary(Unary::Not), &[self])
    }
}

impl Real for Expr<'_> {
    fn splat(self, value: f64) -> Self {
        self.constant(value)
    }
    fn sqrt(self) -> Self {
        self.sqrt()
    }
    fn exp(self) -> Self {
        self.exp()
    }
    fn erf(self) -> Self {
        self.erf()
    }
    // Its own derivative stays finite where that of the formula would not.
    fn sigmoid(self) -> Self {
        self.sigmoid()
    }
}
