//! The tuned CPU backend. Each kernel has a module with a `prepare` function; all of them share
//! one thread pool and one allocator. It is not a stable interface.

#![no_std]

extern crate alloc;
#[cfg(feature = "std")]
extern crate std;

mod attention;
pub mod cache;
mod conv;
pub mod ctc;
mod index;
mod integer;
pub mod linalg;
mod lines;
mod map;
mod matmul;
mod max_pool;
pub mod memory;
mod nest;
pub mod pool;
mod quantized;
mod recurrence;
mod reduce;
pub mod resample;
pub mod routine;
mod rows;
pub mod scratch;
#[allow(unused, reason = "not every kernel needs every operation")]
mod simd;
mod sparse;
mod staged;
mod wide;
mod write;

use alloc::boxed::Box;
use core::ptr;

pub use integer::quantize_dynamically;
pub use lines::{search, select};
pub use pool::{set_threads, threads};
use rushlight_kernel::{
    Backend, Buffer, Call, DType, Extensions, Launch, MemoryUse, Named, Op, Result,
};
pub use simd::Level;

/// The CPU, using the best instructions that it has.
pub fn backend() -> &'static dyn Backend {
    static BEST: spin::Once<Cpu> = spin::Once::new();
    BEST.call_once(|| Cpu { level: Level::best() })
}

/// Whether [`backend`] multiplies matrices of bf16 faster than those of f32.
pub fn has_fast_bf16() -> bool {
    matmul::Pair::kernels(routine::level(), DType::BF16).is_some()
}

/// The CPU, held to one level of instructions. Each call leaks a few bytes.
pub fn backend_at(level: Level) -> &'static dyn Backend {
    Box::leak(Box::new(Cpu { level }))
}

/// Handles are addresses, aligned to [`memory::ALIGNMENT`].
struct Cpu {
    level: Level,
}

// SAFETY: each handle is a block of its own, and the suite holds each kernel to its outputs.
unsafe impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn description(&self) -> &str {
        self.level.name()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        memory::allocate(bytes)
    }

    fn alignment(&self) -> Option<usize> {
        // A sanitiser can see the end of a buffer only if that is an allocation of its own.
        if cfg!(exact_allocations) { None } else { Some(memory::ALIGNMENT) }
    }

    unsafe fn release(&self, handle: usize, bytes: usize) {
        // SAFETY: the caller makes the same promise.
        unsafe { memory::release(handle, bytes) }
    }

    unsafe fn write(&self, buffer: &mut Buffer, start: usize, bytes: &[u8]) -> Result<()> {
        let target = (buffer.handle() + start) as *mut u8;
        // SAFETY: the range lies in the buffer, and nothing else borrows it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        let source = (buffer.handle() + start) as *const u8;
        // SAFETY: the range lies in the buffer, which nothing writes while it is being read.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn extensions(&self) -> Extensions {
        Extensions { interleaved_gradients: true, ..Extensions::default() }
    }

    fn accepts(&self, call: &Call) -> bool {
        match call.op {
            Op::Named(Named::Recurrence(_)) => recurrence::accepts(call),
            Op::Named(Named::SparseMatmul | Named::SampledMatmul) => sparse::accepts(call),
            Op::Named(Named::IntegerMatmul(..) | Named::IntegerConv(..)) => quantized::BUILT,
            Op::Named(Named::Row(row)) => rows::accepts(row, call),
            Op::Named(Named::Projections(_)) => false,
            Op::Named(named) if quantized::format(named).is_some() && !quantized::BUILT => false,
            // Doubles are for checking gradients, and the decompositions serve for that.
            Op::Named(_) => call.inputs[0].dtype != DType::F64,
            _ => true,
        }
    }

    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        let level = self.level;
        Ok(match *call.op {
            Op::Map(ref map) => map::prepare(level, map, call),
            Op::Reduce(reduction, ref map) => reduce::prepare(level, reduction, map, call),
            Op::Scan { reduction, dim } => lines::scan(level, reduction, dim, call),
            Op::Matmul(ref map) => matmul::prepare(level, map, call),
            Op::Gather { dim } => index::gather(dim, call),
            Op::Scatter { dim, reduction } => index::scatter(level, dim, reduction, call),
            Op::WriteSlice(ref write) => write::write_slice(level, write, call),
            Op::Sort { dim, descending } => lines::sort(level, dim, descending, call),
            Op::Fold { dim, step, dilation } => write::fold(level, dim, step, dilation, call),
            Op::Named(Named::Conv(conv, _)) => conv::forward(level, &conv, call),
            Op::Named(Named::ConvBackwardInput(conv, _)) => {
                conv::backward_input(level, &conv, call)
            }
            Op::Named(Named::ConvBackwardWeight(conv)) => conv::backward_weight(level, &conv, call),
            Op::Named(Named::Attention(options)) => attention::forward(level, &options, call),
            Op::Named(Named::AttentionBackward(options)) => {
                attention::backward(level, &options, call)
            }
            Op::Named(Named::MaxPool(window) | Named::MaxPoolBackward(window)) => {
                max_pool::prepare(level, window, call)
            }
            Op::Named(Named::Recurrence(ref options)) => recurrence::prepare(level, options, call),
            Op::Named(Named::SparseMatmul | Named::SampledMatmul) => sparse::prepare(level, call),
            Op::Named(Named::Row(ref row)) => rows::prepare(level, row, call),
            Op::Named(Named::IntegerMatmul(zero, _)) if quantized::BUILT => {
                integer::matmul(level, zero, call)
            }
            Op::Named(Named::IntegerConv(conv, zero, _)) if quantized::BUILT => {
                integer::conv(level, &conv, zero, call)
            }
            Op::Named(ref named) if quantized::BUILT && quantized::format(named).is_some() => {
                quantized::prepare(level, named, call)
            }
            Op::Named(ref named) => unreachable!("{} is never accepted", named.name()),
        })
    }

    fn memory(&self) -> MemoryUse {
        memory::usage()
    }

    fn empty_cache(&self) {
        memory::empty_cache();
    }
}
