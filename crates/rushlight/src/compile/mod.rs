//! `compile`: trace a function into a graph, and from then on replay a plan of that graph.
//!
//! The graph and its passes are the `rushlight-graph` crate. Here is what ties them to tensors:
//!
//! | File | Job |
//! |---|---|
//! | `flat`, `function` | Arguments and results, as lists of tensors |
//! | `plans`, `admission`, `watch` | Which trace serves a call, and when to make a new one |
//! | `capture` | One trace: its graph, and the conditions under which that holds |
//! | `run`, `interpret` | Running a graph: as a plan, or node by node |
//! | `backward`, `links` | Gradients that cross the call |

mod admission;
#[cfg(feature = "aot")]
pub mod aot;
pub mod arrays;
mod backward;
mod capture;
mod flat;
mod function;
mod interpret;
mod links;
mod listing;
mod plans;
mod run;
mod watch;

use core::marker::PhantomData;

#[cfg(any(feature = "aot", feature = "plan"))]
pub(crate) use capture::Capture;
pub use flat::{Flat, Outputs, Reader};
pub use function::{Argument, ByValue, Function};
#[cfg(any(feature = "aot", feature = "plan"))]
pub(crate) use interpret::interpret;
#[cfg(feature = "aot")]
pub(crate) use interpret::{graph_of, run_node};
use plans::Plans;
use watch::Watch;

use crate::context::op;
use crate::dispatch::VmapLevel;
use crate::{Result, inspect, overlay, trace};

/// Makes `function` faster: its kernels are fused, and replayed in memory planned beforehand.
///
/// The [`Function`] takes and returns tensors, [`Gradients`](crate::Gradients), numbers and structs
/// of them. It may read and write variables, draw random numbers and call `backward`, so a whole
/// training step is one plan. It may also be just a part of a model: gradients flow back through
/// its results, by a compiled backward half.
///
/// It is traced again for each new set of shapes, dtypes, devices, numbers and modes, and all its
/// plans share their memory. Where shapes seldom repeat, it runs uncompiled until one does.
///
/// It is traced on tensors without values, so it cannot read a value or branch on one. The numbers
/// and tensors that it captures are part of the plan: keep what changes in an argument or a
/// [`Variable`](crate::Variable). To catch anything else that changes, the first 16 calls and a few
/// later ones trace it again, as do all calls if it is not `Sync`.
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
        let arguments = F::flatten(arguments);
        // An outer trace takes in the function's work. The others need to see each op.
        if trace::is_tracing()
            || overlay::is_active()
            || inspect::is_detecting_anomalies()
            || VmapLevel::any_is_running()
        {
            return self.function.invoke(arguments);
        }
        let function = |arguments| Ok(Flat::of_results(&self.function.invoke(arguments)?));
        Ok(op("compile", || self.plans.call(arguments, &function))?.build())
    }

    /// The number of plans that are kept.
    pub fn plan_count(&self) -> usize {
        self.plans.kept().len()
    }

    /// Never traces again to see whether the function has changed. It is for this project's own
    /// functions, which are known not to. Any release may change it.
    #[doc(hidden)]
    pub fn unwatched(mut self) -> Self {
        self.plans.watch.turn_off();
        self
    }

    /// After its first plan, compiles only for shapes that come often. It is for this project's own
    /// functions whose eager calls are nearly as quick. Any release may change it.
    #[doc(hidden)]
    pub fn patient(mut self) -> Self {
        self.plans.is_patient = true;
        self
    }
}
