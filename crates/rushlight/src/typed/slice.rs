//! Ops that change the size of one dimension.

use alloc::vec::Vec;

use super::elementwise::twin;
use super::rules::{Chunk, Narrow, Pad, Select, Split, TopK, Unfold};
use super::tensor::{run, run_sized};
use super::view::resolved;
use super::{Dim, Dyn, Fixed, FixedShape, Shape, Sizes, Typed};
use crate::context::op;
use crate::error::ensure;
use crate::nn::PadMode;
use crate::sealed::Sealed;
use crate::{Result, Size, Tensor};

/// A tuple of shapes, as [`Typed::split`] gives.
pub trait Parts: Sealed {
    /// A typed tensor for each.
    type Typed;

    #[doc(hidden)]
    fn checked(parts: &[Tensor], sizes: &mut Sizes) -> Result<Self::Typed>;
}

macro_rules! parts {
    () => {};
    ($first:ident $($shape:ident)*) => {
        impl<$first: Shape, $($shape: Shape),*> Parts for ($first, $($shape),*) {
            type Typed = (Typed<$first>, $(Typed<$shape>),*);

            fn checked(parts: &[Tensor], sizes: &mut Sizes) -> Result<Self::Typed> {
                let mut parts = parts.iter().cloned();
                let mut next = || parts.next().expect("a part for each size");
                Ok((Typed::checked(next(), sizes)?, $(Typed::<$shape>::checked(next(), sizes)?),*))
            }
        }
        parts!($($shape)*);
    };
}
parts!(A B C D E F G H I J K L);

macro_rules! top {
    ($($name:ident)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        #[allow(clippy::type_complexity, reason = "an alias would hide that it is a pair")]
        pub fn $name<const K: usize, const I: isize>(
            &self,
        ) -> Result<(Typed<S::Output>, Typed<S::Output>)>
        where
            S: TopK<Fixed<K>, I>,
        {
            let (values, positions) = self.0.$name(K, I)?;
            Ok((Typed::proved(values), Typed::proved(positions)))
        }
    )*};
}

impl<S: Shape> Typed<S> {
    /// `LEN` positions of dimension `I`, from `START`.
    #[track_caller]
    pub fn narrow<const I: isize, const START: usize, const LEN: usize>(
        &self,
    ) -> Result<Typed<S::Output>>
    where
        S: Narrow<I, Fixed<START>, Fixed<LEN>>,
    {
        self.0.narrow(I, START, LEN).map(Typed::proved)
    }

    /// As [`narrow`](Self::narrow), from a run-time `start`. `Len` is fixed, or computed from this
    /// tensor's names.
    #[track_caller]
    pub fn narrow_at<const I: isize, Len: Dim>(&self, start: impl Size) -> Result<Typed<S::Output>>
    where
        S: Narrow<I, Dyn, Len>,
    {
        run_sized("narrow", &[self], |sizes| {
            self.0.narrow(I, start, resolved::<(Len,)>(sizes, 0)?[0] as usize)
        })
    }

    /// As [`narrow`](Self::narrow), with a run-time `start` and `len`, which `Len` names.
    #[track_caller]
    pub fn narrow_as<const I: isize, Len: Dim>(
        &self,
        start: impl Size,
        len: usize,
    ) -> Result<Typed<S::Output>>
    where
        S: Narrow<I, Dyn, Len>,
    {
        run("narrow", &[self], || self.0.narrow(I, start, len))
    }

    #[doc = twin!(select)]
    #[track_caller]
    pub fn select<const I: isize>(&self, index: impl Size) -> Result<Typed<S::Output>>
    where
        S: Select<I>,
    {
        self.0.select(I, index).map(Typed::proved)
    }

    #[doc = twin!(unbind)]
    #[track_caller]
    pub fn unbind<const I: isize>(&self) -> Result<Vec<Typed<S::Output>>>
    where
        S: Select<I>,
    {
        Ok(self.0.unbind(I)?.into_iter().map(Typed::proved).collect())
    }

    /// Cuts dimension `I` into a tuple of parts: `x.split::<-1, shape![64, 16, 16]>()`. One size
    /// that is left open takes the rest.
    #[doc(alias = "split_with_sizes")]
    #[track_caller]
    pub fn split<const I: isize, Lens: Shape>(&self) -> Result<<S::Output as Parts>::Typed>
    where
        S: Split<I, Lens, Output: Parts>,
    {
        op("split", || {
            let mut sizes = self.dims();
            let lens = resolved::<Lens>(&sizes, 1)?;
            let given = || lens.iter().map(|&len| usize::try_from(len).ok());
            let rest = given().flatten().fold(self.size(I)?, usize::saturating_sub);
            let lens: Vec<_> = given().map(|len| len.unwrap_or(rest)).collect();
            S::Output::checked(&self.0.split_with_sizes(&lens, I)?, &mut sizes)
        })
    }

    /// Cuts dimension `I` into `N` parts. Unlike [`Tensor::chunk`], they must be equal.
    #[track_caller]
    pub fn chunk<const N: usize, const I: isize>(&self) -> Result<[Typed<S::Output>; N]>
    where
        S: Chunk<Fixed<N>, I>,
    {
        op("chunk", || {
            let size = self.size(I)?;
            ensure!(size % N == 0, Shape, "cannot cut a size of {size} into {N} equal parts");
            let parts = self.0.split_with_sizes(&[size / N; N], I)?;
            Ok(core::array::from_fn(|at| Typed::proved(parts[at].clone())))
        })
    }

    top!(topk bottomk);

    /// Adds zeros, from the last dimension: `x.pad::<shape![left, right, top, bottom]>()`.
    #[track_caller]
    pub fn pad<Amounts: FixedShape>(&self) -> Result<Typed<S::Output>>
    where
        S: Pad<Amounts>,
    {
        self.0.pad(Amounts::SIZES).map(Typed::proved)
    }

    #[doc = twin!(pad_with)]
    #[track_caller]
    pub fn pad_with<Amounts: FixedShape>(&self, mode: PadMode) -> Result<Typed<S::Output>>
    where
        S: Pad<Amounts>,
    {
        self.0.pad_with(Amounts::SIZES, mode).map(Typed::proved)
    }

    #[doc = twin!(unfold)]
    #[track_caller]
    pub fn unfold<const I: isize, const SIZE: usize, const STEP: usize>(
        &self,
    ) -> Result<Typed<S::Output>>
    where
        S: Unfold<I, Fixed<SIZE>, Fixed<STEP>>,
    {
        self.0.unfold(I, SIZE, STEP).map(Typed::proved)
    }
}
