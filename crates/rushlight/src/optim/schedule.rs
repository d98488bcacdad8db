//! Learning rates as functions of the step. They hold no state, so resuming needs only the count.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::f64::consts::PI;

use libm::{cos, pow};

use crate::Result;
use crate::error::ensure;
use crate::options::setters;

/// A learning rate for each step, which a [`Scheduler`](super::Scheduler) applies.
///
/// A closure from the step to a factor is one, as PyTorch's `LambdaLR`.
pub trait Schedule {
    /// The rate after `step` steps, for a group whose schedules began at the rate `base`.
    fn rate(&self, base: f64, step: usize) -> Result<f64>;

    /// The rate after `step` steps, if another schedule or the user has moved it to `current`
    /// since the step before. By default that is overruled, as it is by `LambdaLR`.
    fn rate_from(&self, _current: f64, base: f64, step: usize) -> Result<f64> {
        self.rate(base, step)
    }

    /// The momentum then, if this schedule changes it.
    fn momentum(&self, _step: usize) -> Option<f64> {
        None
    }
}

impl<F: Fn(usize) -> f64> Schedule for F {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(base * self(step))
    }
}

/// For a schedule that is chosen at run time.
impl Schedule for Box<dyn Schedule + Send + Sync> {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        (**self).rate(base, step)
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        (**self).rate_from(current, base, step)
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        (**self).momentum(step)
    }
}

/// Multiplies the rate by `gamma` every `step_size` steps.
#[derive(Clone, Debug)]
pub struct StepLR {
    step_size: usize,
    gamma: f64,
}

impl StepLR {
    /// The schedule.
    pub fn new(step_size: usize, gamma: f64) -> Self {
        Self { step_size, gamma }
    }
}

impl Schedule for StepLR {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(base * pow(self.gamma, (step / positive("step_size", self.step_size)?) as f64))
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        in_proportion(self, current, base, step)
    }
}

/// Multiplies the rate by `gamma` at each milestone.
#[derive(Clone, Debug)]
pub struct MultiStepLR {
    milestones: Vec<usize>,
    gamma: f64,
}

impl MultiStepLR {
    /// The schedule.
    pub fn new(milestones: impl IntoIterator<Item = usize>, gamma: f64) -> Self {
        Self { milestones: milestones.into_iter().collect(), gamma }
    }
}

impl Schedule for MultiStepLR {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(base * pow(self.gamma, self.milestones.iter().filter(|&&at| at <= step).count() as f64))
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        in_proportion(self, current, base, step)
    }
}

/// Multiplies the rate by `gamma` at every step.
#[derive(Clone, Debug)]
pub struct ExponentialLR {
    gamma: f64,
}

impl ExponentialLR {
    /// The schedule.
    pub fn new(gamma: f64) -> Self {
        Self { gamma }
    }
}

impl Schedule for ExponentialLR {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(base * pow(self.gamma, step as f64))
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        in_proportion(self, current, base, step)
    }
}

/// Scales the rate by a factor that moves in a line, and then stays.
#[derive(Clone, Debug)]
pub struct LinearLR {
    factors: [f64; 2],
    total_iters: usize,
}

impl LinearLR {
    /// From `start_factor` to `end_factor` in `total_iters` steps.
    pub fn new(start_factor: f64, end_factor: f64, total_iters: usize) -> Self {
        Self { factors: [start_factor, end_factor], total_iters }
    }
}

impl Schedule for LinearLR {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        let progress = step.min(self.total_iters) as f64 / self.total_iters.max(1) as f64;
        Ok(base * Anneal::Linear.between(self.factors, progress))
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        in_proportion(self, current, base, step)
    }
}

/// Lowers the rate along half a cosine in `t_max` steps. After that it rises again.
#[derive(Clone, Debug)]
pub struct CosineAnnealingLR {
    t_max: usize,
    eta_min: f64,
}

impl CosineAnnealingLR {
    /// Down to 0.
    pub fn new(t_max: usize) -> Self {
        Self { t_max, eta_min: 0.0 }
    }
}

setters! { CosineAnnealingLR:
    /// The lowest rate.
    eta_min: f64;
}

impl Schedule for CosineAnnealingLR {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(Anneal::Cos
            .between([base, self.eta_min], step as f64 / positive("t_max", self.t_max)? as f64))
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        let Some(previous) = step.checked_sub(1) else { return Ok(current) };
        let t_max = positive("t_max", self.t_max)?;
        // From the bottom there is no proportion to keep.
        if previous % (2 * t_max) == t_max {
            return Ok(current + self.rate(base, step)? - self.eta_min);
        }
        let height = |step: usize| 1.0 + cos(PI * step as f64 / t_max as f64);
        Ok(self.eta_min + (current - self.eta_min) * height(step) / height(previous))
    }
}

/// Lowers the rate along half a cosine, and starts again, first after `t_0` steps.
#[derive(Clone, Debug)]
pub struct CosineAnnealingWarmRestarts {
    t_0: usize,
    t_mult: usize,
    eta_min: f64,
}

impl CosineAnnealingWarmRestarts {
    /// Down to 0, in cycles of one length.
    pub fn new(t_0: usize) -> Self {
        Self { t_0, t_mult: 1, eta_min: 0.0 }
    }
}

setters! { CosineAnnealingWarmRestarts:
    /// How many times longer each cycle is than the last.
    t_mult: usize;
    /// The lowest rate.
    eta_min: f64;
}

impl Schedule for CosineAnnealingWarmRestarts {
    fn rate(&self, base: f64, mut step: usize) -> Result<f64> {
        let mut length = positive("t_0", self.t_0)?;
        while positive("t_mult", self.t_mult)? > 1 && step >= length {
            (step, length) = (step - length, length.saturating_mul(self.t_mult));
        }
        Ok(Anneal::Cos.between([base, self.eta_min], (step % length) as f64 / length as f64))
    }
}

/// The shape of a move from one value to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Anneal {
    /// Half a cosine.
    Cos,
    /// A line.
    Linear,
}

impl Anneal {
    fn between(self, [start, end]: [f64; 2], progress: f64) -> f64 {
        match self {
            Self::Cos => end + (start - end) * (1.0 + cos(PI * progress)) / 2.0,
            Self::Linear => start + (end - start) * progress,
        }
    }
}

/// Raises the rate to `max_lr` and lowers it to almost nothing, while momentum does the opposite.
/// It ignores the rate that the optimiser was made with.
#[derive(Clone, Debug)]
pub struct OneCycleLR {
    max_lr: f64,
    total_steps: usize,
    pct_start: f64,
    anneal_strategy: Anneal,
    cycle_momentum: bool,
    base_momentum: f64,
    max_momentum: f64,
    div_factor: f64,
    final_div_factor: f64,
    three_phase: bool,
}

impl OneCycleLR {
    /// A cycle of `total_steps`, with PyTorch's defaults.
    pub fn new(max_lr: f64, total_steps: usize) -> Self {
        Self {
            max_lr,
            total_steps,
            pct_start: 0.3,
            anneal_strategy: Anneal::Cos,
            cycle_momentum: true,
            base_momentum: 0.85,
            max_momentum: 0.95,
            div_factor: 25.0,
            final_div_factor: 1e4,
            three_phase: false,
        }
    }

    /// The value at `step` of what goes from `first` to `peak`, and on to `last`.
    fn value(&self, step: usize, [first, peak, last]: [f64; 3]) -> f64 {
        let step = step as f64;
        let top = self.pct_start * self.total_steps as f64 - 1.0;
        let end = self.total_steps as f64 - 1.0;
        let (values, from, to) = if step <= top {
            ([first, peak], 0.0, top)
        } else if !self.three_phase {
            ([peak, last], top, end)
        } else if step <= 2.0 * top {
            ([peak, first], top, 2.0 * top)
        } else {
            ([first, last], 2.0 * top, end)
        };
        self.anneal_strategy
            .between(values, if to == from { 1.0 } else { (step - from) / (to - from) })
    }
}

setters! { OneCycleLR:
    /// The share of the cycle in which the rate rises.
    pct_start: f64;
    /// The shape of each phase.
    anneal_strategy: Anneal;
    /// Whether momentum is scheduled too.
    cycle_momentum: bool;
    /// The momentum when the rate is highest.
    base_momentum: f64;
    /// The momentum at the start and the end.
    max_momentum: f64;
    /// `max_lr` over the first rate.
    div_factor: f64;
    /// The first rate over the last.
    final_div_factor: f64;
    /// Whether the rate falls back as quickly as it rose, before the last descent.
    three_phase: bool;
}

impl Schedule for OneCycleLR {
    fn rate(&self, _: f64, step: usize) -> Result<f64> {
        let total = positive("total_steps", self.total_steps)?;
        let share = self.pct_start;
        ensure!((0.0..=1.0).contains(&share), Argument, "pct_start must be in [0, 1], not {share}");
        ensure!(step <= total, Argument, "step {step} is past the cycle's {total} steps");
        let first = self.max_lr / self.div_factor;
        Ok(self.value(step, [first, self.max_lr, first / self.final_div_factor]))
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        let values = [self.max_momentum, self.base_momentum, self.max_momentum];
        self.cycle_momentum.then(|| self.value(step, values))
    }
}

/// Another schedule's rate, times `(step + 1) / steps` for the first `steps` steps.
#[derive(Clone, Debug)]
pub struct Warmup<S> {
    inner: S,
    steps: usize,
}

impl<S: Schedule> Warmup<S> {
    /// The schedule.
    pub fn new(inner: S, steps: usize) -> Self {
        Self { inner, steps }
    }

    fn factor(&self, step: usize) -> f64 {
        ((step + 1) as f64 / self.steps as f64).min(1.0)
    }
}

impl<S: Schedule> Schedule for Warmup<S> {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        Ok(self.inner.rate(base, step)? * self.factor(step))
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        let earlier = step.checked_sub(1).map_or(1.0, |previous| self.factor(previous));
        Ok(self.inner.rate_from(current / earlier, base, step)? * self.factor(step))
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        self.inner.momentum(step)
    }
}

/// `current`, changed by the factor by which `schedule` changes its own rate at `step`.
fn in_proportion(schedule: &dyn Schedule, current: f64, base: f64, step: usize) -> Result<f64> {
    let earlier = step.checked_sub(1).map_or(Ok(1.0), |previous| schedule.rate(1.0, previous))?;
    if earlier == 0.0 {
        return schedule.rate(base, step);
    }
    Ok(current * (schedule.rate(1.0, step)? / earlier))
}

fn positive(name: &str, value: usize) -> Result<usize> {
    ensure!(value > 0, Argument, "{name} must be positive");
    Ok(value)
}
