//! The norms of `[batch, channels, ..]`, with a weight and a bias for each channel: batch,
//! instance and group norm. They differ only in what their statistics are taken over.

use rushlight_kernel::Shape;

use super::standardize::{Moments, rescale, standardize};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::setters;
use crate::tensor::shape::resized;
use crate::{Expr, Result, Tensor, Variable};

/// The options of the norms and their layers. Where PyTorch's defaults differ from one to
/// another, each keeps its own.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct NormOptions {
    pub(crate) eps: Option<f64>,
    pub(crate) momentum: Option<f64>,
    pub(crate) affine: Option<bool>,
    pub(crate) bias: bool,
    pub(crate) track_running_stats: Option<bool>,
    pub(crate) training: Option<bool>,
}

impl Default for NormOptions {
    fn default() -> Self {
        Self {
            eps: None,
            momentum: Some(0.1),
            affine: None,
            bias: true,
            track_running_stats: None,
            training: None,
        }
    }
}

setters! { NormOptions:
    /// What is added to the variance: by default 1e-5, or for RMS norm the machine epsilon.
    eps: f64 => Some(eps);
    /// The share of each batch in the running statistics; 0.1 by default. With `None`, a
    /// batch norm layer weighs all its batches equally, and elsewhere the statistics stay put.
    momentum: impl Into<Option<f64>> => momentum.into();
    /// Whether a layer learns a weight and a bias, as all but instance norm do by default.
    #[doc(alias = "elementwise_affine")]
    affine: bool => Some(affine);
    /// Whether a layer that learns a weight also learns a bias, as it does by default.
    bias: bool;
    /// Whether a layer keeps statistics for evaluation, as only batch norm does by default.
    track_running_stats: bool => Some(track_running_stats);
    /// Whether an op uses the input's own statistics and updates the running ones, as only
    /// [`instance_norm`](Tensor::instance_norm) does by default. Layers go by their mode.
    #[doc(alias = "use_input_stats")]
    training: bool => Some(training);
}

impl NormOptions {
    pub(crate) fn eps_or_default(&self) -> f64 {
        self.eps.unwrap_or(1e-5)
    }
}

impl Tensor {
    /// Normalises each channel of `[batch, channels, ..]` over all else. In
    /// [`training`](NormOptions::training) it moves the `running` mean and variance towards the
    /// batch's; otherwise it uses them.
    #[track_caller]
    pub fn batch_norm(
        &self,
        running: Option<(&Variable, &Variable)>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        options: NormOptions,
    ) -> Result<Self> {
        let norm = RunningNorm { across_batch: true, running, batches: None, options };
        // As in PyTorch, the shape `[0]` is an empty batch of anything.
        op("batch_norm", || match self.shape() {
            [0] => self.check().map(|()| self.clone()),
            _ => norm.run(self, weight, bias),
        })
    }

    /// As [`batch_norm`](Self::batch_norm), for each member of the batch by itself.
    #[track_caller]
    pub fn instance_norm(
        &self,
        running: Option<(&Variable, &Variable)>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        options: NormOptions,
    ) -> Result<Self> {
        let norm = RunningNorm { across_batch: false, running, batches: None, options };
        op("instance_norm", || norm.run(self, weight, bias))
    }

    /// Normalises each of `groups` runs of channels, in each member of `[batch, channels, ..]`.
    /// PyTorch's default `eps` is 1e-5.
    #[track_caller]
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Self> {
        op("group_norm", || {
            let x = &self.in_safe_dtype()?;
            let weight = weight.map(Self::in_safe_dtype).transpose()?;
            let bias = bias.map(Self::in_safe_dtype).transpose()?;
            let [weight, bias] = affine(x, weight.as_ref(), bias.as_ref())?;
            let shape = x.shape();
            let splits = shape[1] > 0 && shape[1].is_multiple_of(groups);
            ensure!(splits, Shape, "the channels of {shape:?} do not split into {groups} group(s)");
            let several = x.numel() != groups;
            ensure!(
                several,
                Shape,
                "each of {groups} group(s) of {shape:?} needs more than one value"
            );
            if x.numel() == 0 {
                return unchanged([x, &weight, &bias]);
            }
            let split = |x: &Tensor| {
                let mut shape = resized(x.shape(), 1, x.shape()[1] / groups);
                shape.insert(1, groups);
                x.reshaped(&shape)
            };
            let axes: Shape = (2..=x.rank()).collect();
            let (y, _) = standardize([&split(x)?, &split(&weight)?, &split(&bias)?], &axes, eps)?;
            y.reshaped(shape)
        })
    }
}

/// A call of batch or instance norm.
pub(crate) struct RunningNorm<'a> {
    pub across_batch: bool,
    pub running: Option<(&'a Variable, &'a Variable)>,
    /// Counts the batches trained on. Without a momentum, each then has an equal share.
    pub batches: Option<&'a Variable>,
    pub options: NormOptions,
}

impl RunningNorm<'_> {
    pub fn run(
        &self,
        x: &Tensor,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let [weight, bias] = affine(x, weight, bias)?;
        let inputs = [x, &weight, &bias];
        let eps = self.options.eps_or_default();
        let running = self.running.map(|(mean, variance)| {
            let mean = per_channel(x, "running mean", &mean.get().detach())?;
            let variance = per_channel(x, "running variance", &variance.get().detach())?;
            Ok::<_, crate::Error>(Moments { mean, variance })
        });
        let training = self.options.training.unwrap_or(!self.across_batch);
        let valid = !self.across_batch || eps > 0.0 || (eps == 0.0 && !training);
        ensure!(valid, Argument, "eps must be positive, or 0 outside training, not {eps}");
        let running = running.transpose()?;
        if !training {
            let Some(moments) = running else {
                bail!(Argument, "outside training there must be running statistics");
            };
            return rescale(inputs, &moments, eps);
        }
        let axes: Shape = self.across_batch.then_some(0).into_iter().chain(2..x.rank()).collect();
        let count = x.count(&axes);
        ensure!(
            count != 1,
            Shape,
            "training needs more than one value per channel, not {:?}",
            x.shape()
        );
        if let Some(batches) = self.batches {
            Variable::update([batches], [], |[batches], []| [batches + 1])?;
        }
        if x.numel() == 0 {
            return unchanged(inputs);
        }
        let (y, moments) = standardize(inputs, &axes, eps)?;
        self.track(&moments, count as f64 / (count - 1) as f64)?;
        Ok(y)
    }

    /// Moves the running statistics towards `moments`, whose variance `correction` unbiases.
    fn track(&self, moments: &Moments, correction: f64) -> Result<()> {
        let Some(running) = self.running else { return Ok(()) };
        let per_channel = |x: &Tensor| {
            if self.across_batch { x.clone() } else { x.averaged(&[0])? }.reshaped(&x.shape()[1..2])
        };
        let mean = per_channel(&moments.mean)?;
        let variance = per_channel(&moments.variance)?;
        match (self.options.momentum, self.batches) {
            (Some(momentum), _) => {
                Variable::update(running.into(), [&mean, &variance], |old, new| {
                    blend(old, [new[0], new[1] * correction], new[0].constant(momentum))
                })
            }
            (None, Some(batches)) => {
                Variable::update(running.into(), [&mean, &variance, &batches.get()], |old, new| {
                    blend(old, [new[0], new[1] * correction], new[0].constant(1) / new[2])
                })
            }
            (None, None) => Ok(()),
        }
    }
}

fn blend<'a>(old: [Expr<'a>; 2], new: [Expr<'a>; 2], share: Expr<'a>) -> [Expr<'a>; 2] {
    [0, 1].map(|i| old[i] * (1 - share) + new[i] * share)
}

/// The weight and the bias, or ones and zeros, shaped to broadcast against `x`.
fn affine(x: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<[Tensor; 2]> {
    x.expect_float()?;
    ensure!(x.rank() >= 2, Shape, "expected [batch, channels, ..], not {:?}", x.shape());
    let shaped = |name, given: Option<&Tensor>, absent: i32| match given {
        Some(given) => per_channel(x, name, given),
        None => per_channel(
            x,
            name,
            &Tensor::filled(&x.shape()[1..2], absent.into(), x.dtype(), x.device())?,
        ),
    };
    Ok([shaped("weight", weight, 1)?, shaped("bias", bias, 0)?])
}

fn per_channel(x: &Tensor, name: &str, given: &Tensor) -> Result<Tensor> {
    x.expect_norm_operand(name, given, &x.shape()[1..2])?;
    given.reshaped(&resized(&Shape::from_elem(1, x.rank()), 1, x.shape()[1]))
}

/// The norm of no elements, which still gives its weight and bias gradients of zero.
fn unchanged(inputs: [&Tensor; 3]) -> Result<Tensor> {
    Tensor::map_as(inputs, inputs[0].dtype(), |[x, weight, bias]| x * weight + bias)
}
