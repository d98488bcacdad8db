//! Passes that make calls which mostly a GPU gains from. A backend asks for each, by its
//! [`Extensions`](rushlight_kernel::Extensions) or by accepting the op, as CUDA does for all. The
//! CPU asks only for attention's gradients in one buffer.

mod placement;
mod projections;
mod sums;

pub(super) use placement::place;

use crate::Graph;

/// Joins what the general fusions have left apart.
pub(super) fn fuse(graph: &mut Graph, allowance: usize) {
    projections::fuse_projections(graph, allowance);
    sums::fuse_sums(graph, allowance);
}
