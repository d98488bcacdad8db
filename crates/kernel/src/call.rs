//! One use of an op: all that a backend is told about it, but the buffers.

mod check;
#[cfg(test)]
mod tests;

use crate::{Op, Spec};

/// An op with the dtypes and layouts of its operands, already checked against each other.
///
/// Inputs may be any view. Outputs are dense, start at offset 0, and nest their dimensions in any
/// order. Inputs may be empty; at least one output is not.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// What to compute.
    pub op: &'a Op,
    /// The inputs, in the order that the op documents.
    pub inputs: &'a [Spec],
    /// The outputs, likewise.
    pub outputs: &'a [Spec],
    /// Pairs of an input and an output that are one buffer, with one dtype and layout. Such an
    /// input is [overwritable](Op::overwritable): each element is read before its place is written.
    /// If the buffer is also another input, it is the same view of it. Every other output has a
    /// buffer to itself, unless an [extension](crate::Extensions) of compiled plans says otherwise.
    pub in_place: &'a [(usize, usize)],
    /// The inputs that will probably be the same at every run, such as frozen weights. It is worth
    /// keeping a packed copy of those with their buffers.
    pub constants: &'a [usize],
}
