//! `+ - * / % & | ^ !` on tensors, references and numbers. Like indexing a slice, they panic when misused,
//! with the message that `try_add` and its twins return.

use core::ops;

use super::binary::subtract;
use super::{Operand, Value, Yields, elementwise};
use crate::context::op;
use crate::{ErrorKind, Result, Tensor, Variable};

/// Nothing implements these. An operator that needs one is there only to have the compiler say
/// what to write, and is ruled out too early to disturb the inference of `1.0 - &x`.
pub(crate) mod mistakes {
    // The lifetime keeps a bound that can never hold from being an error where it is written.
    #[diagnostic::on_unimplemented(
        message = "a number to the left of a tensor must be `f64` or `i64`, not `{Self}`",
        note = "convert it with `as f64` or `as i64`, or put it on the right, as in `&x * scale`"
    )]
    pub trait LeftOfTensor<'a> {}

    #[diagnostic::on_unimplemented(
        message = "a `Variable` is not a tensor",
        note = "read it with `get`, as in `weight.get() * &x`"
    )]
    pub trait RightOfVariable {}
}

/// An operator that cannot be called.
macro_rules! mistake {
    ([$($generics:tt)*] $left:ty, $trait:ident $method:ident, $right:ty where $($bound:tt)*) => {
        #[doc(hidden)]
        impl<$($generics)*> core::ops::$trait<$right> for $left where $($bound)* {
            type Output = $crate::Tensor;
            fn $method(self, _: $right) -> Self::Output {
                unreachable!("nothing meets the bound")
            }
        }
    };
    // For each kind of number that cannot stand to the left of `$right`.
    ($generics:tt $trait:ident $method:ident, $right:ty) => {
        mistake!($generics f32, $trait $method, $right where for<'a> f32: LeftOfTensor<'a>);
        mistake!($generics i32, $trait $method, $right where for<'a> i32: LeftOfTensor<'a>);
        mistake!($generics usize, $trait $method, $right where for<'a> usize: LeftOfTensor<'a>);
    };
}
#[cfg(feature = "typed")]
pub(crate) use mistake;
use mistakes::{LeftOfTensor, RightOfVariable};

/// Running out of memory is no misuse, so that error rides on the result, as does one that
/// already rode on the operands.
#[track_caller]
pub(crate) fn or_panic(like: &Tensor, other: Value, result: Result<Tensor>) -> Tensor {
    let inherited =
        || like.check().is_err() || matches!(other, Value::Tensor(t) if t.check().is_err());
    match result {
        Err(error) if error.kind() != ErrorKind::OutOfMemory && !inherited() => panic!("{error}"),
        result => like.or_failed(result),
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident, $assign:ident $assign_method:ident, $try:ident $(, $reversed:expr)?;)*) => {$(
        impl<T: Operand> ops::$trait<T> for &Tensor {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                let other = other.value();
                or_panic(self, other, self.$try(other))
            }
        }

        impl<T: Operand> ops::$trait<T> for Tensor {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                ops::$trait::$method(&self, other)
            }
        }

        impl<T: Operand> ops::$assign<T> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(&*self, other);
            }
        }

        // One float type and one integer type, so that `(1.0 - &x).log()` needs no annotation.
        $(
            operators!(@left f64, $trait $method, $reversed);
            operators!(@left i64, $trait $method, $reversed);
            operators!(@mistakes $trait $method, $reversed);
        )?
    )*};
    (@mistakes $trait:ident $method:ident, $reversed:expr) => {
        mistake!([] $trait $method, Tensor);
        mistake!([] $trait $method, &Tensor);
        mistake!([T] Variable, $trait $method, T where T: RightOfVariable);
        mistake!([T] &Variable, $trait $method, T where T: RightOfVariable);
    };
    (@left $number:ty, $trait:ident $method:ident, $reversed:expr) => {
        impl ops::$trait<&Tensor> for $number {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: &Tensor) -> Tensor {
                let reversed: fn(Value, Value) -> Result<Tensor> = $reversed;
                let result = op(stringify!($method), || reversed(self.value(), other.value()));
                or_panic(other, self.value(), result)
            }
        }

        impl ops::$trait<Tensor> for $number {
            type Output = Tensor;
            #[track_caller]
            fn $method(self, other: Tensor) -> Tensor {
                ops::$trait::$method(self, &other)
            }
        }
    };
}

operators! {
    Add add, AddAssign add_assign, try_add, |a, b| elementwise([a, b], Yields::Promoted, |[a, b]| a + b);
    Sub sub, SubAssign sub_assign, try_sub, subtract;
    Mul mul, MulAssign mul_assign, try_mul, |a, b| elementwise([a, b], Yields::Promoted, |[a, b]| a * b);
    Div div, DivAssign div_assign, try_div, |a, b| elementwise([a, b], Yields::Float, |[a, b]| a / b);
    Rem rem, RemAssign rem_assign, remainder;
    BitAnd bitand, BitAndAssign bitand_assign, bitwise_and;
    BitOr bitor, BitOrAssign bitor_assign, bitwise_or;
    BitXor bitxor, BitXorAssign bitxor_assign, bitwise_xor;
}

macro_rules! prefixes {
    ($($trait:ident $method:ident for $operand:ty, $op:ident;)*) => {$(
        impl ops::$trait for $operand {
            type Output = Tensor;
            #[track_caller]
            fn $method(self) -> Tensor {
                Tensor::$op(self.as_ref())
            }
        }
    )*};
}

prefixes! {
    Neg neg for Tensor, neg;
    Neg neg for &Tensor, neg;
    Not not for Tensor, bitwise_not;
    Not not for &Tensor, bitwise_not;
}
