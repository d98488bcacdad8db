//! What a device must provide: memory, and a way to turn a [`Call`] into something that runs.
//!
//! Preparing and running are separate steps. Eager mode takes both for every op; a compiled plan
//! prepares once and runs many times.

use alloc::boxed::Box;
use core::pin::Pin;

use crate::{Buffer, Call, Extensions, Result};

/// One device. It lives as long as the program, and may be called from many threads.
///
/// # Safety
/// The core turns what a backend does into safe code, so each method must do as it says. Above
/// all, a handle stands for memory of its own that keeps what is written to it, and a launch
/// writes nothing but its outputs, and all of those unless it fails.
pub unsafe trait Backend: Send + Sync {
    /// The name as users spell it: `cpu`, `cuda:0`.
    fn name(&self) -> &str;

    /// What the hardware is, for people to read.
    fn description(&self) -> &str {
        self.name()
    }

    /// Reserves uninitialised memory and returns its handle. `bytes` may be 0.
    fn allocate(&self, bytes: usize) -> Result<usize>;

    /// If handles are addresses, so that a part of a buffer can serve as a buffer of its own, the
    /// number that its offset and the size reserved for it must be multiples of.
    fn alignment(&self) -> Option<usize> {
        None
    }

    /// Takes back memory, once the work already launched has finished with it.
    ///
    /// # Safety
    /// `handle` came from `allocate(bytes)` on this backend, and is not used again.
    unsafe fn release(&self, handle: usize, bytes: usize);

    /// Copies `bytes` from the host to `start` bytes into the buffer.
    ///
    /// # Safety
    /// The buffer is this backend's, the range lies in it, and `start` is a multiple of 4.
    unsafe fn write(&self, buffer: &mut Buffer, start: usize, bytes: &[u8]) -> Result<()>;

    /// Waits for earlier work, then fills `bytes` from `start` bytes into the buffer.
    ///
    /// # Safety
    /// The buffer is this backend's, and the range lies in it.
    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()>;

    /// As [`read`](Self::read), for a browser, which cannot wait. Elsewhere it may still block.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn read_async<'a>(
        &'a self,
        buffer: &'a Buffer,
        start: usize,
        bytes: &'a mut [u8],
    ) -> Reading<'a> {
        // SAFETY: the caller makes the same promise.
        Box::pin(async move { unsafe { self.read(buffer, start, bytes) } })
    }

    /// Whether this backend takes on optional work: a named op, or a kernel that fusion has
    /// grown. The answer may not depend on `call.in_place`.
    ///
    /// The core does not ask about the nine kernels as it first builds them, where an epilogue
    /// at most adds a bias.
    fn accepts(&self, call: &Call) -> bool;

    /// The further forms of call that a compiled plan may offer it. By default there are none.
    fn extensions(&self) -> Extensions {
        Extensions::default()
    }

    /// Does all the work that depends on shapes alone.
    ///
    /// # Safety
    /// The call is as [`Call`] and its [`Op`](crate::Op) describe, and if it is optional this
    /// backend [accepts](Self::accepts) it.
    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>>;

    /// Whether it can [`record`](Self::record), so that a plan should keep its addresses fixed.
    fn records(&self) -> bool {
        false
    }

    /// Notes the launches that `run` makes, without running them, so that they can be repeated
    /// for less than it costs to launch each. `run` may not read, write or wait. A backend that
    /// cannot do this gives `None`, and does not call `run`.
    ///
    /// # Safety
    /// Nothing takes the outputs of those launches for written until they have been replayed.
    unsafe fn record(
        &self,
        _run: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Box<dyn Replay>>> {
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

/// A prepared [`Call`].
pub trait Launch: Send + Sync {
    /// Runs it. A device may return before it has finished, and report errors at the next read.
    ///
    /// # Safety
    /// There is a buffer for each operand of the call, which is this backend's and as large as
    /// its spec. The inputs' elements have been written, buffers are shared only as
    /// [`Call::in_place`] says, and nothing else uses the outputs meanwhile.
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()>;
}

/// The launches that [`Backend::record`] noted.
pub trait Replay: Send {
    /// Runs them in order.
    ///
    /// # Safety
    /// Each handle that they were given is again that of a buffer which meets the terms of
    /// [`Launch::run`].
    unsafe fn run(&mut self) -> Result<()>;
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
