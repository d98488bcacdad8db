//! Tests of elements, and of whole tensors against each other.

use super::unary::unary_ops;
use super::{Value, Yields, elementwise};
use crate::context::op;
use crate::error::ensure;
use crate::options::options;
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

options! {
    /// How near two numbers must be for [`Tensor::isclose_with`]: within `atol + rtol · |other|`.
    pub struct CloseOptions {
        /// The relative tolerance.
        rtol: f64 = 1e-5,
        /// The absolute tolerance.
        atol: f64 = 1e-8,
        /// Whether NaN is close to NaN.
        equal_nan: bool = false,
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
}
