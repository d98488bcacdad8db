//! The forward pass. Each row keeps an [`OnlineSoftmax`] of its scores so far, and rescales the
//! output that it has accumulated whenever a later block of keys raises their maximum.

use core::ops::Range;

use rushlight_kernel::attention::Inputs;
use rushlight_kernel::{Buffer, Call, Launch, Result};

use super::product::{Multiplier, PanelCache, RightFactor, Update};
use super::softmax::{OnlineSoftmax, ScoreBlock};
use super::tile::Tile;
use super::workspace::{Carver, Workspace};
use super::{
    AttentionProblem, BLOCK_KEYS, HeadInputs, HeadLayout, Heads, blocks_of, overlap, relative,
};
use crate::matmul::{Prefetcher, TILE_ROWS};
use crate::pool;

/// The rows whose scores exist at once. With a block of keys, they fill half of an L1 cache.
const BLOCK_ROWS: usize = 16;
/// The most rows in a task, which packs each block of keys once for them all. As for a matmul's
/// frozen weight, packing is then under a twentieth of the products.
const MOST_TASK_ROWS: usize = 16 * BLOCK_ROWS;
/// With two each, threads finish at nearly the same time.
const TASKS_PER_THREAD: usize = 2;

pub(super) struct Forward {
    problem: AttentionProblem,
    out: HeadLayout,
    logsumexp: HeadLayout,
}

impl Forward {
    pub fn new(problem: AttentionProblem, call: &Call) -> Self {
        let out = HeadLayout::new(&call.outputs[0], problem.key_heads);
        let logsumexp = HeadLayout::new(&call.outputs[1], problem.key_heads);
        Self { problem, out, logsumexp }
    }

    /// The rows in each task of a head but the last.
    fn task_rows(&self, threads: usize) -> usize {
        let AttentionProblem { heads, rows, .. } = self.problem;
        // One thread needs only one task.
        let wanted = (TASKS_PER_THREAD * threads - 1).div_ceil(heads);
        let tasks = rows.div_ceil(MOST_TASK_ROWS).max(wanted);
        rows.div_ceil(tasks).next_multiple_of(BLOCK_ROWS)
    }
}

impl Launch for Forward {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let problem = &self.problem;
        // SAFETY: the caller's buffers fit the specs, and no input is an output.
        let run = unsafe {
            ForwardRun {
                problem,
                inputs: problem.within(problem.options.inputs(inputs)),
                out: self.out.within(outputs[0]),
                logsumexp: self.logsumexp.within(outputs[1]),
            }
        };
        let threads = problem.useful_threads(&run.inputs, 1);
        let task_rows = self.task_rows(threads);
        let per_head = problem.rows.div_ceil(task_rows);
        pool::try_run_if(threads > 1, problem.heads * per_head, |task| {
            // The last rows of a causal head take longest, so they go first.
            let first = (per_head - 1 - task % per_head) * task_rows;
            let rows = first..problem.rows.min(first + task_rows);
            // SAFETY: each task has rows of its own.
            unsafe { run.task(task / per_head, &rows) }
        })
    }
}

/// The operands of one run.
struct ForwardRun<'a> {
    problem: &'a AttentionProblem,
    inputs: Inputs<Heads<'a>>,
    out: Heads<'a>,
    logsumexp: Heads<'a>,
}

/// A task's working memory.
struct ForwardTiles<'a> {
    /// For all the task's rows.
    q: Tile<'a>,
    out: Tile<'a>,
    /// For a block of keys.
    k_transposed: PanelCache<'a>,
    v: PanelCache<'a>,
    /// For a block of rows by a block of keys.
    scores: Tile<'a>,
    multiplier: Multiplier<'a>,
}

impl<'a> ForwardTiles<'a> {
    fn new(carver: &mut Carver<'a>, problem: &AttentionProblem, rows: usize, keys: usize) -> Self {
        let keys = keys.min(BLOCK_KEYS);
        let scores = [rows.min(BLOCK_ROWS), keys];
        Self {
            q: carver.tile([rows, problem.key_width]),
            out: carver.tile([rows, problem.value_width]),
            scores: carver.tile(scores),
            multiplier: Multiplier::new(carver, problem, scores),
            k_transposed: carver.panels(problem, [problem.key_width, keys]),
            v: carver.panels(problem, [keys, problem.value_width]),
        }
    }
}

/// Some rows of one head, on their way through the keys.
struct ForwardTask<'a, 't> {
    problem: &'a AttentionProblem,
    head: &'a HeadInputs<'a>,
    rows: &'a Range<usize>,
    tiles: ForwardTiles<'t>,
    softmaxes: &'a mut [OnlineSoftmax],
}

impl ForwardRun<'_> {
    /// # Safety
    /// Nothing else is using these rows of the head's outputs.
    unsafe fn task(&self, number: usize, rows: &Range<usize>) -> Result<()> {
        let problem = self.problem;
        let head = &problem.head(&self.inputs, number);
        let visible = head.mask.visible(rows);
        let mut workspace = Workspace::default();
        let mut tiles = workspace
            .carve(|carver| ForwardTiles::new(carver, problem, rows.len(), visible.len()))?;
        tiles.q.load(problem.kernels, head.q, rows);
        problem.scale_queries(&mut tiles.q);
        let softmaxes = &mut [OnlineSoftmax::EMPTY; MOST_TASK_ROWS][..rows.len()];
        if let Some(sinks) = head.sinks {
            for (softmax, row) in softmaxes.iter_mut().zip(rows.clone()) {
                *softmax = OnlineSoftmax::of(sinks.statistic(row));
            }
        }

        let mut task = ForwardTask { problem, head, rows, tiles, softmaxes };
        for key_block in blocks_of(visible.clone(), BLOCK_KEYS) {
            self.prefetch_after(
                number,
                rows,
                &key_block,
                &visible,
                &mut task.tiles.multiplier.prefetcher,
            );
            for row_block in blocks_of(rows.clone(), BLOCK_ROWS) {
                task.attend(&row_block, &key_block);
            }
        }

        let normaliser = |row: usize| task.softmaxes[row].normaliser();
        // SAFETY: these are the caller's rows.
        unsafe {
            problem.row_kernels.store(&task.tiles.out, normaliser, self.out.head(number), rows)
        };
        let logsumexp = self.logsumexp.head(number);
        for (row, softmax) in rows.clone().zip(&*task.softmaxes) {
            // SAFETY: as above.
            unsafe { logsumexp.fill(row, softmax.logsumexp()) };
        }
        Ok(())
    }

    /// Lists what follows a block of keys: the next block, or else the output and the start of the
    /// next head.
    fn prefetch_after(
        &self,
        head: usize,
        rows: &Range<usize>,
        key_block: &Range<usize>,
        visible: &Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        let Inputs { q, k, v, .. } = self.inputs;
        let later_keys = key_block.end..visible.end;
        prefetcher.clear();
        if !later_keys.is_empty() {
            k.head(head).prefetch(&later_keys, prefetcher);
            v.head(head).prefetch(&later_keys, prefetcher);
        } else if head + 1 < self.problem.heads {
            self.out.head(head).prefetch(rows, prefetcher);
            q.head(head + 1).prefetch(rows, prefetcher);
            k.head(head + 1).prefetch(visible, prefetcher);
            v.head(head + 1).prefetch(visible, prefetcher);
        }
    }
}

impl ForwardTask<'_, '_> {
    /// One step of FlashAttention: `out += softmax(q · kᵀ) · v`, for a block of each.
    fn attend(&mut self, rows: &Range<usize>, key_block: &Range<usize>) {
        let Self { problem, head, .. } = *self;
        let tiles = &mut self.tiles;
        let multiplier = &mut tiles.multiplier;
        let Some((keys, update)) = head.mask.start_scores(rows, key_block, &mut tiles.scores)
        else {
            return;
        };
        let next_rows = overlap(&(rows.end..rows.end + BLOCK_ROWS), self.rows);
        head.mask.prefetch(&next_rows, key_block, &mut multiplier.prefetcher);
        // Other rows of the task may see more of the block.
        let packed = if rows == self.rows { &keys } else { key_block };
        // For so few rows as decoding has, packing does not pay.
        let has_few_rows = problem.rows <= TILE_ROWS;
        let own = relative(rows, self.rows);
        let mut q = tiles.q.whole_rows(own.clone());
        let mut out = tiles.out.whole_rows(own.clone());
        let mut scores = tiles.scores.part(0..rows.len(), keys.len());

        if has_few_rows && head.k.row(0).is_row_major() {
            multiplier.scores_by_dots(&mut scores, update, &mut q, head.k, &keys);
        } else {
            let k = tiles.k_transposed.of_transposed(head.k, packed, &keys);
            multiplier.scores(&mut scores, update, &q, k);
        }
        let block = ScoreBlock { head, rows, keys: &keys };
        (problem.row_kernels.softmax)(&block, &mut scores, &mut self.softmaxes[own], &mut out);
        let v = match RightFactor::in_place(problem.kernels, head.v, &keys) {
            Some(v) if has_few_rows => v,
            _ => tiles.v.of(head.v, packed, &keys),
        };
        multiplier.product(&mut out, Update::Add, scores.as_left(), v);
    }
}
