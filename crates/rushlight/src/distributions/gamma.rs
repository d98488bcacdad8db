//! The gamma distribution, and the two that are its draws as shares of their sum.

use super::samplers::log_gamma_draws;
use super::{Distribution, KlDivergence, NOT_NEGATIVE, POSITIVE, UNIT_INTERVAL};
use super::{check_events, draws_of, epsilon, formula, parameters, tiny};
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::ops::special::xlogy;
use crate::ops::{Operand, Value};
use crate::{IntoShape, Keep, Result, Tensor};

/// The gamma distribution. A concentration of 1 makes it the exponential.
#[derive(Clone, Debug)]
#[doc(alias = "Exponential", alias = "Chi2")]
pub struct Gamma {
    concentration: Tensor,
    rate: Tensor,
}

impl Gamma {
    /// From the shape parameter, and the inverse of the scale.
    #[track_caller]
    pub fn new(concentration: impl Operand, rate: impl Operand) -> Result<Self> {
        op("Gamma::new", || {
            let [concentration, rate] = parameters([concentration.value(), rate.value()])?;
            POSITIVE.check_parameter("concentration", &concentration)?;
            POSITIVE.check_parameter("rate", &rate)?;
            Ok(Self { concentration, rate })
        })
    }
}

impl Distribution for Gamma {
    fn batch_shape(&self) -> &[usize] {
        self.rate.shape()
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || {
            let shape = draws_of(shape, self.batch_shape())?;
            let dtype = self.rate.dtype();
            let inputs = [&log_gamma_draws(&self.concentration, &shape)?, &self.rate];
            // A draw of 0 would have no finite density.
            Tensor::map_as(inputs, dtype, |[log, rate]| (log.exp() / rate).maximum(tiny(dtype)))
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            NOT_NEGATIVE.check_value(value)?;
            let inputs = [value, &self.concentration, &self.rate, &self.concentration.lgamma()];
            formula(inputs, |[x, a, rate, lgamma]| {
                a * rate.log() + xlogy(a - 1, x) - rate * x - lgamma
            })
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || {
            let a = &self.concentration;
            formula([a, &self.rate, &a.lgamma(), &a.digamma()], |[a, rate, lgamma, digamma]| {
                a - rate.log() + lgamma + (1 - a) * digamma
            })
        })
    }

    fn mean(&self) -> Result<Tensor> {
        op("mean", || self.concentration.try_div(&self.rate))
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || self.mean()?.try_div(&self.rate))
    }
}

impl KlDivergence for Gamma {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        let a = &self.concentration;
        let b = &q.concentration;
        let inputs = [a, b, &self.rate, &q.rate, &b.lgamma().try_sub(a.lgamma())?, &a.digamma()];
        formula(inputs, |[a, b, p_rate, q_rate, lgammas, digamma]| {
            b * (p_rate / q_rate).log() + lgammas + (a - b) * digamma + (q_rate / p_rate - 1) * a
        })
    }
}

/// Dirichlet's distribution, over vectors of shares that add up to 1.
#[derive(Clone, Debug)]
pub struct Dirichlet {
    concentration: Tensor,
}

impl Dirichlet {
    /// From a concentration for each share, along the last dimension.
    #[track_caller]
    pub fn new(concentration: &Tensor) -> Result<Self> {
        op("Dirichlet::new", || {
            let [concentration] = parameters([Value::Tensor(concentration)])?;
            let shape = concentration.shape();
            let fits = shape.last().is_some_and(|&shares| shares > 0);
            ensure!(fits, Shape, "expected a last dimension of concentrations, not {shape:?}");
            POSITIVE.check_parameter("concentration", &concentration)?;
            Ok(Self { concentration })
        })
    }

    /// The logarithm of the multivariate beta function.
    fn log_normalizer(&self) -> Result<Tensor> {
        self.concentration.lgamma().sum(-1)?.try_sub(self.concentration.sum(-1)?.lgamma())
    }

    /// The mean of the logarithm of each share.
    fn mean_log(&self) -> Result<Tensor> {
        self.concentration.digamma().try_sub(self.concentration.sum(Keep(-1))?.digamma())
    }

    fn density(&self, value: &Tensor) -> Result<Tensor> {
        let terms = formula([value, &self.concentration], |[x, a]| xlogy(a - 1, x))?;
        terms.sum(-1)?.try_sub(self.log_normalizer()?)
    }
}

impl Distribution for Dirichlet {
    fn batch_shape(&self) -> &[usize] {
        &self.concentration.shape()[..self.concentration.rank() - 1]
    }

    fn event_shape(&self) -> &[usize] {
        &self.concentration.shape()[self.concentration.rank() - 1..]
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || {
            let shape = draws_of(shape, self.concentration.shape())?;
            let dtype = self.concentration.dtype();
            // As logarithms, draws of small concentrations keep their ratios where they underflow.
            let shares = log_gamma_draws(&self.concentration, &shape)?.softmax(-1)?;
            let below_one = 1.0 - epsilon(dtype) / 2.0;
            Tensor::map_as([&shares], dtype, |[x]| x.maximum(tiny(dtype)).minimum(below_one))
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        /// How far from 1 shares may add up, if their dtype does not round by more.
        const SLACK: f64 = 1e-5;
        op("log_prob", || {
            check_events(self, value)?;
            NOT_NEGATIVE.check_value(value)?;
            let slack = SLACK.max(2.0 * epsilon(value.dtype()));
            let message = format_args!("a value lies outside the support: shares must add up to 1");
            let total = value.detach().sum(-1)?;
            total.refuse_saying(Fault::OutsideSupport, message, |sum| (sum - 1).abs().gt(slack))?;
            self.density(value)
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || {
            let terms = formula([&self.concentration, &self.mean_log()?], |[a, log]| (a - 1) * log);
            self.log_normalizer()?.try_sub(terms?.sum(-1)?)
        })
    }

    fn mean(&self) -> Result<Tensor> {
        op("mean", || self.concentration.try_div(self.concentration.sum(Keep(-1))?))
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || {
            formula([&self.concentration, &self.concentration.sum(Keep(-1))?], |[a, total]| {
                a * (total - a) / (total * total * (total + 1))
            })
        })
    }
}

impl KlDivergence for Dirichlet {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        let own = self.event_shape();
        let other = q.event_shape();
        ensure!(own == other, Shape, "cannot compare events of {own:?} and {other:?}");
        let inputs = [&self.concentration, &q.concentration, &self.mean_log()?];
        let terms = formula(inputs, |[a, b, log]| (a - b) * log)?;
        q.log_normalizer()?.try_sub(self.log_normalizer()?)?.try_add(terms.sum(-1)?)
    }
}

/// The beta distribution: the first of two shares that follow a [`Dirichlet`].
#[derive(Clone, Debug)]
pub struct Beta(Dirichlet);

impl Beta {
    /// From α, which draws values towards 1, and β, which draws them towards 0.
    #[track_caller]
    pub fn new(concentration1: impl Operand, concentration0: impl Operand) -> Result<Self> {
        op("Beta::new", || {
            let pair = parameters([concentration1.value(), concentration0.value()])?;
            Dirichlet::new(&Tensor::stack(&pair, -1)?).map(Self)
        })
    }
}

impl Distribution for Beta {
    fn batch_shape(&self) -> &[usize] {
        self.0.batch_shape()
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || self.0.rsample(shape)?.select(-1, 0))
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            UNIT_INTERVAL.check_value(value)?;
            self.0.density(&Tensor::stack(&[value, &value.rsub(1)?], -1)?)
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        self.0.entropy()
    }

    fn mean(&self) -> Result<Tensor> {
        op("mean", || self.0.mean()?.select(-1, 0))
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || self.0.variance()?.select(-1, 0))
    }
}

impl KlDivergence for Beta {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        self.0.kl(&q.0)
    }
}
