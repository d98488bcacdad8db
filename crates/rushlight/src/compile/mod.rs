//! `compile`: trace a function into a graph, rewrite the graph, plan its memory, and replay it.

#[cfg(feature = "aot")]
pub mod aot;
mod capture;
mod compare;
pub mod exposed;
mod function;
mod gradients;
mod graph;
mod listing;
mod memory;
mod passes;
mod plan;
mod plans;
mod recordings;
mod trace;

use core::marker::PhantomData;

#[cfg(feature = "typed")]
pub(crate) use function::Argument;
pub(crate) use function::Flat;
pub use function::{Function, Outputs};
pub(crate) use gradients::{note_source, note_walk};
use plan::Plan;
use plans::{Plans, Watch};
pub(crate) use trace::{
    Trace, Traced, depend_on, draw_from, has_used, is_exporting, is_tracing, keep_check,
    note_training, read, recomputing, record, write,
};

use crate::context::op;
use crate::{Result, Tensor, inspect, overlay};

/// Makes `function` faster: its kernels are fused, and replayed in memory planned beforehand.
///
/// The function takes up to six `&Tensor`s or one `&[Tensor]`, and returns any [`Outputs`]. It may
/// read and write variables, draw random numbers and call `backward`, so a whole training step is
/// one plan. It is traced again for each new set of shapes, dtypes, devices and modes.
///
/// It runs only while it is traced, on tensors without values, so it cannot read a value or
/// branch on one. The numbers and tensors that it captures are part of the plan: keep what changes
/// in an argument or a [`Variable`](crate::Variable). To catch anything else that changes, the
/// first 16 calls and a few later ones trace it again, as do all calls if it is not `Sync`.
///
/// ```
/// # use rushlight::prelude::*;
/// let total = Variable::buffer(Tensor::zeros([2])?)?;
/// let add = compile(|x: &Tensor, weight: &Tensor| {
///     total.set(&(total.get() + x * weight))?;
///     total.get().sum(..)
/// });
/// add.call((&tensor![1.0, 2.0], &Tensor::new(10.0)))?;
/// assert_eq!(add.call((&tensor![3.0, 4.0], &Tensor::new(1.0)))?.item::<f32>()?, 37.0);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub fn compile<Signature, F: Function<Signature>>(function: F) -> Compiled<Signature, F> {
    Compiled { function, plans: Plans::new(Watch::of::<F>()), signature: PhantomData }
}

/// A function and its plans, from [`compile`]. It prints as a listing of their kernels.
pub struct Compiled<Signature, F> {
    function: F,
    plans: Plans,
    signature: PhantomData<fn() -> Signature>,
}

impl<Signature, F: Function<Signature>> Compiled<Signature, F> {
    /// Calls the function: with `&x`, `(&x, &y)`, `()` or a slice, as it takes them.
    ///
    /// The results are the caller's to keep; no later call overwrites them.
    #[track_caller]
    pub fn call(&self, arguments: F::Arguments<'_>) -> Result<F::Output> {
        let arguments = F::flatten(arguments).tensors;
        if is_tracing() || overlay::is_active() || inspect::is_detecting() {
            return self.function.invoke(&arguments);
        }
        let function = |arguments: &[Tensor]| {
            let mut flat = Flat::default();
            self.function.invoke(arguments)?.push_onto(&mut flat);
            Ok(flat)
        };
        let flat = op("compile", || self.plans.call(&arguments, &function))?;
        Ok(F::Output::pop_from(&mut flat.reversed()))
    }

    /// The number of plans that are kept.
    pub fn plan_count(&self) -> usize {
        self.plans.kept.lock().len()
    }

    /// Never traces again to see whether the function has changed. It is for this project's own
    /// functions, which are known not to. Any release may change it.
    #[doc(hidden)]
    pub fn unwatched(mut self) -> Self {
        self.plans.watch = Watch::Never;
        self
    }
}
