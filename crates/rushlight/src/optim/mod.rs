//! Optimisers, and what goes around them: schedules, averaging and loss scaling.
//!
//! ```
//! # use rushlight::prelude::*;
//! let w = Variable::parameter(tensor![5.0])?;
//! let optimizer = optim::SGD::new([w.clone()], 0.25)?;
//! for _ in 0..20 {
//!     optimizer.step((w.get() - 1.0).square().backward()?)?;
//! }
//! assert!((w.get().item::<f32>()? - 1.0).abs() < 1e-4);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! All their state is in variables. So a step can be compiled, and each is a [`Module`] that a
//! checkpoint can hold.

mod adafactor;
mod adam;
mod averaging;
mod combined;
mod composed;
mod group;
mod lbfgs;
mod muon;
mod nadam;
mod rules;
mod scaler;
mod schedule;
mod scheduler;
mod state;
mod tensorwise;
mod update;

pub use adafactor::{Adafactor, AdafactorOptions};
pub use adam::{Adam, AdamOptions, AdamW, AdamWOptions, RAdam, RAdamOptions};
pub use adam::{SparseAdam, SparseAdamOptions};
pub use averaging::{Ema, Lookahead};
pub use combined::Combined;
pub use composed::{ChainedScheduler, SequentialLR};
pub use group::Group;
pub use lbfgs::{LBFGS, LBFGSOptions};
pub use muon::{AdjustLr, Muon, MuonOptions};
pub use nadam::{NAdam, NAdamOptions};
pub use rules::{Adadelta, AdadeltaOptions, Adagrad, AdagradOptions, Lion, LionOptions};
pub use rules::{RMSprop, RMSpropOptions, SGD, SGDOptions};
pub use scaler::{GradScaler, GradScalerOptions};
pub use schedule::{Anneal, CosineAnnealingLR, CosineAnnealingWarmRestarts, ExponentialLR};
pub use schedule::{LinearLR, MultiStepLR, OneCycleLR, Schedule, StepLR, Warmup};
pub use scheduler::{PlateauOptions, ReduceLROnPlateau, Scheduler};
pub use tensorwise::{TensorRule, TensorUpdate, Tensorwise};
pub use update::{Elementwise, Rule, Update};

use alloc::boxed::Box;

use crate::context::op;
use crate::nn::Module;
use crate::{Gradients, Result, Tensor};

/// Something that moves parameters along their gradients. To write your own, implement [`Rule`]
/// or [`TensorRule`].
pub trait Optimizer: Module {
    /// The parameters, in groups that each have a learning rate.
    fn groups(&self) -> &[Group];

    /// Updates each parameter that has a gradient, unless `condition` is given and false. The
    /// condition is a single bool on the device, so that skipping a step can be compiled.
    #[track_caller]
    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()>;

    /// Updates each parameter that has a gradient.
    #[track_caller]
    fn step(&self, gradients: Gradients) -> Result<()> {
        self.step_if(gradients, None)
    }

    /// The first group's learning rate.
    #[track_caller]
    fn learning_rate(&self) -> Result<f64> {
        self.groups()[0].learning_rate()
    }

    /// Sets every group's learning rate. Compiled steps see it without being traced again.
    #[track_caller]
    fn set_learning_rate(&self, rate: f64) -> Result<()> {
        op("set_learning_rate", || self.groups().iter().try_for_each(|g| g.set_learning_rate(rate)))
    }
}

impl<O: Optimizer + ?Sized> Optimizer for Box<O> {
    fn groups(&self) -> &[Group] {
        O::groups(self)
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        O::step_if(self, gradients, condition)
    }

    fn step(&self, gradients: Gradients) -> Result<()> {
        O::step(self, gradients)
    }

    fn learning_rate(&self) -> Result<f64> {
        O::learning_rate(self)
    }

    fn set_learning_rate(&self, rate: f64) -> Result<()> {
        O::set_learning_rate(self, rate)
    }
}
