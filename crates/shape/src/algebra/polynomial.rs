//! Sizes in a normal form, so that equal sizes are one type however they were reached: a sorted sum
//! of terms, each a fraction in lowest terms times sorted names above and below the line.

use core::marker::PhantomData;

use super::list::{Cons, Nil};
use super::logic::{And, Bool, Equal, False, Greater, IfPoly, IsEqual, IsLess, Less};
use super::logic::{Not, Or, Order, Then, True};
use super::number::{Compare, First, IsZero, Nat, One, Plus, Second, Times, Zero};
use super::numeral::Numeral;
use crate::{Dyn, Fixed, Name};

/// A name, above the line if `Below` is zero.
pub struct Power<N, Below>(PhantomData<(N, Below)>);

pub trait Factor {
    type Name;
    type Key: Nat;
    type Below: Nat;
    type Inverse: Factor;
}

impl<N: Name, Below: Nat> Factor for Power<N, Below> {
    type Name = N;
    type Key = N::Key;
    type Below = Below;
    type Inverse = Power<N, <Below::IsZero as Bool>::IfNat<One, Zero>>;
}

/// What an empty product answers when asked for its first factor.
impl Factor for Nil {
    type Name = Nil;
    type Key = Zero;
    type Below = Zero;
    type Inverse = Nil;
}

/// A product of names.
pub trait Factors {
    type Head: Factor;
    type Tail: Factors;
    type IsEmpty: Bool;
    type Insert<F: Factor>: Factors;
    type Times<B: Factors>: Factors;
    type Inverse: Factors;
    /// Puts the empty product last, so that a sum ends in its constant.
    type Compare<B: Factors>: Order;
    /// `C`, and then the names on one side of the line.
    type Written<Below: Nat, C: Chain>: Chain;
}

impl Factors for Nil {
    type Head = Nil;
    type Tail = Nil;
    type IsEmpty = True;
    type Insert<F: Factor> = Cons<F, Nil>;
    type Times<B: Factors> = B;
    type Inverse = Nil;
    type Compare<B: Factors> = <B::IsEmpty as Bool>::IfOrder<Equal, Greater>;
    type Written<Below: Nat, C: Chain> = C;
}

type IfFactors<C, A, B> = <C as Bool>::IfFactors<A, B>;
type FactorOrder<A, B> = Then<
    Compare<<A as Factor>::Key, <B as Factor>::Key>,
    Compare<<A as Factor>::Below, <B as Factor>::Below>,
>;

impl<H: Factor, T: Factors> Factors for Cons<H, T> {
    type Head = H;
    type Tail = T;
    type IsEmpty = False;
    type Insert<F: Factor> = IfFactors<
        IsLess<H::Key, F::Key>,
        Cons<H, T::Insert<F>>,
        IfFactors<And<IsEqual<H::Key, F::Key>, Not<IsEqual<H::Below, F::Below>>>, T, Cons<F, Self>>,
    >;
    type Times<B: Factors> = <T::Times<B> as Factors>::Insert<H>;
    type Inverse = Cons<H::Inverse, T::Inverse>;
    type Compare<B: Factors> =
        <B::IsEmpty as Bool>::IfOrder<Less, Then<FactorOrder<H, B::Head>, T::Compare<B::Tail>>>;
    type Written<Below: Nat, C: Chain> =
        T::Written<Below, <IsEqual<H::Below, Below> as Bool>::IfChain<C::Then<H::Name>, C>>;
}

/// `Top / Bottom` times the names. `Top` is not zero.
pub struct Scaled<Top, Bottom, Names>(PhantomData<(Top, Bottom, Names)>);

pub trait Term {
    type Top: Nat;
    type Bottom: Nat;
    type Names: Factors;
    type Times<B: Term>: Term;
    /// The sum with a term of the same names.
    type Plus<B: Term>: Term;
    type Written;
}

type Lowest<Top, Bottom> = <IsEqual<Bottom, One> as Bool>::Lowest<Top, Bottom>;
type Reduced<Top, Bottom, Names> =
    Scaled<First<Lowest<Top, Bottom>>, Second<Lowest<Top, Bottom>>, Names>;
type Side<Names, Below, N> =
    <Names as Factors>::Written<Below, <IsEqual<N, One> as Bool>::IfChain<Nil, Linked<Numeral<N>>>>;

impl<N: Nat, D: Nat, F: Factors> Term for Scaled<N, D, F> {
    type Top = N;
    type Bottom = D;
    type Names = F;
    type Times<B: Term> = Reduced<N::Times<B::Top>, D::Times<B::Bottom>, F::Times<B::Names>>;
    type Plus<B: Term> =
        Reduced<Plus<Times<B::Bottom, N>, D::Times<B::Top>>, D::Times<B::Bottom>, F>;
    type Written = <Side<F, One, D> as Chain>::Under<<Side<F, Zero, N> as Chain>::Dim>;
}

/// A product of dimensions that is being written out.
pub trait Chain {
    type Then<D>: Chain;
    type Dim;
    type Under<Top>;
}

pub struct Linked<D>(PhantomData<D>);

impl Chain for Nil {
    type Then<D> = Linked<D>;
    type Dim = Fixed<1>;
    type Under<Top> = Top;
}

impl<A> Chain for Linked<A> {
    type Then<D> = Linked<crate::Times<A, D>>;
    type Dim = A;
    type Under<Top> = crate::Over<Top, A>;
}

/// A sum of terms, where the empty one is zero; or [`Vague`].
pub trait Poly {
    type IsZero: Bool;
    /// Whether it is a whole number, without names.
    type IsNumber: Bool;
    /// Whether it is a proper fraction, without names, and so no size.
    type IsFraction: Bool;
    /// Meaningful if it is a number.
    type Number: Nat;
    type Insert<T: Term>: Poly;
    type Plus<B: Poly>: Poly;
    type Scaled<T: Term>: Poly;
    type Times<B: Poly>: Poly;
    /// Vague unless there is one term.
    type Inverse: Poly;
    /// As a dimension.
    type Written;
    /// As a dimension, added to `D`.
    type After<D>;
}

/// A size of which nothing is known.
pub struct Vague;

impl Poly for Vague {
    type IsZero = False;
    type IsNumber = False;
    type IsFraction = False;
    type Number = Zero;
    type Insert<T: Term> = Vague;
    type Plus<B: Poly> = Vague;
    type Scaled<T: Term> = Vague;
    type Times<B: Poly> = Vague;
    type Inverse = Vague;
    type Written = Dyn;
    type After<D> = Dyn;
}

impl Poly for Nil {
    type IsZero = True;
    type IsNumber = True;
    type IsFraction = False;
    type Number = Zero;
    type Insert<T: Term> = Cons<T, Nil>;
    type Plus<B: Poly> = B;
    type Scaled<T: Term> = Nil;
    type Times<B: Poly> = Nil;
    type Inverse = Vague;
    type Written = Fixed<0>;
    type After<D> = D;
}

type TermOrder<A, B> = <<A as Term>::Names as Factors>::Compare<<B as Term>::Names>;
// A constant is the last term, so if it is the first there is no other.
type IsConstant<T> = <<T as Term>::Names as Factors>::IsEmpty;

impl<H: Term, R: Poly> Poly for Cons<H, R> {
    type IsZero = False;
    type IsNumber = And<IsConstant<H>, IsEqual<H::Bottom, One>>;
    type IsFraction = Not<Or<Not<IsConstant<H>>, IsEqual<H::Bottom, One>>>;
    type Number = H::Top;
    type Insert<T: Term> = IfPoly<
        <TermOrder<H, T> as Order>::IsLess,
        Cons<H, R::Insert<T>>,
        IfPoly<<TermOrder<H, T> as Order>::IsEqual, Cons<H::Plus<T>, R>, Cons<T, Self>>,
    >;
    type Plus<B: Poly> = R::Plus<B::Insert<H>>;
    type Scaled<T: Term> = <R::Scaled<T> as Poly>::Insert<T::Times<H>>;
    type Times<B: Poly> = <R::Times<B> as Poly>::Plus<B::Scaled<H>>;
    type Inverse = IfPoly<
        R::IsZero,
        Cons<Scaled<H::Bottom, H::Top, <H::Names as Factors>::Inverse>, Nil>,
        Vague,
    >;
    type Written = R::After<H::Written>;
    type After<D> = R::After<crate::Plus<D, H::Written>>;
}

pub type OfNumber<N> = IfPoly<IsZero<N>, Nil, Cons<Scaled<N, One, Nil>, Nil>>;
pub type OfName<N> = Cons<Scaled<One, One, Cons<Power<N, Zero>, Nil>>, Nil>;

/// Two sizes that are equal, or of which one is vague.
pub trait MayEqual<P> {}
impl<P> MayEqual<P> for P {}
impl MayEqual<Vague> for Nil {}
impl MayEqual<Nil> for Vague {}
impl<H, R> MayEqual<Vague> for Cons<H, R> {}
impl<H, R> MayEqual<Cons<H, R>> for Vague {}
