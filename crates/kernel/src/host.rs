//! Vectors whose size follows a tensor's. `Vec`'s own constructors abort the process when memory
//! runs out; these give an error.

use alloc::vec::Vec;

use crate::{Error, Result};

/// An empty vector that can hold `capacity` values.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    match values.try_reserve_exact(capacity) {
        Ok(()) => Ok(values),
        Err(_) => Err(Error::OutOfMemory { bytes: capacity.saturating_mul(size_of::<T>()) }),
    }
}

/// `len` copies of `value`.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = with_capacity(len)?;
    values.resize(len, value);
    Ok(values)
}

/// All of `items`.
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = with_capacity(items.len())?;
    values.extend(items);
    Ok(values)
}
