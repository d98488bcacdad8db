//! Copies between a buffer and the host. A buffer knows its backend and its size, so they are safe.

use crate::{Backend, Buffer, Reading, Result};

impl Buffer {
    /// Allocates a copy of `bytes`.
    pub fn from_bytes(backend: &'static dyn Backend, bytes: &[u8]) -> Result<Self> {
        // SAFETY: it is filled at once, or dropped.
        let mut buffer = unsafe { Self::uninit(backend, bytes.len()) }?;
        buffer.write(0, bytes)?;
        Ok(buffer)
    }

    /// Copies `bytes` to `start` bytes into the buffer.
    ///
    /// # Panics
    /// If they do not fit, or `start` is not a multiple of 4: some devices copy only whole words.
    pub fn write(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        self.check_range(start, bytes.len());
        assert!(start.is_multiple_of(4), "a write must start at a whole word");
        self.forget_derived();
        // SAFETY: the backend is the buffer's own, and the range has been checked.
        unsafe { self.backend.write(self, start, bytes) }
    }

    /// Waits for earlier work, then fills `bytes` from `start` bytes into the buffer.
    ///
    /// # Panics
    /// If that range does not lie in the buffer.
    pub fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        self.check_range(start, bytes.len());
        // SAFETY: the backend is the buffer's own, and the range has been checked.
        unsafe { self.backend.read(self, start, bytes) }
    }

    /// As [`read`](Self::read), for a browser, which cannot wait. Elsewhere it may still block.
    pub fn read_async<'a>(&'a self, start: usize, bytes: &'a mut [u8]) -> Reading<'a> {
        self.check_range(start, bytes.len());
        // SAFETY: the backend is the buffer's own, and the range has been checked.
        unsafe { self.backend.read_async(self, start, bytes) }
    }

    fn check_range(&self, start: usize, len: usize) {
        assert!(start <= self.bytes && len <= self.bytes - start, "a range past a buffer's end");
    }
}
