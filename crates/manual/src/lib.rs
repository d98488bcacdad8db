//! The Rust blocks of the README and of `docs/`, as doctests. `build.rs` collects them.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/blocks.rs"));
