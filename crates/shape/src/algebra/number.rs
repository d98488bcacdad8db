//! Arithmetic as it is done on paper. Decimal digits keep the recursion a third as deep as bits
//! would, and so well inside the compiler's default limit.

use core::marker::PhantomData;

use super::logic::{Bool, Equal, False, Greater, IfNat, IsLess, Less, Order, Then, True};
use super::numeral::{Chapter, Page};

#[rustfmt::skip]
pub trait Digit: Chapter {
    /// The number of this one digit.
    type Alone: Nat;
    type With<B: Digit>: Pair;
    type Pick<A0, A1, A2, A3, A4, A5, A6, A7, A8, A9>;
    type PickPair<A0: Pair, A1: Pair, A2: Pair, A3: Pair, A4: Pair, A5: Pair, A6: Pair, A7: Pair, A8: Pair, A9: Pair>: Pair;
    type PickPage<A0: Page, A1: Page, A2: Page, A3: Page, A4: Page, A5: Page, A6: Page, A7: Page, A8: Page, A9: Page>: Page;
}

/// What two digits give: each result's last digit, and what passes to the next column.
pub trait Pair {
    type Sum: Digit;
    type Carry: Digit;
    type Difference: Digit;
    type Borrow: Digit;
    type Product: Digit;
    type Tens: Digit;
    type Order: Order;
}

rushlight_shape_macros::digit_tables!();

pub struct Zero;
/// `10 · Rest + Last`. There is never a leading zero, so equal numbers are one type.
pub struct Digits<Last, Rest>(PhantomData<(Last, Rest)>);
pub type One = Digits<D1, Zero>;

pub trait Nat {
    type Last: Digit;
    type Rest: Nat;
    type IsZero: Bool;
    /// `10 · Self + D`.
    type Shift<D: Digit>: Nat;
    type Plus<B: Nat>: Nat;
    /// Meaningless if `B` is greater.
    type Minus<B: Nat>: Nat;
    type Scaled<D: Digit>: Nat;
    type Times<B: Nat>: Nat;
    /// The quotient and the remainder. `B` is not zero.
    type Divide<B: Nat>: Two;
    type Gcd<B: Nat>: Nat;
    type Compare<B: Nat>: Order;
}

impl Nat for Zero {
    type Last = D0;
    type Rest = Zero;
    type IsZero = True;
    type Shift<D: Digit> = D::Alone;
    type Plus<B: Nat> = B;
    type Minus<B: Nat> = Zero;
    type Scaled<D: Digit> = Zero;
    type Times<B: Nat> = Zero;
    type Divide<B: Nat> = Both<Zero, Zero>;
    type Gcd<B: Nat> = B;
    type Compare<B: Nat> = <B::IsZero as Bool>::IfOrder<Equal, Less>;
}

/// An entry of the table for two digits.
macro_rules! of {
    ($a:ty, $b:ty, $entry:ident) => {
        <<$a as Digit>::With<$b> as Pair>::$entry
    };
}

impl<L: Digit, R: Nat> Nat for Digits<L, R> {
    type Last = L;
    type Rest = R;
    type IsZero = False;
    type Shift<D: Digit> = Digits<D, Self>;
    type Plus<B: Nat> =
        Shift<Raised<R::Plus<B::Rest>, of!(L, B::Last, Carry)>, of!(L, B::Last, Sum)>;
    type Minus<B: Nat> =
        Shift<R::Minus<Raised<B::Rest, of!(L, B::Last, Borrow)>>, of!(L, B::Last, Difference)>;
    type Scaled<D: Digit> = Shift<Raised<R::Scaled<D>, of!(L, D, Tens)>, of!(L, D, Product)>;
    type Times<B: Nat> = Plus<Shift<R::Times<B>, D0>, B::Scaled<L>>;
    type Divide<B: Nat> =
        Carried<Shift<First<R::Divide<B>>, D0>, Shift<Second<R::Divide<B>>, L>, B>;
    type Gcd<B: Nat> = Gcd<Second<B::Divide<Self>>, Self>;
    type Compare<B: Nat> = Then<R::Compare<B::Rest>, of!(L, B::Last, Order)>;
}

type Raised<N, D> = Plus<<D as Digit>::Alone, N>;
type Carried<Q, R, B> = <IsLess<R, B> as Bool>::Carried<Q, R, B>;

pub struct Both<A, B>(PhantomData<(A, B)>);

pub trait Two {
    type First: Nat;
    type Second: Nat;
}

impl<A: Nat, B: Nat> Two for Both<A, B> {
    type First = A;
    type Second = B;
}

pub type First<T> = <T as Two>::First;
pub type Second<T> = <T as Two>::Second;

pub type Last<N> = <N as Nat>::Last;
pub type Rest<N> = <N as Nat>::Rest;
pub type IsZero<N> = <N as Nat>::IsZero;
pub type Shift<N, D> = <N as Nat>::Shift<D>;
pub type Plus<A, B> = <A as Nat>::Plus<B>;
pub type Minus<A, B> = <A as Nat>::Minus<B>;
pub type Times<A, B> = <A as Nat>::Times<B>;
pub type Gcd<A, B> = <A as Nat>::Gcd<B>;
pub type Compare<A, B> = <A as Nat>::Compare<B>;

// A rule that refuses a divisor of zero is still evaluated in full, and must end.
type Division<A, B> = <A as Nat>::Divide<IfNat<IsZero<B>, One, B>>;
pub type Quotient<A, B> = First<Division<A, B>>;
pub type Remainder<A, B> = Second<Division<A, B>>;
