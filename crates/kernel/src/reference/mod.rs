//! The slow, obvious backend that the others are tested against. It unpacks its inputs into
//! plain lists, so views, dtypes and shared buffers need no thought in the kernels.

mod kernels;

use alloc::alloc::{Layout as Allocation, alloc_zeroed, dealloc};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice;

use crate::{Backend, Buffer, Call, DType, Error, Launch, Layout, Op, Result, Scalar, Spec};

/// The reference backend. It declines every named op, so it also exercises their decompositions.
#[derive(Debug)]
pub struct Reference;

fn allocation(bytes: usize) -> Result<Allocation> {
    Allocation::array::<u8>(bytes.max(1)).map_err(|_| Error::OutOfMemory { bytes })
}

fn contents(buffer: &Buffer) -> &[u8] {
    // SAFETY: the handle is the address of that many initialised bytes, which nothing writes
    // while the buffer is being read.
    unsafe { slice::from_raw_parts(buffer.handle() as *const u8, buffer.bytes()) }
}

/// Gives `change` the bytes of a buffer that the caller has to itself.
fn modify(buffer: &Buffer, change: impl FnOnce(&mut [u8])) {
    // SAFETY: as in `contents`; and callers hold the only use of the buffer.
    change(unsafe { slice::from_raw_parts_mut(buffer.handle() as *mut u8, buffer.bytes()) });
}

impl Backend for Reference {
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

    fn write(&self, buffer: &mut Buffer, bytes: &[u8]) -> Result<()> {
        modify(buffer, |memory| memory[..bytes.len()].copy_from_slice(bytes));
        Ok(())
    }

    fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&contents(buffer)[start..][..bytes.len()]);
        Ok(())
    }

    fn accepts(&self, call: &Call) -> bool {
        !matches!(call.op, Op::Named(_))
    }

    fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        let (op, inputs, outputs) = (call.op.clone(), call.inputs.into(), call.outputs.into());
        Ok(Box::new(Prepared { op, inputs, outputs }))
    }
}

struct Prepared {
    op: Op,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
}

impl Launch for Prepared {
    fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let inputs: Vec<_> = self.inputs.iter().zip(inputs).map(Array::load).collect();
        let mut results: Vec<_> = self.outputs.iter().map(Array::zeros).collect();
        kernels::run(&self.op, &inputs, &mut results)?;
        for (result, buffer) in results.iter().zip(outputs) {
            modify(buffer, |memory| {
                let slots = memory.chunks_exact_mut(result.dtype.size());
                slots.zip(&result.values).for_each(|(slot, value)| value.store(result.dtype, slot));
            });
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
    fn load((spec, buffer): (&Spec, &&Buffer)) -> Self {
        let elements = contents(buffer)[..spec.bytes()].chunks_exact(spec.dtype.size());
        let values = elements.map(|bytes| Scalar::load(spec.dtype, bytes)).collect();
        Self { dtype: spec.dtype, layout: spec.layout.clone(), values }
    }

    fn zeros(spec: &Spec) -> Self {
        let values = alloc::vec![Scalar::Int(0).cast(spec.dtype); spec.layout.extent()];
        Self { dtype: spec.dtype, layout: spec.layout.clone(), values }
    }

    fn get(&self, index: &[usize]) -> Scalar {
        self.values[self.layout.address(index)]
    }

    fn at(&mut self, index: &[usize]) -> &mut Scalar {
        &mut self.values[self.layout.address(index)]
    }
}
