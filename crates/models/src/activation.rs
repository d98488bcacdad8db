//! Activations, under the names that `transformers` gives them.

use rushlight::{Result, Tensor};

use crate::config::Config;
use crate::error::{about, bail};

pub(crate) type Activation = fn(&Tensor) -> Tensor;

pub(crate) fn named(name: &str) -> Result<Activation> {
    Ok(match name {
        "gelu" | "gelu_python" => Tensor::gelu,
        "gelu_new" | "gelu_fast" | "gelu_accurate" => Tensor::gelu_tanh,
        "gelu_pytorch_tanh" | "gelu_python_tanh" => Tensor::gelu_tanh,
        "quick_gelu" => |x| x * (x * 1.702).sigmoid(),
        "linear" => Tensor::clone,
        "mish" => Tensor::mish,
        "relu" => Tensor::relu,
        "relu2" => |x| x.relu().square(),
        "sigmoid" => Tensor::sigmoid,
        "silu" | "swish" => Tensor::silu,
        "tanh" => Tensor::tanh,
        other => bail!(Unsupported, "the activation {other:?} is not supported"),
    })
}

/// The activation that `key` names.
pub(crate) fn read(config: &Config, key: &str) -> Result<Activation> {
    named(&config.get::<String>(key)?).map_err(about(format_args!("`{key}`")))
}
