//! One copy of each constant among the plans of a function.
//!
//! Whatever a trace computes from captured tensors alone, such as a weight in another dtype or
//! order, is computed again for each shape. It should be kept only once.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Result};

use crate::{Device, Graph, Source};

/// A smaller constant takes less than the nodes that read it.
const LEAST_SHARED: usize = 1 << 10;
/// Buffers that differ mostly do so at once, so each piece that is compared is twice the last.
const FIRST_PIECE: usize = 1 << 6;
const LONGEST_PIECE: usize = 1 << 16;
/// How many of its size a constant is compared with. Two traces make theirs in the same order, so
/// the search starts at the last twin.
const MOST_COMPARED: usize = 32;

impl Graph {
    /// Replaces each constant by an equal one of `earlier`, if that has one.
    pub fn share_constants(&mut self, earlier: &Self) -> Result<()> {
        let mut by_size: BTreeMap<usize, Vec<(Device, &Arc<Buffer>)>> = BTreeMap::new();
        let mut addresses = BTreeSet::new();
        for value in &earlier.values {
            if let Source::Constant(buffer) = &value.source
                && buffer.bytes() >= LEAST_SHARED
            {
                by_size.entry(buffer.bytes()).or_default().push((value.device, buffer));
                addresses.insert(Arc::as_ptr(buffer) as usize);
            }
        }
        let mut last_twins: BTreeMap<usize, usize> = BTreeMap::new();
        for value in &mut self.values {
            let Source::Constant(buffer) = &mut value.source else { continue };
            if addresses.contains(&(Arc::as_ptr(buffer) as usize)) {
                continue;
            }
            let Some(candidates) = by_size.get(&buffer.bytes()) else { continue };
            let last = last_twins.entry(buffer.bytes()).or_default();
            for at in (*last..candidates.len()).chain(0..*last).take(MOST_COMPARED) {
                let (device, candidate) = candidates[at];
                if device == value.device && same_contents(device, buffer, candidate)? == Some(true)
                {
                    *buffer = candidate.clone();
                    *last = at;
                    break;
                }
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
    if Arc::ptr_eq(left, right) || left.bytes() != right.bytes() {
        return Ok(Some(left.bytes() == right.bytes()));
    }
    if cfg!(target_family = "wasm") && device.0.name().starts_with("wgpu") {
        return Ok(None);
    }
    let mut start = 0;
    while start < left.bytes() {
        let len = start.clamp(FIRST_PIECE, LONGEST_PIECE).min(left.bytes() - start);
        let (mut ours, mut theirs) = (vec![0; len], vec![0; len]);
        left.read(start, &mut ours)?;
        right.read(start, &mut theirs)?;
        if ours != theirs {
            return Ok(Some(false));
        }
        start += len;
    }
    Ok(Some(true))
}
