//! Lets the heads of a team run side by side, though they add to one gradient of the bias. Each
//! stays a step behind the one before it, so the sums are in the order that one thread gives.

use alloc::vec::Vec;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::pool;

const ALL_STEPS: usize = usize::MAX;

/// The steps that one head has completed, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Progress(AtomicUsize);

pub(super) struct Wavefront {
    teams: usize,
    /// For the first head of each team, then for the second of each, and so on.
    progress: Vec<Progress>,
    started: AtomicUsize,
}

impl Wavefront {
    pub fn new(teams: usize, members: usize) -> Self {
        let progress = (0..teams * members).map(|_| Progress::default()).collect();
        Self { teams, progress, started: AtomicUsize::new(0) }
    }

    pub fn turns(&self) -> usize {
        self.progress.len()
    }

    /// Turns start in order, whichever task asks, so each only waits for one that is running.
    pub fn start_turn(&self) -> Turn<'_> {
        let number = self.started.fetch_add(1, Relaxed);
        Turn {
            team: number % self.teams,
            member: number / self.teams,
            own: &self.progress[number].0,
            previous: number.checked_sub(self.teams).map(|previous| &self.progress[previous].0),
        }
    }
}

/// One head's place in the wavefront. A step is a block of rows by a block of keys.
pub(super) struct Turn<'a> {
    pub team: usize,
    /// Which of the team's heads it is.
    pub member: usize,
    own: &'a AtomicUsize,
    previous: Option<&'a AtomicUsize>,
}

impl Turn<'_> {
    /// Returns once all earlier heads of the team have completed the step that this one is at.
    pub fn wait(&self) {
        self.wait_for(self.own.load(Relaxed) + 1);
    }

    pub fn complete_step(&self) {
        self.publish(self.own.load(Relaxed) + 1);
    }

    fn publish(&self, steps: usize) {
        // Even with nothing to add, since the next head takes this one's word for all before it.
        self.wait_for(steps);
        self.own.store(steps, Release);
    }

    fn wait_for(&self, steps: usize) {
        if let Some(previous) = self.previous {
            pool::wait_until(|| previous.load(Acquire) >= steps);
        }
    }
}

/// A head that fails must not leave the next waiting.
impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.publish(ALL_STEPS);
    }
}
