//! What a variable needs when saved state is loaded into it, beyond a value of its own shape.

use alloc::boxed::Box;
use alloc::sync::Arc;

use rushlight_system::Lock;

use super::Variable;
use crate::{Result, Tensor};

/// From what any release stored for a variable, of whatever shape, to its value in this one.
type Upgrade = fn(&Tensor) -> Result<Tensor>;

type LoadHook = Box<dyn Fn() -> Result<()> + Send + Sync>;

#[derive(Default)]
pub(super) struct Loading {
    /// If the value is this rank's shard of a tensor, that tensor's shape.
    whole_shape: Option<Box<[usize]>>,
    upgrade: Option<Upgrade>,
    before: Lock<Option<LoadHook>>,
}

impl Variable {
    fn loading_of_new(&mut self) -> &mut Loading {
        &mut Arc::get_mut(&mut self.0).expect("a new variable").loading
    }

    /// Marks a new variable as a shard of a tensor of this `shape`.
    pub(crate) fn shard_of(mut self, shape: &[usize]) -> Self {
        self.loading_of_new().whole_shape = Some(shape.into());
        self
    }

    pub(crate) fn whole_shape(&self) -> Option<&[usize]> {
        // Without MPI there are no shards, and this lets the code for them be left out.
        if cfg!(feature = "mpi") { self.0.loading.whole_shape.as_deref() } else { None }
    }

    /// Has loading pass a new variable's stored value through `upgrade`.
    pub(crate) fn upgraded_by(mut self, upgrade: Upgrade) -> Self {
        self.loading_of_new().upgrade = Some(upgrade);
        self
    }

    pub(crate) fn upgrade(&self) -> Option<Upgrade> {
        self.0.loading.upgrade
    }

    /// Has `hook` run whenever saved state is about to be loaded into this variable, before any of
    /// that state is set.
    pub(crate) fn before_load(&self, hook: impl Fn() -> Result<()> + Send + Sync + 'static) {
        *self.0.loading.before.lock() = Some(Box::new(hook));
    }

    pub(crate) fn announce_load(&self) -> Result<()> {
        match &*self.0.loading.before.lock() {
            Some(hook) => hook(),
            None => Ok(()),
        }
    }
}
