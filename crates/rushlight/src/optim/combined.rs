//! Two optimisers as one.

use alloc::vec::Vec;

use super::state::expect_apart;
use super::{Group, Optimizer};
use crate::context::op;
use crate::nn::Module;
use crate::{Gradients, Result, Tensor};

/// Two optimisers of different parameters, which share a step, a clip, a schedule and a part of a
/// checkpoint. Its groups are the first's and then the second's.
///
/// ```
/// # use rushlight::prelude::*;
/// let model = nn::Linear::new(4, 4)?;
/// let (matrices, rest): (Vec<_>, Vec<_>) =
///     model.parameters().into_iter().partition(|p| p.shape().len() == 2);
/// let optimizer =
///     optim::Combined::new(optim::Muon::new(matrices, 0.02)?, optim::AdamW::new(rest, 1e-3)?)?;
/// optimizer.step(model.forward(&Tensor::ones([1, 4])?)?.sum(..)?.backward()?.clip_norm(1.0)?)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Combined<A, B> {
    first: A,
    second: B,
    #[module(skip)]
    groups: Vec<Group>,
}

impl<A: Optimizer, B: Optimizer> Combined<A, B> {
    /// The two together.
    #[track_caller]
    pub fn new(first: A, second: B) -> Result<Self> {
        op("Combined::new", || {
            second.groups().iter().try_for_each(|group| expect_apart(first.groups(), group))?;
            let groups = [first.groups(), second.groups()].concat();
            Ok(Self { first, second, groups })
        })
    }
}

impl<A: Optimizer, B: Optimizer> Optimizer for Combined<A, B> {
    fn groups(&self) -> &[Group] {
        &self.groups
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        op("step", || {
            let gradients = gradients.for_steps(self.groups.iter().flat_map(Group::parameters))?;
            self.first.step_if(gradients.clone(), condition)?;
            self.second.step_if(gradients, condition)
        })
    }
}
