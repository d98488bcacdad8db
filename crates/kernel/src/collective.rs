//! Exchanges between the processes of one job. They are ops so that plans can hold them, but it is
//! the link between the processes that runs them, and never a backend.

/// Half of an exchange. Other work may run between the two.
///
/// Each half takes a u8 `turn` and gives the next. Its value means nothing: passing it on keeps a
/// plan's exchanges in their order, which must be the same in every process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// Contiguous `x`, `turn` → `turn`.
    Start {
        /// What to do with `x`.
        exchange: Exchange,
        /// Anything else that the processes must agree on.
        note: u64,
        /// Names the exchange within this process.
        ticket: usize,
    },
    /// `turn` → `turn`, and the contiguous result.
    Finish {
        /// As at the start.
        ticket: usize,
    },
}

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
