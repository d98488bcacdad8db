//! Training or evaluation: the one setting that a model passes down to its layers.

use super::module::Item;
use super::{Copies, Module, Visitor};
use crate::Result;
use crate::variable::Flag;

/// Whether a layer is training. Keep one as a field, and [`Module::train`] and [`Module::eval`]
/// will set it; a compiled function has a plan for each setting.
#[derive(Clone, Debug)]
pub struct Mode(Flag);

impl Mode {
    /// Whether the layer is training, as it is at first.
    pub fn is_training(&self) -> bool {
        let training = self.0.get();
        if training {
            crate::trace::note_training();
        }
        training
    }

    pub(super) fn set(&self, training: bool) -> Result<()> {
        self.0.set(training)
    }

    pub(super) fn id(&self) -> usize {
        self.0.id()
    }

    pub(super) fn copy(&self) -> Self {
        Self(Flag::new(self.0.peek()))
    }
}

impl Default for Mode {
    fn default() -> Self {
        Self(Flag::new(true))
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Item::Mode(self));
    }

    fn unshare(&mut self, copies: &Copies) {
        if let Some(copy) = copies.modes.get(&self.id()) {
            self.clone_from(copy);
        }
    }
}
