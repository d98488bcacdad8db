//! Ops that rearrange dimensions.

use super::elementwise::twin;
use super::rules::{Expand, Flatten, Permute, Repeat, Reshape, Squeeze, Transpose};
use super::rules::{Unflatten, Unsqueeze};
use super::tensor::{Bind, run, run_sized};
use super::{Axes, FixedShape, Shape, Sizes, Typed, describe};
use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::Signed;
use crate::{Result, Size, Tensor};

/// The sizes of `S`, with -1 for up to `open` of them that `sizes` does not settle.
pub(super) fn resolved<S: Shape>(sizes: &Sizes, open: usize) -> Result<Signed> {
    let resolved: Signed =
        sizes.resolve::<S>()?.map(|size| size.map_or(-1, Size::signed)).collect();
    ensure!(
        resolved.iter().filter(|&&size| size < 0).count() <= open,
        Shape,
        "the sizes of {} are only known to be {resolved:?}: give those of its names",
        describe::<S>()
    );
    Ok(resolved)
}

impl<S: Shape> Typed<S> {
    /// The same elements under the shape `To`. Its names have this tensor's sizes, and one size
    /// that they leave open is worked out.
    #[doc(alias = "view")]
    #[track_caller]
    pub fn reshape<To: Shape>(&self) -> Result<Typed<To>>
    where
        S: Reshape<To>,
    {
        self.reshape_with(&Sizes::new())
    }

    /// As [`reshape`](Self::reshape), with the sizes of further names, such as another tensor's
    /// [`dims`](Self::dims).
    #[track_caller]
    pub fn reshape_with<To: Shape>(&self, sizes: &Sizes) -> Result<Typed<To>>
    where
        S: Reshape<To>,
    {
        self.given("reshape", sizes, |sizes| self.0.reshape(&resolved::<To>(sizes, 1)?[..]))
    }

    /// Repeats dimensions of size 1, and adds leading ones. A `_` leaves a size as it is.
    #[track_caller]
    pub fn expand<To: Shape>(&self) -> Result<Typed<To>>
    where
        S: Expand<To>,
    {
        self.expand_with(&Sizes::new())
    }

    /// As [`expand`](Self::expand), with the sizes of further names.
    #[track_caller]
    pub fn expand_with<To: Shape>(&self, sizes: &Sizes) -> Result<Typed<To>>
    where
        S: Expand<To>,
    {
        self.given("expand", sizes, |sizes| self.0.expand(&resolved::<To>(sizes, To::UNKNOWN)?[..]))
    }

    #[doc = twin!(expand_as)]
    #[track_caller]
    pub fn expand_as<To: Shape>(&self, other: &Typed<To>) -> Result<Typed<To>>
    where
        S: Expand<To>,
    {
        run("expand_as", &[self, other], || self.0.expand_as(other))
    }

    /// Merges dimensions `A` to `B`, both included.
    #[track_caller]
    pub fn flatten<const A: isize, const B: isize>(&self) -> Result<Typed<S::Output>>
    where
        S: Flatten<A, B>,
    {
        self.0.flatten(A, B).map(Typed::proved)
    }

    /// Splits dimension `I` into `Parts`, of which one size may be left open.
    #[track_caller]
    pub fn unflatten<const I: isize, Parts: Shape>(&self) -> Result<Typed<S::Output>>
    where
        S: Unflatten<I, Parts>,
    {
        run_sized("unflatten", &[self], |sizes| {
            self.0.unflatten(I, &resolved::<Parts>(sizes, 1)?[..])
        })
    }

    /// Drops dimension `I`. Unlike [`Tensor::squeeze`], it is an error if that is not 1.
    #[track_caller]
    pub fn squeeze<const I: isize>(&self) -> Result<Typed<S::Output>>
    where
        S: Squeeze<I>,
    {
        op("squeeze", || {
            let shape = self.shape();
            ensure!(self.size(I)? == 1, Shape, "dimension {I} of {shape:?} is not 1");
            self.0.squeeze(I).map(Typed::proved)
        })
    }

    #[doc = twin!(unsqueeze)]
    #[track_caller]
    pub fn unsqueeze<const I: isize>(&self) -> Result<Typed<S::Output>>
    where
        S: Unsqueeze<I>,
    {
        self.0.unsqueeze(I).map(Typed::proved)
    }

    #[doc = twin!(transpose)]
    #[track_caller]
    pub fn transpose<const A: isize, const B: isize>(&self) -> Result<Typed<S::Output>>
    where
        S: Transpose<A, B>,
    {
        self.0.transpose(A, B).map(Typed::proved)
    }

    #[doc = twin!(mt)]
    #[track_caller]
    pub fn mt(&self) -> Result<Typed<S::Output>>
    where
        S: Transpose<-2, -1>,
    {
        self.0.mt().map(Typed::proved)
    }

    /// Reorders the dimensions: `x.permute::<axes![0, 2, 1]>()`.
    #[track_caller]
    pub fn permute<Order: Axes>(&self) -> Result<Typed<S::Output>>
    where
        S: Permute<Order>,
    {
        self.0.permute(Order::LIST).map(Typed::proved)
    }

    #[doc = twin!(repeat)]
    #[track_caller]
    pub fn repeat<Counts: FixedShape>(&self) -> Result<Typed<S::Output>>
    where
        S: Repeat<Counts>,
    {
        self.0.repeat(Counts::SIZES).map(Typed::proved)
    }

    /// Runs an op that takes sizes from its caller as well as from this tensor.
    #[track_caller]
    fn given<O: Shape>(
        &self,
        name: &'static str,
        sizes: &Sizes,
        body: impl FnOnce(&Sizes) -> Result<Tensor>,
    ) -> Result<Typed<O>> {
        op(name, || {
            let mut sizes = sizes.clone();
            self.bind(&mut sizes)?;
            Typed::checked(body(&sizes)?, &mut sizes)
        })
    }
}
