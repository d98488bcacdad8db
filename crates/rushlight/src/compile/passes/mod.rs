//! Rewrites of a graph. Each keeps its results, and keeps its nodes in an order that can run.

mod batch;
mod checks;
mod common;
mod dead;
mod fuse;
mod merge;

use super::graph::{Graph, Source};

/// Drops what nothing needs.
pub(super) fn prune(graph: &mut Graph) {
    dead::remove(graph);
    for (value, uses) in graph.use_counts().into_iter().enumerate() {
        let source = &mut graph.values[value].source;
        if uses == 0 && matches!(source, Source::Constant(_)) {
            *source = Source::Computed;
        }
    }
}

/// Makes a pruned graph faster.
pub(super) fn optimize(graph: &mut Graph) {
    common::share(graph);
    fuse::fuse(graph);
    batch::batch(graph);
    checks::hoist(graph);
}
