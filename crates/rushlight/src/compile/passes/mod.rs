//! Rewrites of a graph. Each keeps its results, and keeps its nodes in an order that can run.

mod batch;
mod common;
mod dead;
mod fuse;
mod merge;

use super::graph::Graph;

pub(super) fn optimize(graph: &mut Graph) {
    dead::remove(graph);
    common::share(graph);
    fuse::fuse(graph);
    batch::batch(graph);
}
