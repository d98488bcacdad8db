//! Tracing a function into a graph.
#![allow(dead_code)]

mod graph;
mod trace;

pub(crate) use trace::{
    Trace, Traced, depend_on, draw_from, has_used, is_tracing, read, record, write,
};
