//! A function's plans: which one serves a call, and which are kept.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_system::Lock;
use smallvec::SmallVec;

use super::Flat;
use super::admission::{Admission, signature, warn_of_numbers};
use super::capture::{Capture, FlatFunction};
use super::run::{Shared, plain};
use super::watch::Watch;
use crate::warning::warn;
use crate::{Result, context};

/// The most plans that one function keeps. The least recently used is dropped.
const MAX_PLANS: usize = if cfg!(target_os = "none") { MAX_VARIANTS } else { 512 };
/// Fewer are kept if their graphs have more nodes than this, which take some 2 KiB each.
const MAX_NODES: usize = 200_000;
/// The most that are kept for the same arguments, and the least that [`MAX_NODES`] leaves.
const MAX_VARIANTS: usize = 16;

pub(super) struct Plans {
    /// The most recently used first.
    kept: Lock<Vec<KeptPlan>>,
    admission: Lock<Admission>,
    shared: Arc<Shared>,
    pub watch: Watch,
    /// Whether a plan saves so little that each after the first must be shown to be needed often.
    pub is_patient: bool,
}

struct KeptPlan {
    signature: u64,
    capture: Arc<Capture>,
    /// Whether it has served more than one call.
    is_proven: bool,
}

/// One call of the function.
struct Invocation<'a> {
    /// The arguments as the caller gave them.
    given: &'a Flat,
    /// The same, as a plan takes them.
    arguments: &'a Flat,
    signature: u64,
    function: FlatFunction<'a>,
}

impl Plans {
    pub fn new(watch: Watch) -> Self {
        Self {
            kept: Lock::default(),
            admission: Lock::default(),
            shared: Arc::default(),
            watch,
            is_patient: false,
        }
    }

    /// The most recently used first.
    pub fn kept(&self) -> Vec<Arc<Capture>> {
        self.kept.lock().iter().map(|kept| kept.capture.clone()).collect()
    }

    pub fn call(&self, given: Flat, function: FlatFunction) -> Result<Flat> {
        let signature = signature(&given);
        let candidates = self.with_signature(signature);
        if candidates.is_empty() && !self.admits(signature, &given) {
            return self.run_uncompiled(&given, function);
        }
        let arguments = given.with_tensors(given.tensors.iter().map(plain).collect::<Result<_>>()?);
        let call = Invocation { given: &given, arguments: &arguments, signature, function };

        if !self.watch.is_due() {
            for capture in &candidates {
                if capture.takes(&arguments)?
                    && let Some(results) = self.run(capture, &call)?
                {
                    self.watch.note_untraced_call();
                    return Ok(results);
                }
            }
        }
        // Another thread may move a variable between the trace and the run.
        loop {
            let mut traced = Capture::trace(&arguments, function)?;
            if self.watch.is_on()
                && let Some(tape) = &mut traced.tape
            {
                tape.take_sample();
            }
            let capture = self.same_as(traced, &candidates, &arguments)?;
            if let Some(results) = self.run(&capture, &call)? {
                return Ok(results);
            }
        }
    }

    /// Gives no results if a variable has changed its dtype or device since the trace.
    fn run(&self, capture: &Arc<Capture>, call: &Invocation) -> Result<Option<Flat>> {
        let results = if capture.links.pass_through(&call.given.tensors) {
            warn_of_history();
            self.run_uncompiled(call.given, call.function)?
        } else {
            let Some(results) = capture.run(&call.arguments.tensors, None, &self.shared)? else {
                return Ok(None);
            };
            capture.links.hand_over(results, &call.given.tensors)
        };
        self.promote(call.signature, capture);
        Ok(Some(results))
    }

    fn run_uncompiled(&self, given: &Flat, function: FlatFunction) -> Result<Flat> {
        // Eager ops allocate for themselves, so the arena would only add to the peak.
        self.shared.workspace.release();
        context::at(None, || function(given.clone()))
    }

    fn with_signature(&self, signature: u64) -> SmallVec<[Arc<Capture>; 2]> {
        let kept = self.kept.lock();
        let alike = kept.iter().filter(|kept| kept.signature == signature);
        alike.map(|kept| kept.capture.clone()).collect()
    }

    /// Whether to compile for arguments that no plan has been made for.
    fn admits(&self, signature: u64, arguments: &Flat) -> bool {
        let (unproven, is_costly) = {
            let kept = self.kept.lock();
            // The processes of a job must all take the same way through their exchanges.
            if kept.first().is_some_and(|kept| kept.capture.exchanges) {
                return true;
            }
            let is_costly = capacity(&kept) <= kept.len() || (self.is_patient && !kept.is_empty());
            (kept.iter().filter(|kept| !kept.is_proven).count(), is_costly)
        };
        let mut admission = self.admission.lock();
        let admits = admission.admits(signature, unproven, is_costly);
        // The numbers of this project's own functions are none that a user could change.
        if admission.has_long_refused() && self.watch.is_on() {
            drop(admission);
            warn_of_numbers(arguments);
        }
        admits
    }

    /// The one of `candidates` that does what `traced` does, or else that itself.
    fn same_as(
        &self,
        mut traced: Capture,
        candidates: &[Arc<Capture>],
        arguments: &Flat,
    ) -> Result<Arc<Capture>> {
        self.watch.note_trace(traced.is_idle());
        let mut differs = false;
        for candidate in candidates {
            if candidate.applies(arguments)? {
                if candidate.agrees_with(&traced)? {
                    return Ok(candidate.clone());
                }
                differs = true;
            }
        }
        if differs {
            self.watch.note_change()?;
        }
        let latest = self.kept.lock().first().map(|kept| kept.capture.clone());
        if let Some(latest) = latest {
            traced.share_constants(&latest)?;
        }
        Ok(Arc::new(traced))
    }

    /// Puts `capture` first, and if it is new, drops those that there is no room for.
    fn promote(&self, signature: u64, capture: &Arc<Capture>) {
        let mut kept = self.kept.lock();
        if let Some(at) = kept.iter().position(|kept| Arc::ptr_eq(&kept.capture, capture)) {
            kept[at].is_proven = true;
            kept[..=at].rotate_right(1);
            return;
        }
        kept.insert(0, KeptPlan { signature, capture: capture.clone(), is_proven: false });
        let mut variants = (0..kept.len()).filter(|&at| kept[at].signature == signature);
        if let Some(oldest) = variants.nth(MAX_VARIANTS) {
            kept.remove(oldest);
        }
        let capacity = capacity(&kept);
        kept.truncate(capacity);
    }
}

/// How many plans of about the size of these may be kept.
fn capacity(kept: &[KeptPlan]) -> usize {
    let nodes: usize = kept.iter().map(|kept| kept.capture.graph.nodes.len()).sum();
    (MAX_NODES * kept.len() / nodes.max(1)).clamp(MAX_VARIANTS, MAX_PLANS)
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
