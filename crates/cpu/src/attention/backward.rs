//! The backward pass, which recomputes each block of weights from the scores and `logsumexp`.
//!
//! A task usually takes whole heads, and finds all the gradients from five products. With too few
//! heads for the threads, some tasks take a block of keys and others some rows, for seven
//! products. Either way each sum is taken in the same order.

use core::ops::Range;

use rushlight_kernel::attention::{Inputs, Saved};
use rushlight_kernel::{Buffer, Call, Launch, Result};

use super::relay::{Leg, Relay};
use super::shared_bias::{BiasGradient, PartialSums, Teams};
use super::softmax::{Place, shift};
use super::tile::{Multiplier, Panels, Tile, Workspace, Write};
use super::{BLOCK, Head, HeadInputs, Heads, Operand, Problem, overlap, pieces, relative};
use crate::matmul::{BLOCK_ROWS, Prefetcher};
use crate::pool;

/// Taller bands update `dk` and `dv` less often, but waste more beside a diagonal. This one is for
/// problems that are mostly diagonal.
const SHORT_BAND: usize = 32;
/// The bands in a task that takes rows.
const TASK_BANDS: usize = 4;
/// The products for each block of scores, if tasks take whole heads and if they do not.
const WHOLE_PRODUCTS: usize = 5;
const SPLIT_PRODUCTS: usize = 7;
/// An allowance for a [`Relay`]'s waits, and for the sums that it moves between cores.
const RELAY_COST: f32 = 1.1;

/// What a task takes.
enum Sharing {
    /// A whole team, which is one head unless a shared bias needs its gradient.
    Teams,
    /// One head of a team, in a [`Relay`].
    Heads,
    /// A team's block of keys, or some of its rows.
    KeysAndRows,
}

pub(super) struct Backward {
    problem: Problem,
    saved: Saved<Heads>,
    dq: Heads,
    dk: Heads,
    dv: Heads,
    dsinks: Option<Heads>,
    dbias: Option<BiasGradient>,
    teams: Teams,
    /// The rows whose weights exist at once.
    band: usize,
}

impl Backward {
    pub fn new(problem: Problem, call: &Call) -> Self {
        let heads = |spec| Heads::new(spec, problem.key_heads);
        let (saved, _) = problem.options.backward_inputs(call.inputs);
        let gradients = problem.options.gradients(call.outputs);
        let teams = Teams::new(&problem, gradients.dbias);
        let is_diagonal = problem.options.causal && problem.keys <= BLOCK;
        Self {
            saved: Saved {
                grad: heads(saved.grad),
                out: heads(saved.out),
                logsumexp: heads(saved.logsumexp),
            },
            dq: heads(gradients.dq),
            dk: heads(gradients.dk),
            dv: heads(gradients.dv),
            dsinks: gradients.dsinks.map(heads),
            dbias: gradients.dbias.map(|dbias| BiasGradient::new(&problem, &teams, dbias)),
            teams,
            band: if is_diagonal { SHORT_BAND } else { BLOCK_ROWS },
            problem,
        }
    }

    /// The way that should take least time.
    fn sharing(&self, threads: usize) -> Sharing {
        // Threads that find no task in the last round are idle, which costs as much as working.
        let products =
            |tasks: usize| (WHOLE_PRODUCTS * tasks.next_multiple_of(threads)) as f32 / tasks as f32;
        let by_teams = products(self.teams.count());
        let by_heads = products(self.problem.heads) * RELAY_COST;
        if self.problem.keys > BLOCK && by_teams.min(by_heads) > SPLIT_PRODUCTS as f32 {
            Sharing::KeysAndRows
        } else if by_heads < by_teams {
            Sharing::Heads
        } else {
            Sharing::Teams
        }
    }

    /// # Safety
    /// The buffers fit the specs, and no input is an output.
    unsafe fn pass<'a>(
        &'a self,
        inputs: &[&'a Buffer],
        outputs: &[&'a Buffer],
    ) -> Result<Pass<'a>> {
        let problem = &self.problem;
        let (saved, inputs) = problem.options.backward_inputs(inputs);
        let gradients = problem.options.gradients(outputs);
        let dsinks = self.dsinks.as_ref().zip(gradients.dsinks);
        let dbias = self.dbias.as_ref().zip(gradients.dbias);
        // SAFETY: the caller makes the same promise.
        unsafe {
            let sums = dbias.map(|(layout, to)| PartialSums::new(problem, &self.teams, layout, to));
            Ok(Pass {
                problem,
                teams: &self.teams,
                band: self.band,
                inputs: problem.within(inputs),
                grad: self.saved.grad.within(saved.grad),
                out: self.saved.out.within(saved.out),
                logsumexp: self.saved.logsumexp.within(saved.logsumexp),
                dq: self.dq.within(gradients.dq),
                dk: self.dk.within(gradients.dk),
                dv: self.dv.within(gradients.dv),
                dsinks: dsinks.map(|(layout, buffer)| layout.within(buffer)),
                dbias: sums.transpose()?,
            })
        }
    }
}

impl Launch for Backward {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        let pass = unsafe { self.pass(inputs, outputs) }?;
        let threads = self.problem.useful_threads(&pass.inputs, WHOLE_PRODUCTS / 2);
        let teams = self.teams.count();
        let whole = |team| Task::whole(&self.problem, team);
        match self.sharing(threads) {
            Sharing::Teams => {
                // SAFETY: each task has a team of its own.
                pool::try_run_if(threads > 1, teams, |team| unsafe { pass.task(&whole(team)) })?;
            }
            Sharing::Heads => {
                let relay = Relay::new(teams, self.teams.turns());
                pool::try_run(relay.legs(), |_| {
                    let leg = relay.start_leg();
                    let turns = leg.turn..leg.turn + 1;
                    // SAFETY: each task has a head of its own, and a leg.
                    unsafe { pass.task(&Task { turns, leg: Some(&leg), ..whole(leg.team) }) }
                })?;
            }
            Sharing::KeysAndRows => {
                let Problem { rows, keys, .. } = self.problem;
                let task_rows = TASK_BANDS * self.band;
                let blocks = keys.div_ceil(BLOCK);
                let per_team = blocks + rows.div_ceil(task_rows);
                pool::try_run(teams * per_team, |number| {
                    let (mut task, part) = (whole(number / per_team), number % per_team);
                    if part < blocks {
                        task.keys = part * BLOCK..keys.min((part + 1) * BLOCK);
                        task.for_rows = false;
                    } else {
                        let first = (part - blocks) * task_rows;
                        task.rows = first..rows.min(first + task_rows);
                        task.for_keys = false;
                    }
                    // SAFETY: one task is for each row of a team, and one for each key.
                    unsafe { pass.task(&task) }
                })?;
            }
        }
        if let Some(sums) = pass.dbias {
            // SAFETY: every task has run.
            unsafe { sums.finish() };
        }
        Ok(())
    }
}

struct Task<'a> {
    team: usize,
    /// Which of the team's heads it takes. If not all, the `leg` keeps it behind those before.
    turns: Range<usize>,
    leg: Option<&'a Leg<'a>>,
    rows: Range<usize>,
    keys: Range<usize>,
    /// Whether it finds the gradients of the queries and sinks, for its rows.
    for_rows: bool,
    /// Whether it finds those of the keys, values and bias, for its keys.
    for_keys: bool,
}

impl Task<'_> {
    fn whole(problem: &Problem, team: usize) -> Self {
        Self {
            team,
            turns: 0..problem.heads,
            leg: None,
            rows: 0..problem.rows,
            keys: 0..problem.keys,
            for_rows: true,
            for_keys: true,
        }
    }
}

/// One run of the backward.
struct Pass<'a> {
    problem: &'a Problem,
    teams: &'a Teams,
    band: usize,
    inputs: Inputs<Operand<'a>>,
    grad: Operand<'a>,
    out: Operand<'a>,
    logsumexp: Operand<'a>,
    dq: Operand<'a>,
    dk: Operand<'a>,
    dv: Operand<'a>,
    dsinks: Option<Operand<'a>>,
    dbias: Option<PartialSums<'a>>,
}

/// A task's working memory.
struct Tiles<'a> {
    /// For all the task's rows. `deltas` is one row, with each one's `grad · out`.
    dq: Tile<'a>,
    deltas: Tile<'a>,
    /// For a block of keys.
    dk: Tile<'a>,
    dv: Tile<'a>,
    k: Panels<'a>,
    k_transposed: Panels<'a>,
    v_transposed: Panels<'a>,
    /// For a band of rows.
    q: Tile<'a>,
    grad: Tile<'a>,
    /// Where either of those is packed as a right factor.
    right: Panels<'a>,
    out: Tile<'a>,
    scores: Tile<'a>,
    dscores: Tile<'a>,
    multiplier: Multiplier<'a>,
}

/// The head that a task has come to.
struct Current<'a> {
    task: &'a Task<'a>,
    number: usize,
    inputs: HeadInputs<'a>,
    grad: Head<'a>,
    logsumexp: Head<'a>,
    dbias: Option<Head<'a>>,
}

impl Pass<'_> {
    /// # Safety
    /// No other task is for the same rows, or the same keys, of these heads; nor for the same keys
    /// of this team, unless both are legs of one relay.
    unsafe fn task(&self, task: &Task) -> Result<()> {
        // This comes before anything that can fail, since later legs rely on it.
        let sums = if task.for_keys { self.dbias.as_ref() } else { None };
        if let Some(sums) = sums
            && task.turns.start == 0
        {
            // SAFETY: these keys of the team are this task's, until it has taken a step.
            unsafe { sums.clear(task.team, &task.keys) };
        }

        let Problem { kernels, pairs, key_width, value_width, .. } = *self.problem;
        let block = task.keys.len().min(BLOCK);
        let band = task.rows.len().min(self.band);
        let right = if pairs.is_some() { [band, key_width.max(value_width)] } else { [0, 0] };
        let mut workspace = Workspace::new(
            kernels,
            [
                [if task.for_rows { task.rows.len() } else { 0 }, key_width],
                [1, task.rows.len()],
                [if task.for_keys { block } else { 0 }, key_width],
                [if task.for_keys { block } else { 0 }, value_width],
                [band, key_width],
                [band, value_width],
                [band, value_width],
                [band, block],
                [band, block],
                self.problem.left_factors([band, block]),
            ],
            [[block, key_width], [key_width, block], [value_width, block], right],
        )?
        .with_pairs(pairs);
        let (
            [dq, deltas, dk, dv, q, grad, out, scores, dscores, left],
            [k, k_transposed, v_transposed, right],
        ) = workspace.split();
        let multiplier = Multiplier::new(kernels, pairs, left);
        let mut tiles = Tiles {
            dq,
            deltas,
            dk,
            dv,
            k,
            k_transposed,
            v_transposed,
            q,
            grad,
            right,
            out,
            scores,
            dscores,
            multiplier,
        };

        let heads = self.teams.heads(task.team).skip(task.turns.start).take(task.turns.len());
        for (turn, number) in heads.enumerate() {
            let head = Current {
                task,
                number,
                inputs: self.problem.head(&self.inputs, number),
                grad: self.grad.head(number),
                logsumexp: self.logsumexp.head(number),
                dbias: sums.map(|sums| sums.head(task.team, number)),
            };
            // SAFETY: the caller makes the same promise.
            unsafe { self.head(&head, &mut tiles, turn == 0) };
        }
        Ok(())
    }

    /// Finds a task's gradients for one head. If the tiles are `fresh`, they hold zeros.
    ///
    /// # Safety
    /// As [`Self::task`].
    unsafe fn head(&self, head: &Current, tiles: &mut Tiles, mut fresh: bool) {
        let Current { task, number, .. } = *head;
        let row_kernels = self.problem.row_kernels;
        let scale = self.problem.options.scale as f32;
        let key_scale = self.problem.scale_of_sums().unwrap_or(1.0);
        self.find_deltas(head, tiles);
        if !fresh {
            tiles.dq.clear();
        }
        let visible = head.inputs.mask.visible(&task.rows);
        for block in pieces(task.keys.clone(), BLOCK) {
            if !fresh {
                tiles.dk.clear();
                tiles.dv.clear();
            }
            fresh = false;
            self.look_ahead(head, &block, &mut tiles.multiplier.ahead);
            let packed = overlap(&visible, &block);
            for band in pieces(task.rows.clone(), self.band) {
                // SAFETY: the caller makes the same promise.
                unsafe { self.band(head, &band, &block, &packed, tiles) };
                if let Some(leg) = task.leg {
                    leg.finish_step();
                }
            }
            if task.for_keys {
                // SAFETY: these keys are the task's.
                unsafe {
                    row_kernels.store(&tiles.dk, |_| key_scale, self.dk.head(number), &block);
                    row_kernels.store(&tiles.dv, |_| 1.0, self.dv.head(number), &block);
                }
            }
        }
        if !task.for_rows {
            return;
        }
        // SAFETY: these rows are the task's.
        unsafe { row_kernels.store(&tiles.dq, |_| scale, self.dq.head(number), &task.rows) };
        if let (Some(sinks), Some(dsinks)) = (head.inputs.sinks, self.dsinks) {
            let dsinks = dsinks.head(number);
            for (row, delta) in task.rows.clone().zip(tiles.deltas.row(0)) {
                let weight =
                    libm::expf(sinks.statistic(row) - shift(head.logsumexp.statistic(row)));
                // SAFETY: as above.
                unsafe { dsinks.fill(row, -weight * delta) };
            }
        }
    }

    fn find_deltas(&self, head: &Current, tiles: &mut Tiles) {
        let Problem { kernels, row_kernels, .. } = *self.problem;
        for band in pieces(head.task.rows.clone(), self.band) {
            let mut grad = tiles.grad.band(0..band.len());
            let mut out = tiles.out.band(0..band.len());
            grad.load(kernels, head.grad, &band);
            out.load(kernels, self.out.head(head.number), &band);
            let deltas = &mut tiles.deltas.row_mut(0)[relative(&band, &head.task.rows)];
            (row_kernels.row_dots)(&grad, &out, deltas);
        }
    }

    /// Adds what a band of rows and a block of keys give to each gradient. `packed` is the part of
    /// the block that any of the task's rows sees.
    ///
    /// # Safety
    /// As [`Self::task`].
    unsafe fn band(
        &self,
        head: &Current,
        rows: &Range<usize>,
        block: &Range<usize>,
        packed: &Range<usize>,
        tiles: &mut Tiles,
    ) {
        let Problem { kernels, row_kernels, .. } = *self.problem;
        let Current { task, inputs, .. } = head;
        let Some((keys, write)) = inputs.mask.start_scores(rows, block, &mut tiles.scores) else {
            return;
        };
        let multiplier = &mut tiles.multiplier;
        let next_rows = overlap(&(rows.end..rows.end + self.band), &task.rows);
        inputs.mask.prefetch(&next_rows, block, &mut multiplier.ahead);
        if let Some(dbias) = head.dbias {
            dbias.columns(&keys).prefetch(rows, &mut multiplier.ahead);
        }

        let mut q = tiles.q.band(0..rows.len());
        let mut grad = tiles.grad.band(0..rows.len());
        let mut scores = tiles.scores.part(0..rows.len(), keys.len());
        let mut dscores = tiles.dscores.part(0..rows.len(), keys.len());
        q.load(kernels, inputs.q, rows);
        grad.load(kernels, head.grad, rows);

        let k = tiles.k_transposed.of_transposed(inputs.k, packed).columns(relative(&keys, packed));
        self.problem.scale_queries(&mut q);
        multiplier.scaled_product(&mut scores, write, self.problem.scale_of_sums(), q.left(), k);
        let v = tiles.v_transposed.of_transposed(inputs.v, packed).columns(relative(&keys, packed));
        multiplier.product(&mut dscores, Write::Replace, grad.left(), v);
        let place = Place { head: inputs, rows, keys: &keys };
        let deltas = &tiles.deltas.row(0)[relative(rows, &task.rows)];
        (row_kernels.differentiate)(&place, &mut scores, &mut dscores, head.logsumexp, deltas);

        if let Some(dbias) = head.dbias {
            if let Some(leg) = task.leg {
                leg.wait();
            }
            let dbias = dbias.columns(&keys);
            for (number, row) in rows.clone().enumerate() {
                // SAFETY: this part of the team's sum has been cleared, and it is this head's turn.
                unsafe { dbias.update(row, |sums| (row_kernels.add)(sums, dscores.row(number))) };
            }
        }
        if task.for_rows {
            let mut dq = tiles.dq.band(relative(rows, &task.rows));
            let k = tiles.k.of(inputs.k, packed, &keys);
            multiplier.product(&mut dq, Write::Add, dscores.left(), k);
        }
        if task.for_keys {
            let mut dk = tiles.dk.band(relative(&keys, block));
            multiplier.product(&mut dk, Write::Add, dscores.transposed(), tiles.right.of_tile(&q));
            let mut dv = tiles.dv.band(relative(&keys, block));
            multiplier.product(
                &mut dv,
                Write::Add,
                scores.transposed(),
                tiles.right.of_tile(&grad),
            );
        }
    }

    /// Lists where a block of keys' gradients go and, after the last, what the next head reads.
    fn look_ahead(&self, head: &Current, block: &Range<usize>, ahead: &mut Prefetcher) {
        let Current { task, number, .. } = *head;
        ahead.clear();
        let is_last = task.for_rows && task.for_keys && block.end == task.keys.end;
        if is_last && number + 1 < self.problem.heads {
            for operand in [self.grad, self.out, self.inputs.q] {
                operand.head(number + 1).prefetch(&task.rows, ahead);
            }
            for operand in [self.inputs.k, self.inputs.v] {
                operand.head(number + 1).prefetch(&task.keys, ahead);
            }
            self.dq.head(number).prefetch(&task.rows, ahead);
        }
        if task.for_keys {
            self.dk.head(number).prefetch(block, ahead);
            self.dv.head(number).prefetch(block, ahead);
        }
    }
}
