//! Vectors whose size follows a tensor's. `Vec`'s own constructors abort the process when memory
//! runs out; these give an error, once the CPU's cache has been given back in vain.

use alloc::vec::Vec;

use rushlight_kernel::host;

use crate::{Device, Error, Result};

/// An empty vector that can hold `capacity` values.
pub(crate) fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    if let Ok(values) = host::with_capacity(capacity) {
        return Ok(values);
    }
    Device::cpu().empty_cache();
    host::with_capacity(capacity).map_err(Error::from_backend)
}

/// `len` copies of `value`.
pub(crate) fn filled<T: Copy>(len: usize, value: T) -> Result<Vec<T>> {
    /// Unoptimised builds of `resize` go a value at a time, so it writes only this many, and the
    /// rest are copied from those.
    const WRITTEN: usize = 256;
    /// The most values in one copy: 32 KiB of the widest type, so its source stays in the L1 cache.
    const COPIED: usize = 4096;

    let mut values = with_capacity(len)?;
    values.resize(len.min(WRITTEN), value);
    while values.len() < len {
        let missing = len - values.len();
        values.extend_from_within(..missing.min(values.len()).min(COPIED));
    }
    Ok(values)
}

/// All of `items`.
pub(crate) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = with_capacity(items.len())?;
    values.extend(items);
    Ok(values)
}

/// Fails unless `bytes` could be had now. It goes before work that allocates in ways which cannot
/// report that they have run out.
#[cfg(any(feature = "csv", feature = "image"))]
pub(crate) fn expect_room(bytes: usize) -> Result<()> {
    // An allocation that is never used may be optimised away, and then always succeeds.
    with_capacity::<u8>(bytes).map(|memory| drop(core::hint::black_box(memory)))
}
