//! A decoder with a KV cache. It is always given whole sequences, and works out which part of them
//! it has already seen. That one rule serves decoding, beams, samples and a chat's turns.

use std::sync::Arc;

use rushlight::nn::{Hooks, KvCache, Module};
use rushlight::{Compiled, Device, Result, Tensor, Tensors, Variable, compile, no_grad};

use super::ragged::{self, Costs, Remaining};
use super::{expect_rows, select_rows};
use crate::error::ensure;
use crate::tokens;

/// Fills a short row from the left, so that all rows end together.
const PAD: u32 = u32::MAX;
/// The most positions that go through the model at once, which bounds a long prompt's memory.
const CHUNK: usize = 512;
/// A CPU is kept busy by that many in the whole batch, so each row has its share, or at least this.
const LEAST_CPU_CHUNK: usize = 128;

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
    fn last_logits(&self, step: &DecodeStep, cache: &KvCache) -> Result<Tensor>;
}

/// Some tokens that follow those in a cache. How many that holds is a number in the cache, which
/// attention reads, so a plan serves at every position.
#[derive(Tensors)]
pub(crate) struct DecodeStep {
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

impl Memory {
    /// The number of sources, unless it is empty.
    pub fn sources(&self) -> Option<usize> {
        self.keys_and_values.first().map(|keys| keys.shape()[0])
    }
}

type Forward = Box<dyn Fn(&DecodeStep) -> Result<Tensor> + Send + Sync>;
type Plans = Compiled<fn(DecodeStep) -> Tensor, Forward>;

pub(crate) struct CachedDecoder {
    decoder: Arc<dyn Decoder>,
    capacity: usize,
    state: Option<State>,
    /// The rows that the state is for, if some have left the batch.
    remaining: Option<Arc<Remaining>>,
    /// The steps that finished rows have been through, between them, since any left.
    wasted: usize,
}

struct State {
    cache: KvCache,
    /// The tokens in each row of the cache, with their padding.
    held: Vec<Vec<u32>>,
    /// Its plans write to this cache.
    forward: Plans,
}

impl CachedDecoder {
    pub fn new(decoder: Arc<dyn Decoder>, capacity: usize) -> Self {
        let capacity = capacity.clamp(1, decoder.context());
        Self { decoder, capacity, state: None, remaining: None, wasted: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn plan_count(&self) -> usize {
        self.state.as_ref().map_or(0, |state| state.forward.plan_count())
    }

    /// Takes nothing in the cache as seen. It keeps its plans, unless rows have left the batch.
    pub fn forget(&mut self) {
        if self.remaining.take().is_some() {
            self.state = None;
        }
        if let Some(state) = &mut self.state {
            state.held.iter_mut().for_each(Vec::clear);
        }
    }

    /// The logits after the `wanted` ones of `sequences`, whose numbers ascend. The sequences come
    /// in equal runs, each of which reads its own source in `memory`.
    pub fn predict(
        &mut self,
        sequences: &[Vec<u32>],
        wanted: &[usize],
        memory: &Memory,
    ) -> Result<Tensor> {
        let len = self.checked(sequences)?;
        expect_rows(wanted, sequences.len())?;
        self.decoder.device().scope(|| {
            no_grad(|| {
                self.drop_finished(wanted, sequences.len(), memory)?;
                let Some(remaining) = self.remaining.clone() else {
                    let rows: Vec<_> = sequences.iter().map(|row| padded(row, len)).collect();
                    return select_rows(self.run(rows, memory)?, wanted);
                };
                let rows = remaining.rows.iter().map(|&row| padded(&sequences[row], len));
                let logits = self.run(rows.collect(), &remaining.memory)?;
                select_rows(logits, &remaining.places(wanted).expect("the wanted rows remain"))
            })
        })
    }

    /// Takes the rows that are not `wanted` out of the batch, once that pays.
    fn drop_finished(&mut self, wanted: &[usize], batch: usize, memory: &Memory) -> Result<()> {
        if let Some(remaining) = &self.remaining
            && (remaining.batch != batch || remaining.places(wanted).is_none())
        {
            // This is another batch. A language model's rows may still start as some in the cache.
            if memory.sources().is_some() {
                self.state = None;
            }
            self.remaining = None;
        }
        let running = self.remaining.as_ref().map_or(batch, |remaining| remaining.rows.len());
        if wanted.len() == running {
            self.wasted = 0;
            return Ok(());
        }
        let needed = ragged::rows_needed(wanted, batch, memory);
        self.wasted += running - needed.len();
        if !Costs::of(self.decoder.device()).should_shrink(self.wasted) {
            return Ok(());
        }
        self.wasted = 0;
        let places = match &self.remaining {
            Some(remaining) => remaining.places(&needed).expect("rows leave in whole groups"),
            None => needed.clone(),
        };
        if let Some(old) = self.state.take()
            && old.held.len() == running
        {
            let index = Tensor::from_slice(&places, places.len())?;
            let cache = old.cache.resized(&index, old.cache.capacity())?;
            let held = places.iter().map(|&place| old.held[place].clone()).collect();
            self.remaining = Some(Arc::new(Remaining::new(needed, batch, memory)?));
            self.state = Some(State { held, ..self.state_on(cache) });
        }
        Ok(())
    }

    /// The logits after each of `rows`, which are padded to one length.
    fn run(&mut self, rows: Vec<Vec<u32>>, memory: &Memory) -> Result<Tensor> {
        // If anything fails from here on, the state is dropped and the next call starts afresh.
        let (mut state, start) = self.resumed(&rows, memory.sources().unwrap_or(1))?;
        let len = rows[0].len();
        let lengths: Vec<_> = rows.iter().map(|row| len - padding(row)).collect();
        let logits = match Costs::of(self.decoder.device()).buckets(&lengths, len - start) {
            Some(buckets) if memory.sources().is_none() => {
                self.read_apart(&rows, &buckets, &state.cache)?
            }
            _ => self.read(&state.cache, Some(&state.forward), &rows, start, memory)?,
        };
        state.held = rows;
        self.state = Some(state);
        Ok(logits)
    }

    /// Adds the positions of `rows` from `start` on to a cache, and gives the logits after them.
    fn read(
        &self,
        cache: &KvCache,
        plans: Option<&Plans>,
        rows: &[Vec<u32>],
        mut start: usize,
        memory: &Memory,
    ) -> Result<Tensor> {
        let batch = rows.len();
        let len = rows[0].len();
        let pads: Vec<_> = rows.iter().map(|row| padding(row) as i64).collect();
        let mut mask = None;
        if pads.iter().any(|&count| count > 0) {
            let pads = Tensor::from_slice(&pads, [batch, 1])?;
            mask = Some(Tensor::arange(cache.capacity())?.ge(pads)?);
        }
        let chunk = if !self.decoder.is_causal() {
            usize::MAX
        } else if self.decoder.device() == Device::cpu() {
            (CHUNK / batch).max(LEAST_CPU_CHUNK)
        } else {
            CHUNK
        };
        loop {
            let end = start + chunk.min(len - start);
            let tokens = rows.iter().flat_map(|row| &row[start..end]);
            let ids: Vec<_> = tokens.map(|&id| if id == PAD { 0 } else { i64::from(id) }).collect();
            let ids = Tensor::from_slice(&ids, [batch, end - start])?;
            let step = DecodeStep { ids, mask: mask.clone(), memory: memory.clone() };
            let logits = match plans {
                Some(plans) if [1, chunk].contains(&(end - start)) => plans.call(&step)?,
                // The length that is left of a prompt seldom comes again, so a plan would not pay.
                _ => self.decoder.last_logits(&step, cache)?,
            };
            if end == len {
                return Ok(logits);
            }
            start = end;
        }
    }

    /// As [`read`](Self::read) from the start, but each bucket of rows has a small cache of its own,
    /// and only as much padding as its longest row leaves.
    fn read_apart(
        &self,
        rows: &[Vec<u32>],
        buckets: &[Vec<usize>],
        cache: &KvCache,
    ) -> Result<Tensor> {
        let mut caches = Vec::new();
        let mut logits = Vec::new();
        for bucket in buckets {
            let skipped = bucket.iter().map(|&row| padding(&rows[row])).min().unwrap_or(0);
            let own: Vec<_> = bucket.iter().map(|&row| rows[row][skipped..].to_vec()).collect();
            let small = self.decoder.cache(own.len(), own[0].len())?;
            logits.push(self.read(&small, None, &own, 0, &Memory::default())?);
            caches.push(small);
        }
        let mut places = vec![0; rows.len()];
        for (place, &row) in buckets.iter().flatten().enumerate() {
            places[row] = place;
        }
        let places = Tensor::from_slice(&places, rows.len())?;
        ragged::join(&caches, &places, rows[0].len(), cache)?;
        Tensor::cat(&logits, 0)?.index_select(0, &places)
    }

    fn checked(&self, sequences: &[Vec<u32>]) -> Result<usize> {
        let len = sequences.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(len > 0 && !sequences.iter().any(Vec::is_empty), Argument, "a sequence is empty");
        tokens::expect_in_context(len, self.decoder.context())?;
        tokens::expect_in_vocabulary(sequences.iter().flatten(), self.decoder.vocabulary())?;
        Ok(len)
    }

    /// A state whose cache holds the first part of each of `rows`, and the length of that part.
    fn resumed(&mut self, rows: &[Vec<u32>], groups: usize) -> Result<(State, usize)> {
        let batch = rows.len();
        let len = rows[0].len();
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
        let decoder = self.decoder.clone();
        let shared = cache.clone();
        let forward: Forward = Box::new(move |step| decoder.last_logits(step, &shared));
        State { cache, held: Vec::new(), forward: compile(forward).unwatched() }
    }
}

fn padded(sequence: &[u32], len: usize) -> Vec<u32> {
    [&vec![PAD; len - sequence.len()], sequence].concat()
}

fn padding(row: &[u32]) -> usize {
    row.partition_point(|&id| id == PAD)
}

/// For each of `rows`, the one of `held` in its group that starts most like it; and for how many
/// tokens all of them do. The last token always runs, since its logits are not kept.
fn parents(held: &[Vec<u32>], rows: &[Vec<u32>], groups: usize) -> (Vec<usize>, usize) {
    let held_each = held.len() / groups;
    let rows_each = rows.len() / groups;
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
