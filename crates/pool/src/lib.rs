//! The allocator behind pools: blocks from the heap or from memory that the caller gave, and a
//! count of those that are out. It is not a stable interface.

#![no_std]

extern crate alloc;

mod account;
mod region;

pub use account::{Account, Refusal, Tally};
