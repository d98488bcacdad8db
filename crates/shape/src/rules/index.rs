//! Rules for ops that take positions from another tensor.

use super::parts::*;
use crate::algebra::numeral::Numeral;

rule! {
    /// `gather` along dimension `I`, whose result has the shape of the index.
    Gather[const I: isize, Index]
    "gather: an index of `{Index}` does not fit `{Self}` along dimension {I}",
    "it must have the same rank, and no other dimension larger";
    for [I, Index] given [const I: isize, Index: AsList<List = X>, X: At<I>] where [
        S::List: At<I>,
        X::Before: AllWithin<<S::List as At<I>>::Before>,
        X::After: AllWithin<<S::List as At<I>>::After>,
    ]
}

rule! {
    /// `scatter` along dimension `I`, which keeps the shape.
    Scatter[const I: isize, Index, Source]
    "scatter: `{Source}` at an index of `{Index}` does not fit `{Self}` along dimension {I}",
    "the index must lie within the source, and in the other dimensions within the target";
    for [I, Index, Source] given [const I: isize, Index: AsList, Source: AsList] where [
        S: Gather<I, Index>,
        Index::List: AllWithin<Source::List>,
    ]
}

rule! {
    /// `index_select`: the index's dimensions take the place of dimension `I`.
    IndexSelect[const I: isize, Index]
    "index_select: cannot index dimension {I} of `{Self}` by `{Index}`",
    "the dimension must be in range, and the rank stay within 12";
    for [I, Index] given [const I: isize, Index: AsList] where [S::List: At<I>,]
    => Joined<<S::List as At<I>>::Before, Joined<Index::List, <S::List as At<I>>::After>>
}

rule! {
    /// `gather_nd`: the last dimension of the index holds coordinates in the first of this shape.
    GatherNd[Index] "gather_nd: an index of `{Index}` does not fit `{Self}`",
    "its last dimension must be fixed, and from 1 to the rank";
    for [Index] given [Index: AsList<List = X>, X: At<-1>, Rest: List] where [
        X::Item: Coordinates<S::List, Rest = Rest>,
    ] => Joined<X::Before, Rest>
}

pub trait Coordinates<L> {
    type Rest;
}

macro_rules! coordinates {
    ($($count:literal)*) => {$(
        impl<L: At<{ $count - 1 }>> Coordinates<L> for Fixed<$count> {
            type Rest = L::After;
        }
    )*};
}
coordinates!(1 2 3 4 5 6 7 8 9 10 11 12);

rule! {
    /// `embedding`: a row of `Table` for each element.
    Lookup[Table] "embedding: cannot look up `{Self}` in a table of `{Table}`",
    "the table must have two dimensions, and the rank stay within 12";
    for [Table] given [Table: AsList<List = T>, T: At<1, After: Is<Nil>>] where []
    => Joined<S::List, list![T::Item]>
}

rule! {
    /// `one_hot`: a new last dimension.
    OneHot[Classes] "one_hot: cannot add a dimension to `{Self}`", "the rank must stay within 12";
    for [Classes] given [Classes] where [] => Joined<S::List, list![Classes]>
}

rule! {
    /// `nonzero`: coordinates, as many as the data decides.
    Nonzero[] "nonzero: `{Self}` is not a shape", "expected a shape";
    for [] given [] where [] => list![Dyn, Numeral<Len<S::List>>]
}
