//! Dimensions: fixed, named, unknown, or computed from those.

use core::any::TypeId;
use core::marker::PhantomData;

use crate::algebra::logic::{And, Bool, Holds, If, IfPoly, IsEqual, IsLess, Not, Or};
use crate::algebra::number::{IsZero, Minus, Nat, One, Remainder};
use crate::algebra::numeral::{Group, Numeral, Spelled};
use crate::algebra::polynomial::{OfName, OfNumber, Poly, Vague};
use crate::relation::{Fade, Same, Stretch, Within};
use crate::sizes::Form;

/// One dimension of a [`Shape`](crate::Shape). As a bound, it is enough for a dimension to match
/// itself and to broadcast with 1.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a dimension",
    label = "not a dimension",
    note = "declare a name with `dims!(Name)`, and write a size from 5000 up as `dim![5000]`"
)]
pub trait Dim:
    Size
    + Same<Self, Met = Self>
    + Same<Dyn, Met = Self>
    + Stretch<Self, Met = Self>
    + Stretch<Fixed<1>, Met = Self>
    + Fade<Self, Met = Self>
    + Fade<Dyn, Met = Dyn>
    + Within<Self>
    + Within<Dyn>
{
    /// The size, if it is fixed. A branch on it is settled at compile time.
    const SIZE: Option<usize> = Self::FORM.number();
}

#[diagnostic::do_not_recommend]
impl<D> Dim for D where
    D: Size
        + Same<D, Met = D>
        + Same<Dyn, Met = D>
        + Stretch<D, Met = D>
        + Stretch<Fixed<1>, Met = D>
        + Fade<D, Met = D>
        + Fade<Dyn, Met = Dyn>
        + Within<D>
        + Within<Dyn>
{
}

/// A dimension, for the compiler and for run time.
pub trait Size: Sized + 'static {
    type Poly: Poly;
    const FORM: Form;
}

/// A size known at compile time. Below 5000 it is `Fixed<768>`; from there on, digits follow in
/// threes, so that 49,152 is `Fixed<49, _152>`. [`dim!`](crate::dim!) writes either.
#[derive(Debug)]
pub struct Fixed<const N: usize, A = (), B = (), C = ()>(PhantomData<(A, B, C)>);

/// A dimension that is [`Fixed`].
#[diagnostic::on_unimplemented(
    message = "the size of `{Self}` is not known at compile time",
    label = "this needs a fixed size"
)]
pub trait Constant: Dim {
    /// The size.
    const VALUE: usize = Self::SIZE.unwrap();
}

#[diagnostic::do_not_recommend]
impl<const N: usize, A, B, C> Constant for Fixed<N, A, B, C> where Self: Dim {}

impl<const N: usize, A: Group, B: Group, C: Group> Size for Fixed<N, A, B, C>
where
    Fixed<N>: Spelled,
{
    type Poly = OfNumber<C::After<B::After<A::After<<Fixed<N> as Spelled>::Digits>>>>;
    const FORM: Form =
        Form::Number(((N * A::SCALE + A::VALUE) * B::SCALE + B::VALUE) * C::SCALE + C::VALUE);
}

/// A dimension that has a name, and gets its size at run time. [`dims!`](crate::dims) declares one.
pub trait Name: 'static {
    /// The name, as written.
    const NAME: &'static str;
    /// Sorts the names in a product.
    #[doc(hidden)]
    type Key: Nat;
}

impl<N: Name> Size for N {
    type Poly = OfName<N>;
    const FORM: Form = Form::Named(N::NAME, TypeId::of::<N>());
}

/// A name's key: its initial, so that most products read in alphabetical order, and then a hash of
/// where it was declared. It has at most nine digits.
pub const fn key(name: &str, place: &str) -> usize {
    let mut hash = 0x811c_9dc5_u32;
    let mut at = 0;
    while at < place.len() {
        hash = (hash ^ place.as_bytes()[at] as u32).wrapping_mul(0x0100_0193);
        at += 1;
    }
    (name.as_bytes()[0] as usize % 32) * 30_000_000 + hash as usize % 30_000_000
}

/// A dimension of which the compiler knows nothing, written `_`. It may meet any other, and the op
/// checks the sizes when it runs.
#[derive(Debug)]
pub struct Dyn;

impl Size for Dyn {
    type Poly = Vague;
    const FORM: Form = Form::Anything;
}

/// `A * B`, as the compiler prints it. Write it with [`dim!`](crate::dim!), which simplifies.
#[derive(Debug)]
pub struct Times<A, B>(PhantomData<(A, B)>);
/// `A / B`, as the compiler prints it.
#[derive(Debug)]
pub struct Over<A, B>(PhantomData<(A, B)>);
/// `A + B`, as the compiler prints it.
#[derive(Debug)]
pub struct Plus<A, B>(PhantomData<(A, B)>);

impl<A: Size, B: Size> Size for Times<A, B> {
    type Poly = Product<A, B>;
    const FORM: Form = Form::Product(&A::FORM, &B::FORM);
}

impl<A: Size, B: Size> Size for Over<A, B> {
    type Poly = Ratio<A, B>;
    const FORM: Form = Form::Quotient(&A::FORM, &B::FORM);
}

impl<A: Size, B: Size> Size for Plus<A, B> {
    type Poly = Sum<A, B>;
    const FORM: Form = Form::Sum(&A::FORM, &B::FORM);
}

pub type PolyOf<D> = <D as Size>::Poly;
pub type Written<P> = <P as Poly>::Written;
type Sum<A, B> = <PolyOf<A> as Poly>::Plus<PolyOf<B>>;
type Product<A, B> = <PolyOf<A> as Poly>::Times<PolyOf<B>>;
type Ratio<A, B> = <PolyOf<A> as Poly>::Times<<PolyOf<B> as Poly>::Inverse>;

pub type IsFixed<D> = <PolyOf<D> as Poly>::IsNumber;
pub type Value<D> = <PolyOf<D> as Poly>::Number;
pub type IsOne<D> = And<IsFixed<D>, IsEqual<Value<D>, One>>;
pub type IsNothing<D> = <PolyOf<D> as Poly>::IsZero;
/// `Test`, if both are fixed. Otherwise it is left for run time.
pub type Unless<A, B, Test> = Or<Not<And<IsFixed<A>, IsFixed<B>>>, Test>;
pub type AtMost<A, B> = Unless<B, A, Not<IsLess<Value<B>, Value<A>>>>;
pub type Divides<A, B> =
    Or<IsOne<A>, Unless<A, B, And<Not<IsNothing<A>>, IsZero<Remainder<Value<B>, Value<A>>>>>>;
/// The number `N` as a dimension if it is `Known`, or else unknown.
pub type Maybe<Known, N> = Written<IfPoly<Known, OfNumber<N>, Vague>>;

/// `Self + B`.
#[diagnostic::on_unimplemented(message = "cannot add the dimensions `{Self}` and `{B}`")]
pub trait AddTo<B> {
    /// The sum.
    type Output: Dim;
}

#[diagnostic::do_not_recommend]
impl<A: Size, B: Size, O: Dim> AddTo<B> for A
where
    IsNothing<B>: Bool<If<A, Written<Sum<A, B>>> = O>,
{
    type Output = O;
}

/// `Self - B`, for fixed sizes.
#[diagnostic::on_unimplemented(
    message = "cannot subtract `{B}` from `{Self}`",
    label = "both must be fixed, and the first no smaller"
)]
pub trait Subtract<B> {
    /// The difference.
    type Output: Dim;
}

#[diagnostic::do_not_recommend]
impl<A: Constant, B: Constant> Subtract<B> for A
where
    AtMost<B, A>: Holds,
    Numeral<Minus<Value<A>, Value<B>>>: Dim,
{
    type Output = Numeral<Minus<Value<A>, Value<B>>>;
}

/// `Self * B`.
#[diagnostic::on_unimplemented(
    message = "cannot multiply the dimensions `{Self}` and `{B}`",
    note = "generic dimensions need the bound `{Self}: Multiply<{B}>`"
)]
pub trait Multiply<B> {
    /// The product.
    type Output: Dim;
}

#[diagnostic::do_not_recommend]
impl<A: Size, B: Size, O: Dim> Multiply<B> for A
where
    IsOne<B>: Bool<If<A, Written<Product<A, B>>> = O>,
{
    type Output = O;
}

/// `Self / B`, which leaves no remainder. Dividing by a sum gives [`Dyn`].
#[diagnostic::on_unimplemented(
    message = "cannot divide `{Self}` by `{B}`",
    label = "dimensions must divide exactly"
)]
pub trait DivideBy<B> {
    /// The quotient.
    type Output: Dim;
}

#[diagnostic::do_not_recommend]
impl<A: Size, B: Size> DivideBy<B> for A
where
    Or<IsOne<B>, Not<Or<IsNothing<B>, <Ratio<A, B> as Poly>::IsFraction>>>: Holds,
    If<IsOne<B>, A, Written<Ratio<A, B>>>: Dim,
{
    type Output = If<IsOne<B>, A, Written<Ratio<A, B>>>;
}
