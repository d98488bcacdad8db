//! The pooling ops and their arguments, in one, two and three dimensions.

use rushlight_graph::array::{ArrayOp, Pool, PoolKind};

use smallvec::smallvec;

use super::window::{Slide, Slides, per_dim, shape_of};
use super::{pool_average, pool_max};
use crate::context::op;
use crate::error::ensure;
use crate::options::setters;
use crate::tensor::shape::{Signed, check_size, resized};
use crate::trace::arrays;
use crate::{DType, Expr, IntoShape, Result, Tensor};

/// The options of pooling. A size is one number, or one for each spatial dimension.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolOptions {
    /// Empty for the kernel's size.
    stride: Signed,
    padding: Signed,
    dilation: Signed,
    ceil_mode: bool,
    pub(super) count_include_pad: bool,
    pub(super) divisor_override: Option<i64>,
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self {
            stride: Signed::new(),
            padding: smallvec![0],
            dilation: smallvec![1],
            ceil_mode: false,
            count_include_pad: true,
            divisor_override: None,
        }
    }
}

setters! { PoolOptions:
    /// The distance between windows; the kernel's size by default.
    stride: impl IntoShape => stride.signed_sizes();
    /// How far windows reach past both sides: at most half the kernel, and 0 by default.
    padding: impl IntoShape => padding.signed_sizes();
    /// The distance between the positions of a max pool's window; 1 by default.
    dilation: impl IntoShape => dilation.signed_sizes();
    /// Whether a last window that hangs over the end is kept. By default it is not.
    ceil_mode: bool;
    /// Whether an average counts the padding as zeros, as it does by default.
    count_include_pad: bool;
    /// What an average divides by, in place of the number of elements.
    divisor_override: impl Into<Option<i64>> => divisor_override.into();
}

impl PoolOptions {
    pub(super) fn slides(&self, x: &Tensor, dims: usize, kernel: &[isize]) -> Result<Slides> {
        let lens = poolable(x, dims)?;
        let size = per_dim("kernel size", kernel, dims, 1)?;
        let stride = if self.stride.is_empty() { kernel } else { &self.stride };
        let stride = per_dim("stride", stride, dims, 1)?;
        let padding = per_dim("padding", &self.padding, dims, 0)?;
        let dilation = per_dim("dilation", &self.dilation, dims, 1)?;
        let within = padding.iter().zip(&size).all(|(&padding, size)| padding <= size / 2);
        ensure!(within, Argument, "the padding {padding:?} is over half the kernel {size:?}");
        let window = |dim: usize| [size[dim], stride[dim], dilation[dim]];
        (0..dims)
            .map(|dim| Slide::new(lens[dim], window(dim), [padding[dim]; 2], self.ceil_mode))
            .collect()
    }

    /// The pool of `x` as one node of a trace of whole arrays, if every runtime's
    /// operator gives our result at every size.
    fn as_whole(&self, x: &Tensor, slides: &[Slide], kind: PoolKind) -> Option<Pool> {
        if !arrays::is_active() || arrays::windows_vary() {
            return None;
        }
        // Runtimes differ on `ceil_mode`, so it becomes padding, which must be less than a window.
        let after =
            |slide: &Slide| slide.padding + if self.ceil_mode { slide.stride - 1 } else { 0 };
        let agrees = |slide: &Slide| match kind {
            PoolKind::Max => {
                after(slide) < slide.size && (slide.dilation == 1 || slide.padding == 0)
            }
            PoolKind::Average { .. } => !self.ceil_mode && self.divisor_override.is_none(),
        };
        let is_plain = !x.has_values() && !x.requires_grad();
        if !(is_plain && matches!(x.dtype(), DType::F32 | DType::F16) && slides.iter().all(agrees))
        {
            return None;
        }
        Some(Pool {
            kind,
            size: shape_of(&[], slides, |slide| slide.size),
            stride: shape_of(&[], slides, |slide| slide.stride),
            dilation: shape_of(&[], slides, |slide| slide.dilation),
            before: shape_of(&[], slides, |slide| slide.padding),
            after: slides.iter().map(after).collect(),
        })
    }
}

/// The spatial sizes of `x`, of which only the batch may be empty.
fn poolable(x: &Tensor, dims: usize) -> Result<&[usize]> {
    let lens = x.spatial(dims)?;
    let shape = x.shape();
    let empty = shape[shape.len() - dims - 1..].contains(&0);
    ensure!(!empty, Shape, "only the batch may be empty, but the input is {shape:?}");
    Ok(lens)
}

/// Adaptive pooling's windows: number `i` runs from `floor(i * len / count)` up to
/// `ceil((i + 1) * len / count)`. Each slide has the size of its longest window, and describes
/// them fully if `count` divides `len`.
pub(super) fn adaptive_slides(x: &Tensor, dims: usize, output_size: &[isize]) -> Result<Slides> {
    let lens = x.spatial(dims)?;
    let counts = per_dim("output size", output_size, dims, 0)?;
    ensure!(!lens.contains(&0), Shape, "the input {:?} has no extent", x.shape());
    let slide = |(&len, &count): (&usize, &usize)| {
        check_size(&[len, count])?;
        let stride = len / count.max(1);
        let rest = len % count.max(1);
        if arrays::windows_vary() {
            // A window may be longer than it need be, and this length suits any remainder.
            return Ok(Slide { len, size: stride + 2, stride, count, ..Slide::STILL });
        }
        let size = stride + if rest == 0 { 0 } else { 1 + usize::from(count % rest != 0) };
        Ok(Slide { len, size: size.min(len), stride, count, ..Slide::STILL })
    };
    lens.iter().zip(&counts).map(slide).collect()
}

macro_rules! pools {
    ($dims:literal, $shape:literal: $max:ident $max_with:ident $max_indices:ident $avg:ident
     $avg_with:ident $adaptive_avg:ident $adaptive_max:ident $adaptive_indices:ident) => {
        impl Tensor {
            #[doc = concat!("The greatest of each window of `", $shape, "`.")]
            /// The first of equals, or of NaNs, wins. The batch dimension may be absent.
            #[track_caller]
            pub fn $max(&self, kernel_size: impl IntoShape) -> Result<Self> {
                self.$max_with(kernel_size, PoolOptions::default())
            }

            #[doc = concat!("As [`Self::", stringify!($max), "`], with options.")]
            #[track_caller]
            pub fn $max_with(
                &self,
                kernel_size: impl IntoShape,
                options: PoolOptions,
            ) -> Result<Self> {
                let kernel = kernel_size.signed_sizes();
                op(stringify!($max), || self.max_pooled($dims, &kernel, &options))
            }

            /// The greatest of each window, and its row-major position within its channel.
            #[track_caller]
            pub fn $max_indices(
                &self,
                kernel_size: impl IntoShape,
                options: PoolOptions,
            ) -> Result<(Self, Self)> {
                op(stringify!($max), || {
                    let slides = options.slides(self, $dims, &kernel_size.signed_sizes())?;
                    pool_max::with_indices(self, &slides)
                })
            }

            #[doc = concat!("The mean of each window of `", $shape, "`.")]
            /// The batch dimension may be absent.
            #[track_caller]
            pub fn $avg(&self, kernel_size: impl IntoShape) -> Result<Self> {
                self.$avg_with(kernel_size, PoolOptions::default())
            }

            #[doc = concat!("As [`Self::", stringify!($avg), "`], with options.")]
            #[track_caller]
            pub fn $avg_with(
                &self,
                kernel_size: impl IntoShape,
                options: PoolOptions,
            ) -> Result<Self> {
                let kernel = kernel_size.signed_sizes();
                op(stringify!($avg), || self.avg_pooled($dims, &kernel, &options))
            }

            #[doc = concat!("The means of windows that cut `", $shape, "` down to `output_size`.")]
            #[track_caller]
            pub fn $adaptive_avg(&self, output_size: impl IntoShape) -> Result<Self> {
                let size = output_size.signed_sizes();
                op(stringify!($adaptive_avg), || self.adaptive_avg_pooled($dims, &size))
            }

            #[doc = concat!("The maxima of windows that cut `", $shape, "` down to `output_size`.")]
            #[track_caller]
            pub fn $adaptive_max(&self, output_size: impl IntoShape) -> Result<Self> {
                let size = output_size.signed_sizes();
                op(stringify!($adaptive_max), || self.adaptive_max_pooled($dims, &size))
            }

            /// The maxima of adaptive windows, and their row-major positions within their channels.
            #[track_caller]
            pub fn $adaptive_indices(&self, output_size: impl IntoShape) -> Result<(Self, Self)> {
                op(stringify!($adaptive_max), || {
                    poolable(self, $dims)?;
                    let slides = adaptive_slides(self, $dims, &output_size.signed_sizes())?;
                    pool_max::adaptive(self, &slides)
                })
            }
        }
    };
}

pools! {
    1, "[batch, channels, length]": max_pool1d max_pool1d_with max_pool1d_with_indices avg_pool1d
    avg_pool1d_with adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool1d_with_indices
}
pools! {
    2, "[batch, channels, height, width]": max_pool2d max_pool2d_with max_pool2d_with_indices
    avg_pool2d avg_pool2d_with adaptive_avg_pool2d adaptive_max_pool2d
    adaptive_max_pool2d_with_indices
}
pools! {
    3, "[batch, channels, depth, height, width]": max_pool3d max_pool3d_with max_pool3d_with_indices
    avg_pool3d avg_pool3d_with adaptive_avg_pool3d adaptive_max_pool3d
    adaptive_max_pool3d_with_indices
}

impl Tensor {
    pub(crate) fn max_pooled(
        &self,
        dims: usize,
        kernel: &[isize],
        options: &PoolOptions,
    ) -> Result<Self> {
        let slides = options.slides(self, dims, kernel)?;
        match options.as_whole(self, &slides, PoolKind::Max) {
            Some(pool) => self.exposed_pool(&slides, pool),
            None => pool_max::greatest(self, slides),
        }
    }

    pub(crate) fn avg_pooled(
        &self,
        dims: usize,
        kernel: &[isize],
        options: &PoolOptions,
    ) -> Result<Self> {
        let dense = options.dilation.iter().all(|&d| d == 1);
        let divisor = options.divisor_override;
        ensure!(dense, Argument, "an average takes no dilation");
        ensure!(divisor != Some(0), Argument, "the divisor must not be 0");
        let slides = options.slides(self, dims, kernel)?;
        let shape = self.shape();
        // PyTorch asks this of volumes alone.
        let fits = dims < 3 || slides.iter().all(|slide| slide.size <= slide.len);
        ensure!(fits, Shape, "the kernel {kernel:?} is larger than the input {shape:?}");
        let kind = PoolKind::Average { counts_padding: options.count_include_pad };
        match options.as_whole(self, &slides, kind) {
            Some(pool) => self.exposed_pool(&slides, pool),
            None => pool_average::mean(self, &slides, options),
        }
    }

    fn exposed_pool(&self, slides: &[Slide], pool: Pool) -> Result<Self> {
        self.batched(slides.len(), |x| {
            let shape = shape_of(&x.shape()[..2], slides, |slide| slide.count);
            let pooled = arrays::whole(ArrayOp::Pool(pool), core::slice::from_ref(x), &[&shape]);
            Ok(pooled?.swap_remove(0))
        })
    }

    pub(crate) fn adaptive_avg_pooled(&self, dims: usize, output_size: &[isize]) -> Result<Self> {
        self.expect_float()?;
        match adaptive_slides(self, dims, output_size)? {
            slides if are_even(&slides) => {
                pool_average::mean(self, &slides, &PoolOptions::default())
            }
            slides => pool_average::adaptive(self, &slides),
        }
    }

    pub(crate) fn adaptive_max_pooled(&self, dims: usize, output_size: &[isize]) -> Result<Self> {
        poolable(self, dims)?;
        match adaptive_slides(self, dims, output_size)? {
            slides if are_even(&slides) => pool_max::greatest(self, slides),
            slides => Ok(pool_max::adaptive(self, &slides)?.0),
        }
    }

    /// Splits `dim` into `[count, size]`: adaptive windows, where a short one repeats its last.
    pub(super) fn adaptive_windows(&self, dim: usize, slide: &Slide) -> Result<Self> {
        let mut shape = resized(self.shape(), dim, slide.size);
        shape.insert(dim, slide.count);
        check_size(&shape)?;
        let windows = self.picked(dim, slide.count * slide.size, &|i| {
            let (start, end) = adaptive_bounds(slide, i / slide.size);
            (start + i % slide.size).minimum(end - 1)
        });
        windows?.reshaped(&shape)
    }
}

fn are_even(slides: &[Slide]) -> bool {
    slides.iter().all(|slide| slide.len.is_multiple_of(slide.count)) && !arrays::windows_vary()
}

/// Where adaptive window number `i` starts and ends.
pub(super) fn adaptive_bounds<'a>(slide: &Slide, i: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let count = slide.count.max(1);
    (i * slide.len / count, (i * slide.len + (slide.len + count - 1)) / count)
}
