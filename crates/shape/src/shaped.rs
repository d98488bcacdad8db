//! Shapes on the tensors of any library.

use core::marker::PhantomData;
use core::ops::Deref;

use crate::{Mismatch, Shape, Sizes};

/// A tensor library. Implement it for a type of your own, which then stands for the library.
pub trait Library {
    /// The library's tensor.
    type Tensor;

    /// The size of each dimension.
    fn shape(tensor: &Self::Tensor) -> &[usize];
}

/// A tensor of the library `L`, with the shape `S`. An op is a function that bounds its shapes by a
/// [rule](crate::rules), and calls [`apply`](Self::apply) or [`apply_with`](Self::apply_with).
///
/// ```
/// use rushlight_shape::{Library, Mismatch, Shape, Shaped, rules::Transpose, shape};
///
/// struct Nd;
///
/// impl Library for Nd {
///     type Tensor = ndarray::ArrayD<f32>;
///
///     fn shape(array: &Self::Tensor) -> &[usize] {
///         array.shape()
///     }
/// }
///
/// fn mt<S>(x: &Shaped<Nd, S>) -> Result<Shaped<Nd, S::Output>, Mismatch>
/// where
///     S: Shape + Transpose<-2, -1>,
/// {
///     x.apply(|array| {
///         let mut array = array.clone();
///         array.swap_axes(S::RANK - 2, S::RANK - 1);
///         array
///     })
/// }
///
/// let x = Shaped::<Nd, shape![2, 3]>::new(ndarray::ArrayD::zeros(vec![2, 3]))?;
/// let _: Shaped<Nd, shape![3, 2]> = mt(&x)?;
/// # Ok::<(), Mismatch>(())
/// ```
#[repr(transparent)]
pub struct Shaped<L: Library, S>(L::Tensor, PhantomData<fn() -> S>);

impl<L: Library, S: Shape> Shaped<L, S> {
    /// Checks the rank, each fixed dimension, and that the uses of a name agree.
    pub fn new(tensor: L::Tensor) -> Result<Self, Mismatch> {
        Self::within(tensor, &mut Sizes::new())
    }

    /// As [`new`](Self::new), and the names must also agree with `sizes`, which learns the rest.
    pub fn within(tensor: L::Tensor, sizes: &mut Sizes) -> Result<Self, Mismatch> {
        sizes.bind::<S>(L::shape(&tensor))?;
        Ok(Self(tensor, PhantomData))
    }

    /// The tensor, without its type.
    pub fn into_inner(self) -> L::Tensor {
        self.0
    }

    /// Runs an op of the library, and checks that its result has the shape `O`.
    pub fn apply<O: Shape>(
        &self,
        op: impl FnOnce(&L::Tensor) -> L::Tensor,
    ) -> Result<Shaped<L, O>, Mismatch> {
        let mut sizes = Sizes::new();
        sizes.bind::<S>(L::shape(self))?;
        Shaped::within(op(self), &mut sizes)
    }

    /// As [`apply`](Self::apply), with a second operand, whose names must agree with the first's.
    pub fn apply_with<R: Shape, O: Shape>(
        &self,
        other: &Shaped<L, R>,
        op: impl FnOnce(&L::Tensor, &L::Tensor) -> L::Tensor,
    ) -> Result<Shaped<L, O>, Mismatch> {
        let mut sizes = Sizes::new();
        sizes.bind::<S>(L::shape(self))?;
        sizes.bind::<R>(L::shape(other))?;
        Shaped::within(op(self, other), &mut sizes)
    }
}

impl<L: Library, S> Deref for Shaped<L, S> {
    type Target = L::Tensor;

    fn deref(&self) -> &L::Tensor {
        &self.0
    }
}

impl<L: Library<Tensor: Clone>, S> Clone for Shaped<L, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<L: Library<Tensor: core::fmt::Debug>, S> core::fmt::Debug for Shaped<L, S> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        self.0.fmt(f)
    }
}

impl<L: Library, S> crate::HasShape for Shaped<L, S> {
    type Shape = S;
}
