//! The threads behind the pool. They spin for a moment between jobs, because a training step
//! launches its kernels microseconds apart, and then park.
//!
//! There is one job at a time. A thread that finds the pool busy runs its tasks by itself.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::any::Any;
use core::hint::spin_loop;
use core::panic::AssertUnwindSafe;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use core::time::Duration;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::OnceLock;
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use rushlight_system::Lock;

use super::split;

const MAX_THREADS: usize = 256;
/// How long an idle worker stays awake.
const PATIENCE: Duration = Duration::from_millis(1);

/// The chosen number of threads, or 0 before the first use.
static THREADS: AtomicUsize = AtomicUsize::new(0);
static BUSY: AtomicBool = AtomicBool::new(false);
static SEATS: [Seat; MAX_THREADS] = [const { Seat::new() }; MAX_THREADS];
/// Each worker, and the process that started it: a forked child has none of its parent's threads.
static STARTED: Lock<Vec<(JoinHandle<()>, u32)>> = Lock::new(Vec::new());

/// The number of threads that kernels use, counting the caller's. Unless it has been set, that is
/// `RUSHLIGHT_THREADS`, or else as many as the machine offers.
pub fn threads() -> usize {
    if THREADS.load(Relaxed) == 0 {
        let _ = THREADS.compare_exchange(0, default_threads().min(MAX_THREADS), Relaxed, Relaxed);
    }
    THREADS.load(Relaxed)
}

/// Sets the number of threads, up to 256, for all later kernels. 0 restores the default.
pub fn set_threads(count: usize) {
    THREADS.store(count.min(MAX_THREADS), Relaxed);
}

fn default_threads() -> usize {
    let chosen = std::env::var("RUSHLIGHT_THREADS").ok().and_then(|text| text.trim().parse().ok());
    chosen.or_else(|| thread::available_parallelism().ok()).map_or(1, core::num::NonZero::get)
}

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    tasks: usize,
    seats: usize,
    panic: Lock<Option<Box<dyn Any + Send>>>,
}

/// One thread's place in the pool, on cache lines of its own. Seat 0 is the launcher's.
#[repr(align(128))]
struct Seat {
    /// A job on offer, `TAKEN` while the worker is in it, or null.
    offer: AtomicPtr<Job<'static>>,
    /// The next unclaimed task of this seat's share.
    next: AtomicUsize,
    asleep: AtomicBool,
    dismissed: AtomicBool,
    /// `None` if the system refused a thread; the others then do its share.
    worker: OnceLock<Option<Thread>>,
}

const TAKEN: *mut Job<'static> = core::ptr::dangling_mut();

pub(super) fn share(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let seats = threads().min(tasks);
    if seats <= 1 || BUSY.swap(true, Acquire) {
        return (0..tasks).for_each(task);
    }
    let job = Job { task, tasks, seats, panic: Lock::new(None) };
    let offer = (&raw const job).cast_mut().cast();
    for (number, seat) in SEATS[..seats].iter().enumerate() {
        seat.next.store(split(tasks, seats, number).start, Relaxed);
    }
    (1..seats).for_each(|number| SEATS[number].invite(number, offer));
    job.work(0);
    SEATS[1..seats].iter().for_each(|seat| seat.withdraw(offer));
    BUSY.store(false, Release);
    if let Some(payload) = job.panic.lock().take() {
        resume_unwind(payload);
    }
}

impl Job<'_> {
    /// Runs the share of seat `home`, then helps with the others.
    fn work(&self, home: usize) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for number in (home..self.seats).chain(0..home) {
                let (next, end) = (&SEATS[number].next, split(self.tasks, self.seats, number).end);
                while next.load(Relaxed) < end
                    && let task = next.fetch_add(1, Relaxed)
                    && task < end
                {
                    (self.task)(task);
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().get_or_insert(payload);
        }
    }
}

impl Seat {
    const fn new() -> Self {
        Self {
            offer: AtomicPtr::new(null_mut()),
            next: AtomicUsize::new(0),
            asleep: AtomicBool::new(false),
            dismissed: AtomicBool::new(false),
            worker: OnceLock::new(),
        }
    }

    fn invite(&'static self, number: usize, job: *mut Job<'static>) {
        let worker = self.worker.get_or_init(|| {
            let builder = thread::Builder::new().name(format!("rushlight-{number}"));
            let handle = builder.spawn(move || self.serve(number)).ok()?;
            let worker = handle.thread().clone();
            STARTED.lock().push((handle, std::process::id()));
            #[cfg(unix)]
            dismiss_at_exit();
            Some(worker)
        });
        // Sequential consistency: either we see the worker asleep, or it sees the offer.
        self.offer.store(job, SeqCst);
        if let (true, Some(worker)) = (self.asleep.load(SeqCst), worker) {
            worker.unpark();
        }
    }

    /// Takes the offer back, or waits for the worker to leave the job. So a worker that is slow
    /// to wake delays nothing.
    fn withdraw(&self, job: *mut Job<'static>) {
        if self.offer.compare_exchange(job, null_mut(), Acquire, Acquire).is_err() {
            wait_until(|| self.offer.load(Acquire).is_null());
        }
    }

    fn serve(&self, number: usize) {
        while !self.dismissed.load(SeqCst) {
            self.wait_for_offer();
            let job = self.offer.load(Relaxed);
            if !job.is_null() && self.offer.compare_exchange(job, TAKEN, Acquire, Relaxed).is_ok() {
                // SAFETY: the launcher keeps the job alive until `withdraw` sees the store below.
                unsafe { &*job }.work(number);
                self.offer.store(null_mut(), Release);
            }
        }
    }

    fn wait_for_offer(&self) {
        let offered = || !self.offer.load(SeqCst).is_null() || self.dismissed.load(SeqCst);
        let mut idle_since = None;
        while !spin_until(offered) {
            if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            self.asleep.store(true, SeqCst);
            if !offered() {
                thread::park();
            }
            self.asleep.store(false, Relaxed);
            idle_since = None;
        }
    }
}

/// Ends the workers when the process exits or the library is unloaded, so that none runs code that
/// has gone, and leak checkers find nothing.
#[cfg(unix)]
fn dismiss_at_exit() {
    extern "C" fn dismiss() {
        // The pool stays busy, so any later job runs on its own thread.
        if !BUSY.swap(true, Acquire) {
            SEATS.iter().for_each(|seat| seat.dismissed.store(true, SeqCst));
            for (worker, process) in core::mem::take(&mut *STARTED.lock()) {
                if process == std::process::id() {
                    worker.thread().unpark();
                    _ = worker.join();
                } else {
                    core::mem::forget(worker);
                }
            }
        }
    }
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> core::ffi::c_int;
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| _ = atexit(dismiss));
}

/// Waits for something that another thread is about to do.
pub(crate) fn wait_until(done: impl Fn() -> bool) {
    while !spin_until(&done) {
        thread::yield_now();
    }
}

/// Spins for some microseconds, and says whether `done` came true.
fn spin_until(done: impl Fn() -> bool) -> bool {
    (0..1000).any(|_| {
        done() || {
            spin_loop();
            false
        }
    })
}

#[cfg(test)]
mod tests {
    use rushlight_kernel::Error;

    use super::*;
    use crate::pool::{run, try_run};

    fn each_task_runs_once(tasks: usize) {
        let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        run(tasks, |task| run(2, |_| _ = counts[task].fetch_add(1, Relaxed)));
        assert!(counts.iter().all(|count| count.load(Relaxed) == 2));
    }

    #[test]
    fn many_threads_may_launch_nested_jobs_at_once() {
        set_threads(5);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..300).for_each(each_task_runs_once));
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_working() {
        set_threads(5);
        assert!(catch_unwind(|| run(64, |task| assert!(task != 40))).is_err());
        each_task_runs_once(64);
    }

    #[test]
    fn the_first_error_is_reported() {
        let outcome = try_run(64, |task| Error::check_index(task as i64, 20).map(drop));
        assert_eq!(outcome, Err(Error::IndexOutOfRange { index: 20, size: 20 }));
    }
}
