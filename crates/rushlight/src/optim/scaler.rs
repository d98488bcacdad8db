//! Loss scaling, which keeps f16 gradients from rounding to zero.

use super::{Group, Optimizer};
use crate::context::op;
use crate::error::ensure;
use crate::nn::Module;
use crate::options::options;
use crate::{Gradients, Result, Tensor, Variable};

options! {
    /// The options of [`GradScaler`].
    pub struct GradScalerOptions {
        /// The scale at first.
        init_scale: f64 = 65536.0,
        /// What multiplies the scale after a run of good steps.
        growth_factor: f64 = 2.0,
        /// What multiplies it after an overflow.
        backoff_factor: f64 = 0.5,
        /// The length of that run.
        growth_interval: usize = 2000,
    }
}

/// Dynamic loss scaling for f16, as `torch.amp.GradScaler`. bf16 needs none.
///
/// ```
/// # use rushlight::prelude::*;
/// # let (model, x) = (nn::Linear::new(2, 1)?, Tensor::ones([4, 2])?);
/// # let optimizer = optim::SGD::new(model.parameters(), 0.1)?;
/// let scaler = optim::GradScaler::new()?;
/// let loss = rushlight::autocast(DType::F16, || model.forward(&x))?.to(DType::F32)?.mean(..)?;
/// scaler.step(&optimizer, scaler.backward(&loss)?)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct GradScaler {
    scale: Variable,
    /// Good steps since the scale last changed.
    streak: Variable,
    #[module(skip)]
    options: GradScalerOptions,
}

impl GradScaler {
    /// A scaler with PyTorch's defaults.
    #[track_caller]
    pub fn new() -> Result<Self> {
        Self::with(GradScalerOptions::default())
    }

    /// A scaler with these options.
    #[track_caller]
    pub fn with(options: GradScalerOptions) -> Result<Self> {
        op("GradScaler::new", || {
            let GradScalerOptions { init_scale, growth_factor, backoff_factor, .. } = options;
            let valid = init_scale > 0.0
                && growth_factor > 1.0
                && backoff_factor > 0.0
                && backoff_factor < 1.0;
            ensure!(
                valid,
                Argument,
                "the scale must be positive, grow by more than 1 and back off by less"
            );
            let scale = Variable::buffer(Tensor::full((), init_scale)?)?;
            Ok(Self { scale, streak: Variable::buffer(Tensor::new(0))?, options })
        })
    }

    /// The scale now.
    pub fn scale(&self) -> Tensor {
        self.scale.get()
    }

    /// The gradients of `loss`, found at scale and then scaled back, so ready to be clipped.
    /// Those that overflowed are NaN, which no clipping hides.
    #[track_caller]
    pub fn backward(&self, loss: &Tensor) -> Result<Gradients> {
        op("backward", || {
            self.to(loss.device())?;
            let scale = self.scale.get();
            loss.cast(loss.dtype().widened())?.try_mul(&scale)?.backward()?.map(|grad| {
                Tensor::map_as([grad, &scale], grad.dtype(), |[g, scale]| {
                    g.abs().lt(f64::INFINITY).select(g / scale, f64::NAN)
                })
            })
        })
    }

    /// Takes the step unless one of its gradients overflowed, and adjusts the scale.
    #[track_caller]
    pub fn step(&self, optimizer: &(impl Optimizer + ?Sized), gradients: Gradients) -> Result<()> {
        op("step", || {
            let good =
                gradients.is_finite_for(optimizer.groups().iter().flat_map(Group::parameters))?;
            optimizer.step_if(gradients, Some(&good))?;
            self.to(good.device())?;
            Variable::update([&self.scale, &self.streak], [&good], |[scale, streak], [good]| {
                let due = (streak + 1).ge(self.options.growth_interval);
                let grown = scale * self.options.growth_factor;
                let raised = (due & grown.lt(f64::INFINITY)).select(grown, scale);
                [
                    good.select(raised, scale * self.options.backoff_factor),
                    (good & !due).select(streak + 1, 0),
                ]
            })
        })
    }
}
