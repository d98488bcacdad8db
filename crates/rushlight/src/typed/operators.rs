//! `+ - * / % & | ^ !` on typed tensors. They panic on what the types cannot prove.

use core::ops;

use super::rules::{Broadcast, Expand};
use super::tensor::run;
use super::{Operand, Shape, Typed};
use crate::ops::{LeftOfTensor, mistake, or_panic};

macro_rules! operators {
    ($(
        $trait:ident $method:ident, $assign:ident $assign_method:ident, $try:ident $(, $number:ty)*;
    )*) => {$(
        impl<S: Shape + Broadcast<R::Shape>, R: Operand> ops::$trait<R> for &Typed<S> {
            type Output = Typed<S::Output>;
            #[track_caller]
            fn $method(self, other: R) -> Self::Output {
                let body = || self.0.$try(other.value());
                let result = run(stringify!($method), &[self, &other], body);
                Typed::proved(or_panic(self, other.value(), result.map(Self::Output::into_tensor)))
            }
        }

        impl<S: Shape + Broadcast<R::Shape>, R: Operand> ops::$trait<R> for Typed<S> {
            type Output = Typed<S::Output>;
            #[track_caller]
            fn $method(self, other: R) -> Self::Output {
                ops::$trait::$method(&self, other)
            }
        }

        impl<S: Shape, R: Operand<Shape: Expand<S>>> ops::$assign<R> for Typed<S> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                let body = || self.0.$try(other.value());
                let result = run(stringify!($method), &[self, &other], body);
                self.0 = or_panic(self, other.value(), result.map(Self::into_tensor));
            }
        }

        $(
            operators!(@left $number, Typed<S>, $trait $method);
            operators!(@left $number, &Typed<S>, $trait $method);
        )*
    )*};
    (@left $number:ty, $typed:ty, $trait:ident $method:ident) => {
        impl<S> ops::$trait<$typed> for $number {
            type Output = Typed<S>;
            #[track_caller]
            fn $method(self, other: $typed) -> Typed<S> {
                Typed::proved(ops::$trait::$method(self, &other.0))
            }
        }
    };
}

operators! {
    Add add, AddAssign add_assign, try_add, f64, i64;
    Sub sub, SubAssign sub_assign, try_sub, f64, i64;
    Mul mul, MulAssign mul_assign, try_mul, f64, i64;
    Div div, DivAssign div_assign, try_div, f64, i64;
    Rem rem, RemAssign rem_assign, remainder;
    BitAnd bitand, BitAndAssign bitand_assign, bitwise_and;
    BitOr bitor, BitOrAssign bitor_assign, bitwise_or;
    BitXor bitxor, BitXorAssign bitxor_assign, bitwise_xor;
}

macro_rules! prefixes {
    ($($trait:ident $method:ident for $typed:ty;)*) => {$(
        impl<S> ops::$trait for $typed {
            type Output = Typed<S>;
            #[track_caller]
            fn $method(self) -> Typed<S> {
                Typed::proved(ops::$trait::$method(&self.0))
            }
        }
    )*};
}

prefixes! {
    Neg neg for Typed<S>;
    Neg neg for &Typed<S>;
    Not not for Typed<S>;
    Not not for &Typed<S>;
}

macro_rules! mistakes {
    ($($trait:ident $method:ident),*) => {$(
        mistake!([S] $trait $method, Typed<S>);
        mistake!([S] $trait $method, &Typed<S>);
    )*};
}
mistakes!(Add add, Sub sub, Mul mul, Div div);
