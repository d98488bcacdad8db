//! What the environment says of the job. A process that is one of several must never take itself
//! for the whole job, even under a launcher whose processes cannot be joined.

use core::fmt;

/// The job's size, from Open MPI, MPICH and Intel MPI, MVAPICH, or Slurm. The first that is set
/// counts, since `mpirun` may itself run under Slurm.
const MPI_SIZES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
/// From torchrun and its like, and Horovod. One task of Slurm may start many of theirs.
const OTHER_SIZES: [&str; 3] = ["WORLD_SIZE", "LOCAL_WORLD_SIZE", "HOROVOD_SIZE"];
/// Only a launcher sets these, and some tell the size to MPI alone.
const MPI_RANKS: [&str; 6] = [
    "PMIX_RANK",
    "PMI_RANK",
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
];
/// These are 0 for a lone process too, such as a batch script's.
const OTHER_RANKS: [&str; 3] = ["SLURM_PROCID", "RANK", "LOCAL_RANK"];

/// The variable that shows this process to be part of a job, and its value.
#[derive(Clone, Copy)]
pub(crate) enum Launcher {
    Size(&'static str, usize),
    Rank(&'static str, usize),
}

impl Launcher {
    /// `None` for a process that is alone.
    pub fn find() -> Option<Self> {
        let mpi_size = set(&MPI_SIZES).next();
        let mut sizes = mpi_size.into_iter().chain(set(&OTHER_SIZES)).peekable();
        let sized = sizes.peek().is_some();
        if let Some((name, size)) = sizes.find(|&(_, size)| size > 1) {
            return Some(Self::Size(name, size));
        }
        let mpi_rank = set(&MPI_RANKS).find(|&(_, rank)| rank > 0 || !sized);
        let other_rank = set(&OTHER_RANKS).find(|&(_, rank)| rank > 0 && !sized);
        mpi_rank.or(other_rank).map(|(name, rank)| Self::Rank(name, rank))
    }
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(name, size) => write!(f, "{name} says that this is one of {size} processes"),
            Self::Rank(name, rank) => write!(f, "{name} says that this is rank {rank} of a job"),
        }
    }
}

/// Those of these variables that hold a number.
fn set(names: &'static [&'static str]) -> impl Iterator<Item = (&'static str, usize)> {
    names.iter().filter_map(|&name| Some((name, number(name)?)))
}

#[cfg(feature = "std")]
fn number(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.trim().parse().ok()
}

#[cfg(not(feature = "std"))]
fn number(_: &str) -> Option<usize> {
    None
}
