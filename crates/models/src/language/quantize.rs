//! Which block format each of a model's matrices gets. The mixes are those of llama.cpp.

use std::fmt;
use std::str::FromStr;

use rushlight::BlockFormat::{self, Q2K, Q3K, Q4_0, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
use rushlight::prelude::*;
use rushlight::{Error, Quantized};

use super::{LanguageModel, Sizes};
use crate::error::{about, bail};
use crate::pretrained::gguf::Architecture;
use crate::weights::Weights;

/// A mix of block formats for a language model, under llama.cpp's name for it. Most matrices get
/// the format in the name, and those that matter most get more bits.
///
/// ```
/// # use rushlight_models::Quantization;
/// assert_eq!("q4_k_m".parse::<Quantization>()?, Quantization::Q4KM);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantization {
    /// 8.5 bits for each weight, at almost no loss.
    Q8_0,
    /// About 6.6 bits.
    Q6K,
    /// About 5.7 bits.
    Q5KM,
    /// About 5.6 bits.
    Q5_0,
    /// About 4.9 bits: the usual choice.
    Q4KM,
    /// About 4.6 bits, in the simplest format.
    Q4_0,
    /// About 4 bits.
    Q3KM,
    /// About 3.2 bits, at a great loss.
    Q2K,
}

struct Mix {
    name: &'static str,
    main_format: BlockFormat,
    /// GGUF's `general.file_type`.
    #[cfg_attr(not(feature = "tokenizer"), expect(dead_code))]
    file_type: u32,
}

impl Quantization {
    /// Every mix, from the largest down.
    #[rustfmt::skip]
    pub const ALL: &[Self] = &[
        Self::Q8_0, Self::Q6K, Self::Q5KM, Self::Q5_0, Self::Q4KM, Self::Q4_0, Self::Q3KM, Self::Q2K,
    ];

    fn description(self) -> Mix {
        let (name, main_format, file_type) = match self {
            Self::Q8_0 => ("q8_0", Q8_0, 7),
            Self::Q6K => ("q6_k", Q6K, 18),
            Self::Q5KM => ("q5_k_m", Q5K, 17),
            Self::Q5_0 => ("q5_0", Q5_0, 8),
            Self::Q4KM => ("q4_k_m", Q4K, 15),
            Self::Q4_0 => ("q4_0", Q4_0, 2),
            Self::Q3KM => ("q3_k_m", Q3K, 12),
            Self::Q2K => ("q2_k", Q2K, 10),
        };
        Mix { name, main_format, file_type }
    }

    /// Such as `"q4_k_m"`.
    pub fn name(self) -> &'static str {
        self.description().name
    }

    #[cfg(feature = "tokenizer")]
    pub(super) fn file_type(self) -> u32 {
        self.description().file_type
    }

    /// The mix that a file's tensors are in, if they are in one.
    #[cfg(feature = "tokenizer")]
    pub(super) fn of(tensors: &[(String, Tensor)], sizes: Sizes) -> Option<Self> {
        let is_tied = tensors.iter().all(|(name, _)| name != "output.weight");
        let fits = |mix: &Self| {
            tensors.iter().all(|(name, value)| {
                let found = value.quantized().map(|blocks| blocks.format());
                found == Some(BlockFormat::Mxfp4)
                    || found == mix.format(name, value.shape(), sizes, is_tied)
            })
        };
        let is_quantized = tensors.iter().any(|(_, value)| value.quantized().is_some());
        if is_quantized { Self::ALL.iter().copied().find(fits) } else { None }
    }

    /// For the tensor that a file would call `name`, or `None` if it stays in floats.
    fn format(
        self,
        name: &str,
        shape: &[usize],
        sizes: Sizes,
        is_tied: bool,
    ) -> Option<BlockFormat> {
        if !is_quantizable(name, shape.len()) {
            return None;
        }
        let words: Vec<_> = name.split('.').collect();
        let wanted = match words[..] {
            ["blk", block, stem, _] => self.in_block(stem, block.parse().ok()?, sizes),
            ["token_embd", _] if !is_tied => self.description().main_format,
            _ if self == Self::Q8_0 => Q8_0,
            _ => Q6K,
        };
        // Rows that are not whole blocks of 256 get blocks of 32, of at least as many bits.
        let fallback = match wanted {
            Q2K | Q3K => Q4_0,
            Q4K => Q5_0,
            Q5K => Q5_1,
            Q6K => Q8_0,
            other => other,
        };
        let width = shape[shape.len() - 1];
        [wanted, fallback].into_iter().find(|format| width.is_multiple_of(format.block_len()))
    }

    fn in_block(self, stem: &str, block: usize, sizes: Sizes) -> BlockFormat {
        let Sizes { layers, heads, kv_heads, .. } = sizes;
        // The first and last eighths of the blocks, and every third between them.
        let is_favoured =
            block < layers / 8 || block >= 7 * layers / 8 || (block - layers / 8) % 3 == 2;
        let has_values = matches!(stem, "attn_v" | "attn_qkv");
        let is_down = stem.starts_with("ffn_down");
        match self {
            Self::Q4KM | Self::Q5KM if (has_values || is_down) && is_favoured => Q6K,
            Self::Q3KM if (has_values && block < 2) || (is_down && block < layers / 16) => Q5K,
            Self::Q3KM if has_values || is_down || stem == "attn_output" => Q4K,
            Self::Q2K if has_values && heads >= 4 * kv_heads => Q4K,
            Self::Q2K if has_values || is_down || stem == "attn_output" => Q3K,
            _ => self.description().main_format,
        }
    }
}

/// Whether a file's tensor is a matrix for products or lookups. Routers and positions are small,
/// and sensitive.
pub(super) fn is_quantizable(name: &str, rank: usize) -> bool {
    let is_spared = name.contains("ffn_gate_inp") || name.starts_with("position_embd");
    rank >= 2 && name.ends_with(".weight") && !is_spared
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// In any letter case.
impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(&mix) = Self::ALL.iter().find(|mix| mix.name().eq_ignore_ascii_case(name)) {
            return Ok(mix);
        }
        let known = Vec::from_iter(Self::ALL.iter().map(|mix| mix.name())).join(", ");
        bail!(Argument, "{name:?} is not a quantisation; these are: {known}")
    }
}

impl LanguageModel {
    /// Replaces its matrices, and so those of its clones, with blocks, which are frozen. Norms,
    /// biases and routers stay floats, and experts in MXFP4 stay so. A failure changes nothing.
    pub fn quantize(&self, quantization: Quantization) -> Result<()> {
        let mut changes = Vec::new();
        for (name, variable, format) in self.formats(quantization)? {
            changes.push((quantized(&variable.get(), format).map_err(about(name))?, variable));
        }
        changes.iter().try_for_each(|(value, variable)| variable.set(value))
    }

    /// Has each of `weights` quantised as it is read.
    pub(super) fn quantize_stored(
        &self,
        weights: &mut Weights,
        quantization: Quantization,
    ) -> Result<()> {
        let formats = self.formats(quantization)?;
        for (name, variable) in self.state() {
            let found = formats.iter().find(|(_, own, _)| *own == variable);
            if let Some(&(.., format)) = found
                && let Ok(weight) = weights.remove(&name)
            {
                weights.insert(name, weight.mapped(move |value| quantized(&value, format)));
            }
        }
        Ok(())
    }

    /// Each variable that is to be quantised, once, with its name and its format.
    fn formats(&self, quantization: Quantization) -> Result<Vec<(String, Variable, BlockFormat)>> {
        let architecture = Architecture::for_model(self.model_type())?;
        let is_tied = self.lm_head.weight == *self.network.embedding();
        let mut formats = Vec::new();
        for (path, variable) in self.state() {
            // Gates and ups get one format.
            let name = architecture.name_of(&path.replace("experts.gate_up", "experts.up"));
            let Some(name) = name else { continue };
            let format = quantization.format(&name, &variable.shape(), self.facts.sizes, is_tied);
            if let Some(format) = format
                && !(is_tied && name == "output.weight")
            {
                formats.push((path, variable, format));
            }
        }
        Ok(formats)
    }
}

fn quantized(value: &Tensor, format: BlockFormat) -> Result<Tensor> {
    // A model that was trained in this format has no more precision to spend bits on.
    if value.quantized().is_some_and(|blocks| blocks.format() == BlockFormat::Mxfp4) {
        return Ok(value.clone());
    }
    Quantized::from_tensor(value, format)?.to_tensor().to(value.dtype())
}
