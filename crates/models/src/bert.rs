//! BERT's encoder, as `transformers.BertModel`.

use rushlight::nn::{AttentionOptions, Dropout, Embedding, LayerNorm, Linear, Mode, NormOptions};
use rushlight::prelude::*;

use crate::Pretrained;
use crate::activation::{self, Activation};
use crate::config::Config;
use crate::error::{about, bail, ensure};
use crate::weights::Weights;

/// From `[batch, positions]` token ids to `[batch, positions, width]` states.
#[derive(Clone, Debug, Module)]
pub struct Bert {
    embeddings: Embeddings,
    #[module(rename = "encoder.layer")]
    layers: Vec<Block>,
    #[module(rename = "pooler.dense")]
    pooler: Option<Linear>,
}

impl Bert {
    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(&Config::parse(json)?)?;
        crate::weights::initialize(&model, 0.02).map(|()| model)
    }

    /// Loads a model onto the current device, in evaluation mode. The head of a task, such as
    /// masked words or classification, is left out.
    pub fn load(files: &Pretrained) -> Result<Self> {
        let config = files.config()?;
        let mut model = nn::uninitialized(|| Self::new(&config)).map_err(about(files))?;
        let mut weights = Weights::new(&files.weights()?, stored_name);
        let parts = ["embeddings.", "encoder.", "pooler."];
        weights.leave_out(files, |name| !parts.iter().any(|part| name.starts_with(part)));
        model.pooler.take_if(|_| !weights.contains("pooler.dense.weight"));
        weights.load_into(&model, DType::F32).map_err(about(files))?;
        model.eval().map(|()| model)
    }

    fn new(config: &Config) -> Result<Self> {
        config.expect("model_type", String::from("bert"))?;
        config.expect("position_embedding_type", String::from("absolute"))?;
        config.expect("is_decoder", false)?;
        let (width, count) = (config.size("hidden_size")?, config.layers("num_hidden_layers")?);
        Ok(Self {
            embeddings: Embeddings::new(config, width)?,
            layers: (0..count).map(|_| Block::new(config, width)).collect::<Result<_>>()?,
            pooler: Some(Linear::new(width, width)?),
        })
    }

    /// The most positions that it can read.
    pub fn context(&self) -> usize {
        self.embeddings.position_embeddings.weight.shape()[0]
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.embeddings.word_embeddings.weight.device()
    }

    /// As [`forward`](Layer::forward). The `attention_mask` is zero or false at padding, and
    /// `token_type_ids` say which sentence of a pair each token is in. Both are shaped as `ids`.
    pub fn forward_with(
        &self,
        ids: &Tensor,
        attention_mask: Option<&Tensor>,
        token_type_ids: Option<&Tensor>,
    ) -> Result<Tensor> {
        let ([_, len], context) = (ids.sizes()?, self.context());
        ensure!(len <= context, Argument, "{len} tokens are past the model's context of {context}");
        let options = match attention_mask {
            Some(mask) => AttentionOptions::default().key_padding_mask(&mask.eq(0)?),
            None => AttentionOptions::default(),
        };
        let x = self.embeddings.forward(ids, token_type_ids)?;
        self.layers.iter().try_fold(x, |x, layer| layer.forward(&x, options.clone()))
    }

    /// `[batch, width]`: what a classifier reads, from the `states` of the first position.
    #[doc(alias = "pooler_output")]
    pub fn pool(&self, states: &Tensor) -> Result<Tensor> {
        let Some(pooler) = &self.pooler else { bail!(Unsupported, "the model has no pooler") };
        Ok(pooler.forward(&states.select(1, 0)?)?.tanh())
    }
}

impl Layer for Bert {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.forward_with(ids, None, None)
    }
}

fn stored_name(name: &str) -> Option<String> {
    let name = name.strip_prefix("bert.").unwrap_or(name);
    // The first checkpoints kept TensorFlow's names.
    let modern = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias");
    (!name.ends_with("_ids")).then_some(modern)
}

fn norm(config: &Config, width: usize) -> Result<LayerNorm> {
    LayerNorm::with(width, NormOptions::default().eps(config.or("layer_norm_eps", 1e-12)?))
}

fn dropout(config: &Config) -> Result<Dropout> {
    config.or("hidden_dropout_prob", 0.1).map(Dropout::new)
}

#[derive(Clone, Debug, Module)]
struct Embeddings {
    word_embeddings: Embedding,
    position_embeddings: Embedding,
    token_type_embeddings: Embedding,
    #[module(rename = "LayerNorm")]
    norm: LayerNorm,
    dropout: Dropout,
}

impl Embeddings {
    fn new(config: &Config, width: usize) -> Result<Self> {
        let (words, padding) = (config.size("vocab_size")?, config.or("pad_token_id", 0)?);
        let table = |key, default| Embedding::new(config.size_or(key, default)?, width);
        Ok(Self {
            word_embeddings: Embedding::with_padding(words, width, padding)?,
            position_embeddings: table("max_position_embeddings", 512)?,
            token_type_embeddings: table("type_vocab_size", 2)?,
            norm: norm(config, width)?,
            dropout: dropout(config)?,
        })
    }

    fn forward(&self, ids: &Tensor, types: Option<&Tensor>) -> Result<Tensor> {
        let positions = self.position_embeddings.weight.get().narrow(0, 0, ids.size(1)?)?;
        let types = self.token_type_embeddings.forward(types.unwrap_or(&ids.zeros_like()))?;
        let sum = self.word_embeddings.forward(ids)?.try_add(types)?.try_add(positions)?;
        self.dropout.forward(&self.norm.forward(&sum)?)
    }
}

#[derive(Clone, Debug, Module)]
struct Block {
    #[module(rename = "attention.self")]
    attention: SelfAttention,
    #[module(rename = "attention.output")]
    attention_output: Output,
    #[module(rename = "intermediate.dense")]
    intermediate: Linear,
    #[module(skip)]
    activation: Activation,
    output: Output,
}

impl Block {
    fn new(config: &Config, width: usize) -> Result<Self> {
        let hidden = config.size("intermediate_size")?;
        Ok(Self {
            attention: SelfAttention::new(config, width)?,
            attention_output: Output::new(config, width, width)?,
            intermediate: Linear::new(width, hidden)?,
            activation: activation::named(&config.text_or("hidden_act", "gelu")?)?,
            output: Output::new(config, hidden, width)?,
        })
    }

    fn forward(&self, x: &Tensor, options: AttentionOptions) -> Result<Tensor> {
        let x = self.attention_output.forward(&self.attention.forward(x, options)?, x)?;
        self.output.forward(&(self.activation)(&self.intermediate.forward(&x)?), &x)
    }
}

#[derive(Clone, Debug, Module)]
struct SelfAttention {
    query: Linear,
    key: Linear,
    value: Linear,
    heads: usize,
    dropout: f64,
    mode: Mode,
}

impl SelfAttention {
    fn new(config: &Config, width: usize) -> Result<Self> {
        let heads = config.size("num_attention_heads")?;
        ensure!(
            width.is_multiple_of(heads),
            Format,
            "{heads} heads do not divide {width} features"
        );
        let [query, key, value] = [(); 3].map(|()| Linear::new(width, width));
        let (dropout, mode) = (config.or("attention_probs_dropout_prob", 0.1)?, Mode::default());
        Ok(Self { query: query?, key: key?, value: value?, heads, dropout, mode })
    }

    fn forward(&self, x: &Tensor, options: AttentionOptions) -> Result<Tensor> {
        let [q, k, v] = [&self.query, &self.key, &self.value]
            .map(|layer| layer.forward(x)?.unflatten(2, (self.heads, -1))?.transpose(1, 2));
        let options = options.dropout_p(if self.mode.is_training() { self.dropout } else { 0.0 });
        nn::scaled_dot_product_attention(&q?, &k?, &v?, options)?.transpose(1, 2)?.flatten(2, 3)
    }
}

/// Projects a branch, adds it to the residual stream, and normalises the sum.
#[derive(Clone, Debug, Module)]
struct Output {
    dense: Linear,
    #[module(rename = "LayerNorm")]
    norm: LayerNorm,
    dropout: Dropout,
}

impl Output {
    fn new(config: &Config, inputs: usize, width: usize) -> Result<Self> {
        let dense = Linear::new(inputs, width)?;
        Ok(Self { dense, norm: norm(config, width)?, dropout: dropout(config)? })
    }

    fn forward(&self, branch: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.norm.forward(&self.dropout.forward(&self.dense.forward(branch)?)?.try_add(residual)?)
    }
}
