//! Whisper's log-mel spectrogram.

use std::f64::consts::LOG10_E;

use rushlight::StftOptions;
use rushlight::prelude::*;

use crate::Pretrained;
use crate::config::{Class, Config, within};
use crate::error::ensure;

pub(super) const FILE: &str = "preprocessor_config.json";

/// `WhisperFeatureExtractor`.
const EXTRACTOR: Class = Class {
    defaults: r#"{
        "feature_size": 80, "sampling_rate": 16000, "hop_length": 160, "chunk_length": 30,
        "n_fft": 400, "padding_value": 0, "padding_side": "right", "dither": 0
    }"#,
    aliases: &[],
    harmless: &[],
};

/// Whisper's own frames have 400 samples.
const MAX_FRAME: usize = 4096;
/// In hertz, where the last filter ends.
const HIGHEST_FREQUENCY: f64 = 8000.0;
/// Slaney's scale is linear up to this mel, which is 1 kHz, and then multiplies by 6.4 in 27 mels.
const LINEAR_MELS: f64 = 15.0;
const LINEAR_HERTZ: f64 = 1000.0;
const LEAST_POWER: f64 = 1e-10;
/// The powers of ten that are kept below the loudest.
const RANGE: f64 = 8.0;

#[derive(Clone, Debug)]
pub(super) struct Spectrogram {
    pub config: Config,
    pub rate: u32,
    pub hop: usize,
    /// The frames that the model reads at once.
    pub window: usize,
    frame: usize,
    padding: f32,
    /// `[mels, frequencies]`, on the CPU.
    filters: Tensor,
}

impl Spectrogram {
    /// The settings in `files`, for a model that reads `[mels, window]`.
    pub fn load(files: &Pretrained, [mels, window]: [usize; 2]) -> Result<Self> {
        let processor = files.settings("processor_config.json")?.unwrap_or_default();
        let mut config = processor.section("feature_extractor")?;
        if config.map.is_empty() {
            config = files.settings(FILE)?.ok_or_else(|| files.lacks(FILE))?;
        }
        config.follow(&[&EXTRACTOR], |settings| {
            let rate = settings.size("sampling_rate")?;
            let hop = settings.size("hop_length")?;
            let frame = within("n_fft", settings.get("n_fft")?, MAX_FRAME)?;
            let given = settings.size("feature_size")?;
            ensure!(given == mels, Format, "`feature_size` is {given}, but the model reads {mels}");
            let samples = settings.size("chunk_length")? * rate;
            ensure!(
                samples == window * hop && frame <= samples,
                Format,
                "`chunk_length`, `sampling_rate` and `hop_length` do not give the model's {window} frames"
            );
            Ok(Self {
                config: config.clone(),
                rate: rate as u32,
                hop,
                window,
                frame,
                padding: settings.get("padding_value")?,
                filters: Device::cpu().scope(|| filters(mels, frame / 2 + 1, rate))?,
            })
        })
    }

    /// `[mels, frames]` on `device`. Sound that is shorter than the window is padded to fill it.
    pub fn of(&self, samples: &[f32], device: Device) -> Result<Tensor> {
        // Only the CPU has Fourier transforms.
        Device::cpu().scope(|| self.log_mels(samples))?.to(device)
    }

    fn log_mels(&self, samples: &[f32]) -> Result<Tensor> {
        let len = samples.len().max(self.window * self.hop);
        // Frames are centred, and the sound is mirrored at both ends.
        let sample = |at: usize| {
            let at = at.abs_diff(self.frame / 2);
            let at = if at < len { at } else { 2 * (len - 1) - at };
            samples.get(at).copied().unwrap_or(self.padding)
        };
        let hann = Tensor::hann_window(self.frame)?;
        let options = StftOptions::default().hop_length(self.hop).window(&hann).center(false);
        let frames = len / self.hop;
        // A window at a time, since the spectrum of a long recording is far larger than its mels.
        let mut parts = Vec::new();
        for first in (0..frames).step_by(self.window) {
            let last = frames.min(first + self.window) - 1;
            let span = first * self.hop..last * self.hop + self.frame;
            let span: Vec<_> = span.map(sample).collect();
            let span = Tensor::from_slice(&span, span.len())?;
            let spectrum = span.stft(self.frame, options.clone())?;
            let components = [&spectrum.real(), &spectrum.imag()];
            let [power] = Tensor::zip_map(components, |[re, im]| [re * re + im * im])?;
            let mels = self.filters.matmul(&power)?;
            // Quicker than `log10`, which takes care that powers of ten are exact.
            parts.push(mels.map(|power| power.maximum(LEAST_POWER).log() * LOG10_E));
        }
        let levels = Tensor::cat(&parts, 1)?;
        Ok(levels.clamp_min(levels.max()?.try_sub(RANGE)?)?.map(|level| (level + 4.0) / 4.0))
    }
}

/// Triangles of equal area, evenly spaced on Slaney's mel scale.
fn filters(mels: usize, frequencies: usize, rate: usize) -> Result<Tensor> {
    let growth = f64::ln(6.4) / 27.0;
    let highest = LINEAR_MELS + (HIGHEST_FREQUENCY / LINEAR_HERTZ).ln() / growth;
    let edge = |number: usize| {
        let mel = highest * number as f64 / (mels + 1) as f64;
        let share = if mel < LINEAR_MELS {
            mel / LINEAR_MELS
        } else {
            (growth * (mel - LINEAR_MELS)).exp()
        };
        share * LINEAR_HERTZ
    };
    let mut matrix = Vec::new();
    for filter in 0..mels {
        let [low, peak, high] = [filter, filter + 1, filter + 2].map(edge);
        matrix.extend((0..frequencies).map(|bin| {
            let hertz = (rate / 2 * bin) as f64 / (frequencies - 1) as f64;
            let height = f64::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        }));
    }
    Tensor::from_slice(&matrix, [mels, frequencies])
}
