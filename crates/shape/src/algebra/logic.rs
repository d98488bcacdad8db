//! Truth values and orders.

use super::number::{Both, Compare, Gcd, Minus, Nat, One, Plus, Quotient, Two};
use super::numeral::Write;
use super::polynomial::{Chain, Factors, Poly};

pub struct True;
pub struct False;

/// A choice keeps the bound of its branches, so there is one for each kind of value.
pub trait Bool: Write {
    type Not: Bool;
    type Or<B: Bool>: Bool;
    type If<A, B>;
    type IfNat<A: Nat, B: Nat>: Nat;
    type IfOrder<A: Order, B: Order>: Order;
    type IfFactors<A: Factors, B: Factors>: Factors;
    type IfPoly<A: Poly, B: Poly>: Poly;
    type IfChain<A: Chain, B: Chain>: Chain;
    /// Given whether `R < B`: `Q` and `R`, after each `B` in `R` has become a unit of `Q`.
    type Carried<Q: Nat, R: Nat, B: Nat>: Two;
    /// Given whether `D` is 1: the fraction `N / D` in lowest terms.
    type Lowest<N: Nat, D: Nat>: Two;
}

macro_rules! choices {
    ($taken:ident) => {
        type If<A, B> = $taken;
        type IfNat<A: Nat, B: Nat> = $taken;
        type IfOrder<A: Order, B: Order> = $taken;
        type IfFactors<A: Factors, B: Factors> = $taken;
        type IfPoly<A: Poly, B: Poly> = $taken;
        type IfChain<A: Chain, B: Chain> = $taken;
    };
}

impl Bool for True {
    type Not = False;
    type Or<B: Bool> = True;
    choices!(A);
    type Carried<Q: Nat, R: Nat, B: Nat> = Both<Q, R>;
    type Lowest<N: Nat, D: Nat> = Both<N, D>;
}

impl Bool for False {
    type Not = True;
    type Or<B: Bool> = B;
    choices!(B);
    type Carried<Q: Nat, R: Nat, B: Nat> =
        <IsLess<Minus<R, B>, B> as Bool>::Carried<Plus<One, Q>, Minus<R, B>, B>;
    type Lowest<N: Nat, D: Nat> = Both<Quotient<N, Gcd<D, N>>, Quotient<D, Gcd<D, N>>>;
}

/// The bound by which a rule demands something.
pub trait Holds {}
impl Holds for True {}

// These settle on their first argument where they can, even if the second depends on a generic
// dimension, and so is unknown.
pub type Not<A> = <A as Bool>::Not;
pub type Or<A, B> = <A as Bool>::Or<B>;
pub type And<A, B> = Not<Or<Not<A>, Not<B>>>;
pub type If<C, A, B> = <C as Bool>::If<A, B>;
pub type IfNat<C, A, B> = <C as Bool>::IfNat<A, B>;
pub type IfPoly<C, A, B> = <C as Bool>::IfPoly<A, B>;

pub struct Less;
pub struct Equal;
pub struct Greater;

pub trait Order {
    type IsLess: Bool;
    type IsEqual: Bool;
    /// This order, with `O` to break a tie.
    type Then<O: Order>: Order;
}

impl Order for Less {
    type IsLess = True;
    type IsEqual = False;
    type Then<O: Order> = Less;
}

impl Order for Equal {
    type IsLess = False;
    type IsEqual = True;
    type Then<O: Order> = O;
}

impl Order for Greater {
    type IsLess = False;
    type IsEqual = False;
    type Then<O: Order> = Greater;
}

pub type Then<A, B> = <A as Order>::Then<B>;
pub type IsLess<A, B> = <Compare<A, B> as Order>::IsLess;
pub type IsEqual<A, B> = <Compare<A, B> as Order>::IsEqual;
