//! Fourier transforms. One of several dimensions is a transform of [`lines`] along each in turn.

mod lines;
mod products;
mod short_time;

use rushlight_graph::array::Span;
use rushlight_kernel::Shape;
use rushlight_spectral::fft::{Kind, Transform};
pub use short_time::StftOptions;

use super::{ComplexTensor, moving};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::setters;
use crate::tensor::shape::{Signed, resized};
use crate::{DType, Dims, IntoShape, Result, Tensor};

/// Where the factor of `1 / n` goes, for a signal of `n` samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FftNorm {
    /// On the inverse transform.
    #[default]
    Backward,
    /// On the forward transform.
    Forward,
    /// Its root on each, so that both keep lengths.
    Ortho,
}

/// The options of the Fourier transforms.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FftOptions {
    sizes: Option<Signed>,
    norm: FftNorm,
}

setters! { FftOptions:
    /// The signal's length along each transformed dimension, or -1 to leave one as it is: PyTorch's
    /// `n` and `s`. The input is cut to fit, or padded with zeros.
    #[doc(alias = "n", alias = "s")]
    sizes: impl IntoShape => Some(sizes.signed_sizes());
    /// How the transform is scaled.
    norm: FftNorm;
}

/// Defines a transform over any dimensions, with and without options, and over the last two.
macro_rules! transforms {
    ($($type:ident => $result:ident {$(
        $(#[$doc:meta])* $name:ident, $with:ident, $two:ident, $alias:literal: $body:expr;
    )*})*) => {$(
        impl $type {$(
            $(#[$doc])*
            #[doc(alias = $alias)]
            #[track_caller]
            pub fn $name(&self, dims: impl Dims) -> Result<$result> {
                self.$with(dims, FftOptions::default())
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), "), with other sizes or scaling.")]
            #[track_caller]
            pub fn $with(&self, dims: impl Dims, options: FftOptions) -> Result<$result> {
                let body: fn(&Self, &dyn Dims, &FftOptions) -> Result<$result> = $body;
                op(stringify!($name), || body(self, &dims, &options))
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") over the last two dimensions.")]
            #[track_caller]
            pub fn $two(&self) -> Result<$result> {
                self.$name([-2, -1])
            }
        )*}
    )*};
}

transforms! {
    Tensor => ComplexTensor {
        /// The Fourier transform of a real signal over `dims`, with all its terms.
        fft, fft_with, fft2, "fftn": |x, dims, options| {
            let x = as_float(x)?;
            ComplexTensor::of(&x, &x.zeros_like())?.fft_with(dims, options.clone())
        };

        /// The Fourier transform of a real signal over `dims`. The last of those keeps only its
        /// first `n / 2 + 1` terms, since the others are their conjugates.
        ///
        /// ```
        /// # use rushlight::prelude::*;
        /// let terms = tensor![1.0, 2.0, 3.0, 4.0].rfft(-1)?;
        /// assert_eq!(terms.real().to_vec::<f32>()?, [10.0, -2.0, -2.0]);
        /// assert!(terms.irfft(-1)?.allclose(&tensor![1.0, 2.0, 3.0, 4.0])?);
        /// # Ok::<(), rushlight::Error>(())
        /// ```
        rfft, rfft_with, rfft2, "rfftn": |x, dims, options| {
            transform(&as_float(x)?, x, dims, options, Kind::FromReal)?.view_as_complex()
        };
    }
    ComplexTensor => ComplexTensor {
        /// The Fourier transform over `dims`.
        fft, fft_with, fft2, "fftn": |z, dims, options| {
            transform(&z.view_as_real()?, &z.real(), dims, options, Kind::Forward)?.view_as_complex()
        };

        /// Undoes [`fft`](Self::fft).
        ifft, ifft_with, ifft2, "ifftn": |z, dims, options| {
            transform(&z.view_as_real()?, &z.real(), dims, options, Kind::Inverse)?.view_as_complex()
        };
    }
    ComplexTensor => Tensor {
        /// Undoes [`Tensor::rfft`]. Along the last of `dims`, the signal is taken to have had an
        /// even length; give an odd one in [`irfft_with`](Self::irfft_with).
        irfft, irfft_with, irfft2, "irfftn": |z, dims, options| {
            transform(&z.view_as_real()?, &z.real(), dims, options, Kind::ToReal)
        };
    }
}

fn as_float(x: &Tensor) -> Result<Tensor> {
    x.cast(if x.dtype().is_floating_point() { x.dtype() } else { DType::F32 })
}

/// Transforms `input`, which is real or in pairs as `kind` needs. `dims` are those of `like`.
fn transform(
    input: &Tensor,
    like: &Tensor,
    dims: &dyn Dims,
    options: &FftOptions,
    kind: Kind,
) -> Result<Tensor> {
    let axes = like.axes(dims)?;
    let Some(last) = axes.len().checked_sub(1) else {
        bail!(Shape, "there is no dimension of {:?} to transform", like.shape());
    };
    let lens = signal_lens(like, &axes, options, kind)?;
    let samples: f64 = lens.iter().map(|&len| len as f64).product();
    let is_forward = matches!(kind, Kind::Forward | Kind::FromReal);
    let scale = match options.norm {
        FftNorm::Ortho => 1.0 / libm::sqrt(samples),
        norm if (norm == FftNorm::Forward) == is_forward => 1.0 / samples,
        _ => 1.0,
    };

    // The last dimension is the real one, so it comes first from a signal and last back to one.
    let mut order: Shape = (0..=last).collect();
    if kind != Kind::ToReal {
        order.reverse();
    }
    let mut x = input.cast(input.dtype().widened())?;
    for (pass, &i) in order.iter().enumerate() {
        let complex = if is_forward { Kind::Forward } else { Kind::Inverse };
        let kind = if i == last { kind } else { complex };
        let len = lens[i];
        let read = if kind == Kind::ToReal { len / 2 + 1 } else { len };
        let transform = Transform { kind, len, scale: if pass == last { scale } else { 1.0 } };
        let axis = [axes[i]];
        let end = [like.rank() - 1];
        let fitted = fitted(&x, axes[i], read)?;
        let result = lines::transform(&fitted.permuted(&moving(x.rank(), &axis, &end)), transform)?;
        x = result.permuted(&moving(result.rank(), &end, &axis));
    }
    x.cast(input.dtype())
}

fn signal_lens(like: &Tensor, axes: &[usize], options: &FftOptions, kind: Kind) -> Result<Shape> {
    let given = options.sizes.clone().unwrap_or_else(|| axes.iter().map(|_| -1).collect());
    ensure!(
        given.len() == axes.len(),
        Shape,
        "the sizes {given:?} are not one for each of {axes:?}"
    );
    let mut lens = Shape::new();
    for (&axis, &given) in axes.iter().zip(&given) {
        let own = like.shape()[axis] as isize;
        let is_half = kind == Kind::ToReal && axes.last() == Some(&axis);
        let natural = if is_half { 2 * (own - 1) } else { own };
        let len = if given == -1 { natural } else { given };
        ensure!(len > 0, Shape, "a signal needs samples, but dimension {axis} would have {len}");
        lens.push(len as usize);
    }
    Ok(lens)
}

/// Cuts `axis` to `len`, or pads its end with zeros.
fn fitted(x: &Tensor, axis: usize, len: usize) -> Result<Tensor> {
    let kept = len.min(x.shape()[axis]);
    let shape = resized(x.shape(), axis, len);
    x.sliced(axis, 0, kept, 1).framed(&shape, Span::along(axis, 0, kept, 1), 0.into())
}
