//! What a device must provide: memory, and a way to turn an [`Op`] into something that runs.
//!
//! Preparing and running are separate steps. Eager mode takes both for every op; a compiled plan
//! prepares once and runs many times.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::fmt;
use core::pin::Pin;

use crate::{Op, Result, Spec};

/// One device. It lives as long as the program, and may be called from many threads.
pub trait Backend: Send + Sync {
    /// The name as users spell it: `cpu`, `cuda:0`.
    fn name(&self) -> &str;

    /// What the hardware is, for people to read.
    fn description(&self) -> &str {
        self.name()
    }

    /// Reserves uninitialised memory and returns its handle. `bytes` may be 0.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// Takes back memory, once the work already launched has finished with it.
    ///
    /// # Safety
    /// `handle` came from `allocate(bytes)` on this backend, and is not used again.
    unsafe fn release(&self, handle: usize, bytes: usize);

    /// Copies `bytes` to the start of a buffer.
    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()>;

    /// Waits for earlier work, then fills `bytes` from `start` bytes into a buffer.
    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()>;

    /// As [`read`](Self::read), for a browser, which cannot wait. Elsewhere it may still block.
    fn read_async<'a>(
        &'a self,
        buffer: &'a Buffer,
        start: usize,
        bytes: &'a mut [u8],
    ) -> Reading<'a> {
        Box::pin(async move { self.read(buffer, start, bytes) })
    }

    /// Whether this backend takes on optional work: a named op, or a kernel that fusion has
    /// grown. The answer may not depend on `call.in_place`.
    ///
    /// The core does not ask about the nine kernels as it first builds them, where an epilogue
    /// at most adds a bias.
    fn accepts(&self, call: &Call) -> bool;

    /// Does all the work that depends on shapes alone.
    fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>>;

    /// Notes the launches that `run` makes, without running them, so that they can be repeated
    /// for less than it costs to launch each. `run` may not read, write or wait. A backend that
    /// cannot do this gives `None`, and does not call `run`.
    fn record(&self, _run: &mut dyn FnMut() -> Result<()>) -> Result<Option<Box<dyn Replay>>> {
        Ok(None)
    }

    /// Waits for all launched work, and reports any error that it met.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// What the allocator holds.
    fn memory(&self) -> MemoryUse {
        MemoryUse::default()
    }

    /// Returns cached memory to the system.
    fn empty_cache(&self) {}
}

/// A read that is under way.
pub type Reading<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// An op with the dtypes and layouts of its operands, already checked against each other.
///
/// Inputs may be any view. Outputs are dense, start at offset 0, and nest their dimensions in any
/// order. Inputs may be empty; at least one output is not.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// What to compute.
    pub op: &'a Op,
    /// The inputs, in the order that the op documents.
    pub inputs: &'a [Spec],
    /// The outputs, likewise.
    pub outputs: &'a [Spec],
    /// Pairs of an input and an output that are one buffer, with one dtype and layout. Only the
    /// inputs of [`Op::overwritable`] appear here. If the buffer is also another input, it is
    /// the same view of it. Every other output has a buffer to itself.
    pub in_place: &'a [(usize, usize)],
}

/// A prepared [`Call`].
pub trait Launch: Send + Sync {
    /// Runs it. A device may return before it has finished, and report errors at the next read.
    ///
    /// The buffers must be this backend's and as large as their specs, and nothing else may use
    /// the outputs meanwhile. Backends rely on that without checking, which is one reason why
    /// this trait is not part of Rushlight's public interface.
    fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()>;
}

/// The launches that [`Backend::record`] noted.
pub trait Replay: Send {
    /// Runs them in order. Each handle that they were given must again be that of a buffer which
    /// meets the terms of [`Launch::run`].
    fn run(&mut self) -> Result<()>;
}

/// Whoever gave a buffer its memory, if not its backend.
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
}

impl Buffer {
    /// Allocates uninitialised memory.
    pub fn new(backend: &'static dyn Backend, bytes: usize) -> Result<Self> {
        Ok(Self { backend, handle: backend.allocate(bytes)?, bytes, lender: None })
    }

    /// Memory that goes back to `lender`.
    ///
    /// # Safety
    /// Until then, `handle` serves the backend as one from `allocate(bytes)` would.
    pub unsafe fn lent(
        backend: &'static dyn Backend,
        handle: usize,
        bytes: usize,
        lender: Arc<dyn Lender>,
    ) -> Self {
        Self { backend, handle, bytes, lender: Some(lender) }
    }

    /// Who lent the memory, if anyone.
    #[inline]
    pub fn lender(&self) -> Option<&Arc<dyn Lender>> {
        self.lender.as_ref()
    }

    /// Allocates a copy of `bytes`.
    pub fn from_bytes(backend: &'static dyn Backend, bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::new(backend, bytes.len())?;
        backend.write(&mut buffer, bytes)?;
        Ok(buffer)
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
        // SAFETY: the handle goes back to where it came from, and a buffer is dropped once.
        unsafe {
            match &self.lender {
                Some(lender) => lender.take_back(self.handle, self.bytes),
                None => self.backend.release(self.handle, self.bytes),
            }
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on {}", self.bytes, self.backend.name())
    }
}

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// Held by live tensors and compiled plans.
    pub in_use: usize,
    /// Free, but kept for reuse.
    pub cached: usize,
    /// The most that has been in use at once.
    pub peak: usize,
}
