//! What a traced function is, and all that happens to it before it runs. This crate knows kernels,
//! and nothing of tensors or gradients. It is not a stable interface.
//!
//! | Stage | Made by | Holds |
//! |---|---|---|
//! | Traced | The core, then [`Graph::prune`] | Named ops, whatever the backend; the checks on values |
//! | Lowered | [`Graph::lower`] | Only the named ops that the target takes |
//! | Optimised | [`Graph::optimize`] | Fused kernels, in the order that they run |
//! | Placed | [`Memory::plan`] | A block of memory for each value, most of them in one arena |
//! | Prepared | [`Plan::new`] | A launch for each kernel |
//!
//! Read [`Graph`] first, and then the rest in that order. A saved plan stores the traced stage: `file`
//! is its format, and `validate` holds what is read to the conditions of each kernel.

#![no_std]

extern crate alloc;

pub mod array;
mod compare;
mod constants;
mod device;
mod failure;
#[cfg(feature = "file")]
pub mod file;
mod graph;
mod host;
mod listing;
mod lower;
mod memory;
mod passes;
mod plan;
mod recordings;
#[cfg(feature = "file")]
mod validate;
pub mod vmap;
mod workspace;

pub use device::Device;
pub use failure::{Cause, Failure, Site};
pub use graph::{Graph, Node, Source, Value, ValueId, View, Work};
pub use host::{HostOp, HostOperand};
pub use memory::{Addresses, Block, Memory, Place};
pub use plan::{Plan, Runtime};
pub use workspace::Workspace;
