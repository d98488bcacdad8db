//! The forward pass. Each row keeps the greatest score so far and the sum of its exponentials, and
//! rescales what it has gathered whenever a later block of keys raises the greatest.

use core::ops::Range;

use rushlight_kernel::{Buffer, Call, Launch, Result};

use super::rows::Running;
use super::{Heads, KEYS, Problem, Sheet, TASK_WORK, sheets};
use crate::matmul::Ahead;
use crate::matmul::{Matrix, Right, Rows, TILE_ROWS, Target};
use crate::pool;

/// The rows whose scores exist at once.
const BAND: usize = 16;
/// The most rows in a task, among which the packing of each block of keys is shared.
const TASK_ROWS: usize = 16 * BAND;

pub(super) struct Forward {
    problem: Problem,
    out: Heads,
    logsumexp: Heads,
    task_rows: usize,
}

impl Forward {
    pub fn new(problem: Problem, call: &Call) -> Self {
        let [out, logsumexp] = [0, 1].map(|i| Heads::new(&call.outputs[i], problem.key_heads));
        let threads = pool::threads().min(problem.work() / TASK_WORK).max(1);
        let parts = problem.rows.div_ceil(TASK_ROWS).max((2 * threads - 1).div_ceil(problem.heads));
        Self {
            out,
            logsumexp,
            task_rows: problem.rows.div_ceil(parts).next_multiple_of(BAND),
            problem,
        }
    }

    unsafe fn task(
        &self,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
        head: usize,
        rows: Range<usize>,
    ) -> Result<()> {
        let (it, kernels, count) = (&self.problem, self.problem.kernels, rows.len());
        let block = it.keys.min(KEYS);
        let (_scratch, [q, out, scores, key_room, value_room]) = sheets([
            [count, it.key_size],
            [count, it.value_size],
            [BAND, block],
            [1, kernels.room(it.key_size, block)],
            [1, kernels.room(block, it.value_size)],
        ])?;
        let (k, v) = (it.k.head(inputs[1], head), it.v.head(inputs[2], head));
        let mask = it.mask.as_ref().map(|mask| mask.head(inputs[3], head));
        let mut running = [Running::EMPTY; TASK_ROWS];

        let ahead = &mut Ahead::new();

        // SAFETY: rows and keys stay within the operands, and the sheets were laid out for them.
        unsafe {
            it.load(it.q.head(inputs[0], head), rows.clone(), q);
            (it.row_kernels.scale)(q, [count, it.key_size], it.scale);
            out.start.write_bytes(0, count * out.pitch);
            let reach = it.reach(mask, rows.clone(), scores);
            for first_key in (0..reach).step_by(KEYS) {
                let keys = first_key..reach.min(first_key + KEYS);
                self.look_ahead(inputs, outputs, head, [&rows, &(keys.end..reach)], ahead);
                let mut packed = None;
                for first in (0..count).step_by(BAND) {
                    let band = rows.start + first..rows.end.min(rows.start + first + BAND);
                    let visible = it.visible(mask, band.clone(), &keys, scores);
                    if visible == 0 {
                        continue;
                    }
                    let (key_panels, value_panels) = *packed.get_or_insert_with(|| {
                        let needed =
                            if count <= BAND { visible } else { it.seen(rows.end - 1, &keys) };
                        let [k, v] = [k, v].map(|side| side.matrix(first_key..first_key + needed));
                        self.pack(&k, &v, [key_room, value_room])
                    });
                    let (q, out) = (q.from(first), out.from(first));
                    if let Some(panels) = &key_panels {
                        kernels.product(
                            q.matrix(),
                            panels,
                            scores,
                            [band.len(), visible, it.key_size],
                            mask.is_some(),
                            ahead,
                        );
                    } else {
                        self.dots(q, &k.matrix(first_key..first_key + visible), scores, band.len());
                    }
                    let seen: [_; BAND] =
                        core::array::from_fn(|i| it.seen(band.start + i, &keys).min(visible));
                    let running = &mut running[first..][..band.len()];
                    (it.row_kernels.weigh)(scores, &seen, visible, running, out);
                    kernels.product(
                        scores.matrix(),
                        &value_panels,
                        out,
                        [band.len(), it.value_size, visible],
                        true,
                        ahead,
                    );
                }
            }
            it.store(out, self.out.head(outputs[0], head), rows.clone(), |i| {
                running[i].normaliser()
            });
            let logsumexp = self.logsumexp.head(outputs[1], head);
            rows.zip(running).for_each(|(row, running)| *logsumexp.at(row) = running.logsumexp());
        }
        Ok(())
    }

    /// Lists what follows a block of keys: the next of the `rest`, or else the output and the next head.
    fn look_ahead(
        &self,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
        mut head: usize,
        [rows, rest]: [&Range<usize>; 2],
        ahead: &mut Ahead,
    ) {
        let it = &self.problem;
        let mut next = rest.clone();
        ahead.clear();
        if next.is_empty() && head + 1 < it.heads {
            self.out.head(outputs[0], head).expect(rows.clone(), ahead);
            (head, next.start) = (head + 1, 0);
            it.q.head(inputs[0], head).expect(rows.clone(), ahead);
        }
        it.k.head(inputs[1], head).expect(next.clone(), ahead);
        it.v.head(inputs[2], head).expect(next, ahead);
    }

    /// Readies a block of keys and values. For so few rows as decoding has, packing does not pay.
    unsafe fn pack(
        &self,
        k: &Matrix,
        v: &Matrix,
        rooms: [Sheet; 2],
    ) -> (Option<Right<f32>>, Right<f32>) {
        let (kernels, few) = (self.problem.kernels, self.problem.rows <= TILE_ROWS);
        // SAFETY: the caller made room for a block.
        unsafe {
            let keys =
                (!few || !k.is_row_major()).then(|| kernels.pack(&k.transposed(), rooms[0].start));
            let values = kernels.in_place(v).filter(|_| few);
            (keys, values.unwrap_or_else(|| kernels.pack(v, rooms[1].start)))
        }
    }

    /// Scores keys where they lie.
    unsafe fn dots(&self, q: Sheet, k: &Matrix, scores: Sheet, rows: usize) {
        let dots = self.problem.kernels.dots.expect("f32 has dot products");
        let [from, to] = &mut [Rows::new(), Rows::new()];
        let to = scores.pointers(to, rows);
        let target =
            Target { continues: self.problem.mask.is_some(), ..Target::plain(to, k.shape[0]) };
        // SAFETY: the caller's sheets have these rows, and `scores` has a column for each key.
        unsafe { dots(q.pointers(from, rows), &k.transposed(), &target) }
    }
}

impl Launch for Forward {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let (it, parts) = (&self.problem, self.problem.rows.div_ceil(self.task_rows));
        let task = |task: usize| {
            // The last rows of a causal head take longest, so they go first.
            let first = (parts - 1 - task % parts) * self.task_rows;
            // SAFETY: the buffers match the specs, and each task writes its own rows.
            unsafe {
                self.task(inputs, outputs, task / parts, first..it.rows.min(first + self.task_rows))
            }
        };
        pool::try_run_if(it.work() >= 2 * TASK_WORK, it.heads * parts, task)
    }
}
