//! Between digits, which can be computed with, and [`Fixed`], which can be read. Stable Rust turns
//! no generic constant into another, so both ways go through tables.

use super::logic::{False, If, IsLess, True};
use super::number::{D0, D1, D2, D3, D4, D5, D6, D7, D8, D9};
use super::number::{Digit, Digits, IsZero, Last, Nat, Plus, Rest, Shift, Zero};
use crate::{Dyn, Fixed, digits};

/// A small constant's digits.
pub trait Spelled {
    type Digits: Nat;
}

/// Three more digits of a large size; or, for `()`, none.
pub trait Group: 'static {
    const SCALE: usize;
    const VALUE: usize;
    type After<N: Nat>: Nat;
}

impl Group for () {
    const SCALE: usize = 1;
    const VALUE: usize = 0;
    type After<N: Nat> = N;
}

/// A hundred entries, by their tens and units. Sizes among them are followed by the groups given.
pub trait Page {
    type Entry<T: Digit, U: Digit, A, B, C>;
}

/// The pages under one digit.
pub trait Chapter {
    /// With this digit as the thousands, and `H` as the hundreds: plain sizes.
    type Plain<H: Digit>: Page;
    /// With this digit as the hundreds: groups.
    type Groups: Page;
}

rushlight_shape_macros::number_tables!();

type Entry<P, N, A, B, C> = <P as Page>::Entry<Last<Rest<N>>, Last<N>, A, B, C>;
type Hundreds<N> = Last<Rest<Rest<N>>>;
type Thousands<N> = Rest<Rest<Rest<N>>>;
type Lead<N, A = (), B = (), C = ()> =
    Entry<<Last<Thousands<N>> as Chapter>::Plain<Hundreds<N>>, N, A, B, C>;
type LastGroup<N> = Entry<<Hundreds<N> as Chapter>::Groups, N, (), (), ()>;

/// Writes a number, given whether it has no more than the digits of a lead. Only the branch that is
/// taken is evaluated.
pub trait Write {
    type Whole<N: Nat>;
    type AfterOne<N: Nat, A>;
    type AfterTwo<N: Nat, A, B>;
}

impl Write for True {
    type Whole<N: Nat> = Lead<N>;
    type AfterOne<N: Nat, A> = Lead<N, A>;
    type AfterTwo<N: Nat, A, B> = Lead<N, A, B>;
}

type IsShort<N> = IsZero<Thousands<N>>;

impl Write for False {
    type Whole<N: Nat> = <IsShort<Thousands<N>> as Write>::AfterOne<Thousands<N>, LastGroup<N>>;
    type AfterOne<N: Nat, A> =
        <IsShort<Thousands<N>> as Write>::AfterTwo<Thousands<N>, LastGroup<N>, A>;
    type AfterTwo<N: Nat, A, B> =
        If<IsShort<Thousands<N>>, Lead<Thousands<N>, LastGroup<N>, A, B>, Dyn>;
}

/// A number as a dimension. Past 12 digits it is unknown.
pub type Numeral<N> = <IsLess<Thousands<N>, Digits<D5, Zero>> as Write>::Whole<N>;

type Small<const N: usize> = <Fixed<N> as Spelled>::Digits;
type Append<N, const GROUP: usize> = Plus<Shift<Shift<Shift<N, D0>, D0>, D0>, Small<GROUP>>;

/// The digits of a constant, from its groups of three.
pub type Grouped<const A: usize, const B: usize, const C: usize, const D: usize> =
    Append<Append<Append<Small<A>, B>, C>, D>;

/// A constant as a dimension.
pub type FromGroups<const A: usize, const B: usize, const C: usize, const D: usize> =
    Numeral<Grouped<A, B, C, D>>;

/// Group number `at` of `value`, counting from its end.
pub const fn group(value: usize, at: u32) -> usize {
    assert!((value as u64) < 1000_u64.pow(4), "a size has up to 12 digits");
    value / 1000_usize.pow(at) % 1000
}
