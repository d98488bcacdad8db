//! Lists, which rules can take apart, and their conversion to tuples, which people can read.

use core::marker::PhantomData;

use super::number::{Nat, One, Plus, Zero};
use super::polynomial::{OfNumber, Poly};
use crate::dim::Size;

pub struct Nil;
pub struct Cons<H, T>(PhantomData<(H, T)>);

/// `list![A, B]`, or `list![A, B; Rest]`.
macro_rules! list {
    (; $rest:ty) => { $rest };
    () => { $crate::algebra::list::Nil };
    ($head:ty $(, $tail:ty)* $(; $rest:ty)?) => {
        $crate::algebra::list::Cons<$head, $crate::algebra::list::list![$($tail),* $(; $rest)?]>
    };
}
pub(crate) use list;

pub trait List {
    type Len: Nat;
    type Then<L: List>: List;
    /// This list reversed, and then `L`.
    type Onto<L: List>: List;
}

impl List for Nil {
    type Len = Zero;
    type Then<L: List> = L;
    type Onto<L: List> = L;
}

impl<H, T: List> List for Cons<H, T> {
    type Len = Plus<One, T::Len>;
    type Then<L: List> = Cons<H, T::Then<L>>;
    type Onto<L: List> = T::Onto<Cons<H, L>>;
}

pub type Len<L> = <L as List>::Len;
pub type Joined<A, B> = <A as List>::Then<B>;
pub type Onto<A, B> = <A as List>::Onto<B>;
pub type Reversed<L> = Onto<L, Nil>;

/// A list of sizes. Folding from the end leaves generic leading dimensions outermost, where two
/// shapes that share them match without bounds.
pub trait Sizes: List {
    type Product: Poly;
    type Sum: Poly;
}

impl Sizes for Nil {
    type Product = OfNumber<One>;
    type Sum = Nil;
}

impl<H: Size, T: Sizes> Sizes for Cons<H, T> {
    type Product = <H::Poly as Poly>::Times<T::Product>;
    type Sum = <H::Poly as Poly>::Plus<T::Sum>;
}

/// A tuple, of anything.
pub trait AsList {
    type List: List;
}

/// A list of up to 12.
pub trait AsTuple {
    type Tuple;
}

/// Calls a macro with each list of up to 12 names.
macro_rules! each_rank {
    ($apply:ident) => { $crate::algebra::list::each_rank!($apply: A B C D E F G H I J K L); };
    ($apply:ident:) => { $apply!(); };
    ($apply:ident: $first:ident $($rest:ident)*) => {
        $apply!($first $($rest)*);
        $crate::algebra::list::each_rank!($apply: $($rest)*);
    };
}
pub(crate) use each_rank;

macro_rules! tuple {
    ($($item:ident)*) => {
        impl<$($item),*> AsList for ($($item,)*) {
            type List = list![$($item),*];
        }

        impl<$($item),*> AsTuple for list![$($item),*] {
            type Tuple = ($($item,)*);
        }
    };
}
each_rank!(tuple);

/// A list cut around its item `I`, which may count from the end.
pub trait At<const I: isize> {
    type Before: List;
    type Item;
    type After: List;
}

impl<H, T: List> At<0> for Cons<H, T> {
    type Before = Nil;
    type Item = H;
    type After = T;
}

macro_rules! positions {
    ($($at:literal)*) => {$(
        impl<H, T: At<{ $at - 1 }>> At<$at> for Cons<H, T> {
            type Before = Cons<H, T::Before>;
            type Item = T::Item;
            type After = T::After;
        }

        impl<L: List<Onto<Nil> = R>, R: At<{ $at - 1 }>> At<{ -$at }> for L {
            type Before = Reversed<R::After>;
            type Item = R::Item;
            type After = Reversed<R::Before>;
        }
    )*};
}
positions!(1 2 3 4 5 6 7 8 9 10 11 12);

/// A list with `X` in place of item `I`.
pub type Replaced<L, const I: isize, X> =
    Joined<<L as At<I>>::Before, Cons<X, <L as At<I>>::After>>;

/// A list cut after as many items as `Count` has.
pub trait Cut<Count> {
    type Front: List;
    type Back: List;
}

impl<L: List> Cut<Nil> for L {
    type Front = Nil;
    type Back = L;
}

impl<H, T: Cut<More>, Any, More> Cut<Cons<Any, More>> for Cons<H, T> {
    type Front = Cons<H, T::Front>;
    type Back = T::Back;
}

/// A list that starts with an item. A rule takes lists apart by this bound rather than by equating
/// types, since only an unmet bound is reported in the rule's own words.
pub trait Pop {
    type Head;
    type Tail: List;
}

impl<H, T: List> Pop for Cons<H, T> {
    type Head = H;
    type Tail = T;
}

/// The bound that two types are the same.
pub trait Is<T> {}
impl<T> Is<T> for T {}
