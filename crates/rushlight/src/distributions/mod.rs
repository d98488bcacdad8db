//! Probability distributions, as `torch.distributions`.
//!
//! ```
//! # use rushlight::prelude::*;
//! use rushlight::distributions::{Distribution, Normal, kl_divergence};
//!
//! let mean = tensor![0.5, -1.0].with_grad()?;
//! let posterior = Normal::new(&mean, 0.1)?;
//! let draws = posterior.rsample([100])?;
//! assert_eq!(draws.shape(), [100, 2]);
//! let loss = draws.square().mean(..)? + kl_divergence(&posterior, &Normal::new(0.0, 1.0)?)?.sum(..)?;
//! assert_eq!(loss.backward()?.of(&mean)?.shape(), [2]);
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! Parameters broadcast together. One that is out of range is an error, and so is a value outside
//! the support. Every sampler is a fixed number of kernels, so it can be compiled.

mod discrete;
mod gamma;
mod independent;
mod location_scale;
mod multivariate_normal;
mod samplers;

pub use discrete::{Bernoulli, Categorical, Poisson};
pub use gamma::{Beta, Dirichlet, Gamma};
pub use independent::Independent;
pub use location_scale::{Laplace, Normal, Uniform};
pub use multivariate_normal::MultivariateNormal;
use rushlight_kernel::Shape;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::fault::Fault;
use crate::ops::{Value, result_type};
use crate::tensor::shape::{broadcast, check_size, sizes};
use crate::{DType, Device, Expr, IntoShape, Result, Tensor, no_grad};

/// A batch of distributions of one family.
pub trait Distribution {
    /// The shape of the batch, whose members are independent.
    fn batch_shape(&self) -> &[usize];

    /// The shape of one draw from one member.
    fn event_shape(&self) -> &[usize] {
        &[]
    }

    /// Draws of `shape`, followed by the batch's and the event's, through which no gradient flows.
    /// For one draw from each member, `shape` is `()`.
    #[track_caller]
    fn sample(&self, shape: impl IntoShape) -> Result<Tensor>
    where
        Self: Sized,
    {
        op("sample", || no_grad(|| self.rsample(shape)))
    }

    /// As [`sample`](Self::sample), but gradients flow through the draws to the parameters. It is
    /// an error for a discrete distribution.
    #[track_caller]
    fn rsample(&self, _shape: impl IntoShape) -> Result<Tensor>
    where
        Self: Sized,
    {
        op("rsample", || {
            bail!(
                Unsupported,
                "no gradient can flow through these draws; take them by `sample`, and \
                 differentiate their `log_prob`"
            )
        })
    }

    /// The logarithm of the density or mass at `value`, which broadcasts against the batch.
    #[track_caller]
    fn log_prob(&self, value: &Tensor) -> Result<Tensor>;

    /// The entropy of each member, in nats. It is an error if that has no closed form.
    #[track_caller]
    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || bail!(Unsupported, "this distribution's entropy has no closed form"))
    }

    /// The mean of each member.
    #[track_caller]
    fn mean(&self) -> Result<Tensor>;

    /// The variance of each member.
    #[track_caller]
    fn variance(&self) -> Result<Tensor>;
}

/// A distribution whose divergence from a `Q` has a closed form; see [`kl_divergence`].
pub trait KlDivergence<Q = Self> {
    /// The divergence of each member from that of `q`.
    fn kl(&self, q: &Q) -> Result<Tensor>;
}

/// `KL(p ‖ q)`, for batches that broadcast together.
#[track_caller]
pub fn kl_divergence<P: KlDivergence<Q>, Q>(p: &P, q: &Q) -> Result<Tensor> {
    op("kl_divergence", || p.kl(q))
}

/// Numbers and tensors as float tensors of one dtype and device, which broadcast together.
fn parameters<const N: usize>(values: [Value; N]) -> Result<[Tensor; N]> {
    let dtype = result_type(&values);
    let dtype = if dtype.is_floating_point() { dtype } else { DType::F32 };
    let device = values.iter().find_map(|value| match value {
        Value::Tensor(tensor) => Some(tensor.device()),
        Value::Scalar(_) => None,
    });
    let device = device.unwrap_or_else(Device::current);
    let convert = |value: &Value| match *value {
        Value::Tensor(tensor) => tensor.cast(dtype)?.in_safe_dtype(),
        Value::Scalar(number) => Tensor::filled(&[], number, dtype, device)?.in_safe_dtype(),
    };
    let tensors = values.iter().map(convert).collect::<Result<alloc::vec::Vec<_>>>()?;
    let tensors = Tensor::broadcast_tensors(&tensors)?;
    Ok(core::array::from_fn(|i| tensors[i].clone()))
}

type Condition = for<'a> fn(Expr<'a>) -> Expr<'a>;

/// A set of numbers, and the words for it.
struct Constraint(&'static str, Condition);

const REAL: Constraint = Constraint("a number, not NaN", |x| !x.isnan());
const POSITIVE: Constraint = Constraint("above 0", |x| x.gt(0));
const NOT_NEGATIVE: Constraint = Constraint("0 or more", |x| x.ge(0));
const UNIT_INTERVAL: Constraint = Constraint("from 0 to 1", |x| x.ge(0) & x.le(1));
const COUNT: Constraint = Constraint("a whole number, 0 or more", |x| x.ge(0) & x.eq(x.floor()));

impl Constraint {
    fn check_parameter(&self, name: &str, parameter: &Tensor) -> Result<()> {
        let message = format_args!("{name} must be {}", self.0);
        parameter.detach().refuse_saying(Fault::BadParameter, message, |x| !self.1(x))
    }

    fn check_value(&self, value: &Tensor) -> Result<()> {
        let message = format_args!("a value lies outside the support: each must be {}", self.0);
        value.detach().refuse_saying(Fault::OutsideSupport, message, |x| !self.1(x))
    }
}

/// The shape of `shape` draws, each of which is shaped `like` a parameter.
fn draws_of(shape: impl IntoShape, like: &[usize]) -> Result<Shape> {
    let mut all = sizes(&shape.signed_sizes())?;
    all.extend_from_slice(like);
    check_size(&all)?;
    Ok(all)
}

/// Checks that `value` holds events of `distribution`, and gives the shape of their densities.
fn check_events(distribution: &dyn Distribution, value: &Tensor) -> Result<Shape> {
    let found = value.shape();
    let event = distribution.event_shape();
    ensure!(found.ends_with(event), Shape, "expected values that end in {event:?}, not {found:?}");
    broadcast(&found[..found.len() - event.len()], distribution.batch_shape())
}

/// One formula on tensors that broadcast together.
fn formula<const N: usize>(
    inputs: [&Tensor; N],
    f: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Result<Tensor> {
    Tensor::map_as(inputs, result_type(&inputs.map(Value::Tensor)), f)
}

/// The gap between 1 and the next number of `dtype`.
fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1.0 / 128.0,
        DType::F16 => 1.0 / 1024.0,
        DType::F64 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    }
}

/// The least positive normal number of `dtype`.
fn tiny(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / 16384.0,
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    }
}
