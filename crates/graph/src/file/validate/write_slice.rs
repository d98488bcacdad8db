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

/// Whether the `regions` are the cells of a grid over `whole`, each of them once.
fn covers(regions: &[Layout], whole: &Layout) -> bool {
    let filled = regions.iter().filter(|region| region.numel() > 0);
    let cells: Option<Vec<_>> = filled.map(|region| cell(region, whole)).collect();
    let Some(mut cells) = cells else { return false };
    let mut needed = 1usize;
    for (dim, &size) in whole.shape.iter().enumerate() {
        let mut runs: Vec<_> = cells.iter().map(|cell| cell[dim]).collect();
        runs.sort_unstable();
        runs.dedup();
        let end = runs.iter().try_fold(0, |end, &[start, len]| (start == end).then_some(end + len));
        if end != Some(size) {
            return whole.numel() == 0;
        }
        needed = needed.saturating_mul(runs.len());
    }
    cells.sort_unstable();
    cells.len() == needed && cells.windows(2).all(|pair| pair[0] != pair[1])
}

/// The start and the length of `region` in each dimension, if it is a slice of `whole` with no steps.
fn cell(region: &Layout, whole: &Layout) -> Option<Vec<[usize; 2]>> {
    let mut slice = whole.clone();
    let mut runs = Vec::new();
    for (dim, (size, stride)) in whole.dims().enumerate() {
        let start = if size > 1 { region.offset.checked_div(stride as usize)? % size } else { 0 };
        let len = region.shape[dim];
        if len > size - start {
            return None;
        }
        slice = slice.slice(dim, start, len, 1);
        runs.push([start, len]);
    }
    region.matches(&slice).then_some(runs)
}
