//! Rounding to a grid of integers and back, with a gradient that passes straight through.

use rushlight_kernel::Shape;

use crate::autograd::parts;
use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::resized;
use crate::{DType, Expr, Result, Tensor};

impl Tensor {
    /// The nearest `(q - zero_point) · scale` for a whole `q` from `quant_min` to `quant_max`, as
    /// `torch.fake_quantize_per_tensor_affine`. The gradient is 1, or 0 where `q` was clamped.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let x = tensor![-3.0, 0.3, 0.4].fake_quantize_per_tensor_affine(0.25, 4, 0, 255)?;
    /// assert_eq!(x.to_vec::<f32>()?, [-1.0, 0.25, 0.5]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn fake_quantize_per_tensor_affine(
        &self,
        scale: f64,
        zero_point: i32,
        quant_min: i32,
        quant_max: i32,
    ) -> Result<Self> {
        op("fake_quantize_per_tensor_affine", || {
            ensure!(scale > 0.0, Argument, "the scale must be positive, not {scale}");
            ensure!(
                (quant_min..=quant_max).contains(&zero_point),
                Argument,
                "the zero point {zero_point} must lie from {quant_min} to {quant_max}"
            );
            let number = |x: f64| Self::filled(&[], x.into(), DType::F32, self.device());
            let limits = [quant_min.into(), quant_max.into()];
            self.fake_quantized(&number(scale)?, &number(zero_point.into())?, limits)
        })
    }

    /// As [`fake_quantize_per_tensor_affine`](Self::fake_quantize_per_tensor_affine), with a scale
    /// and a zero point for each position along `axis`. Those get no gradient.
    #[track_caller]
    pub fn fake_quantize_per_channel_affine(
        &self,
        scale: &Tensor,
        zero_point: &Tensor,
        axis: isize,
        quant_min: i32,
        quant_max: i32,
    ) -> Result<Self> {
        op("fake_quantize_per_channel_affine", || {
            ensure!(quant_min <= quant_max, Argument, "{quant_min} is greater than {quant_max}");
            let axis = self.axis(axis)?;
            let channels = self.size(axis as isize)?;
            let along = |given: &Tensor| {
                let found = given.shape();
                ensure!(
                    found == [channels],
                    Shape,
                    "expected [{channels}] for axis {axis}, not {found:?}"
                );
                let shape = resized(&Shape::from_elem(1, self.rank()), axis, channels);
                given.detach().cast(DType::F32)?.reshaped(&shape)
            };
            let limits = [quant_min.into(), quant_max.into()];
            self.fake_quantized(&along(scale)?, &along(zero_point)?, limits)
        })
    }

    /// For f32 scales and zero points that broadcast against this tensor.
    pub(crate) fn fake_quantized(
        &self,
        scale: &Tensor,
        zero: &Tensor,
        [low, high]: [i64; 2],
    ) -> Result<Self> {
        self.expect_float()?;
        let x = self.detach();
        let dtype = self.dtype();
        // The integers are a tensor of their own, by which the quantiser knows the grid.
        let stored = if high - low <= i64::from(u8::MAX) { DType::U8 } else { DType::I64 };
        let integers = Tensor::map_as([&x, scale, zero], stored, |[x, scale, zero]| {
            let level = level(x, scale, zero);
            level.isnan().select(low, level.maximum(low).minimum(high)) - low
        })?;
        let rounded = Tensor::map_as([&integers, scale, zero], dtype, |[q, scale, zero]| {
            ((q + low).cast(DType::F32) - zero) * scale
        })?;
        let scale = scale.clone();
        let zero = zero.clone();
        Ok(rounded.with_rule(&[self], move |step| {
            let inputs = [step.grad(), &x, &scale, &zero];
            Ok(parts![Tensor::map_as(inputs, dtype, |[grad, x, scale, zero]| {
                let level = level(x, scale, zero);
                (level.ge(low) & level.le(high)).select(grad, 0)
            })?])
        }))
    }
}

/// PyTorch multiplies by the reciprocal, which decides some ties.
fn level<'a>(x: Expr<'a>, scale: Expr<'a>, zero: Expr<'a>) -> Expr<'a> {
    (x * (1 / scale)).round() + zero
}
