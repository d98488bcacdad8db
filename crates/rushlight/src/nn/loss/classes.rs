//! Losses for a choice among classes. Inputs are `[classes]` or `[batch, classes, ..]`, and are
//! worked on as a matrix with a row for each choice.

use rushlight_kernel::Shape;
use rushlight_kernel::row::Formula;

use super::{Reduction, expect_same_shape, loss_dtype, total, widened_map};
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::ops::{FusedOperand, row};
use crate::options::setters;
use crate::{DType, Result, Tensor};

/// The options of [`cross_entropy_with`] and [`nll_loss_with`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CrossEntropyOptions {
    weight: Option<Tensor>,
    ignore_index: i64,
    label_smoothing: f64,
    reduction: Reduction,
}

impl Default for CrossEntropyOptions {
    fn default() -> Self {
        Self { weight: None, ignore_index: -100, label_smoothing: 0.0, reduction: Reduction::Mean }
    }
}

setters! { CrossEntropyOptions:
    /// A weight for each class.
    weight: &Tensor => Some(weight.clone());
    /// A label that adds nothing to the loss, and is not counted in its mean: -100.
    ignore_index: i64;
    /// The share of each target that is spread evenly over all classes.
    label_smoothing: f64;
    /// By default the mean, in which each label counts by its class's weight.
    reduction: Reduction;
}

/// The mean of `-log_softmax(input)` at the target class.
///
/// The input is logits: `[classes]` or `[batch, classes, ..]`. The target is either integer labels,
/// in that shape without the classes, or probabilities in the input's own shape.
///
/// ```
/// # use rushlight::prelude::*;
/// let loss = nn::cross_entropy(&Tensor::zeros([2, 4])?, &tensor![1, 3])?;
/// assert!((loss.item::<f32>()? - 4f32.ln()).abs() < 1e-6);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn cross_entropy(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    cross_entropy_with(input, target, CrossEntropyOptions::default())
}

/// [`cross_entropy`], with options.
#[track_caller]
pub fn cross_entropy_with(
    input: &Tensor,
    target: &Tensor,
    options: CrossEntropyOptions,
) -> Result<Tensor> {
    op("cross_entropy", || options.loss(input, target, true))
}

/// As [`cross_entropy`], for an input of log-probabilities.
#[track_caller]
pub fn nll_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    nll_loss_with(input, target, CrossEntropyOptions::default())
}

/// [`nll_loss`], with options.
#[track_caller]
pub fn nll_loss_with(
    input: &Tensor,
    target: &Tensor,
    options: CrossEntropyOptions,
) -> Result<Tensor> {
    op("nll_loss", || options.loss(input, target, false))
}

/// The mean over the batch of `-Σ target · ln(input + 1e-8)`, where both hold probabilities.
#[doc(alias = "categorical_crossentropy")]
#[track_caller]
pub fn cross_entropy_on_probabilities(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    op("cross_entropy_on_probabilities", || {
        expect_same_shape(input, target)?;
        let dtype = loss_dtype(&[input, target])?;
        input.expect_near_probabilities(Fault::LogitsForClasses)?;
        let terms = widened_map([input, target], dtype, |[p, target]| -target * (p + 1e-8).log())?;
        Reduction::Mean.of(&as_rows(&terms)?.0.sum(1)?, dtype)
    })
}

/// The matrix of `x`, and the shape that its rows came from.
fn as_rows(x: &Tensor) -> Result<(Tensor, Shape)> {
    ensure!(x.rank() > 0, Shape, "expected [classes] or [batch, classes, ..], not a single number");
    let dim = usize::from(x.rank() > 1);
    let mut shape = Shape::from_slice(x.shape());
    let classes = shape.remove(dim);
    let turned = if dim + 1 == x.rank() {
        x.clone()
    } else {
        x.permuted(&(0..x.rank()).filter(|&d| d != dim).chain([dim]).collect::<Shape>())
    };
    Ok((turned.reshaped(&[shape.iter().product(), classes])?, shape))
}

impl CrossEntropyOptions {
    fn loss(&self, input: &Tensor, target: &Tensor, logits: bool) -> Result<Tensor> {
        let dtype = loss_dtype(&[input])?;
        let smoothing = self.label_smoothing;
        let valid = (0.0..=1.0).contains(&smoothing);
        ensure!(valid, Argument, "label smoothing must be from 0 to 1, not {smoothing}");
        let (rows, shape) = as_rows(input)?;
        let classes = rows.shape()[1];
        if let Some(found) = self.weight.as_ref().map(Tensor::shape) {
            ensure!(found == [classes], Shape, "expected {classes} class weights, not {found:?}");
        }
        let log_probs =
            || if logits { rows.cast(dtype.widened())?.log_softmax(1) } else { Ok(rows.clone()) };
        if target.dtype().is_floating_point() && logits {
            self.check_probabilities(input, target)?;
            let losses = self.against_shares(&log_probs()?, &as_rows(target)?.0, smoothing)?;
            return self.reduction.of(&losses.reshaped(&shape)?, loss_dtype(&[input, target])?);
        }

        let labels = labels(input, target, &shape)?;
        let weights = self.weights_of(&labels, dtype.widened())?;
        let losses = if logits && smoothing == 0.0 {
            self.weighted(fused(&rows, &labels, self.ignore_index)?, &weights)?
        } else {
            self.against_labels(&log_probs()?, &labels, &weights)?
        };
        match self.reduction {
            Reduction::Mean => {
                Tensor::map_as([&total(&losses)?, &total(&weights)?], dtype, |[loss, n]| loss / n)
            }
            other => other.of(&losses.reshaped(&shape)?, dtype),
        }
    }

    fn check_probabilities(&self, input: &Tensor, target: &Tensor) -> Result<()> {
        let x = input.shape();
        let y = target.shape();
        let dtype = target.dtype();
        ensure!(
            x == y,
            DType,
            "a target of {dtype} is taken as probabilities, which must be {x:?} as the input is, \
             not {y:?}; convert labels with `to(DType::I64)`"
        );
        ensure!(self.ignore_index < 0, Argument, "only labels can be ignored, not probabilities");
        Ok(())
    }

    /// How much each label counts: its class's weight, or 1; and 0 if it is ignored.
    fn weights_of(&self, labels: &Tensor, wide: DType) -> Result<Tensor> {
        match &self.weight {
            Some(weight) => {
                let table = weight.reshape((1, -1))?.expanded(&[labels.numel(), weight.numel()])?;
                picked(&table, labels, self.ignore_index, 1.0)?.cast(wide)
            }
            None => Tensor::map_as([labels], wide, |[label]| label.ne(self.ignore_index)),
        }
    }

    fn weighted(&self, losses: Tensor, weights: &Tensor) -> Result<Tensor> {
        if self.weight.is_some() { losses.try_mul(weights) } else { Ok(losses) }
    }

    fn against_labels(&self, logs: &Tensor, labels: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let losses = self.weighted(picked(logs, labels, self.ignore_index, -1.0)?, weights)?;
        let smoothing = self.label_smoothing;
        if smoothing == 0.0 {
            return Ok(losses);
        }
        let spread = self.against_shares(logs, &logs.zeros_like(), smoothing)?;
        Tensor::map_as([&losses, &spread, labels], losses.dtype(), |[loss, spread, label]| {
            label.eq(self.ignore_index).select(0, loss * (1.0 - smoothing) + spread)
        })
    }

    /// `-Σ weight · share · log` for each row, once the shares have been smoothed.
    fn against_shares(&self, logs: &Tensor, shares: &Tensor, smoothing: f64) -> Result<Tensor> {
        let even = smoothing / logs.shape()[1] as f64;
        let terms = widened_map([logs, shares], logs.dtype(), |[log, share]| {
            -(share * (1.0 - smoothing) + even) * log
        })?;
        match &self.weight {
            Some(weight) => terms.try_mul(weight)?.sum(1),
            None => terms.sum(1),
        }
    }
}

/// The target as a vector of i64, once it is known to have a label for each row.
fn labels(input: &Tensor, target: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let x = input.shape();
    let y = target.shape();
    let dtype = target.dtype();
    let whole = matches!(dtype, DType::I64 | DType::I32 | DType::U8);
    ensure!(whole, DType, "labels must be integers, not {dtype}");
    ensure!(
        y == shape || (shape.is_empty() && y == [1]),
        Shape,
        "an input of {x:?} has {} classes and needs labels of {shape:?}, not {y:?}",
        x[usize::from(x.len() > 1)]
    );
    target.cast(DType::I64)?.reshaped(&[target.numel()])
}

/// `factor` times each row's element at its label, widened; and 0 where the label is ignored.
fn picked(rows: &Tensor, labels: &Tensor, ignore_index: i64, factor: f64) -> Result<Tensor> {
    let index = labels.map(|label| label.eq(ignore_index).select(0, label));
    let found = rows.gathered(1, &index.unsqueeze(1)?)?.reshaped(labels.shape())?;
    Tensor::map_as([&found, labels], rows.dtype().widened(), |[x, label]| {
        label.eq(ignore_index).select(0, x * factor)
    })
}

/// The widened loss of each row.
fn fused(logits: &Tensor, labels: &Tensor, ignore_index: i64) -> Result<Tensor> {
    let reads = [
        FusedOperand::Input(0),
        FusedOperand::Input(1),
        FusedOperand::Output(1),
        FusedOperand::Grad,
    ];
    let backward = (Formula::CrossEntropyBackward { ignore_index }, &reads[..]);
    row::run(Formula::CrossEntropy { ignore_index }, &[logits, labels], backward)
}
