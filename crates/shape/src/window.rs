//! How the window of a convolution or a pool slides, as a type.

use core::marker::PhantomData;

use crate::algebra::logic::{Bool, False, True};
use crate::{Constant, Fixed};

/// The stride, padding and other options that decide the size of a convolution's or a pool's
/// result. Each is one fixed dimension, or a shape with one for each spatial dimension.
///
/// ```
/// # use rushlight_shape::*;
/// let _: Window<Fixed<2>, shape![1, 0]> = Window::new().stride::<2>().paddings::<shape![1, 0]>();
/// ```
#[must_use]
#[derive(Debug)]
pub struct Window<
    Stride = Fixed<1>,
    Padding = Fixed<0>,
    Dilation = Fixed<1>,
    Groups = Fixed<1>,
    OutputPadding = Fixed<0>,
    const CEIL_MODE: bool = false,
>(PhantomData<(Stride, Padding, Dilation, Groups, OutputPadding)>);

impl Window {
    /// A stride and dilation of 1, for pools too, and no padding.
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::new()
    }
}

impl<S, P, D, G, O, const C: bool> Clone for Window<S, P, D, G, O, C> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S, P, D, G, O, const C: bool> Copy for Window<S, P, D, G, O, C> {}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident[$($generics:tt)*] -> $window:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name<$($generics)*>(self) -> $window {
            Window(PhantomData)
        }
    )*};
}

impl<S, P, D, G, O, const C: bool> Window<S, P, D, G, O, C> {
    setters! {
        /// The distance between windows.
        stride[const N: usize] -> Window<Fixed<N>, P, D, G, O, C>;
        /// A stride for each dimension.
        strides[Each] -> Window<Each, P, D, G, O, C>;
        /// How far to pad both sides.
        padding[const N: usize] -> Window<S, Fixed<N>, D, G, O, C>;
        /// A padding for each dimension.
        paddings[Each] -> Window<S, Each, D, G, O, C>;
        /// The distance between the positions of a window.
        dilation[const N: usize] -> Window<S, P, Fixed<N>, G, O, C>;
        /// A dilation for each dimension.
        dilations[Each] -> Window<S, P, Each, G, O, C>;
        /// Splits a convolution's channels into independent groups.
        groups[const N: usize] -> Window<S, P, D, Fixed<N>, O, C>;
        /// How far a transposed convolution's output goes on at the far end.
        output_padding[const N: usize] -> Window<S, P, D, G, Fixed<N>, C>;
        /// An output padding for each dimension.
        output_paddings[Each] -> Window<S, P, D, G, Each, C>;
        /// Has a pool keep a last window that hangs over the end.
        ceil_mode[] -> Window<S, P, D, G, O, true>;
    }
}

/// A [`Window`], and its options as values. A list has one size, or one for each dimension.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a window of fixed sizes")]
pub trait Sliding: Options {
    /// The distance between windows.
    const STRIDE: &'static [usize] = Self::Stride::SIZES;
    /// How far both sides are padded.
    const PADDING: &'static [usize] = Self::Padding::SIZES;
    /// The distance between the positions of a window.
    const DILATION: &'static [usize] = Self::Dilation::SIZES;
    /// How far a transposed convolution's output goes on at the far end.
    const OUTPUT_PADDING: &'static [usize] = Self::Extra::SIZES;
    /// The number of groups of channels.
    const GROUPS: usize = Self::Groups::VALUE;
    /// Whether a pool keeps a last window that hangs over the end.
    const CEIL_MODE: bool = Self::CEILS;
}

#[diagnostic::do_not_recommend]
impl<W: Options> Sliding for W {}

pub trait Options: 'static {
    type Stride: PerDim;
    type Padding: PerDim;
    type Dilation: PerDim;
    type Extra: PerDim;
    type Groups: Constant;
    type Ceils: Bool;
    const CEILS: bool;
    /// The options of the dimensions after the first.
    type Next: Options;
}

macro_rules! options {
    ($($ceils:literal $truth:ty,)*) => {$(
        impl<S: PerDim, P: PerDim, D: PerDim, G: Constant, O: PerDim> Options
            for Window<S, P, D, G, O, $ceils>
        {
            type Stride = S;
            type Padding = P;
            type Dilation = D;
            type Extra = O;
            type Groups = G;
            type Ceils = $truth;
            const CEILS: bool = $ceils;
            type Next = Window<S::Next, P::Next, D::Next, G, O::Next, $ceils>;
        }
    )*};
}
options!(false False, true True,);

/// One option, for each spatial dimension in turn.
pub trait PerDim: 'static {
    type First: Constant;
    type Next: PerDim;
    const SIZES: &'static [usize];
}

impl<const N: usize, A, B, C> PerDim for Fixed<N, A, B, C>
where
    Self: Constant,
{
    type First = Self;
    type Next = Self;
    const SIZES: &'static [usize] = &[Self::VALUE];
}

macro_rules! per_dim {
    ($(($($dim:ident),*) $next:ty,)*) => {$(
        impl<$($dim: Constant),*> PerDim for ($($dim,)*) {
            type First = A;
            type Next = $next;
            const SIZES: &'static [usize] = &[$($dim::VALUE),*];
        }
    )*};
}
per_dim!((A) Self, (A, B) (B,), (A, B, C) (B, C),);
