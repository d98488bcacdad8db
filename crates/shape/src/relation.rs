//! How two dimensions may meet. A name equals only itself: that `Batch` happens to be `Seq`, or 3,
//! is the kind of accident that these types are for.

use crate::algebra::list::{AsList, AsTuple, Cons, List, Nil, Reversed};
use crate::algebra::logic::{Holds, Not};
use crate::dim::{AtMost, IsOne, Size};
use crate::{Dyn, Fixed, Name, Over, Plus, Times};

// Results are not called `Output`, since every `Dim` has these bounds, and a user's `D::Output`
// would be ambiguous.

/// Any dimension but [`Dyn`].
pub trait Known {}
/// A known dimension other than 1.
pub trait Wide {}

impl<const N: usize, A, B, C> Known for Fixed<N, A, B, C> {}
impl<const N: usize, A, B, C> Wide for Fixed<N, A, B, C>
where
    Self: Size,
    Not<IsOne<Self>>: Holds,
{
}

macro_rules! sized_at_run_time {
    ($([$($generics:tt)*] $dim:ty,)*) => {$(
        impl<$($generics)*> Known for $dim {}
        impl<$($generics)*> Wide for $dim {}
    )*};
}
sized_at_run_time!([N: Name] N, [A, B] Times<A, B>, [A, B] Over<A, B>, [A, B] Plus<A, B>,);

/// Two dimensions that must be equal: they are one type, or one of them is [`Dyn`].
#[diagnostic::on_unimplemented(message = "the dimensions `{Self}` and `{B}` differ")]
pub trait Same<B> {
    /// The better known of the two.
    type Met;
}

/// Two dimensions that broadcast.
pub trait Stretch<B> {
    type Met;
}

/// A dimension, and what may be said in its place: itself or nothing.
pub trait Fade<B> {
    type Met;
}

macro_rules! relations {
    ($([$($generics:tt)*] $a:ty: $relation:ident<$b:ty> = $output:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> $relation<$b> for $a {
            type Met = $output;
        }
    )*};
}

relations! {
    [D] Dyn: Same<D> = D;
    [D: Known] D: Same<D> = D;
    [D: Known] D: Same<Dyn> = D;

    [D] Fixed<1>: Stretch<D> = D;
    [D: Wide] D: Stretch<D> = D;
    [D: Wide] D: Stretch<Fixed<1>> = D;
    [D: Wide] D: Stretch<Dyn> = D;
    [D: Wide] Dyn: Stretch<D> = D;
    [] Dyn: Stretch<Fixed<1>> = Dyn;
    [] Dyn: Stretch<Dyn> = Dyn;

    [D: Known] D: Fade<D> = D;
    [D] D: Fade<Dyn> = Dyn;
}

/// A dimension that is not known to exceed `B`.
pub trait Within<B> {
    type Met;
}

impl<A: Size, B: Size> Within<B> for A
where
    AtMost<A, B>: Holds,
{
    type Met = A;
}

/// Lifts each relation to lists of one length.
macro_rules! pairwise {
    ($($all:ident $relation:ident,)*) => {$(
        pub trait $all<L> {
            type Output: List;
        }

        impl $all<Nil> for Nil {
            type Output = Nil;
        }

        impl<A: $relation<B>, B, S: $all<T>, T> $all<Cons<B, T>> for Cons<A, S> {
            type Output = Cons<A::Met, S::Output>;
        }
    )*};
}
pairwise!(AllSame Same, AllStretch Stretch, AllFade Fade, AllWithin Within,);

// Broadcasting goes on past the end of the shorter list, so its lists are reversed.
impl<H, T: List> AllStretch<Nil> for Cons<H, T> {
    type Output = Self;
}

impl<H, T: List> AllStretch<Cons<H, T>> for Nil {
    type Output = Cons<H, T>;
}

/// Two shapes that broadcast.
pub trait Broadcasts<R> {
    type Met;
}

impl<S: AsList, R: AsList, L: List, O> Broadcasts<R> for S
where
    Reversed<S::List>: AllStretch<Reversed<R::List>, Output = L>,
    Reversed<L>: AsTuple<Tuple = O>,
{
    type Met = O;
}

/// Two shapes that are equal.
pub trait Matching<R> {
    type Met;
}

impl<S: AsList, R: AsList, O> Matching<R> for S
where
    S::List: AllSame<R::List, Output: AsTuple<Tuple = O>>,
{
    type Met = O;
}
