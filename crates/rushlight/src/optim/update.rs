//! The optimiser for algorithms that only say what happens to one element. It runs each as a single
//! pass in place.

use alloc::vec::Vec;

use rushlight_kernel::program::Builder;

use super::state::{Groups, State, count, single_bool, warn_unreached};
use super::{Group, Optimizer};
use crate::context::op;
use crate::error::ensure;
use crate::exchange::{World, shard};
use crate::nn::{Module, Visitor};
use crate::{Expr, Gradients, Result, Tensor, Variable};

/// An optimisation algorithm and its options. [`Elementwise`] makes an optimiser of it, as fast
/// as those that are built in.
///
/// ```
/// # use rushlight::prelude::*;
/// use rushlight::{Expr, optim::{Elementwise, Rule, Update}};
///
/// struct SignSgd;
///
/// impl Rule for SignSgd {
///     fn update<'a>(&self, at: Update<'a>, _state: &mut [Expr<'a>]) -> Expr<'a> {
///         at.weight - at.lr * at.grad.sign()
///     }
/// }
///
/// let w = Variable::parameter(tensor![3.0])?;
/// Elementwise::with([w.clone()], 0.5, SignSgd)?.step(w.get().square().backward()?)?;
/// assert_eq!(w.get().item::<f32>()?, 2.5);
/// # Ok::<(), rushlight::Error>(())
/// ```
pub trait Rule {
    /// The new weight. `state` is this element's, in the order of [`state`](Self::state), and is
    /// kept as it is left.
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a>;

    /// The name and first value of each number that is kept for an element. For half-precision
    /// weights they are f32.
    fn state(&self) -> Vec<(&'static str, f64)> {
        Vec::new()
    }

    /// The first value of [`Update::momentum`], if schedules may change it.
    fn momentum(&self) -> Option<f64> {
        None
    }

    /// Whether an element whose gradient is 0 keeps its weight and its state. A step then visits
    /// only the rows of a large embedding that were looked up.
    fn is_sparse(&self) -> bool {
        false
    }

    /// Refuses options that make no sense.
    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// What a [`Rule`] knows of one element. All are floats of the weight's precision, or of f32.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Update<'a> {
    /// The weight.
    pub weight: Expr<'a>,
    /// Its gradient.
    pub grad: Expr<'a>,
    /// The group's learning rate.
    pub lr: Expr<'a>,
    /// The group's momentum, or 0.
    pub momentum: Expr<'a>,
    /// How many steps this parameter has taken, counting this one.
    pub step: Expr<'a>,
}

/// An optimiser that applies a [`Rule`] to each element of each parameter.
#[derive(Debug)]
pub struct Elementwise<R> {
    groups: Groups<R>,
    /// The ranks that share the state, if there are several.
    world: Option<World>,
}

impl<R: Rule> Elementwise<R> {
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
        Self::empty(None).and(parameters, lr, options)
    }

    /// As [`with`](Self::with), but each rank keeps and updates only its shard of the state, and
    /// then all exchange their new weights: ZeRO's stage 1. Every rank must take every step, with
    /// gradients from [`DataParallel`](crate::distributed::DataParallel).
    #[doc(alias = "ZeroRedundancyOptimizer")]
    #[track_caller]
    pub fn sharded(
        world: &World,
        parameters: impl IntoIterator<Item = Variable>,
        lr: f64,
        options: R,
    ) -> Result<Self> {
        Self::empty((world.size() > 1).then(|| world.clone())).and(parameters, lr, options)
    }

    fn empty(world: Option<World>) -> Self {
        Self { groups: Groups::default(), world }
    }

    /// The first condition lets a small build leave out the code.
    fn is_sharded(&self) -> bool {
        cfg!(feature = "mpi") && self.world.is_some()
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
            let group =
                self.groups.new_group(Vec::from_iter(parameters), lr, options.momentum())?;
            let state = |parameter| first_state(parameter, &options, self.is_sharded());
            let states = group.parameters().iter().map(state).collect::<Result<_>>()?;
            self.groups.push(group, options, states);
            Ok(self)
        })
    }
}

impl<R: Rule> Optimizer for Elementwise<R> {
    fn groups(&self) -> &[Group] {
        self.groups.groups()
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        op("step", || {
            let condition = condition.map(single_bool).transpose()?;
            let gradients = gradients.for_step(self.groups().iter().flat_map(Group::parameters))?;
            let divided = gradients.is_sharded();
            let mut shards = Vec::new();
            let fits = self.is_sharded() || !divided;
            ensure!(fits, Gradient, "sharded gradients need an optimiser made by `sharded`");
            for (group, rule, parameter, state) in self.groups.trainable() {
                let step = ParameterStep { group, rule, state, condition: condition.as_ref() };
                if rule.is_sparse()
                    && !self.is_sharded()
                    && let Some((values, Some(rows))) = gradients.entry(parameter)
                {
                    step.take_in_rows(parameter, &rows.index, values)?;
                    continue;
                }
                match gradients.get(parameter) {
                    Some(grad) if self.is_sharded() => {
                        let weight = shard::own_copy(parameter)?;
                        let grad = if divided { grad.clone() } else { shard::own(grad)? };
                        step.take(&weight, &grad)?;
                        shards.push((parameter, weight.get()));
                    }
                    Some(grad) => step.take(parameter, grad)?,
                    None => warn_unreached(parameter),
                }
            }
            if self.is_sharded() { shard::publish(shards) } else { Ok(()) }
        })
    }
}

impl<R> Module for Elementwise<R> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.groups.visit(visitor);
    }
}

fn first_state(parameter: &Variable, rule: &dyn Rule, sharded: bool) -> Result<State> {
    let whole = parameter.shape();
    let shape = if sharded { &[shard::len(&whole)] } else { &whole[..] };
    let filled = |(name, first): (&'static str, f64)| {
        let dtype = parameter.dtype().widened();
        Ok((name, Tensor::filled(shape, first.into(), dtype, parameter.device())?))
    };
    State::new(parameter, rule.state().into_iter().map(filled).collect::<Result<_>>()?, sharded)
}

/// One step of one parameter.
struct ParameterStep<'a> {
    group: &'a Group,
    rule: &'a dyn Rule,
    state: &'a State,
    condition: Option<&'a Tensor>,
}

impl ParameterStep<'_> {
    fn take(&self, parameter: &Variable, grad: &Tensor) -> Result<()> {
        let variables = self.state.beside(parameter)?;
        let inputs = self.begin(grad)?;
        let inputs: Vec<_> = inputs.iter().collect();
        Variable::update_all(&variables, &inputs, &mut |old, inputs| self.formula(old, inputs))
    }

    /// As [`take`](Self::take), for the rows of `index` alone, whose gradient is `grad`.
    fn take_in_rows(&self, parameter: &Variable, index: &Tensor, grad: &Tensor) -> Result<()> {
        let variables = self.state.beside(parameter)?;
        let index = index.spread_along(0, grad.shape())?;
        let old = variables.iter().map(|variable| variable.get().detach().gathered(0, &index));
        let mut operands = old.collect::<Result<Vec<_>>>()?;
        operands.extend(self.begin(&grad.detach())?);

        let builder = Builder::default();
        let mut old: Vec<_> = operands.iter().map(|x| builder.input(x.dtype())).collect();
        let inputs = old.split_off(variables.len());
        let program = builder.finish(self.formula(old, &inputs));
        let dtypes: Vec<_> = variables.iter().map(|variable| variable.dtype()).collect();
        let new = Tensor::apply(program, &Vec::from_iter(&operands), &dtypes)?;
        variables.iter().zip(&new).try_for_each(|(variable, new)| variable.write_rows(&index, new))
    }

    /// Counts the step, and gives the inputs of its [`formula`](Self::formula).
    fn begin(&self, grad: &Tensor) -> Result<Vec<Tensor>> {
        count(&self.state.step, self.condition)?;
        let device = self.state.step.device();
        let mut inputs =
            alloc::vec![grad.clone(), self.state.step.get(), self.group.lr.on(device)?];
        if let Some(momentum) = &self.group.momentum {
            inputs.push(momentum.on(device)?);
        }
        inputs.extend(self.condition.cloned());
        Ok(inputs)
    }

    /// The new weight and state of an element, from the `old`.
    fn formula<'a>(&self, old: Vec<Expr<'a>>, inputs: &[Expr<'a>]) -> Vec<Expr<'a>> {
        let weight = old[0];
        let mut new = old.clone();
        let [grad, step, lr] = [0, 1, 2].map(|i| inputs[i].cast(weight.dtype()));
        let momentum = match self.group.momentum {
            Some(_) => inputs[3].cast(weight.dtype()),
            None => weight.constant(0),
        };
        new[0] = self.rule.update(Update { weight, grad, lr, momentum, step }, &mut new[1..]);
        if self.condition.is_some() {
            let taken = inputs[inputs.len() - 1];
            new.iter_mut().zip(old).for_each(|(new, old)| *new = taken.select(*new, old));
        }
        new
    }
}
