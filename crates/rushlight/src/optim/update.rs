//! The one optimiser. An algorithm only says what happens to one element; this keeps its state,
//! and runs it as a single pass in place.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::iter;

use super::{Group, Optimizer};
use crate::context::op;
use crate::distributed::{World, shard};
use crate::error::ensure;
use crate::nn::{self, Module, Visitor};
use crate::warning::warn;
use crate::{DType, Expr, Gradients, Result, Tensor, Variable};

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
    groups: Vec<Group>,
    /// For each group, its rule and the state of each of its parameters.
    rules: Vec<R>,
    states: Vec<Vec<State>>,
    /// The ranks that share the state, if there are several.
    world: Option<World>,
}

#[derive(Debug)]
struct State {
    step: Variable,
    values: Vec<(&'static str, Variable)>,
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
        Self { groups: Vec::new(), rules: Vec::new(), states: Vec::new(), world }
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
            let (mut parameters, mut seen) = (Vec::from_iter(parameters), BTreeSet::new());
            parameters.retain(|parameter| seen.insert(parameter.id()));
            for earlier in self.groups.iter().flat_map(Group::parameters) {
                ensure!(!seen.contains(&earlier.id()), Argument, "{earlier:?} is in two groups");
            }
            let state = |parameter| State::new(parameter, &options, self.is_sharded());
            self.states.push(parameters.iter().map(state).collect::<Result<_>>()?);
            self.groups.push(Group::new(parameters, lr, options.momentum())?);
            self.rules.push(options);
            Ok(self)
        })
    }
}

impl<R: Rule> Optimizer for Elementwise<R> {
    fn groups(&self) -> &[Group] {
        &self.groups
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        op("step", || {
            let condition = condition.map(single_bool).transpose()?;
            let gradients = gradients.for_step(self.groups.iter().flat_map(Group::parameters))?;
            let (divided, mut shards) = (gradients.is_sharded(), Vec::new());
            let fits = self.is_sharded() || !divided;
            ensure!(fits, Gradient, "sharded gradients need an optimiser made by `sharded`");
            for ((group, rule), states) in self.groups.iter().zip(&self.rules).zip(&self.states) {
                for (parameter, state) in group.parameters().iter().zip(states) {
                    let step = |weight: &Variable, grad: &Tensor| {
                        state.step(weight, grad, group, rule, condition.as_ref())
                    };
                    match gradients.get(parameter) {
                        _ if !parameter.is_trainable() => {}
                        Some(grad) if self.is_sharded() => {
                            let weight = shard::own_copy(parameter)?;
                            step(&weight, &if divided { grad.clone() } else { shard::own(grad)? })?;
                            shards.push((parameter, weight.get()));
                        }
                        Some(grad) => step(parameter, grad)?,
                        None => warn_unreached(parameter),
                    }
                }
            }
            if self.is_sharded() { shard::publish(shards) } else { Ok(()) }
        })
    }
}

impl<R> Module for Elementwise<R> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("groups", &self.groups);
        visitor.child("state", &self.states);
    }
}

impl State {
    fn new(parameter: &Variable, rule: &dyn Rule, sharded: bool) -> Result<Self> {
        ensure!(parameter.is_parameter(), Argument, "{parameter:?} is not a parameter");
        let (whole, dtype, device) =
            (parameter.shape(), parameter.dtype().widened(), parameter.device());
        let shape = if sharded { &[shard::len(&whole)] } else { &whole[..] };
        let value = |(name, first): (&'static str, f64)| {
            let make = || {
                let made = Variable::buffer(Tensor::filled(shape, first.into(), dtype, device)?);
                made.map(|made| if sharded { made.shard_of(&whole) } else { made })
            };
            // A frozen parameter's state takes no memory until it is first written.
            Ok((name, if parameter.is_trainable() { make() } else { nn::uninitialized(make) }?))
        };
        let step = Variable::buffer(Tensor::filled(&[], 0.into(), DType::I64, device)?)?;
        Ok(Self { step, values: rule.state().into_iter().map(value).collect::<Result<_>>()? })
    }

    fn step(
        &self,
        parameter: &Variable,
        grad: &Tensor,
        group: &Group,
        rule: &dyn Rule,
        condition: Option<&Tensor>,
    ) -> Result<()> {
        let device = parameter.device();
        let variables: Vec<_> =
            iter::once(parameter).chain(self.values.iter().map(|v| &v.1)).collect();
        // The model may have been moved since the optimiser was made.
        variables.iter().chain([&&self.step]).try_for_each(|variable| variable.to(device))?;
        count(&self.step, condition)?;
        let (step, lr) = (self.step.get(), group.lr.on(device)?);
        let momentum = group.momentum.as_ref().map(|momentum| momentum.on(device)).transpose()?;
        let inputs: Vec<_> =
            [grad, &step, &lr].into_iter().chain(&momentum).chain(condition).collect();

        Variable::update_all(&variables, &inputs, &mut |old, inputs| {
            let (weight, mut new) = (old[0], old.clone());
            let [grad, step, lr] = [0, 1, 2].map(|i| inputs[i].cast(weight.dtype()));
            let momentum =
                momentum.as_ref().map_or(weight.constant(0), |_| inputs[3].cast(weight.dtype()));
            new[0] = rule.update(Update { weight, grad, lr, momentum, step }, &mut new[1..]);
            if condition.is_some() {
                let taken = inputs[inputs.len() - 1];
                new.iter_mut().zip(old).for_each(|(new, old)| *new = taken.select(*new, old));
            }
            new
        })
    }
}

impl Module for State {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("step", &self.step);
        self.values.iter().for_each(|(name, value)| visitor.child(name, value));
    }
}

/// Adds one to `counter`, unless `condition` is false.
pub(super) fn count(counter: &Variable, condition: Option<&Tensor>) -> Result<()> {
    match condition {
        Some(condition) => Variable::update([counter], [condition], |[n], [taken]| [n + taken]),
        None => Variable::update([counter], [], |[n], []| [n + 1]),
    }
}

pub(super) fn single_bool(condition: &Tensor) -> Result<Tensor> {
    let dtype = condition.dtype();
    ensure!(dtype == DType::Bool, DType, "the condition must be bool, not {dtype}");
    condition.reshape(())
}

#[cold]
fn warn_unreached(parameter: &Variable) {
    let made =
        parameter.leaf().node.site.map(|site| alloc::format!(", made at {},", site.location));
    let made = made.unwrap_or_default();
    warn(
        "no gradient",
        format_args!(
            "{parameter:?}{made} got no gradient, so it will not learn; use it in the loss, or freeze it"
        ),
    );
}
