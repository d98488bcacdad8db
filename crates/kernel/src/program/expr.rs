//! The value that a map's closure computes with. It stands for one element, and each operation
//! on it records an instruction.
//!
//! Each opcode has an operator or a method of its own name, such as `a * b`, `x.exp()` and
//! `a.lt(b)`. Each is one call of [`Builder::apply`], so they are listed apart.

use super::builder::Exprs;
use super::{Binary, Builder, Function, Opcode};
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
    /// This as a value of the same program as `other`. A number gets at least its precision.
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

impl<'a> Expr<'a> {
    /// `then` where this is true, and `otherwise` elsewhere. Both are computed, but the one not
    /// chosen has no effect on the gradient, even if it is NaN.
    pub fn select(self, then: impl IntoExpr<'a>, otherwise: impl IntoExpr<'a>) -> Self {
        // A plain number takes its precision from the other branch.
        let then = then.beside(otherwise.beside(self));
        let otherwise = otherwise.beside(then);
        self.builder.apply(Opcode::Select, &[self, then, otherwise])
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

    /// `op` of this and `other`.
    #[doc(hidden)]
    pub fn binary(self, op: Binary, other: impl IntoExpr<'a>) -> Self {
        self.builder.apply(Opcode::Binary(op), &[self, other.beside(self)])
    }

    /// Calls a function with this as its first argument.
    #[doc(hidden)]
    pub fn call(self, function: Function, rest: &[Self]) -> Self {
        assert_eq!(1 + rest.len(), function.arity(), "the arguments of {function:?}");
        let args: Exprs = [self].into_iter().chain(rest.iter().copied()).collect();
        self.builder.apply(Opcode::Call(function), &args)
    }
}
