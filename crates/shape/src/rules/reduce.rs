//! Reductions and arg-reductions.

use core::marker::PhantomData;

use super::parts::*;
use crate::{Axes, Axis};

rule! {
    /// A reduction along dimension `I`, which it drops.
    Reduce[const I: isize] "cannot reduce dimension {I} of `{Self}`",
    "dimension {I} is out of range";
    for [I] given [const I: isize] where [S::List: At<I>,]
    => Joined<<S::List as At<I>>::Before, <S::List as At<I>>::After>
}

rule! {
    /// A reduction along dimension `I`, which it leaves as 1.
    ReduceKeep[const I: isize] "cannot reduce dimension {I} of `{Self}`",
    "dimension {I} is out of range";
    for [I] given [const I: isize] where [S::List: At<I>,] => Replaced<S::List, I, Fixed<1>>
}

rule! {
    /// A reduction along several dimensions, which it drops.
    ReduceOver[Over] "cannot reduce `{Self}` over `{Over}`",
    "each must be in range, and appear once";
    for [Over] given [Over: Axes, L: Unmarked] where [Over::List: Mark<S::List, Output = L>,]
    => L::Dropped
}

rule! {
    /// A reduction along several dimensions, which it leaves as 1.
    ReduceKeepOver[Over] "cannot reduce `{Self}` over `{Over}`",
    "each must be in range, and appear once";
    for [Over] given [Over: Axes, L: Unmarked] where [Over::List: Mark<S::List, Output = L>,]
    => L::Kept
}

pub struct Marked;
pub struct Clear<D>(PhantomData<D>);

/// Marks the dimensions of `L` at a list of axes, of which none is repeated.
pub trait Mark<L> {
    type Output;
}

impl<L: Cleared> Mark<L> for Nil {
    type Output = L::Output;
}

impl<L, const I: isize, T: Mark<L, Output = M>, M: At<I, Item: IsClear>> Mark<L>
    for Cons<Axis<I>, T>
{
    type Output = Replaced<M, I, Marked>;
}

pub trait IsClear {}
impl<D> IsClear for Clear<D> {}

pub trait Cleared {
    type Output;
}

impl Cleared for Nil {
    type Output = Nil;
}

impl<H, T: Cleared> Cleared for Cons<H, T> {
    type Output = Cons<Clear<H>, T::Output>;
}

pub trait Unmarked {
    type Dropped;
    type Kept;
}

impl Unmarked for Nil {
    type Dropped = Nil;
    type Kept = Nil;
}

impl<T: Unmarked> Unmarked for Cons<Marked, T> {
    type Dropped = T::Dropped;
    type Kept = Cons<Fixed<1>, T::Kept>;
}

impl<D, T: Unmarked> Unmarked for Cons<Clear<D>, T> {
    type Dropped = Cons<D, T::Dropped>;
    type Kept = Cons<D, T::Kept>;
}
