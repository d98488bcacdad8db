//! Dropout that follows the model's mode.

use super::{Layer, Mode, Module};
use crate::{Result, Tensor};

/// [`Tensor::dropout`] while training, and nothing after [`eval`](Module::eval).
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    p: f64,
    by_channel: bool,
    mode: Mode,
}

impl Dropout {
    /// Zeroes each element with probability `p`.
    pub fn new(p: f64) -> Self {
        Self { p, by_channel: false, mode: Mode::default() }
    }

    /// Zeroes each channel of `[batch, channels, ..]` with probability `p`.
    #[doc(alias = "Dropout1d", alias = "Dropout2d", alias = "Dropout3d")]
    pub fn channels(p: f64) -> Self {
        Self { by_channel: true, ..Self::new(p) }
    }

    /// The probability in the present mode.
    pub(super) fn rate(&self) -> f64 {
        if self.p != 0.0 && self.mode.is_training() { self.p } else { 0.0 }
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match self.by_channel {
            true => input.channel_dropout(self.p, self.rate() != 0.0),
            false => input.dropout(self.p, self.rate() != 0.0),
        }
    }
}
