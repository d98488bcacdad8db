//! One mutex for every target: the system's with `std`, a spin lock without.

#[cfg(not(feature = "std"))]
use spin::mutex::{SpinMutex as Mutex, SpinMutexGuard as MutexGuard};
#[cfg(feature = "std")]
use std::sync::{Mutex, MutexGuard};

/// A mutex that is never poisoned: what we keep in one is valid between any two statements.
#[derive(Debug, Default)]
pub struct Lock<T>(Mutex<T>);

/// Access to a locked value.
pub type Guard<'a, T> = MutexGuard<'a, T>;

impl<T> Lock<T> {
    /// An unlocked value.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// Waits for sole access.
    pub fn lock(&self) -> Guard<'_, T> {
        let guard = self.0.lock();
        #[cfg(feature = "std")]
        let guard = guard.unwrap_or_else(std::sync::PoisonError::into_inner);
        guard
    }
}
