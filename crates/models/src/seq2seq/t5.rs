//! T5: a learned bias on attention for each range of distances, RMS norm, and no other biases.

use rushlight::nn::{
    AttentionOptions, Dropout, Embedding, Hooks, Linear, NormOptions, RMSNorm, init,
};
use rushlight::prelude::*;

use super::attention::Attention;
use super::block::Half;
use super::{Halves, Pass, Sizes, length};
use crate::activation::{self, Activation};
use crate::adaptable::Site;
use crate::config::{Class, Config, MAX_LAYERS, MAX_SIZE, within};
use crate::error::{about, bail, ensure};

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

/// Each pass makes a table of this many distances on each side, at most.
const MAX_DISTANCE: usize = 1 << 16;

#[derive(Clone, Debug, Module)]
pub(super) struct T5 {
    shared: Embedding,
    encoder: Stack,
    decoder: Stack,
    lm_head: Linear,
    output_scale: Option<f64>,
}

#[derive(Clone, Debug, Module)]
struct Stack {
    embed_tokens: Embedding,
    /// They see this half's tokens alone.
    #[module(rename = "embed_tokens.hooks")]
    embedded: Hooks,
    /// The first layer has it in the file, and all layers use it.
    #[module(rename = "block.0.layer.0.SelfAttention.relative_attention_bias")]
    bias: Embedding,
    block: Vec<Block>,
    final_layer_norm: RMSNorm,
    dropout: Dropout,
    /// The row of `bias` for each key, from the furthest behind its query to the furthest ahead.
    #[module(skip)]
    buckets: Vec<i64>,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
struct Block {
    layer: Vec<Branch>,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
struct Branch {
    #[module(flatten)]
    body: Body,
    layer_norm: RMSNorm,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
enum Body {
    Within {
        #[module(rename = "SelfAttention")]
        layer: Projections,
    },
    Across {
        #[module(rename = "EncDecAttention")]
        layer: Projections,
    },
    FeedForward {
        #[module(rename = "DenseReluDense")]
        layer: FeedForward,
    },
}

#[derive(Clone, Debug, Module)]
struct Projections {
    q: Linear,
    k: Linear,
    v: Linear,
    o: Linear,
    heads: usize,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
struct FeedForward {
    #[module(flatten)]
    inputs: Inputs,
    wo: Linear,
    #[module(skip)]
    activation: Activation,
    hooks: Hooks,
}

#[derive(Clone, Debug, Module)]
enum Inputs {
    Plain { wi: Linear },
    Gated { wi_0: Linear, wi_1: Linear },
}

impl T5 {
    /// Only the weights tell whether a T5 `has_own_head`: to the reference, `tie_word_embeddings`
    /// says no more than whether the decoder's output is scaled.
    pub fn new(config: &Config, has_own_head: bool) -> Result<(Self, Sizes)> {
        let (width, vocabulary) = (config.size("d_model")?, config.size("vocab_size")?);
        let usual_layers = config.layers("num_layers")?;
        let layers = |key| within(key, config.or(key, usual_layers)?, MAX_LAYERS);
        let sizes = Sizes {
            context: MAX_SIZE,
            layers: layers("num_decoder_layers")?,
            heads: config.size("num_heads")?,
            head_dim: config.size("d_kv")?,
            attention_dropout: config.get("dropout_rate")?,
            start_token: config.optional("decoder_start_token_id")?,
            pad_token: config.optional("pad_token_id")?,
        };
        let shared = Embedding::new(vocabulary, width)?;
        let encoder = Stack::new(config, &shared, Half::Encoder, layers("num_hidden_layers")?)?;
        let decoder = Stack::new(config, &shared, Half::Decoder, sizes.layers)?;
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

impl Stack {
    fn new(config: &Config, shared: &Embedding, half: Half, layers: usize) -> Result<Self> {
        let eps = config.get("layer_norm_epsilon")?;
        let norm = || RMSNorm::with(config.size("d_model")?, NormOptions::default().eps(eps));
        let block = |_| {
            let mut bodies = vec![Body::Within { layer: Projections::new(config)? }];
            if half == Half::Decoder {
                bodies.push(Body::Across { layer: Projections::new(config)? });
            }
            bodies.push(Body::FeedForward { layer: FeedForward::new(config)? });
            let branch = |body| Ok(Branch { body, layer_norm: norm()?, hooks: Hooks::default() });
            let layer = bodies.into_iter().map(branch).collect::<Result<_>>()?;
            Ok(Block { layer, hooks: Hooks::default() })
        };
        let count = config.size("relative_attention_num_buckets")?;
        let key = "relative_attention_max_distance";
        Ok(Self {
            embed_tokens: shared.clone(),
            embedded: Hooks::default(),
            bias: Embedding::new(count, config.size("num_heads")?)?,
            block: (0..layers).map(block).collect::<Result<_>>()?,
            final_layer_norm: norm()?,
            dropout: Dropout::new(config.get("dropout_rate")?),
            buckets: buckets(half, count, within(key, config.get(key)?, MAX_DISTANCE)?)?,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        let bias = ids.device().scope(|| self.position_bias(length(ids, MAX_SIZE)?, pass))?;
        let embedded = self.embedded.apply(self.embed_tokens.forward(ids)?)?;
        let mut x = self.dropout.forward(&embedded)?;
        for (number, block) in self.block.iter().enumerate() {
            pass.recorder.state(&x);
            for branch in &block.layer {
                let normed = branch.layer_norm.forward(&x)?;
                let change = match &branch.body {
                    Body::Within { layer } => {
                        layer.attention(Some(&bias)).within(&normed, number, pass)
                    }
                    Body::Across { layer } => layer.attention(None).across(&normed, number, pass),
                    Body::FeedForward { layer } => layer.forward(&normed, &self.dropout),
                };
                x = branch.hooks.apply(x.try_add(self.dropout.forward(&change?)?)?)?;
            }
            x = block.hooks.apply(x)?;
        }
        self.hooks.apply(self.dropout.forward(&self.final_layer_norm.forward(&x)?)?)
    }

    /// `[heads, len, keys]`, where the keys are all that the cache can hold, if there is one. It
    /// depends only on the distance, so it is a view of one row for each head.
    fn position_bias(&self, len: usize, pass: &Pass) -> Result<Tensor> {
        ensure!(len > 0, Argument, "a sequence has no tokens");
        let keys = pass.cache.map_or(len, |cache| cache.capacity());
        let last = pass.positions(len, Device::current())?.select(0, -1)?;
        let reach = self.buckets.len() / 2;
        let ahead = Tensor::arange(keys + len - 1)?.try_sub(last)?;
        let table = Tensor::from_slice(&self.buckets, self.buckets.len())?;
        let buckets = table.index_select(0, &ahead.try_add(reach)?.clamp(0, 2 * reach)?)?;
        self.bias.forward(&buckets)?.t()?.contiguous().unfold(1, keys, 1)?.flip(1)
    }
}

/// Near distances each have a bucket, and further ones share buckets that widen geometrically up
/// to `reach`. An encoder has one set for each direction.
fn buckets(half: Half, count: usize, reach: usize) -> Result<Vec<i64>> {
    let each_way = if half == Half::Encoder { count / 2 } else { count };
    let exact = each_way / 2;
    ensure!(
        (1..reach).contains(&exact),
        Format,
        "{count} `relative_attention_num_buckets` do not suit a \
         `relative_attention_max_distance` of {reach}"
    );
    let bucket = |distance: usize| {
        if distance < exact {
            return distance;
        }
        // In the reference's precision, which decides the distances on a bucket's edge.
        let span = (reach as f64 / exact as f64).ln() as f32;
        let share = (distance as f32 / exact as f32).ln() / span;
        (exact + (share * (each_way - exact) as f32) as usize).min(each_way - 1)
    };
    let behind = (0..=reach).rev().map(bucket);
    let ahead =
        (1..=reach).map(|far| if half == Half::Encoder { each_way + bucket(far) } else { 0 });
    Ok(behind.chain(ahead).map(|bucket| bucket as i64).collect())
}

impl Projections {
    fn new(config: &Config) -> Result<Self> {
        let (width, heads) = (config.size("d_model")?, config.size("num_heads")?);
        let inner = heads * config.size("d_kv")?;
        let input = || Linear::with_bias(width, inner, false);
        let o = Linear::with_bias(inner, width, false)?;
        Ok(Self { q: input()?, k: input()?, v: input()?, o, heads, hooks: Hooks::default() })
    }

    fn attention(&self, bias: Option<&Tensor>) -> Attention<'_> {
        let mut options = AttentionOptions::default().scale(1.0);
        if let Some(bias) = bias {
            options = options.attn_mask(bias);
        }
        let Self { q, k, v, o, heads, hooks } = self;
        Attention { query: q, key: k, value: v, output: o, heads: *heads, options, hooks }
    }
}

impl FeedForward {
    fn new(config: &Config) -> Result<Self> {
        let kind = config.get::<String>("feed_forward_proj")?;
        let (is_gated, name) = match kind.split_once('-') {
            None => (false, &*kind),
            Some(("gated", "gelu")) => (true, "gelu_new"),
            Some(("gated", name)) => (true, name),
            Some(_) => bail!(Format, "`feed_forward_proj` is {kind:?}, which names no activation"),
        };
        let activation = activation::named(&config.text_or("dense_act_fn", name)?);
        let (width, hidden) = (config.size("d_model")?, config.size("d_ff")?);
        let input = || Linear::with_bias(width, hidden, false);
        let inputs = if config.or("is_gated_act", is_gated)? {
            Inputs::Gated { wi_0: input()?, wi_1: input()? }
        } else {
            Inputs::Plain { wi: input()? }
        };
        Ok(Self {
            inputs,
            wo: Linear::with_bias(hidden, width, false)?,
            activation: activation.map_err(about("`feed_forward_proj` or `dense_act_fn`"))?,
            hooks: Hooks::default(),
        })
    }

    fn forward(&self, x: &Tensor, dropout: &Dropout) -> Result<Tensor> {
        let hidden = match &self.inputs {
            Inputs::Plain { wi } => (self.activation)(&wi.forward(x)?),
            Inputs::Gated { wi_0, wi_1 } => {
                (self.activation)(&wi_0.forward(x)?).try_mul(wi_1.forward(x)?)?
            }
        };
        self.hooks.apply(self.wo.forward(&dropout.forward(&hidden)?)?)
    }
}

impl Body {
    fn projections(&mut self) -> Vec<&mut Linear> {
        match self {
            Self::Within { layer } | Self::Across { layer } => {
                vec![&mut layer.q, &mut layer.k, &mut layer.v, &mut layer.o]
            }
            Self::FeedForward { layer } => match &mut layer.inputs {
                Inputs::Plain { wi } => vec![wi, &mut layer.wo],
                Inputs::Gated { wi_0, wi_1 } => vec![wi_0, wi_1, &mut layer.wo],
            },
        }
    }
}

impl Halves for T5 {
    fn encode(&self, source: &Tensor, pass: &mut Pass) -> Result<Tensor> {
        self.encoder.forward(source, pass)
    }

    fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        let mut memory = Vec::new();
        for branch in self.decoder.block.iter().flat_map(|block| &block.layer) {
            if let Body::Across { layer } = &branch.body {
                memory.extend(layer.attention(None).memory(encoded)?);
            }
        }
        Ok(memory)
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
            let branches = stack.block.iter_mut().flat_map(|block| &mut block.layer);
            sites.extend(
                branches.flat_map(|branch| branch.body.projections()).map(Site::Projection),
            );
        }
        sites
    }
}
