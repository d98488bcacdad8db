//! What Rushlight needs of the system, on every target. It is not a stable interface.

#![no_std]

#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "std")]
mod cache;
mod lock;

#[cfg(feature = "std")]
pub use cache::cache_folder;
pub use lock::{Guard, Lock};
