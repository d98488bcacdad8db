//! Models that predict the next token. Each architecture has a file; this one picks among them.

mod gpt2;
mod gpt_oss;
mod llama;
mod loading;
mod qwen;
mod revision;
mod rotary;

use std::sync::Arc;

use gpt2::Gpt2;
use llama::Llama;
pub(crate) use revision::Revisions;
use rushlight::__private::setters;
use rushlight::nn::{AttentionOptions, KvCache, Linear, Mode};
use rushlight::prelude::*;

use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::Config;
use crate::error::{bail, ensure};
use crate::{Completion, GenerateOptions, Predictor, Session};

/// A GPT-2, Llama, Qwen2, Qwen3 or gpt-oss: from `[batch, positions]` token ids to the logits
/// `[batch, positions, vocabulary]` of the token after each. Clones share their weights.
///
/// Its variables have the names that `transformers` gives them, and every matrix is laid out as a
/// [`Linear`]'s is.
#[derive(Clone, Debug, Module)]
pub struct LanguageModel {
    #[module(flatten)]
    network: Network,
    lm_head: Linear,
    mode: Mode,
    #[module(skip)]
    facts: Arc<Facts>,
    #[module(skip)]
    revisions: Revisions,
}

#[derive(Clone, Debug, Module)]
enum Network {
    Gpt2 { transformer: Gpt2 },
    Llama { model: Llama },
}

#[derive(Debug)]
struct Facts {
    sizes: Sizes,
    /// Where the model came from, and its `config.json` and `generation_config.json`.
    name: Option<String>,
    config: Config,
    generation: Config,
    options: GenerateOptions,
    start_token: Option<u32>,
    stop_tokens: Vec<u32>,
}

/// What every architecture tells about itself.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    context: usize,
    layers: usize,
    kv_heads: usize,
    head_dim: usize,
    attention_dropout: f64,
}

/// What [`LanguageModel::forward_with`] takes besides the tokens.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ForwardOptions {
    attention_mask: Option<Tensor>,
    cache: Option<KvCache>,
}

setters! { ForwardOptions:
    /// `[batch, positions]`, or `[batch, capacity]` with a cache. It is zero or false at padding,
    /// which no token sees and which does not count as a position.
    attention_mask: &Tensor => Some(attention_mask.clone());
    /// Has the tokens follow those in a [cache](LanguageModel::cache), and adds them to it.
    cache: &KvCache => Some(cache.clone());
}

/// What all layers share in one pass.
struct Pass<'a> {
    /// `[positions]` or `[batch, positions]`.
    positions: Tensor,
    attention: AttentionOptions,
    cache: Option<&'a KvCache>,
}

impl Pass<'_> {
    fn attention(&self, layer: usize) -> AttentionOptions {
        self.cache.iter().fold(self.attention.clone(), |options, cache| options.cache(cache, layer))
    }
}

impl Network {
    fn new(config: &Config) -> Result<(Self, Sizes)> {
        let variant = match &*config.get::<String>("model_type")? {
            "gpt2" => {
                return Gpt2::new(config).map(|(transformer, it)| (Self::Gpt2 { transformer }, it));
            }
            "llama" => llama::variant(config)?,
            "qwen2" => qwen::qwen2(config)?,
            "qwen3" => qwen::qwen3(config)?,
            "gpt_oss" => gpt_oss::variant(config)?,
            other => bail!(
                Unsupported,
                "the architecture {other:?} is not one of the language models that are supported: \
                 gpt2, llama, qwen2, qwen3 and gpt_oss"
            ),
        };
        Llama::new(config, &variant).map(|(model, sizes)| (Self::Llama { model }, sizes))
    }

    fn embedding(&self) -> &Variable {
        match self {
            Self::Gpt2 { transformer } => &transformer.wte.weight,
            Self::Llama { model } => &model.embed_tokens.weight,
        }
    }
}

impl LanguageModel {
    /// The number of different tokens.
    pub fn vocabulary(&self) -> usize {
        self.network.embedding().shape()[0]
    }

    /// The most positions that it can read.
    pub fn context(&self) -> usize {
        self.facts.sizes.context
    }

    /// The token from which it writes a text with no prompt.
    #[doc(alias = "bos_token_id")]
    pub fn start_token(&self) -> Option<u32> {
        self.facts.start_token
    }

    /// The tokens with which it ends a text or a turn.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.facts.stop_tokens
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.network.embedding().device()
    }

    /// The options that its `generation_config.json` recommends.
    pub fn generate_options(&self) -> GenerateOptions {
        self.facts.options.clone()
    }

    /// Continues each of `prompts`, as [`Predictor::generate`] on a new [`Session`].
    pub fn generate(
        &self,
        prompts: &[impl AsRef<[u32]>],
        options: &GenerateOptions,
    ) -> Result<Vec<Completion>> {
        self.session(prompts, options).generate(prompts, options)
    }

    /// A session with room to continue `prompts`, for streaming.
    pub fn session(&self, prompts: &[impl AsRef<[u32]>], options: &GenerateOptions) -> Session {
        let longest = prompts.iter().map(|prompt| prompt.as_ref().len()).max().unwrap_or(0);
        Session::new(self, options.room(longest))
    }

    /// An empty cache of keys and values, for `batch` sequences of up to `capacity` tokens.
    pub fn cache(&self, batch: usize, capacity: usize) -> Result<KvCache> {
        self.expect_room(capacity)?;
        let (Sizes { layers, kv_heads, head_dim, .. }, like) =
            (self.facts.sizes, self.network.embedding());
        like.device()
            .scope(|| KvCache::new(layers, [batch, kv_heads, capacity, head_dim], like.dtype()))
    }

    /// As [`forward`](Layer::forward), with padding or a cache.
    pub fn forward_with(&self, ids: &Tensor, options: ForwardOptions) -> Result<Tensor> {
        self.logits(&self.hidden_states(ids, options)?)
    }

    /// `[batch, positions, width]`: what the output layer reads.
    pub fn hidden_states(&self, ids: &Tensor, options: ForwardOptions) -> Result<Tensor> {
        let &[_, len] = ids.shape() else {
            bail!(Shape, "expected ids of [batch, positions], not {:?}", ids.shape())
        };
        self.expect_room(len)?;
        let cache = options.cache.as_ref();
        let mut positions = match cache {
            Some(cache) => cache.positions(len)?,
            None => ids.device().scope(|| Tensor::arange(len))?,
        };
        let mut attention = AttentionOptions::default().is_causal(true);
        if let Some(mask) = &options.attention_mask {
            let counts = mask.ne(0)?.cumsum(1)?.index_select(1, &positions)?;
            positions = counts.try_sub(1)?.clamp_min(0)?;
            attention = attention.key_padding_mask(&mask.eq(0)?);
        }
        if self.mode.is_training() {
            attention = attention.dropout_p(self.facts.sizes.attention_dropout);
        }
        let pass = Pass { positions, attention, cache };
        let states = match &self.network {
            Network::Gpt2 { transformer } => transformer.forward(ids, &pass)?,
            Network::Llama { model } => model.forward(ids, &pass)?,
        };
        cache.iter().try_for_each(|cache| cache.advance(len))?;
        Ok(states)
    }

    /// The output layer, applied to some of the [`hidden_states`](Self::hidden_states).
    pub fn logits(&self, hidden_states: &Tensor) -> Result<Tensor> {
        self.lm_head.forward(hidden_states)
    }

    /// The mean cross-entropy with which each position predicts the next of `labels`, as in
    /// `transformers`. The labels are usually `ids` themselves; those of -100 are left out.
    pub fn loss(&self, ids: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let (shape, found) = (ids.shape(), labels.shape());
        let fits = shape == found && matches!(shape, [_, (2..)]);
        ensure!(
            fits,
            Shape,
            "expected ids and labels of [batch, 2 or more], not {shape:?} and {found:?}"
        );
        let logits = self.forward(&ids.narrow(1, 0, shape[1] - 1)?)?.flatten(0, 1)?;
        let wide = if logits.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        nn::cross_entropy(&logits.to(wide)?, &labels.narrow(1, 1, shape[1] - 1)?.flatten(0, 1)?)
    }

    fn expect_room(&self, len: usize) -> Result<()> {
        let context = self.context();
        ensure!(len <= context, Argument, "{len} tokens are past the model's context of {context}");
        Ok(())
    }

    pub(crate) fn is_training(&self) -> bool {
        self.mode.is_training()
    }

    pub(crate) fn is_gpt2(&self) -> bool {
        matches!(self.network, Network::Gpt2 { .. })
    }
}

impl Adaptable for LanguageModel {}

impl Layers for LanguageModel {
    fn layers(&mut self) -> Vec<Site<'_>> {
        let projections = match &mut self.network {
            Network::Gpt2 { transformer } => transformer.projections(),
            Network::Llama { model } => model.projections(),
        };
        let head = Site::Head(&mut self.lm_head);
        projections.into_iter().map(Site::Projection).chain([head]).collect()
    }

    fn base(&self) -> Base {
        Base {
            name: self.facts.name.clone(),
            task: Some("CAUSAL_LM"),
            is_transposed: self.is_gpt2(),
            is_training: self.mode.is_training(),
        }
    }

    fn layers_changed(&mut self) {
        self.revise();
    }
}

impl Layer for LanguageModel {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.forward_with(ids, ForwardOptions::default())
    }
}
