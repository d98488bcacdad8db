//! The short-time Fourier transform, and its inverse.

use rushlight_kernel::{Layout, Shape};

use super::{FftNorm, FftOptions, fitted};
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::ops::PadMode;
use crate::options::setters;
use crate::tensor::shape::check_size;
use crate::{ComplexTensor, Result, Tensor};

/// Where the squares of the overlapping windows add up to less, PyTorch takes a sample as lost.
const LEAST_OVERLAP: f64 = 1e-11;

/// The options of [`Tensor::stft`] and [`ComplexTensor::istft`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StftOptions {
    hop_length: Option<usize>,
    win_length: Option<usize>,
    window: Option<Tensor>,
    center: bool,
    pad_mode: PadMode,
    normalized: bool,
    onesided: bool,
    length: Option<usize>,
}

impl Default for StftOptions {
    fn default() -> Self {
        Self {
            hop_length: None,
            win_length: None,
            window: None,
            center: true,
            pad_mode: PadMode::Reflect,
            normalized: false,
            onesided: true,
            length: None,
        }
    }
}

setters! { StftOptions:
    /// The samples from one frame to the next: a quarter of `n_fft` unless set.
    hop_length: usize => Some(hop_length);
    /// The length of the window, which lies in the middle of a frame: `n_fft` unless set.
    win_length: usize => Some(win_length);
    /// What each frame is multiplied by: ones unless set.
    window: &Tensor => Some(window.clone());
    /// Whether the signal is padded so that each frame is centred on its time. By default `true`.
    center: bool;
    /// How it is padded. By default `PadMode::Reflect`.
    pad_mode: PadMode;
    /// Whether the terms are divided by the root of `n_fft`.
    normalized: bool;
    /// Whether `stft` gives only the first `n_fft / 2 + 1` frequencies. By default `true`.
    onesided: bool;
    /// The length that `istft` cuts or pads its result to.
    length: usize => Some(length);
}

impl StftOptions {
    /// The hop, and the window as long as a frame and of the dtype and device of `like`.
    fn framing(&self, n_fft: usize, like: &Tensor) -> Result<(usize, Tensor)> {
        let hop = self.hop_length.unwrap_or(n_fft / 4);
        let len = self.win_length.unwrap_or(n_fft);
        check_size(&[n_fft])?;
        ensure!(
            n_fft > 0 && hop > 0,
            Argument,
            "n_fft {n_fft} and hop_length {hop} must be positive"
        );
        ensure!(
            0 < len && len <= n_fft,
            Argument,
            "win_length must be from 1 to {n_fft}, not {len}"
        );
        let window = match &self.window {
            Some(window) => window.cast(like.dtype())?,
            None => Tensor::filled(&[len], 1.into(), like.dtype(), like.device())?,
        };
        let shape = window.shape();
        ensure!(shape == [len], Shape, "the window is {shape:?}, but win_length is {len}");
        let before = (n_fft - len) / 2;
        Ok((hop, window.pad([before, n_fft - len - before])?))
    }

    fn scaling(&self) -> FftOptions {
        FftOptions::default().norm(if self.normalized { FftNorm::Ortho } else { FftNorm::Backward })
    }
}

impl Tensor {
    /// The transforms of frames of `n_fft` samples. A signal is `[samples]` or `[batch, samples]`,
    /// and gives `[frequencies, frames]` or a batch of those.
    #[track_caller]
    pub fn stft(&self, n_fft: usize, options: StftOptions) -> Result<ComplexTensor> {
        op("stft", || {
            self.expect_float()?;
            let shape = self.shape();
            ensure!(
                matches!(shape.len(), 1 | 2),
                Shape,
                "expected one signal or a batch, not {shape:?}"
            );
            let (hop, window) = options.framing(n_fft, self)?;
            let margin = if options.center { n_fft / 2 } else { 0 };
            let padded = self.pad_with([margin, margin], options.pad_mode)?;
            let len = padded.size(-1)?;
            ensure!(n_fft <= len, Shape, "a frame of {n_fft} does not fit in {len} samples");
            let frames = padded.unfold(-1, n_fft, hop)?.try_mul(window)?;
            let terms = if options.onesided {
                frames.rfft_with(-1, options.scaling())?
            } else {
                frames.fft_with(-1, options.scaling())?
            };
            terms.view_as_real()?.transpose(-2, -3)?.view_as_complex()
        })
    }
}

impl ComplexTensor {
    /// The real signal whose [`stft`](Tensor::stft) is nearest to this. Windows that leave a sample
    /// uncovered are an error.
    #[track_caller]
    pub fn istft(&self, n_fft: usize, options: StftOptions) -> Result<Tensor> {
        op("istft", || {
            let shape = self.shape();
            let half = n_fft / 2 + 1;
            let rank = shape.len();
            let fits = matches!(rank, 2 | 3)
                && [half, n_fft].contains(&shape[rank - 2])
                && shape[rank - 1] > 0;
            ensure!(fits, Shape, "expected [{half}, frames] or a batch of those, not {shape:?}");
            let (hop, window) = options.framing(n_fft, &self.real())?;
            let len = options.win_length.unwrap_or(n_fft);
            ensure!(hop <= len, Argument, "a hop of {hop} leaves gaps between windows of {len}");

            let spectra = self.view_as_real()?.transpose(-2, -3)?.view_as_complex()?;
            let frames =
                spectra.irfft_with(-1, options.scaling().sizes(n_fft))?.try_mul(&window)?;
            let signal = overlapped(&frames, hop)?;
            let weights = overlapped(&window.square().expanded(&[shape[rank - 1], n_fft])?, hop)?;

            let margin = if options.center { n_fft / 2 } else { 0 };
            let available = weights.numel() - margin;
            let wanted = options.length.unwrap_or(available - margin);
            let kept = wanted.min(available);
            let weights = weights.sliced(0, margin, kept, 1);
            weights.refuse(Fault::UncoveredSample, |weight| weight.lt(LEAST_OVERLAP))?;
            fitted(&signal.sliced(rank - 2, margin, kept, 1).try_div(weights)?, rank - 2, wanted)
        })
    }
}

/// Adds up `[.., frames, samples]`, with each frame `hop` later than the one before.
fn overlapped(frames: &Tensor, hop: usize) -> Result<Tensor> {
    let dim = frames.rank() - 2;
    let mut shape = Shape::from_slice(&frames.shape()[..=dim]);
    shape[dim] = (shape[dim] - 1) * hop + frames.shape()[dim + 1];
    frames.folded(Layout::contiguous(&shape), dim, hop, 1)
}
