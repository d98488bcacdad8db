//! The backward pass, which recomputes each block of weights from the scores and `logsumexp`.
//!
//! A task is usually a whole head, and finds all three gradients from five products. With too few
//! heads for the threads, some tasks take a block of keys and others some rows, for seven products.
//! Either way each sum is taken in the same order.

use core::ops::Range;

use rushlight_kernel::{Buffer, Call, Launch, Result};

use super::{Heads, KEYS, Problem, TASK_WORK, sheets};
use crate::matmul::Ahead;
use crate::matmul::BAND;
use crate::pool;

/// The bands in a task that takes rows.
const TASK_BANDS: usize = 4;

pub(super) struct Backward {
    problem: Problem,
    /// The first three inputs, and the outputs.
    grad: Heads,
    out: Heads,
    logsumexp: Heads,
    gradients: [Heads; 3],
    /// The rows whose weights exist at once.
    band: usize,
    whole_heads: bool,
}

struct Task {
    head: usize,
    rows: Range<usize>,
    keys: Range<usize>,
    /// Whether it finds `dq` for its rows, and `dk` and `dv` for its keys.
    for_rows: bool,
    for_keys: bool,
}

impl Backward {
    pub fn new(problem: Problem, call: &Call) -> Self {
        let heads = |spec| Heads::new(spec, problem.key_heads);
        let [grad, out, logsumexp] = [0, 1, 2].map(|i| heads(&call.inputs[i]));
        let gradients = [0, 1, 2].map(|i| heads(&call.outputs[i]));
        // Taller bands update `dk` and `dv` less often, but waste more above a causal diagonal.
        let band = if problem.causal && problem.keys <= KEYS { 32 } else { BAND };
        let threads = pool::threads().min(problem.work() / TASK_WORK).max(1);
        let whole_heads = 5 * problem.heads.next_multiple_of(threads) <= 7 * problem.heads
            || problem.keys <= KEYS;
        Self { problem, grad, out, logsumexp, gradients, band, whole_heads }
    }

    unsafe fn task(&self, inputs: &[&Buffer], outputs: &[&Buffer], task: Task) -> Result<()> {
        let (it, kernels, head) = (&self.problem, self.problem.kernels, task.head);
        let (block, sizes) = (it.keys.min(KEYS), [it.key_size, it.value_size]);
        let (_scratch, [dq, dk, dv, rooms @ .., q, grad, out, weights, slopes]) = sheets([
            [if task.for_rows { task.rows.len() } else { 0 }, sizes[0]],
            [block, sizes[0]],
            [block, sizes[1]],
            [1, kernels.room(sizes[0], block)],
            [1, kernels.room(sizes[1], block)],
            [1, kernels.room(block, sizes[0])],
            [BAND, sizes[0]],
            [BAND, sizes[1]],
            [BAND, sizes[1]],
            [BAND, block],
            [BAND, block],
        ])?;
        let (k, v) = (it.k.head(inputs[4], head), it.v.head(inputs[5], head));
        let mask = it.mask.as_ref().map(|mask| mask.head(inputs[6], head));
        let logsumexp = self.logsumexp.head(inputs[2], head);
        let gradient = |i: usize| self.gradients[i].head(outputs[i], head);

        let ahead = &mut Ahead::new();

        // SAFETY: rows and keys stay within the operands, and the sheets were laid out for them.
        unsafe {
            dq.start.write_bytes(0, dk.start.offset_from_unsigned(dq.start));
            // Spare lanes are multiplied too, and stale bits in them could be slow subnormals.
            q.start.write_bytes(0, weights.start.offset_from_unsigned(q.start));
            for first_key in task.keys.clone().step_by(KEYS) {
                let keys = first_key..task.keys.end.min(first_key + KEYS);
                dk.start.write_bytes(0, rooms[0].start.offset_from_unsigned(dk.start));
                self.look_ahead(inputs, outputs, &task, &keys, ahead);
                let mut packed = None;
                for first in task.rows.clone().step_by(self.band) {
                    let band = first..task.rows.end.min(first + self.band);
                    let (count, visible) =
                        (band.len(), it.visible(mask, band.clone(), &keys, weights));
                    if visible == 0 {
                        continue;
                    }
                    let panels = packed.get_or_insert_with(|| {
                        let (k, v) = (k.matrix(keys.clone()), v.matrix(keys.clone()));
                        let sides = [k.transposed(), v.transposed(), k];
                        [0, 1, 2].map(|i| kernels.pack(&sides[i], rooms[i].start))
                    });
                    it.load(it.q.head(inputs[3], head), band.clone(), q);
                    (it.row_kernels.scale)(q, [count, sizes[0]], it.scale);
                    it.load(self.grad.head(inputs[0], head), band.clone(), grad);
                    it.load(self.out.head(inputs[1], head), band.clone(), out);
                    kernels.product(
                        q.matrix(),
                        &panels[0],
                        weights,
                        [count, visible, sizes[0]],
                        mask.is_some(),
                        ahead,
                    );
                    kernels.product(
                        grad.matrix(),
                        &panels[1],
                        slopes,
                        [count, visible, sizes[1]],
                        false,
                        ahead,
                    );
                    for (i, row) in band.enumerate() {
                        let lens = [it.seen(row, &keys).min(visible), visible, sizes[1]];
                        let rows = [weights, slopes, grad, out].map(|sheet| sheet.row(i));
                        (it.row_kernels.slopes)(rows, lens, *logsumexp.at(row));
                    }
                    if task.for_rows {
                        kernels.product(
                            slopes.matrix(),
                            &panels[2],
                            dq.from(first - task.rows.start),
                            [count, sizes[0], visible],
                            true,
                            ahead,
                        );
                    }
                    if task.for_keys {
                        kernels.product(
                            slopes.transposed(),
                            &q.panels(kernels),
                            dk,
                            [visible, sizes[0], count],
                            true,
                            ahead,
                        );
                        kernels.product(
                            weights.transposed(),
                            &grad.panels(kernels),
                            dv,
                            [visible, sizes[1], count],
                            true,
                            ahead,
                        );
                    }
                }
                if task.for_keys {
                    it.store(dk, gradient(1), keys.clone(), |_| 1.0);
                    it.store(dv, gradient(2), keys, |_| 1.0);
                }
            }
            if task.for_rows {
                it.store(dq, gradient(0), task.rows, |_| it.scale);
            }
        }
        Ok(())
    }

    /// Lists where a block of keys' gradients go and, after the last, what the next head reads.
    fn look_ahead(
        &self,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
        task: &Task,
        keys: &Range<usize>,
        ahead: &mut Ahead,
    ) {
        let it = &self.problem;
        ahead.clear();
        if self.whole_heads && keys.end == it.keys && task.head + 1 < it.heads {
            let reads = [(0, &self.grad), (1, &self.out), (3, &it.q), (4, &it.k), (5, &it.v)];
            for (input, heads) in reads {
                heads
                    .head(inputs[input], task.head + 1)
                    .expect(0..if input < 4 { it.rows } else { it.keys }, ahead);
            }
            self.gradients[0].head(outputs[0], task.head).expect(0..it.rows, ahead);
        }
        for output in (1..3).filter(|_| task.for_keys) {
            self.gradients[output].head(outputs[output], task.head).expect(keys.clone(), ahead);
        }
    }
}

impl Launch for Backward {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let (it, task_rows) = (&self.problem, TASK_BANDS * self.band);
        let key_blocks = it.keys.div_ceil(KEYS);
        let parts = if self.whole_heads { 1 } else { key_blocks + it.rows.div_ceil(task_rows) };
        pool::try_run_if(it.work() >= TASK_WORK, it.heads * parts, |task| {
            let (head, part) = (task / parts, task % parts);
            let whole =
                Task { head, rows: 0..it.rows, keys: 0..it.keys, for_rows: true, for_keys: true };
            let task = match part.checked_sub(key_blocks) {
                _ if self.whole_heads => whole,
                None => Task {
                    keys: part * KEYS..it.keys.min((part + 1) * KEYS),
                    for_rows: false,
                    ..whole
                },
                Some(part) => Task {
                    rows: part * task_rows..it.rows.min((part + 1) * task_rows),
                    for_keys: false,
                    ..whole
                },
            };
            // SAFETY: the buffers match the specs, and each task writes its own part of them.
            unsafe { self.task(inputs, outputs, task) }
        })
    }
}
