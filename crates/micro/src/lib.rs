//! The CPU backend of microcontrollers. It is not a stable interface.
//!
//! The backend has one loop for each kernel, whatever the dtypes, and reads and writes operands
//! where they lie. It declines every named op.

#![no_std]

extern crate alloc;

mod array;
mod index;
mod map;
pub mod memory;
mod value;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;

use array::Array;
use rushlight_kernel::{Backend, Buffer, Call, Error, Launch, MemoryUse, Op, Result, Spec};

/// The backend.
pub fn backend() -> &'static dyn Backend {
    // A backend's address is its identity, so it has a size.
    static MICRO: Micro = Micro { name: "cpu" };
    &MICRO
}

/// The number of threads that kernels use: always 1.
pub fn threads() -> usize {
    1
}

/// Does nothing, since there are no threads.
pub fn set_threads(_count: usize) {}

/// Handles are addresses, aligned to [`memory::ALIGNMENT`].
struct Micro {
    name: &'static str,
}

// SAFETY: each handle is a block of its own, and the suite holds each kernel to its outputs.
unsafe impl Backend for Micro {
    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        "microcontroller"
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        memory::allocate(bytes)
    }

    fn alignment(&self) -> Option<usize> {
        Some(memory::ALIGNMENT)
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

    fn accepts(&self, call: &Call) -> bool {
        !matches!(call.op, Op::Named(_))
    }

    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        let specs = [call.inputs, call.outputs].concat();
        Ok(Box::new(Prepared { op: call.op.clone(), specs }))
    }

    fn memory(&self) -> MemoryUse {
        memory::usage()
    }
}

struct Prepared {
    op: Op,
    /// Of the inputs, then the outputs.
    specs: Vec<Spec>,
}

impl Launch for Prepared {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let operands = self.specs.iter().zip(inputs.iter().chain(outputs));
        let arrays: Vec<_> = operands.map(|(spec, buffer)| Array::new(spec, buffer)).collect();
        let (inputs, outputs) = arrays.split_at(inputs.len());
        let output = &outputs[0];
        match self.op {
            Op::Map(ref map) => map::map(map, inputs, outputs),
            Op::Reduce(reduction, ref map) => map::reduce(reduction, map, inputs, outputs),
            Op::Scan { reduction, dim } => index::scan(reduction, dim, &inputs[0], output),
            Op::Matmul(ref epilogue) => map::matmul(epilogue, inputs, outputs),
            Op::Gather { dim } => index::gather(dim, &inputs[0], &inputs[1], output),
            Op::Scatter { dim, reduction } => index::scatter(dim, reduction, inputs, output),
            Op::WriteSlice(ref write) => index::write_slice(write, inputs, output),
            Op::Sort { dim, descending } => index::sort(dim, descending, &inputs[0], outputs),
            Op::Fold { dim, step, dilation } => {
                index::fold(dim, [step, dilation], &inputs[0], output)
            }
            Op::Named(_) => Err(Error::Unsupported("no named op runs on this backend".into())),
        }
    }
}
