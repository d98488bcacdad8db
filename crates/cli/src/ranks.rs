//! What `train` and `bench` share under `mpirun`.

use clap::{Args, ValueEnum};
use rushlight::distributed::{DataParallel, World};
use rushlight::prelude::*;

use crate::refuse;

#[derive(Args)]
pub struct Sharding {
    /// Under mpirun, what to divide among the ranks; gradients includes the optimizer
    #[arg(long, value_name = "WHAT", default_value = "none")]
    shard: Stage,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Stage {
    None,
    Optimizer,
    Gradients,
}

impl Sharding {
    /// What averages the gradients of `model`, and what steps by them.
    pub fn prepare(
        &self,
        world: &World,
        model: &impl Module,
        lr: f64,
    ) -> Result<(DataParallel, optim::AdamW)> {
        let parallel = DataParallel::new(world, model)?;
        let optimizer = match self.shard {
            Stage::None => optim::AdamW::new(model.parameters(), lr)?,
            _ => optim::AdamW::sharded(world, model.parameters(), lr, Default::default())?,
        };
        Ok((parallel.shard_gradients(self.shard == Stage::Gradients), optimizer))
    }
}

/// Does `work` on rank 0 alone. The others wait for it, and fail if it does.
pub fn on_first_rank<T>(world: &World, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let done = (world.rank() == 0).then(work).transpose();
    if !decide(world, done.is_ok())? && done.is_ok() {
        refuse!("rank 0 has stopped");
    }
    done
}

/// The `answer` of rank 0. Clocks differ, and the ranks must act together.
pub fn decide(world: &World, answer: bool) -> Result<bool> {
    Device::cpu().scope(|| world.broadcast(&Tensor::new(answer), 0)?.item())
}
