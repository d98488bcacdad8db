//! A language model with a KV cache. It is always given whole sequences, and works out which part
//! of them it has already seen. That one rule serves decoding, beams, samples and a chat's turns.

use std::sync::Arc;

use rushlight::nn::{KvCache, Module};
use rushlight::{Compiled, Device, Result, Tensor, Variable, compile, no_grad};

use super::Predictor;
use crate::error::{bail, ensure};
use crate::language::Revisions;
use crate::{ForwardOptions, LanguageModel};

/// Fills a short row from the left, so that all rows end together.
const PAD: u32 = u32::MAX;
/// The most positions that go through the model at once, which bounds a long prompt's memory.
const CHUNK: usize = 512;
/// A CPU is kept busy by fewer, and their activations then stay in its cache.
const CPU_CHUNK: usize = 128;

type Step = Box<dyn Fn(&[Tensor]) -> Result<Tensor> + Send + Sync>;

/// A [`LanguageModel`] and the keys and values of the tokens that it last saw.
///
/// Decoding a token replays one compiled plan. Keep a session between calls, and a prompt that
/// starts as the last sequence did costs only its new part. It follows the model that it was made
/// from: after training, loading or a LoRA, it reads the whole sequence again.
pub struct Session {
    model: Arc<LanguageModel>,
    revisions: Revisions,
    /// What the cache was computed from: each variable at its version, and the mode.
    versions: Vec<(Variable, usize)>,
    training: bool,
    capacity: usize,
    state: Option<State>,
}

struct State {
    cache: KvCache,
    /// The tokens in each row of the cache, with their padding.
    held: Vec<Vec<u32>>,
    decode: Compiled<fn(Vec<Tensor>) -> Tensor, Step>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("capacity", &self.capacity).finish_non_exhaustive()
    }
}

impl Session {
    /// A session whose cache has room for `capacity` positions. A longer sequence moves to a cache
    /// of twice its length, which needs a new plan.
    pub fn new(model: &LanguageModel, capacity: usize) -> Self {
        let revisions = model.follow();
        Self {
            model: revisions.latest().unwrap_or_else(|| Arc::new(model.clone())),
            revisions,
            versions: Vec::new(),
            training: false,
            capacity: capacity.clamp(1, model.context()),
            state: None,
        }
    }

    /// Drops the cache if the model is no longer what filled it.
    fn catch_up(&mut self) {
        let revised = self.revisions.latest().filter(|latest| !Arc::ptr_eq(latest, &self.model));
        let is_written = |(variable, version): &(Variable, usize)| variable.version() != *version;
        let is_current = revised.is_none()
            && self.training == self.model.is_training()
            && !self.versions.iter().any(is_written);
        if is_current && self.state.is_some() {
            return;
        }
        if let Some(revised) = revised {
            self.model = revised;
        }
        let stamped = |(_, variable): (String, Variable)| (variable.clone(), variable.version());
        self.versions = self.model.state().into_iter().map(stamped).collect();
        self.training = self.model.is_training();
        self.state = None;
    }

    /// The number of plans that decoding has needed with the present cache.
    pub fn plan_count(&self) -> usize {
        self.state.as_ref().map_or(0, |state| state.decode.plan_count())
    }

    fn checked(&self, sequences: &[Vec<u32>]) -> Result<usize> {
        let (vocabulary, context) = (self.model.vocabulary(), self.model.context());
        let len = sequences.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(
            len > 0 && sequences.iter().all(|it| !it.is_empty()),
            Argument,
            "a sequence is empty"
        );
        ensure!(len <= context, Argument, "{len} tokens are past the model's context of {context}");
        match sequences.iter().flatten().find(|&&token| token as usize >= vocabulary) {
            Some(token) => bail!(Index, "token {token} is outside a vocabulary of {vocabulary}"),
            None => Ok(len),
        }
    }

    /// A state whose cache holds the first part of each of `rows`, and the length of that part.
    fn resumed(&mut self, rows: &[Vec<u32>]) -> Result<(State, usize)> {
        let (batch, len) = (rows.len(), rows[0].len());
        if len > self.capacity {
            self.capacity = (2 * len).min(self.model.context());
        }
        let Some(old) = self.state.take() else {
            return Ok((self.state_on(self.model.cache(batch, self.capacity)?), 0));
        };
        // The last token always runs, since its logits are not kept.
        let (mut parents, mut kept) = (Vec::new(), len - 1);
        for (number, row) in rows.iter().enumerate() {
            let (parent, shared) = match old.held.get(number) {
                Some(own) if row.starts_with(own) => (number, own.len()),
                _ => nearest(&old.held, row),
            };
            parents.push(parent as i64);
            kept = kept.min(shared);
        }
        if kept < old.held[0].len() {
            old.cache.truncate(kept)?;
        }
        let index = || Tensor::from_slice(&parents, batch);
        if batch != old.held.len() || self.capacity != old.cache.capacity() {
            return Ok((self.state_on(old.cache.resized(&index()?, self.capacity)?), kept));
        }
        if kept > 0 && !parents.iter().copied().eq(0..batch as i64) {
            old.cache.reorder(&index()?)?;
        }
        Ok((old, kept))
    }

    fn state_on(&self, cache: KvCache) -> State {
        let (model, shared) = (self.model.clone(), cache.clone());
        let step: Step = Box::new(move |inputs| last_logits(&model, &shared, inputs));
        State { cache, held: Vec::new(), decode: compile(step).unwatched() }
    }

    fn run(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        self.catch_up();
        let (len, batch) = (self.checked(sequences)?, sequences.len());
        let padded =
            |sequence: &Vec<u32>| [&vec![PAD; len - sequence.len()], &sequence[..]].concat();
        let rows: Vec<_> = sequences.iter().map(padded).collect();
        // If anything fails from here on, the state is dropped and the next call starts afresh.
        let (mut state, mut start) = self.resumed(&rows)?;
        let mask = sequences.iter().any(|sequence| sequence.len() < len).then(|| {
            let pads: Vec<_> = sequences.iter().map(|it| (len - it.len()) as i64).collect();
            Tensor::arange(self.capacity)?.ge(Tensor::from_slice(&pads, [batch, 1])?)
        });
        let mask = mask.transpose()?;
        let chunk = if self.model.device() == Device::cpu() { CPU_CHUNK } else { CHUNK };
        loop {
            let end = len.min(start + chunk);
            let tokens = rows.iter().flat_map(|row| &row[start..end]);
            let ids: Vec<_> = tokens.map(|&id| if id == PAD { 0 } else { i64::from(id) }).collect();
            let ids = Tensor::from_slice(&ids, [batch, end - start])?;
            let inputs: Vec<_> = [ids].into_iter().chain(mask.clone()).collect();
            let logits = match end - start {
                1 => state.decode.call(&inputs)?,
                _ => last_logits(&self.model, &state.cache, &inputs)?,
            };
            if end == len {
                state.held = rows;
                self.state = Some(state);
                return Ok(logits);
            }
            start = end;
        }
    }
}

impl Predictor for Session {
    fn predict(&mut self, sequences: &[Vec<u32>]) -> Result<Tensor> {
        self.model.device().scope(|| no_grad(|| self.run(sequences)))
    }

    fn context(&self) -> usize {
        self.model.context()
    }

    fn stop_tokens(&self) -> &[u32] {
        self.model.stop_tokens()
    }
}

/// From the ids and perhaps a mask. Only the last position goes through the output layer.
fn last_logits(model: &LanguageModel, cache: &KvCache, inputs: &[Tensor]) -> Result<Tensor> {
    let options = ForwardOptions::default().cache(cache);
    let options = inputs.get(1).into_iter().fold(options, ForwardOptions::attention_mask);
    model.logits(&model.hidden_states(&inputs[0], options)?.select(1, -1)?)
}

/// Which of `held` starts most like `row`, and for how many tokens.
fn nearest(held: &[Vec<u32>], row: &[u32]) -> (usize, usize) {
    let shared = |other: &Vec<u32>| other.iter().zip(row).take_while(|(a, b)| a == b).count();
    held.iter().map(shared).enumerate().max_by_key(|&(_, shared)| shared).unwrap_or_default()
}
