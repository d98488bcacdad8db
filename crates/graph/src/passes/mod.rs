//! Rewrites of a graph. Each keeps its results, keeps its nodes in an order that can run, and
//! takes time in proportion to the graph.
//!
//! Moving a node can keep a value alive for longer. The order of the trace is eager mode's, so the
//! passes leave it wherever a move would cost more than an *allowance*: a small share of that
//! order's peak of memory.

mod batch;
mod checks;
mod common;
mod compose;
mod dead;
mod fuse;
mod gpu;
mod in_place;
mod liveness;
mod maps;
mod recompute;
mod rows;

use crate::{Graph, Node};

/// Nodes this close count as neighbours. Across so few, a value that lives longer cannot pile up
/// with others, so a move needs no allowance.
const NEAR: usize = 8;

impl Graph {
    /// Drops what nothing needs.
    pub fn prune(&mut self) {
        dead::remove_nodes(self);
        dead::release_constants(self);
    }

    /// Makes a lowered graph faster.
    pub fn optimize(&mut self) {
        // This comes first, since fusion hides activations in the epilogues of products.
        recompute::recompute(self);
        self.prune();
        let allowance = liveness::allowance(self);
        common::share(self, allowance);
        maps::fuse_maps(self, allowance, Self::accepts);
        rows::fuse_ends(self, allowance);
        // The passes in `gpu` make unusual calls, and only for a backend that asks for them.
        gpu::fuse(self, allowance);
        batch::batch(self, allowance);
        gpu::place(self);
        checks::delay_writes(self);
    }

    /// As [`optimize`](Self::optimize), for a graph that will become source. There the backend has
    /// no say in what is fused, there are no launches to save by batching, and memory is scarce.
    pub fn optimize_for_source(&mut self) {
        self.prune();
        let allowance = liveness::allowance(self);
        common::share(self, allowance);
        maps::fuse_maps(self, allowance, |_, merged| !adds_to_a_stored_product(merged));
        in_place::wait_to_overwrite(self);
        checks::delay_writes(self);
    }
}

/// Whether an epilogue stores more beside the product itself. That saves no memory, and the map
/// could otherwise join a reduce and take none, as the squares of a gradient's norm do.
fn adds_to_a_stored_product(node: &Node) -> bool {
    let Some(epilogue) = node.op().and_then(|op| op.epilogue()) else { return false };
    let is_the_product = |output| epilogue.program.passes_on(output) == Some(0);
    node.outputs.len() > 1 && (0..node.outputs.len()).any(is_the_product)
}
