//! The conditions that [`WriteSlice`] states. It is the one kernel whose op holds addresses, and
//! the one that could leave part of an output unwritten.

use alloc::vec::Vec;

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::{Call, DType, Layout};

use super::call::{expect, expect_counts};
use super::{Checked, layout, require};

pub(super) fn check(write: &WriteSlice, call: &Call) -> Checked {
    let first_piece = usize::from(write.background == Background::Input);
    let after_pieces = first_piece + write.regions.len();
    require!(!write.regions.is_empty(), "it has no region");
    expect_counts(call, after_pieces + usize::from(write.shift.is_some()), 1)?;
    let dtype = call.outputs[0].dtype;
    let whole = &call.outputs[0].layout;
    require!(!(write.add && dtype == DType::Bool), "bools cannot be added");
    if write.background == Background::Input {
        expect("the background", &call.inputs[0], dtype, &whole.shape)?;
    }

    // What is left of the output once the regions have moved as far as they can.
    let mut room = whole.numel();
    if let Some(Shift { stride, size }) = write.shift {
        expect("the shift", &call.inputs[after_pieces], DType::I64, &[])?;
        layout::shape(&[stride])?;
        layout::shape(&[size])?;
        let farthest = size.checked_sub(1).and_then(|units| units.checked_mul(stride));
        let left = farthest.and_then(|farthest| room.checked_sub(farthest));
        require!(left.is_some() || room == 0, "{size} shifts of {stride} do not fit in {room}");
        room = left.unwrap_or(0);
    }
    for (region, piece) in write.regions.iter().zip(&call.inputs[first_piece..]) {
        layout::inside(region, room)?;
        require!(region.numel() == 0 || layout::is_nested(region), "{region:?} overlaps itself");
        require!(region.rank() == whole.rank(), "{region:?} is no part of {:?}", whole.shape);
        expect("a piece", piece, dtype, &region.shape)?;
    }

    if write.background == Background::Covered {
        let is_plain = !write.add && write.shift.is_none();
        require!(is_plain, "with no background, pieces can be neither added nor shifted");
        require!(covers(&write.regions, whole), "its regions do not cover its output");
    }
    Ok(())
}

/// Whether the `regions` are slices of `whole` that follow each other along one dimension.
fn covers(regions: &[Layout], whole: &Layout) -> bool {
    let mut regions: Vec<_> = regions.iter().filter(|region| region.numel() > 0).collect();
    regions.sort_unstable_by_key(|region| region.offset);
    let Some(first) = regions.first() else { return whole.numel() == 0 };
    let Some(dim) = (0..whole.rank()).find(|&dim| first.shape[dim] != whole.shape[dim]) else {
        return regions.len() == 1 && first.matches(whole);
    };
    let mut end = 0;
    for region in regions {
        let len = region.shape[dim];
        if len > whole.shape[dim] - end || !region.matches(&whole.slice(dim, end, len, 1)) {
            return false;
        }
        end += len;
    }
    end == whole.shape[dim]
}
