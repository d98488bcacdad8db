//! The rules of layers, attention and losses.

use super::parts::*;
use crate::shape::{Last, Leading};

rule! {
    /// A linear layer: the last dimension goes from `In` to `Out`.
    Project[In, Out] "linear: cannot take `{Self}` from `{In}` features to `{Out}`",
    "the last dimension must be `{In}`";
    for [In, Out] given [In, Out: Dim] where [
        S: Last<Dim: Same<In>, Leading: Leading<With<Out> = O>>,
    ] => O
}

rule! {
    /// A norm over the last dimension, which keeps the shape.
    Normalize[Width] "norm: cannot normalise `{Self}` over `{Width}` features",
    "the last dimension must be `{Width}`";
    for [Width] given [Width] where [S: Last<Dim: Same<Width>>,]
}

rule! {
    /// A norm over the channels of `[batch, channels, ..]`, which keeps the shape.
    Channels[C] "norm: `{Self}` does not have `{C}` channels", "dimension 1 must be `{C}`";
    for [C] given [C] where [S::List: At<1, Item: Same<C>>,]
}

rule! {
    /// The input of an attention layer: `[batch, positions, Width]`.
    Sequence[Width] "attention: `{Self}` is not a batch of sequences of `{Width}` features",
    "expected `[batch, positions, {Width}]`";
    for [Width] given [Width] where [S::List: At<2, Item: Same<Width>, After: Is<Nil>>,]
}

rule! {
    /// A rotary embedding of the first `Width` features of `[.., positions, features]`, where
    /// `Positions` is a vector, or has the batch in front.
    Rotate[Width, Positions]
    "rotary: cannot rotate `{Width}` features of `{Self}` by positions of `{Positions}`",
    "expected `[.., positions, features]`, and `[positions]` or `[batch, positions]`";
    for [Width, Positions]
    given [Width: crate::relation::Within<F>, F, Positions, P: At<-1>] where [
        Positions: AsList<List = P>,
        S::List: At<-1, Item = F> + At<-2, Item: Same<P::Item>>,
        P::Before: Leads<<S::List as At<-2>>::Before>,
    ]
}

/// No batch, or one that broadcasts with the first of `L`.
pub trait Leads<L> {}
impl<L> Leads<L> for Nil {}
impl<B, H: crate::relation::Stretch<B>, T> Leads<Cons<H, T>> for list![B] {}

/// Attention from queries `[.., queries, d]` to keys `[.., keys, d]` and values `[.., keys, e]`,
/// whose leading dimensions broadcast.
#[diagnostic::on_unimplemented(
    message = "attention: queries `{Self}` do not fit keys `{K}` and values `{V}`",
    label = "expected `[.., queries, d]`, `[.., keys, d]` and `[.., keys, e]`"
)]
pub trait Attention<K, V> {
    /// `[.., queries, e]`.
    type Output: Shape;
    /// `[.., queries, keys]`, to which a mask expands.
    type Scores: Shape;
}

#[diagnostic::do_not_recommend]
impl<S: AsList, K, V: AsList, Keys: AsList, O: Shape, Scores: Shape> Attention<K, V> for S
where
    V: Before<K, Then = Keys>,
    Reversed<S::List>: Attend<Reversed<Keys::List>, Reversed<V::List>, Output = O, Scores = Scores>,
{
    type Output = O;
    type Scores = Scores;
}

/// [`Attention`] over `[.., heads, positions, width]`, where several heads of queries share one of
/// keys and values.
#[diagnostic::on_unimplemented(
    message = "grouped attention: queries `{Self}` do not fit keys `{K}` and values `{V}`",
    label = "expected `[.., n * h, queries, d]`, `[.., h, keys, d]` and `[.., h, keys, e]`"
)]
pub trait GroupedAttention<K, V> {
    /// `[.., heads, queries, e]`.
    type Output: Shape;
    /// `[.., heads, queries, keys]`, to which a mask expands.
    type Scores: Shape;
}

#[diagnostic::do_not_recommend]
impl<S, K, V, Keys, Heads: Size, Shared: Size, O: Shape, Scores: Shape> GroupedAttention<K, V> for S
where
    S: AsList<List: At<-3, Item = Heads>>,
    Keys: AsList<List: At<-3, Item = Shared>>,
    V: AsList<List: At<-3, Item: Same<Shared>>> + Before<K, Then = Keys>,
    Divides<Shared, Heads>: Holds,
    Reversed<S::List>: Attend<Unshared<Keys>, Unshared<V>, Output = O, Scores = Scores>,
{
    type Output = O;
    type Scores = Scores;
}

type Unshared<S> = Reversed<Replaced<ListOf<S>, -3, Fixed<1>>>;

/// `T`, once `Self` has been inferred. Otherwise a mistake in the keys is reported twice: before
/// the compiler has seen the values, and after.
pub trait Before<T> {
    type Then;
}

impl<S, T> Before<T> for S {
    type Then = T;
}

/// Attention, on reversed lists.
pub trait Attend<K, V> {
    type Output;
    type Scores;
}

impl<D, Queries, A, E, Keys, B, Width, Values, C, All: List, O, Scores>
    Attend<list![E, Keys; B], list![Width, Values; C]> for list![D, Queries; A]
where
    D: Same<E>,
    Keys: Same<Values>,
    A: AllStretch<B, Output: AllStretch<C, Output = All>>,
    Onto<All, list![Queries, Width]>: crate::algebra::list::AsTuple<Tuple = O>,
    Onto<All, list![Queries, Keys::Met]>: crate::algebra::list::AsTuple<Tuple = Scores>,
{
    type Output = O;
    type Scores = Scores;
}

rule! {
    /// A loss between scores `[batch, classes, ..]` and classes `[batch, ..]`. The output is the
    /// shape of the losses before they are reduced.
    CrossEntropy[Target] "cross_entropy: scores of `{Self}` do not fit classes of `{Target}`",
    "expected `[batch, classes, ..]` and `[batch, ..]`";
    for [Target] given [Target: AsList, L] where [
        S::List: Classify<Target::List, Output = L>,
    ] => L
}

pub trait Classify<Target> {
    type Output;
}

impl<C> Classify<Nil> for list![C] {
    type Output = Nil;
}

// PyTorch lets the class of a lone row come as a vector of one.
impl<C, T: Same<Fixed<1>>> Classify<list![T]> for list![C] {
    type Output = Nil;
}

impl<B, C, Rest, Target> Classify<Target> for list![B, C; Rest]
where
    Cons<B, Rest>: AllSame<Target>,
{
    type Output = <Cons<B, Rest> as AllSame<Target>>::Output;
}
