//! The forward pass. Each row keeps the greatest score so far and the sum of its exponentials, and
//! rescales what it has gathered whenever a later block of keys raises the greatest.

use core::ops::Range;

use rushlight_kernel::attention::Inputs;
use rushlight_kernel::{Buffer, Call, Launch, Result};

use super::softmax::{Place, Running};
use super::tile::{Multiplier, RightFactor, Tile, Workspace, Write};
use super::{BLOCK, Heads, Operand, Problem, overlap, pieces, relative};
use crate::matmul::{Prefetcher, TILE_ROWS};
use crate::pool;

/// The rows whose scores exist at once.
const BAND: usize = 16;
/// The most rows in a task, among which the packing of each block of keys is shared.
const TASK_ROWS: usize = 16 * BAND;

pub(super) struct Forward {
    problem: Problem,
    out: Heads,
    logsumexp: Heads,
}

impl Forward {
    pub fn new(problem: Problem, call: &Call) -> Self {
        let [out, logsumexp] = [0, 1].map(|i| Heads::new(&call.outputs[i], problem.key_heads));
        Self { problem, out, logsumexp }
    }
}

impl Launch for Forward {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let problem = &self.problem;
        // SAFETY: the caller's buffers fit the specs, and no input is an output.
        let pass = unsafe {
            Pass {
                problem,
                inputs: problem.within(problem.options.inputs(inputs)),
                out: self.out.within(outputs[0]),
                logsumexp: self.logsumexp.within(outputs[1]),
            }
        };
        let threads = problem.useful_threads(&pass.inputs, 1);
        // About two tasks for each thread, so that they finish together.
        let least = problem.rows.div_ceil(TASK_ROWS).max((2 * threads - 1).div_ceil(problem.heads));
        let task_rows = problem.rows.div_ceil(least).next_multiple_of(BAND);
        let per_head = problem.rows.div_ceil(task_rows);
        pool::try_run_if(threads > 1, problem.heads * per_head, |task| {
            // The last rows of a causal head take longest, so they go first.
            let first = (per_head - 1 - task % per_head) * task_rows;
            // SAFETY: each task has rows of its own.
            unsafe { pass.task(task / per_head, &(first..problem.rows.min(first + task_rows))) }
        })
    }
}

/// One run of the forward.
struct Pass<'a> {
    problem: &'a Problem,
    inputs: Inputs<Operand<'a>>,
    out: Operand<'a>,
    logsumexp: Operand<'a>,
}

impl Pass<'_> {
    /// # Safety
    /// Nothing else is using these rows of the head's outputs.
    unsafe fn task(&self, number: usize, rows: &Range<usize>) -> Result<()> {
        let Problem { kernels, pairs, row_kernels, key_width, value_width, .. } = *self.problem;
        let head = &self.problem.head(&self.inputs, number);
        let visible = head.mask.visible(rows);
        let block_len = visible.len().min(BLOCK);
        let scores = [rows.len().min(BAND), block_len];
        let mut workspace = Workspace::new(
            kernels,
            [
                [rows.len(), key_width],
                [rows.len(), value_width],
                scores,
                self.problem.left_factors(scores),
            ],
            [[key_width, block_len], [block_len, value_width]],
        )?
        .with_pairs(pairs);
        let ([mut q, mut out, mut scores, left], [mut key_panels, mut value_panels]) =
            workspace.split();
        let mut multiplier = Multiplier::new(kernels, pairs, left);
        // For so few rows as decoding has, packing does not pay.
        let few_rows = self.problem.rows <= TILE_ROWS;

        q.load(kernels, head.q, rows);
        self.problem.scale_queries(&mut q);
        let scale = self.problem.scale_of_sums();
        let running = &mut [Running::EMPTY; TASK_ROWS][..rows.len()];
        if let Some(sinks) = head.sinks {
            for (running, row) in running.iter_mut().zip(rows.clone()) {
                *running = Running::of(sinks.statistic(row));
            }
        }

        for block in pieces(visible.clone(), BLOCK) {
            self.look_ahead(
                number,
                rows,
                &(block.end..visible.end),
                &visible,
                &mut multiplier.ahead,
            );
            for band in pieces(rows.clone(), BAND) {
                let Some((keys, write)) = head.mask.start_scores(&band, &block, &mut scores) else {
                    continue;
                };
                let next_band = overlap(&(band.end..band.end + BAND), rows);
                head.mask.prefetch(&next_band, &block, &mut multiplier.ahead);
                let packed = if band == *rows { &keys } else { &block };
                let own = relative(&band, rows);
                let mut scores = scores.part(0..band.len(), keys.len());
                let mut q = q.band(own.clone());
                let mut out = out.band(own.clone());

                if few_rows && head.k.row(0).is_row_major() {
                    multiplier.dots(
                        &mut scores,
                        write,
                        scale.unwrap_or(1.0),
                        &mut q,
                        head.k,
                        &keys,
                    );
                } else {
                    let k =
                        key_panels.of_transposed(head.k, packed).columns(relative(&keys, packed));
                    multiplier.scaled_product(&mut scores, write, scale, q.left(), k);
                }
                let place = Place { head, rows: &band, keys: &keys };
                (row_kernels.weigh)(&place, &mut scores, &mut running[own], &mut out);
                let v = match RightFactor::in_place(kernels, head.v, &keys) {
                    Some(v) if few_rows => v,
                    _ => value_panels.of(head.v, packed, &keys),
                };
                multiplier.product(&mut out, Write::Add, scores.left(), v);
            }
        }
        // SAFETY: the caller makes the same promise.
        unsafe { self.finish(number, rows, &out, running) };
        Ok(())
    }

    /// # Safety
    /// As [`Self::task`].
    unsafe fn finish(&self, head: usize, rows: &Range<usize>, out: &Tile, running: &[Running]) {
        let normaliser = |row: usize| running[row].normaliser();
        // SAFETY: these are the caller's rows.
        unsafe { self.problem.row_kernels.store(out, normaliser, self.out.head(head), rows) };
        let logsumexp = self.logsumexp.head(head);
        for (row, running) in rows.clone().zip(running) {
            // SAFETY: as above.
            unsafe { logsumexp.fill(row, running.logsumexp()) };
        }
    }

    /// Lists what follows a block of keys: the next of the `rest`, or else the output and the start
    /// of the next head.
    fn look_ahead(
        &self,
        head: usize,
        rows: &Range<usize>,
        rest: &Range<usize>,
        visible: &Range<usize>,
        ahead: &mut Prefetcher,
    ) {
        let Inputs { q, k, v, .. } = self.inputs;
        ahead.clear();
        if !rest.is_empty() {
            k.head(head).prefetch(rest, ahead);
            v.head(head).prefetch(rest, ahead);
        } else if head + 1 < self.problem.heads {
            self.out.head(head).prefetch(rows, ahead);
            q.head(head + 1).prefetch(rows, ahead);
            k.head(head + 1).prefetch(visible, ahead);
            v.head(head + 1).prefetch(visible, ahead);
        }
    }
}
