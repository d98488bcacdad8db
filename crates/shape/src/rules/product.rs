//! Products of matrices and tensors.

use core::marker::PhantomData;

use super::parts::*;
use crate::Name;
use crate::algebra::logic::{False, True};

rule! {
    /// `matmul`: leading dimensions broadcast, and a vector counts as a row or a column.
    MatMul[R] "matmul: cannot multiply `{Self}` by `{R}`",
    "the first's columns must be the second's rows, and leading dimensions broadcast";
    for [R] given [R: AsList, L: List] where [
        Reversed<S::List>: Contract<Reversed<R::List>, Output = L>,
    ] => Reversed<L>
}

/// `matmul` of reversed lists.
pub trait Contract<R> {
    type Output;
}

impl<K: Same<J>, J, Rest> Contract<list![J]> for Cons<K, Rest> {
    type Output = Rest;
}

impl<K: Same<J>, J, N, Batch> Contract<list![N, J; Batch]> for list![K] {
    type Output = Cons<N, Batch>;
}

impl<K: Same<J>, J, M, N, A: AllStretch<B>, B> Contract<list![N, J; B]> for list![K, M; A] {
    type Output = list![N, M; A::Output];
}

rule! {
    /// A batch of square matrices, as `inverse` and `det` take. The output is the batch's shape.
    Square[] "the shape `{Self}` does not end in a square matrix",
    "the last two dimensions must be equal";
    for [] given [] where [S::List: At<-1> + At<-2, Item: Same<<S::List as At<-1>>::Item>>,]
    => <S::List as At<-2>>::Before
}

rule! {
    /// `einsum`, for a tuple of shapes. `Inputs` is a tuple of shapes too, whose names are labels
    /// for the operands' dimensions, and `Labels` lists those of the result.
    Einsum[Inputs, Labels] "einsum: `{Self}` do not fit `{Inputs}` -> `{Labels}`",
    "each dimension needs a label, and those that share one must be equal";
    for [Inputs, Labels] given [Inputs: AsList, Labels: AsList, All: Agree, L] where [
        S::List: LabelAll<Inputs::List, Output = All>,
        Labels::List: FindAll<All, Output = L>,
    ] => L
}

pub struct Labelled<Label, D>(PhantomData<(Label, D)>);

pub trait Label<Labels> {
    type Output: List;
}

impl Label<Nil> for Nil {
    type Output = Nil;
}

impl<D, T: Label<More>, N, More> Label<Cons<N, More>> for Cons<D, T> {
    type Output = Cons<Labelled<N, D>, T::Output>;
}

pub trait LabelAll<Inputs> {
    type Output: List;
}

impl LabelAll<Nil> for Nil {
    type Output = Nil;
}

impl<S, T: LabelAll<More>, I: AsList, More> LabelAll<Cons<I, More>> for Cons<S, T>
where
    S: AsList<List: Label<I::List>>,
{
    type Output = Joined<<S::List as Label<I::List>>::Output, T::Output>;
}

/// The dimension under the label `N`, as a list of none or one.
pub trait Find<N> {
    type Found;
}

impl<N> Find<N> for Nil {
    type Found = Nil;
}

impl<N: Name, M: Name, D, T: Find<N>> Find<N> for Cons<Labelled<M, D>, T>
where
    IsEqual<N::Key, M::Key>: Meet<D, T::Found>,
{
    type Found = <IsEqual<N::Key, M::Key> as Meet<D, T::Found>>::Found;
}

pub trait Meet<D, Found> {
    type Found;
}

impl<D, Found> Meet<D, Found> for False {
    type Found = Found;
}

impl<D> Meet<D, Nil> for True {
    type Found = list![D];
}

impl<D: Same<E>, E> Meet<D, list![E]> for True {
    type Found = list![D::Met];
}

/// Labelled dimensions, of which those with one label are equal.
pub trait Agree {}
impl Agree for Nil {}
impl<N, D, T: Agree> Agree for Cons<Labelled<N, D>, T> where Self: Find<N> {}

pub trait FindAll<All> {
    type Output;
}

impl<All> FindAll<All> for Nil {
    type Output = Nil;
}

impl<All: Find<N, Found: Pop>, N, T: FindAll<All>> FindAll<All> for Cons<N, T> {
    type Output = Cons<<All::Found as Pop>::Head, T::Output>;
}
