//! Backends for tests, which watch or spoil the reference's calls.

use rushlight_kernel::{Backend, Buffer, Call, Launch, Reference, Result};

/// The part of a [`Backend`] that takes calls.
pub trait Intercept: Send + Sync + 'static {
    /// As [`Backend::accepts`].
    fn accepts(&self, call: &Call) -> bool;
    /// As [`Backend::prepare`].
    ///
    /// # Safety
    /// The terms are the same.
    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>>;
}

/// A backend whose memory is the reference's.
pub struct OnReference<T>(pub T);

// SAFETY: the memory is the reference's, which starts as zeros, so a launch may even leave an output
// untouched. Only `unsafe` code could make one write anywhere else.
unsafe impl<T: Intercept> Backend for OnReference<T> {
    fn name(&self) -> &str {
        "intercepted"
    }
    fn allocate(&self, bytes: usize) -> Result<usize> {
        Reference.allocate(bytes)
    }
    unsafe fn release(&self, handle: usize, bytes: usize) {
        // SAFETY: the handle came from the reference, through `allocate`.
        unsafe { Reference.release(handle, bytes) }
    }
    unsafe fn write(&self, buffer: &mut Buffer, start: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the buffer's memory is the reference's, and the caller vouches for the range.
        unsafe { Reference.write(buffer, start, bytes) }
    }
    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as above.
        unsafe { Reference.read(buffer, start, bytes) }
    }
    fn accepts(&self, call: &Call) -> bool {
        self.0.accepts(call)
    }
    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.0.prepare(call) }
    }
}
