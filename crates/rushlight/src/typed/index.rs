//! Ops that take positions from another tensor, or whose result's size depends on the data.

use alloc::vec::Vec;

use super::elementwise::twin;
use super::rules::{Broadcast, Gather, GatherNd, IndexSelect, Lookup, Nonzero, OneHot, Scatter};
use super::tensor::run;
use super::{Constant, Dim, Dyn, Shape, Typed};
use crate::Result;
use crate::index::Index;

macro_rules! scatters {
    ($($name:ident)*) => {$(
        #[doc = twin!($name)]
        #[track_caller]
        pub fn $name<const I: isize, X: Shape, Source: Shape>(
            &self,
            index: &Typed<X>,
            source: &Typed<Source>,
        ) -> Result<Self>
        where
            S: Scatter<I, X, Source>,
        {
            run(stringify!($name), &[self, index, source], || self.0.$name(I, index, source))
        }
    )*};
}

impl<S: Shape> Typed<S> {
    #[doc = twin!(gather)]
    /// The index's shape is inferred: `x.gather::<1, _>(&index)`.
    #[track_caller]
    pub fn gather<const I: isize, X: Shape>(&self, index: &Typed<X>) -> Result<Typed<X>>
    where
        S: Gather<I, X>,
    {
        run("gather", &[self, index], || self.0.gather(I, index))
    }

    scatters!(scatter scatter_add);

    /// The positions of dimension `I` that `index` lists. Its dimensions, however many, take the
    /// place of that one.
    #[track_caller]
    pub fn index_select<const I: isize, X: Shape>(
        &self,
        index: &Typed<X>,
    ) -> Result<Typed<S::Output>>
    where
        S: IndexSelect<I, X>,
    {
        run("index_select", &[self, index], || {
            let picked = self.0.index_select(I, &index.0.flatten(0, -1)?)?;
            let at = self.axis(I)?;
            picked.reshape([&self.shape()[..at], index.shape(), &self.shape()[at + 1..]].concat())
        })
    }

    /// The elements, or slices, at the coordinates in the last dimension of `index`.
    #[track_caller]
    pub fn gather_nd<X: Shape>(&self, index: &Typed<X>) -> Result<Typed<S::Output>>
    where
        S: GatherNd<X>,
    {
        run("gather_nd", &[self, index], || {
            self.0.i(index.0.unbind(-1)?.into_iter().map(Index::Tensor).collect::<Vec<_>>())
        })
    }

    #[doc = twin!(embedding)]
    #[track_caller]
    pub fn embedding<Table: Shape>(
        &self,
        weight: &Typed<Table>,
        padding_idx: Option<isize>,
    ) -> Result<Typed<S::Output>>
    where
        S: Lookup<Table>,
    {
        run("embedding", &[self, weight], || self.0.embedding(weight, padding_idx))
    }

    #[doc = twin!(one_hot)]
    #[track_caller]
    pub fn one_hot<Classes: Constant>(&self) -> Result<Typed<S::Output>>
    where
        S: OneHot<Classes>,
    {
        run("one_hot", &[self], || self.0.one_hot(Classes::VALUE))
    }

    #[doc = twin!(nonzero)]
    #[track_caller]
    pub fn nonzero(&self) -> Result<Typed<S::Output>>
    where
        S: Nonzero,
    {
        self.0.nonzero().map(Typed::proved)
    }

    #[doc = twin!(masked_select)]
    #[track_caller]
    pub fn masked_select<M: Shape>(&self, mask: &Typed<M>) -> Result<Typed<(Dyn,)>>
    where
        S: Broadcast<M>,
    {
        run("masked_select", &[self, mask], || self.0.masked_select(mask))
    }
}

impl<D: Dim> Typed<(D,)> {
    #[doc = twin!(bincount)]
    #[track_caller]
    pub fn bincount(&self, minlength: usize) -> Result<Typed<(Dyn,)>> {
        self.0.bincount(minlength).map(Typed::proved)
    }
}
