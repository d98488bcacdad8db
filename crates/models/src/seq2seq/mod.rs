//! Models whose decoder writes tokens about what their encoder has read. Each architecture has a
//! file; this one runs them.

mod bart;
mod loading;
mod session;
mod stack;
mod t5;
mod whisper;

use std::sync::Arc;

use bart::Bart;
pub(crate) use loading::MODEL_TYPES;
use rushlight::nn::{AttentionOptions, KvCache, Mode};
use rushlight::prelude::*;
pub use session::EncoderDecoderSession;
use t5::T5;
#[cfg(feature = "audio")]
pub(crate) use whisper::FRAMES_PER_POSITION;
use whisper::Whisper;

use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::Config;
use crate::error::{bail, ensure};
use crate::generate::Generation;
use crate::labels::widened;
use crate::output::Recorder;
use crate::tokens::{self, IGNORED};
use crate::transformer::{Pass, hiding_padding};
use crate::{Completion, GenerateOptions, Output, Predictor};

/// A T5, BART or Whisper. Clones share their weights, which have the names that `transformers`
/// gives them.
///
/// Its `source` is `[batch, positions]` token ids, or for Whisper `[batch, mels, frames]` features.
/// An `attention_mask` is `[batch, positions]`, and zero or false at the source's padding.
///
/// ```
/// use rushlight::prelude::*;
/// use rushlight_models::EncoderDecoder;
///
/// let model = EncoderDecoder::from_config(
///     r#"{"model_type": "t5", "vocab_size": 9, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_heads": 2,
///         "num_layers": 1, "decoder_start_token_id": 0}"#,
/// )?;
/// let loss = model.loss(&tensor![[3i64, 4, 1]], &tensor![[5i64, 1]], None)?;
/// optim::AdamW::new(model.parameters(), 1e-3)?.step(loss.backward()?)?;
/// let written = model.generate(&[[3, 4, 1]], &model.generate_options().max_tokens(4))?;
/// assert_eq!(written[0].tokens.len(), 4);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct EncoderDecoder {
    #[module(flatten)]
    network: Network,
    mode: Mode,
    #[module(skip)]
    pub(crate) facts: Arc<Facts>,
}

#[derive(Clone, Debug, Module)]
enum Network {
    T5(Box<T5>),
    Bart(Box<Bart>),
    Whisper(Box<Whisper>),
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    Encoder,
    Decoder,
}

/// What each architecture does.
trait Halves {
    fn encode(&self, source: &Tensor, pass: &mut Pass) -> Result<Tensor>;

    /// The keys and the values of `encoded`, for each layer of the decoder in turn.
    fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>>;

    fn decode(&self, ids: &Tensor, pass: &mut Pass) -> Result<Tensor>;

    fn logits(&self, states: &Tensor) -> Result<Tensor>;

    /// The decoder's table of tokens.
    fn embedding(&self) -> &Variable;

    fn sites(&mut self) -> Vec<Site<'_>>;
}

#[derive(Clone, Debug)]
pub(crate) struct Facts {
    sizes: Sizes,
    /// Where the model came from, and its `config.json`.
    name: Option<String>,
    pub config: Config,
    pub generation: Generation,
}

/// What every architecture tells about its decoder.
#[derive(Clone, Copy, Debug)]
struct Sizes {
    context: usize,
    layers: usize,
    heads: usize,
    head_dim: usize,
    /// What a loss puts before the labels, and in place of those that it leaves out.
    start_token: Option<u32>,
    pad_token: Option<u32>,
}

impl EncoderDecoder {
    /// The number of different tokens.
    pub fn vocabulary(&self) -> usize {
        self.halves().embedding().shape()[0]
    }

    /// The most positions that its decoder can hold.
    pub fn context(&self) -> usize {
        self.facts.sizes.context
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.halves().embedding().device()
    }

    /// The options of its `generation_config.json`, or else of its `config.json`.
    pub fn generate_options(&self) -> GenerateOptions {
        self.facts.generation.options.clone()
    }

    /// Writes a completion for each of `sources`, all in one batch. The decoder's start token is
    /// not part of it.
    pub fn generate(
        &self,
        sources: &[impl AsRef<[u32]>],
        options: &GenerateOptions,
    ) -> Result<Vec<Completion>> {
        if sources.is_empty() {
            return Ok(Vec::new());
        }
        let mut session = self.session(options);
        let prompts = session.read_tokens(sources)?;
        session.generate(&prompts, options)
    }

    /// `[batch, positions, width]`: the encoder's output.
    pub fn encode(&self, source: &Tensor, attention_mask: Option<&Tensor>) -> Result<Tensor> {
        self.run_encoder(source, attention_mask, &mut Recorder::default())
    }

    /// The logits `[batch, positions, vocabulary]` of the token after each of `decoder_ids`.
    pub fn forward(
        &self,
        source: &Tensor,
        decoder_ids: &Tensor,
        attention_mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let encoded = self.encode(source, attention_mask)?;
        let recorder = &mut Recorder::default();
        self.logits(&self.run_whole(&encoded, decoder_ids, attention_mask, recorder)?)
    }

    /// The hidden states and attention maps of every layer: the encoder's, and the decoder's.
    #[doc(alias = "output_hidden_states", alias = "output_attentions")]
    pub fn output(
        &self,
        source: &Tensor,
        decoder_ids: &Tensor,
        attention_mask: Option<&Tensor>,
    ) -> Result<(Output, Output)> {
        let encoder =
            Recorder::record(|recorder| self.run_encoder(source, attention_mask, recorder))?;
        let encoded = &encoder.last_hidden_state;
        let decoder = Recorder::record(|recorder| {
            self.run_whole(encoded, decoder_ids, attention_mask, recorder)
        })?;
        Ok((encoder, decoder))
    }

    /// The output layer, applied to some of the decoder's last hidden states.
    pub fn logits(&self, hidden_states: &Tensor) -> Result<Tensor> {
        self.halves().logits(hidden_states)
    }

    /// The mean cross-entropy with which the decoder writes `labels`, `[batch, positions]`, after
    /// its start token, as in `transformers`. Labels of -100 are left out.
    pub fn loss(
        &self,
        source: &Tensor,
        labels: &Tensor,
        attention_mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let &[batch, len @ (1..)] = labels.shape() else {
            bail!(Shape, "expected labels of [batch, 1 or more], not {:?}", labels.shape())
        };
        let Sizes { start_token: Some(start), pad_token: Some(pad), .. } = self.facts.sizes else {
            bail!(Format, "a loss needs `decoder_start_token_id` and `pad_token_id` to be set")
        };
        let starts = labels
            .device()
            .scope(|| Tensor::full_as([batch, 1], i64::from(start), labels.dtype()))?;
        let shifted = Tensor::cat(&[starts, labels.narrow(1, 0, len - 1)?], 1)?;
        let ids = shifted.masked_fill(&shifted.eq(IGNORED)?, i64::from(pad))?;
        let logits = self.forward(source, &ids, attention_mask)?.flatten(0, 1)?;
        nn::cross_entropy(&widened(&logits)?, &labels.flatten(0, 1)?)
    }

    fn halves(&self) -> &dyn Halves {
        match &self.network {
            Network::T5(model) => &**model,
            Network::Bart(model) => &**model,
            Network::Whisper(model) => &**model,
        }
    }

    fn run_encoder(
        &self,
        source: &Tensor,
        mask: Option<&Tensor>,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        let reads_text = self.window().is_none();
        ensure!(reads_text || mask.is_none(), Argument, "Whisper takes no attention mask");
        let states =
            self.halves().encode(source, &mut Pass::new(hiding_padding(mask)?, recorder))?;
        recorder.state(&states);
        Ok(states)
    }

    /// The decoder, on one whole sequence for each source.
    fn run_whole(
        &self,
        encoded: &Tensor,
        ids: &Tensor,
        mask: Option<&Tensor>,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        let batch = encoded.size(0)?;
        let found = ids.shape();
        let fits = matches!(*found, [rows, _] if rows == batch);
        ensure!(fits, Shape, "expected the decoder's ids as [{batch}, positions], not {found:?}");
        self.run_decoder(ids, &self.halves().memory(encoded)?, mask, None, recorder)
    }

    fn run_decoder(
        &self,
        ids: &Tensor,
        memory: &[Tensor],
        mask: Option<&Tensor>,
        cache: Option<&KvCache>,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        let len = tokens::length(ids, self.context())?;
        let masks = AttentionOptions::default().is_causal(true);
        let mut pass = Pass { masks, cache, memory, memory_masks: hiding_padding(mask)?, recorder };
        let states = self.halves().decode(ids, &mut pass)?;
        pass.recorder.state(&states);
        if let Some(cache) = cache {
            cache.advance(len)?;
        }
        Ok(states)
    }
}

impl Adaptable for EncoderDecoder {}

impl Layers for EncoderDecoder {
    fn layers(&mut self) -> Vec<Site<'_>> {
        match &mut self.network {
            Network::T5(model) => model.sites(),
            Network::Bart(model) => model.sites(),
            Network::Whisper(model) => model.sites(),
        }
    }

    fn will_untie(&mut self, path: &str) -> Result<()> {
        match self.network {
            // Its weights alone tell.
            Network::T5(_) if path == "lm_head" => {}
            Network::Whisper(_) => {
                Arc::make_mut(&mut self.facts).config.set("tie_word_embeddings", false);
            }
            _ => bail!(Unsupported, "{path} shares its weight with both stacks, and must keep it"),
        }
        Ok(())
    }

    fn base(&self) -> Base {
        // PEFT's wrapper for the task passes token ids, which Whisper does not take.
        let reads_text = !matches!(self.network, Network::Whisper(_));
        Base {
            name: self.facts.name.clone(),
            task: reads_text.then_some("SEQ_2_SEQ_LM"),
            is_transposed: false,
            is_training: self.mode.is_training(),
        }
    }
}
