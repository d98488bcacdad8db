//! An operand where it lies, and the walk over its elements.

use core::slice;

use rushlight_kernel::{Buffer, DType, Layout, Result, Scalar, Shape, Spec};

use crate::value::Value;

#[derive(Clone, Copy)]
pub(crate) struct Array<'a> {
    pub dtype: DType,
    pub layout: &'a Layout,
    buffer: &'a Buffer,
}

impl<'a> Array<'a> {
    pub fn new(spec: &'a Spec, buffer: &'a Buffer) -> Self {
        Self { dtype: spec.dtype, layout: &spec.layout, buffer }
    }

    pub fn shape(&self) -> &'a [usize] {
        &self.layout.shape
    }

    pub fn is_in(&self, other: &Self) -> bool {
        self.buffer.handle() == other.buffer.handle()
    }

    /// The address of element number `at` of the buffer.
    fn pointer(&self, at: usize) -> *mut u8 {
        let start = at * self.dtype.size();
        assert!(start + self.dtype.size() <= self.buffer.bytes(), "an element outside its buffer");
        (self.buffer.handle() + start) as *mut u8
    }

    pub fn load(&self, at: usize) -> Value {
        let pointer = self.pointer(at);
        let dtype = self.dtype;
        if dtype == DType::F32 {
            // SAFETY: the element lies in the buffer, is aligned, and has been written.
            return Value::Single(unsafe { *pointer.cast() });
        }
        // SAFETY: likewise.
        let bytes = unsafe { slice::from_raw_parts(pointer, dtype.size()) };
        Value::Other(Scalar::load(dtype, bytes)).cast(dtype.widened())
    }

    /// Only for outputs.
    pub fn store(&self, at: usize, value: Value) {
        let mut bytes = [0; 8];
        match value {
            Value::Single(x) if self.dtype == DType::F32 => {
                bytes[..4].copy_from_slice(&x.to_le_bytes());
            }
            _ => value.scalar().store(self.dtype, &mut bytes),
        }
        // SAFETY: the element lies in a buffer that a launch has to itself.
        unsafe { self.pointer(at).copy_from_nonoverlapping(bytes.as_ptr(), self.dtype.size()) }
    }

    pub fn get(&self, index: &[usize]) -> Value {
        self.load(self.layout.address(index))
    }

    pub fn set(&self, index: &[usize], value: Value) {
        self.store(self.layout.address(index), value);
    }

    /// The buffer's element number at `index`, with its coordinate along `dim` set to `position`.
    pub fn along(&self, index: &[usize], dim: usize, position: usize) -> usize {
        let steps = position as isize - index[dim] as isize;
        self.layout.address(index).wrapping_add_signed(steps * self.layout.strides[dim])
    }
}

/// Visits each index of `shape` in row-major order, until a visit fails.
pub(crate) fn each(shape: &[usize], visit: &mut dyn FnMut(&[usize]) -> Result<()>) -> Result<()> {
    let index = &mut Shape::from_elem(0, shape.len())[..];
    for _ in 0..shape.iter().product() {
        visit(index)?;
        for (coordinate, &size) in index.iter_mut().zip(shape).rev() {
            *coordinate += 1;
            if *coordinate < size {
                break;
            }
            *coordinate = 0;
        }
    }
    Ok(())
}
