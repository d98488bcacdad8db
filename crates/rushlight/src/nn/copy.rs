//! Deep copies. A module is cloned, which shares its variables, and then each is swapped for a copy.

use alloc::collections::BTreeMap;
use alloc::string::String;

use super::module::{Item, walk};
use super::{Hooks, Mode, Module};
use crate::error::bail;
use crate::{Result, Variable};

/// The copy of each variable and mode, by the original's identity, so that ties are kept.
#[derive(Default)]
pub struct Copies {
    pub(super) variables: BTreeMap<usize, Variable>,
    pub(super) modes: BTreeMap<usize, Mode>,
    pub(super) hooks: BTreeMap<usize, Hooks>,
}

pub(super) fn deep_clone<M: Module + Clone>(module: &M) -> Result<M> {
    let mut copy = module.clone();
    let mut copies = Copies::default();
    for (_, variable) in module.state() {
        copies.variables.insert(variable.id(), variable.copy()?);
    }
    walk(module, |_, item| match item {
        Item::Mode(mode) => _ = copies.modes.insert(mode.id(), mode.copy()),
        Item::Hooks(hooks) => _ = copies.hooks.insert(hooks.id(), Hooks::default()),
        _ => {}
    });
    copy.unshare(&copies);

    let mut still_shared = None;
    walk(&copy, |path, item| {
        let is_original = match item {
            Item::Variable(variable) => copies.variables.contains_key(&variable.id()),
            Item::Mode(mode) => copies.modes.contains_key(&mode.id()),
            _ => false,
        };
        if is_original {
            still_shared = Some(String::from(path));
        }
    });
    let Some(name) = still_shared else { return Ok(copy) };
    bail!(
        Unsupported,
        "{name} cannot be copied: each layer around it must derive `Clone` and `Module`, and not \
         be behind a reference or an `Arc`"
    )
}

/// Lets the derive clone a layer if it can, so that a `Sequential` need not ask that of them all.
/// The inherent method is chosen where it applies, and otherwise the trait's.
pub struct Probe<'a, T>(pub &'a T);

impl<T: Clone> Probe<'_, T> {
    /// A clone.
    pub fn cloned(&self) -> Option<T> {
        Some(self.0.clone())
    }
}

/// See [`Probe`].
pub trait NotClone<T> {
    /// No clone.
    fn cloned(&self) -> Option<T> {
        None
    }
}

impl<T> NotClone<T> for Probe<'_, T> {}
