//! A decoder with a KV cache. It is always given whole sequences, and works out which part of them
//! it has already seen. That one rule serves decoding, beams, samples and a chat's turns.

use std::sync::Arc;

use rushlight::nn::{Hooks, KvCache, Module};
use rushlight::{Compiled, Device, Result, Tensor, Tensors, Variable, compile, no_grad};

use crate::error::{bail, ensure};

/// Fills a short row from the left, so that all rows end together.
const PAD: u32 = u32::MAX;
/// The most positions that go through the model at once, which bounds a long prompt's memory.
const CHUNK: usize = 512;
/// A CPU is kept busy by fewer, and their activations then stay in its cache.
const CPU_CHUNK: usize = 128;

/// A language model, or the second half of an encoder-decoder.
pub(crate) trait Decoder: Send + Sync {
    fn vocabulary(&self) -> usize;

    fn context(&self) -> usize;

    fn device(&self) -> Device;

    fn cache(&self, batch: usize, capacity: usize) -> Result<KvCache>;

    /// Whether a position's keys and values depend only on the tokens up to it.
    fn is_causal(&self) -> bool {
        true
    }

    /// The logits `[batch, vocabulary]` after the last of the step's tokens.
    fn last_logits(&self, step: &Step, cache: &KvCache) -> Result<Tensor>;
}

/// Some tokens that follow those in a cache. How many that holds is a number in the cache, which
/// attention reads, so a plan serves at every position.
#[derive(Tensors)]
pub(crate) struct Step {
    pub ids: Tensor,
    /// `[batch, capacity]`, false at padding.
    pub mask: Option<Tensor>,
    pub memory: Memory,
}

/// What an encoder made of its sources. A language model's is empty.
#[derive(Clone, Default, Tensors)]
pub(crate) struct Memory {
    /// For each layer of the decoder in turn.
    pub keys_and_values: Vec<Tensor>,
    /// `[sources, positions]`, false at padding.
    pub mask: Option<Tensor>,
}

type Forward = Box<dyn Fn(&Step) -> Result<Tensor> + Send + Sync>;

pub(crate) struct CachedDecoder {
    decoder: Arc<dyn Decoder>,
    capacity: usize,
    state: Option<State>,
}

struct State {
    cache: KvCache,
    /// The tokens in each row of the cache, with their padding.
    held: Vec<Vec<u32>>,
    /// Its plans write to this cache.
    forward: Compiled<fn(Step) -> Tensor, Forward>,
}

impl CachedDecoder {
    pub fn new(decoder: Arc<dyn Decoder>, capacity: usize) -> Self {
        Self { capacity: capacity.clamp(1, decoder.context()), decoder, state: None }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn plan_count(&self) -> usize {
        self.state.as_ref().map_or(0, |state| state.forward.plan_count())
    }

    /// Takes nothing in the cache as seen, and keeps its plans.
    pub fn forget(&mut self) {
        if let Some(state) = &mut self.state {
            state.held.iter_mut().for_each(Vec::clear);
        }
    }

    /// The logits after each of `sequences`. They come in `groups` equal runs, each of which reads
    /// its own part of `memory`.
    pub fn predict(
        &mut self,
        sequences: &[Vec<u32>],
        groups: usize,
        memory: &Memory,
    ) -> Result<Tensor> {
        self.decoder.device().scope(|| no_grad(|| self.run(sequences, groups, memory)))
    }

    fn run(&mut self, sequences: &[Vec<u32>], groups: usize, memory: &Memory) -> Result<Tensor> {
        let (len, batch) = (self.checked(sequences)?, sequences.len());
        let padded =
            |sequence: &Vec<u32>| [&vec![PAD; len - sequence.len()], &sequence[..]].concat();
        let rows: Vec<_> = sequences.iter().map(padded).collect();
        // If anything fails from here on, the state is dropped and the next call starts afresh.
        let (mut state, mut start) = self.resumed(&rows, groups)?;
        let pads: Vec<_> = sequences.iter().map(|sequence| (len - sequence.len()) as i64).collect();
        let mut mask = None;
        if pads.iter().any(|&count| count > 0) {
            mask = Some(Tensor::arange(self.capacity)?.ge(Tensor::from_slice(&pads, [batch, 1])?)?);
        }
        let chunk = match self.decoder.device() {
            _ if !self.decoder.is_causal() => usize::MAX,
            device if device == Device::cpu() => CPU_CHUNK,
            _ => CHUNK,
        };
        loop {
            let end = start + chunk.min(len - start);
            let tokens = rows.iter().flat_map(|row| &row[start..end]);
            let ids: Vec<_> = tokens.map(|&id| if id == PAD { 0 } else { i64::from(id) }).collect();
            let ids = Tensor::from_slice(&ids, [batch, end - start])?;
            let step = Step { ids, mask: mask.clone(), memory: memory.clone() };
            // The length that is left of a prompt seldom comes again, so a plan would not pay.
            let logits = if [1, chunk].contains(&(end - start)) {
                state.forward.call(&step)?
            } else {
                self.decoder.last_logits(&step, &state.cache)?
            };
            if end == len {
                state.held = rows;
                self.state = Some(state);
                return Ok(logits);
            }
            start = end;
        }
    }

    fn checked(&self, sequences: &[Vec<u32>]) -> Result<usize> {
        let (vocabulary, context) = (self.decoder.vocabulary(), self.decoder.context());
        let len = sequences.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(len > 0 && !sequences.iter().any(Vec::is_empty), Argument, "a sequence is empty");
        ensure!(len <= context, Argument, "{len} tokens are past the model's context of {context}");
        match sequences.iter().flatten().find(|&&token| token as usize >= vocabulary) {
            Some(token) => bail!(Index, "token {token} is outside a vocabulary of {vocabulary}"),
            None => Ok(len),
        }
    }

    /// A state whose cache holds the first part of each of `rows`, and the length of that part.
    fn resumed(&mut self, rows: &[Vec<u32>], groups: usize) -> Result<(State, usize)> {
        let (batch, len) = (rows.len(), rows[0].len());
        if len > self.capacity {
            self.capacity = (2 * len).min(self.decoder.context());
        }
        let Some(old) = self.state.take() else {
            return Ok((self.state_on(self.decoder.cache(batch, self.capacity)?), 0));
        };
        let (parents, mut kept) = parents(&old.held, rows, groups);
        let is_next_token = kept == len - 1 && kept == old.held[0].len();
        if !self.decoder.is_causal() && !is_next_token {
            kept = 0;
        }
        if kept == 0 || kept < old.held[0].len() {
            old.cache.truncate(kept)?;
        }
        let index = || Tensor::from_slice(&parents, batch);
        if batch != old.held.len() || self.capacity != old.cache.capacity() {
            return Ok((self.state_on(old.cache.resized(&index()?, self.capacity)?), kept));
        }
        if kept > 0 && !parents.iter().copied().eq(0..batch) {
            reorder(&old.cache, &index()?, kept)?;
        }
        Ok((old, kept))
    }

    fn state_on(&self, cache: KvCache) -> State {
        let (decoder, shared) = (self.decoder.clone(), cache.clone());
        let forward: Forward = Box::new(move |step| decoder.last_logits(step, &shared));
        State { cache, held: Vec::new(), forward: compile(forward).unwatched() }
    }
}

/// For each of `rows`, the one of `held` in its group that starts most like it; and for how many
/// tokens all of them do. The last token always runs, since its logits are not kept.
fn parents(held: &[Vec<u32>], rows: &[Vec<u32>], groups: usize) -> (Vec<usize>, usize) {
    let (held_each, rows_each) = (held.len() / groups, rows.len() / groups);
    let mut parents = Vec::new();
    let mut kept = rows[0].len() - 1;
    for (number, row) in rows.iter().enumerate() {
        let shared = |other: usize| held[other].iter().zip(row).take_while(|(a, b)| a == b).count();
        let first = number / rows_each * held_each;
        let group = first..first + held_each;
        let parent = if group.contains(&number) && row.starts_with(&held[number]) {
            number
        } else {
            group.max_by_key(|&other| shared(other)).unwrap_or(0)
        };
        parents.push(parent);
        kept = kept.min(shared(parent));
    }
    (parents, kept)
}

/// As [`KvCache::reorder`], but it moves only the `len` positions that are in use.
fn reorder(cache: &KvCache, index: &Tensor, len: usize) -> Result<()> {
    let start = Tensor::full([0; 0], 0i64)?;
    for (_, store) in cache.state() {
        if store.dtype().is_floating_point() {
            let moved = store.get().narrow(2, 0, len)?.index_select(0, index)?;
            store.write_slice(2, &start, &moved)?;
        }
    }
    Ok(())
}

/// What a cache was computed from: a model's variables and hooks at their versions, and the mode.
pub(crate) struct Versions {
    variables: Vec<(Variable, usize)>,
    hooks: Vec<(Hooks, usize)>,
    is_training: bool,
}

impl Versions {
    pub fn new(model: &dyn Module, is_training: bool) -> Self {
        let stamped = |(_, variable): (String, Variable)| (variable.clone(), variable.version());
        let hooks =
            model.hook_points().into_iter().map(|(_, hooks)| (hooks.clone(), hooks.version()));
        Self {
            variables: model.state().into_iter().map(stamped).collect(),
            hooks: hooks.collect(),
            is_training,
        }
    }

    pub fn are_current(&self, is_training: bool) -> bool {
        self.is_training == is_training
            && self.variables.iter().all(|(variable, version)| variable.version() == *version)
            && self.hooks.iter().all(|(hooks, version)| hooks.version() == *version)
    }
}
