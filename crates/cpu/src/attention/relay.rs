//! Lets the heads of a team run side by side, though they add to one gradient of the bias. Each
//! stays a step behind the one before it, so the sums are in the order that one thread gives.

use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::pool;

const FINISHED: usize = usize::MAX;

/// The steps that one head has taken, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Progress(AtomicUsize);

pub(super) struct Relay {
    teams: usize,
    /// For the first head of each team, then for the second of each, and so on.
    progress: Vec<Progress>,
    started: AtomicUsize,
}

impl Relay {
    pub fn new(teams: usize, turns: usize) -> Self {
        let progress = (0..teams * turns).map(|_| Progress::default()).collect();
        Self { teams, progress, started: AtomicUsize::new(0) }
    }

    pub fn legs(&self) -> usize {
        self.progress.len()
    }

    /// Legs start in order, whichever task asks, so one only waits for a leg that is running.
    pub fn start_leg(&self) -> Leg<'_> {
        let number = self.started.fetch_add(1, Relaxed);
        Leg {
            team: number % self.teams,
            turn: number / self.teams,
            own: &self.progress[number].0,
            before: number.checked_sub(self.teams).map(|before| &self.progress[before].0),
        }
    }
}

/// One head's part. A step is a band of rows and a block of keys.
pub(super) struct Leg<'a> {
    pub team: usize,
    /// The head's place in its team.
    pub turn: usize,
    own: &'a AtomicUsize,
    before: Option<&'a AtomicUsize>,
}

impl Leg<'_> {
    /// Returns once all earlier heads of the team have finished the step that this one is at.
    pub fn wait(&self) {
        self.wait_for(self.own.load(Relaxed) + 1);
    }

    pub fn finish_step(&self) {
        self.pass(self.own.load(Relaxed) + 1);
    }

    fn pass(&self, steps: usize) {
        // Even with nothing to add, since the next head takes this one's word for all before it.
        self.wait_for(steps);
        self.own.store(steps, Release);
    }

    fn wait_for(&self, steps: usize) {
        if let Some(before) = self.before {
            pool::wait_until(|| before.load(Acquire) >= steps);
        }
    }
}

/// A head that fails must not leave the next waiting.
impl Drop for Leg<'_> {
    fn drop(&mut self) {
        self.pass(FINISHED);
    }
}
