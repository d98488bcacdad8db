//! [`Gradients`] taken apart into their tensors and all the rest, so that they can cross `compile`.

use alloc::vec::Vec;

use super::{Edge, Gradients, Role, Rows};
use crate::tensor::Tensors;
use crate::{Tensor, trace};

/// All of some gradients but their values.
#[derive(Clone)]
pub(crate) struct Outline {
    /// Whose each gradient is.
    pub sources: Vec<Edge>,
    /// For each that is in [`Rows`], the height of its table.
    heights: Vec<Option<usize>>,
    /// The gradients, without their entries.
    rest: Gradients,
}

impl Outline {
    /// Adds the tensors of `gradients` to `tensors`, after any clip that waits. With `keeps_rows`,
    /// one that is in rows gives their values and their index.
    pub fn of(gradients: &Gradients, keeps_rows: bool, tensors: &mut Tensors) -> Self {
        let mut sources = Vec::new();
        let mut heights = Vec::new();
        for (edge, values) in gradients.clipped() {
            trace::note_source(edge);
            let mut height = None;
            match gradients.rows.get(&edge.id()) {
                Some(rows) if keeps_rows => {
                    tensors.extend([values.clone(), rows.index.clone()]);
                    height = Some(rows.height);
                }
                Some(rows) => tensors.push(rows.whole(values).clone()),
                None => tensors.push(values.clone()),
            }
            sources.push(edge.clone());
            heights.push(height);
        }
        Self { sources, heights, rest: gradients.without_entries() }
    }

    /// The gradients again, given each of their tensors in turn.
    pub fn filled(&self, mut next: impl FnMut() -> Tensor) -> Gradients {
        let mut gradients = self.rest.clone();
        for (source, height) in self.sources.iter().zip(&self.heights) {
            gradients.put(source.clone(), next());
            if let Some(height) = *height {
                gradients.rows.insert(source.id(), Rows::new(next(), height));
            }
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
        self.heights == other.heights
            && self.sources.iter().zip(&other.sources).all(same)
            && self.rest.has_settings_of(&other.rest)
    }
}
