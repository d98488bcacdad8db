//! One copy of each constant among the plans of a function.
//!
//! Whatever a trace computes from captured tensors alone, such as a weight in another dtype or
//! order, is computed again for each shape. It should be kept only once.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Result};

use crate::{Device, Graph, ValueSource};

/// A smaller constant takes less memory than the nodes that read it.
const MIN_SHARED_BYTES: usize = 1 << 10;
/// Buffers that differ mostly do so at once, so each piece that is compared is twice the last.
const FIRST_PIECE: usize = 1 << 6;
const LONGEST_PIECE: usize = 1 << 16;
/// How many of its size a constant is compared with, which keeps the search linear.
const MAX_COMPARED: usize = 32;

/// The constants of one size that an earlier graph has.
#[derive(Default)]
struct SameSize<'a> {
    constants: Vec<(Device, &'a Arc<Buffer>)>,
    /// Two traces make their constants in the same order, so each search starts at the last match.
    last_match: usize,
}

impl<'a> SameSize<'a> {
    fn find(&mut self, device: Device, buffer: &Arc<Buffer>) -> Result<Option<&'a Arc<Buffer>>> {
        let positions = (self.last_match..self.constants.len()).chain(0..self.last_match);
        for position in positions.take(MAX_COMPARED) {
            let (its_device, candidate) = self.constants[position];
            if its_device == device && same_contents(device, buffer, candidate)? == Some(true) {
                self.last_match = position;
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }
}

impl Graph {
    /// Replaces each constant by an equal one of `earlier`, if that has one.
    pub fn share_constants(&mut self, earlier: &Self) -> Result<()> {
        let mut by_size: BTreeMap<usize, SameSize> = BTreeMap::new();
        let mut addresses = BTreeSet::new();
        for value in &earlier.values {
            if let ValueSource::Constant(buffer) = &value.source
                && buffer.bytes() >= MIN_SHARED_BYTES
            {
                by_size.entry(buffer.bytes()).or_default().constants.push((value.device, buffer));
                addresses.insert(Arc::as_ptr(buffer));
            }
        }
        for value in &mut self.values {
            let ValueSource::Constant(buffer) = &mut value.source else { continue };
            let is_shared_already = addresses.contains(&Arc::as_ptr(buffer));
            if !is_shared_already
                && let Some(same_size) = by_size.get_mut(&buffer.bytes())
                && let Some(equal) = same_size.find(value.device, buffer)?
            {
                *buffer = equal.clone();
            }
        }
        Ok(())
    }
}

/// Whether two buffers on `device` hold the same bytes; or `None` if that cannot be found out,
/// since a browser cannot wait for its GPU.
pub(crate) fn same_contents(
    device: Device,
    left: &Arc<Buffer>,
    right: &Arc<Buffer>,
) -> Result<Option<bool>> {
    if Arc::ptr_eq(left, right) {
        return Ok(Some(true));
    }
    if left.bytes() != right.bytes() {
        return Ok(Some(false));
    }
    if cfg!(target_family = "wasm") && device.0.name().starts_with("wgpu") {
        return Ok(None);
    }
    let mut start = 0;
    while start < left.bytes() {
        let len = start.clamp(FIRST_PIECE, LONGEST_PIECE).min(left.bytes() - start);
        let mut ours = vec![0; len];
        let mut theirs = vec![0; len];
        left.read(start, &mut ours)?;
        right.read(start, &mut theirs)?;
        if ours != theirs {
            return Ok(Some(false));
        }
        start += len;
    }
    Ok(Some(true))
}
