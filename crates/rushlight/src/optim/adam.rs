//! Adam and its relatives.

use alloc::vec::Vec;

use rushlight_kernel::program::Function::{AdamStep, Blend};

use super::group::{fraction, non_negative};
use super::rules::descent;
use super::{Elementwise, Rule, Update};
use crate::options::options;
use crate::{Expr, Result};

/// Adam, whose weight decay is added to the gradient.
pub type Adam = Elementwise<AdamOptions>;
/// Adam with decoupled weight decay, of 0.01 unless set.
pub type AdamW = Elementwise<AdamWOptions>;
/// Rectified Adam, which needs no warm-up.
pub type RAdam = Elementwise<RAdamOptions>;
/// Adam for embeddings: an element whose gradient is 0 keeps its weight and its averages, so a
/// step costs only the rows that were looked up.
pub type SparseAdam = Elementwise<SparseAdamOptions>;

macro_rules! adam {
    ($(#[$doc:meta])* $name:ident, decay $decay:literal, decoupled $decoupled:literal) => {
        options! {
            $(#[$doc])*
            pub struct $name {
                /// How slowly the averages of the gradient and of its square move.
                betas: (f64, f64) = (0.9, 0.999),
                /// What is added to the denominator.
                eps: f64 = 1e-8,
                /// The strength of the weight decay.
                weight_decay: f64 = $decay,
                /// Whether to divide by the greatest average square so far.
                amsgrad: bool = false,
                /// Whether to climb rather than descend.
                maximize: bool = false,
            }
        }

        impl Rule for $name {
            fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
                let (grad, kept) = decay(at, self.weight_decay, $decoupled, self.maximize);
                let [mean, mut square] = blend(at, grad, self.betas.1, state);
                if let Some(greatest) = state.get_mut(2) {
                    *greatest = greatest.maximum(square);
                    square = *greatest;
                }
                let root = correction(at, at.step.constant(libm::log(self.betas.1))).sqrt();
                let rate = at.lr * root / correction(at, at.momentum.log());
                at.weight.call(AdamStep, &[mean, square, kept, rate, root * self.eps])
            }

            fn state(&self) -> Vec<(&'static str, f64)> {
                MOMENTS.into_iter().chain(self.amsgrad.then_some(("max_exp_avg_sq", 0.0))).collect()
            }

            fn momentum(&self) -> Option<f64> {
                Some(self.betas.0)
            }

            fn check(&self) -> Result<()> {
                check(self.betas, self.eps, self.weight_decay)
            }
        }
    };
}
adam!(#[doc = "The options of [`Adam`]."] AdamOptions, decay 0.0, decoupled false);
adam!(#[doc = "The options of [`AdamW`]."] AdamWOptions, decay 0.01, decoupled true);

options! {
    /// The options of [`RAdam`].
    pub struct RAdamOptions {
        /// How slowly the averages of the gradient and of its square move.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
        /// Whether weights decay as in AdamW.
        decoupled_weight_decay: bool = false,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl Rule for RAdamOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let (grad, kept) = decay(at, self.weight_decay, self.decoupled_weight_decay, self.maximize);
        let [mean, square] = blend(at, grad, self.betas.1, state);
        let beta = self.betas.1;
        let log_beta = libm::log(self.betas.1);
        let limit = 2.0 / (1.0 - beta) - 1.0;
        // The length of the average is `limit - 2t / (β^-t - 1)`. Early on those terms nearly
        // cancel, which f32 cannot bear, so there a series stands for the second.
        let u = at.step * -log_beta;
        let series = 1.0 - u * (1.0 / 6.0 - u * u * (1.0 / 360.0 - u * u / 15120.0));
        let early = at.step * series + (limit + 2.0 / log_beta);
        let length = u.lt(0.1).select(early, limit - at.step * 2 / u.expm1());
        let spread =
            (length - 4) * (length - 2) / length * (limit / ((limit - 4.0) * (limit - 2.0)));
        let gain = (spread * correction(at, at.step.constant(log_beta))).sqrt();
        let scale = length.gt(5).select(gain / (square.sqrt() + self.eps), 1);
        at.weight * kept - mean * scale * (at.lr / correction(at, at.momentum.log()))
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        MOMENTS.into()
    }

    fn momentum(&self) -> Option<f64> {
        Some(self.betas.0)
    }

    fn check(&self) -> Result<()> {
        check(self.betas, self.eps, self.weight_decay)
    }
}

options! {
    /// The options of [`SparseAdam`].
    pub struct SparseAdamOptions {
        /// How slowly the averages of the gradient and of its square move.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl Rule for SparseAdamOptions {
    fn update<'a>(&self, at: Update<'a>, state: &mut [Expr<'a>]) -> Expr<'a> {
        let is_idle = at.grad.eq(0);
        let old = [state[0], state[1]];
        let [mean, square] = blend(at, descent(at, 0.0, self.maximize), self.betas.1, state);
        state.iter_mut().zip(old).for_each(|(new, old)| *new = is_idle.select(old, *new));
        let root = correction(at, at.step.constant(libm::log(self.betas.1))).sqrt();
        let rate = at.lr * root / correction(at, at.momentum.log());
        is_idle.select(at.weight, at.weight - rate * mean / (square.sqrt() + self.eps))
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        MOMENTS.into()
    }

    fn momentum(&self) -> Option<f64> {
        Some(self.betas.0)
    }

    fn is_sparse(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        check(self.betas, self.eps, 0.0)
    }
}

const MOMENTS: [(&str, f64); 2] = [("exp_avg", 0.0), ("exp_avg_sq", 0.0)];

/// The gradient to follow, and the share of the weight that is kept.
fn decay(at: Update<'_>, strength: f64, decoupled: bool, maximize: bool) -> (Expr<'_>, Expr<'_>) {
    if decoupled {
        (descent(at, 0.0, maximize), 1.0 - at.lr * strength)
    } else {
        (descent(at, strength, maximize), at.lr.constant(1))
    }
}

/// Moves the averages of the gradient and of its square, and returns them.
fn blend<'a>(at: Update<'a>, grad: Expr<'a>, beta: f64, state: &mut [Expr<'a>]) -> [Expr<'a>; 2] {
    state[0] = state[0].call(Blend, &[grad, 1.0 - at.momentum]);
    state[1] = state[1].call(Blend, &[grad * grad, grad.constant(1.0 - beta)]);
    [state[0], state[1]]
}

/// `1 - β^step`, accurate for a `β` near 1.
fn correction<'a>(at: Update<'a>, log_beta: Expr<'a>) -> Expr<'a> {
    -(at.step * log_beta).expm1()
}

pub(super) fn check(betas: (f64, f64), eps: f64, weight_decay: f64) -> Result<()> {
    fraction("the first beta", betas.0)?;
    fraction("the second beta", betas.1)?;
    non_negative("eps", eps)?;
    non_negative("the weight decay", weight_decay).map(drop)
}
