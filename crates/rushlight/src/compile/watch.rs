//! Making sure that a plan still does what its function would.
//!
//! A plan follows arguments, variables and modes. A function may also read a counter or a cell
//! that no trace can see, so some calls trace it again, and the graphs are compared.

use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::Result;
use crate::error::ensure;
use crate::warning::warn;

/// So many first calls are all traced, which covers the usual counts of accumulated batches.
const TRACED_AT_FIRST: usize = 16;
/// Later traces grow rarer, down to this. Tracing a tiny step takes as long as some 30 replays.
const TRACED_EVERY: usize = 4096;

/// Which calls trace the function.
#[derive(Clone, Copy, PartialEq)]
enum Retrace {
    /// Only those that need a new plan.
    Never,
    /// The first few, and then fewer and fewer.
    Sometimes,
    Always,
}

pub(super) struct Watch {
    retrace: Retrace,
    calls: AtomicUsize,
    /// Whether two traces have differed, so that all later calls are traced.
    has_changed: AtomicBool,
    /// Whether the last trace was [idle](super::capture::Capture::is_idle), so that the next call is
    /// traced too.
    was_idle: AtomicBool,
    /// Whether some call was not traced.
    has_assumed: AtomicBool,
}

impl Watch {
    /// A closure that is not `Sync` may hold a `Cell`, which can change between any two calls.
    pub fn of<F>() -> Self {
        Self {
            retrace: if is_sync::<F>() { Retrace::Sometimes } else { Retrace::Always },
            calls: AtomicUsize::new(0),
            has_changed: AtomicBool::new(false),
            was_idle: AtomicBool::new(false),
            has_assumed: AtomicBool::new(false),
        }
    }

    pub fn turn_off(&mut self) {
        self.retrace = Retrace::Never;
    }

    pub fn is_on(&self) -> bool {
        self.retrace != Retrace::Never
    }

    /// Counts a call, and says whether to trace it even if there is a plan.
    pub fn is_due(&self) -> bool {
        let call = self.calls.fetch_add(1, Relaxed);
        match self.retrace {
            Retrace::Never => false,
            Retrace::Sometimes => {
                call < TRACED_AT_FIRST
                    || call.is_power_of_two()
                    || call.is_multiple_of(TRACED_EVERY)
                    || self.has_changed.load(Relaxed)
                    || self.was_idle.load(Relaxed)
            }
            Retrace::Always => {
                if call == TRACED_AT_FIRST {
                    warn_of_cells();
                }
                true
            }
        }
    }

    /// A call ran a plan without tracing the function.
    pub fn note_untraced_call(&self) {
        self.has_assumed.store(true, Relaxed);
    }

    pub fn note_trace(&self, is_idle: bool) {
        self.was_idle.store(is_idle, Relaxed);
    }

    /// A trace differed from an earlier one under the same conditions. That is an error if a call
    /// between them may have used the old plan wrongly.
    pub fn note_change(&self) -> Result<()> {
        self.has_changed.store(true, Relaxed);
        ensure!(
            !self.has_assumed.swap(false, Relaxed),
            Compile,
            "something that this function captures has changed since it was traced, so recent \
             calls may have used an old value; keep what changes in an argument or a `Variable`"
        );
        warn(
            "changed",
            format_args!(
                "something that this function captures changes between calls, so each call traces \
                 it again, which is slow; keep what changes in an argument or a `Variable`"
            ),
        );
        Ok(())
    }
}

/// A bound would refuse every closure over a `dyn` value. Generic code can only ask this through
/// `fuse`, which is documented to do nothing to an iterator that is a `FusedIterator`.
fn is_sync<T>() -> bool {
    /// Gives `None` once, and items from then on. Only a real `Fuse` would hide those.
    struct Probe<T> {
        has_ended: bool,
        probed: PhantomData<T>,
    }

    impl<T> Iterator for Probe<T> {
        type Item = ();

        fn next(&mut self) -> Option<()> {
            core::mem::replace(&mut self.has_ended, true).then_some(())
        }
    }

    impl<T: Sync> core::iter::FusedIterator for Probe<T> {}

    let mut probe = Probe::<T> { has_ended: false, probed: PhantomData }.fuse();
    probe.next();
    probe.next().is_some()
}

#[cold]
fn warn_of_cells() {
    warn(
        "not Sync",
        format_args!(
            "this function captures something that is not `Sync`, and so might change unseen; each \
             call traces it again, which is slow. Add `+ Sync` to the `dyn` or `impl` types that \
             it uses, and put a `Variable` in place of any `Cell` or `RefCell`"
        ),
    );
}
