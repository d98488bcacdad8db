//! The vocabulary that Rushlight shares with its backends: dtypes, layouts, scalar programs and
//! kernels. It knows nothing of tensors or gradients, and it is not a stable interface.
//!
//! Read [`Layout`], [`Program`], [`Op`] and [`Backend`], in that order.

#![no_std]

extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

pub mod attention;
mod backend;
mod buffer;
mod call;
mod collective;
mod dtype;
pub mod epilogue;
mod error;
mod exhaustive;
mod extensions;
pub mod host;
mod layout;
pub mod named;
pub mod op;
pub mod program;
pub mod projections;
pub mod quant;
mod reference;
pub mod row;
mod scalar;

pub use backend::{Backend, Launch, MemoryUse, Reading, Replay};
pub use buffer::{Buffer, Lender};
pub use call::Call;
pub use collective::Exchange;
pub use dtype::DType;
pub use error::{Error, Result};
pub use exhaustive::{Computed, Stored};
pub use extensions::Extensions;
pub use layout::{Layout, MergedDim, Shape, Spec, Strides, merge_dims};
pub use named::Named;
pub use op::{Map, Op, Reduction};
pub use program::Program;
pub use quant::Quant;
pub use reference::Reference;
pub use row::Row;
pub use scalar::Scalar;
