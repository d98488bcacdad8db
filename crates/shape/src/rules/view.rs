//! Rules that rearrange dimensions.

use super::parts::*;
use super::reduce::Mark;
use crate::{Axes, Axis};

/// An op along one dimension that keeps the shape, such as `softmax`, `sort` or `cumsum`.
#[diagnostic::on_unimplemented(
    message = "the shape `{Self}` has no dimension {I}",
    label = "dimension {I} is out of range"
)]
pub trait HasAxis<const I: isize> {
    /// The dimension at `I`.
    type Dim: Dim;
}

#[diagnostic::do_not_recommend]
impl<S: AsList<List: At<I, Item = D>>, D: Dim, const I: isize> HasAxis<I> for S {
    type Dim = D;
}

rule! {
    /// `reshape`, which keeps the number of elements.
    Reshape[To] "reshape: cannot fit `{Self}` to `{To}`", "the numbers of elements differ";
    for [To] given [To: AsList<List: Sizes>] where [
        S::List: Sizes<Product: MayEqual<<To::List as Sizes>::Product>>,
    ]
}

rule! {
    /// `flatten`: dimensions `A` to `B`, both included, become their product.
    Flatten[const A: isize, const B: isize]
    "flatten: cannot merge dimensions {A} to {B} of `{Self}`",
    "both must be in range, and in that order";
    for [A, B] given [const A: isize, const B: isize, Before: List, Rest: Pop, Merged] where [
        S::List: At<A, Before = Before> + At<B>,
        Joined<<S::List as At<B>>::Before, list![<S::List as At<B>>::Item]>:
            Cut<Before, Back = Rest>,
        Rest::Tail: ProductWith<Rest::Head, Output = Merged>,
    ] => Joined<Before, Cons<Merged, <S::List as At<B>>::After>>
}

/// `D` times each of a list, from the left, as `shape![A * B * C]` has it.
pub trait ProductWith<D> {
    type Output;
}

impl<D> ProductWith<D> for Nil {
    type Output = D;
}

impl<D: Multiply<H>, H, T: ProductWith<D::Output>> ProductWith<D> for Cons<H, T> {
    type Output = T::Output;
}

rule! {
    /// `unflatten`: dimension `I` becomes `Parts`, whose product it is.
    Unflatten[const I: isize, Parts]
    "unflatten: cannot split dimension {I} of `{Self}` into `{Parts}`",
    "the parts must multiply to the dimension";
    for [I, Parts] given [const I: isize, Parts: AsList<List = L>, L: Pop + List, Whole] where [
        L::Tail: ProductWith<L::Head, Output = Whole>,
        S::List: At<I, Item: Same<Whole>>,
    ] => Joined<<S::List as At<I>>::Before, Joined<L, <S::List as At<I>>::After>>
}

rule! {
    /// `squeeze`: drops dimension `I`, which is 1.
    Squeeze[const I: isize] "squeeze: dimension {I} of `{Self}` is not 1",
    "only a dimension of size 1 can be dropped";
    for [I] given [const I: isize] where [
        S::List: At<I, Item: Same<Fixed<1>>>,
    ] => Joined<<S::List as At<I>>::Before, <S::List as At<I>>::After>
}

rule! {
    /// `unsqueeze`: adds a 1, which will be dimension `I`.
    Unsqueeze[const I: isize] "unsqueeze: cannot add a dimension to `{Self}` at {I}",
    "the position must be in range, and the rank stay within 12";
    for [I] given [const I: isize, L] where [S::List: Insert<I, Fixed<1>, Output = L>,] => L
}

/// A list with `D` added, so that it is item `I`.
pub trait Insert<const I: isize, D> {
    type Output;
}

impl<L, const I: isize, D, Before> Insert<I, D> for L
where
    Cons<D, L>: At<I, Before = Before>,
    L: Cut<Before>,
{
    type Output = Joined<L::Front, Cons<D, L::Back>>;
}

rule! {
    /// `transpose`: swaps two dimensions.
    Transpose[const A: isize, const B: isize]
    "transpose: cannot swap dimensions {A} and {B} of `{Self}`", "both must be in range";
    for [A, B] given [const A: isize, const B: isize, First, Second] where [
        S::List: At<A, Item = First> + At<B, Item = Second>,
        Replaced<S::List, A, Second>: At<B>,
    ] => Replaced<Replaced<S::List, A, Second>, B, First>
}

rule! {
    /// `permute`: the dimensions at `Order`, which lists each once.
    Permute[Order] "permute: `{Order}` is no order for `{Self}`", "each dimension must appear once";
    for [Order] given [Order: Axes, L] where [
        Order::List: Cut<S::List> + Mark<S::List> + Pick<S::List, Output = L>,
    ] => L
}

/// The items of `L` at a list of axes.
pub trait Pick<L> {
    type Output;
}

impl<L> Pick<L> for Nil {
    type Output = Nil;
}

impl<L: At<I>, const I: isize, T: Pick<L>> Pick<L> for Cons<Axis<I>, T> {
    type Output = Cons<L::Item, T::Output>;
}

rule! {
    /// `repeat`: each dimension times its count. Further counts add leading dimensions.
    Repeat[Counts] "repeat: cannot repeat `{Self}` by `{Counts}`", "each dimension needs a count";
    for [Counts] given [Counts: AsList, L: List] where [
        Reversed<S::List>: AllTimes<Reversed<Counts::List>, Output = L>,
    ] => Reversed<L>
}

pub trait AllTimes<Counts> {
    type Output;
}

impl<Counts> AllTimes<Counts> for Nil {
    type Output = Counts;
}

impl<D: Multiply<C>, C, T: AllTimes<More>, More> AllTimes<Cons<C, More>> for Cons<D, T> {
    type Output = Cons<D::Output, T::Output>;
}
