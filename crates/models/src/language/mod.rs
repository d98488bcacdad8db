//! Models that predict the next token. Each architecture has a file; this one runs them.

mod architectures;
mod attention;
mod feed_forward;
mod gemma3;
mod gguf;
mod gpt2;
mod gpt_oss;
mod llama;
mod loading;
mod mistral;
mod phi3;
mod quantize;
mod qwen;
mod revision;
mod rotary;

use std::sync::Arc;

use architectures::Architecture;
pub(crate) use architectures::model_types;
use feed_forward::Balance;
use gpt2::Gpt2;
use llama::Llama;
pub use quantize::Quantization;
pub(crate) use revision::Revisions;
use rushlight::__private::setters;
use rushlight::nn::{AttentionOptions, KvCache, Linear, Mode};
use rushlight::prelude::*;

use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::Config;
use crate::error::ensure;
use crate::generate::Generation;
use crate::labels::widened;
use crate::output::Recorder;
use crate::{Completion, GenerateOptions, Output, Predictor, Session, tokens};

/// A GPT-2, Llama, Mistral, Gemma 3, Phi-3, Qwen2, Qwen3 or gpt-oss: from `[batch, positions]` token
/// ids to the logits `[batch, positions, vocabulary]` of the token after each. Clones share their
/// weights.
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

#[derive(Clone, Debug)]
struct Facts {
    architecture: &'static Architecture,
    sizes: Sizes,
    /// Where the model came from, and its `config.json`.
    name: Option<String>,
    config: Config,
    generation: Generation,
}

/// What every architecture tells about itself.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    context: usize,
    /// The longest sequence for LongRoPE's first set of frequencies.
    short_context: Option<usize>,
    layers: usize,
    width: usize,
    heads: usize,
    kv_heads: usize,
    head_dim: usize,
    attention_dropout: f64,
    is_causal: bool,
    /// What the logits approach, through a `tanh`.
    logit_cap: Option<f64>,
    balance: Option<Balance>,
}

/// What [`LanguageModel::forward_with`] takes besides the tokens.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ForwardOptions {
    attention_mask: Option<Tensor>,
    cache: Option<KvCache>,
    is_long: Option<bool>,
}

setters! { ForwardOptions:
    /// `[batch, positions]`, or `[batch, capacity]` with a cache. It is zero or false at padding,
    /// which no token sees and which does not count as a position.
    attention_mask: &Tensor => Some(attention_mask.clone());
    /// Has the tokens follow those in a [cache](LanguageModel::cache), and adds them to it.
    cache: &KvCache => Some(cache.clone());
}

impl ForwardOptions {
    /// Chooses LongRoPE's frequencies for a part of a sequence, which cannot tell by itself.
    pub(crate) fn long(self, is_long: bool) -> Self {
        Self { is_long: Some(is_long), ..self }
    }
}

/// What all layers share in one pass.
struct Pass<'a> {
    /// `[positions]` or `[batch, positions]`.
    positions: Tensor,
    /// A single bool, if the model has LongRoPE.
    is_long: Option<Tensor>,
    is_causal: bool,
    attention: AttentionOptions,
    cache: Option<&'a KvCache>,
    recorder: &'a mut Recorder,
    /// Where each mixture of experts leaves them, if they are wanted.
    router_logits: Option<&'a mut Vec<Tensor>>,
}

impl Pass<'_> {
    fn attention(&self, layer: usize) -> AttentionOptions {
        match self.cache {
            Some(cache) => self.attention.clone().cache(cache, layer),
            None => self.attention.clone(),
        }
    }
}

impl Network {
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
        self.facts.generation.start_token
    }

    /// The tokens with which it ends a text or a turn.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.facts.generation.stop_tokens
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.network.embedding().device()
    }

    /// The options of its `generation_config.json`, or else of its `config.json`.
    pub fn generate_options(&self) -> GenerateOptions {
        self.facts.generation.options.clone()
    }

    /// Continues each of `prompts`, as [`Predictor::generate`] on a new [`Session`].
    pub fn generate(
        &self,
        prompts: &[impl AsRef<[u32]>],
        options: &GenerateOptions,
    ) -> Result<Vec<Completion>> {
        self.session(prompts, options).generate(prompts, options)
    }

    /// A session with the capacity to continue `prompts`, for streaming.
    pub fn session(&self, prompts: &[impl AsRef<[u32]>], options: &GenerateOptions) -> Session {
        let longest = prompts.iter().map(|prompt| prompt.as_ref().len()).max().unwrap_or(0);
        Session::new(self, options.capacity(longest))
    }

    /// An empty cache of keys and values, for `batch` sequences of up to `capacity` tokens.
    pub fn cache(&self, batch: usize, capacity: usize) -> Result<KvCache> {
        tokens::expect_in_context(capacity, self.context())?;
        let Sizes { layers, kv_heads, head_dim, .. } = self.facts.sizes;
        let shape = [batch, kv_heads, capacity, head_dim];
        self.device().scope(|| KvCache::new(layers, shape, self.network.embedding().dtype()))
    }

    /// As [`forward`](Layer::forward), with padding or a cache.
    pub fn forward_with(&self, ids: &Tensor, options: ForwardOptions) -> Result<Tensor> {
        self.logits(&self.hidden_states(ids, options)?)
    }

    /// `[batch, positions, width]`: what the output layer reads.
    pub fn hidden_states(&self, ids: &Tensor, options: ForwardOptions) -> Result<Tensor> {
        self.run(ids, options, &mut Recorder::default(), None)
    }

    /// The hidden states and attention maps of every layer. It takes no cache.
    #[doc(alias = "output_hidden_states", alias = "output_attentions")]
    pub fn output(&self, ids: &Tensor, options: ForwardOptions) -> Result<Output> {
        ensure!(options.cache.is_none(), Argument, "attention maps cannot be made with a cache");
        Recorder::record(|recorder| self.run(ids, options, recorder, None))
    }

    fn run(
        &self,
        ids: &Tensor,
        options: ForwardOptions,
        recorder: &mut Recorder,
        router_logits: Option<&mut Vec<Tensor>>,
    ) -> Result<Tensor> {
        let len = tokens::length(ids, self.context())?;
        let cache = options.cache.as_ref();
        let mut positions = match cache {
            Some(cache) => cache.positions(len)?,
            None => ids.device().scope(|| Tensor::arange(len))?,
        };
        let is_causal = self.is_causal();
        let mut attention = AttentionOptions::default().is_causal(is_causal);
        if let Some(mask) = &options.attention_mask {
            let counts = mask.ne(0)?.cumsum(1)?.index_select(1, &positions)?;
            positions = counts.try_sub(1)?.clamp_min(0)?;
            attention = attention.key_padding_mask(&mask.eq(0)?);
        }
        if self.mode.is_training() {
            attention = attention.dropout_p(self.facts.sizes.attention_dropout);
        }
        let is_long = match (self.short_context(), options.is_long) {
            (None, _) => None,
            (Some(_), Some(is_long)) => Some(ids.device().scope(|| Tensor::full([1], is_long))?),
            (Some(short), None) => Some(positions.max()?.ge(short)?),
        };
        let mut pass =
            Pass { positions, is_long, is_causal, attention, cache, recorder, router_logits };
        let states = match &self.network {
            Network::Gpt2 { transformer } => transformer.forward(ids, &mut pass)?,
            Network::Llama { model } => model.forward(ids, &mut pass)?,
        };
        pass.recorder.state(&states);
        if let Some(cache) = cache {
            cache.advance(len)?;
        }
        Ok(states)
    }

    /// The output layer, applied to some of the [`hidden_states`](Self::hidden_states).
    pub fn logits(&self, hidden_states: &Tensor) -> Result<Tensor> {
        let logits = self.lm_head.forward(hidden_states)?;
        match self.facts.sizes.logit_cap {
            Some(cap) => Ok(logits.map(|x| (x / cap).tanh() * cap)),
            None => Ok(logits),
        }
    }

    /// The mean cross-entropy with which each position predicts the next of `labels`, as in
    /// `transformers`. The labels are usually `ids` themselves; those of -100 are left out.
    /// With `output_router_logits` in its configuration, the experts' balancing loss is added.
    pub fn loss(&self, ids: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let shape = ids.shape();
        let found = labels.shape();
        let fits = shape == found && matches!(shape, [_, (2..)]);
        ensure!(
            fits,
            Shape,
            "expected ids and labels of [batch, 2 or more], not {shape:?} and {found:?}"
        );
        let scored = shape[1] - 1;
        let balance = self.facts.sizes.balance;
        // Nothing follows the last token, so it is read only where it affects the others.
        let is_idle = self.is_causal() && balance.is_none() && self.short_context().is_none();
        let read = if is_idle { ids.narrow(1, 0, scored)? } else { ids.clone() };
        let mut routers = Vec::new();
        let options = ForwardOptions::default();
        let wanted = balance.map(|_| &mut routers);
        let states = self.run(&read, options, &mut Recorder::default(), wanted)?;
        let logits = widened(&self.logits(&states.narrow(1, 0, scored)?)?.flatten(0, 1)?)?;
        let targets = labels.narrow(1, 1, scored)?.flatten(0, 1)?;
        let mut loss = nn::cross_entropy(&logits, &targets)?;
        if let Some(balance) = balance
            && !routers.is_empty()
        {
            loss = loss.try_add(balance.loss(&routers, logits.dtype())?)?;
        }
        Ok(loss)
    }

    pub(crate) fn is_gpt2(&self) -> bool {
        matches!(self.network, Network::Gpt2 { .. })
    }

    pub(crate) fn is_training(&self) -> bool {
        self.mode.is_training()
    }

    pub(crate) fn is_causal(&self) -> bool {
        self.facts.sizes.is_causal
    }

    pub(crate) fn short_context(&self) -> Option<usize> {
        self.facts.sizes.short_context
    }
}

impl Adaptable for LanguageModel {}

impl Layers for LanguageModel {
    fn layers(&mut self) -> Vec<Site<'_>> {
        let (embeddings, projections) = match &mut self.network {
            Network::Gpt2 { transformer } => transformer.layers(),
            Network::Llama { model } => model.layers(),
        };
        let mut sites: Vec<_> = embeddings.into_iter().map(Site::Embedding).collect();
        sites.extend(projections.into_iter().map(Site::Projection));
        sites.push(Site::Head(&mut self.lm_head));
        sites
    }

    fn base(&self) -> Base {
        Base {
            name: self.facts.name.clone(),
            task: Some("CAUSAL_LM"),
            is_transposed: self.is_gpt2(),
            is_training: self.mode.is_training(),
        }
    }

    fn will_untie(&mut self, _: &str) -> Result<()> {
        Arc::make_mut(&mut self.facts).config.set("tie_word_embeddings", false);
        Ok(())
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
