//! What goes with a Fourier transform and needs none: windows, frequencies and their order.

use core::f64::consts::TAU;

use crate::context::op;
use crate::error::ensure;
use crate::options::options;
use crate::tensor::shape::Signed;
use crate::{DType, Device, Dims, Result, Tensor};

options! {
    /// The options of [`Tensor::hann_window_with`] and [`Tensor::hamming_window_with`].
    pub struct WindowOptions {
        /// Whether it is one period, as a transform wants, rather than symmetric, as a filter does.
        periodic: bool = true,
        /// The dtype, which is a float.
        dtype: DType = DType::F32,
    }
}

impl Tensor {
    /// Hann's window, which rises from 0 to 1 and falls again.
    #[track_caller]
    pub fn hann_window(len: usize) -> Result<Self> {
        Self::hann_window_with(len, WindowOptions::default())
    }

    /// [`hann_window`](Self::hann_window), symmetric or in another dtype.
    #[track_caller]
    pub fn hann_window_with(len: usize, options: WindowOptions) -> Result<Self> {
        op("hann_window", || raised_cosine(len, 0.5, options))
    }

    /// Hamming's window, which rises from 0.08 to 1 and falls again.
    #[track_caller]
    pub fn hamming_window(len: usize) -> Result<Self> {
        Self::hamming_window_with(len, WindowOptions::default())
    }

    /// [`hamming_window`](Self::hamming_window), symmetric or in another dtype.
    #[track_caller]
    pub fn hamming_window_with(len: usize, options: WindowOptions) -> Result<Self> {
        op("hamming_window", || raised_cosine(len, 0.54, options))
    }

    /// The frequency of each term of a transform of `len` samples that lie `spacing` apart, as f32.
    /// Those of a real transform are the magnitudes of the first `len / 2 + 1`.
    #[doc(alias = "rfftfreq")]
    #[track_caller]
    pub fn fftfreq(len: usize, spacing: f64) -> Result<Self> {
        op("fftfreq", || {
            let turns = Self::arange(len)?.map(|k| (k * 2).lt(len).select(k, k - len));
            turns.try_div(len as f64 * spacing)
        })
    }

    /// Moves the term of frequency 0 to the middle of each of `dims`.
    #[track_caller]
    pub fn fftshift(&self, dims: impl Dims) -> Result<Self> {
        op("fftshift", || self.shifted_by_half(&dims, 1))
    }

    /// Undoes [`fftshift`](Self::fftshift).
    #[track_caller]
    pub fn ifftshift(&self, dims: impl Dims) -> Result<Self> {
        op("ifftshift", || self.shifted_by_half(&dims, -1))
    }

    fn shifted_by_half(&self, dims: &dyn Dims, direction: isize) -> Result<Self> {
        let axes = self.axes(dims)?;
        if axes.is_empty() {
            return self.check().map(|()| self.clone());
        }
        let half = |&axis: &usize| direction * (self.shape()[axis] / 2) as isize;
        let dims: Signed = axes.iter().map(|&axis| axis as isize).collect();
        self.roll(&axes.iter().map(half).collect::<Signed>()[..], &dims[..])
    }
}

/// `level - (1 - level) · cos`, over a period.
fn raised_cosine(len: usize, level: f64, options: WindowOptions) -> Result<Tensor> {
    let WindowOptions { periodic, dtype } = options;
    ensure!(dtype.is_floating_point(), DType, "a window is of floats, not {dtype}");
    if len <= 1 {
        return Tensor::full_as(len, 1, dtype);
    }
    let step = TAU / (len - usize::from(!periodic)) as f64;
    // Not every device has f64.
    let positions = Device::cpu().scope(|| Tensor::arange_as(0, len, 1, DType::F64))?;
    let window =
        Tensor::map_as([&positions], dtype, |[i]| level - (1.0 - level) * (i * step).cos())?;
    window.moved(Device::current())
}
