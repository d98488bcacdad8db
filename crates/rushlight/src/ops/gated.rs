//! The gated activations of language models, each in one pass.

use super::{Value, Yields, elementwise};
use crate::context::op;
use crate::error::ensure;
use crate::{Result, Tensor};

impl Tensor {
    /// `silu(self) · up`.
    #[track_caller]
    pub fn swiglu(&self, up: &Tensor) -> Result<Self> {
        op("swiglu", || {
            elementwise([self, up].map(Value::Tensor), Yields::Float, |[gate, up]| gate.silu() * up)
        })
    }

    /// gpt-oss's `g · sigmoid(1.702 · g) · (u + 1)`, where `g` is this tensor cut off above at
    /// `limit`, and `u` is `up` cut off on both sides. That model's limit is 7.
    #[track_caller]
    pub fn swiglu_clamped(&self, up: &Tensor, limit: f64) -> Result<Self> {
        op("swiglu_clamped", || {
            ensure!(limit > 0.0, Argument, "the limit must be positive, not {limit}");
            elementwise([self, up].map(Value::Tensor), Yields::Float, |[gate, up]| {
                let gate = gate.ge(limit).select(limit, gate);
                let up = up.ge(limit).select(limit, up.le(-limit).select(-limit, up));
                gate * (gate * 1.702).sigmoid() * (up + 1)
            })
        })
    }
}
