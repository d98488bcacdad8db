//! The table of language models.

use rushlight::Result;

use super::gpt2::Gpt2;
use super::llama::{FAMILY, Llama, Variant};
use super::{Network, Sizes, gemma3, gpt_oss, gpt2, llama, mistral, phi3, qwen};
use crate::config::{Class, Config, MODEL};
use crate::error::unsupported_architecture;

#[derive(Debug)]
pub(super) struct Architecture {
    pub model_type: &'static str,
    /// What `architectures` calls it in a `config.json`.
    pub class_name: &'static str,
    pub classes: &'static [&'static Class],
    /// GPT-2 is no variant of Llama.
    pub variant: Option<fn(&Config) -> Result<Variant>>,
}

static ARCHITECTURES: &[Architecture] = &[
    Architecture {
        model_type: "gpt2",
        class_name: "GPT2LMHeadModel",
        classes: &[&MODEL, &gpt2::GPT2],
        variant: None,
    },
    Architecture {
        model_type: "llama",
        class_name: "LlamaForCausalLM",
        classes: &[&MODEL, &FAMILY, &llama::LLAMA],
        variant: Some(llama::variant),
    },
    Architecture {
        model_type: "mistral",
        class_name: "MistralForCausalLM",
        classes: &[&MODEL, &FAMILY, &mistral::MISTRAL],
        variant: Some(mistral::variant),
    },
    Architecture {
        model_type: "gemma3_text",
        class_name: "Gemma3ForCausalLM",
        classes: &[&MODEL, &FAMILY, &gemma3::GEMMA3],
        variant: Some(gemma3::variant),
    },
    Architecture {
        model_type: "phi3",
        class_name: "Phi3ForCausalLM",
        classes: &[&MODEL, &FAMILY, &phi3::PHI3],
        variant: Some(phi3::variant),
    },
    Architecture {
        model_type: "qwen2",
        class_name: "Qwen2ForCausalLM",
        classes: &[&MODEL, &FAMILY, &qwen::QWEN2],
        variant: Some(qwen::qwen2),
    },
    Architecture {
        model_type: "qwen3",
        class_name: "Qwen3ForCausalLM",
        classes: &[&MODEL, &FAMILY, &qwen::QWEN2, &qwen::QWEN3],
        variant: Some(qwen::qwen3),
    },
    Architecture {
        model_type: "qwen3_moe",
        class_name: "Qwen3MoeForCausalLM",
        classes: &[&MODEL, &FAMILY, &qwen::QWEN3_MOE],
        variant: Some(qwen::qwen3_moe),
    },
    Architecture {
        model_type: "gpt_oss",
        class_name: "GptOssForCausalLM",
        classes: &[&MODEL, &FAMILY, &gpt_oss::GPT_OSS],
        variant: Some(gpt_oss::variant),
    },
];

pub(crate) fn model_types() -> Vec<&'static str> {
    ARCHITECTURES.iter().map(|architecture| architecture.model_type).collect()
}

impl Architecture {
    pub fn of(config: &Config) -> Result<&'static Self> {
        let model_type = config.get::<String>("model_type")?;
        let found = ARCHITECTURES.iter().find(|known| known.model_type == model_type);
        found.ok_or_else(|| unsupported_architecture(&model_type, "a language model"))
    }

    pub fn build(&self, config: &Config) -> Result<(Network, Sizes)> {
        let Some(variant) = self.variant else {
            let (transformer, sizes) = Gpt2::new(config)?;
            return Ok((Network::Gpt2 { transformer }, sizes));
        };
        let (model, sizes) = Llama::new(config, &variant(config)?)?;
        Ok((Network::Llama { model }, sizes))
    }
}
