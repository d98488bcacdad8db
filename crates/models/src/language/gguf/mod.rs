//! What llama.cpp's converter does to a model's weights, undone.

#[cfg(feature = "tokenizer")]
mod keys;
#[cfg(feature = "tokenizer")]
mod save;

use rushlight::prelude::*;

use super::{LanguageModel, Sizes, gemma3, gpt_oss};
use crate::error::ensure;
use crate::weights::{Weight, Weights};

const PARTS: [&str; 2] = ["weight", "bias"];
const PROJECTIONS: [&str; 3] = ["q_proj", "k_proj", "v_proj"];

impl LanguageModel {
    pub(super) fn ungguf(&self, weights: &mut Weights) -> Result<()> {
        if self.is_gpt2() {
            return Ok(());
        }
        let sizes = &self.facts.sizes;
        if self.model_type() == "phi3" {
            join_projections(weights)?;
        } else {
            split_projections(sizes, weights)?;
        }
        match self.model_type() {
            "llama" => regroup_heads(sizes, weights, 2),
            "gemma3_text" => gemma3::undo_gguf_offset(weights),
            _ => {}
        }
        gpt_oss::join_gguf_experts(weights, self.model_type() == "gpt_oss")?;
        self.fill_biases(weights);
        Ok(())
    }

    /// In a file each projection's bias is optional, where a model has all of a kind or none.
    fn fill_biases(&self, weights: &mut Weights) {
        for (name, variable) in self.state() {
            if name.ends_with("_proj.bias") && !weights.contains(&name) {
                let shape = variable.shape();
                weights.insert(name, Weight::new(shape.clone(), move || Tensor::zeros(&shape[..])));
            }
        }
    }
}

/// For Llama, and not its variants, a file interleaves the two halves of each head of queries and
/// keys. Reading a head in 2 `columns` puts them back, and in half its width interleaves them.
fn regroup_heads(sizes: &Sizes, weights: &mut Weights, columns: usize) {
    for (layer, heads) in [("q", sizes.heads), ("k", sizes.kv_heads)] {
        for part in PARTS {
            let regrouped = |rows: Weight| rows.regrouped(0, heads, columns as isize);
            weights.change(&format!(".{layer}_proj.{part}"), regrouped);
        }
    }
}

fn split_projections(sizes: &Sizes, weights: &mut Weights) -> Result<()> {
    let widths = [sizes.heads, sizes.kv_heads, sizes.kv_heads].map(|heads| heads * sizes.head_dim);
    for part in PARTS {
        for layer in weights.stems(&format!(".qkv_proj.{part}")) {
            let name = format!("{layer}.qkv_proj.{part}");
            let fused = weights.remove(&name)?;
            let rows = widths.iter().sum::<usize>();
            let found = &fused.shape;
            ensure!(found.first() == Some(&rows), Format, "{name} is {found:?}, not {rows} rows");
            let mut start = 0;
            for (projection, width) in PROJECTIONS.into_iter().zip(widths) {
                let own = format!("{layer}.{projection}.{part}");
                ensure!(!weights.contains(&own), Format, "the file has both {name} and {own}");
                weights.insert(own, fused.clone().selected(0, start, width, 1));
                start += width;
            }
        }
    }
    Ok(())
}

fn join_projections(weights: &mut Weights) -> Result<()> {
    for layer in weights.stems(".q_proj.weight") {
        let [q, k, v] = PROJECTIONS.map(|name| weights.remove(&format!("{layer}.{name}.weight")));
        weights.insert(format!("{layer}.qkv_proj.weight"), q?.joined(k?, 0).joined(v?, 0));
    }
    Ok(())
}
