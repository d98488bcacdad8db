//! Holding values within bounds.

use rushlight_kernel::program::Expr;

use super::{Operand, Value, Yields, elementwise};
use crate::context::op;
use crate::options::setters;
use crate::{DType, Result, Tensor};

/// What [`Tensor::nan_to_num_with`] puts in place of the values that are not finite.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct NanToNumOptions {
    nan: f64,
    posinf: Option<f64>,
    neginf: Option<f64>,
}

setters! { NanToNumOptions:
    /// For NaN: 0 unless set.
    nan: f64;
    /// For infinity: the dtype's greatest finite value unless set.
    posinf: impl Into<Option<f64>> => posinf.into();
    /// For minus infinity: the dtype's least finite value unless set.
    neginf: impl Into<Option<f64>> => neginf.into();
}

impl Tensor {
    /// Each element held between `min` and `max`; or `max`, where that is the lower.
    ///
    /// An element that equals a bound gets no gradient if the bounds are numbers, and shares it
    /// with the bound if they are tensors.
    #[doc(alias = "clip")]
    #[track_caller]
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Result<Self> {
        op("clamp", || clamp(self, min.value(), max.value()))
    }

    /// [`clamp`](Self::clamp), from below alone.
    #[track_caller]
    pub fn clamp_min(&self, min: impl Operand) -> Result<Self> {
        op("clamp_min", || clamp_one_side(self, min.value(), false))
    }

    /// [`clamp`](Self::clamp), from above alone.
    #[track_caller]
    pub fn clamp_max(&self, max: impl Operand) -> Result<Self> {
        op("clamp_max", || clamp_one_side(self, max.value(), true))
    }

    /// Zero for NaN, and the dtype's extreme finite values for the infinities.
    #[track_caller]
    pub fn nan_to_num(&self) -> Self {
        self.nan_to_num_with(NanToNumOptions::default())
    }

    /// [`nan_to_num`](Self::nan_to_num), with other replacements.
    #[track_caller]
    pub fn nan_to_num_with(&self, options: NanToNumOptions) -> Self {
        let greatest = match self.dtype() {
            DType::F16 => 65504.0,
            DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            _ => return self.clone(),
        };
        let high = options.posinf.unwrap_or(greatest);
        let low = options.neginf.unwrap_or(-greatest);
        self.unary("nan_to_num", |x| {
            let other = x.isnan().select(options.nan, x.gt(0).select(x.constant(high), low));
            x.abs().lt(f64::INFINITY).select(x, other)
        })
    }
}

fn is_plain(bound: Value) -> bool {
    matches!(bound, Value::Scalar(number) if !number.to_f64().is_nan())
}

fn clamp(x: &Tensor, min: Value, max: Value) -> Result<Tensor> {
    elementwise([Value::Tensor(x), min, max], Yields::Promoted, |[x, low, high]| {
        if is_plain(min) && is_plain(max) {
            return clamped(x, Some(low), Some(high));
        }
        let held = x.maximum(low).minimum(high);
        if !x.dtype().is_floating_point() {
            return held;
        }
        // The same value, with the gradient going where PyTorch sends it.
        let pinned = x.lt(low).select(low, x.gt(high).select(high, x));
        held.isnan().select(x + f64::NAN, low.eq(high).select(pinned, held))
    })
}

fn clamp_one_side(x: &Tensor, bound: Value, above: bool) -> Result<Tensor> {
    let values = [Value::Tensor(x), bound];
    let plain = is_plain(bound);
    elementwise(values, Yields::Promoted, |[x, bound]| match (plain, above) {
        (true, true) => clamped(x, None, Some(bound)),
        (true, false) => clamped(x, Some(bound), None),
        (false, true) => x.minimum(bound),
        (false, false) => x.maximum(bound),
    })
}

/// `x` held within constant bounds, with a gradient only strictly between them. The CPU has a loop
/// for each of these forms, in `cpu/src/map/idioms.rs`.
pub(crate) fn clamped<'a>(x: Expr<'a>, low: Option<Expr<'a>>, high: Option<Expr<'a>>) -> Expr<'a> {
    if ![Some(x), low, high].into_iter().flatten().any(|value| value.dtype().is_floating_point()) {
        let raised = low.map_or(x, |low| x.maximum(low));
        return high.map_or(raised, |high| raised.minimum(high));
    }
    // NaN passes on no gradient.
    let raised = low.map(|low| x.gt(low).select(x, x.le(low).select(low, f64::NAN)));
    match (raised, high) {
        (Some(raised), Some(high)) => raised.ge(high).select(high, raised),
        (None, Some(high)) => x.lt(high).select(x, x.ge(high).select(high, f64::NAN)),
        (raised, None) => raised.unwrap_or(x),
    }
}
