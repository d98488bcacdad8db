//! What stands for `link.rs` without the `mpi` feature: every world is a world of one.

use core::time::Duration;

use rushlight_kernel::{self as kernel, Exchange, Spec};

use super::launcher::Launcher;
use crate::error::bail;
use crate::{Device, Result, Tensor, Variable};

pub(crate) struct Link {
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
    never: Never,
}

enum Never {}

impl Link {
    pub fn get() -> Option<&'static Self> {
        None
    }

    pub fn open(launcher: Launcher) -> Result<()> {
        bail!(
            Unsupported,
            "{launcher}, but it was built without the `mpi` feature; build with that and start it \
             by `mpirun` or `srun`, or unset the variable to run alone"
        )
    }

    pub fn close(&self) {
        match self.never {}
    }

    pub fn set_timeout(&self, _: Duration) {
        match self.never {}
    }

    pub fn agree(&self, _: &str) -> kernel::Result<()> {
        match self.never {}
    }

    pub fn turn(&self, _: Device) -> Result<Variable> {
        match self.never {}
    }

    pub fn start(&self, _: usize, _: Exchange, _: &Tensor, _: u64) -> kernel::Result<()> {
        match self.never {}
    }

    pub fn finish(&self, _: usize, _: Spec, _: Device) -> kernel::Result<Tensor> {
        match self.never {}
    }
}
