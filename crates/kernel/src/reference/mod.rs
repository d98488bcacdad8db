//! The slow, obvious backend that the others are tested against. It unpacks its inputs into
//! plain lists, so views, dtypes and shared buffers need no thought in the kernels.

mod kernels;

use alloc::alloc::{Layout as Allocation, alloc_zeroed, dealloc};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice;

use crate::{Backend, Buffer, Call, DType, Error, Launch, Layout, Op, Result, Scalar, Spec, host};

/// The reference backend. It declines every named op, so it also exercises their decompositions.
#[derive(Debug)]
pub struct Reference;

fn allocation(bytes: usize) -> Result<Allocation> {
    Allocation::array::<u8>(bytes.max(1)).map_err(|_| Error::OutOfMemory { bytes })
}

/// # Safety
/// The buffer is the reference's, and nothing writes it while the result lives.
unsafe fn contents(buffer: &Buffer) -> &[u8] {
    // SAFETY: the handle is the address of that many bytes, which were zeroed.
    unsafe { slice::from_raw_parts(buffer.handle() as *const u8, buffer.bytes()) }
}

/// Gives `change` the bytes of a buffer.
///
/// # Safety
/// The buffer is the reference's, and the caller has it to itself.
unsafe fn modify(buffer: &Buffer, change: impl FnOnce(&mut [u8])) {
    // SAFETY: as in `contents`.
    change(unsafe { slice::from_raw_parts_mut(buffer.handle() as *mut u8, buffer.bytes()) });
}

// SAFETY: each handle is a block of its own, and a launch stores each output whole.
unsafe impl Backend for Reference {
    fn name(&self) -> &str {
        "reference"
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        // SAFETY: the size is not zero.
        let address = unsafe { alloc_zeroed(allocation(bytes)?) };
        if address.is_null() { Err(Error::OutOfMemory { bytes }) } else { Ok(address as usize) }
    }

    unsafe fn release(&self, handle: usize, bytes: usize) {
        if let Ok(allocation) = allocation(bytes) {
            // SAFETY: `allocate` made this block with the same size.
            unsafe { dealloc(handle as *mut u8, allocation) }
        }
    }

    unsafe fn write(&self, buffer: &mut Buffer, start: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the buffer, and nothing else borrows it.
        unsafe { modify(buffer, |memory| memory[start..][..bytes.len()].copy_from_slice(bytes)) };
        Ok(())
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the buffer, and no launch may write one that is in use.
        let memory = unsafe { contents(buffer) };
        bytes.copy_from_slice(&memory[start..][..bytes.len()]);
        Ok(())
    }

    fn accepts(&self, call: &Call) -> bool {
        !matches!(call.op, Op::Named(_))
    }

    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        Ok(Box::new(Prepared {
            op: call.op.clone(),
            inputs: call.inputs.into(),
            outputs: call.outputs.into(),
        }))
    }
}

struct Prepared {
    op: Op,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
}

impl Launch for Prepared {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let mut arrays = Vec::new();
        for (spec, buffer) in self.inputs.iter().zip(inputs) {
            // SAFETY: the buffer is ours, and no output is written until all have been unpacked.
            arrays.push(Array::load(spec, unsafe { contents(buffer) })?);
        }
        let mut results = self.outputs.iter().map(Array::zeros).collect::<Result<Vec<_>>>()?;
        kernels::run(&self.op, &arrays, &mut results)?;
        for (result, buffer) in results.iter().zip(outputs) {
            // SAFETY: the buffer is ours, and a launch has its outputs to itself.
            unsafe { modify(buffer, |memory| result.store(memory)) };
        }
        Ok(())
    }
}

/// An unpacked buffer, and the view of it that an operand is.
struct Array {
    dtype: DType,
    layout: Layout,
    values: Vec<Scalar>,
}

impl Array {
    fn load(spec: &Spec, memory: &[u8]) -> Result<Self> {
        let elements = memory[..spec.bytes()].chunks_exact(spec.dtype.size());
        let values = host::collect(elements.map(|bytes| Scalar::load(spec.dtype, bytes)))?;
        Ok(Self { dtype: spec.dtype, layout: spec.layout.clone(), values })
    }

    fn zeros(spec: &Spec) -> Result<Self> {
        let values = host::filled(spec.layout.extent(), Scalar::Int(0).cast(spec.dtype))?;
        Ok(Self { dtype: spec.dtype, layout: spec.layout.clone(), values })
    }

    fn store(&self, memory: &mut [u8]) {
        for (element, value) in memory.chunks_exact_mut(self.dtype.size()).zip(&self.values) {
            value.store(self.dtype, element);
        }
    }

    fn get(&self, index: &[usize]) -> Scalar {
        self.values[self.layout.address(index)]
    }

    fn at(&mut self, index: &[usize]) -> &mut Scalar {
        &mut self.values[self.layout.address(index)]
    }
}
