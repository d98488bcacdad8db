//! What a backend may ask of compiled plans, beyond the calls that every backend must judge.

/// Forms of call that only the optimiser of plans makes, and only for a backend that asks for them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extensions {
    /// Batches of maps that have millions of elements, since a launch takes as long as those do.
    pub large_batches: bool,
    /// A [reduce](crate::Op::Reduce) whose first outputs have the inputs' shape, unlike its last.
    /// They hold their results as a map's do.
    pub storing_reduce: bool,
    /// A row kernel with [`Row::summed`](crate::Row::summed).
    pub row_sums: bool,
    /// A row kernel with [`Row::overwrites`](crate::Row::overwrites).
    pub row_in_place: bool,
    /// Convolutions whose weights, and their gradients, are channels-last where that costs nothing.
    pub channels_last_weights: bool,
    /// Attention's backward with `dq`, `dk` and `dv` as views of one buffer, which do not overlap.
    pub interleaved_gradients: bool,
}
