//! The normal distribution over vectors. All its formulas go through the covariance's Cholesky factor.

use rushlight_kernel::Shape;

use super::{Distribution, KlDivergence, POSITIVE, REAL, check_events, draws_of, epsilon};
use crate::context::op;
use crate::error::ensure;
use crate::fault::Fault;
use crate::ops::special::gamma::HALF_LOG_TAU;
use crate::tensor::shape::broadcast;
use crate::{IntoShape, Result, Tensor, TriangularOptions, autocast};

/// The normal distribution over vectors, with a full covariance.
#[derive(Clone, Debug)]
pub struct MultivariateNormal {
    /// With the whole batch.
    loc: Tensor,
    /// With only its own batch, so that members which share a factor share the work on it.
    scale_tril: Tensor,
}

impl MultivariateNormal {
    /// From the mean, and a covariance matrix that is symmetric and positive definite.
    #[track_caller]
    pub fn new(loc: &Tensor, covariance_matrix: &Tensor) -> Result<Self> {
        op("MultivariateNormal::new", || {
            let scale_tril = covariance_matrix.cholesky()?;
            check_symmetric(&covariance_matrix.detach())?;
            Self::of(loc, scale_tril)
        })
    }

    /// From the mean, and the covariance's [`cholesky`](Tensor::cholesky) factor: a lower triangular
    /// matrix with a positive diagonal.
    #[track_caller]
    pub fn from_scale_tril(loc: &Tensor, scale_tril: &Tensor) -> Result<Self> {
        op("MultivariateNormal::from_scale_tril", || {
            let made = Self::of(loc, scale_tril.clone())?;
            let message = format_args!("scale_tril must be lower triangular");
            scale_tril
                .detach()
                .triu(1)?
                .refuse_saying(Fault::BadParameter, message, |x| x.ne(0))?;
            POSITIVE.check_parameter("the diagonal of scale_tril", &made.diagonal()?)?;
            Ok(made)
        })
    }

    fn of(loc: &Tensor, scale_tril: Tensor) -> Result<Self> {
        loc.expect_float()?;
        loc.expect_same_dtype(&scale_tril)?;
        let vectors = loc.shape();
        let matrices = scale_tril.shape();
        let fits = matches!(*vectors, [.., len] if matrices.ends_with(&[len, len]));
        ensure!(fits, Shape, "means of {vectors:?} do not go with matrices of {matrices:?}");
        REAL.check_parameter("loc", loc)?;
        let shape = broadcast(vectors, &matrices[..matrices.len() - 1])?;
        Ok(Self { loc: loc.expanded(&shape)?, scale_tril })
    }

    /// The covariance's Cholesky factor.
    pub fn scale_tril(&self) -> &Tensor {
        &self.scale_tril
    }

    fn size(&self) -> f64 {
        self.event_shape()[0] as f64
    }

    fn diagonal(&self) -> Result<Tensor> {
        self.scale_tril.diagonal(0, -2, -1)
    }

    fn half_log_det(&self) -> Result<Tensor> {
        self.diagonal()?.log().sum(-1)
    }

    /// The sum of the squared Mahalanobis lengths of each matrix's `columns`.
    fn squared_lengths(&self, columns: &Tensor) -> Result<Tensor> {
        let factor = self.scale_tril.cast(columns.dtype())?;
        factor.solve_triangular(columns, TriangularOptions::default())?.square().sum([-2, -1])
    }
}

/// Only one triangle is factored, so a matrix that is no covariance would pass unnoticed. A product
/// such as `a · b · aᵀ` is symmetric only to within its rounding, which is relative to the diagonal.
fn check_symmetric(matrices: &Tensor) -> Result<()> {
    let variances = matrices.diagonal(0, -2, -1)?;
    let inputs = [matrices, &matrices.mt()?, &variances.unsqueeze(-1)?, &variances.unsqueeze(-2)?];
    let gaps = Tensor::map_as(inputs, matrices.dtype().widened(), |[x, mirror, row, column]| {
        (x - mirror).abs() / (row.sqrt() * column.sqrt())
    })?;
    // Half of the digits must agree.
    let most = libm::sqrt(epsilon(matrices.dtype()).max(f32::EPSILON.into()));
    let message = format_args!("covariance_matrix must be symmetric");
    gaps.refuse_saying(Fault::BadParameter, message, |gap| !gap.le(most))
}

impl Distribution for MultivariateNormal {
    fn batch_shape(&self) -> &[usize] {
        &self.loc.shape()[..self.loc.rank() - 1]
    }

    fn event_shape(&self) -> &[usize] {
        &self.loc.shape()[self.loc.rank() - 1..]
    }

    fn rsample(&self, shape: impl IntoShape) -> Result<Tensor> {
        op("rsample", || {
            let loc = &self.loc;
            let shape = draws_of(shape, self.loc.shape())?;
            // Each member's draws are the columns of one matrix.
            let count = shape[..shape.len() - loc.rank()].iter().product();
            let columns: Shape = loc.shape().iter().copied().chain([count]).collect();
            let noise =
                Tensor::filled(&columns, 0.into(), loc.dtype(), loc.device())?.randn_like()?;
            let spread = autocast(None, || self.scale_tril.matmul(&noise))?;
            spread.movedim(-1, 0)?.reshaped(&shape)?.try_add(loc)
        })
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        op("log_prob", || {
            check_events(self, value)?;
            REAL.check_value(value)?;
            let squares = self.squared_lengths(&value.try_sub(&self.loc)?.unsqueeze(-1)?)?;
            squares
                .try_mul(-0.5)?
                .try_sub(self.half_log_det()?)?
                .try_sub(self.size() * HALF_LOG_TAU)
        })
    }

    fn entropy(&self) -> Result<Tensor> {
        op("entropy", || {
            let entropies = self.half_log_det()?.try_add(self.size() * (HALF_LOG_TAU + 0.5))?;
            entropies.expanded(self.batch_shape())
        })
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.loc.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        op("variance", || self.scale_tril.square().sum(-1)?.expanded(self.loc.shape()))
    }
}

impl KlDivergence for MultivariateNormal {
    fn kl(&self, q: &Self) -> Result<Tensor> {
        let own = self.event_shape();
        let other = q.event_shape();
        ensure!(own == other, Shape, "cannot compare events of {own:?} and {other:?}");
        let trace = q.squared_lengths(&self.scale_tril)?;
        let gap = q.squared_lengths(&self.loc.try_sub(&q.loc)?.unsqueeze(-1)?)?;
        let halves = trace.try_add(gap)?.try_sub(self.size())?.try_mul(0.5)?;
        halves.try_add(q.half_log_det()?.try_sub(self.half_log_det()?)?)
    }
}
