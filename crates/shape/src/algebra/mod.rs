//! What the compiler computes with: truth values, decimal numbers, polynomials and lists, as types.
//!
//! Functions are generic associated types, so each is total, and needs no bounds at its callers.
//! All the arguments of a choice are evaluated; where that would not end, the choice is itself a
//! function of the condition.

pub mod list;
pub mod logic;
pub mod number;
pub mod numeral;
pub mod polynomial;
