//! The modules that `modules.json` may list after the pooling.

use std::path::Path;

use rushlight::io::TensorFile;
use rushlight::nn::Linear;
use rushlight::prelude::*;

use crate::Pretrained;
use crate::activation::{self, Activation};
use crate::config::{Class, Config};
use crate::error::bail;
use crate::weights::{self, Weights};

const WEIGHTS: &str = "model.safetensors";

const MODULE_KEYS: Class = Class {
    defaults: r#"{
        "module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"
    }"#,
    aliases: &[],
    harmless: &[],
};

const DENSE_KEYS: Class = Class {
    defaults: r#"{
        "activation_function": "torch.nn.modules.activation.Tanh", "bias": true,
        "in_features": null, "out_features": null, "use_residual": false
    }"#,
    aliases: &[],
    harmless: &[],
};

#[derive(Clone, Debug, Module)]
pub(super) enum SentenceModule {
    Normalize,
    Dense {
        linear: Linear,
        #[module(skip)]
        activation: Activation,
        folder: String,
    },
}

impl SentenceModule {
    pub fn normalize(settings: &Config) -> Result<Self> {
        settings.follow(&[&MODULE_KEYS], |_| Ok(Self::Normalize))
    }

    pub fn dense(files: &Pretrained, folder: &str, settings: &Config) -> Result<Self> {
        let module = settings.follow(&[&MODULE_KEYS, &DENSE_KEYS], |seen| {
            let class: String = seen.get("activation_function")?;
            let activation = activation::named(match class.rsplit('.').next() {
                Some("Identity") => "linear",
                Some("Tanh") => "tanh",
                Some("ReLU") => "relu",
                Some("GELU") => "gelu",
                Some("Sigmoid") => "sigmoid",
                _ => bail!(Unsupported, "`activation_function` {class:?} is not supported"),
            })?;
            let inputs = seen.size("in_features")?;
            let outputs = seen.size("out_features")?;
            let bias = seen.or("bias", false)?;
            let linear = nn::uninitialized(|| Linear::with_bias(inputs, outputs, bias))?;
            Ok(Self::Dense { linear, activation, folder: folder.into() })
        })?;
        let file = files.required(&format!("{folder}/{WEIGHTS}")).or_else(|lack| {
            files.required(&format!("{folder}/pytorch_model.bin")).map_err(|_| lack)
        })?;
        let weights = Weights::new(&TensorFile::open(file)?, |name| Some(name.into()));
        weights.load_into(&module, DType::F32).map(|()| module)
    }

    pub fn save(&self, model_folder: &Path) -> Result<()> {
        let Self::Dense { folder, .. } = self else { return Ok(()) };
        let values = self.state().into_iter().map(|(name, variable)| (name, variable.get()));
        weights::save(&model_folder.join(folder).join(WEIGHTS), values.collect())
    }

    pub fn forward(&self, vectors: &Tensor) -> Result<Tensor> {
        match self {
            Self::Normalize => vectors.normalize(1),
            Self::Dense { linear, activation, .. } => {
                Ok(activation(&linear.forward(&vectors.to(linear.weight.dtype())?)?))
            }
        }
    }
}
