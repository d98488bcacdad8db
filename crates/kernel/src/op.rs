//! The nine kernels that make a complete backend. What each does is stated here, and shown by
//! the [reference backend](crate::Reference).

mod properties;

use alloc::vec::Vec;

use crate::{Layout, Named, Program};

/// One unit of work for a backend.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Runs a program on each element. Inputs and outputs have one shape.
    ///
    /// Given `n` times the program's inputs and outputs, it runs once on each consecutive group,
    /// and the groups may differ in shape. Such a batch has no counters.
    Map(Map),

    /// Runs a program on each element, and reduces each of its results into one output.
    ///
    /// Outputs share a shape: the inputs', with 1 for each reduced dimension. There is at least
    /// one input. Totals are kept in the result's widened type, and long sums go pairwise or by
    /// blocks. Only a sum or a product is taken over no elements.
    Reduce(Reduction, Map),

    /// The running reduction of one input along `dim`, kept in the widened type. Unlike a
    /// reduce, `ArgMax` and `ArgMin` give the last of equal values, as `torch.cummax` does.
    Scan {
        /// How to combine.
        reduction: Reduction,
        /// The dimension to run along.
        dim: usize,
    },

    /// `[.., m, k]` times `[.., k, n]`, of one dtype other than bool and one batch shape.
    ///
    /// The map is its *epilogue*, whose input 0 is the product, in the widened type. The call's
    /// inputs after the first two are the epilogue's others. They and the outputs are `[.., m, n]`.
    Matmul(Map),

    /// `out[.., i, ..] = source[.., index[.., i, ..], ..]`, from `source` and an i64 `index`.
    ///
    /// The index has the output's shape, and the source differs from it only in `dim`. Selecting
    /// whole rows is the case where the index is broadcast. Negative indices are out of range.
    Gather {
        /// The dimension that is indexed.
        dim: usize,
    },

    /// From `base`, an i64 `index` and `source`: a copy of `base`, with `source[.., i, ..]`
    /// combined into `[.., index[.., i, ..], ..]` in order of `i`.
    ///
    /// Index and source have one shape, and the base differs from it only in `dim`. Half types
    /// are combined in f32 and rounded once.
    Scatter {
        /// The dimension that is indexed.
        dim: usize,
        /// `Sum`, `Prod`, `Max` or `Min`; or `None` to overwrite.
        reduction: Option<Reduction>,
    },

    /// Writes pieces into regions of one output.
    WriteSlice(WriteSlice),

    /// A stable sort of one input along `dim`, to values and i64 indices. NaN is the greatest.
    Sort {
        /// The dimension to sort.
        dim: usize,
        /// Whether the greatest comes first.
        descending: bool,
    },

    /// The adjoint of [`Layout::window`]: adds each element of the input's windows to the place
    /// in the output that it was a view of. Places that no window covers are zero.
    Fold {
        /// The dimension that counts windows.
        dim: usize,
        /// The distance between windows.
        step: usize,
        /// The distance between the elements of one window.
        dilation: usize,
    },

    /// A fused op that a backend may decline, such as convolution, attention or layer norm.
    Named(Named),
}

/// A scalar program, ready to run over arrays.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    /// What to compute for one element.
    pub program: Program,
    /// Operands without a buffer, whose value is the address that the layout gives an element.
    /// Ranges, masks and random numbers start from these.
    pub counters: Vec<Layout>,
}

impl From<Program> for Map {
    fn from(program: Program) -> Self {
        Self { program, counters: Vec::new() }
    }
}

/// A way to combine many values into one. On bools, `Max` is "any" and `Min` is "all"; sums and
/// products are not taken of bools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
    /// The i64 position of the first NaN, or else of the first greatest. Over several
    /// dimensions, positions count in row-major order.
    ArgMax,
    /// As `ArgMax`, for the least.
    ArgMin,
}

/// Concatenation, padding, slice assignment, and the gradient of any number of slices.
///
/// The inputs are the background if it is one, a piece for each region, and the shift if there is
/// one. Background and pieces have the output's dtype. Pieces are written in order.
#[derive(Clone, Debug, PartialEq)]
pub struct WriteSlice {
    /// What the output holds where no piece goes.
    pub background: Background,
    /// Views of the output, each in its piece's shape. None overlaps itself.
    pub regions: Vec<Layout>,
    /// Whether pieces add to what is there, rather than replace it.
    pub add: bool,
    /// Moves all regions by an amount that is only known on the device.
    pub shift: Option<Shift>,
}

/// What lies under the pieces of a [`WriteSlice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Background {
    /// The first input, which has the output's shape.
    Input,
    /// Zeros.
    Zeros,
    /// Nothing: the regions cover the output.
    Covered,
}

/// How a [`WriteSlice`] applies its last input, a single i64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shift {
    /// The elements to move for each unit.
    pub stride: usize,
    /// The number of valid values; any other is out of range.
    pub size: usize,
}
