//! One task of the backward. For each block of keys and each block of rows, as in FlashAttention:
//!
//! ```text
//! weights = exp(q · kᵀ − logsumexp)         dq += dscores · k
//! dweights = grad · vᵀ                      dk += dscoresᵀ · q
//! dscores = weights ∘ (dweights − delta)    dv += weightsᵀ · grad
//! ```
//!
//! A row's `delta` is the dot product of its `grad` and its `out`.

use core::ops::Range;

use rushlight_kernel::Result;
use rushlight_kernel::attention::Inputs;

use super::shared_bias::{PartialSums, Teams};
use super::wavefront::Turn;
use crate::attention::product::{Multiplier, PanelCache, Update};
use crate::attention::softmax::{ScoreBlock, shift};
use crate::attention::tile::Tile;
use crate::attention::workspace::{Carver, Workspace};
use crate::attention::{
    AttentionProblem, BLOCK_KEYS, Head, HeadInputs, Heads, blocks_of, overlap, relative,
};
use crate::matmul::Prefetcher;

pub(super) struct BackwardTask<'a> {
    pub team: usize,
    /// Which of the team's heads it takes. If not all, the `turn` keeps it behind those before.
    pub members: Range<usize>,
    pub turn: Option<&'a Turn<'a>>,
    pub rows: Range<usize>,
    pub keys: Range<usize>,
    /// Whether it finds the gradients of the queries and sinks, for its rows.
    pub for_rows: bool,
    /// Whether it finds those of the keys, values and bias, for its keys.
    pub for_keys: bool,
}

impl BackwardTask<'_> {
    pub fn whole(problem: &AttentionProblem, team: usize) -> Self {
        Self {
            team,
            members: 0..problem.heads,
            turn: None,
            rows: 0..problem.rows,
            keys: 0..problem.keys,
            for_rows: true,
            for_keys: true,
        }
    }
}

/// The operands of one run.
pub(super) struct BackwardRun<'a> {
    pub problem: &'a AttentionProblem,
    pub teams: &'a Teams,
    pub block_rows: usize,
    pub inputs: Inputs<Heads<'a>>,
    pub grad: Heads<'a>,
    pub out: Heads<'a>,
    pub logsumexp: Heads<'a>,
    pub dq: Heads<'a>,
    pub dk: Heads<'a>,
    pub dv: Heads<'a>,
    pub dsinks: Option<Heads<'a>>,
    pub dbias: Option<PartialSums<'a>>,
}

/// A task's working memory.
struct BackwardTiles<'a> {
    /// For all the task's rows. `deltas` is one row.
    dq: Tile<'a>,
    deltas: Tile<'a>,
    /// For a block of keys.
    dk: Tile<'a>,
    dv: Tile<'a>,
    k: PanelCache<'a>,
    k_transposed: PanelCache<'a>,
    v_transposed: PanelCache<'a>,
    /// For a block of rows.
    q: Tile<'a>,
    grad: Tile<'a>,
    out: Tile<'a>,
    /// Where `q` or `grad` is packed as a right factor.
    packed_rows: PanelCache<'a>,
    /// For a block of rows by a block of keys. These start as the scores and as `dweights`.
    weights: Tile<'a>,
    dscores: Tile<'a>,
    multiplier: Multiplier<'a>,
    /// Whether `dq`, `dk` and `dv` have never been added to, and so need no clearing.
    is_fresh: bool,
}

impl<'a> BackwardTiles<'a> {
    fn new(carver: &mut Carver<'a>, run: &BackwardRun, task: &BackwardTask) -> Self {
        let problem = run.problem;
        let AttentionProblem { key_width, value_width, .. } = *problem;
        let rows = task.rows.len().min(run.block_rows);
        let keys = task.keys.len().min(BLOCK_KEYS);
        let own_rows = if task.for_rows { task.rows.len() } else { 0 };
        let own_keys = if task.for_keys { keys } else { 0 };
        let packed_rows = if problem.pairs.is_some() { rows } else { 0 };
        Self {
            dq: carver.tile([own_rows, key_width]),
            deltas: carver.tile([1, task.rows.len()]),
            dk: carver.tile([own_keys, key_width]),
            dv: carver.tile([own_keys, value_width]),
            q: carver.tile([rows, key_width]),
            grad: carver.tile([rows, value_width]),
            out: carver.tile([rows, value_width]),
            weights: carver.tile([rows, keys]),
            dscores: carver.tile([rows, keys]),
            multiplier: Multiplier::new(carver, problem, [rows, keys]),
            k: carver.panels(problem, [keys, key_width]),
            k_transposed: carver.panels(problem, [key_width, keys]),
            v_transposed: carver.panels(problem, [value_width, keys]),
            packed_rows: carver.panels(problem, [packed_rows, key_width.max(value_width)]),
            is_fresh: true,
        }
    }
}

impl BackwardRun<'_> {
    /// # Safety
    /// No other task is for the same rows, or the same keys, of these heads; nor for the same keys
    /// of this team, unless both have turns in one wavefront.
    pub unsafe fn task(&self, task: &BackwardTask) -> Result<()> {
        let bias_sums = if task.for_keys { self.dbias.as_ref() } else { None };
        // This comes before anything that can fail, since later turns rely on it.
        if let Some(sums) = bias_sums
            && task.members.start == 0
        {
            // SAFETY: these keys of the team are this task's, until it has taken a step.
            unsafe { sums.clear(task.team, &task.keys) };
        }
        let mut workspace = Workspace::default();
        let mut tiles = workspace.carve(|carver| BackwardTiles::new(carver, self, task))?;

        for number in self.teams.heads(task.team).skip(task.members.start).take(task.members.len())
        {
            let head = HeadTask {
                run: self,
                task,
                number,
                inputs: self.problem.head(&self.inputs, number),
                grad: self.grad.head(number),
                logsumexp: self.logsumexp.head(number),
                dbias: bias_sums.map(|sums| sums.head(task.team, number)),
            };
            head.find_gradients(&mut tiles);
        }
        Ok(())
    }
}

/// A task's work on one head. Only [`BackwardRun::task`] makes one, so its part of each gradient is
/// its own.
struct HeadTask<'a> {
    run: &'a BackwardRun<'a>,
    task: &'a BackwardTask<'a>,
    number: usize,
    inputs: HeadInputs<'a>,
    grad: Head<'a>,
    logsumexp: Head<'a>,
    dbias: Option<Head<'a>>,
}

/// One step of a task.
struct BlockPair<'a> {
    rows: &'a Range<usize>,
    key_block: &'a Range<usize>,
    /// The keys of that block that any of the task's rows sees.
    packed_keys: &'a Range<usize>,
}

impl HeadTask<'_> {
    fn find_gradients(&self, tiles: &mut BackwardTiles) {
        let task = self.task;
        self.find_deltas(tiles);
        if !tiles.is_fresh {
            tiles.dq.clear();
        }
        let visible = self.inputs.mask.visible(&task.rows);
        for key_block in blocks_of(task.keys.clone(), BLOCK_KEYS) {
            if !tiles.is_fresh {
                tiles.dk.clear();
                tiles.dv.clear();
            }
            tiles.is_fresh = false;
            self.prefetch_after(&key_block, &mut tiles.multiplier.prefetcher);
            let packed_keys = &overlap(&visible, &key_block);
            for rows in blocks_of(task.rows.clone(), self.run.block_rows) {
                let pair = BlockPair { rows: &rows, key_block: &key_block, packed_keys };
                if let Some(keys) = self.find_dscores(&pair, tiles) {
                    self.add_to_dbias(&rows, &keys, &tiles.dscores);
                    self.add_to_gradients(&pair, &keys, tiles);
                }
                if let Some(turn) = task.turn {
                    turn.complete_step();
                }
            }
            if task.for_keys {
                self.store_key_gradients(&key_block, tiles);
            }
        }
        if task.for_rows {
            self.store_row_gradients(tiles);
        }
    }

    fn find_deltas(&self, tiles: &mut BackwardTiles) {
        let AttentionProblem { kernels, row_kernels, .. } = *self.run.problem;
        for rows in blocks_of(self.task.rows.clone(), self.run.block_rows) {
            let mut grad = tiles.grad.whole_rows(0..rows.len());
            let mut out = tiles.out.whole_rows(0..rows.len());
            grad.load(kernels, self.grad, &rows);
            out.load(kernels, self.run.out.head(self.number), &rows);
            let deltas = &mut tiles.deltas.row_mut(0)[relative(&rows, &self.task.rows)];
            (row_kernels.row_dots)(&grad, &out, deltas);
        }
    }

    /// Fills the tiles `q`, `grad`, `weights` and `dscores`, and returns the keys that the last two
    /// are for. It is `None` if the rows see none of the block.
    fn find_dscores(&self, pair: &BlockPair, tiles: &mut BackwardTiles) -> Option<Range<usize>> {
        let BlockPair { rows, key_block, packed_keys } = *pair;
        let problem = self.run.problem;
        let inputs = &self.inputs;
        let (keys, update) = inputs.mask.start_scores(rows, key_block, &mut tiles.weights)?;
        let multiplier = &mut tiles.multiplier;
        let next_rows = overlap(&(rows.end..rows.end + self.run.block_rows), &self.task.rows);
        inputs.mask.prefetch(&next_rows, key_block, &mut multiplier.prefetcher);
        if let Some(dbias) = self.dbias {
            dbias.columns(&keys).prefetch(rows, &mut multiplier.prefetcher);
        }

        let mut q = tiles.q.whole_rows(0..rows.len());
        q.load(problem.kernels, inputs.q, rows);
        problem.scale_queries(&mut q);
        let mut scores = tiles.weights.part(0..rows.len(), keys.len());
        let k = tiles.k_transposed.of_transposed(inputs.k, packed_keys, &keys);
        multiplier.scores(&mut scores, update, &q, k);

        let mut grad = tiles.grad.whole_rows(0..rows.len());
        grad.load(problem.kernels, self.grad, rows);
        let mut dweights = tiles.dscores.part(0..rows.len(), keys.len());
        let v = tiles.v_transposed.of_transposed(inputs.v, packed_keys, &keys);
        multiplier.product(&mut dweights, Update::Replace, grad.as_left(), v);

        let block = ScoreBlock { head: inputs, rows, keys: &keys };
        let deltas = &tiles.deltas.row(0)[relative(rows, &self.task.rows)];
        let softmax_backward = problem.row_kernels.softmax_backward;
        softmax_backward(&block, &mut scores, &mut dweights, self.logsumexp, deltas);
        Some(keys)
    }

    fn add_to_dbias(&self, rows: &Range<usize>, keys: &Range<usize>, dscores: &Tile) {
        let Some(dbias) = self.dbias else { return };
        if let Some(turn) = self.task.turn {
            turn.wait();
        }
        let dbias = dbias.columns(keys);
        let add = self.run.problem.row_kernels.add;
        for (number, row) in rows.clone().enumerate() {
            let terms = &dscores.row(number)[..keys.len()];
            // SAFETY: this part of the team's sum has been cleared, and it is this head's turn.
            unsafe { dbias.update(row, |sums| add(sums, terms)) };
        }
    }

    /// Adds what [`Self::find_dscores`] left to the tiles `dq`, `dk` and `dv`.
    fn add_to_gradients(&self, pair: &BlockPair, keys: &Range<usize>, tiles: &mut BackwardTiles) {
        let BlockPair { rows, key_block, packed_keys } = *pair;
        let multiplier = &mut tiles.multiplier;
        let dscores = tiles.dscores.part(0..rows.len(), keys.len());
        if self.task.for_rows {
            let mut dq = tiles.dq.whole_rows(relative(rows, &self.task.rows));
            let k = tiles.k.of(self.inputs.k, packed_keys, keys);
            multiplier.product(&mut dq, Update::Add, dscores.as_left(), k);
        }
        if self.task.for_keys {
            let mut dk = tiles.dk.whole_rows(relative(keys, key_block));
            let q = tiles.q.whole_rows(0..rows.len());
            let q = tiles.packed_rows.of_tile(&q);
            multiplier.product(&mut dk, Update::Add, dscores.as_left().transposed(), q);

            let mut dv = tiles.dv.whole_rows(relative(keys, key_block));
            let weights = tiles.weights.part(0..rows.len(), keys.len());
            let grad = tiles.grad.whole_rows(0..rows.len());
            let grad = tiles.packed_rows.of_tile(&grad);
            multiplier.product(&mut dv, Update::Add, weights.as_left().transposed(), grad);
        }
    }

    fn store_key_gradients(&self, keys: &Range<usize>, tiles: &BackwardTiles) {
        let BackwardRun { problem, dk, dv, .. } = *self.run;
        // Otherwise the queries, of which `dk` is a sum, had the scale already.
        let scale = problem.scale_of_sums().unwrap_or(1.0);
        // SAFETY: these keys are the task's.
        unsafe { problem.row_kernels.store(&tiles.dk, |_| scale, dk.head(self.number), keys) };
        // SAFETY: as above.
        unsafe { problem.row_kernels.store(&tiles.dv, |_| 1.0, dv.head(self.number), keys) };
    }

    fn store_row_gradients(&self, tiles: &BackwardTiles) {
        let BackwardRun { problem, dq, dsinks, .. } = *self.run;
        let rows = &self.task.rows;
        let scale = problem.options.scale as f32;
        // SAFETY: these rows are the task's.
        unsafe { problem.row_kernels.store(&tiles.dq, |_| scale, dq.head(self.number), rows) };

        let (Some(sinks), Some(dsinks)) = (self.inputs.sinks, dsinks) else { return };
        let dsinks = dsinks.head(self.number);
        for (row, delta) in rows.clone().zip(tiles.deltas.row(0)) {
            let weight = libm::expf(sinks.statistic(row) - shift(self.logsumexp.statistic(row)));
            // SAFETY: as above.
            unsafe { dsinks.fill(row, -weight * delta) };
        }
    }

    /// Lists where a block of keys' gradients go and, after the last, what the next head reads.
    fn prefetch_after(&self, key_block: &Range<usize>, prefetcher: &mut Prefetcher) {
        let Self { run, task, number, .. } = *self;
        prefetcher.clear();
        let is_last = task.for_rows && task.for_keys && key_block.end == task.keys.end;
        if is_last && number + 1 < run.problem.heads {
            for operand in [run.grad, run.out, run.inputs.q] {
                operand.head(number + 1).prefetch(&task.rows, prefetcher);
            }
            for operand in [run.inputs.k, run.inputs.v] {
                operand.head(number + 1).prefetch(&task.keys, prefetcher);
            }
            run.dq.head(number).prefetch(&task.rows, prefetcher);
        }
        if task.for_keys {
            run.dk.head(number).prefetch(key_block, prefetcher);
            run.dv.head(number).prefetch(key_block, prefetcher);
        }
    }
}
