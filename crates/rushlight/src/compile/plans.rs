//! A function's plans: which one serves a call, and making sure that it still does what the
//! function would.
//!
//! A plan follows arguments, variables and modes. A function may also read a counter or a cell
//! that no trace can see, so some calls trace it again and compare.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rushlight_kernel::Lock;

use super::Flat;
use super::capture::{Capture, FlatFunction};
use super::plan::Plan;
use crate::error::ensure;
use crate::tensor::Tensors;
use crate::warning::warn;
use crate::{Result, Tensor, context};

/// The most plans that one function keeps. The least recently used is dropped.
const MAX_PLANS: usize = 16;
/// So many first calls are all traced, which covers the usual counts of accumulated batches.
const TRACED_AT_FIRST: usize = 16;
/// Later traces grow rarer, down to this. Tracing a tiny step takes as long as some 30 replays.
const TRACED_EVERY: usize = 4096;

/// Which calls trace the function.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Watch {
    /// Only those that need a new plan.
    Never,
    /// The first few, and then fewer and fewer.
    Sometimes,
    Always,
}

impl Watch {
    /// A closure that is not `Sync` may hold a `Cell`, which can change between any two calls.
    pub fn of<F>() -> Self {
        if is_sync::<F>() { Self::Sometimes } else { Self::Always }
    }
}

/// A bound would refuse every closure over a `dyn` value. Generic code can only ask this through
/// `fuse`, which is documented to do nothing to an iterator that is a `FusedIterator`.
fn is_sync<T>() -> bool {
    struct Probe<T>(bool, PhantomData<T>);

    impl<T> Iterator for Probe<T> {
        type Item = ();

        fn next(&mut self) -> Option<()> {
            core::mem::replace(&mut self.0, true).then_some(())
        }
    }

    impl<T: Sync> core::iter::FusedIterator for Probe<T> {}

    let mut probe = Probe::<T>(false, PhantomData).fuse();
    probe.next();
    probe.next().is_some()
}

pub(super) struct Plans {
    /// The most recently used first.
    pub kept: Lock<Vec<Arc<Plan>>>,
    pub watch: Watch,
    calls: AtomicUsize,
    /// Whether two traces have differed, so that all later calls are traced.
    has_changed: AtomicBool,
    /// Whether the last trace was [idle](Capture::is_idle), so that the next call is traced too.
    is_idle: AtomicBool,
    /// Whether some call was not traced.
    has_assumed: AtomicBool,
}

impl Plans {
    pub fn new(watch: Watch) -> Self {
        Self {
            kept: Lock::default(),
            watch,
            calls: AtomicUsize::new(0),
            has_changed: AtomicBool::new(false),
            is_idle: AtomicBool::new(false),
            has_assumed: AtomicBool::new(false),
        }
    }

    pub fn call(&self, given: &[Tensor], function: FlatFunction) -> Result<Flat> {
        let arguments = given.iter().map(plain).collect::<Result<Tensors>>()?;
        let run = |plan: &Arc<Plan>| {
            if plan.capture.links.pass_through(given) {
                warn_of_history();
                return context::at(None, || function(given)).map(Some);
            }
            plan.run(&arguments, || self.promote(plan))
        };
        if !self.is_due() {
            let mut tried = 0;
            while let Some(plan) = self.nth(tried) {
                if plan.capture.takes(&arguments)?
                    && let Some(results) = run(&plan)?
                {
                    self.has_assumed.store(true, Relaxed);
                    return Ok(results);
                }
                tried += 1;
            }
        }
        // Another thread may move a variable between the trace and the run.
        loop {
            let plan = self.plan_for(Capture::trace(&arguments, function)?, &arguments)?;
            if let Some(results) = run(&plan)? {
                return Ok(results);
            }
        }
    }

    fn nth(&self, position: usize) -> Option<Arc<Plan>> {
        self.kept.lock().get(position).cloned()
    }

    /// Counts a call, and says whether to trace it even if there is a plan.
    fn is_due(&self) -> bool {
        let call = self.calls.fetch_add(1, Relaxed);
        match self.watch {
            Watch::Never => false,
            Watch::Sometimes => {
                call < TRACED_AT_FIRST
                    || call.is_power_of_two()
                    || call.is_multiple_of(TRACED_EVERY)
                    || self.has_changed.load(Relaxed)
                    || self.is_idle.load(Relaxed)
            }
            Watch::Always => {
                if call == TRACED_AT_FIRST {
                    warn_of_cells();
                }
                true
            }
        }
    }

    /// The plan that does what `capture` does: a kept one, or else a new one.
    fn plan_for(&self, capture: Capture, arguments: &[Tensor]) -> Result<Arc<Plan>> {
        self.is_idle.store(capture.is_idle(), Relaxed);
        let kept = self.kept.lock().clone();
        let mut differs = false;
        for plan in kept {
            if plan.capture.applies(arguments)? {
                if plan.capture.agrees_with(&capture)? {
                    return Ok(plan);
                }
                differs = true;
            }
        }
        if differs {
            self.note_change()?;
        }
        Plan::new(capture).map(Arc::new)
    }

    fn note_change(&self) -> Result<()> {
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

    /// Puts `plan` first. Only the first keeps its working memory between calls.
    fn promote(&self, plan: &Arc<Plan>) {
        let mut plans = self.kept.lock();
        if plans.first().is_some_and(|first| Arc::ptr_eq(first, plan)) {
            return;
        }
        plans.iter().take(1).for_each(|previous| previous.release_memory());
        plans.retain(|other| !Arc::ptr_eq(other, plan));
        plans.insert(0, plan.clone());
        plans.truncate(MAX_PLANS);
    }
}

/// An argument as a plan takes it.
fn plain(argument: &Tensor) -> Result<Tensor> {
    argument.check()?;
    let argument = if argument.is_quantized() { argument.decoded()? } else { argument.clone() };
    // Otherwise each batch cut from one large tensor would need a plan of its own.
    if argument.layout().offset == 0 { Ok(argument) } else { argument.packed() }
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

#[cold]
fn warn_of_history() {
    warn(
        "history",
        format_args!(
            "a gradient that this function takes flows back through an argument, so it runs \
             uncompiled; compute that argument inside the function, or `detach` it"
        ),
    );
}
