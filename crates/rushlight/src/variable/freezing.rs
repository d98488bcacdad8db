//! Whether a variable is trained.

use core::sync::atomic::Ordering;

use super::{Flag, Variable};
use crate::Result;
use crate::context::op;

impl Variable {
    /// Whether this was made by [`parameter`](Self::parameter), even if it is now frozen.
    pub fn is_parameter(&self) -> bool {
        self.0.trainable.is_some()
    }

    /// Whether this is a parameter that is not frozen.
    pub fn is_trainable(&self) -> bool {
        self.0.trainable.as_ref().is_some_and(Flag::get)
    }

    /// Freezes or thaws a parameter. A buffer is left as it is.
    #[track_caller]
    pub fn set_trainable(&self, trainable: bool) -> Result<()> {
        if let Some(flag) = &self.0.trainable {
            op("set_trainable", || flag.set(trainable))?;
        }
        self.0.thaws.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Blocks cannot be trained. What the user froze stays frozen, whatever it holds.
    pub(super) fn freeze_while_quantized(&self, is_quantized: bool) -> Result<()> {
        if is_quantized && self.0.trainable.as_ref().is_some_and(Flag::peek) {
            self.set_trainable(false)?;
            self.0.thaws.store(true, Ordering::Relaxed);
        } else if !is_quantized && self.0.thaws.load(Ordering::Relaxed) {
            self.set_trainable(true)?;
        }
        Ok(())
    }

    /// Another cell with the same value and role, frozen if this one is.
    pub(crate) fn copy(&self) -> Result<Self> {
        let trainable = self.0.trainable.as_ref().map(|flag| Flag::new(flag.peek()));
        Self::new(self.current(), trainable, self.0.thaws.load(Ordering::Relaxed))
    }
}
