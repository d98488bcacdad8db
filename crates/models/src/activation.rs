//! Activations, under the names that `transformers` gives them.

use rushlight::{Result, Tensor};

use crate::error::bail;

pub(crate) type Activation = fn(&Tensor) -> Tensor;

pub(crate) fn named(name: &str) -> Result<Activation> {
    Ok(match name {
        "gelu" => Tensor::gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Tensor::gelu_tanh,
        "relu" => Tensor::relu,
        "silu" | "swish" => Tensor::silu,
        other => bail!(Unsupported, "the activation {other:?} is not supported"),
    })
}
