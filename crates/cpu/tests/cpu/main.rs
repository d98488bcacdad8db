//! The tuned backend against the reference, at every level of SIMD that this machine has.

mod accuracy;
mod call;
mod decoding;
mod frozen;
mod idioms;
mod large;
mod products;
mod recurrence;
mod suite;
