//! The signatures that can be compiled: how arguments and results become flat lists of tensors.

use alloc::vec::Vec;

use crate::tensor::Tensors;
use crate::{Result, Tensor};

/// A function's arguments or results, taken out of their tuples and lists.
#[derive(Default)]
pub struct Flat {
    pub tensors: Tensors,
    /// The length of each list.
    pub(super) lengths: Vec<usize>,
}

impl Flat {
    /// Ready to be popped in order.
    pub(super) fn reversed(mut self) -> Self {
        self.tensors.reverse();
        self.lengths.reverse();
        self
    }
}

impl<'a> FromIterator<&'a Tensor> for Flat {
    fn from_iter<I: IntoIterator<Item = &'a Tensor>>(tensors: I) -> Self {
        Self { tensors: tensors.into_iter().cloned().collect(), lengths: Vec::new() }
    }
}

/// A closure or function that [`compile`](super::compile) takes: from up to six `&Tensor`s,
/// typed or not, or one `&[Tensor]`, to a `Result` of [`Outputs`]. `Signature` is inferred.
///
/// To name a [`Compiled`](super::Compiled) in a field, box the closure. Its signature is written
/// without references or `Result`: `fn(Tensor, Tensor) -> Tensor`, or for a slice
/// `fn(Vec<Tensor>) -> Tensor`.
#[diagnostic::on_unimplemented(
    message = "`compile` cannot take this function",
    label = "expected a function from `&Tensor`s to a `Result` of tensors",
    note = "it must return a `Result`: end it with `Ok(..)`",
    note = "each argument must be written as `x: &Tensor`; pass a number such as an `f64` as `&Tensor::new(number)`",
    note = "it cannot return `Gradients`: call `optimizer.step` inside it, or return the tensors that `gradients.of(..)` gives"
)]
pub trait Function<Signature> {
    /// What [`Compiled::call`](super::Compiled::call) takes.
    type Arguments<'a>;
    /// What it returns.
    type Output: Outputs;

    #[doc(hidden)]
    fn flatten(arguments: Self::Arguments<'_>) -> Flat;
    #[doc(hidden)]
    fn invoke(&self, arguments: &[Tensor]) -> Result<Self::Output>;
}

impl<F: Fn(&[Tensor]) -> Result<O>, O: Outputs> Function<fn(Vec<Tensor>) -> O> for F {
    type Arguments<'a> = &'a [Tensor];
    type Output = O;

    fn flatten(arguments: &[Tensor]) -> Flat {
        arguments.iter().collect()
    }

    fn invoke(&self, arguments: &[Tensor]) -> Result<O> {
        self(arguments)
    }
}

/// A tensor, typed or not.
#[diagnostic::on_unimplemented(
    message = "a compiled function cannot take `&{Self}`",
    note = "each argument must be a `&Tensor`; pass a number such as an `f64` as `&Tensor::new(number)`"
)]
pub trait Argument: AsRef<Tensor> + 'static {
    /// From the tensor that an argument of this type was, or one of the same shape.
    fn from_flat(tensor: &Tensor) -> Self;
}

impl Argument for Tensor {
    fn from_flat(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

macro_rules! functions {
    ($(($($name:ident: $tensor:ident),*))*) => {$(
        #[allow(unused_parens, reason = "one argument needs no tuple")]
        impl<$($tensor: Argument,)* F, O: Outputs> Function<fn($($tensor),*) -> O> for F
        where
            F: Fn($(&$tensor),*) -> Result<O>,
        {
            type Arguments<'a> = ($(&'a $tensor),*);
            type Output = O;

            fn flatten(($($name),*): Self::Arguments<'_>) -> Flat {
                [$($name.as_ref()),*].into_iter().collect()
            }

            fn invoke(&self, arguments: &[Tensor]) -> Result<O> {
                let [$($name),*] = arguments else { unreachable!("these were flattened above") };
                self($(&<$tensor as Argument>::from_flat($name)),*)
            }
        }
    )*};
}
functions! {
    ()
    (a: A)
    (a: A, b: B)
    (a: A, b: B, c: C)
    (a: A, b: B, c: C, d: D)
    (a: A, b: B, c: C, d: D, e: E)
    (a: A, b: B, c: C, d: D, e: E, f: G)
}

/// What a compiled function can return: a tensor, `()`, or tuples, arrays, vectors and options
/// of these.
#[diagnostic::on_unimplemented(
    message = "a compiled function cannot return `{Self}`",
    note = "it can return a tensor, `()`, or tuples, arrays, vectors and options of these",
    note = "for `Gradients`, call `optimizer.step` inside it, or return the tensors that `gradients.of(..)` gives"
)]
pub trait Outputs: Sized {
    #[doc(hidden)]
    fn push_onto(self, flat: &mut Flat);
    #[doc(hidden)]
    fn pop_from(flat: &mut Flat) -> Self;
}

impl Outputs for Tensor {
    fn push_onto(self, flat: &mut Flat) {
        flat.tensors.push(self);
    }

    fn pop_from(flat: &mut Flat) -> Self {
        flat.tensors.pop().expect("as many tensors as were flattened")
    }
}

impl<T: Outputs> Outputs for Vec<T> {
    fn push_onto(self, flat: &mut Flat) {
        flat.lengths.push(self.len());
        self.into_iter().for_each(|item| item.push_onto(flat));
    }

    fn pop_from(flat: &mut Flat) -> Self {
        let len = flat.lengths.pop().expect("as many lists as were flattened");
        (0..len).map(|_| T::pop_from(flat)).collect()
    }
}

impl<T: Outputs> Outputs for Option<T> {
    fn push_onto(self, flat: &mut Flat) {
        Vec::from_iter(self).push_onto(flat);
    }

    fn pop_from(flat: &mut Flat) -> Self {
        Vec::pop_from(flat).pop()
    }
}

impl<T: Outputs, const N: usize> Outputs for [T; N] {
    fn push_onto(self, flat: &mut Flat) {
        self.into_iter().for_each(|item| item.push_onto(flat));
    }

    fn pop_from(flat: &mut Flat) -> Self {
        core::array::from_fn(|_| T::pop_from(flat))
    }
}

impl Outputs for () {
    fn push_onto(self, _: &mut Flat) {}
    fn pop_from(_: &mut Flat) {}
}

macro_rules! tuples {
    ($(($($item:ident $at:tt),*))*) => {$(
        impl<$($item: Outputs),*> Outputs for ($($item,)*) {
            fn push_onto(self, flat: &mut Flat) {
                $(self.$at.push_onto(flat);)*
            }

            fn pop_from(flat: &mut Flat) -> Self {
                ($($item::pop_from(flat),)*)
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
tuples!((A 0, B 1, C 2, D 3, E 4, F 5));
