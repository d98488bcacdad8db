//! The optimiser for algorithms that see whole tensors.

use alloc::vec::Vec;

use super::state::{Groups, State, count, single_bool, warn_unreached};
use super::{Group, Optimizer};
use crate::context::{self, op};
use crate::error::ensure;
use crate::nn::{Module, Visitor};
use crate::{Gradients, Result, Tensor, Variable, autocast, no_grad};

/// An optimisation algorithm that needs more than one element at a time, such as a norm or a
/// product, and its options. [`Tensorwise`] makes an optimiser of it, with groups, schedules and
/// checkpoints.
///
/// ```
/// # use rushlight::prelude::*;
/// use rushlight::optim::{TensorRule, TensorUpdate, Tensorwise};
///
/// /// Steps by a share of the weight's own length, along the sum of its gradients.
/// struct Lars;
///
/// impl TensorRule for Lars {
///     fn state(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
///         Ok(vec![("velocity", weight.zeros_like())])
///     }
///
///     fn update(&self, at: TensorUpdate, state: &mut [Tensor]) -> Result<Tensor> {
///         state[0] = &state[0] * 0.9 + at.grad;
///         Ok(&at.weight - state[0].normalize(..)? * at.weight.norm(2.0, ..)? * at.lr)
///     }
/// }
///
/// let w = Variable::parameter(tensor![4.0])?;
/// Tensorwise::with([w.clone()], 0.25, Lars)?.step(w.get().square().backward()?)?;
/// assert_eq!(w.get().item::<f32>()?, 3.0);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub trait TensorRule {
    /// The new weight. `state` is this parameter's, in the order of [`state`](Self::state), and
    /// is kept as it is left. If it reads no values, the step can be compiled.
    fn update(&self, at: TensorUpdate, state: &mut [Tensor]) -> Result<Tensor>;

    /// The name and first value of each tensor that is kept for a weight like this one, which
    /// stands in for it without its values. An error refuses the parameter.
    fn state(&self, _weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(Vec::new())
    }

    /// The first value of [`TensorUpdate::momentum`], if schedules may change it.
    fn momentum(&self) -> Option<f64> {
        None
    }

    /// Refuses options that make no sense.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// What a [`TensorRule`] knows of one parameter. All are floats of the weight's precision, or of
/// f32, on its device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorUpdate {
    /// The weight.
    pub weight: Tensor,
    /// Its gradient.
    pub grad: Tensor,
    /// The group's learning rate, a single number.
    pub lr: Tensor,
    /// The group's momentum, or 0.
    pub momentum: Tensor,
    /// How many steps this parameter has taken, counting this one.
    pub step: Tensor,
}

/// An optimiser that applies a [`TensorRule`] to each parameter.
#[derive(Debug)]
pub struct Tensorwise<R>(Groups<R>);

impl<R: TensorRule> Tensorwise<R> {
    /// An optimiser with the learning rate `lr`, and otherwise the default options.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Variable>, lr: f64) -> Result<Self>
    where
        R: Default,
    {
        Self::with(parameters, lr, R::default())
    }

    /// An optimiser with the learning rate `lr`, and these options.
    #[track_caller]
    pub fn with(
        parameters: impl IntoIterator<Item = Variable>,
        lr: f64,
        options: R,
    ) -> Result<Self> {
        Self(Groups::default()).and(parameters, lr, options)
    }

    /// Adds a group of other parameters, with a learning rate and options of its own.
    #[doc(alias = "add_param_group")]
    #[track_caller]
    pub fn and(
        mut self,
        parameters: impl IntoIterator<Item = Variable>,
        lr: f64,
        options: R,
    ) -> Result<Self> {
        op("optimizer", || {
            options.check()?;
            let group = self.0.new_group(Vec::from_iter(parameters), lr, options.momentum())?;
            let states = group.parameters().iter().map(|parameter| {
                let dtype = parameter.dtype().widened();
                let device = parameter.device();
                let weight = Tensor::filled(&parameter.shape(), 0.into(), dtype, device)?;
                State::new(parameter, device.scope(|| options.state(&weight))?, false)
            });
            let states = states.collect::<Result<_>>()?;
            self.0.push(group, options, states);
            Ok(self)
        })
    }
}

impl<R: TensorRule> Optimizer for Tensorwise<R> {
    fn groups(&self) -> &[Group] {
        self.0.groups()
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        op("step", || {
            let condition = condition.map(single_bool).transpose()?;
            let gradients = gradients.for_step(self.groups().iter().flat_map(Group::parameters))?;
            ensure!(!gradients.is_sharded(), Gradient, "this optimiser needs whole gradients");
            for (group, rule, parameter, state) in self.0.trainable() {
                let Some(grad) = gradients.get(parameter) else {
                    warn_unreached(parameter);
                    continue;
                };
                let step = || step(parameter, grad, group, rule, state, condition.as_ref());
                no_grad(|| autocast(None, step))?;
            }
            Ok(())
        })
    }
}

impl<R> Module for Tensorwise<R> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }
}

fn step(
    parameter: &Variable,
    grad: &Tensor,
    group: &Group,
    rule: &dyn TensorRule,
    state: &State,
    condition: Option<&Tensor>,
) -> Result<()> {
    let dtype = parameter.dtype().widened();
    let device = parameter.device();
    let variables = state.beside(parameter)?;
    let momentum = match &group.momentum {
        Some(momentum) => momentum.on(device)?.cast(dtype)?,
        None => Tensor::filled(&[], 0.into(), dtype, device)?,
    };
    let at = TensorUpdate {
        weight: parameter.get().cast(dtype)?,
        grad: grad.detach().cast(dtype)?,
        lr: group.lr.on(device)?.cast(dtype)?,
        momentum,
        step: Tensor::map_as([&state.step.get()], dtype, |[done]| done + 1)?,
    };
    let mut values: Vec<_> = variables.iter().map(|variable| variable.get()).collect();
    values[0] = context::at(None, || device.scope(|| rule.update(at, &mut values[1..])))?;

    // All are checked before any is written.
    for (variable, value) in variables.iter().zip(&mut values) {
        *value = value.cast(variable.dtype())?;
        variable.stored().expect_like(value)?;
    }
    for (variable, value) in variables.iter().zip(values) {
        match condition {
            Some(condition) => variable.set(&condition.where_(value, variable.get())?)?,
            None => variable.set(&value)?,
        }
    }
    count(&state.step, condition)
}
