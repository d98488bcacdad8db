//! Losses for answers of yes or no.

use super::{
    Reduction, check_target, expect_same_shape, log_sigmoid, loss_dtype, total, widened_map,
};
use crate::autograd::custom;
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::options::{options, setters};
use crate::tensor::shape::expands_to;
use crate::{Expr, Result, Tensor};

/// The options of the two binary cross-entropies.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BceOptions {
    weight: Option<Tensor>,
    pos_weight: Option<Tensor>,
    reduction: Reduction,
}

setters! { BceOptions:
    /// Multiplies each loss. It broadcasts to the input.
    weight: &Tensor => Some(weight.clone());
    /// Multiplies the part of each loss that is due to a positive target. It broadcasts too.
    pos_weight: &Tensor => Some(pos_weight.clone());
    /// The mean, by default.
    reduction: Reduction;
}

impl BceOptions {
    /// The weight and the weight of positives, each 1 unless given.
    fn weights(&self, input: &Tensor, target: &Tensor) -> Result<[Tensor; 2]> {
        input.expect_float()?;
        expect_same_shape(input, target)?;
        let or_one = |weight: &Option<Tensor>| {
            let one = || Tensor::filled(&[], 1.into(), input.dtype(), input.device());
            let weight = weight.clone().map_or_else(one, Ok)?;
            let found = weight.shape();
            let shape = input.shape();
            ensure!(
                expands_to(found, shape),
                Shape,
                "a weight of {found:?} does not fit {shape:?}"
            );
            Ok(weight)
        };
        Ok([or_one(&self.weight)?, or_one(&self.pos_weight)?])
    }
}

/// The mean of `-(target · ln input + (1 - target) · ln(1 - input))`, with each logarithm at least
/// -100. [`binary_cross_entropy_with_logits`] is more accurate.
///
/// An input outside 0 to 1 is an error.
#[track_caller]
pub fn binary_cross_entropy(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    binary_cross_entropy_with(input, target, BceOptions::default())
}

/// [`binary_cross_entropy`], with options.
#[track_caller]
pub fn binary_cross_entropy_with(
    input: &Tensor,
    target: &Tensor,
    options: BceOptions,
) -> Result<Tensor> {
    op("binary_cross_entropy", || {
        let [weight, positive] = options.weights(input, target)?;
        input.expect_probabilities(Fault::LogitsForBinary)?;
        target.expect_probabilities(Fault::TargetNotProbabilities)?;
        let dtype = loss_dtype(&[input, target])?;
        let [yes, no] = floored_logs(&input.cast(dtype.widened())?)?;
        let inputs = [&yes, &no, target, &weight, &positive];
        let losses = widened_map(inputs, dtype, |[yes, no, target, weight, positive]| {
            ((target - 1) * no - positive * target * yes) * weight
        })?;
        options.reduction.of(&losses, dtype)
    })
}

/// `ln p` and `ln(1 - p)`. Their slopes stay finite as PyTorch's do, but do not vanish at the
/// floor, where a prediction that is sure and wrong would otherwise stay for good.
fn floored_logs(p: &Tensor) -> Result<[Tensor; 2]> {
    custom(
        [p],
        |[p]| Tensor::zip_map([p], |[p]| [p.log(), (-p).log1p()].map(|log| log.maximum(-100))),
        |[p], _, [yes, no]| {
            let slope = Tensor::zip_map([p, yes, no], |[p, yes, no]| {
                [(yes * (1 - p) - no * p) / (p * (1 - p)).maximum(1e-12f32)]
            });
            Ok(slope?.map(Some))
        },
    )
}

/// [`binary_cross_entropy`] of `sigmoid(input)`, accurate for logits of any size.
#[track_caller]
pub fn binary_cross_entropy_with_logits(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    binary_cross_entropy_with_logits_with(input, target, BceOptions::default())
}

/// [`binary_cross_entropy_with_logits`], with options.
#[track_caller]
pub fn binary_cross_entropy_with_logits_with(
    input: &Tensor,
    target: &Tensor,
    options: BceOptions,
) -> Result<Tensor> {
    op("binary_cross_entropy_with_logits", || {
        let [weight, positive] = options.weights(input, target)?;
        let dtype = loss_dtype(&[input, target])?;
        let inputs = [input, target, &weight, &positive];
        let losses = widened_map(inputs, dtype, |[x, target, weight, positive]| {
            let yes = log_sigmoid(x);
            ((target - 1) * (yes - x) - positive * target * yes) * weight
        })?;
        options.reduction.of(&losses, dtype)
    })
}

/// The mean of `ln(1 + exp(-target · input))`, for targets of 1 and -1.
#[track_caller]
pub fn soft_margin_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    soft_margin_loss_with(input, target, Reduction::Mean)
}

/// [`soft_margin_loss`], with any reduction.
#[track_caller]
pub fn soft_margin_loss_with(
    input: &Tensor,
    target: &Tensor,
    reduction: Reduction,
) -> Result<Tensor> {
    op("soft_margin_loss", || {
        check_target(input, target)?;
        reduction.over([input, target], |[x, target]| -log_sigmoid(x * target))
    })
}

options! {
    /// The options of [`focal_loss_with`].
    pub struct FocalOptions {
        /// The weight of positive targets. Negative ones have `1 - alpha`.
        alpha: f64 = 0.25,
        /// How much less easy examples count.
        gamma: f64 = 2.0,
        /// How the losses become a result.
        reduction: Reduction = Reduction::Mean,
    }
}

/// Binary cross-entropy on logits, in which easy examples count less. With `p = sigmoid(input)`
/// and target `t`, it is the mean of `-α t (1 - p)^γ ln p - (1 - α) (1 - t) p^γ ln(1 - p)`.
#[doc(alias = "sigmoid_focal_loss")]
#[track_caller]
pub fn focal_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    focal_loss_with(input, target, FocalOptions::default())
}

/// [`focal_loss`], with options.
#[track_caller]
pub fn focal_loss_with(input: &Tensor, target: &Tensor, options: FocalOptions) -> Result<Tensor> {
    let FocalOptions { alpha, gamma, reduction } = options;
    op("focal_loss", || {
        ensure!((0.0..=1.0).contains(&alpha), Argument, "alpha must be from 0 to 1, not {alpha}");
        ensure!(gamma >= 0.0, Argument, "gamma must not be negative, but is {gamma}");
        expect_same_shape(input, target)?;
        // As an exponential, the power keeps a finite slope where its base underflows.
        fn damped<'a>(log: Expr<'a>, other: Expr<'a>, gamma: f64) -> Expr<'a> {
            (other * gamma).exp() * log
        }
        reduction.over([input, target], |[x, target]| {
            let yes = log_sigmoid(x);
            let no = log_sigmoid(-x);
            (target - 1) * damped(no, yes, gamma) * (1.0 - alpha)
                - target * damped(yes, no, gamma) * alpha
        })
    })
}

/// `1 - (2 Σ input · target + 1) / (Σ input + Σ target + 1)` for an input of probabilities, with
/// sums over the whole batch.
#[track_caller]
pub fn dice_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    op("dice_loss", || {
        expect_same_shape(input, target)?;
        let dtype = loss_dtype(&[input, target])?;
        input.expect_near_probabilities(Fault::NotProbabilities)?;
        let overlap = total(&widened_map([input, target], dtype, |[p, target]| p * target)?)?;
        let size = total(&widened_map([input, target], dtype, |[p, target]| p + target)?)?;
        Tensor::map_as([&overlap, &size], dtype, |[overlap, size]| {
            1 - (overlap * 2 + 1) / (size + 1)
        })
    })
}
