//! The algorithms other than Adam's family.

use alloc::vec;
use alloc::vec::Vec;

use super::group::non_negative;
use super::{Elementwise, Rule, Update};
use crate::error::ensure;
use crate::options::options;
use crate::{Expr, Result};

/// Stochastic gradient descent, with momentum if that is set.
pub type SGD = Elementwise<SGDOptions>;
/// Divides by a moving root mean square of the gradient.
pub type RMSprop = Elementwise<RMSpropOptions>;
/// Divides by the root of the sum of all squared gradients so far.
pub type Adagrad = Elementwise<AdagradOptions>;
/// Scales by the ratio of recent steps to recent gradients.
pub type Adadelta = Elementwise<AdadeltaOptions>;
/// Steps by the sign of a moving average (Chen et al., 2023), with decoupled weight decay.
pub type Lion = Elementwise<LionOptions>;

/// The gradient to descend, with weight decay added.
pub(super) fn descent(at: Update<'_>, weight_decay: f64, maximize: bool) -> Expr<'_> {
    let grad = if maximize { -at.grad } else { at.grad };
    if weight_decay == 0.0 { grad } else { grad + at.weight * weight_decay }
}

pub(super) fn all_non_negative<const N: usize>(options: [(&str, f64); N]) -> Result<()> {
    options.into_iter().try_for_each(|(name, value)| non_negative(name, value).map(drop))
}

options! {
    /// The options of [`SGD`].
    pub struct SGDOptions {
        /// The share of the last step's velocity that is kept.
        momentum: f64 = 0.0,
        /// The share of the gradient that is kept out of the velocity.
        dampening: f64 = 0.0,
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
        /// Whether to use Nesterov's momentum.
        nesterov: bool = false,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl Rule for SGDOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let mut step = descent(at, self.weight_decay, self.maximize);
        if let [velocity] = state {
            // The first gradient is taken whole.
            *velocity = *velocity * at.momentum
                + step * at.step.eq(1).select(at.step, 1.0 - self.dampening);
            step = if self.nesterov { step + *velocity * at.momentum } else { *velocity };
        }
        at.weight - at.lr * step
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        Vec::from_iter((self.momentum != 0.0).then_some(("momentum_buffer", 0.0)))
    }

    fn momentum(&self) -> Option<f64> {
        (self.momentum != 0.0).then_some(self.momentum)
    }

    fn is_sparse(&self) -> bool {
        self.momentum == 0.0 && self.weight_decay == 0.0
    }

    fn check(&self) -> Result<()> {
        let valid = !self.nesterov || (self.momentum > 0.0 && self.dampening == 0.0);
        ensure!(valid, Argument, "Nesterov's momentum needs a momentum, and no dampening");
        all_non_negative([("the momentum", self.momentum), ("the weight decay", self.weight_decay)])
    }
}

options! {
    /// The options of [`RMSprop`].
    pub struct RMSpropOptions {
        /// How slowly the average square moves.
        alpha: f64 = 0.99,
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
        /// The share of the last step's velocity that is kept.
        momentum: f64 = 0.0,
        /// Whether to divide by the gradient's deviation instead.
        centered: bool = false,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl Rule for RMSpropOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let grad = descent(at, self.weight_decay, self.maximize);
        state[0] = state[0] * self.alpha + grad * grad * (1.0 - self.alpha);
        let mut variance = state[0];
        if self.centered {
            state[1] = state[1] + (grad - state[1]) * (1.0 - self.alpha);
            variance = variance - state[1] * state[1];
        }
        let mut step = grad / (variance.sqrt() + self.eps);
        if let Some(velocity) = state.get_mut(1 + usize::from(self.centered)) {
            *velocity = *velocity * at.momentum + step;
            step = *velocity;
        }
        at.weight - at.lr * step
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        let all = [
            ("square_avg", true),
            ("grad_avg", self.centered),
            ("momentum_buffer", self.momentum != 0.0),
        ];
        all.into_iter().filter_map(|(name, kept)| kept.then_some((name, 0.0))).collect()
    }

    fn momentum(&self) -> Option<f64> {
        (self.momentum != 0.0).then_some(self.momentum)
    }

    fn check(&self) -> Result<()> {
        all_non_negative([("alpha", self.alpha), ("eps", self.eps)])?;
        all_non_negative([("the momentum", self.momentum), ("the weight decay", self.weight_decay)])
    }
}

options! {
    /// The options of [`Adagrad`].
    pub struct AdagradOptions {
        /// How quickly the learning rate falls.
        lr_decay: f64 = 0.0,
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
        /// Where the sum of squares starts.
        initial_accumulator_value: f64 = 0.0,
        /// What is added to the denominator.
        eps: f64 = 1e-10,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl Rule for AdagradOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let grad = descent(at, self.weight_decay, self.maximize);
        state[0] = state[0] + grad * grad;
        at.weight
            - at.lr / ((at.step - 1) * self.lr_decay + 1) * grad / (state[0].sqrt() + self.eps)
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        vec![("sum", self.initial_accumulator_value)]
    }

    fn is_sparse(&self) -> bool {
        self.weight_decay == 0.0
    }

    fn check(&self) -> Result<()> {
        all_non_negative([("lr_decay", self.lr_decay), ("the weight decay", self.weight_decay)])?;
        all_non_negative([("the initial sum", self.initial_accumulator_value), ("eps", self.eps)])
    }
}

options! {
    /// The options of [`Adadelta`].
    pub struct AdadeltaOptions {
        /// How slowly the averages move.
        rho: f64 = 0.9,
        /// What is added under both roots.
        eps: f64 = 1e-6,
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl Rule for AdadeltaOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let grad = descent(at, self.weight_decay, self.maximize);
        state[0] = state[0] * self.rho + grad * grad * (1.0 - self.rho);
        let step = (state[1] + self.eps).sqrt() / (state[0] + self.eps).sqrt() * grad;
        state[1] = state[1] * self.rho + step * step * (1.0 - self.rho);
        at.weight - at.lr * step
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        vec![("square_avg", 0.0), ("acc_delta", 0.0)]
    }

    fn check(&self) -> Result<()> {
        ensure!(
            (0.0..=1.0).contains(&self.rho),
            Argument,
            "rho must be in [0, 1], not {}",
            self.rho
        );
        all_non_negative([("eps", self.eps), ("the weight decay", self.weight_decay)])
    }
}

options! {
    /// The options of [`Lion`].
    pub struct LionOptions {
        /// The weight of the average in the step, and how slowly that average moves.
        betas: (f64, f64) = (0.9, 0.99),
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
    }
}

impl Rule for LionOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let step = (state[0] * at.momentum + at.grad * (1.0 - at.momentum)).sign();
        state[0] = state[0] * self.betas.1 + at.grad * (1.0 - self.betas.1);
        at.weight * (1.0 - at.lr * self.weight_decay) - at.lr * step
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        vec![("exp_avg", 0.0)]
    }

    fn momentum(&self) -> Option<f64> {
        Some(self.betas.0)
    }

    fn check(&self) -> Result<()> {
        super::adam::check(self.betas, 0.0, self.weight_decay)
    }
}
