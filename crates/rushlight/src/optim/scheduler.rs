//! Changing an optimiser's learning rates as training goes. This runs on the host, between
//! compiled steps.

use alloc::vec::Vec;

use super::group::{Number, Origin};
use super::{Group, Optimizer, Schedule};
use crate::Result;
use crate::context::op;
use crate::error::ensure;
use crate::nn::Module;
use crate::options::options;

/// Applies a [`Schedule`] to an optimiser.
///
/// As in PyTorch, most schedules go on from whatever rate they find, so several on one optimiser
/// multiply, and `set_learning_rate` lasts. A closure, `CosineAnnealingWarmRestarts` and
/// `OneCycleLR` set the rate outright. To resume, the optimiser and the scheduler may be loaded in
/// either order, and the optimiser even before the scheduler is made.
///
/// ```
/// # use rushlight::prelude::*;
/// # let model = nn::Linear::new(2, 1)?;
/// let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
/// let schedule = optim::Warmup::new(optim::CosineAnnealingLR::new(1000), 10);
/// let scheduler = optim::Scheduler::new(&optimizer, schedule)?;
/// assert_eq!(optimizer.learning_rate()?, 0.001);
/// scheduler.step()?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Scheduler<S> {
    #[module(skip)]
    groups: Vec<Group>,
    #[module(skip)]
    schedule: S,
    steps: Number,
}

impl<S: Schedule> Scheduler<S> {
    /// Sets the rates for step 0.
    #[track_caller]
    pub fn new(optimizer: &(impl Optimizer + ?Sized), schedule: S) -> Result<Self> {
        op("Scheduler::new", || {
            let scheduler =
                Self { groups: optimizer.groups().into(), schedule, steps: Number::new(0.0)? };
            scheduler.groups.iter().try_for_each(attach)?;
            let groups = scheduler.groups.clone();
            scheduler.steps.before_load(move || groups.iter().try_for_each(resume));
            scheduler.go_to(0).map(|()| scheduler)
        })
    }

    /// Sets the rates for the next step. Call it after the optimiser's.
    #[track_caller]
    pub fn step(&self) -> Result<()> {
        op("Scheduler::step", || {
            self.go_to(self.steps()? + 1)?;
            self.groups.iter().for_each(|group| group.history.lock().rate = Origin::Given);
            Ok(())
        })
    }

    /// How many times [`step`](Self::step) has been called.
    #[track_caller]
    pub fn steps(&self) -> Result<usize> {
        op("Scheduler::steps", || Ok(self.steps.get()? as usize))
    }

    fn go_to(&self, step: usize) -> Result<()> {
        for group in &self.groups {
            // A linear cycle ends a little below zero, in a step that is never taken.
            let rate = self.next_rate(group, step)?;
            ensure!(
                rate.is_finite(),
                Argument,
                "the schedule gives a rate of {rate} at step {step}"
            );
            group.lr.set(rate)?;
            self.schedule
                .momentum(step)
                .into_iter()
                .try_for_each(|value| group.set_momentum(value))?;
        }
        self.steps.set(step as f64)
    }

    fn next_rate(&self, group: &Group, step: usize) -> Result<f64> {
        let base = group.initial_lr.get()?;
        let current = group.learning_rate()?;
        let expected = match step {
            0 => base,
            _ => self.schedule.rate(base, step - 1)?,
        };
        // Going on from the current rate would let rounding errors build up.
        if current == expected || group.history.lock().rate == Origin::LeftBehind {
            return self.schedule.rate(base, step);
        }
        self.schedule.rate_from(current, base, step)
    }
}

/// Notes that a new scheduler is about to set the rate of `group` for step 0.
fn attach(group: &Group) -> Result<()> {
    let mut history = group.history.lock();
    history.has_scheduler = true;
    if history.rate == Origin::Given {
        history.rate =
            Origin::Replacing { rate: group.learning_rate()?, momentum: group.momentum()? };
    }
    Ok(())
}

/// Takes back step 0, for a scheduler that is about to be loaded at a later one.
fn resume(group: &Group) -> Result<()> {
    let mut history = group.history.lock();
    history.rate = match history.rate {
        Origin::Fresh | Origin::LeftBehind => Origin::LeftBehind,
        Origin::Given => Origin::Given,
        Origin::Replacing { rate, momentum } => {
            group.lr.set(rate)?;
            momentum.into_iter().try_for_each(|momentum| group.set_momentum(momentum))?;
            Origin::Given
        }
    };
    Ok(())
}

options! {
    /// The options of [`ReduceLROnPlateau`].
    pub struct PlateauOptions {
        /// Whether a greater metric is the better, as PyTorch's `mode="max"`.
        maximize: bool = false,
        /// What multiplies the rate.
        factor: f64 = 0.1,
        /// How many steps without improvement are borne.
        patience: usize = 10,
        /// How much counts as an improvement.
        threshold: f64 = 1e-4,
        /// Whether that is a share of the best, as PyTorch's `threshold_mode="rel"`.
        relative: bool = true,
        /// How many steps are ignored after a reduction.
        cooldown: usize = 0,
        /// The lowest rate.
        min_lr: f64 = 0.0,
        /// The smallest reduction that is worth making.
        eps: f64 = 1e-8,
    }
}

/// Lowers the learning rate when a metric stops improving.
#[derive(Debug, Module)]
pub struct ReduceLROnPlateau {
    #[module(skip)]
    groups: Vec<Group>,
    #[module(skip)]
    options: PlateauOptions,
    best: Number,
    bad_steps: Number,
    cooldown: Number,
}

impl ReduceLROnPlateau {
    /// With PyTorch's defaults, for a metric that should fall.
    #[track_caller]
    pub fn new(optimizer: &(impl Optimizer + ?Sized)) -> Result<Self> {
        Self::with(optimizer, PlateauOptions::default())
    }

    /// With these options.
    #[track_caller]
    pub fn with(optimizer: &(impl Optimizer + ?Sized), options: PlateauOptions) -> Result<Self> {
        op("ReduceLROnPlateau::new", || {
            super::group::fraction("the factor", options.factor)?;
            let best =
                Number::new(if options.maximize { f64::NEG_INFINITY } else { f64::INFINITY })?;
            let bad_steps = Number::new(0.0)?;
            let cooldown = Number::new(0.0)?;
            Ok(Self { groups: optimizer.groups().into(), options, best, bad_steps, cooldown })
        })
    }

    /// Takes note of the latest `metric`.
    #[track_caller]
    pub fn step(&self, metric: f64) -> Result<()> {
        op("ReduceLROnPlateau::step", || {
            let PlateauOptions { maximize, factor, threshold, relative, min_lr, eps, .. } =
                self.options;
            let best = self.best.get()?;
            let margin = if maximize { threshold } else { -threshold };
            let bar = if relative { best * (1.0 + margin) } else { best + margin };
            let improved = if maximize { metric > bar } else { metric < bar };
            let mut cooldown = self.cooldown.get()?;
            let mut bad_steps =
                if improved || cooldown > 0.0 { 0.0 } else { self.bad_steps.get()? + 1.0 };
            cooldown = (cooldown - 1.0).max(0.0);
            if bad_steps > self.options.patience as f64 {
                for group in &self.groups {
                    let old = group.learning_rate()?;
                    let new = (old * factor).max(min_lr);
                    group.set_learning_rate(if old - new > eps { new } else { old })?;
                }
                (bad_steps, cooldown) = (0.0, self.options.cooldown as f64);
            }
            self.best.set(if improved { metric } else { best })?;
            self.bad_steps.set(bad_steps)?;
            self.cooldown.set(cooldown)
        })
    }
}
