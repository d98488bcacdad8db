//! Rules that change the size of one dimension.

use super::parts::*;
use super::spatial::Slide;
use crate::Window;
use crate::algebra::list::AsTuple;

rule! {
    /// Any op that gives dimension `I` the size `D`.
    Resize[const I: isize, D] "the shape `{Self}` has no dimension {I}",
    "dimension {I} is out of range";
    for [I, D] given [const I: isize, D] where [S::List: At<I>,] => Replaced<S::List, I, D>
}

rule! {
    /// `narrow`: `Len` positions of dimension `I`, from `Start`. Either may be unknown.
    Narrow[const I: isize, Start, Len]
    "narrow: cannot take `{Len}` from `{Start}` along dimension {I} of `{Self}`",
    "this is out of range";
    for [I, Start, Length] given [const I: isize, Start: Size, Length: Size, D: Size] where [
        S::List: At<I, Item = D>,
        Unless<Length, D, Not<IsLess<Value<D>, End<Start, Length>>>>: Holds,
    ] => Replaced<S::List, I, Length>
}

/// The least position at which a run can end.
type End<Start, Length> = Plus<IfNat<IsFixed<Start>, Value<Start>, Zero>, Value<Length>>;

rule! {
    /// `topk`: `K` positions of dimension `I`.
    TopK[K, const I: isize] "topk: cannot take `{K}` along dimension {I} of `{Self}`",
    "this is out of range";
    for [K, I] given [K: Size, const I: isize, D: Size] where [
        S::List: At<I, Item = D>,
        Unless<K, D, AtMost<K, D>>: Holds,
    ] => Replaced<S::List, I, K>
}

rule! {
    /// `select`: one position of dimension `I`, without that dimension.
    Select[const I: isize] "select: the shape `{Self}` has no dimension {I}",
    "dimension {I} is out of range";
    for [I] given [const I: isize] where [S::List: At<I>,]
    => Joined<<S::List as At<I>>::Before, <S::List as At<I>>::After>
}

rule! {
    /// `pad`: `Amounts` come in pairs, from the last dimension, as in `[left, right, top, bottom]`.
    Pad[Amounts] "pad: cannot pad `{Self}` by `{Amounts}`",
    "there must be two amounts for each of some last dimensions";
    for [Amounts] given [Amounts: AsList<List: PadEach<Reversed<S::List>, Output = L>>, L: List]
    where [] => Reversed<L>
}

pub trait PadEach<L> {
    type Output;
}

impl<L> PadEach<L> for Nil {
    type Output = L;
}

impl<A: AddTo<B>, B, More: PadEach<T>, D: AddTo<A::Output>, T> PadEach<Cons<D, T>> for list![A, B; More] {
    type Output = Cons<D::Output, More::Output>;
}

rule! {
    /// `chunk`: each of `Count` equal parts of dimension `I`.
    Chunk[Count, const I: isize]
    "chunk: cannot cut dimension {I} of `{Self}` into `{Count}` equal parts",
    "the dimension must divide exactly";
    for [Count, I] given [Count, const I: isize, D] where [
        S::List: At<I, Item: DivideBy<Count, Output = D>>,
    ] => Replaced<S::List, I, D>
}

/// `split`: dimension `I` in parts of the sizes `Lens`, which add up to it.
#[diagnostic::on_unimplemented(
    message = "split: cannot cut dimension {I} of `{Self}` into `{Lens}`",
    label = "the parts must add up to the dimension"
)]
pub trait Split<const I: isize, Lens> {
    /// A tuple of the parts' shapes.
    type Output;
}

#[diagnostic::do_not_recommend]
impl<S, const I: isize, Lens: AsList<List = L>, L: Sizes, O> Split<I, Lens> for S
where
    S: AsList<List: At<I, Item: Size<Poly: MayEqual<L::Sum>>>>,
    L: ResizeEach<S, I, Output: AsTuple<Tuple = O>>,
{
    type Output = O;
}

pub trait ResizeEach<S, const I: isize> {
    type Output;
}

impl<S, const I: isize> ResizeEach<S, I> for Nil {
    type Output = Nil;
}

impl<S: Resize<I, D>, const I: isize, D, T: ResizeEach<S, I>> ResizeEach<S, I> for Cons<D, T> {
    type Output = Cons<S::Output, T::Output>;
}

rule! {
    /// `unfold`: dimension `I` counts windows of `Len`, `Step` apart, and a new last one runs
    /// through each.
    Unfold[const I: isize, Len, Step]
    "unfold: windows of `{Len}`, `{Step}` apart, do not fit dimension {I} of `{Self}`",
    "the window must fit, and the step be positive";
    for [I, Length, Step] given [const I: isize, Length, Step, D, Count] where [
        S::List: At<I, Item = D>,
        list![Length]: Slide<list![D], Window<Step>, Output: Pop<Head = Count>>,
    ] => Joined<Replaced<S::List, I, Count>, list![Length]>
}
