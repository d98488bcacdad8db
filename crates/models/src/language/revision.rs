//! Adding or merging a LoRA changes one value of a model, and not its clones. A session holds a
//! clone, and learns here of the change.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use super::LanguageModel;

/// Where a model leaves its new self for the sessions that were made from it.
#[derive(Default)]
pub(crate) struct Revisions(Arc<Mutex<Option<Arc<LanguageModel>>>>);

/// A clone of a model goes its own way, so it starts with no followers.
impl Clone for Revisions {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for Revisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Revisions")
    }
}

impl Revisions {
    /// The model as it was last changed, if it ever was.
    pub fn latest(&self) -> Option<Arc<LanguageModel>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl LanguageModel {
    /// A handle on which this value's later changes arrive.
    pub(crate) fn follow(&self) -> Revisions {
        Revisions(self.revisions.0.clone())
    }

    /// Tells its sessions that its layers have changed.
    pub(crate) fn revise(&mut self) {
        let latest = Some(Arc::new(self.clone()));
        *self.revisions.0.lock().unwrap_or_else(PoisonError::into_inner) = latest;
    }
}
