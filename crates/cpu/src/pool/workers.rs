//! The threads behind the pool. They spin for a moment between jobs, because a training step
//! launches its kernels microseconds apart, and then park.
//!
//! Each caller puts its job in a [`Queue`] of its own, and works on nothing else. The workers divide
//! themselves among the queues that have tasks, and do so again whenever another caller comes.

use alloc::format;
use alloc::vec::Vec;
use core::cell::Cell;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;
use std::sync::OnceLock;
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use rushlight_system::Lock;

use super::MAX_THREADS;
use super::queue::Queue;
use super::set::AtomicSet;

/// The most callers at once. Any more run their tasks by themselves.
const MAX_CALLERS: usize = 32;
/// How long an idle worker stays awake.
const PATIENCE: Duration = Duration::from_millis(1);
/// The workers that one thread wakes. Each of them wakes as many, so that the caller does not make
/// a system call for every one.
const WAKE_AT_ONCE: usize = 2;
/// The turns of a spin between two offers of the core to other threads: some microseconds.
const SPINS: usize = 1000;

/// The chosen number of threads, or 0 before the first use.
static THREADS: AtomicUsize = AtomicUsize::new(0);
static QUEUES: [Queue; MAX_CALLERS] = [const { Queue::new() }; _];
/// The number of queues that have ever been used.
static QUEUES_USED: AtomicUsize = AtomicUsize::new(0);
/// Counts the jobs that began while another was running.
static ARRIVALS: AtomicUsize = AtomicUsize::new(0);

/// Workers are numbered from 1, since share 0 of a job is its caller's. If the system refuses a
/// thread, the others do its share.
static WORKERS: [OnceLock<Thread>; MAX_THREADS] = [const { OnceLock::new() }; _];
static WORKER_COUNT: AtomicUsize = AtomicUsize::new(0);
/// Each worker, and the process that started it: a forked child has none of its parent's threads.
static STARTED: Lock<Vec<(JoinHandle<()>, u32)>> = Lock::new(Vec::new());
static ASLEEP: AtomicSet = AtomicSet::new();
static DISMISSED: AtomicBool = AtomicBool::new(false);

std::thread_local!(static IS_IN_JOB: Cell<bool> = const { Cell::new(false) });

/// The number of threads that kernels use, counting the caller's. Unless it has been set, that is
/// `RUSHLIGHT_THREADS`, or else as many as the machine offers.
pub fn threads() -> usize {
    loop {
        match THREADS.load(Relaxed) {
            0 => _ = THREADS.compare_exchange(0, default_threads(), Relaxed, Relaxed),
            count => return count,
        }
    }
}

/// Sets the number of threads, up to 256, for all later kernels. 0 restores the default.
pub fn set_threads(count: usize) {
    THREADS.store(count.min(MAX_THREADS), Relaxed);
}

fn default_threads() -> usize {
    let chosen = std::env::var("RUSHLIGHT_THREADS").ok().and_then(|text| text.trim().parse().ok());
    let count = chosen.or_else(|| thread::available_parallelism().ok());
    count.map_or(1, core::num::NonZero::get).min(MAX_THREADS)
}

pub(super) fn share(tasks: usize, task: &(dyn Fn(usize) + Sync)) {
    let shares = threads().min(tasks);
    if shares <= 1 || IS_IN_JOB.get() {
        return (0..tasks).for_each(task);
    }
    let mut queues = QUEUES.iter().enumerate();
    let Some((number, queue)) = queues.find_map(|(i, queue)| Some((i, queue.reserve(shares)?)))
    else {
        return (0..tasks).for_each(task);
    };
    if QUEUES_USED.load(Relaxed) <= number {
        QUEUES_USED.fetch_max(number + 1, SeqCst);
    }
    start_workers(workers_wanted());

    struct InJob;
    impl Drop for InJob {
        fn drop(&mut self) {
            IS_IN_JOB.set(false);
        }
    }
    IS_IN_JOB.set(true);
    let _in_job = InJob;
    queue.run(tasks, task, announce);
}

/// Tells the workers of a new job.
fn announce() {
    if queues().filter(|queue| queue.workers_wanted() > 0).count() > 1 {
        ARRIVALS.fetch_add(1, SeqCst);
    }
    wake_some();
}

fn queues() -> core::slice::Iter<'static, Queue> {
    QUEUES[..QUEUES_USED.load(SeqCst)].iter()
}

/// How many workers the present jobs could keep busy. Only the first so many take part, so that a
/// share goes to the same core each time, and small jobs let the others sleep.
fn workers_wanted() -> usize {
    let wanted: usize = queues().map(Queue::workers_wanted).sum();
    wanted.min(THREADS.load(Relaxed).saturating_sub(1))
}

fn start_workers(wanted: usize) {
    if WORKER_COUNT.load(Relaxed) >= wanted {
        return;
    }
    let mut started = STARTED.lock();
    let count = WORKER_COUNT.fetch_max(wanted, Relaxed);
    // After a fork, a queue may hold the job of a thread that has gone, which none must run.
    let is_forked = started.first().is_some_and(|&(_, process)| process != std::process::id());
    if is_forked || DISMISSED.load(SeqCst) {
        return;
    }
    for number in count + 1..=wanted {
        let builder = thread::Builder::new().name(format!("rushlight-{number}"));
        if let Ok(handle) = builder.spawn(move || serve(number)) {
            started.push((handle, std::process::id()));
        }
    }
    #[cfg(unix)]
    dismiss_at_exit();
}

fn wake_some() {
    for _ in 0..WAKE_AT_ONCE {
        let Some(number) = ASLEEP.first_from(0) else { return };
        if number > workers_wanted() {
            return;
        }
        if ASLEEP.remove(number)
            && let Some(worker) = WORKERS[number].get()
        {
            worker.unpark();
        }
    }
}

/// The life of the worker of that number.
fn serve(number: usize) {
    WORKERS[number].get_or_init(thread::current);
    IS_IN_JOB.set(true);
    let mut idle_since = None;
    while !DISMISSED.load(SeqCst) {
        if spin_until(|| help(number)) {
            idle_since = None;
        } else if idle_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
            thread::yield_now();
        } else {
            sleep(number);
            idle_since = None;
        }
    }
}

/// Works on a job, until it has no more tasks or another caller comes. Says whether it ran any.
fn help(number: usize) -> bool {
    let arrivals = ARRIVALS.load(SeqCst);
    let Some(queue) = queue_for(number) else { return false };
    queue.work(number, || ARRIVALS.load(Relaxed) != arrivals)
}

/// The queue that a worker should serve now, if any.
fn queue_for(number: usize) -> Option<&'static Queue> {
    let with_tasks = || queues().filter(|queue| queue.has_tasks());
    let turn = number.checked_rem(with_tasks().count())?;
    if number > workers_wanted() { None } else { with_tasks().nth(turn) }
}

fn sleep(number: usize) {
    // Sequential consistency: either a caller sees this worker asleep, or the worker sees the job.
    ASLEEP.insert(number);
    if queue_for(number).is_none() {
        thread::park();
    }
    ASLEEP.remove(number);
    if queue_for(number).is_some() {
        wake_some();
    }
}

/// Ends the workers when the process exits or the library is unloaded, so that none runs code that
/// has gone, and leak checkers find nothing.
#[cfg(unix)]
fn dismiss_at_exit() {
    extern "C" fn dismiss() {
        // A job may be long, or be the one that is exiting. Later ones are left to their callers.
        if queues().any(|queue| queue.workers_wanted() > 0) {
            return;
        }
        DISMISSED.store(true, SeqCst);
        for (worker, process) in core::mem::take(&mut *STARTED.lock()) {
            if process == std::process::id() {
                worker.thread().unpark();
                _ = worker.join();
            } else {
                core::mem::forget(worker);
            }
        }
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: `dismiss` is a plain function, which uses only statics.
    ONCE.call_once(|| _ = unsafe { libc::atexit(dismiss) });
}

/// Waits for something that another thread is about to do.
pub(crate) fn wait_until(done: impl Fn() -> bool) {
    while !spin_until(&done) {
        thread::yield_now();
    }
}

/// Spins for a moment, and says whether `done` came true.
fn spin_until(done: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if done() {
            return true;
        }
        spin_loop();
    }
    false
}
