//! A language model with a KV cache, which follows the changes to that model.

use std::sync::Arc;

use rushlight::nn::KvCache;
use rushlight::{Device, Result, Tensor};

use super::{CachedDecoder, DecodeStep, Decoder, Memory, Predictor, Versions};
use crate::language::Revisions;
use crate::{ForwardOptions, LanguageModel};

/// A [`LanguageModel`] and the keys and values of the tokens that it last saw.
///
/// Decoding a token replays one compiled plan. Keep a session between calls, and a prompt that
/// starts as the last sequence did costs only its new part. It follows the model that it was made
/// from: after training, loading, a LoRA or a hook, it reads the whole sequence again.
pub struct Session {
    reader: Reader,
    revisions: Revisions,
    versions: Versions,
    decoder: CachedDecoder,
}

/// A model, as it reads sequences of some length.
#[derive(Clone)]
struct Reader {
    model: Arc<LanguageModel>,
    /// Whether they are long enough for LongRoPE's other frequencies, which all positions then use.
    is_long: bool,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("capacity", &self.decoder.capacity())
            .finish_non_exhaustive()
    }
}

impl Session {
    /// A session whose cache has room for `capacity` positions. A longer sequence moves to a cache
    /// of twice its length, which needs a new plan.
    pub fn new(model: &LanguageModel, capacity: usize) -> Self {
        let revisions = model.follow();
        let model = revisions.latest().unwrap_or_else(|| Arc::new(model.clone()));
        let versions = Versions::new(&*model, model.is_training());
        let reader = Reader { model, is_long: false };
        let decoder = CachedDecoder::new(Arc::new(reader.clone()), capacity);
        Self { reader, revisions, versions, decoder }
    }

    /// The number of plans for the present cache: one decodes, and one reads long prompts.
    pub fn plan_count(&self) -> usize {
        self.decoder.plan_count()
    }

    /// Drops the cache unless the model would fill it alike now, for a sequence of `len` tokens.
    fn catch_up(&mut self, len: usize) {
        let model = self.revisions.latest().unwrap_or_else(|| self.reader.model.clone());
        let is_long = model.short_context().is_some_and(|short| len > short);
        let is_current = Arc::ptr_eq(&model, &self.reader.model)
            && is_long == self.reader.is_long
            && self.versions.are_current(model.is_training());
        if !is_current {
            self.versions = Versions::new(&*model, model.is_training());
            self.reader = Reader { model, is_long };
            self.decoder =
                CachedDecoder::new(Arc::new(self.reader.clone()), self.decoder.capacity());
        }
    }
}

impl Predictor for Session {
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        self.predict_rows(sequences, &Vec::from_iter(0..sequences.len()))
    }

    fn predict_rows(&mut self, sequences: &[Vec<u32>], rows: &[usize]) -> Result<Tensor> {
        self.catch_up(sequences.iter().map(Vec::len).max().unwrap_or(0));
        self.decoder.predict(sequences, rows, &Memory::default())
    }

    fn context(&self) -> usize {
        self.reader.model.context()
    }

    fn stop_tokens(&self) -> &[u32] {
        self.reader.model.stop_tokens()
    }
}

impl Decoder for Reader {
    fn vocabulary(&self) -> usize {
        self.model.vocabulary()
    }

    fn context(&self) -> usize {
        self.model.context()
    }

    fn device(&self) -> Device {
        self.model.device()
    }

    fn cache(&self, batch: usize, capacity: usize) -> Result<KvCache> {
        self.model.cache(batch, capacity)
    }

    fn is_causal(&self) -> bool {
        self.model.is_causal()
    }

    /// Only the last position goes through the output layer.
    fn last_logits(&self, step: &DecodeStep, cache: &KvCache) -> Result<Tensor> {
        let mut options = ForwardOptions::default().cache(cache).long(self.is_long);
        if let Some(mask) = &step.mask {
            options = options.attention_mask(mask);
        }
        self.model.logits(&self.model.hidden_states(&step.ids, options)?.select(1, -1)?)
    }
}
