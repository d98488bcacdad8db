//! Which keys a head's rows see. Causality, the window and a cache's fill bound a range, so keys
//! outside it cost nothing. The bias and the padding are what the scores start from.

use core::ops::Range;

use rushlight_kernel::attention::{Inputs, KEYS_PER_BLOCK};

use super::product::Update;
use super::tile::Tile;
use super::{AttentionProblem, BLOCK_KEYS, Head, overlap, relative};
use crate::matmul::Prefetcher;

/// The values of a mask that are checked at once, with no branch between them: a few vectors.
const SCANNED_AT_ONCE: usize = 32;

pub(super) struct Mask<'a> {
    problem: &'a AttentionProblem,
    bias: Option<Head<'a>>,
    padding: Option<Head<'a>>,
    /// The position of the first query.
    start: usize,
    /// The keys that have been written.
    filled: usize,
    /// How far from its own position a query sees.
    behind: usize,
    ahead: usize,
}

impl<'a> Mask<'a> {
    pub fn new(problem: &'a AttentionProblem, inputs: &Inputs<Head<'a>>) -> Self {
        let AttentionProblem { queries, keys, .. } = *problem;
        let start = inputs.start.map(|start| start.integer().clamp(0, keys as i64) as usize);
        let [behind, ahead] = problem.options.reach(queries + keys);
        Self {
            problem,
            bias: inputs.bias,
            padding: inputs.padding,
            start: start.unwrap_or(0),
            filled: start.map_or(keys, |start| keys.min(start + queries)),
            behind,
            ahead,
        }
    }

    /// The keys that a query sees, going by positions alone.
    #[inline]
    fn seen_by(&self, query: usize) -> Range<usize> {
        let position = self.start + query;
        let window = position.saturating_sub(self.behind)..position + self.ahead + 1;
        overlap(&window, &(0..self.filled))
    }

    /// The keys that any of `rows` sees, from the start of a panel and of a block of random bits.
    pub fn visible(&self, rows: &Range<usize>) -> Range<usize> {
        let first = self.seen_by(rows.start / self.problem.group).start;
        let end = self.seen_by((rows.end - 1) / self.problem.group).end;
        let alignment = self.problem.kernels.width.max(KEYS_PER_BLOCK);
        first - first % alignment..end
    }

    /// For each of `rows`, the columns of its scores for `keys` that it sees.
    #[inline(always)]
    pub fn columns(
        &self,
        rows: &Range<usize>,
        keys: &Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        let group = self.problem.group;
        let mut query = rows.start / group;
        let mut next_query_at = (query + 1) * group;
        // Counting saves a division for each row.
        rows.clone().map(move |row| {
            if row == next_query_at {
                query += 1;
                next_query_at += group;
            }
            relative(&overlap(&self.seen_by(query), keys), keys)
        })
    }

    /// The keys of a block that matter to some rows, if any do. If the product of queries and keys is
    /// to be added to something, that is left in `scores`.
    pub fn start_scores(
        &self,
        rows: &Range<usize>,
        block: &Range<usize>,
        scores: &mut Tile,
    ) -> Option<(Range<usize>, Update)> {
        let mut keys = overlap(&self.visible(rows), block);
        let mut update = Update::Replace;
        if let Some(bias) = self.bias
            && !keys.is_empty()
        {
            let mut scores = scores.part(0..rows.len(), keys.len());
            scores.load(self.problem.kernels, bias.columns(&keys), rows);
            keys.end = keys.start + unhidden_columns(&scores);
            update = Update::Add;
        }
        if let Some(padding) = self.padding
            && !keys.is_empty()
        {
            let buffer = &mut [0.0; BLOCK_KEYS];
            let mut loaded = Tile::of_row(buffer, keys.len());
            loaded.load(self.problem.kernels, padding.columns(&keys), &(0..1));
            let padding = &loaded.row(0)[..unhidden_columns(&loaded)];
            keys.end = keys.start + padding.len();
            // Padding at the end has just been cut off, and there is seldom any other.
            if any(padding, |value| value != 0.0) {
                self.add_padding(padding, &mut scores.part(0..rows.len(), keys.len()), update);
                update = Update::Add;
            }
        }
        if keys.is_empty() { None } else { Some((keys, update)) }
    }

    fn add_padding(&self, padding: &[f32], scores: &mut Tile, update: Update) {
        for row in 0..scores.rows() {
            match update {
                Update::Replace => scores.row_mut(row).copy_from_slice(padding),
                Update::Add => (self.problem.row_kernels.add)(scores.row_mut(row), padding),
            }
        }
    }

    /// Lists the bias that some rows will read. It is too large to stay in the cache.
    pub fn prefetch(&self, rows: &Range<usize>, block: &Range<usize>, prefetcher: &mut Prefetcher) {
        if let Some(bias) = self.bias
            && !rows.is_empty()
        {
            bias.columns(&overlap(&self.visible(rows), block)).prefetch(rows, prefetcher);
        }
    }
}

/// The columns of a mask, without those at its end that it hides from every row.
fn unhidden_columns(mask: &Tile) -> usize {
    // Later rows usually see more, and leave less of the others to scan.
    let mut columns = 0;
    for row in (0..mask.rows()).rev() {
        columns += unhidden_len(&mask.row(row)[columns..]);
    }
    columns
}

/// The length of a row of a mask, up to the last element that it shows.
fn unhidden_len(row: &[f32]) -> usize {
    let shows = |value: f32| value != f32::NEG_INFINITY;
    let (_, chunks) = row.as_rchunks::<SCANNED_AT_ONCE>();
    let hidden_chunks = chunks.iter().rev().take_while(|chunk| !any(*chunk, shows)).count();
    let rest = &row[..row.len() - hidden_chunks * SCANNED_AT_ONCE];
    rest.iter().rposition(|&value| shows(value)).map_or(0, |last| last + 1)
}

/// Unlike `Iterator::any`, this does not stop early, and so is vectorised.
#[inline]
fn any(values: &[f32], test: impl Fn(f32) -> bool) -> bool {
    values.iter().fold(false, |found, &value| found | test(value))
}
