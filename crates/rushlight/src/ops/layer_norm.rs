//! Layer and RMS normalisation: over the last dimensions, which backends know as rows.

use rushlight_kernel::named::Norm;
use rushlight_kernel::{Named, Op, Spec};
use smallvec::smallvec;

use super::statistics::centered;
use super::{Backward, Fused, Slot};
use crate::context::op;
use crate::dispatch::Kernel;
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
        let (own, found) = (self.shape(), given.shape());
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
    let (shape, own, dtype) = (sizes(shape)?, x.shape(), x.dtype());
    let fits = !shape.is_empty() && own.ends_with(&shape);
    ensure!(fits, Shape, "cannot normalise {own:?} over last dimensions of {shape:?}");
    let (count, columns) =
        (own[..own.len() - shape.len()].iter().product(), shape.iter().product());
    let row = |name, given: Option<&Tensor>, absent: i32| match given {
        Some(given) => {
            let given = &given.in_safe_dtype()?;
            x.expect_norm_operand(name, given, &shape)?;
            given.reshaped(&[columns])?.cast(dtype)
        }
        None => Tensor::filled(&[columns], absent.into(), dtype, x.device()),
    };
    let (rows, weight, bias) =
        (x.reshaped(&[count, columns])?, row("weight", weight, 1)?, row("bias", bias, 0)?);

    let inputs = [&rows, &weight, &bias];
    let (matrix, vector) =
        (Spec::contiguous(dtype, rows.shape()), Spec::contiguous(dtype, &[columns]));
    let statistic = Spec::contiguous(dtype.widened(), &[count]);
    let outputs = [matrix.clone(), statistic.clone(), statistic];
    let fused = Fused {
        forward: Kernel::new(Op::Named(Named::Norm(norm)), &inputs, outputs),
        backward: smallvec![Backward {
            op: Op::Named(Named::NormBackward(norm)),
            reads: smallvec![
                Slot::Grad,
                Slot::Input(0),
                Slot::Input(1),
                Slot::Output(1),
                Slot::Output(2)
            ],
            gives: smallvec![(0, matrix), (1, vector.clone()), (2, vector)],
        }],
    };
    fused.run(move |inputs| definition(inputs, &[1], norm))?.reshaped(own)
}

/// Any norm over `axes`, from an input and a weight and bias that broadcast to it.
pub(super) fn definition(inputs: &[Tensor], axes: &[usize], norm: Norm) -> Result<Tensor> {
    let dtype = inputs[0].dtype();
    let x = inputs[0].cast(dtype.widened())?;
    let x = if norm.centered { centered(&x, axes)? } else { x };
    let rstd = x.square().averaged(axes)?.map(|variance| 1.0 / (variance + norm.eps).sqrt());
    Tensor::map_as([&x, &rstd, &inputs[1], &inputs[2]], dtype, |[x, rstd, weight, bias]| {
        x * rstd * weight + bias
    })
}
