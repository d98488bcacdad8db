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
//! Read [`Graph`] and [`Node`] first, and then the rest in that order. Three modules stand to one
//! side: `file` stores the traced stage as a saved plan, [`array`](mod@array) serves export to ONNX,
//! and [`vmap`] batches single kernels.
//!
//! # Words from `rushlight-kernel`
//!
//! | Type | Is |
//! |---|---|
//! | `Buffer` | Bytes on a device. |
//! | `Layout` | A shape, strides and an offset, which say where each element lies in a buffer. It is *dense* if its elements fill a range without gaps, in any order of dimensions. Two layouts *match* if they put every element in the same place. |
//! | `Spec` | A dtype and a layout. |
//! | `Program` | A few scalar instructions, from one element of each input to one of each output. A `Builder` records one as arithmetic is done on its `Expr`s. Its `replay` copies in another program, while a closure stands values in for chosen instructions, such as the inputs. |
//! | `Map` | A program and its *counters*: inputs without a buffer, whose value is an element's address in some layout. Ranges and random numbers start from them. |
//! | `Op` | A kernel. A *map* runs a program on each element. A *reduce* runs one and combines its results. A *product* (a matmul or convolution) multiplies its first two inputs, and gives each element to a program, its *epilogue*. |
//! | `Named` | A larger op, such as attention, which a backend may decline. |
//! | `Row` | The named op for norms, softmax and cross-entropy: a *formula* over each row, with an optional map before it (the *prologue*) and after it (the *epilogue*). |
//! | `Call` | An op with the specs of its operands. |
//! | `Backend` | A device's code. It says whether it `accepts` a call, and `prepare`s a `Launch` that runs it on buffers. |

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
mod node;
mod passes;
mod plan;
pub mod vmap;

pub use device::Device;
pub use failure::{Cause, Failure, Site};
pub use graph::{Graph, Value, ValueId, ValueSource, View};
pub use host::{HostOp, HostOperand};
pub use memory::{Addresses, Block, Memory, Place};
pub use node::{Node, Work};
pub use plan::{Plan, Runtime, Workspace};
