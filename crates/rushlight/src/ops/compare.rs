//! Tests of elements, and of whole tensors against each other.

use super::unary::unary_ops;
use super::{Value, Yields, elementwise};
use crate::context::op;
use crate::error::ensure;
use crate::{DType, Result, Tensor};

unary_ops! {
    /// Where the element is NaN.
    isnan: unary |x| x.isnan();
    /// Where the element is an infinity.
    isinf: unary |x| x.abs().eq(f64::INFINITY);
    /// Where the element is neither NaN nor an infinity.
    isfinite: unary |x| x.abs().lt(f64::INFINITY);
    /// Where the element is zero.
    logical_not: unary |x| !x.cast(DType::Bool);
}

/// How near two numbers must be for [`Tensor::isclose_with`]: within `atol + rtol · |other|`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct CloseOptions {
    rtol: f64,
    atol: f64,
    equal_nan: bool,
}

impl Default for CloseOptions {
    fn default() -> Self {
        Self { rtol: 1e-5, atol: 1e-8, equal_nan: false }
    }
}

impl CloseOptions {
    /// The relative tolerance: 1e-5 unless set.
    pub fn rtol(self, rtol: f64) -> Self {
        Self { rtol, ..self }
    }

    /// The absolute tolerance: 1e-8 unless set.
    pub fn atol(self, atol: f64) -> Self {
        Self { atol, ..self }
    }

    /// Whether NaN is close to NaN.
    pub fn equal_nan(self, equal_nan: bool) -> Self {
        Self { equal_nan, ..self }
    }
}

impl Tensor {
    /// Each bit of integers or bools reversed, which is also what `!` gives.
    #[track_caller]
    pub fn bitwise_not(&self) -> Self {
        self.or_failed(op("bitwise_not", || {
            elementwise([Value::Tensor(self)], Yields::Bits, |[x]| !x)
        }))
    }

    /// Where the elements are within `1e-8 + 1e-5 · |other|` of each other.
    #[track_caller]
    pub fn isclose(&self, other: &Tensor) -> Result<Self> {
        self.isclose_with(other, CloseOptions::default())
    }

    /// [`isclose`](Self::isclose), with other tolerances.
    #[track_caller]
    pub fn isclose_with(&self, other: &Tensor, options: CloseOptions) -> Result<Self> {
        let CloseOptions { rtol, atol, equal_nan } = options;
        op("isclose", || {
            self.expect_same_dtype(other)?;
            let valid = rtol >= 0.0 && atol >= 0.0;
            ensure!(valid, Argument, "tolerances must not be negative: rtol {rtol}, atol {atol}");
            let float = self.dtype().widened().max(DType::F32);
            Self::map_as([self, other], DType::Bool, |[a, b]| {
                let gap = (a.cast(float) - b).abs();
                let near = gap.lt(f64::INFINITY) & gap.le(b.abs() * rtol + atol);
                a.eq(b) | near | (a.isnan() & b.isnan() & equal_nan)
            })
        })
    }

    /// Whether [`isclose`](Self::isclose) holds everywhere.
    #[track_caller]
    pub fn allclose(&self, other: &Tensor) -> Result<bool> {
        self.allclose_with(other, CloseOptions::default())
    }

    /// [`allclose`](Self::allclose), with other tolerances.
    #[track_caller]
    pub fn allclose_with(&self, other: &Tensor, options: CloseOptions) -> Result<bool> {
        op("allclose", || self.isclose_with(other, options)?.all(..)?.item())
    }

    /// Whether the shapes and all the values are equal. NaN equals nothing.
    #[track_caller]
    pub fn equal(&self, other: &Tensor) -> Result<bool> {
        op("equal", || {
            self.check().and(other.check())?;
            Ok(self.shape() == other.shape() && self.eq(other)?.all(..)?.item()?)
        })
    }

    /// Whether some of these bools are known to be true. In a trace they have no values yet, so a
    /// check made with this is skipped there.
    pub(crate) fn is_ever_true(&self) -> Result<bool> {
        self.check()?;
        Ok(self.has_values() && self.any(..)?.item()?)
    }
}
