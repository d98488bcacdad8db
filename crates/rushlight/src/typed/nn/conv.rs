//! The convolutional layers.

use super::wrapper;
use crate::context::op;
use crate::nn::{self, ConvOptions, Layer};
use crate::typed::rules::{Convolve, ConvolveTransposed};
use crate::typed::spatial::conv_options;
use crate::typed::tensor::run;
use crate::typed::{Constant, Dim, Fixed, FixedShape, Shape, Sizes, Sliding, Typed, Window};
use crate::{Error, Result};

macro_rules! convolutions {
    ($($(#[$doc:meta])* $name:ident $transposed:literal $rule:ident;)*) => {$(
        wrapper! {
            $(#[$doc])*
            $name[const N: usize, In, Out, Kernel, W][N, In, Out, Kernel, W]
            (nn::Conv<N, $transposed>) (In, Out, Kernel, W)
        }

        impl<const N: usize, In: Constant, Out: Constant, Kernel: FixedShape, W: Sliding>
            $name<N, In, Out, Kernel, W>
        {
            /// A layer with a bias.
            #[track_caller]
            pub fn new() -> Result<Self> {
                Self::with(ConvOptions::default())
            }

            /// A layer with the bias and the padding mode of `options`. The type decides the rest.
            #[track_caller]
            pub fn with(options: ConvOptions) -> Result<Self> {
                let options = conv_options::<W>(options)?;
                nn::Conv::with(In::VALUE, Out::VALUE, Kernel::SIZES, options).map(Self::wrap)
            }
        }

        impl<const N: usize, In, Out, Kernel, W> $name<N, In, Out, Kernel, W> {
            /// Applies the layer.
            #[track_caller]
            pub fn forward<S>(&self, input: &Typed<S>) -> Result<Typed<S::Output>>
            where
                S: Shape + $rule<In, Out, Kernel, W>,
            {
                run(nn::Conv::<N, $transposed>::NAME, &[input], || self.0.forward(input))
            }
        }

        /// The layer's own options stay in force. If they are not those of `W`, the check of each
        /// result finds any difference in its shape.
        impl<const N: usize, In: Dim, Out: Dim, Kernel: FixedShape, W: Sliding>
            TryFrom<nn::Conv<N, $transposed>> for $name<N, In, Out, Kernel, W>
        {
            type Error = Error;

            #[track_caller]
            fn try_from(layer: nn::Conv<N, $transposed>) -> Result<Self> {
                op(nn::Conv::<N, $transposed>::NAME, || {
                    let shape = layer.weight.shape();
                    let mut channels = [shape[1] * W::GROUPS, shape[0]];
                    channels.rotate_left(usize::from($transposed));
                    Sizes::new().bind::<(In, Out)>(&channels)?;
                    Sizes::new().bind::<Kernel>(&shape[2..])?;
                    Ok(Self::wrap(layer))
                })
            }
        }
    )*};
}

convolutions! {
    /// [`nn::Conv`] in `N` dimensions, from `In` channels to `Out`, with any `Kernel` and
    /// [`Window`]. Where all dimensions are alike, use a name such as [`Conv2d`].
    Conv false Convolve;
    /// As [`Conv`], transposed.
    ConvTranspose true ConvolveTransposed;
}

macro_rules! aliases {
    ($($conv:ident $transposed:ident $dims:literal $kernel:ty;)*) => {$(
        #[doc = concat!("[`nn::", stringify!($conv), "`], with a kernel of `K`.")]
        pub type $conv<
            In,
            Out,
            const K: usize,
            const STRIDE: usize = 1,
            const PADDING: usize = 0,
            const DILATION: usize = 1,
            const GROUPS: usize = 1,
        > = Conv<
            $dims,
            In,
            Out,
            $kernel,
            Window<Fixed<STRIDE>, Fixed<PADDING>, Fixed<DILATION>, Fixed<GROUPS>>,
        >;

        #[doc = concat!("[`nn::", stringify!($transposed), "`], with a kernel of `K`.")]
        pub type $transposed<
            In,
            Out,
            const K: usize,
            const STRIDE: usize = 1,
            const PADDING: usize = 0,
            const OUTPUT_PADDING: usize = 0,
        > = ConvTranspose<
            $dims,
            In,
            Out,
            $kernel,
            Window<Fixed<STRIDE>, Fixed<PADDING>, Fixed<1>, Fixed<1>, Fixed<OUTPUT_PADDING>>,
        >;
    )*};
}

aliases! {
    Conv1d ConvTranspose1d 1 (Fixed<K>,);
    Conv2d ConvTranspose2d 2 (Fixed<K>, Fixed<K>);
    Conv3d ConvTranspose3d 3 (Fixed<K>, Fixed<K>, Fixed<K>);
}
