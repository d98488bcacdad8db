//! `compile`: trace a function into a graph, rewrite the graph, plan its memory, and replay it.

#[cfg(feature = "aot")]
pub mod aot;
pub mod exposed;
mod function;
mod graph;
mod listing;
mod memory;
mod passes;
mod plan;
mod recordings;
mod trace;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::marker::PhantomData;

#[cfg(feature = "typed")]
pub(crate) use function::Argument;
pub(crate) use function::Flat;
pub use function::{Function, Outputs};
use plan::Plan;
use rushlight_kernel::Lock;
pub(crate) use trace::{
    Trace, Traced, depend_on, draw_from, has_used, is_exporting, is_tracing, read, recomputing,
    record, write,
};

use crate::context::op;
use crate::tensor::Tensors;
use crate::{Result, Tensor};

/// The most plans that one function keeps. The least recently used is dropped.
const MAX_PLANS: usize = 16;

/// Makes `function` faster: its kernels are fused, and replayed in memory planned beforehand.
///
/// The function takes up to six `&Tensor`s or one `&[Tensor]`, and returns any [`Outputs`]. It may
/// read and write variables, draw random numbers and call `backward`, so a whole training step is
/// one plan. It is traced again for each new set of shapes, dtypes, devices and modes.
///
/// It runs only while it is traced, on tensors without values. So it cannot read a value or
/// branch on one, and any plain number or tensor that it captures is fixed in the plan: keep what
/// changes in an argument or a [`Variable`](crate::Variable).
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
    Compiled { function, plans: Plans::default(), signature: PhantomData }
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
        if is_tracing() || crate::inspect::is_detecting() {
            return self.function.invoke(&arguments);
        }
        let flat = self.plans.call(arguments, &|arguments| {
            let mut flat = Flat::default();
            self.function.invoke(arguments)?.push_onto(&mut flat);
            Ok(flat)
        })?;
        Ok(F::Output::pop_from(&mut flat.reversed()))
    }

    /// The number of plans that are kept.
    pub fn plan_count(&self) -> usize {
        self.plans.0.lock().len()
    }
}

/// The most recently used first.
#[derive(Default)]
struct Plans(Lock<Vec<Arc<Plan>>>);

impl Plans {
    #[track_caller]
    fn call(
        &self,
        mut arguments: Tensors,
        function: &dyn Fn(&[Tensor]) -> Result<Flat>,
    ) -> Result<Flat> {
        for argument in arguments.iter_mut().filter(|argument| argument.is_quantized()) {
            *argument = op("compile", || argument.decoded())?;
        }
        // Otherwise each batch cut from one large tensor would need a plan of its own.
        for argument in arguments.iter_mut().filter(|argument| argument.layout().offset != 0) {
            *argument = op("compile", || argument.packed())?;
        }
        arguments.iter().try_for_each(Tensor::check)?;
        let mut tried = 0;
        loop {
            let known = self.0.lock().get(tried).cloned();
            let plan = match known {
                Some(plan) => plan,
                None => Arc::new(Plan::trace(&arguments, function)?),
            };
            if let Some(results) = op("compile", || plan.run(&arguments, || self.promote(&plan)))? {
                return Ok(results);
            }
            tried += 1;
        }
    }

    /// Puts `plan` first. Only the first keeps its working memory between calls.
    fn promote(&self, plan: &Arc<Plan>) {
        let mut plans = self.0.lock();
        if plans.first().is_some_and(|first| Arc::ptr_eq(first, plan)) {
            return;
        }
        plans.iter().take(1).for_each(|previous| previous.release_memory());
        plans.retain(|other| !Arc::ptr_eq(other, plan));
        plans.insert(0, plan.clone());
        plans.truncate(MAX_PLANS);
    }
}
