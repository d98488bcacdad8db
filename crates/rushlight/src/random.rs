//! Random numbers. Each draw takes a fresh key from its generator, and an element's bits are
//! Threefry of that key and the element's row-major position. So a seed gives the same numbers
//! on every device and with any number of threads, and a compiled plan draws anew on each replay.

use core::f64::consts::TAU;

use rushlight_kernel::Spec;
use rushlight_kernel::program::{Binary, Expr};

use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::sizes;
use crate::{DType, Device, Generator, IntoShape, Result, Tensor};

impl Tensor {
    /// f32 values, uniform in `[0, 1)`.
    #[track_caller]
    pub fn rand(shape: impl IntoShape) -> Result<Self> {
        Self::rand_as(shape, DType::F32)
    }

    /// f32 values from the standard normal distribution.
    #[track_caller]
    pub fn randn(shape: impl IntoShape) -> Result<Self> {
        Self::randn_as(shape, DType::F32)
    }

    /// [`rand`](Self::rand), as any float `dtype`.
    #[track_caller]
    pub fn rand_as(shape: impl IntoShape, dtype: DType) -> Result<Self> {
        op("rand", || {
            Self::drawn(floats(&shape, dtype)?, Device::current(), |bits| uniform(bits, dtype))
        })
    }

    /// [`randn`](Self::randn), as any float `dtype`.
    #[track_caller]
    pub fn randn_as(shape: impl IntoShape, dtype: DType) -> Result<Self> {
        op("randn", || {
            Self::drawn(floats(&shape, dtype)?, Device::current(), |bits| normal(bits, dtype))
        })
    }

    /// [`rand`](Self::rand), with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn rand_like(&self) -> Result<Self> {
        op("rand_like", || self.device().scope(|| Self::rand_as(self.shape(), self.dtype())))
    }

    /// [`randn`](Self::randn), with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn randn_like(&self) -> Result<Self> {
        op("randn_like", || self.device().scope(|| Self::randn_as(self.shape(), self.dtype())))
    }

    /// i64 values, uniform in `low..high`.
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl IntoShape) -> Result<Self> {
        op("randint", || {
            let count = high.checked_sub(low).unwrap_or(0);
            ensure!(count > 0, Argument, "{low}..{high} must hold from 1 to 2^63 - 1 integers");
            let spec = Spec::contiguous(DType::I64, &sizes(&shape.signed_sizes())?);
            Self::drawn(spec, Device::current(), |bits| (bits & i64::MAX) % count + low)
        })
    }

    /// One draw: `f` of 64 random bits for each element.
    pub(crate) fn drawn(
        output: Spec,
        device: Device,
        f: impl for<'a> FnOnce(Expr<'a>) -> Expr<'a>,
    ) -> Result<Self> {
        let key = Generator::current()?.next_key(device)?;
        Self::tabulate(output, device, [&key], |position, [key]| {
            f(key.binary(Binary::Threefry, position))
        })
    }
}

fn floats(shape: &dyn IntoShape, dtype: DType) -> Result<Spec> {
    ensure!(dtype.is_floating_point(), DType, "expected a floating-point dtype, not {dtype}");
    Ok(Spec::contiguous(dtype, &sizes(&shape.signed_sizes())?))
}

/// The low `width` bits, as a fraction in `[0, 1)`.
pub(crate) fn fraction(bits: Expr<'_>, width: u32, dtype: DType) -> Expr<'_> {
    let count = 1i64 << width;
    (bits & (count - 1)).cast(dtype.widened()) * (1.0 / count as f64)
}

/// Uniform in `[0, 1)`, with no more bits than `dtype` holds, so that it cannot round up to 1.
pub(crate) fn uniform(bits: Expr<'_>, dtype: DType) -> Expr<'_> {
    let width = match dtype {
        DType::BF16 => 8,
        DType::F16 => 11,
        DType::F64 => 53,
        _ => 24,
    };
    fraction(bits, width, dtype)
}

/// Box and Muller's transform of the two halves of `bits`.
pub(crate) fn normal(bits: Expr<'_>, dtype: DType) -> Expr<'_> {
    let width = if dtype == DType::F64 { 32 } else { 24 };
    let radius = ((1.0 - fraction(bits, width, dtype)).log() * -2.0).sqrt();
    radius * (fraction(bits >> 32, width, dtype) * TAU).cos()
}
