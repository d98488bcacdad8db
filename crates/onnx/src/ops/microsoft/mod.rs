//! The domain `com.microsoft`: what ONNX Runtime's optimisers and quantisers write.

pub(super) mod attention;
pub(super) mod fused;
pub(super) mod quantized;

use rushlight::{Result, Tensor};

use super::Call;

/// `x` plus an input, if that is given.
fn plus(n: &Call, x: Tensor, input: usize) -> Result<Tensor> {
    match n.maybe(input)? {
        Some(term) => x.try_add(term),
        None => Ok(x),
    }
}
