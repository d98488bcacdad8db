//! Vectors whose size follows a tensor's. `Vec`'s own constructors abort the process when memory
//! runs out; these give an error, once the CPU's cache has been given back in vain.

use alloc::vec::Vec;

use rushlight_kernel::host;

use crate::{Device, Error, Result};

/// An empty vector with room for `capacity` values.
pub(crate) fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let again = |_| {
        Device::cpu().empty_cache();
        host::with_capacity(capacity)
    };
    host::with_capacity(capacity).or_else(again).map_err(Error::from_backend)
}

/// `len` copies of `value`.
pub(crate) fn filled<T: Copy>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = with_capacity(len)?;
    // Unoptimised builds of `resize` go a value at a time, so most are copied from the first.
    values.resize(len.min(256), value);
    while values.len() < len {
        values.extend_from_within(..values.len().min(len - values.len()).min(4096));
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
    with_capacity::<u8>(bytes).map(|room| drop(core::hint::black_box(room)))
}
