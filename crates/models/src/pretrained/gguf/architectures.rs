//! What each architecture's sizes and tensors are called in a file, and on the hub.

use rushlight::Result;
use rushlight::io::{TensorFile, Value};

use crate::error::{bail, unsupported_architecture};

/// Pairs of a name in the file and one on the hub. The first pair that fits counts.
type Names = &'static [[&'static str; 2]];

pub(crate) struct Architecture {
    /// `general.architecture`, which also starts each of its keys.
    pub name: &'static str,
    pub model_type: &'static str,
    numbers: [Names; 2],
    /// A tensor's stem, and its layer's path. `#` is the block's number.
    tensors: [Names; 2],
}

const LLAMA_NUMBERS: Names = &[
    ["block_count", "num_hidden_layers"],
    ["context_length", "max_position_embeddings"],
    ["embedding_length", "hidden_size"],
    ["feed_forward_length", "intermediate_size"],
    ["attention.head_count", "num_attention_heads"],
    ["attention.head_count_kv", "num_key_value_heads"],
    ["attention.key_length", "head_dim"],
    ["attention.layer_norm_rms_epsilon", "rms_norm_eps"],
];

const GPT2_NUMBERS: Names = &[
    ["block_count", "n_layer"],
    ["context_length", "n_positions"],
    ["embedding_length", "n_embd"],
    ["feed_forward_length", "n_inner"],
    ["attention.head_count", "n_head"],
    ["attention.layer_norm_epsilon", "layer_norm_epsilon"],
];

const LLAMA_TENSORS: Names = &[
    ["token_embd", "model.embed_tokens"],
    ["output_norm", "model.norm"],
    ["output", "lm_head"],
    ["attn_norm", "model.layers.#.input_layernorm"],
    ["attn_qkv", "model.layers.#.self_attn.qkv_proj"],
    ["attn_q", "model.layers.#.self_attn.q_proj"],
    ["attn_k", "model.layers.#.self_attn.k_proj"],
    ["attn_v", "model.layers.#.self_attn.v_proj"],
    ["attn_q_norm", "model.layers.#.self_attn.q_norm"],
    ["attn_k_norm", "model.layers.#.self_attn.k_norm"],
    ["attn_sinks", "model.layers.#.self_attn.sinks"],
    ["attn_output", "model.layers.#.self_attn.o_proj"],
    ["ffn_norm", "model.layers.#.post_attention_layernorm"],
    ["ffn_gate", "model.layers.#.mlp.gate_proj"],
    ["ffn_up", "model.layers.#.mlp.up_proj"],
    ["ffn_down", "model.layers.#.mlp.down_proj"],
    ["ffn_gate_inp", "model.layers.#.mlp.gate"],
    ["ffn_gate_exps", "model.layers.#.mlp.experts.gate_proj"],
    ["ffn_up_exps", "model.layers.#.mlp.experts.up_proj"],
    ["ffn_down_exps", "model.layers.#.mlp.experts.down_proj"],
];

const GPT2_TENSORS: Names = &[
    ["token_embd", "transformer.wte"],
    ["position_embd", "transformer.wpe"],
    ["output_norm", "transformer.ln_f"],
    ["output", "lm_head"],
    ["attn_norm", "transformer.h.#.ln_1"],
    ["attn_qkv", "transformer.h.#.attn.c_attn"],
    ["attn_output", "transformer.h.#.attn.c_proj"],
    ["ffn_norm", "transformer.h.#.ln_2"],
    ["ffn_up", "transformer.h.#.mlp.c_fc"],
    ["ffn_down", "transformer.h.#.mlp.c_proj"],
];

/// One of Llama's family, with the names that it adds or changes.
const fn variant(names: [&'static str; 2], numbers: Names, tensors: Names) -> Architecture {
    Architecture {
        name: names[0],
        model_type: names[1],
        numbers: [numbers, LLAMA_NUMBERS],
        tensors: [tensors, LLAMA_TENSORS],
    }
}

static ARCHITECTURES: &[Architecture] = &[
    Architecture {
        name: "gpt2",
        model_type: "gpt2",
        numbers: [GPT2_NUMBERS, &[]],
        tensors: [GPT2_TENSORS, &[]],
    },
    variant(["llama", "llama"], &[], &[]),
    variant(["llama", "mistral"], &[], &[]),
    variant(["qwen2", "qwen2"], &[], &[]),
    variant(["qwen3", "qwen3"], &[], &[]),
    variant(
        ["qwen3moe", "qwen3_moe"],
        &[
            ["expert_count", "num_experts"],
            ["expert_used_count", "num_experts_per_tok"],
            ["expert_feed_forward_length", "moe_intermediate_size"],
        ],
        &[],
    ),
    variant(["phi3", "phi3"], &[], &[["ffn_up", "model.layers.#.mlp.gate_up_proj"]]),
    variant(
        ["gemma3", "gemma3_text"],
        &[],
        &[
            ["post_attention_norm", "model.layers.#.post_attention_layernorm"],
            ["ffn_norm", "model.layers.#.pre_feedforward_layernorm"],
            ["post_ffw_norm", "model.layers.#.post_feedforward_layernorm"],
        ],
    ),
    variant(
        ["gpt-oss", "gpt_oss"],
        &[
            ["expert_count", "num_local_experts"],
            ["expert_used_count", "num_experts_per_tok"],
            ["expert_feed_forward_length", "intermediate_size"],
        ],
        &[
            ["post_attention_norm", "model.layers.#.post_attention_layernorm"],
            ["ffn_gate_inp", "model.layers.#.mlp.router"],
        ],
    ),
];

impl Architecture {
    pub fn of(file: &TensorFile) -> Result<&'static Self> {
        let Some(name) = file.value("general.architecture").and_then(Value::as_str) else {
            bail!(Format, "`general.architecture` is not set")
        };
        let found = ARCHITECTURES.iter().find(|known| known.name == name);
        found.ok_or_else(|| unsupported_architecture(name, "a language model"))
    }

    pub fn for_model(model_type: &str) -> Result<&'static Self> {
        let found = ARCHITECTURES.iter().find(|known| known.model_type == model_type);
        let Some(found) = found else {
            bail!(Unsupported, "the architecture {model_type:?} has no names in GGUF")
        };
        Ok(found)
    }

    /// The keys that hold the same number as one of `config.json`.
    pub fn numbers(&self) -> impl Iterator<Item = [&'static str; 2]> {
        self.numbers.into_iter().flatten().copied()
    }

    /// The variable that a file's tensor is.
    pub fn path_of(&self, name: &str) -> Option<String> {
        let in_block = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.'));
        let (block, rest) = in_block.unwrap_or(("", name));
        let (stem, part) = rest.split_once('.')?;
        let [_, layer] = self.tensors.into_iter().flatten().find(|pair| pair[0] == stem)?;
        Some(variable(stem, &layer.replace('#', block), part))
    }

    /// The tensor that a variable is in a file.
    pub fn name_of(&self, path: &str) -> Option<String> {
        let block = block_of(path).map(|number| number.to_string());
        for [stem, layer] in self.tensors.into_iter().flatten() {
            let layer = layer.replace('#', block.as_deref().unwrap_or_default());
            let mut parts = ["weight", "bias"].into_iter();
            if let Some(part) = parts.find(|part| variable(stem, &layer, part) == path) {
                let prefix = block.map(|block| format!("blk.{block}.")).unwrap_or_default();
                return Some(format!("{prefix}{stem}.{part}"));
            }
        }
        None
    }
}

fn block_of(path: &str) -> Option<usize> {
    path.split('.').find_map(|word| word.parse().ok())
}

/// Sinks and experts are bare parameters, where the rest are layers.
fn variable(stem: &str, layer: &str, part: &str) -> String {
    let is_bare = stem == "attn_sinks" || stem.ends_with("_exps");
    if !is_bare {
        format!("{layer}.{part}")
    } else if part == "weight" {
        layer.into()
    } else {
        format!("{layer}_{part}")
    }
}
