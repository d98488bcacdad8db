//! Distributions over whole numbers.

use super::samplers::poisson_draws;
use super::{COUNT, Constraint, Distribution, KlDivergence, NOT_NEGATIVE, REAL, UNIT_INTERVAL};
use super::{check_events, draws_of, epsilon, formula, parameters};
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::ops::special::xlogy;
use crate::ops::{Operand, Value, softplus};
use crate::{DType, Expr, IntoShape, Keep, Result, Tensor, no_grad};

/// `weight · x`, and 0 for a weight of 0 even if `x` is not finite.
fn weighted<'a>(weight: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    (weight.eq(0) & !x.abs().lt(f64::INFINITY)).select(0, weight * x)
}

/// `log(p)`, with a gradient of 0 and not NaN at 0.
fn log_or_impossible(p: Expr<'_>) -> Expr<'_> {
    p.eq(0).select(f64::NEG_INFINITY, p.log())
}

/// A draw of 1 or 0.
#[derive(Clone, Debug)]
pub struct Bernoulli {
    probs: Tensor,
    logits: Tensor,
    /// Whether `logits` are those of probabilities that were kept off 0 and 1, as in PyTorch.
    is_clamped: bool,
}

impl Bernoulli {
    /// From the probability of 1.
    #[track_caller]
    pub fn from_probs(probs: impl Operand) -> Result<Self> {
        op("Bernoulli::from_probs", || {
            let [probs] = parameters([probs.value()])?;
            UNIT_INTERVAL.check_parameter("probs", &probs)?;
            Ok(Self { logits: probs.logit_with(epsilon(probs.dtype())), probs, is_clamped: true })
        })
    }

    /// From the logarithm of the odds of 1.
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Result<Self> {
        op("Bernoulli::from_logits", || {
            let [logits] = parameters([logits.value()])?;
            REAL.check_parameter("logits", &logits)?;
            Ok(Self { probs: logits.sigmoid(), logits, is_clamped: false })
        })
    }

    /// The probability of 1.
    pub fn probs(&self) -> &Tensor {
        &self.probs
    }

    /// The logarithm of its odds.
    pub fn logits(&self) -> &Tensor {
        &self.logits
    }

    /// The probabilities of 1 and of 0, and their logarithms without any clamping.
    fn outcomes(&self) -> Result<[Tensor; 4]> {
        if self.is_clamped {
            return Tensor::zip_map([&self.probs], |[p]| {
                [p, 1 - p, log_or_impossible(p), log_or_impossible(1 - p)]
            });
        }
        Tensor::zip_map([&self.logits], |[x]| {
            [x.sigmoid(), (-x).sigmoid(), -softplus(-x), -softplus(x)]
        })
    }

    /// Minus the mean log-probability of draws that are 1 with probability `p`.
    fn cross_entropy(&self, p: &Tensor) -> Result<Tensor> {
        formula([p, &self.logits], |[p, x]| {
            weighted(p, softplus(-x)) + weighted(1 - p, softplus(x))
        })
    }
}

impl Distribution for Bernoulli {
    fn batch_shape(&self) -> &[usize] {
        self.probs.shape()
    }

    fn sample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("sample", || self.probs.expanded(&draws_of(shape, self.batch_shape())?)?.bernoulli())
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        const BINARY: Constraint = Constraint("0 or 1", |x| x.eq(0) | x.eq(1));
        op("log_prob", || {
            BINARY.check_value(value)?;
            Ok(self.cross_entropy(value)?.neg())
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || self.cross_entropy(&self.probs))
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.probs.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || formula([&self.probs], |[p]| p * (1 - p)))
    }
}

impl KlDivergence for Bernoulli {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        let [one, zero, p_log_one, p_log_zero] = self.outcomes()?;
        let [_, _, q_log_one, q_log_zero] = q.outcomes()?;
        kl_terms(&one, &p_log_one, &q_log_one)?.try_add(kl_terms(&zero, &p_log_zero, &q_log_zero)?)
    }
}

fn kl_terms(p: &Tensor, log_p: &Tensor, log_q: &Tensor) -> Result<Tensor> {
    formula([p, log_p, log_q], |[p, log_p, log_q]| weighted(p, log_p - log_q))
}

/// A draw of one position of the last dimension, as an i64.
#[derive(Clone, Debug)]
pub struct Categorical {
    probs: Tensor,
    logits: Tensor,
    /// As for [`Bernoulli`].
    is_clamped: bool,
}

impl Categorical {
    /// From weights, which are divided by their sum.
    #[track_caller]
    pub fn from_probs(probs: &Tensor) -> Result<Self> {
        op("Categorical::from_probs", || {
            let weights = classes(probs)?;
            NOT_NEGATIVE.check_parameter("probs", &weights)?;
            let probs = weights.try_div(weights.sum(Keep(-1))?)?;
            REAL.check_parameter("probs, over their sum,", &probs)?;
            let least = epsilon(probs.dtype());
            let logits = probs.map(|p| p.lt(least).select(libm::log(least), p.log()));
            Ok(Self { probs, logits, is_clamped: true })
        })
    }

    /// From the logarithms of weights. Minus infinity rules a position out.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Result<Self> {
        op("Categorical::from_logits", || {
            let logits = classes(logits)?.log_softmax(-1)?;
            REAL.check_parameter("the softmax of logits", &logits)?;
            Ok(Self { probs: logits.exp(), logits, is_clamped: false })
        })
    }

    /// The probability of each position.
    pub fn probs(&self) -> &Tensor {
        &self.probs
    }

    /// Their logarithms.
    pub fn logits(&self) -> &Tensor {
        &self.logits
    }

    fn count(&self) -> usize {
        self.probs.shape()[self.probs.rank() - 1]
    }

    fn exact_logits(&self) -> Tensor {
        if self.is_clamped { self.probs.map(log_or_impossible) } else { self.logits.clone() }
    }

    /// Positions are only names, so as in PyTorch their moments are NaN.
    fn no_moment(&self) -> Result<Tensor> {
        Tensor::filled(self.batch_shape(), f64::NAN.into(), self.probs.dtype(), self.probs.device())
    }
}

fn classes(parameter: &Tensor) -> Result<Tensor> {
    let shape = parameter.shape();
    let fits = shape.last().is_some_and(|&classes| classes > 0);
    ensure!(fits, Shape, "expected a last dimension of classes, not {shape:?}");
    parameters([Value::Tensor(parameter)]).map(|[parameter]| parameter)
}

impl Distribution for Categorical {
    fn batch_shape(&self) -> &[usize] {
        &self.probs.shape()[..self.probs.rank() - 1]
    }

    fn sample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("sample", || {
            let shape = draws_of(shape, self.batch_shape())?;
            if shape.contains(&0) {
                return Tensor::filled(&shape, 0.into(), DType::I64, self.probs.device());
            }
            let rows = no_grad(|| self.probs.reshape((-1, self.count())))?;
            let each = shape.iter().product::<usize>() / rows.shape()[0];
            // One draw is a single pass, where several share the running sums that they search.
            let draws = match each {
                1 => rows.multinomial(1)?,
                _ => rows.multinomial_with_replacement(each)?,
            };
            draws.t()?.reshaped(&shape)
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            let shape = check_events(self, value)?;
            let count = self.count();
            let message = format_args!("a value lies outside the support: 0 to {}", count - 1);
            value.refuse_saying(Fault::OutsideSupport, message, |x| !(COUNT.1(x) & x.lt(count)))?;
            // Indexing the flat table spares its gradient a copy for each draw.
            let members = self.batch_shape();
            let member = Tensor::positions(members.iter().product(), self.logits.device())?;
            let index =
                Tensor::map_as([value, &member.reshaped(members)?], DType::I64, |[x, at]| {
                    at * count + x.cast(DType::I64)
                })?;
            self.logits.flatten(0, -1)?.gathered(0, &index.flatten(0, -1)?)?.reshaped(&shape)
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || {
            formula([&self.probs, &self.logits], |[p, log]| -weighted(p, log))?.sum(-1)
        })
    }

    fn mean(&self) -> Result<Tensor> {
        self.no_moment()
    }

    fn variance(&self) -> Result<Tensor> {
        self.no_moment()
    }
}

impl KlDivergence for Categorical {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        let own = self.count();
        let other = q.count();
        ensure!(own == other, Shape, "cannot compare {own} classes with {other}");
        kl_terms(&self.probs, &self.exact_logits(), &q.exact_logits())?.sum(-1)
    }
}

/// Poisson's distribution. Its counts are floats of the rate's dtype.
#[derive(Clone, Debug)]
pub struct Poisson {
    rate: Tensor,
}

impl Poisson {
    /// From the mean count.
    #[track_caller]
    pub fn new(rate: impl Operand) -> Result<Self> {
        op("Poisson::new", || {
            let [rate] = parameters([rate.value()])?;
            NOT_NEGATIVE.check_parameter("rate", &rate)?;
            Ok(Self { rate })
        })
    }
}

impl Distribution for Poisson {
    fn batch_shape(&self) -> &[usize] {
        self.rate.shape()
    }

    fn sample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("sample", || poisson_draws(&self.rate, &draws_of(shape, self.batch_shape())?))
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            COUNT.check_value(value)?;
            let is_float = value.dtype().is_floating_point();
            let count = if is_float { value.clone() } else { value.cast(self.rate.dtype())? };
            formula([&count, &self.rate, &count.try_add(1)?.lgamma()], |[count, rate, lgamma]| {
                xlogy(count, rate) - rate - lgamma
            })
        })
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.rate.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        Ok(self.rate.clone())
    }
}

impl KlDivergence for Poisson {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        formula([&self.rate, &q.rate], |[p, q]| weighted(p, (p / q).log()) - (p - q))
    }
}
