//! What an optimiser keeps: its groups, the options of each, and the state of each parameter.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::iter;

use super::Group;
use crate::error::ensure;
use crate::nn::{self, Module, Visitor};
use crate::warning::warn;
use crate::{DType, Result, Tensor, Variable};

#[derive(Debug)]
pub(super) struct Groups<R> {
    groups: Vec<Group>,
    /// For each group, its rule and the state of each of its parameters.
    rules: Vec<R>,
    states: Vec<Vec<State>>,
}

impl<R> Default for Groups<R> {
    fn default() -> Self {
        Self { groups: Vec::new(), rules: Vec::new(), states: Vec::new() }
    }
}

impl<R> Groups<R> {
    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// A group that could join these.
    pub fn new_group(
        &self,
        parameters: Vec<Variable>,
        lr: f64,
        momentum: Option<f64>,
    ) -> Result<Group> {
        let group = Group::new(parameters, lr, momentum)?;
        expect_apart(&self.groups, &group)?;
        Ok(group)
    }

    pub fn push(&mut self, group: Group, rule: R, states: Vec<State>) {
        self.groups.push(group);
        self.rules.push(rule);
        self.states.push(states);
    }

    /// Each parameter that is not frozen, with all that its step needs.
    pub fn trainable(&self) -> impl Iterator<Item = (&Group, &R, &Variable, &State)> {
        let groups = self.groups.iter().zip(&self.rules).zip(&self.states);
        groups.flat_map(|((group, rule), states)| {
            let all = group.parameters().iter().zip(states);
            let trainable = all.filter(|(parameter, _)| parameter.is_trainable());
            trainable.map(move |(parameter, state)| (group, rule, parameter, state))
        })
    }
}

impl<R> Module for Groups<R> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("groups", &self.groups);
        visitor.child("state", &self.states);
    }
}

/// Refuses a `new` group that has a parameter of an earlier one.
pub(super) fn expect_apart(groups: &[Group], new: &Group) -> Result<()> {
    let taken: BTreeSet<_> = new.parameters().iter().map(Variable::id).collect();
    for earlier in groups.iter().flat_map(Group::parameters) {
        ensure!(!taken.contains(&earlier.id()), Argument, "{earlier:?} is in two groups");
    }
    Ok(())
}

/// What is kept for one parameter.
#[derive(Debug)]
pub(super) struct State {
    pub step: Variable,
    values: Vec<(&'static str, Variable)>,
}

impl State {
    /// From the `first` values, which are `sharded` if each is this rank's part of one.
    pub fn new(
        parameter: &Variable,
        first: Vec<(&'static str, Tensor)>,
        sharded: bool,
    ) -> Result<Self> {
        let mut names = BTreeSet::from(["step"]);
        let mut values = Vec::new();
        for (name, first) in first {
            ensure!(names.insert(name), Argument, "the state already has the name {name:?}");
            let make = || Variable::buffer(first);
            // A frozen parameter's state takes no memory until it is first written.
            let made = if parameter.is_trainable() { make() } else { nn::uninitialized(make) }?;
            values.push((name, if sharded { made.shard_of(&parameter.shape()) } else { made }));
        }
        let step = Tensor::filled(&[], 0.into(), DType::I64, parameter.device())?;
        Ok(Self { step: Variable::buffer(step)?, values })
    }

    /// `parameter` and then these values, all on its device: the model may have been moved since
    /// the optimiser was made.
    pub fn beside<'a>(&'a self, parameter: &'a Variable) -> Result<Vec<&'a Variable>> {
        let device = parameter.device();
        let values = || self.values.iter().map(|(_, value)| value);
        values().chain([&self.step]).try_for_each(|variable| variable.to(device))?;
        Ok(iter::once(parameter).chain(values()).collect())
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
pub(super) fn warn_unreached(parameter: &Variable) {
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
