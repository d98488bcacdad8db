//! Slow copies of the weights.

use alloc::vec::Vec;

use super::state::{count, single_bool};
use super::{Group, Optimizer};
use crate::context::op;
use crate::error::ensure;
use crate::nn::Module;
use crate::{DType, Gradients, Result, Tensor, Variable};

/// A copy of each variable, in f32 if it is of half precision.
fn copies<'a>(variables: impl IntoIterator<Item = &'a Variable>) -> Result<Vec<Variable>> {
    let copy = |variable: &Variable| {
        let value = variable.get().detach();
        let own = value.dtype();
        Variable::buffer(value.cast(if own.is_floating_point() { own.widened() } else { own })?)
    };
    variables.into_iter().map(copy).collect()
}

/// Wraps an optimiser. Every `k` steps, a slow copy of the weights moves `alpha` of the way to the
/// live ones, which are then reset to it (Zhang et al., 2019).
#[derive(Debug, Module)]
pub struct Lookahead<O> {
    inner: O,
    slow: Vec<Variable>,
    steps: Variable,
    k: usize,
    alpha: f64,
}

impl<O: Optimizer> Lookahead<O> {
    /// Starts from the weights as they are now.
    #[track_caller]
    pub fn new(inner: O, k: usize, alpha: f64) -> Result<Self> {
        op("Lookahead::new", || {
            ensure!(k > 0, Argument, "k must be positive");
            ensure!((0.0..=1.0).contains(&alpha), Argument, "alpha must be in [0, 1], not {alpha}");
            let slow = copies(inner.groups().iter().flat_map(Group::parameters))?;
            let steps = Variable::buffer(Tensor::full_as((), 0, DType::I64)?)?;
            Ok(Self { inner, slow, steps, k, alpha })
        })
    }
}

impl<O: Optimizer> Optimizer for Lookahead<O> {
    fn groups(&self) -> &[Group] {
        self.inner.groups()
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        op("step", || {
            self.inner.step_if(gradients, condition)?;
            self.steps.to(self.groups()[0].parameters()[0].device())?;
            count(&self.steps, condition.map(single_bool).transpose()?.as_ref())?;
            let due = self.steps.get().ge(self.k)?;
            Variable::update([&self.steps], [&due], |[steps], [due]| [due.select(0, steps)])?;
            let pairs = self.groups().iter().flat_map(Group::parameters).zip(&self.slow);
            pairs.filter(|(live, _)| live.is_trainable()).try_for_each(|(live, slow)| {
                slow.to(live.device())?;
                Variable::update([live, slow], [&due], |[live, slow], [due]| {
                    let moved = slow + (live - slow) * self.alpha;
                    [due.select(moved, live), due.select(moved, slow)]
                })
            })
        })
    }
}

/// An exponential moving average of weights, which often evaluates better than the last ones.
#[derive(Debug, Module)]
pub struct Ema {
    #[module(skip)]
    live: Vec<Variable>,
    shadow: Vec<Variable>,
    decay: f64,
}

impl Ema {
    /// Starts from the weights as they are now. To average running statistics too, give it all of
    /// a model's [`state`](Module::state). An integer's average is rounded towards zero at each
    /// update, as by PyTorch's `AveragedModel`.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Variable>, decay: f64) -> Result<Self> {
        op("Ema::new", || {
            ensure!(
                (0.0..=1.0).contains(&decay),
                Argument,
                "the decay must be in [0, 1], not {decay}"
            );
            let live = Vec::from_iter(parameters);
            Ok(Self { shadow: copies(&live)?, live, decay })
        })
    }

    /// `average = decay · average + (1 - decay) · weight`. Call it after each step.
    #[track_caller]
    pub fn update(&self) -> Result<()> {
        op("Ema::update", || {
            self.live.iter().zip(&self.shadow).try_for_each(|(live, shadow)| {
                shadow.to(live.device())?;
                let decay = self.decay;
                let is_float = shadow.dtype().is_floating_point();
                Variable::update([shadow], [&live.get()], |[shadow], [live]| {
                    if is_float {
                        return [shadow + (live - shadow) * (1.0 - decay)];
                    }
                    [shadow * decay + live * (1.0 - decay)]
                })
            })
        })
    }

    /// Replaces the weights by their averages, for good.
    #[track_caller]
    pub fn apply(&self) -> Result<()> {
        op("Ema::apply", || {
            let mut pairs = self.live.iter().zip(&self.shadow);
            pairs.try_for_each(|(live, shadow)| {
                live.set(&shadow.get().cast(live.dtype())?.moved(live.device())?)
            })
        })
    }

    /// Runs `f` with the averages in place of the weights, then puts the weights back.
    #[track_caller]
    pub fn scope<T>(&self, f: impl FnOnce() -> Result<T>) -> Result<T> {
        let weights: Vec<Tensor> = self.live.iter().map(|live| live.get().detach()).collect();
        let result = self.apply().and_then(|()| f());
        op("Ema::scope", || {
            self.live.iter().zip(&weights).try_for_each(|(live, old)| live.set(old))
        })?;
        result
    }
}
