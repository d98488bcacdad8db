//! Losses between real-valued predictions and targets.

use core::f64::consts::TAU;

use super::{Reduction, check_target};
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::options::options;
use crate::{Expr, Result, Tensor};

/// The mean of `(input - target)²`.
#[track_caller]
pub fn mse_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    mse_loss_with(input, target, Reduction::Mean)
}

/// [`mse_loss`], with any reduction.
#[track_caller]
pub fn mse_loss_with(input: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    op("mse_loss", || of_error(input, target, reduction, |error| error * error))
}

/// The mean of `|input - target|`.
#[track_caller]
pub fn l1_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    l1_loss_with(input, target, Reduction::Mean)
}

/// [`l1_loss`], with any reduction.
#[track_caller]
pub fn l1_loss_with(input: &Tensor, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
    op("l1_loss", || of_error(input, target, reduction, |error| error.abs()))
}

options! {
    /// The options of [`huber_loss_with`].
    pub struct HuberOptions {
        /// The error at which the parabola turns to a line.
        delta: f64 = 1.0,
        /// How the losses become a result.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The mean of half the squared error where that is within 1, and of `|error| - 0.5` elsewhere.
#[track_caller]
pub fn huber_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    huber_loss_with(input, target, HuberOptions::default())
}

/// [`huber_loss`], with options.
#[track_caller]
pub fn huber_loss_with(input: &Tensor, target: &Tensor, options: HuberOptions) -> Result<Tensor> {
    let HuberOptions { delta, reduction } = options;
    op("huber_loss", || {
        ensure!(delta > 0.0, Argument, "delta must be positive, not {delta}");
        of_error(input, target, reduction, |error| huber(error, delta))
    })
}

options! {
    /// The options of [`smooth_l1_loss_with`].
    pub struct SmoothL1Options {
        /// The error at which the parabola turns to a line. At 0 the loss is [`l1_loss`].
        beta: f64 = 1.0,
        /// How the losses become a result.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The same as [`huber_loss`], from which it differs only in what its threshold does.
#[track_caller]
pub fn smooth_l1_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    smooth_l1_loss_with(input, target, SmoothL1Options::default())
}

/// [`huber_loss_with`] divided by its threshold `beta`, so that the line has slope 1.
#[track_caller]
pub fn smooth_l1_loss_with(
    input: &Tensor,
    target: &Tensor,
    options: SmoothL1Options,
) -> Result<Tensor> {
    let SmoothL1Options { beta, reduction } = options;
    op("smooth_l1_loss", || {
        ensure!(beta >= 0.0, Argument, "beta must not be negative, but is {beta}");
        of_error(input, target, reduction, |error| {
            if beta > 0.0 { huber(error, beta) / beta } else { error.abs() }
        })
    })
}

fn of_error(
    input: &Tensor,
    target: &Tensor,
    reduction: Reduction,
    f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
) -> Result<Tensor> {
    check_target(input, target)?;
    reduction.over([input, target], |[x, target]| f(x - target))
}

fn huber(error: Expr<'_>, delta: f64) -> Expr<'_> {
    let size = error.abs();
    size.ge(delta).select((size - 0.5 * delta) * delta, error * error * 0.5)
}

options! {
    /// The options of [`poisson_nll_loss_with`].
    pub struct PoissonNllOptions {
        /// Whether the input is the logarithm of the rate, or the rate itself.
        log_input: bool = true,
        /// Adds Stirling's approximation of `ln(target!)`.
        full: bool = false,
        /// What is added to a rate before its logarithm is taken.
        eps: f64 = 1e-8,
        /// How the losses become a result.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The mean negative log-likelihood of counts `target`, given the logarithms of Poisson rates.
#[track_caller]
pub fn poisson_nll_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    poisson_nll_loss_with(input, target, PoissonNllOptions::default())
}

/// [`poisson_nll_loss`], with options.
#[track_caller]
pub fn poisson_nll_loss_with(
    input: &Tensor,
    target: &Tensor,
    options: PoissonNllOptions,
) -> Result<Tensor> {
    let PoissonNllOptions { log_input, full, eps, reduction } = options;
    op("poisson_nll_loss", || {
        check_target(input, target)?;
        reduction.over([input, target], |[x, count]| {
            let loss = if log_input { x.exp() - count * x } else { x - count * (x + eps).log() };
            let stirling = count * count.log() - count + (count * TAU).log() * 0.5;
            if full { loss + count.le(1).select(0, stirling) } else { loss }
        })
    })
}

options! {
    /// The options of [`gaussian_nll_loss_with`].
    pub struct GaussianNllOptions {
        /// Adds the constant `ln(2π) / 2`.
        full: bool = false,
        /// The least variance.
        eps: f64 = 1e-6,
        /// How the losses become a result.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The mean negative log-likelihood of `target` under normal distributions with means `input`.
///
/// The variances `var` have the input's shape, or that with one size 1, or without the last.
/// A negative one is an error.
#[track_caller]
pub fn gaussian_nll_loss(input: &Tensor, target: &Tensor, var: &Tensor) -> Result<Tensor> {
    gaussian_nll_loss_with(input, target, var, GaussianNllOptions::default())
}

/// [`gaussian_nll_loss`], with options.
#[track_caller]
pub fn gaussian_nll_loss_with(
    input: &Tensor,
    target: &Tensor,
    var: &Tensor,
    options: GaussianNllOptions,
) -> Result<Tensor> {
    let GaussianNllOptions { full, eps, reduction } = options;
    op("gaussian_nll_loss", || {
        check_target(input, target)?;
        let shape = input.shape();
        let given = var.shape();
        let lacks_last = shape.split_last().is_some_and(|(_, rest)| rest == given);
        let mut differing = given.iter().zip(shape).filter(|(a, b)| a != b).map(|(&size, _)| size);
        let fits = given.len() == shape.len()
            && matches!([differing.next(), differing.next()], [None | Some(1), None]);
        ensure!(
            fits || lacks_last,
            Shape,
            "variances of {given:?} do not fit an input of {shape:?}"
        );
        var.refuse(Fault::NegativeVariance, |var| var.lt(0))?;
        let var = if lacks_last { var.unsqueeze(-1)? } else { var.clone() };
        reduction.over([input, target, &var, &var.detach()], |[x, target, var, fixed]| {
            // A variance that is raised to `eps` keeps its gradient.
            let raised = var - fixed + eps;
            let var = var.lt(eps).select(raised, var);
            let error = x - target;
            let loss = (var.log() + error * error / var) * 0.5;
            if full { loss + 0.5 * libm::log(TAU) } else { loss }
        })
    })
}

options! {
    /// The options of [`kl_div_with`].
    pub struct KlDivOptions {
        /// Whether the target, like the input, holds logarithms.
        log_target: bool = false,
        /// [`Reduction::BatchMean`] gives the divergence itself.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The mean of `target · (ln target - input)`, where the input holds log-probabilities.
#[track_caller]
pub fn kl_div(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    kl_div_with(input, target, KlDivOptions::default())
}

/// [`kl_div`], with options.
#[track_caller]
pub fn kl_div_with(input: &Tensor, target: &Tensor, options: KlDivOptions) -> Result<Tensor> {
    op("kl_div", || {
        check_target(input, target)?;
        input.expect_float()?;
        target.expect_float()?;
        options.reduction.over([input, target], |[x, target]| {
            if options.log_target {
                target.exp() * (target - x)
            } else {
                target.eq(0).select(0, target * target.log()) - target * x
            }
        })
    })
}
