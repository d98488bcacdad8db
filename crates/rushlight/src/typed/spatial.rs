//! Convolution, pooling and resampling.

use super::elementwise::twin;
use super::rules::{Col2Im, Conv, ConvTranspose, GridSample, Im2Col, PixelShuffle, PixelUnshuffle};
use super::rules::{Interpolate, Pool, Resample};
use super::tensor::{run, run_sized};
use super::view::resolved;
use super::{Fixed, FixedShape, Shape, Sliding, Typed, Window};
use crate::error::ensure;
use crate::nn::{ConvOptions, GridSampleOptions, InterpolateOptions, PoolOptions};
use crate::{Result, Tensor};

/// `options`, with those that decide the result's shape taken from `W`.
pub(super) fn conv_options<W: Sliding>(options: ConvOptions) -> Result<ConvOptions> {
    ensure!(!W::CEIL_MODE, Argument, "only pools have a ceil mode");
    let options = options.stride(W::STRIDE).padding(W::PADDING).dilation(W::DILATION);
    Ok(options.groups(W::GROUPS).output_padding(W::OUTPUT_PADDING))
}

fn pool_options<W: Sliding>() -> Result<PoolOptions> {
    let plain = W::GROUPS == 1 && W::OUTPUT_PADDING == [0];
    ensure!(plain, Argument, "only convolutions have groups and output padding");
    let options = PoolOptions::default().stride(W::STRIDE).padding(W::PADDING);
    Ok(options.dilation(W::DILATION).ceil_mode(W::CEIL_MODE))
}

macro_rules! convolutions {
    ($($name:ident $rule:ident $dims:literal,)*) => {$(
        #[doc = twin!($name)]
        /// The bias is checked when the op runs.
        #[track_caller]
        pub fn $name<Weight: Shape, W: Sliding>(
            &self,
            weight: &Typed<Weight>,
            bias: Option<&Tensor>,
            _window: W,
        ) -> Result<Typed<S::Output>>
        where
            S: $rule<$dims, Weight, W>,
        {
            run(stringify!($name), &[self, weight], || {
                self.0.$name(weight, bias, conv_options::<W>(ConvOptions::default())?)
            })
        }
    )*};
}

macro_rules! pools {
    ($($dims:literal $kernel:ty: $($name:ident $with:ident $adaptive:ident),*;)*) => {$($(
        #[doc = twin!($name)]
        /// The windows have the size `K`, and lie side by side.
        #[track_caller]
        pub fn $name<const K: usize>(&self) -> Result<Typed<S::Output>>
        where
            S: Pool<$dims, $kernel, Window<Fixed<K>>>,
        {
            self.0.$name(K).map(Typed::proved)
        }

        #[doc = twin!($with)]
        /// The window's stride is 1 unless it is set.
        #[track_caller]
        pub fn $with<Kernel: FixedShape, W: Sliding>(&self, _window: W) -> Result<Typed<S::Output>>
        where
            S: Pool<$dims, Kernel, W>,
        {
            run(stringify!($name), &[self], || self.0.$with(Kernel::SIZES, pool_options::<W>()?))
        }

        #[doc = twin!($adaptive)]
        #[track_caller]
        pub fn $adaptive<To: FixedShape>(&self) -> Result<Typed<S::Output>>
        where
            S: Resample<$dims, To>,
        {
            self.0.$adaptive(To::SIZES).map(Typed::proved)
        }
    )*)*};
}

impl<S: Shape> Typed<S> {
    convolutions! {
        conv1d Conv 1,
        conv2d Conv 2,
        conv3d Conv 3,
        conv_transpose1d ConvTranspose 1,
        conv_transpose2d ConvTranspose 2,
        conv_transpose3d ConvTranspose 3,
    }

    pools! {
        1 (Fixed<K>,):
            max_pool1d max_pool1d_with adaptive_max_pool1d,
            avg_pool1d avg_pool1d_with adaptive_avg_pool1d;
        2 (Fixed<K>, Fixed<K>):
            max_pool2d max_pool2d_with adaptive_max_pool2d,
            avg_pool2d avg_pool2d_with adaptive_avg_pool2d;
        3 (Fixed<K>, Fixed<K>, Fixed<K>):
            max_pool3d max_pool3d_with adaptive_max_pool3d,
            avg_pool3d avg_pool3d_with adaptive_avg_pool3d;
    }

    #[doc = twin!(interpolate)]
    /// The sizes `To` are fixed, or computed from this tensor's names: `shape![2 * H, 2 * W]`.
    #[track_caller]
    pub fn interpolate<To: Shape>(&self, options: InterpolateOptions) -> Result<Typed<S::Output>>
    where
        S: Interpolate<To>,
    {
        run_sized("interpolate", &[self], |sizes| {
            self.0.interpolate(&resolved::<To>(sizes, 0)?[..], options)
        })
    }

    #[doc = twin!(grid_sample)]
    #[track_caller]
    pub fn grid_sample<Grid: Shape>(
        &self,
        grid: &Typed<Grid>,
        options: GridSampleOptions,
    ) -> Result<Typed<S::Output>>
    where
        S: GridSample<Grid>,
    {
        run("grid_sample", &[self, grid], || self.0.grid_sample(grid, options))
    }

    #[doc = twin!(pixel_shuffle)]
    #[track_caller]
    pub fn pixel_shuffle<const F: usize>(&self) -> Result<Typed<S::Output>>
    where
        S: PixelShuffle<Fixed<F>>,
    {
        self.0.pixel_shuffle(F).map(Typed::proved)
    }

    #[doc = twin!(pixel_unshuffle)]
    #[track_caller]
    pub fn pixel_unshuffle<const F: usize>(&self) -> Result<Typed<S::Output>>
    where
        S: PixelUnshuffle<Fixed<F>>,
    {
        self.0.pixel_unshuffle(F).map(Typed::proved)
    }

    #[doc = twin!(im2col)]
    #[track_caller]
    pub fn im2col<Kernel: FixedShape, W: Sliding>(&self, _window: W) -> Result<Typed<S::Output>>
    where
        S: Im2Col<Kernel, W>,
    {
        run("im2col", &[self], || {
            self.0.im2col(Kernel::SIZES, conv_options::<W>(ConvOptions::default())?)
        })
    }

    #[doc = twin!(fold)]
    #[track_caller]
    pub fn fold<To: FixedShape, Kernel: FixedShape, W: Sliding>(
        &self,
        _window: W,
    ) -> Result<Typed<S::Output>>
    where
        S: Col2Im<To, Kernel, W>,
    {
        run("fold", &[self], || {
            self.0.fold(To::SIZES, Kernel::SIZES, conv_options::<W>(ConvOptions::default())?)
        })
    }
}
