//! Memory on a device, which is given back when it is dropped.

mod derived;
#[cfg(test)]
mod tests;
mod transfer;

use alloc::sync::Arc;
use core::any::Any;
use core::fmt;

use derived::Derived;

use crate::{Backend, Result};

/// Whoever gave a buffer its memory, if not its backend: a pool, or a compiled plan's arena.
pub trait Lender: Any + Send + Sync {
    /// Takes the memory back.
    ///
    /// # Safety
    /// It was lent by this lender with this size, and is not used again.
    unsafe fn take_back(&self, handle: usize, bytes: usize);
}

/// Owned memory on one device.
pub struct Buffer {
    backend: &'static dyn Backend,
    handle: usize,
    bytes: usize,
    lender: Option<Arc<dyn Lender>>,
    /// Other forms of the contents, such as a packed copy of a weight. A write drops them.
    derived: Derived,
}

impl Buffer {
    /// Allocates uninitialised memory.
    ///
    /// # Safety
    /// No byte of it is read before it has been written, by a copy from the host or by a launch.
    pub unsafe fn uninit(backend: &'static dyn Backend, bytes: usize) -> Result<Self> {
        let handle = backend.allocate(bytes)?;
        Ok(Self { backend, handle, bytes, lender: None, derived: Derived::default() })
    }

    /// Memory that goes back to `lender`.
    ///
    /// # Safety
    /// Until then, `handle` serves the backend as one from `allocate(bytes)` would. No byte
    /// is read before it has been written.
    pub unsafe fn lent(
        backend: &'static dyn Backend,
        handle: usize,
        bytes: usize,
        lender: Arc<dyn Lender>,
    ) -> Self {
        Self { backend, handle, bytes, lender: Some(lender), derived: Derived::default() }
    }

    /// Who lent the memory, if anyone.
    #[inline]
    pub fn lender(&self) -> Option<&Arc<dyn Lender>> {
        self.lender.as_ref()
    }

    /// What [`Backend::allocate`] returned: for most backends, an address.
    #[inline]
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// The size asked for.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match &self.lender {
            // SAFETY: the handle goes back to where it came from, and a buffer is dropped once.
            Some(lender) => unsafe { lender.take_back(self.handle, self.bytes) },
            // SAFETY: as above.
            None => unsafe { self.backend.release(self.handle, self.bytes) },
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on {}", self.bytes, self.backend.name())
    }
}
