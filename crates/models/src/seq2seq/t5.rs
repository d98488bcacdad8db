//! T5: a learned bias on attention for each range of distances, RMS norm, and no other biases.

use rushlight::nn::{Dropout, Embedding, Hooks, Linear, NormOptions, RMSNorm, init};
use rushlight::prelude::*;

use super::{Half, Halves, Sizes};
use crate::activation::{self, Activation};
use crate::adaptable::Site;
use crate::config::{Class, Config, MAX_LAYERS, MAX_SIZE, within};
use crate::error::{about, bail, ensure};
use crate::tokens;
use crate::transformer::{AttentionNames, BlockDesign, Dropouts, Names, NormKind, Qkv, Up};
use crate::transformer::{Pass, Stack, distance_bucket};

pub(super) const CLASS: Class = Class {
    defaults: r#"{
        "vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6,
        "num_hidden_layers": null, "num_decoder_layers": null, "num_heads": 8,
        "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128,
        "dropout_rate": 0.1, "layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu",
        "dense_act_fn": null, "is_gated_act": null, "tie_word_embeddings": true,
        "scale_decoder_outputs": null, "pad_token_id": 0, "decoder_start_token_id": null
    }"#,
    aliases: &[
        ("hidden_size", "d_model"),
        ("num_attention_heads", "num_heads"),
        ("head_dim", "d_kv"),
    ],
    harmless: &[],
};

const ENCODER_NAMES: Names = Names {
    qkv: Qkv::Apart([
        "layer.0.SelfAttention.q",
        "layer.0.SelfAttention.k",
        "layer.0.SelfAttention.v",
    ]),
    attention_output: "layer.0.SelfAttention.o",
    attention_norm: "layer.0.layer_norm",
    up: Up::Plain("layer.1.DenseReluDense.wi"),
    down: "layer.1.DenseReluDense.wo",
    feed_forward_norm: "layer.1.layer_norm",
};
const ENCODER_GATED: Up = Up::Gated(["layer.1.DenseReluDense.wi_0", "layer.1.DenseReluDense.wi_1"]);

const CROSS_NAMES: AttentionNames = AttentionNames {
    qkv: Qkv::Apart([
        "layer.1.EncDecAttention.q",
        "layer.1.EncDecAttention.k",
        "layer.1.EncDecAttention.v",
    ]),
    output: "layer.1.EncDecAttention.o",
    norm: "layer.1.layer_norm",
};

const DECODER_NAMES: Names = Names {
    up: Up::Plain("layer.2.DenseReluDense.wi"),
    down: "layer.2.DenseReluDense.wo",
    feed_forward_norm: "layer.2.layer_norm",
    ..ENCODER_NAMES
};
const DECODER_GATED: Up = Up::Gated(["layer.2.DenseReluDense.wi_0", "layer.2.DenseReluDense.wi_1"]);

/// Each pass makes a table of this many distances on each side, at most.
const MAX_DISTANCE: usize = 1 << 16;

#[derive(Clone, Debug, Module)]
pub(super) struct T5 {
    shared: Embedding,
    encoder: T5Stack,
    decoder: T5Stack,
    lm_head: Linear,
    output_scale: Option<f64>,
}

#[derive(Clone, Debug, Module)]
struct T5Stack {
    embed_tokens: Embedding,
    /// They see this half's tokens alone.
    #[module(rename = "embed_tokens.hooks")]
    embedded: Hooks,
    /// The first layer has it in the file, and all layers use it.
    #[module(rename = "block.0.layer.0.SelfAttention.relative_attention_bias")]
    bias: Embedding,
    block: Stack,
    final_layer_norm: RMSNorm,
    dropout: Dropout,
    /// The row of `bias` for each key, from the furthest behind its query to the furthest ahead.
    #[module(skip)]
    buckets: Vec<i64>,
    hooks: Hooks,
}

impl T5 {
    /// Only the weights tell whether a T5 `has_own_head`: to the reference, `tie_word_embeddings`
    /// says no more than whether the decoder's output is scaled.
    pub fn new(config: &Config, has_own_head: bool) -> Result<(Self, Sizes)> {
        let width = config.size("d_model")?;
        let vocabulary = config.size("vocab_size")?;
        let usual_layers = config.layers("num_layers")?;
        let layers = |key| within(key, config.or(key, usual_layers)?, MAX_LAYERS);
        let sizes = Sizes {
            context: MAX_SIZE,
            layers: layers("num_decoder_layers")?,
            heads: config.size("num_heads")?,
            head_dim: config.size("d_kv")?,
            start_token: config.optional("decoder_start_token_id")?,
            pad_token: config.optional("pad_token_id")?,
        };
        let shared = Embedding::new(vocabulary, width)?;
        let encoder = T5Stack::new(config, &shared, Half::Encoder, layers("num_hidden_layers")?)?;
        let decoder = T5Stack::new(config, &shared, Half::Decoder, sizes.layers)?;
        let lm_head = if has_own_head {
            Linear::with_bias(width, vocabulary, false)?
        } else {
            Linear::from_variables(shared.weight.clone(), None)
        };
        let is_scaled =
            config.or("scale_decoder_outputs", config.or("tie_word_embeddings", true)?)?;
        let output_scale = is_scaled.then_some((width as f64).powf(-0.5));
        Ok((Self { shared, encoder, decoder, lm_head, output_scale }, sizes))
    }

    /// Draws each matrix so that it keeps its input's variance. The queries' also takes the place
    /// of attention's scale.
    pub fn initialize(&self, factor: f64, head_dim: usize) -> Result<()> {
        let width = self.shared.weight.shape()[1];
        for (name, parameter) in self.named_parameters() {
            let shape = parameter.shape();
            let inputs = match (name.rsplit('.').nth(1), &shape[..]) {
                (_, [_]) => {
                    parameter.set(&parameter.get().full_like(factor))?;
                    continue;
                }
                (Some("shared" | "lm_head"), _) => 1,
                (Some("q"), _) => width * head_dim,
                (Some("relative_attention_bias"), _) => width,
                _ => shape[1],
            };
            parameter.set(&init::normal(shape, 0.0, factor / (inputs as f64).sqrt())?)?;
        }
        Ok(())
    }
}

fn block(config: &Config, half: Half) -> Result<BlockDesign> {
    let (mut names, gated_up) = match half {
        Half::Encoder => (ENCODER_NAMES, ENCODER_GATED),
        Half::Decoder => (DECODER_NAMES, DECODER_GATED),
    };
    let (activation, is_gated) = feed_forward(config)?;
    if is_gated {
        names.up = gated_up;
    }
    let width = config.size("d_model")?;
    let dropout = config.get("dropout_rate")?;
    Ok(BlockDesign {
        cross_attention: (half == Half::Decoder).then_some(CROSS_NAMES),
        head_dim: config.size("d_kv")?,
        activation,
        norm_kind: NormKind::Rms,
        norm: NormOptions::default().eps(config.get("layer_norm_epsilon")?),
        norm_first: true,
        qkv_bias: false,
        attention_output_bias: false,
        feed_forward_bias: false,
        attention_scale: Some(1.0),
        dropouts: Dropouts {
            attention_weights: dropout,
            attention_output: dropout,
            hidden: dropout,
            feed_forward_output: dropout,
            path: 0.0,
        },
        ..BlockDesign::with_sizes(names, width, config.size("num_heads")?, config.size("d_ff")?)
    })
}

/// The activation of the feed-forward layers, and whether it is a gate.
fn feed_forward(config: &Config) -> Result<(Activation, bool)> {
    let kind = config.get::<String>("feed_forward_proj")?;
    let name = match kind.split_once('-') {
        None => &kind,
        Some(("gated", "gelu")) => "gelu_new",
        Some(("gated", name)) => name,
        Some(_) => bail!(Format, "`feed_forward_proj` is {kind:?}, which names no activation"),
    };
    let activation = activation::named(&config.text_or("dense_act_fn", name)?)
        .map_err(about("`feed_forward_proj` or `dense_act_fn`"))?;
    Ok((activation, config.or("is_gated_act", kind.starts_with("gated-"))?))
}

impl T5Stack {
    fn new(config: &Config, shared: &Embedding, half: Half, layers: usize) -> Result<Self> {
        let block = block(config, half)?;
        let count = config.size("relative_attention_num_buckets")?;
        let key = "relative_attention_max_distance";
        Ok(Self {
            embed_tokens: shared.clone(),
            embedded: Hooks::default(),
            bias: Embedding::new(count, block.heads)?,
            block: Stack::repeated(&block, layers)?,
            final_layer_norm: RMSNorm::with(block.width, block.norm)?,
            dropout: Dropout::new(config.get("dropout_rate")?),
            buckets: buckets(half, count, within(key, config.get(key)?, MAX_DISTANCE)?)?,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let bias = ids.device().scope(|| self.position_bias(ids, pass))?;
        pass.masks = pass.masks.clone().attn_mask(&bias);
        let x = self.embedded.apply(self.embed_tokens.forward(ids)?)?;
        let x = self.block.forward(self.dropout.forward(&x)?, pass)?;
        self.hooks.apply(self.dropout.forward(&self.final_layer_norm.forward(&x)?)?)
    }

    /// `[heads, len, keys]`, where the keys are all that the cache can hold, if there is one. It
    /// depends only on the distance, so it is a view of one row for each head.
    fn position_bias(&self, ids: &Tensor, pass: &Pass) -> Result<Tensor> {
        let len = tokens::length(ids, MAX_SIZE)?;
        ensure!(len > 0, Argument, "a sequence has no tokens");
        let keys = pass.cache.map_or(len, |cache| cache.capacity());
        let last = pass.positions(ids)?.select(0, -1)?;
        let reach = self.buckets.len() / 2;
        let ahead = Tensor::arange(keys + len - 1)?.try_sub(last)?;
        let table = Tensor::from_slice(&self.buckets, self.buckets.len())?;
        let buckets = table.index_select(0, &ahead.try_add(reach)?.clamp(0, 2 * reach)?)?;
        self.bias.forward(&buckets)?.t()?.contiguous().unfold(1, keys, 1)?.flip(1)
    }
}

/// The bucket of each key from `reach` behind its query to `reach` ahead. An encoder has one set for each direction.
fn buckets(half: Half, count: usize, reach: usize) -> Result<Vec<i64>> {
    let each_way = if half == Half::Encoder { count / 2 } else { count };
    let exact = each_way / 2;
    ensure!(
        (1..reach).contains(&exact),
        Format,
        "{count} `relative_attention_num_buckets` do not suit a \
         `relative_attention_max_distance` of {reach}"
    );
    let bucket = |distance| distance_bucket(distance, each_way, reach);
    let behind = (0..=reach).rev().map(bucket);
    let ahead =
        (1..=reach).map(|far| if half == Half::Encoder { each_way + bucket(far) } else { 0 });
    Ok(behind.chain(ahead).map(|bucket| bucket as i64).collect())
}

impl Halves for T5 {
    fn encode(&self, source: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.encoder.forward(source, pass)
    }

    fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        self.decoder.block.memory(encoded)
    }

    fn decode(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.decoder.forward(ids, pass)
    }

    fn logits(&self, states: &Tensor) -> Result<Tensor> {
        match self.output_scale {
            Some(scale) => self.lm_head.forward(&states.try_mul(scale)?),
            None => self.lm_head.forward(states),
        }
    }

    fn embedding(&self) -> &Variable {
        &self.shared.weight
    }

    fn sites(&mut self) -> Vec<Site<'_>> {
        let mut sites = vec![Site::Head(&mut self.lm_head)];
        for stack in [&mut self.encoder, &mut self.decoder] {
            sites.extend([&mut stack.embed_tokens, &mut stack.bias].map(Site::Embedding));
            sites.extend(stack.block.sites());
        }
        sites
    }
}
