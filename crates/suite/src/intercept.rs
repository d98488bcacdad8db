//! Backends for tests, which watch or spoil the reference's calls.

use rushlight_kernel::{Backend, Buffer, Call, Launch, Reference, Result};

/// The part of a [`Backend`] that takes calls.
pub trait Intercept: Send + Sync + 'static {
    /// As [`Backend::accepts`].
    fn accepts(&self, call: &Call) -> bool;
    /// As [`Backend::prepare`].
    fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>>;
}

/// A backend whose memory is the reference's.
pub struct OnReference<T>(pub T);

impl<T: Intercept> Backend for OnReference<T> {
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
    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        Reference.write(buffer, bytes)
    }
    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        Reference.read(buffer, start, bytes)
    }
    fn accepts(&self, call: &Call) -> bool {
        self.0.accepts(call)
    }
    fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        self.0.prepare(call)
    }
}
