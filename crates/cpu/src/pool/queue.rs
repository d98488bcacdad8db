//! The tasks of one job, which any thread may claim.
//!
//! They are cut into a share for each thread. One that has run out steals from the next share that
//! has not, which a set of bits names. So a job costs a few atomic operations for each task and
//! each share, and no thread visits all the shares.
//!
//! Queues are statics, so a thread may look into one at any time. Only a claimed task lets it look
//! at the job, which lies on the caller's stack. So a worker that is slow to wake delays nothing.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::panic::AssertUnwindSafe;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::panic::{catch_unwind, resume_unwind};

use rushlight_system::Lock;

use super::set::AtomicSet;
use super::{MAX_THREADS, split, wait_until};

/// One call of [`run`](super::run), on cache lines that the caller does not write as it works.
#[repr(align(128))]
struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    shares: usize,
    has_panicked: AtomicBool,
    /// The caller drops them, since that too may panic.
    panics: Lock<Vec<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs the first of the last `left` tasks of a share.
    fn run(&self, share: usize, left: usize) {
        if self.has_panicked.load(Relaxed) {
            return;
        }
        let number = split(self.tasks, self.shares, share).end - left;
        if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (self.task)(number))) {
            self.has_panicked.store(true, Relaxed);
            self.panics.lock().push(payload);
        }
    }
}

/// The number of unclaimed tasks in a share, on cache lines of its own.
#[repr(align(128))]
struct Share(AtomicUsize);

impl Share {
    /// Takes a task, and gives the number that were left before.
    fn claim(&self) -> Option<usize> {
        let mut left = self.0.load(Relaxed);
        loop {
            match self.0.compare_exchange_weak(left, left.checked_sub(1)?, Acquire, Relaxed) {
                Ok(_) => return Some(left),
                Err(now) => left = now,
            }
        }
    }
}

pub(super) struct Queue {
    /// The shares of the job, or 0 while the queue is free.
    share_count: AtomicUsize,
    job: AtomicPtr<Job<'static>>,
    /// The tasks that no thread has yet reported as finished.
    unfinished: AtomicUsize,
    /// The shares with unclaimed tasks. The caller toggles each, and so does the thread that
    /// claims its last task, which may come first.
    open: AtomicSet,
    shares: [Share; MAX_THREADS],
}

/// A queue that one caller has to itself.
pub(super) struct Reserved<'a> {
    queue: &'a Queue,
    shares: usize,
}

impl Queue {
    pub const fn new() -> Self {
        Self {
            share_count: AtomicUsize::new(0),
            job: AtomicPtr::new(null_mut()),
            unfinished: AtomicUsize::new(0),
            open: AtomicSet::new(),
            shares: [const { Share(AtomicUsize::new(0)) }; _],
        }
    }

    /// Takes the queue, if it is free, for a job of this many shares.
    pub fn reserve(&self, shares: usize) -> Option<Reserved<'_>> {
        assert!((1..=MAX_THREADS).contains(&shares));
        self.share_count.compare_exchange(0, shares, Acquire, Relaxed).ok()?;
        Some(Reserved { queue: self, shares })
    }

    /// The workers that its job could keep busy, beside the caller.
    pub fn workers_wanted(&self) -> usize {
        self.share_count.load(Relaxed).saturating_sub(1)
    }

    pub fn has_tasks(&self) -> bool {
        !self.open.is_empty()
    }

    /// Runs tasks, from share number `first` on, until none is left or it `should_leave`. Says
    /// whether it ran any.
    pub fn work(&self, first: usize, should_leave: impl Fn() -> bool) -> bool {
        let mut finished = 0;
        let mut share = first;
        while !should_leave() {
            let Some(left) = self.shares[share].claim() else {
                match self.open.first_from(share + 1).or_else(|| self.open.first_from(0)) {
                    // The thread that emptied this one is about to say so.
                    Some(next) if next == share => break,
                    Some(next) => share = next,
                    None => break,
                }
                continue;
            };
            if left == 1 {
                self.open.toggle(share);
            }
            // SAFETY: the caller stored the job before it filled the share, and keeps it alive
            // until this task is reported below.
            unsafe { &*self.job.load(Relaxed) }.run(share, left);
            finished += 1;
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
        }
        finished > 0
    }
}

impl Reserved<'_> {
    /// Offers the tasks to all threads, calls `announce`, and works until all have finished. There
    /// is at least one for each share.
    pub fn run(self, tasks: usize, task: &(dyn Fn(usize) + Sync), announce: fn()) {
        let Self { queue, shares } = self;
        assert!(shares <= tasks);
        let job =
            Job { task, tasks, shares, has_panicked: false.into(), panics: Lock::new(Vec::new()) };
        queue.job.store((&raw const job).cast_mut().cast(), Relaxed);
        queue.unfinished.store(tasks, Relaxed);
        for (number, share) in queue.shares[..shares].iter().enumerate() {
            share.0.store(split(tasks, shares, number).len(), Release);
        }
        // Other threads may be using the job, so nothing from here to the end of the wait unwinds.
        queue.open.toggle_below(shares);
        announce();
        queue.work(0, || false);
        wait_until(|| queue.unfinished.load(Acquire) == 0);
        queue.share_count.store(0, Release);

        if let Some(payload) = core::mem::take(&mut *job.panics.lock()).into_iter().next() {
            resume_unwind(payload);
        }
    }
}
