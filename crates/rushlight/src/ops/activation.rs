//! Activations. An entry here is the whole of one: its gradient is derived, and every backend
//! runs it.

use super::unary::unary_ops;
use crate::Tensor;

unary_ops! {
    /// `max(x, 0)`.
    relu: numeric |x| x.relu();
    /// `1 / (1 + exp(-x))`.
    sigmoid: unary |x| x.sigmoid();
    /// `x · sigmoid(x)`.
    silu: floating |x| x.silu();
    /// `x · Φ(x)`, with `Φ` the normal distribution function.
    gelu: floating |x| x.gelu();
    /// GELU's approximation by tanh, as `gelu(x, approximate="tanh")`.
    gelu_tanh: floating |x| x.gelu_tanh();
}

impl Tensor {
    /// `x` where it is positive, and `alpha · (exp(x) - 1)` elsewhere.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Tensor {
        self.floating("elu", |x| x.gt(0).select(x, x.expm1() * alpha))
    }
}
