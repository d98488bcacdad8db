//! Passes that make calls which only a GPU gains from. A backend asks for each, by its
//! [`Extensions`](rushlight_kernel::Extensions) or by accepting the op, and so far only CUDA does.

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
