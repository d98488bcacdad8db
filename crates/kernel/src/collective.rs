//! Exchanges between the processes of one job, as the core and the backends' libraries know them.

/// What each process gets from the `x` of all. Sums are of f32, f64 or i64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exchange {
    /// Their sum.
    AllReduce,
    /// That of one process.
    Broadcast(usize),
    /// All of them, stacked.
    AllGather,
    /// Its own row of their sum.
    ReduceScatter,
}

impl Exchange {
    /// The size of the result among `ranks` processes, in the same units as that of `x`.
    pub fn result_size(self, size: usize, ranks: usize) -> usize {
        match self {
            Self::AllReduce | Self::Broadcast(_) => size,
            Self::AllGather => size * ranks,
            Self::ReduceScatter => size / ranks,
        }
    }
}
