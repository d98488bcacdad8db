//! The vocabulary that Rushlight shares with its backends: dtypes, layouts, scalar programs and
//! kernels. It knows nothing of tensors or gradients, and it is not a stable interface.
//!
//! Read [`Layout`], [`Program`], [`Op`] and [`Backend`], in that order.

#![no_std]

extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

mod backend;
#[cfg(feature = "std")]
mod cache;
mod collective;
mod dtype;
mod error;
mod layout;
mod lock;
pub mod named;
pub mod op;
pub mod program;
pub mod quant;
mod reference;
mod scalar;

pub use backend::{Backend, Buffer, Call, Launch, Lender, MemoryUse, Reading, Replay};
#[cfg(feature = "std")]
pub use cache::cache_folder;
pub use collective::{Collective, Exchange};
pub use dtype::DType;
pub use error::{Error, Result};
pub use layout::{Layout, Shape, Spec, Strides};
pub use lock::{Guard, Lock};
pub use named::Named;
pub use op::{Map, Op, Reduction};
pub use program::Program;
pub use quant::Quant;
pub use reference::Reference;
pub use scalar::Scalar;
