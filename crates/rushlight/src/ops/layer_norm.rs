//! Layer and RMS normalisation: over the last dimensions, which backends know as rows.

use rushlight_kernel::Shape;
use rushlight_kernel::row::{Formula, Norm};

use super::{FusedOperand, row};
use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::sizes;
use crate::{DType, IntoShape, Result, Tensor};

impl Tensor {
    /// `(x - mean) / sqrt(variance + eps) · weight + bias` over the last dimensions, which must
    /// be `normalized_shape`, as must the weight and bias. PyTorch's default `eps` is 1e-5.
    #[track_caller]
    pub fn layer_norm(
        &self,
        normalized_shape: impl IntoShape,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Self> {
        let norm = Norm { centered: true, eps };
        op("layer_norm", || normalize(self, &normalized_shape.signed_sizes(), weight, bias, norm))
    }

    /// `x / sqrt(mean(x²) + eps) · weight` over the last dimensions, as for
    /// [`layer_norm`](Self::layer_norm). An `eps` of `None` is the machine epsilon of f32, or of
    /// f64 for that dtype.
    #[track_caller]
    pub fn rms_norm(
        &self,
        normalized_shape: impl IntoShape,
        weight: Option<&Tensor>,
        eps: impl Into<Option<f64>>,
    ) -> Result<Self> {
        let least = if self.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let norm = Norm { centered: false, eps: eps.into().unwrap_or(least) };
        op("rms_norm", || normalize(self, &normalized_shape.signed_sizes(), weight, None, norm))
    }

    /// Checks a norm's weight, bias or statistic. Beside a half type, it may be f32.
    pub(super) fn expect_norm_operand(
        &self,
        name: &str,
        given: &Tensor,
        shape: &[usize],
    ) -> Result<()> {
        let own = self.shape();
        let found = given.shape();
        ensure!(
            found == shape,
            Shape,
            "the input {own:?} needs a {name} of {shape:?}, not {found:?}"
        );
        if given.dtype() == self.dtype().widened() { Ok(()) } else { self.expect_same_dtype(given) }
    }
}

fn normalize(
    x: &Tensor,
    shape: &[isize],
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    norm: Norm,
) -> Result<Tensor> {
    x.expect_float()?;
    let x = &x.in_safe_dtype()?;
    let shape = sizes(shape)?;
    let own = x.shape();
    let dtype = x.dtype();
    let fits = !shape.is_empty() && own.ends_with(&shape);
    ensure!(fits, Shape, "cannot normalise {own:?} over last dimensions of {shape:?}");
    let columns = shape.iter().product();
    let vector = |name, given: Option<&Tensor>, absent: i32| match given {
        Some(given) => {
            let given = &given.in_safe_dtype()?;
            x.expect_norm_operand(name, given, &shape)?;
            given.reshaped(&[columns])?.cast(dtype)
        }
        None => Tensor::filled(&[columns], absent.into(), dtype, x.device()),
    };
    let run = |rows: &Tensor| {
        use FusedOperand::{Grad, Input, Output};
        let forward = Formula::Norm(norm);
        let backward = Formula::NormBackward(norm);
        let weight = vector("weight", weight, 1)?;
        let reads = [Grad, Input(0), Input(1), Output(1), Output(2)];
        if norm.centered {
            row::run(forward, &[rows, &weight, &vector("bias", bias, 0)?], (backward, &reads))
        } else {
            row::run(forward, &[rows, &weight], (backward, &reads[..4]))
        }
    };
    if shape.len() == 1 {
        return run(x);
    }
    let rows: Shape = own[..own.len() - shape.len()].iter().copied().chain([columns]).collect();
    run(&x.reshaped(&rows)?)?.reshaped(own)
}
