//! Training on several processes. The same program runs alone, or under `mpirun` or Slurm if it is
//! built with the `mpi` feature.
//!
//! ```
//! # use rushlight::prelude::*;
//! use rushlight::distributed::{DataParallel, World};
//!
//! let world = World::init()?;
//! let model = nn::Linear::new(4, 3)?;
//! let parallel = DataParallel::new(&world, &model)?;
//! let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
//! for batch in DataLoader::new(data::iris()?, 32).shuffle(0).shard(world.rank(), world.size()) {
//!     let (x, y) = batch?;
//!     let loss = nn::cross_entropy(&model.forward(&x)?, &y)?;
//!     optimizer.step(parallel.backward(&loss, x.size(0)?)?)?;
//! }
//! # Ok::<(), rushlight::Error>(())
//! ```

mod collectives;
mod parallel;

pub use parallel::DataParallel;

pub use crate::exchange::World;
