//! Rushlight for C. `include/rushlight.h` is generated from this crate by `generate-header`, so
//! the comments on what is public here are written for C programmers.
//!
//! Each function hands its work to `call`, which sets the thread's modes and turns errors and
//! panics into a status.

#![cfg_attr(target_os = "none", no_std)]
#![expect(non_camel_case_types, reason = "these are the names in C")]
#![expect(clippy::missing_safety_doc, reason = "the header's preamble states the terms once")]

extern crate alloc;

#[cfg(target_os = "none")]
mod bare_metal;
mod call;
pub mod create;
pub mod data;
pub mod elementwise;
#[cfg(feature = "std")]
pub mod files;
pub mod gradients;
mod handles;
#[cfg(feature = "std")]
pub mod models;
pub mod nn;
pub mod optim;
pub mod pools;
pub mod read;
pub mod reduce;
pub mod shape;
pub mod types;
