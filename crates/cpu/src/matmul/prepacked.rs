//! A frozen weight, packed once. With few rows on the left, packing the right side is a large part
//! of a product, and it would be the same at every run.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight_kernel::{Buffer, Call, DType};

use super::Right;
use crate::memory::ALIGNMENT;

/// With more rows than this, packing is under a twentieth of a product.
const MOST_ROWS: usize = 256;
/// The most that all packed weights take, beside the originals. Larger models wait for memory
/// however their weights lie, and could least afford a second copy.
const BUDGET: usize = 256 << 20;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Says which form of which view of a buffer is wanted. Launches with equal keys share one form.
pub(crate) struct Prepacking {
    input: usize,
    key: Vec<isize>,
}

/// Packed pieces of a weight.
pub(crate) struct Prepacked<T> {
    pub pieces: Vec<Right<T>>,
    _memory: PackedMemory,
}

/// Memory for a packed weight, which counts towards the [`BUDGET`].
pub(crate) struct PackedMemory(Buffer);

// SAFETY: the pieces point into the memory, which nothing writes once they have been made.
unsafe impl<T> Send for Prepacked<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Prepacked<T> {}

impl Prepacking {
    /// `None` unless `input` of `call` is worth packing once, for a product of this many `rows`.
    /// Halves are not, since panels are of f32 and would be twice as much to read. `key` must
    /// settle all of what is packed, and how.
    pub fn new(
        call: &Call,
        input: usize,
        rows: usize,
        key: impl FnOnce() -> Vec<isize>,
    ) -> Option<Self> {
        let is_worthwhile = Self::is_frozen(call, input) && rows <= MOST_ROWS;
        is_worthwhile.then(|| Self { input, key: key() })
    }

    /// Whether `input` of `call` is a weight that could be kept packed.
    pub fn is_frozen(call: &Call, input: usize) -> bool {
        let is_constant = cfg!(feature = "std") && call.constants.contains(&input);
        is_constant && call.inputs[input].dtype == DType::F32
    }

    /// The weight as `count` pieces, if it has been packed or now is. `pack` is given the number
    /// of a piece, and a buffer of `len` elements.
    pub fn get<T: 'static>(
        &self,
        inputs: &[&Buffer],
        [count, len]: [usize; 2],
        pack: impl Fn(usize, *mut T) -> Right<T>,
    ) -> Option<Arc<Prepacked<T>>> {
        inputs[self.input].derived(&self.key, || {
            let stride = (len * size_of::<T>()).next_multiple_of(ALIGNMENT);
            let memory = PackedMemory::allocate(count.checked_mul(stride)?)?;
            let buffer = |piece: usize| memory.start::<u8>().wrapping_add(piece * stride).cast();
            let pieces = (0..count).map(|piece| pack(piece, buffer(piece))).collect();
            Some(Prepacked { pieces, _memory: memory })
        })
    }
}

impl PackedMemory {
    /// Uninitialised bytes, aligned to a cache line; or `None` if they cannot be afforded.
    pub fn allocate(bytes: usize) -> Option<Self> {
        if IN_USE.load(Relaxed).saturating_add(bytes) > BUDGET {
            return None;
        }
        // SAFETY: the memory is only reached through a pointer, by kernels that read what they packed.
        let memory = unsafe { Buffer::uninit(crate::backend(), bytes) }.ok()?;
        IN_USE.fetch_add(bytes, Relaxed);
        Some(Self(memory))
    }

    pub fn start<T>(&self) -> *mut T {
        self.0.handle() as *mut T
    }
}

impl Drop for PackedMemory {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.0.bytes(), Relaxed);
    }
}
