//! The families whose draws are those of one member, shifted and scaled.

use super::{Distribution, KlDivergence, POSITIVE, REAL, draws_of, epsilon, formula, parameters};
use crate::context::op;
use crate::fault::Fault;
use crate::ops::Operand;
use crate::ops::special::gamma::HALF_LOG_TAU;
use crate::{IntoShape, Result, Tensor};

/// Noise for `shape` draws of parameters that are `like` this one, in their widened dtype.
fn noise(
    draw: fn(&Tensor) -> Result<Tensor>,
    shape: impl IntoShape,
    like: &Tensor,
) -> Result<Tensor> {
    let shape = draws_of(shape, like.shape())?;
    draw(&Tensor::filled(&shape, 0.into(), like.dtype().widened(), like.device())?)
}

fn location_and_scale(loc: impl Operand, scale: impl Operand) -> Result<[Tensor; 2]> {
    let [loc, scale] = parameters([loc.value(), scale.value()])?;
    REAL.check_parameter("loc", &loc)?;
    POSITIVE.check_parameter("scale", &scale)?;
    Ok([loc, scale])
}

/// The normal distribution.
#[derive(Clone, Debug)]
pub struct Normal {
    loc: Tensor,
    scale: Tensor,
}

impl Normal {
    /// From the mean and the standard deviation.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Result<Self> {
        op("Normal::new", || location_and_scale(loc, scale).map(|[loc, scale]| Self { loc, scale }))
    }
}

impl Distribution for Normal {
    fn batch_shape(&self) -> &[usize] {
        self.loc.shape()
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || {
            let inputs = [&noise(Tensor::randn_like, shape, &self.loc)?, &self.loc, &self.scale];
            Tensor::map_as(inputs, self.loc.dtype(), |[noise, loc, scale]| loc + noise * scale)
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            REAL.check_value(value)?;
            formula([value, &self.loc, &self.scale], |[x, loc, scale]| {
                let z = (x - loc) / scale;
                z * z * -0.5 - scale.log() - HALF_LOG_TAU
            })
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || formula([&self.scale], |[scale]| scale.log() + (HALF_LOG_TAU + 0.5)))
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.loc.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || self.scale.try_mul(&self.scale))
    }
}

impl KlDivergence for Normal {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        formula([&self.loc, &self.scale, &q.loc, &q.scale], |[p_loc, p_scale, q_loc, q_scale]| {
            let ratio = p_scale / q_scale;
            let gap = (p_loc - q_loc) / q_scale;
            (ratio * ratio + gap * gap - 1) * 0.5 - ratio.log()
        })
    }
}

/// Laplace's distribution, the double exponential.
#[derive(Clone, Debug)]
pub struct Laplace {
    loc: Tensor,
    scale: Tensor,
}

impl Laplace {
    /// From the mean, and the mean distance from it.
    #[track_caller]
    pub fn new(loc: impl Operand, scale: impl Operand) -> Result<Self> {
        op("Laplace::new", || {
            location_and_scale(loc, scale).map(|[loc, scale]| Self { loc, scale })
        })
    }
}

impl Distribution for Laplace {
    fn batch_shape(&self) -> &[usize] {
        self.loc.shape()
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || {
            let inputs = [&noise(Tensor::rand_like, shape, &self.loc)?, &self.loc, &self.scale];
            Tensor::map_as(inputs, self.loc.dtype(), |[chance, loc, scale]| {
                // Half a step keeps it off -1, and makes it symmetric.
                let signed = chance * 2 - 1 + epsilon(chance.dtype()) / 2.0;
                loc - scale * signed.sign() * (-signed.abs()).log1p()
            })
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            REAL.check_value(value)?;
            formula([value, &self.loc, &self.scale], |[x, loc, scale]| {
                -(scale * 2).log() - (x - loc).abs() / scale
            })
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || formula([&self.scale], |[scale]| (scale * 2).log() + 1))
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.loc.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || formula([&self.scale], |[scale]| scale * scale * 2))
    }
}

impl KlDivergence for Laplace {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        formula([&self.loc, &self.scale, &q.loc, &q.scale], |[p_loc, p_scale, q_loc, q_scale]| {
            let ratio = p_scale / q_scale;
            let gap = (p_loc - q_loc).abs();
            gap / q_scale + ratio * (-gap / p_scale).exp() - ratio.log() - 1
        })
    }
}

/// The uniform distribution.
#[derive(Clone, Debug)]
pub struct Uniform {
    low: Tensor,
    high: Tensor,
}

impl Uniform {
    /// Over `[low, high)`.
    #[track_caller]
    pub fn new(low: impl Operand, high: impl Operand) -> Result<Self> {
        op("Uniform::new", || {
            let [low, high] = parameters([low.value(), high.value()])?;
            POSITIVE.check_parameter("high - low", &high.try_sub(&low)?)?;
            Ok(Self { low, high })
        })
    }
}

impl Distribution for Uniform {
    fn batch_shape(&self) -> &[usize] {
        self.low.shape()
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || {
            let dtype = self.low.dtype();
            let inputs = [&noise(Tensor::rand_like, shape, &self.low)?, &self.low, &self.high];
            Tensor::map_as(inputs, dtype, |[chance, low, high]| {
                let x = low + chance * (high - low);
                // Rounding may reach `high`, where the density is 0.
                x.cast(dtype).lt(high).select(x, low)
            })
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            let inside = value.ge(&self.low)?.logical_and(&value.le(&self.high)?)?;
            inside.refuse(Fault::OutsideSupport, |inside| !inside)?;
            formula([value, &self.low, &self.high], |[x, low, high]| {
                x.lt(high).select(-(high - low).log(), f64::NEG_INFINITY)
            })
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || formula([&self.low, &self.high], |[low, high]| (high - low).log()))
    }

    fn mean(&self) -> Result<Tensor> {
        op("mean", || formula([&self.low, &self.high], |[low, high]| (low + high) * 0.5))
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || {
            formula([&self.low, &self.high], |[low, high]| (high - low) * (high - low) / 12)
        })
    }
}

impl KlDivergence for Uniform {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        formula([&self.low, &self.high, &q.low, &q.high], |[p_low, p_high, q_low, q_high]| {
            let is_covered = q_low.le(p_low) & q_high.ge(p_high);
            is_covered.select(((q_high - q_low) / (p_high - p_low)).log(), f64::INFINITY)
        })
    }
}
