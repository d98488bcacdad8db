//! An encoder-decoder as a [`Predictor`], so that it shares all of generation with language models.

use std::fmt;
use std::sync::Arc;

use rushlight::Compiled;
use rushlight::nn::KvCache;
use rushlight::prelude::*;

use super::{EncoderDecoder, Sizes};
use crate::error::{bail, ensure};
use crate::generate::{CachedDecoder, DecodeStep, Decoder, Memory};
use crate::output::Recorder;
use crate::{GenerateOptions, Predictor, tokens};

/// The positions to allow for the decoder's prompt, of which Whisper's is the longest.
const PROMPT: usize = 4;

type Read = Box<dyn Fn(&Tensor, &Option<Tensor>) -> Result<Vec<Tensor>> + Send + Sync>;

/// From the source, and any mask, to the keys and values of the decoder's memory.
type Encoder = Compiled<fn(Tensor, Option<Tensor>) -> Vec<Tensor>, Read>;

/// An [`EncoderDecoder`] that has read a batch of sources, and predicts the decoder's tokens.
///
/// Give it one prompt for each source, all equally long. Keep it for the next batch, and its plans
/// serve again. It has the layers that its model had when it was made, and sees a change to their
/// weights at the next [`read`](Self::read).
pub struct EncoderDecoderSession {
    model: Arc<EncoderDecoder>,
    encoder: Encoder,
    decoder: CachedDecoder,
    memory: Memory,
    /// The tokens of each source, unless they are sound.
    sources: Vec<Vec<u32>>,
    /// The beams or samples of each source.
    width: usize,
}

impl EncoderDecoder {
    /// A session that suits `options`, for streaming or for a prompt to the decoder.
    pub fn session(&self, options: &GenerateOptions) -> EncoderDecoderSession {
        let model = Arc::new(self.clone());
        let shared = model.clone();
        let read: Read = Box::new(move |source, mask| {
            shared.halves().memory(&shared.encode(source, mask.as_ref())?)
        });
        EncoderDecoderSession {
            encoder: compile(read).unwatched(),
            decoder: CachedDecoder::new(model.clone(), options.capacity(PROMPT)),
            memory: Memory::default(),
            sources: Vec::new(),
            width: options.width(),
            model,
        }
    }
}

impl EncoderDecoderSession {
    /// Runs the encoder on a new batch. It gives the usual prompts: for each source, the decoder's
    /// start token.
    pub fn read(
        &mut self,
        source: &Tensor,
        attention_mask: Option<&Tensor>,
    ) -> Result<Vec<Vec<u32>>> {
        let facts = &self.model.facts;
        let Some(start) = facts.generation.decoder_start_token.or(facts.sizes.start_token) else {
            bail!(Format, "the model's settings have no `decoder_start_token_id`")
        };
        self.memory = Memory::default();
        self.sources.clear();
        self.decoder.forget();
        let device = self.model.device();
        let mask = attention_mask.map(|mask| mask.to(device)).transpose()?;
        let encode = || self.encoder.call((&source.to(device)?, &mask));
        self.memory = Memory { keys_and_values: device.scope(|| no_grad(encode))?, mask };
        self.sources = match self.model.window() {
            Some(_) => vec![Vec::new(); source.size(0)?],
            None => unpadded(source, attention_mask)?,
        };
        Ok(vec![vec![start]; self.sources.len()])
    }

    /// As [`read`](Self::read), on the tokens of some texts, which it pads.
    pub fn read_tokens(&mut self, sources: &[impl AsRef<[u32]>]) -> Result<Vec<Vec<u32>>> {
        let reads_text = self.model.window().is_none();
        ensure!(reads_text, Argument, "Whisper reads sound, and not text: transcribe with it");
        let lengths: Vec<_> = sources.iter().map(|source| source.as_ref().len()).collect();
        let longest = lengths.iter().copied().max().unwrap_or(0);
        ensure!(longest > 0 && !lengths.contains(&0), Argument, "a source has no tokens");
        let mut ids = Vec::new();
        for source in sources {
            ids.extend(source.as_ref());
            ids.resize(ids.len().next_multiple_of(longest), 0u32);
        }
        tokens::expect_in_vocabulary(&ids, self.model.vocabulary())?;
        let ids = Tensor::from_slice(&ids, [sources.len(), longest])?;
        if lengths.iter().all(|&len| len == longest) {
            return self.read(&ids, None);
        }
        let mask =
            Tensor::arange(longest)?.lt(Tensor::from_slice(&lengths, [sources.len(), 1])?)?;
        self.read(&ids, Some(&mask))
    }
}

/// The rows of `[batch, positions]` ids, without what `mask` hides.
fn unpadded(ids: &Tensor, mask: Option<&Tensor>) -> Result<Vec<Vec<u32>>> {
    let mut ids = ids.to(Device::cpu())?.to(DType::I64)?;
    if let Some(mask) = mask {
        ids = ids.masked_fill(&mask.to(Device::cpu())?.eq(0)?, -1)?;
    }
    let tokens = |row: &[i64]| row.iter().filter_map(|&id| id.try_into().ok()).collect();
    Ok(ids.to_vec::<i64>()?.chunks(ids.size(1)?.max(1)).map(tokens).collect())
}

impl Predictor for EncoderDecoderSession {
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        self.predict_rows(sequences, &Vec::from_iter(0..sequences.len()))
    }

    fn predict_rows(&mut self, sequences: &[Vec<u32>], rows: &[usize]) -> Result<Tensor> {
        let sources = self.sources.len();
        let count = sequences.len();
        ensure!(sources > 0, Argument, "the session has read no source");
        let fits = count > 0 && count.is_multiple_of(sources);
        ensure!(fits, Argument, "{count} sequences cannot be shared among {sources} sources");
        if count > sources || self.width <= 1 {
            return self.decoder.predict(sequences, rows, &self.memory);
        }
        // A prompt is short, so every beam reads it, and the cache keeps its shape and its plan.
        let copies = sequences.iter().flat_map(|row| std::iter::repeat_n(row.clone(), self.width));
        let firsts: Vec<_> = rows.iter().map(|row| row.saturating_mul(self.width)).collect();
        self.decoder.predict(&Vec::from_iter(copies), &firsts, &self.memory)
    }

    fn context(&self) -> usize {
        self.model.context()
    }

    fn stop_tokens(&self) -> &[u32] {
        &self.model.facts.generation.stop_tokens
    }

    fn source(&self, prompt: usize) -> Option<&[u32]> {
        self.sources.get(prompt).map(Vec::as_slice)
    }
}

impl Decoder for EncoderDecoder {
    fn vocabulary(&self) -> usize {
        Self::vocabulary(self)
    }

    fn context(&self) -> usize {
        Self::context(self)
    }

    fn device(&self) -> Device {
        Self::device(self)
    }

    fn cache(&self, batch: usize, capacity: usize) -> Result<KvCache> {
        let Sizes { layers, heads, head_dim, .. } = self.facts.sizes;
        KvCache::new(layers, [batch, heads, capacity, head_dim], self.halves().embedding().dtype())
    }

    fn last_logits(&self, step: &DecodeStep, cache: &KvCache) -> Result<Tensor> {
        ensure!(step.mask.is_none(), Argument, "the decoder's prompts must be equally long");
        let Memory { keys_and_values, mask } = &step.memory;
        let recorder = &mut Recorder::default();
        let states =
            self.run_decoder(&step.ids, keys_and_values, mask.as_ref(), Some(cache), recorder)?;
        self.logits(&states.select(1, -1)?)
    }
}

impl fmt::Debug for EncoderDecoderSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let capacity = self.decoder.capacity();
        f.debug_struct("EncoderDecoderSession").field("capacity", &capacity).finish_non_exhaustive()
    }
}
