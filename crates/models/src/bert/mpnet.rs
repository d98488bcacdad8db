//! MPNet: RoBERTa without segments, and with a learned bias on attention for each distance.

use rushlight::nn::Embedding;
use rushlight::prelude::*;

use super::{Architecture, Design, original, roberta};
use crate::config::{Class, Config};
use crate::transformer::{BlockDesign, Names, Qkv, distance_bucket};

pub(super) const MPNET: Architecture = Architecture {
    model_type: "mpnet",
    class_name: "MPNet",
    prefix: "mpnet",
    keys: &[&original::BLOCK_KEYS, &KEYS],
    design,
};

const KEYS: Class = Class {
    defaults: r#"{"relative_attention_num_buckets": 32, "vocab_size": 30527}"#,
    aliases: &[],
    harmless: &[],
};

const NAMES: Names = Names {
    qkv: Qkv::Apart(["attention.attn.q", "attention.attn.k", "attention.attn.v"]),
    attention_output: "attention.attn.o",
    attention_norm: "attention.LayerNorm",
    ..original::NAMES
};

// `transformers` fixes these three, whatever the configuration says.
const PADDING: usize = 1;
const BUCKETS: usize = 32;
const MAX_DISTANCE: usize = 128;

fn design(config: &Config) -> Result<Design> {
    let mut design = roberta::from_bert(original::design(config)?, PADDING)?;
    design.embeddings.types = None;
    design.relative_buckets = Some(config.size("relative_attention_num_buckets")?);
    for block in &mut design.blocks {
        block.names = NAMES;
    }
    Ok(design)
}

#[derive(Clone, Debug, Module)]
pub(super) struct RelativeBias {
    /// `[buckets, heads]`.
    #[module(flatten)]
    pub table: Embedding,
}

impl RelativeBias {
    pub fn new(buckets: usize, block: &BlockDesign) -> Result<Self> {
        Ok(Self { table: Embedding::new(buckets, block.heads)? })
    }

    /// `[heads, queries, keys]`.
    pub fn for_length(&self, len: usize) -> Result<Tensor> {
        let row = |query| (0..len).map(move |key| bucket(query, key) as i64);
        let buckets: Vec<_> = (0..len).flat_map(row).collect();
        let device = self.table.weight.device();
        let buckets = device.scope(|| Tensor::from_slice(&buckets, [len, len]))?;
        Ok(self.table.forward(&buckets)?.permute([2, 0, 1])?.contiguous())
    }
}

/// Each direction has half of the buckets.
fn bucket(query: usize, key: usize) -> usize {
    let first = if key > query { BUCKETS / 2 } else { 0 };
    first + distance_bucket(query.abs_diff(key), BUCKETS / 2, MAX_DISTANCE)
}
