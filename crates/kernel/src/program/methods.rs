//! An operator or a method of [`Expr`] for each opcode.

use core::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use super::{Binary, Expr, Function, IntoExpr, Opcode, Real, Unary};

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
