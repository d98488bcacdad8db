//! Layouts whose addresses cannot overflow, and that stay inside their buffers. [`Layout`]'s own
//! methods trust their numbers, so none may be called until [`bounded`] has passed.

use alloc::vec::Vec;

use rushlight_kernel::Layout;

use super::{Checked, MAX_ELEMENTS, MAX_RANK, require};

/// Checks a shape against the limits. Sizes of 0 count as 1, since strides are multiplied past them.
pub(crate) fn shape(sizes: &[usize]) -> Checked {
    let rank = sizes.len();
    require!(rank <= MAX_RANK, "{rank} dimensions are more than the limit of {MAX_RANK}");
    let count = sizes.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    require!(
        count.is_some_and(|count| count <= MAX_ELEMENTS),
        "the shape {sizes:?} has more than the limit of {MAX_ELEMENTS} elements"
    );
    Ok(())
}

/// Checks that every number and every address of `layout` is within the limits.
pub(super) fn bounded(layout: &Layout) -> Checked {
    shape(&layout.shape)?;
    let Layout { shape, strides, offset } = layout;
    require!(shape.len() == strides.len(), "the shape {shape:?} has the strides {strides:?}");
    let is_small = |number: usize| number <= MAX_ELEMENTS;
    require!(
        is_small(*offset) && strides.iter().all(|stride| is_small(stride.unsigned_abs())),
        "the strides {strides:?} or the offset {offset} pass the limit of {MAX_ELEMENTS}"
    );
    if layout.numel() == 0 {
        return Ok(());
    }
    let mut lowest = *offset as i128;
    let mut highest = *offset as i128;
    for (size, stride) in layout.dims() {
        let travel = (size as i128 - 1) * stride as i128;
        lowest += travel.min(0);
        highest += travel.max(0);
    }
    require!(
        lowest >= 0 && highest < MAX_ELEMENTS as i128,
        "a view reaches from element {lowest} to {highest}, which no buffer has"
    );
    Ok(())
}

/// Checks that `layout` is a view of a buffer of `len` elements.
pub(super) fn inside(layout: &Layout, len: usize) -> Checked {
    bounded(layout)?;
    // Kernels may step to an empty view's start, though they read nothing there.
    let end = layout.extent().max(layout.offset);
    require!(end <= len, "a view needs {end} elements, but what it views has {len}");
    Ok(())
}

/// Checks that `layout` gives each element of its buffer one index, so that writing it leaves
/// none unwritten.
pub(super) fn dense(layout: &Layout) -> Checked {
    bounded(layout)?;
    require!(layout.offset == 0 && layout.is_dense(), "{layout:?} is not dense from offset 0");
    Ok(())
}

/// Whether each stride steps over all that the smaller ones reach, as in any slice of a dense
/// layout. No two indices then have one address.
pub(super) fn is_nested(layout: &Layout) -> bool {
    let travelled = layout.dims().filter(|&(size, _)| size > 1);
    let mut dims: Vec<_> = travelled.map(|(size, stride)| (stride.unsigned_abs(), size)).collect();
    dims.sort_unstable();
    let mut reach = 0;
    for (stride, size) in dims {
        if stride <= reach {
            return false;
        }
        reach += stride * (size - 1);
    }
    true
}
