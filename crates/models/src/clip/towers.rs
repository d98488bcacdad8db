//! CLIP's two encoders. Each gives its states, and picks from them the one that it projects.

use rushlight::nn::{AttentionOptions, Embedding, Hooks, LayerNorm, NormOptions, init};
use rushlight::prelude::*;

use crate::activation;
use crate::adaptable::Site;
use crate::config::{Class, Config, MODEL};
use crate::output::Recorder;
use crate::tokens;
use crate::transformer::{self, BlockDesign, Dropouts, Names, Pass, Qkv, Stack, Up};
use crate::vit::Patches;

const SHARED_KEYS: Class = Class {
    defaults: r#"{
        "attention_dropout": 0, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5,
        "num_hidden_layers": 12
    }"#,
    aliases: &[],
    harmless: &["initializer_factor", "initializer_range", "projection_dim"],
};

const TEXT_KEYS: Class = Class {
    defaults: r#"{
        "eos_token_id": 49407, "hidden_size": 512, "intermediate_size": 2048,
        "max_position_embeddings": 77, "num_attention_heads": 8, "vocab_size": 49408
    }"#,
    aliases: &[],
    harmless: &["bos_token_id", "pad_token_id"],
};

const VISION_KEYS: Class = Class {
    defaults: r#"{
        "hidden_size": 768, "image_size": 224, "intermediate_size": 3072,
        "num_attention_heads": 12, "num_channels": 3, "patch_size": 32
    }"#,
    aliases: &[],
    harmless: &["tie_last_hidden_states"],
};

const NAMES: Names = Names {
    qkv: Qkv::Apart(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    attention_output: "self_attn.out_proj",
    attention_norm: "layer_norm1",
    up: Up::Plain("mlp.fc1"),
    down: "mlp.fc2",
    feed_forward_norm: "layer_norm2",
};

/// The first configurations gave this as the end token by mistake. Theirs is the greatest id.
const MISTAKEN_END: i64 = 2;

fn blocks(config: &Config) -> Result<(BlockDesign, Stack)> {
    let attention_weights = config.get("attention_dropout")?;
    let block = BlockDesign {
        activation: activation::read(config, "hidden_act")?,
        norm: NormOptions::default().eps(config.get("layer_norm_eps")?),
        norm_first: true,
        dropouts: Dropouts { attention_weights, ..Dropouts::default() },
        ..BlockDesign::new(config, NAMES, config.size("intermediate_size")?)?
    };
    let encoder = Stack::repeated(&block, config.layers("num_hidden_layers")?)?;
    Ok((block, encoder))
}

#[derive(Clone, Debug, Module)]
pub(super) struct TextTower {
    #[module(rename = "embeddings.token_embedding")]
    tokens: Embedding,
    #[module(rename = "embeddings.position_embedding")]
    positions: Embedding,
    #[module(rename = "encoder.layers")]
    encoder: Stack,
    final_layer_norm: LayerNorm,
    pub width: usize,
    pub context: usize,
    end: i64,
    shows_final_norm: bool,
    hooks: Hooks,
}

impl TextTower {
    pub fn new(config: &Config) -> Result<Self> {
        config.follow(&[&MODEL, &SHARED_KEYS, &TEXT_KEYS], |seen| {
            seen.expect("is_causal", true)?;
            let (block, encoder) = blocks(seen)?;
            let context = seen.size("max_position_embeddings")?;
            Ok(Self {
                tokens: Embedding::new(seen.size("vocab_size")?, block.width)?,
                positions: Embedding::new(context, block.width)?,
                encoder,
                final_layer_norm: block.layer_norm()?,
                width: block.width,
                context,
                end: seen.get("eos_token_id")?,
                shows_final_norm: seen.or("tie_last_hidden_states", false)?,
                hooks: Hooks::default(),
            })
        })
    }

    pub fn states(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        tokens::length(ids, self.context)?;
        let positions = self.positions.forward(&transformer::positions(ids)?)?;
        let embedded = self.tokens.forward(ids)?.try_add(positions)?;
        let masks = transformer::hiding_padding(mask)?.is_causal(true);
        let last = self.encoder.forward(embedded, &mut Pass::new(masks, recorder))?;
        let normed = self.final_layer_norm.forward(&last)?;
        recorder.state(if self.shows_final_norm { &normed } else { &last });
        self.hooks.apply(normed)
    }

    /// The state of each row's first end token, which has seen the whole text.
    pub fn pool(&self, states: &Tensor, ids: &Tensor) -> Result<Tensor> {
        let ranks = if self.end == MISTAKEN_END {
            ids.clone()
        } else {
            ids.eq(self.end)?.to(DType::I64)?
        };
        states.take_along_dim(&ranks.argmax(1)?.unsqueeze(1)?.unsqueeze(2)?, 1)?.squeeze(1)
    }

    pub fn sites(&mut self) -> Vec<Site<'_>> {
        let mut sites = self.encoder.sites();
        sites.extend([&mut self.tokens, &mut self.positions].map(Site::Embedding));
        sites
    }
}

#[derive(Clone, Debug, Module)]
pub(super) struct VisionTower {
    #[module(rename = "embeddings.class_embedding")]
    class: Variable,
    #[module(rename = "embeddings.patch_embedding")]
    patches: Patches,
    #[module(rename = "embeddings.position_embedding")]
    positions: Embedding,
    /// So the files spell it.
    #[module(rename = "pre_layrnorm")]
    first_norm: LayerNorm,
    #[module(rename = "encoder.layers")]
    encoder: Stack,
    post_layernorm: LayerNorm,
    pub width: usize,
    hooks: Hooks,
}

impl VisionTower {
    pub fn new(config: &Config) -> Result<Self> {
        config.follow(&[&MODEL, &SHARED_KEYS, &VISION_KEYS], |seen| {
            let (block, encoder) = blocks(seen)?;
            let width = block.width;
            let patches = Patches::new(seen, false)?;
            Ok(Self {
                class: Variable::parameter(init::normal([width], 0.0, (width as f64).powf(-0.5))?)?,
                positions: Embedding::new(patches.positions(), width)?,
                patches,
                first_norm: block.layer_norm()?,
                encoder,
                post_layernorm: block.layer_norm()?,
                width,
                hooks: Hooks::default(),
            })
        })
    }

    pub fn states(&self, pixels: &Tensor, recorder: &mut Recorder) -> Result<Tensor> {
        let numbers = self.class.device().scope(|| Tensor::arange(self.patches.positions()))?;
        let positions = self.positions.forward(&numbers)?;
        let tokens = self.patches.forward(pixels, &self.class.get(), &positions)?;
        let tokens = self.first_norm.forward(&tokens)?;
        let mut pass = Pass::new(AttentionOptions::default(), recorder);
        let last = self.encoder.forward(tokens, &mut pass)?;
        recorder.state(&last);
        self.hooks.apply(last)
    }

    pub fn pool(&self, states: &Tensor) -> Result<Tensor> {
        self.post_layernorm.forward(&states.select(1, 0)?)
    }

    pub fn sites(&mut self) -> Vec<Site<'_>> {
        let mut sites = self.encoder.sites();
        sites.push(Site::Embedding(&mut self.positions));
        sites
    }
}
