//! Rules over `[batch, channels, spatial..]`, where the batch may be absent.
//!
//! A named spatial size keeps its name through a window that keeps the size. Otherwise the result
//! is rounded, which the algebra cannot say, and so it is unknown.

use super::parts::*;
use super::view::ProductWith;
use crate::algebra::list::AsTuple;
use crate::window::{Options, PerDim};

/// An image, cut around its channels: the spatial dimensions are as many as `Kernel` has.
pub trait Image<Kernel> {
    type Batch: List;
    type Channels;
    type Spatial: List;
}

impl<L: List, Kernel, Spatial: List, Rest: Pop<Tail: AtMostOne>> Image<Kernel> for L
where
    Reversed<L>: Cut<Kernel, Front = Spatial, Back = Rest>,
{
    type Batch = Rest::Tail;
    type Channels = Rest::Head;
    type Spatial = Reversed<Spatial>;
}

pub trait AtMostOne {}
impl AtMostOne for Nil {}
impl<D> AtMostOne for list![D] {}

/// A list of `N` items.
pub trait HasLen<const N: usize> {}
impl<A> HasLen<1> for list![A] {}
impl<A, B> HasLen<2> for list![A, B] {}
impl<A, B, C> HasLen<3> for list![A, B, C] {}

type Stride<W> = Value<<<W as Options>::Stride as PerDim>::First>;
type Padding<W> = Value<<<W as Options>::Padding as PerDim>::First>;
type Dilation<W> = Value<<<W as Options>::Dilation as PerDim>::First>;
type Extra<W> = Value<<<W as Options>::Extra as PerDim>::First>;
type Padded<N, W> = Plus<Plus<Padding<W>, Padding<W>>, N>;
/// The distance that one window covers.
type Span<K, W> = Plus<One, Times<Dilation<W>, Minus<Value<K>, One>>>;
type Moves<K, W> = Not<Or<IsNothing<K>, IsEqual<Times<Stride<W>, Dilation<W>>, Zero>>>;
type Keeps<K, W> =
    And<IsFixed<K>, And<IsEqual<Stride<W>, One>, IsEqual<Span<K, W>, Padded<One, W>>>>;
type BothFixed<K, D> = And<IsFixed<K>, IsFixed<D>>;

type Extent<D, W> =
    Plus<IfNat<<W as Options>::Ceils, Minus<Stride<W>, One>, Zero>, Padded<Value<D>, W>>;
type Steps<K, D, W> = Quotient<Minus<Extent<D, W>, Span<K, W>>, Stride<W>>;
/// In ceil mode, a last window that would start past the end is left out.
type Overshoots<K, D, W> = And<
    <W as Options>::Ceils,
    Not<IsLess<Times<Stride<W>, Steps<K, D, W>>, Plus<Padding<W>, Value<D>>>>,
>;
type Count<K, D, W> = Plus<IfNat<Overshoots<K, D, W>, Zero, One>, Steps<K, D, W>>;

/// For a kernel: the number of windows along each of `Lens`.
pub trait Slide<Lens, W> {
    type Output: List;
}

impl<W> Slide<Nil, W> for Nil {
    type Output = Nil;
}

impl<K: Size, Ks: Slide<Ds, W::Next>, D: Size, Ds, W: Options> Slide<Cons<D, Ds>, W> for Cons<K, Ks>
where
    Moves<K, W>: Holds,
    Or<Keeps<K, W>, Not<And<BothFixed<K, D>, IsLess<Extent<D, W>, Span<K, W>>>>>: Holds,
{
    type Output = Cons<If<Keeps<K, W>, D, Maybe<BothFixed<K, D>, Count<K, D, W>>>, Ks::Output>;
}

type Reach<K, D, W> = Plus<Extra<W>, Plus<Span<K, W>, Times<Stride<W>, Minus<Value<D>, One>>>>;
type Cropped<K, D, W> = Minus<Reach<K, D, W>, Padded<Zero, W>>;
/// Whether the result is the stride times the input, whatever size that has.
type Scales<K, W> = And<IsFixed<K>, IsEqual<Plus<Extra<W>, Span<K, W>>, Padded<Stride<W>, W>>>;
type Scaled<D, W> =
    Written<<PolyOf<D> as Poly>::Times<PolyOf<<<W as Options>::Stride as PerDim>::First>>>;

/// For a kernel: the lengths that have `Counts` windows.
pub trait Spread<Counts, W> {
    type Output: List;
}

impl<W> Spread<Nil, W> for Nil {
    type Output = Nil;
}

impl<K: Size, Ks: Spread<Ds, W::Next>, D: Size, Ds, W: Options> Spread<Cons<D, Ds>, W>
    for Cons<K, Ks>
where
    Moves<K, W>: Holds,
    Or<Scales<K, W>, Or<Not<BothFixed<K, D>>, IsLess<Padded<Zero, W>, Reach<K, D, W>>>>: Holds,
{
    type Output =
        Cons<If<Scales<K, W>, Scaled<D, W>, Maybe<BothFixed<K, D>, Cropped<K, D, W>>>, Ks::Output>;
}

rule! {
    /// A convolutional layer from `In` to `Out` channels.
    Convolve[In, Out, Kernel, W]
    "conv: `{Self}` does not fit a kernel of `{Kernel}` from `{In}` channels, with `{W}`",
    "expected `[batch, {In}, ..]`, with room for the kernel";
    for [In, Out, Kernel, W]
    given [In, Out, Kernel: AsList<List = K>, K: Slide<Lens, W>, W, Batch: List, Lens] where [
        S::List: Image<K, Batch = Batch, Channels: Same<In>, Spatial = Lens>,
    ] => Joined<Batch, Cons<Out, K::Output>>
}

rule! {
    /// A transposed convolutional layer from `In` to `Out` channels.
    ConvolveTransposed[In, Out, Kernel, W]
    "conv_transpose: `{Self}` does not fit a kernel of `{Kernel}` from `{In}` channels, with `{W}`",
    "expected `[batch, {In}, ..]`, of which the padding leaves something";
    for [In, Out, Kernel, W]
    given [In, Out, Kernel: AsList<List = K>, K: Spread<Lens, W>, W, Batch: List, Lens] where [
        S::List: Image<K, Batch = Batch, Channels: Same<In>, Spatial = Lens>,
    ] => Joined<Batch, Cons<Out, K::Output>>
}

/// The weight of a convolution in `N` dimensions, whose second dimension is that of one group.
pub trait Filters<const N: usize, W> {
    type First;
    type Second;
    type Kernel;
}

impl<A: Size, B: Multiply<W::Groups>, K: HasLen<N> + AsTuple, const N: usize, W: Options>
    Filters<N, W> for list![A, B; K]
where
    Divides<W::Groups, A>: Holds,
{
    type First = A;
    type Second = B::Output;
    type Kernel = K::Tuple;
}

rule! {
    /// A convolution in `N` dimensions, by a weight of `[out, in / groups, kernel..]`.
    Conv[const N: usize, Weight, W]
    "conv{N}d: `{Self}` does not fit a weight of `{Weight}`, with `{W}`",
    "expected `[batch, in, ..]` and `[out, in / groups, kernel..]`, with room for the kernel";
    for [N, Weight, W] given [const N: usize, Weight: AsList<List = F>, F: Filters<N, W>, W]
    where [S: Convolve<F::Second, F::First, F::Kernel, W, Output = O>,] => O
}

rule! {
    /// A transposed convolution in `N` dimensions, by a weight of `[in, out / groups, kernel..]`.
    ConvTranspose[const N: usize, Weight, W]
    "conv_transpose{N}d: `{Self}` does not fit a weight of `{Weight}`, with `{W}`",
    "expected `[batch, in, ..]` and `[in, out / groups, kernel..]`";
    for [N, Weight, W] given [const N: usize, Weight: AsList<List = F>, F: Filters<N, W>, W]
    where [S: ConvolveTransposed<F::First, F::Second, F::Kernel, W, Output = O>,] => O
}

rule! {
    /// A pool in `N` dimensions.
    Pool[const N: usize, Kernel, W]
    "pool{N}d: `{Self}` does not fit a kernel of `{Kernel}`, with `{W}`",
    "expected a batch, channels and {N} more, with room for the kernel";
    for [N, Kernel, W]
    given [const N: usize, Kernel: AsList<List = K>, K: HasLen<N> + Slide<Lens, W>, W, Lens] where [
        S::List: Image<K, Spatial = Lens>,
    ] => Joined<<S::List as Image<K>>::Batch, Cons<<S::List as Image<K>>::Channels, K::Output>>
}

rule! {
    /// Adaptive pooling: the `N` spatial dimensions become `To`.
    Resample[const N: usize, To] "adaptive_pool{N}d: cannot pool `{Self}` to `{To}`",
    "expected a batch, channels and {N} more, and a size for each of those";
    for [N, To] given [const N: usize, To: AsList<List = T>, T: HasLen<N> + List] where [
        S::List: Image<T>,
    ] => Joined<<S::List as Image<T>>::Batch, Cons<<S::List as Image<T>>::Channels, T>>
}

rule! {
    /// `interpolate`: all that follows the batch and the channels becomes `To`.
    Interpolate[To] "interpolate: cannot resize `{Self}` to `{To}`",
    "expected a batch, channels, and a dimension for each new size";
    for [To] given [To: AsList<List = T>, T: Pop + List, Batch: Pop + List] where [
        S::List: Image<T, Batch = Batch>,
    ] => Joined<Batch, Cons<<S::List as Image<T>>::Channels, T>>
}

rule! {
    /// `grid_sample`: `[batch, channels, ..]` at the points of `[batch, .., coordinates]`.
    GridSample[Grid] "grid_sample: a grid of `{Grid}` does not fit `{Self}`",
    "expected `[batch, channels, h, w]` and `[batch, rows, columns, 2]`";
    for [Grid] given [Grid: AsList, L] where [S::List: Sample<Grid::List, Output = L>,] => L
}

pub trait Sample<Grid> {
    type Output;
}

impl<B: Same<G>, C, H, W, G, Rows, Columns, X: Same<Fixed<2>>> Sample<list![G, Rows, Columns, X]>
    for list![B, C, H, W]
{
    type Output = list![B::Met, C, Rows, Columns];
}

rule! {
    /// `pixel_shuffle`: `F * F` channels become `F` rows and `F` columns.
    PixelShuffle[F] "pixel_shuffle: cannot spread the channels of `{Self}` by a factor of `{F}`",
    "expected `[.., channels, h, w]`, with channels that the factor's square divides";
    for [F]
    given [F: Multiply<F, Output = Area>, Area, C: DivideBy<Area>, H: Multiply<F>, W: Multiply<F>]
    where [S::List: At<-3, Item = C> + At<-2, Item = H> + At<-1, Item = W>,]
    => Joined<<S::List as At<-3>>::Before, list![C::Output, H::Output, W::Output]>
}

rule! {
    /// `pixel_unshuffle`: `F` rows and `F` columns become `F * F` channels.
    PixelUnshuffle[F] "pixel_unshuffle: cannot shrink `{Self}` by a factor of `{F}`",
    "expected `[.., channels, h, w]`, with a height and a width that the factor divides";
    for [F]
    given [F: Multiply<F, Output = Area>, Area, C: Multiply<Area>, H: DivideBy<F>, W: DivideBy<F>]
    where [S::List: At<-3, Item = C> + At<-2, Item = H> + At<-1, Item = W>,]
    => Joined<<S::List as At<-3>>::Before, list![C::Output, H::Output, W::Output]>
}

rule! {
    /// `im2col`: images become `[batch, channels * kernel, windows]`.
    Im2Col[Kernel, W] "im2col: `{Self}` does not fit a kernel of `{Kernel}`, with `{W}`",
    "expected `[batch, channels, h, w]`, with room for the kernel";
    for [Kernel, W]
    given [Kernel: AsList<List = K>, K: HasLen<2>, W, C, Lens, Rows, Columns] where [
        S::List: Image<K, Channels = C, Spatial = Lens>,
        K: ProductWith<C, Output = Rows>,
        K: Slide<Lens, W, Output: ProductWith<Fixed<1>, Output = Columns>>,
    ] => Joined<<S::List as Image<K>>::Batch, list![Rows, Columns]>
}

rule! {
    /// `fold`, the adjoint of `im2col`, into images of the size `To`.
    Col2Im[To, Kernel, W]
    "fold: `{Self}` does not hold the windows of `{Kernel}` over `{To}`, with `{W}`",
    "expected `[batch, channels * kernel, windows]`";
    for [To, Kernel, W] given [
        To: AsList, Kernel: AsList<List = K>, K: HasLen<2>, W, Batch: List, Area, Count, C,
        Columns: Pop<Head: Same<Count>>,
    ] where [
        K: ProductWith<Fixed<1>, Output = Area>,
        K: Slide<To::List, W, Output: ProductWith<Fixed<1>, Output = Count>>,
        S::List: Image<list![()], Batch = Batch, Spatial = Columns>,
        S::List: Image<list![()], Channels: DivideBy<Area, Output = C>>,
    ] => Joined<Batch, Cons<C, To::List>>
}
