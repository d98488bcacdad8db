//! Rules for several operands, whose shapes come as a tuple.

use super::parts::*;
use super::view::Insert;
use crate::algebra::numeral::Numeral;

rule! {
    /// `cat`, for a tuple of shapes: dimension `I` is the sum of theirs.
    Cat[const I: isize] "cat: cannot join `{Self}` along dimension {I}",
    "all other dimensions must be equal";
    for [I] given [const I: isize, First: AsList, L] where [
        S::List: Pop<Head = First, Tail: CatOnto<First::List, I, Output = L>>,
    ] => L
}

pub trait CatOnto<L, const I: isize> {
    type Output;
}

impl<L: At<I>, const I: isize> CatOnto<L, I> for Nil {
    type Output = L;
}

impl<L, const I: isize, H: AsList<List = R>, R: At<I>, T, Before: List, After, Sum> CatOnto<L, I>
    for Cons<H, T>
where
    L: At<I, Item: AddTo<R::Item, Output = Sum>>,
    L::Before: AllSame<R::Before, Output = Before>,
    L::After: AllSame<R::After, Output = After>,
    After: List,
    T: CatOnto<Joined<Before, Cons<Sum, After>>, I>,
{
    type Output = T::Output;
}

rule! {
    /// `stack`, for a tuple of shapes: a new dimension `I` counts them.
    Stack[const I: isize] "stack: cannot stack `{Self}` at dimension {I}",
    "the shapes must be equal, and the position in range";
    for [I] given [const I: isize, First: AsList, L] where [
        S::List: Pop<Head = First>,
        S::List: MatchAll<First::List, Output: Insert<I, Numeral<Len<S::List>>, Output = L>>,
    ] => L
}

pub trait MatchAll<L> {
    type Output;
}

impl<L> MatchAll<L> for Nil {
    type Output = L;
}

impl<L: AllSame<H::List>, H: AsList, T: MatchAll<L::Output>> MatchAll<L> for Cons<H, T> {
    type Output = T::Output;
}
