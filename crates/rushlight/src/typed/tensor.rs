//! The typed tensor, the ways in and out, and the checks that are left for run time.

use core::fmt;
use core::marker::PhantomData;
use core::ops::Deref;

use super::rules::Forget;
use super::{FixedShape, HasShape, Mismatch, Shape, Sizes};
use crate::compile::{Argument, Flat, Reader};
use crate::context::op;
use crate::sealed::Sealed;
use crate::{Error, ErrorKind, Outputs, Result, Tensor};

/// A [`Tensor`] of the shape `S`, and nothing more.
///
/// It dereferences to the tensor, so it can be passed to untyped code as it is, and an op that has
/// no typed twin gives an untyped result. Positions and fixed sizes go between angle brackets:
/// `x.transpose::<1, 2>()`.
#[repr(transparent)]
#[must_use = "ops return a new tensor, and leave their input as it was"]
pub struct Typed<S>(pub(super) Tensor, PhantomData<fn() -> S>);

impl Tensor {
    /// This tensor as the shape `S`. It checks the rank, each fixed dimension, and that the uses of
    /// a name agree.
    #[track_caller]
    pub fn typed<S: Shape>(&self) -> Result<Typed<S>> {
        self.typed_with(&mut Sizes::new())
    }

    /// As [`typed`](Self::typed), and the names must also agree with `sizes`, which learns the
    /// rest.
    #[track_caller]
    pub fn typed_with<S: Shape>(&self, sizes: &mut Sizes) -> Result<Typed<S>> {
        op("typed", || Typed::checked(self.clone(), sizes))
    }
}

/// A tuple of tensors, which can become a tuple `T` of typed ones.
///
/// ```
/// # use rushlight::{prelude::*, typed::prelude::*};
/// dims!(Batch);
/// type Pair = (Typed<shape![Batch, 4]>, Typed<shape![Batch]>);
/// let pair: Result<Pair> = (Tensor::zeros([8, 4])?, Tensor::zeros([7])?).typed();
/// assert!(pair.unwrap_err().message().contains("Batch is both 8 and 7"));
/// # Ok::<(), rushlight::Error>(())
/// ```
pub trait Tensors<T>: Sealed {
    /// As [`Tensor::typed`], where a name has one size in all of them.
    #[track_caller]
    fn typed(&self) -> Result<T>;
}

macro_rules! tuples {
    ($(($($tensor:ident $shape:ident $at:tt),*))*) => {$(
        impl<$($tensor: AsRef<Tensor>, $shape: Shape),*> Tensors<($(Typed<$shape>,)*)>
            for ($($tensor,)*)
        {
            fn typed(&self) -> Result<($(Typed<$shape>,)*)> {
                let sizes = &mut Sizes::new();
                Ok(($(self.$at.as_ref().typed_with(sizes)?,)*))
            }
        }
    )*};
}
tuples!((A P 0, B Q 1) (A P 0, B Q 1, C R 2) (A P 0, B Q 1, C R 2, D S 3));
tuples!((A P 0, B Q 1, C R 2, D S 3, E T 4) (A P 0, B Q 1, C R 2, D S 3, E T 4, F U 5));

impl<S> Typed<S> {
    /// The tensor, without its type.
    pub fn into_tensor(self) -> Tensor {
        self.0
    }

    /// For a tensor whose shape a rule has proved.
    pub(super) fn proved(tensor: Tensor) -> Self {
        Self(tensor, PhantomData)
    }
}

impl<S: Shape> Typed<S> {
    /// The sizes of the names in this tensor's shape.
    pub fn dims(&self) -> Sizes {
        let mut sizes = Sizes::new();
        // Only a tensor that carries an error can fail this, and the next op reports that.
        let _ = self.bind(&mut sizes);
        sizes
    }

    /// The same tensor, with some dimensions made unknown. This needs no check.
    pub fn forget<To: Shape>(&self) -> Typed<To>
    where
        S: Forget<To>,
    {
        Typed::proved(self.0.clone())
    }

    /// Runs untyped code, and checks that the result has the shape `O`, with this tensor's sizes
    /// for the names that they share. Ops of your own are built on it.
    #[track_caller]
    pub fn apply<O: Shape>(&self, f: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Typed<O>> {
        f(&self.0)?.typed_with(&mut self.dims())
    }

    pub(super) fn checked(tensor: Tensor, sizes: &mut Sizes) -> Result<Self> {
        let typed = Self::proved(tensor);
        typed.bind(sizes)?;
        Ok(typed)
    }
}

macro_rules! constructors {
    ($($name:ident)*) => {
        impl<S: Shape> Typed<S> {$(
            #[doc = concat!("[`Tensor::", stringify!($name), "`], for a shape of fixed sizes.")]
            #[track_caller]
            pub fn $name() -> Result<Self>
            where
                S: FixedShape,
            {
                Tensor::$name(S::SIZES).map(Self::proved)
            }
        )*}
    };
}
constructors!(zeros ones rand randn);

/// An operand, which tells the sizes of its names.
pub trait Bind {
    fn bind(&self, sizes: &mut Sizes) -> Result<()>;
}

impl<S: Shape> Bind for Typed<S> {
    fn bind(&self, sizes: &mut Sizes) -> Result<()> {
        self.0.check()?;
        Ok(sizes.bind::<S>(self.0.shape())?)
    }
}

/// Runs an op of which the types cannot prove all. A name must have one size in the operands and
/// the result; otherwise a batch of 1 would broadcast against a batch of 8.
#[track_caller]
pub(super) fn run<O: Shape>(
    name: &'static str,
    operands: &[&dyn Bind],
    body: impl FnOnce() -> Result<Tensor>,
) -> Result<Typed<O>> {
    run_sized(name, operands, |_| body())
}

/// As [`run`], for an op that needs the sizes of the operands' names.
#[track_caller]
pub(super) fn run_sized<O: Shape>(
    name: &'static str,
    operands: &[&dyn Bind],
    body: impl FnOnce(&Sizes) -> Result<Tensor>,
) -> Result<Typed<O>> {
    op(name, || {
        let mut sizes = Sizes::new();
        for operand in operands.iter() {
            operand.bind(&mut sizes)?;
        }
        Typed::checked(body(&sizes)?, &mut sizes)
    })
}

impl From<Mismatch> for Error {
    fn from(mismatch: Mismatch) -> Self {
        Self::new(ErrorKind::Shape, mismatch)
    }
}

impl<S> HasShape for Typed<S> {
    type Shape = S;
}

impl<S> Deref for Typed<S> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl<S> AsRef<Tensor> for Typed<S> {
    fn as_ref(&self) -> &Tensor {
        &self.0
    }
}

impl<S> From<Typed<S>> for Tensor {
    fn from(typed: Typed<S>) -> Self {
        typed.0
    }
}

impl<S> Clone for Typed<S> {
    fn clone(&self) -> Self {
        Self::proved(self.0.clone())
    }
}

impl<S> fmt::Debug for Typed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl<S> fmt::Display for Typed<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

// A plan is replayed only on the shapes that it was traced with, so the checks made then still
// hold.
impl<S: 'static> Argument for Typed<S> {}

impl<S> Outputs for Typed<S> {
    fn take_apart(&self, flat: &mut Flat) {
        self.0.take_apart(flat);
    }

    fn rebuild(flat: &mut Reader) -> Self {
        Self::proved(Tensor::rebuild(flat))
    }
}
