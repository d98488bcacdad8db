//! Schedules that are made of others.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::fmt;

use rushlight_system::Lock;

use super::Schedule;
use crate::Result;
use crate::error::ensure;

type Part = Box<dyn Schedule + Send + Sync>;

/// Schedules one after another. At its milestone, each starts from the first rate, at its own
/// step 0.
///
/// ```
/// use rushlight::optim::{CosineAnnealingLR, LinearLR, Schedule, SequentialLR};
///
/// let schedule = SequentialLR::new(LinearLR::new(0.1, 1.0, 100)).then(100, CosineAnnealingLR::new(900));
/// assert_eq!(schedule.rate(0.5, 100)?, 0.5);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[must_use]
pub struct SequentialLR {
    /// Each schedule, and the step at which it takes over.
    parts: Vec<(usize, Part)>,
}

impl SequentialLR {
    /// The schedule that begins.
    pub fn new(first: impl Schedule + Send + Sync + 'static) -> Self {
        Self { parts: vec![(0, Box::new(first))] }
    }

    /// Has `next` take over at step `milestone`, counted from the very start.
    pub fn then(mut self, milestone: usize, next: impl Schedule + Send + Sync + 'static) -> Self {
        self.parts.push((milestone, Box::new(next)));
        self
    }

    /// The schedule in charge at `step`, and its own count of steps.
    fn part_at(&self, step: usize) -> (&Part, usize) {
        let (start, part) =
            self.parts.iter().rfind(|part| part.0 <= step).unwrap_or(&self.parts[0]);
        (part, step - start)
    }
}

impl Schedule for SequentialLR {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        let is_ordered = self.parts.is_sorted_by_key(|part| part.0);
        ensure!(is_ordered, Argument, "milestones count from the start, so they must not fall");
        let (part, own_step) = self.part_at(step);
        part.rate(base, own_step)
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        let (part, own_step) = self.part_at(step);
        if own_step == 0 && step > 0 {
            return self.rate(base, step);
        }
        part.rate_from(current, base, own_step)
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        let (part, own_step) = self.part_at(step);
        part.momentum(own_step)
    }
}

impl fmt::Debug for SequentialLR {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let milestones: Vec<_> = self.parts[1..].iter().map(|part| part.0).collect();
        f.debug_struct("SequentialLR").field("milestones", &milestones).finish_non_exhaustive()
    }
}

/// Schedules that all act at every step, each on the rate that the one before it left. It does
/// what a [`Scheduler`](super::Scheduler) for each would.
#[must_use]
pub struct ChainedScheduler {
    parts: Vec<Part>,
    /// For the bits of each first rate, the rates so far. Each follows only from the one before.
    known: Lock<BTreeMap<u64, Vec<f64>>>,
}

impl ChainedScheduler {
    /// The schedule that acts first.
    pub fn new(first: impl Schedule + Send + Sync + 'static) -> Self {
        Self { parts: vec![Box::new(first)], known: Lock::default() }
    }

    /// Has `next` act after the others.
    pub fn and(mut self, next: impl Schedule + Send + Sync + 'static) -> Self {
        self.parts.push(Box::new(next));
        Self { parts: self.parts, known: Lock::default() }
    }
}

impl Schedule for ChainedScheduler {
    fn rate(&self, base: f64, step: usize) -> Result<f64> {
        let mut known = self.known.lock();
        let rates = known.entry(base.to_bits()).or_default();
        while rates.len() <= step {
            rates.push(self.rate_from(rates.last().copied().unwrap_or(base), base, rates.len())?);
        }
        Ok(rates[step])
    }

    fn rate_from(&self, current: f64, base: f64, step: usize) -> Result<f64> {
        self.parts.iter().try_fold(current, |rate, part| part.rate_from(rate, base, step))
    }

    fn momentum(&self, step: usize) -> Option<f64> {
        self.parts.iter().rev().find_map(|part| part.momentum(step))
    }
}

impl fmt::Debug for ChainedScheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChainedScheduler").field("len", &self.parts.len()).finish_non_exhaustive()
    }
}
