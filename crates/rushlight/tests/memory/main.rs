//! What the library does with memory, and without it. This is a binary of its own, because it
//! replaces the allocator.

mod allocator;
mod exhausted;
mod flat;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// The tests take turns, since they share the CPU's cache of blocks and its figures.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
