//! Running code against other state than what variables and flags really hold. That is how a
//! checkpoint runs its function a second time as it ran the first, and how a module is called with
//! other weights.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use crate::autograd::{Edge, EdgeId};
use crate::context::{Ambient, ambient};
use crate::variable::Flag;
use crate::{Tensor, Variable};

ambient! {
    /// The last lies on top.
    Stack: Vec<Overlay> = Vec::new();
}

/// What a variable is seen to hold.
#[derive(Clone)]
pub(crate) enum Seen {
    /// Gradients flow from it to the variable, as usual.
    Own(Tensor),
    /// Gradients flow on to wherever it came from.
    Substitute(Tensor),
}

/// Values and settings that hide the real ones.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// By the identity of the variable's leaf, which is held so that no other can take it.
    values: BTreeMap<EdgeId, (Edge, Seen)>,
    flags: BTreeMap<usize, (Flag, bool)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// Hides nothing, and notes what each variable and flag was when it was first read.
    Record,
    /// Takes every write, so that nothing happens twice.
    Replay,
    /// Takes the writes to its own variables.
    Substitute,
}

struct Overlay {
    purpose: Purpose,
    snapshot: Snapshot,
}

impl Snapshot {
    /// Runs `f`, and notes the state that it read.
    pub fn record<T>(f: impl FnOnce() -> T) -> (Self, T) {
        Self::default().overlaid(Purpose::Record, f)
    }

    /// Runs `f` on this state, and drops all that it writes.
    pub fn replay<T>(&self, f: impl FnOnce() -> T) -> T {
        self.clone().overlaid(Purpose::Replay, f).1
    }

    /// Runs `f` with these variables standing for other tensors.
    pub fn substitute<T>(pairs: Vec<(Variable, Tensor)>, f: impl FnOnce() -> T) -> T {
        let mut snapshot = Self::default();
        for (variable, tensor) in pairs {
            snapshot.insert(&variable, Seen::Substitute(tensor));
        }
        snapshot.overlaid(Purpose::Substitute, f).1
    }

    fn insert(&mut self, variable: &Variable, seen: Seen) {
        self.values.insert(variable.leaf().id(), (variable.leaf().clone(), seen));
    }

    fn get(&self, variable: &Variable) -> Option<&Seen> {
        self.values.get(&variable.leaf().id()).map(|(_, seen)| seen)
    }

    fn overlaid<T>(self, purpose: Purpose, f: impl FnOnce() -> T) -> (Self, T) {
        /// Takes the overlay off after a panic.
        struct Unwind(usize);
        impl Drop for Unwind {
            fn drop(&mut self) {
                drop(Stack::with(|stack| stack.split_off(self.0)));
            }
        }

        let _unwind = Stack::with(|stack| {
            stack.push(Overlay { purpose, snapshot: self });
            Unwind(stack.len() - 1)
        });
        let result = f();
        (Stack::with(Vec::pop).expect("this overlay").snapshot, result)
    }
}

/// Runs `f` on what variables and flags really hold.
pub(crate) fn without<T>(f: impl FnOnce() -> T) -> T {
    Stack::scoped(Vec::new(), f)
}

pub(crate) fn is_active() -> bool {
    Stack::with(|stack| !stack.is_empty())
}

/// What `variable` is seen to hold, given a way to its real value.
pub(crate) fn read(variable: &Variable, real: impl FnOnce() -> Tensor) -> Seen {
    if !is_active() {
        return Seen::Own(real());
    }
    let (above, hidden) = Stack::with(|stack| look_up(stack, |all| all.get(variable).cloned()));
    let seen = hidden.unwrap_or_else(|| Seen::Own(real()));
    Stack::with(|stack| {
        for snapshot in recorders(&mut stack[above..]) {
            if snapshot.get(variable).is_none() {
                snapshot.insert(variable, seen.clone());
            }
        }
    });
    seen
}

/// The setting that `flag` is seen to have, given its real one.
pub(crate) fn setting(flag: &Flag, real: bool) -> bool {
    Stack::with(|stack| {
        let (above, hidden) = look_up(stack, |all| Some(all.flags.get(&flag.id())?.1));
        let seen = hidden.unwrap_or(real);
        for snapshot in recorders(&mut stack[above..]) {
            snapshot.flags.entry(flag.id()).or_insert_with(|| (flag.clone(), seen));
        }
        seen
    })
}

/// Gives `value` to the overlay that takes writes to `variable`; or, if none does, hands it back.
pub(crate) fn write(variable: &Variable, value: Tensor) -> Option<Tensor> {
    Stack::with(|stack| {
        for overlay in stack.iter_mut().rev() {
            let takes = match overlay.purpose {
                Purpose::Record => false,
                Purpose::Replay => true,
                Purpose::Substitute => overlay.snapshot.get(variable).is_some(),
            };
            if takes {
                overlay.snapshot.insert(variable, Seen::Own(value));
                return None;
            }
        }
        Some(value)
    })
}

/// As [`write`], for a flag. Returns whether an overlay took the setting.
pub(crate) fn switch(flag: &Flag, value: bool) -> bool {
    Stack::with(|stack| {
        let replay = stack.iter_mut().rfind(|overlay| overlay.purpose == Purpose::Replay);
        let Some(replay) = replay else { return false };
        replay.snapshot.flags.insert(flag.id(), (flag.clone(), value));
        true
    })
}

/// What the topmost overlay that hides something has for it, after the position of the first
/// overlay above that one.
fn look_up<T>(stack: &[Overlay], find: impl Fn(&Snapshot) -> Option<T>) -> (usize, Option<T>) {
    for (position, overlay) in stack.iter().enumerate().rev() {
        if overlay.purpose != Purpose::Record
            && let Some(found) = find(&overlay.snapshot)
        {
            return (position + 1, Some(found));
        }
    }
    (0, None)
}

fn recorders(stack: &mut [Overlay]) -> impl Iterator<Item = &mut Snapshot> {
    let recording = stack.iter_mut().filter(|overlay| overlay.purpose == Purpose::Record);
    recording.map(|overlay| &mut overlay.snapshot)
}
