//! Ops on several tensors.

use alloc::string::String;
use alloc::vec::Vec;

use super::rules::{Cat, Einsum, Resize, Stack, Unsqueeze};
use super::tensor::{Bind, run};
use super::{Dim, Shape, Typed};
use crate::{Result, Tensor};

/// A tuple of up to eight typed tensors, or references to them.
///
/// ```
/// # use rushlight::{prelude::*, typed::prelude::*};
/// let (a, b) = (Typed::<shape![2, 3]>::ones()?, Typed::<shape![2, 5]>::ones()?);
/// assert_shape!((&a, &b).cat::<1>()?, [2, 8]);
/// dims!(I, J, K);
/// assert_shape!((&a, &b).einsum::<(shape![I, J], shape![I, K]), shape![J, K]>()?, [3, 5]);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub trait Operands: Listed {
    /// A tuple of their shapes.
    type Shapes;

    /// Joins them along dimension `I`, in which alone their shapes may differ.
    #[track_caller]
    fn cat<const I: isize>(&self) -> Result<Typed<<Self::Shapes as Cat<I>>::Output>>
    where
        Self::Shapes: Cat<I>,
    {
        let (operands, tensors) = self.listed();
        run("cat", &operands, || Tensor::cat(&tensors, I))
    }

    /// Joins them along a new dimension `I`.
    #[track_caller]
    fn stack<const I: isize>(&self) -> Result<Typed<<Self::Shapes as Stack<I>>::Output>>
    where
        Self::Shapes: Stack<I>,
    {
        let (operands, tensors) = self.listed();
        run("stack", &operands, || Tensor::stack(&tensors, I))
    }

    /// [`Tensor::einsum`], with names for letters: a tuple of shapes for the operands, and one for
    /// the result. The names are only labels, and need not be those of the dimensions.
    #[track_caller]
    fn einsum<Inputs: Labels, Output: Shape>(
        &self,
    ) -> Result<Typed<<Self::Shapes as Einsum<Inputs, Output>>::Output>>
    where
        Self::Shapes: Einsum<Inputs, Output>,
    {
        let (operands, tensors) = self.listed();
        run("einsum", &operands, || Tensor::einsum(&Inputs::equation::<Output>(), &tensors))
    }
}

pub trait Listed {
    fn listed(&self) -> (Vec<&dyn Bind>, Vec<&Tensor>);
}

/// A tuple of shapes.
pub trait Labels {
    fn equation<Output: Shape>() -> String;
}

/// A letter for each dimension of `S`, by its place among those `seen`.
fn letters<S: Shape>(seen: &mut Vec<&'static rushlight_shape::__private::Form>) -> String {
    let letter = |form| {
        let at = seen.iter().position(|known| *known == form).unwrap_or_else(|| {
            seen.push(form);
            seen.len() - 1
        });
        // Past the last letter, `einsum` refuses the equation.
        ('a'..='z').chain('A'..='Z').nth(at).unwrap_or('?')
    };
    S::FORMS.iter().map(letter).collect()
}

macro_rules! tuples {
    () => {};
    ($first:ident $($item:ident)*) => {
        tuples!(@each $first $($item)*);
        tuples!($($item)*);
    };
    (@each $($item:ident)*) => {
        impl<$($item: super::Operand + AsRef<Tensor>),*> Operands for ($($item,)*) {
            type Shapes = ($($item::Shape,)*);
        }

        impl<$($item: Bind + AsRef<Tensor>),*> Listed for ($($item,)*) {
            #[allow(non_snake_case, reason = "each value is named as its type")]
            fn listed(&self) -> (Vec<&dyn Bind>, Vec<&Tensor>) {
                let ($($item,)*) = self;
                (alloc::vec![$($item),*], alloc::vec![$($item.as_ref()),*])
            }
        }

        impl<$($item: Shape),*> Labels for ($($item,)*) {
            fn equation<Output: Shape>() -> String {
                let seen = &mut Vec::new();
                [$(letters::<$item>(seen)),*].join(",") + "->" + &letters::<Output>(seen)
            }
        }
    };
}
tuples!(A B C D E F G H);

impl<S: Shape> Typed<S> {
    /// Joins any number of tensors along dimension `I`, whose new size `Total` names.
    #[track_caller]
    pub fn cat_all<const I: isize, Total: Dim>(tensors: &[Self]) -> Result<Typed<S::Output>>
    where
        S: Resize<I, Total>,
    {
        run("cat", &each(tensors), || Tensor::cat(tensors, I))
    }

    /// Joins any number of tensors along a new dimension `I`, whose size `Count` names.
    #[track_caller]
    pub fn stack_all<const I: isize, Count: Dim>(
        tensors: &[Self],
    ) -> Result<Typed<<S::Output as Resize<I, Count>>::Output>>
    where
        S: Unsqueeze<I, Output: Resize<I, Count>>,
    {
        run("stack", &each(tensors), || Tensor::stack(tensors, I))
    }
}

fn each<S: Shape>(tensors: &[Typed<S>]) -> Vec<&dyn Bind> {
    tensors.iter().map(|tensor| tensor as _).collect()
}
