//! The signatures that can be compiled.

use alloc::vec::Vec;
use core::marker::PhantomData;

use super::flat::flatten_list;
use super::{Flat, Outputs};
use crate::{Gradients, Result, Tensor};

/// A closure or function that [`compile`](super::compile) takes: from up to six [`Argument`]s, or
/// one `&[Tensor]`, to a `Result` of [`Outputs`]. `Signature` is inferred.
///
/// To name a [`Compiled`](super::Compiled) in a field, box the closure. Its signature is written
/// without references or `Result`: `fn(Tensor, Tensor) -> Tensor`, for a slice
/// `fn(Vec<Tensor>) -> Tensor`, and with a number `fn(Tensor, ByValue<f64>) -> Tensor`.
#[diagnostic::on_unimplemented(
    message = "`compile` cannot take this function",
    label = "expected a function from tensors to a `Result` of tensors",
    note = "it must return a `Result`: end it with `Ok(..)`",
    note = "the type of each argument must be written out, as in `x: &Tensor` or `scale: f64`",
    note = "a struct that it takes or returns needs `#[derive(rushlight::Tensors)]`"
)]
pub trait Function<Signature> {
    /// What [`Compiled::call`](super::Compiled::call) takes.
    type Arguments<'a>;
    /// What it returns.
    type Output: Outputs;

    #[doc(hidden)]
    fn flatten(arguments: Self::Arguments<'_>) -> Flat;
    #[doc(hidden)]
    fn invoke(&self, arguments: Flat) -> Result<Self::Output>;
}

/// What a compiled function can take, by reference or by value: a tensor, typed or not,
/// [`Gradients`], a number, a tuple, array or option of [`Outputs`], or a struct that derives
/// [`Tensors`](crate::Tensors).
///
/// A number is part of the plan, as a shape is, so it suits a setting with a few values. Pass one
/// that changes on each call as `&Tensor::new(number)`.
#[diagnostic::on_unimplemented(
    message = "a compiled function cannot take `{Self}`",
    note = "it can take tensors, `Gradients`, numbers, and tuples, arrays and options of these",
    note = "for a struct of them, add `#[derive(rushlight::Tensors)]`"
)]
pub trait Argument: Outputs + 'static {}

impl Argument for Tensor {}
impl Argument for crate::ComplexTensor {}
impl Argument for Gradients {}
impl<T: Outputs + 'static> Argument for Option<T> {}
impl<T: Outputs + 'static, const N: usize> Argument for [T; N] {}

/// In the signature of a [`Function`], an argument that is not passed by reference.
#[derive(Debug)]
pub struct ByValue<T>(PhantomData<T>);

impl<F: Fn(&[Tensor]) -> Result<O>, O: Outputs> Function<fn(Vec<Tensor>) -> O> for F {
    type Arguments<'a> = &'a [Tensor];
    type Output = O;

    fn flatten(arguments: &[Tensor]) -> Flat {
        let mut flat = Flat::default();
        flatten_list(arguments, &mut flat);
        flat
    }

    fn invoke(&self, arguments: Flat) -> Result<O> {
        self(&arguments.build::<Vec<Tensor>>())
    }
}

/// Implements [`Function`] for the arguments so far, and for each way of passing each further one.
/// An argument is its name, its type, its place in the signature, and `&` if it is a reference.
macro_rules! functions {
    ([$(($name:ident, $type:ident, $signature:ty, $($reference:tt)?))*]) => {
        #[doc(hidden)]
        #[allow(unused_parens, unused_mut, unused_variables, reason = "there may be one argument, or none")]
        impl<F, O, $($type),*> Function<fn($($signature),*) -> O> for F
        where
            F: Fn($($($reference)? $type),*) -> Result<O>,
            O: Outputs,
            $($type: Argument),*
        {
            type Arguments<'a> = ($($($reference 'a)? $type),*);
            type Output = O;

            fn flatten(($($name),*): Self::Arguments<'_>) -> Flat {
                let mut flat = Flat::default();
                $($name.take_apart(&mut flat);)*
                flat
            }

            fn invoke(&self, arguments: Flat) -> Result<O> {
                let mut reader = arguments.reader();
                self($($($reference)? $type::rebuild(&mut reader)),*)
            }
        }
    };
    ([$($so_far:tt)*] $name:ident $type:ident $($further:ident)*) => {
        functions!([$($so_far)*]);
        functions!([$($so_far)* ($name, $type, $type, &)] $($further)*);
        functions!([$($so_far)* ($name, $type, ByValue<$type>,)] $($further)*);
    };
}
functions!([] a A b B c C d D e E g G);
