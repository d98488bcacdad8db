//! Dropout that follows the model's mode.

use super::{Hooks, Layer, Mode, Module};
use crate::{Result, Tensor};

/// [`Tensor::dropout`] while training, and nothing after [`eval`](Module::eval).
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    #[module(flatten)]
    rate: Rate,
    by_channel: bool,
    hooks: Hooks,
}

/// A probability that is 0 outside training, for layers whose dropout is part of another op.
#[derive(Clone, Debug, Module)]
pub(super) struct Rate {
    p: f64,
    mode: Mode,
}

impl Rate {
    pub fn new(p: f64) -> Self {
        Self { p, mode: Mode::default() }
    }

    /// The probability in the present mode.
    pub fn now(&self) -> f64 {
        if self.p != 0.0 && self.mode.is_training() { self.p } else { 0.0 }
    }
}

impl Dropout {
    /// Zeroes each element with probability `p`.
    pub fn new(p: f64) -> Self {
        Self { rate: Rate::new(p), by_channel: false, hooks: Hooks::default() }
    }

    /// Zeroes each channel of `[batch, channels, ..]` with probability `p`.
    #[doc(alias = "Dropout1d", alias = "Dropout2d", alias = "Dropout3d")]
    pub fn channels(p: f64) -> Self {
        Self { by_channel: true, ..Self::new(p) }
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let is_dropping = self.rate.now() != 0.0;
        self.hooks.apply(if self.by_channel {
            input.channel_dropout(self.rate.p, is_dropping)?
        } else {
            input.dropout(self.rate.p, is_dropping)?
        })
    }
}
