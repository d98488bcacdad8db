//! The tuned CPU backend. Each kernel has a module with a `prepare` function; all of them share
//! one thread pool and one allocator. It is not a stable interface.

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod map;
pub mod memory;
mod nest;
pub mod pool;
pub mod scratch;
#[allow(unused, reason = "not every kernel needs every operation")]
mod simd;

use alloc::boxed::Box;
use core::ptr;

pub use pool::{set_threads, threads};
use rushlight_kernel::{Backend, Buffer, Call, Launch, MemoryUse, Op, Reference, Result};
pub use simd::Level;

/// The CPU, using the best instructions that it has.
pub fn backend() -> &'static dyn Backend {
    static BEST: spin::Once<Cpu> = spin::Once::new();
    BEST.call_once(|| Cpu { level: Level::best() })
}

/// The CPU, held to one level of instructions. Each call leaks a few bytes.
pub fn backend_at(level: Level) -> &'static dyn Backend {
    Box::leak(Box::new(Cpu { level }))
}

/// What the backend runs on, for people to read.
pub fn description() -> &'static str {
    Level::best().name()
}

/// Handles are addresses, aligned to [`memory::ALIGNMENT`].
struct Cpu {
    level: Level,
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        memory::allocate(bytes)
    }

    unsafe fn release(&self, handle: usize, bytes: usize) {
        // SAFETY: the caller makes the same promise.
        unsafe { memory::release(handle, bytes) }
    }

    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= buffer.bytes(), "a write past the end of a buffer");
        // SAFETY: the buffer is large enough, and nothing else borrows it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), buffer.handle() as _, bytes.len()) };
        Ok(())
    }

    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        assert!(start.saturating_add(bytes.len()) <= buffer.bytes(), "a read past a buffer's end");
        let source = (buffer.handle() + start) as *const u8;
        // SAFETY: the range lies in the buffer, which nothing writes while it is being read.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn accepts(&self, call: &Call) -> bool {
        !matches!(call.op, Op::Named(_))
    }

    fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        let level = self.level;
        match call.op {
            Op::Map(map) => Ok(map::prepare(level, map, call)),
            _ => Reference.prepare(call),
        }
    }

    fn memory(&self) -> MemoryUse {
        memory::usage()
    }

    fn empty_cache(&self) {
        memory::empty_cache();
    }
}
