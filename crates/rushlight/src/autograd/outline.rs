//! [`Gradients`] taken apart into their tensors and all the rest, so that they can cross `compile`.

use alloc::vec::Vec;

use super::{Edge, Gradients, Role};
use crate::Tensor;

/// All of some gradients but their values.
#[derive(Clone)]
pub(crate) struct Outline {
    /// Whose each gradient is.
    pub sources: Vec<Edge>,
    /// The gradients, without their entries.
    rest: Gradients,
}

impl Outline {
    /// Any clip that waits is done first.
    pub fn of(gradients: &Gradients) -> (Self, impl Iterator<Item = &Tensor>) {
        let sources = gradients.entries.iter().map(|(edge, _)| edge.clone()).collect();
        (Self { sources, rest: gradients.without_entries() }, gradients.iter())
    }

    /// The gradients again, with a value for each source from `values`.
    pub fn filled(&self, mut values: impl FnMut() -> Tensor) -> Gradients {
        let mut gradients = self.rest.clone();
        for source in &self.sources {
            gradients.put(source.clone(), values());
        }
        gradients
    }

    /// Whether they are of the same sources. With `or_twins`, tensors marked `with_grad` all count
    /// as the same, since each trace of a function marks its own.
    pub fn matches(&self, other: &Self, or_twins: bool) -> bool {
        let same = |(a, b): (&Edge, &Edge)| {
            a.id() == b.id()
                || (or_twins && a.node.role == Role::Input && b.node.role == Role::Input)
        };
        self.sources.len() == other.sources.len()
            && self.sources.iter().zip(&other.sources).all(same)
            && self.rest.has_settings_of(&other.rest)
    }
}
