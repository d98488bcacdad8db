//! Copies: to another dtype, device or order in memory. And mixed precision, which makes some
//! of them by itself.

use rushlight_kernel::{Layout, Map, Op, Spec};

use super::Value;
use crate::autograd::parts;
use crate::context::{self, op};
use crate::dispatch::{Kernel, VmapLevel};
use crate::error::ensure;
use crate::{DType, Device, Result, Target, Tensor};

/// Runs `f` in mixed precision, by PyTorch's rules for CUDA on every device. `None` turns it off.
///
/// Matrix products, convolutions and attention cast their operands to `dtype`, while weights stay
/// f32. What could overflow or lose precision in 16 bits gives f32: sums and products, softmax,
/// `exp`, logarithms, powers, vector norms, layer, RMS and group norm, `interpolate` and losses.
pub fn autocast<T>(dtype: impl Into<Option<DType>>, f: impl FnOnce() -> T) -> T {
    context::scoped(|context| &mut context.modes.autocast, dtype.into(), f)
}

/// What [`autocast`] makes of `dtype`, for an op that 16 bits could spoil.
pub(super) fn safe_dtype(dtype: DType) -> DType {
    let is_half = matches!(dtype, DType::F16 | DType::BF16);
    if is_half && context::modes().autocast.is_some() { DType::F32 } else { dtype }
}

impl Tensor {
    /// This tensor in another dtype, or on another device. Floats round towards zero to become
    /// integers. It copies nothing if nothing changes.
    #[track_caller]
    pub fn to(&self, target: impl Target) -> Result<Self> {
        let (dtype, device) = target.split();
        op("to", || {
            self.cast(dtype.unwrap_or(self.dtype()))?.moved(device.unwrap_or(self.device()))
        })
    }

    /// The same values in row-major order in memory. No op needs this, but it can pay for a
    /// transposed tensor that is used many times.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        self.or_failed(op("contiguous", || self.packed()))
    }

    pub(crate) fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return self.check().map(|()| self.clone());
        }
        // Blocks decode to any float dtype, so they stay as they are.
        if self.is_quantized() && dtype.is_floating_point() {
            let spec = Spec { dtype, layout: self.layout().clone() };
            return Ok(Self::of(spec, self.device(), self.data().clone()).standing_for(self));
        }
        self.copied(dtype, self.layout().dense_like(self.shape()))
    }

    pub(crate) fn packed(&self) -> Result<Self> {
        if self.is_packed() {
            self.check().map(|()| self.clone())
        } else {
            self.copied(self.dtype(), Layout::contiguous(self.shape()))
        }
    }

    /// A copy as `dtype`, in a dense `layout`.
    pub(crate) fn copied(&self, dtype: DType, layout: Layout) -> Result<Self> {
        let copy = Op::Map(Map::identity(self.dtype()));
        Ok(Kernel::new(copy, &[self], [Spec { dtype, layout }]).one()?.standing_for(self))
    }

    pub(crate) fn moved(&self, device: Device) -> Result<Self> {
        let home = self.device();
        if device == home {
            return self.check().map(|()| self.clone());
        }
        self.check()?;
        if let Some(level) = VmapLevel::among(&[self]) {
            let moved = level.example_of(&level.stack_of(self).moved(device)?);
            return Ok(moved.with_rule(&[self], move |step| Ok(parts![step.grad().moved(home)?])));
        }
        let traced = !self.has_values();
        ensure!(!traced, Compile, "cannot move from {home} to {device} in a compiled function");
        let spec = Spec::contiguous(self.dtype(), self.shape());
        let moved = match self.quantized() {
            Some(weight) => weight.to(device)?.to_tensor().cast(self.dtype())?,
            None => Self::upload(&self.to_bytes()?, spec, device)?,
        };
        Ok(moved.with_rule(&[self], move |step| Ok(parts![step.grad().moved(home)?])))
    }

    /// This operand of a product, as [`autocast`] wants it.
    pub(crate) fn autocast(&self) -> Result<Self> {
        let eligible = self.dtype().is_floating_point() && self.dtype() != DType::F64;
        let dtype = match context::modes().autocast {
            Some(dtype) if eligible => dtype,
            _ => self.dtype(),
        };
        let valid = dtype.is_floating_point() || !eligible;
        ensure!(valid, DType, "autocast needs a floating-point dtype, not {dtype}");
        self.cast(dtype)
    }

    /// This float as wide as the float `other`, if [`autocast`] is on. Otherwise it is as it was.
    pub(crate) fn autocast_beside(&self, other: &Self) -> Result<Self> {
        let floats = self.dtype().is_floating_point() && other.dtype().is_floating_point();
        if floats && context::modes().autocast.is_some() {
            return self.cast(self.dtype().promote(other.dtype()));
        }
        Ok(self.clone())
    }

    /// Runs an op that writes `source` into this tensor, with both as wide as either under
    /// [`autocast`].
    pub(crate) fn autocast_write(
        &self,
        source: Value,
        write: impl FnOnce(&Self, Value) -> Result<Self>,
    ) -> Result<Self> {
        match source {
            Value::Tensor(source) => {
                write(&self.autocast_beside(source)?, Value::Tensor(&source.autocast_beside(self)?))
            }
            Value::Scalar(_) => write(self, source),
        }
    }

    /// This operand, in its [`safe_dtype`].
    pub(crate) fn in_safe_dtype(&self) -> Result<Self> {
        self.cast(safe_dtype(self.dtype()))
    }

    pub(crate) fn expect_float(&self) -> Result<()> {
        let dtype = self.dtype();
        ensure!(dtype.is_floating_point(), DType, "expected floats, not {dtype}");
        Ok(())
    }

    pub(crate) fn expect_mask(&self) -> Result<()> {
        let dtype = self.dtype();
        ensure!(dtype == DType::Bool, DType, "a mask must be bool, not {dtype}");
        Ok(())
    }

    /// Checks that `other` has this tensor's dtype, for ops that do not promote.
    pub(crate) fn expect_same_dtype(&self, other: &Self) -> Result<()> {
        let a = self.dtype();
        let b = other.dtype();
        ensure!(a == b, DType, "expected one dtype, but found {a} and {b}; convert with `to`");
        Ok(())
    }
}
