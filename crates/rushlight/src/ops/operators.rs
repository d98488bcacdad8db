//! `+ - * / % & | ^ !` on tensors, references and numbers. Like indexing a slice, they panic when misused,
//! with the message that `try_add` and its twins return.

use core::ops;

use super::binary::subtract;
use super::{Operand, Value, Yields, elementwise};
use crate::context::op;
use crate::{ErrorKind, Result, Tensor};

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
        )?
    )*};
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
