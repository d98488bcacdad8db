//! The backward pass, which recomputes each block of weights from the scores and `logsumexp`. This
//! file shares out the work, and [`task`] does it.
//!
//! A task usually takes whole heads, and finds all the gradients from five products. With too few
//! heads for the threads, some tasks take a block of keys and others some rows, for seven
//! products. Either way each sum is taken in the same order.

mod shared_bias;
mod task;
mod wavefront;

use rushlight_kernel::attention::Saved;
use rushlight_kernel::{Buffer, Call, Launch, Result};
use shared_bias::{BiasGradient, PartialSums, Teams};
use task::{BackwardRun, BackwardTask};
use wavefront::Wavefront;

use super::{AttentionProblem, BLOCK_KEYS, HeadLayout};
use crate::matmul::BLOCK_ROWS;
use crate::pool;

/// Taller blocks of rows update `dk` and `dv` less often, but waste more beside a causal mask's
/// diagonal. This height is for problems that are mostly diagonal.
const DIAGONAL_BLOCK_ROWS: usize = 32;
/// A task that takes rows packs each block of keys for itself, so it takes several blocks of rows.
const ROW_BLOCKS_PER_TASK: usize = 4;
/// The products for each block of scores: in the forward, in the backward if tasks take whole
/// heads, and if they do not.
const FORWARD_PRODUCTS: usize = 2;
const WHOLE_PRODUCTS: usize = 5;
const SPLIT_PRODUCTS: usize = 7;
/// An allowance for a [`Wavefront`]'s waits, and for the sums that it moves between cores.
const WAVEFRONT_COST: f32 = 1.1;

/// What a task takes.
enum Sharing {
    /// A whole team, which is one head unless a shared bias needs its gradient.
    Teams,
    /// One head of a team, in a [`Wavefront`].
    Heads,
    /// A team's block of keys, or some of its rows.
    KeysAndRows,
}

pub(super) struct Backward {
    problem: AttentionProblem,
    saved: Saved<HeadLayout>,
    dq: HeadLayout,
    dk: HeadLayout,
    dv: HeadLayout,
    dsinks: Option<HeadLayout>,
    dbias: Option<BiasGradient>,
    teams: Teams,
    /// The rows whose weights exist at once.
    block_rows: usize,
}

impl Backward {
    pub fn new(problem: AttentionProblem, call: &Call) -> Self {
        let layout = |spec| HeadLayout::new(spec, problem.key_heads);
        let (saved, _) = problem.options.backward_inputs(call.inputs);
        let gradients = problem.options.gradients(call.outputs);
        let teams = Teams::new(&problem, gradients.dbias);
        let is_diagonal = problem.options.causal && problem.keys <= BLOCK_KEYS;
        Self {
            saved: Saved {
                grad: layout(saved.grad),
                out: layout(saved.out),
                logsumexp: layout(saved.logsumexp),
            },
            dq: layout(gradients.dq),
            dk: layout(gradients.dk),
            dv: layout(gradients.dv),
            dsinks: gradients.dsinks.map(layout),
            dbias: gradients.dbias.map(|dbias| BiasGradient::new(&problem, &teams, dbias)),
            teams,
            block_rows: if is_diagonal { DIAGONAL_BLOCK_ROWS } else { BLOCK_ROWS },
            problem,
        }
    }

    /// The way that should take least time.
    fn sharing(&self, threads: usize) -> Sharing {
        // Threads that find no task in the last round are idle, which costs as much as working.
        let products =
            |tasks: usize| (WHOLE_PRODUCTS * tasks.next_multiple_of(threads)) as f32 / tasks as f32;
        let by_teams = products(self.teams.count());
        let by_heads = products(self.problem.heads) * WAVEFRONT_COST;
        if self.problem.keys > BLOCK_KEYS && by_teams.min(by_heads) > SPLIT_PRODUCTS as f32 {
            Sharing::KeysAndRows
        } else if by_heads < by_teams {
            Sharing::Heads
        } else {
            Sharing::Teams
        }
    }

    /// # Safety
    /// The buffers fit the specs, and no input is an output.
    unsafe fn within<'a>(
        &'a self,
        inputs: &[&'a Buffer],
        outputs: &[&'a Buffer],
    ) -> Result<BackwardRun<'a>> {
        let problem = &self.problem;
        let (saved, inputs) = problem.options.backward_inputs(inputs);
        let gradients = problem.options.gradients(outputs);
        // SAFETY: the caller makes the same promise.
        let bind = |layout: &'a HeadLayout, buffer: &'a Buffer| unsafe { layout.within(buffer) };
        let dsinks = self.dsinks.as_ref().zip(gradients.dsinks);
        let dbias = match self.dbias.as_ref().zip(gradients.dbias) {
            Some((layout, to)) => {
                // SAFETY: as above.
                Some(unsafe { PartialSums::new(problem, &self.teams, layout, to) }?)
            }
            None => None,
        };
        Ok(BackwardRun {
            problem,
            teams: &self.teams,
            block_rows: self.block_rows,
            // SAFETY: as above.
            inputs: unsafe { problem.within(inputs) },
            grad: bind(&self.saved.grad, saved.grad),
            out: bind(&self.saved.out, saved.out),
            logsumexp: bind(&self.saved.logsumexp, saved.logsumexp),
            dq: bind(&self.dq, gradients.dq),
            dk: bind(&self.dk, gradients.dk),
            dv: bind(&self.dv, gradients.dv),
            dsinks: dsinks.map(|(layout, buffer)| bind(layout, buffer)),
            dbias,
        })
    }

    fn run_by_teams(&self, run: &BackwardRun, threads: usize) -> Result<()> {
        pool::try_run_if(threads > 1, self.teams.count(), |team| {
            // SAFETY: each task has a team of its own.
            unsafe { run.task(&BackwardTask::whole(&self.problem, team)) }
        })
    }

    fn run_by_heads(&self, run: &BackwardRun) -> Result<()> {
        let wavefront = Wavefront::new(self.teams.count(), self.teams.most_members());
        pool::try_run(wavefront.turns(), |_| {
            let turn = wavefront.start_turn();
            let mut task = BackwardTask::whole(&self.problem, turn.team);
            task.members = turn.member..turn.member + 1;
            task.turn = Some(&turn);
            // SAFETY: each task has a head of its own, and a turn.
            unsafe { run.task(&task) }
        })
    }

    fn run_by_keys_and_rows(&self, run: &BackwardRun) -> Result<()> {
        let AttentionProblem { rows, keys, .. } = self.problem;
        let task_rows = ROW_BLOCKS_PER_TASK * self.block_rows;
        let key_tasks = keys.div_ceil(BLOCK_KEYS);
        let per_team = key_tasks + rows.div_ceil(task_rows);
        pool::try_run(self.teams.count() * per_team, |number| {
            let mut task = BackwardTask::whole(&self.problem, number / per_team);
            let part = number % per_team;
            if part < key_tasks {
                task.keys = part * BLOCK_KEYS..keys.min((part + 1) * BLOCK_KEYS);
                task.for_rows = false;
            } else {
                let first = (part - key_tasks) * task_rows;
                task.rows = first..rows.min(first + task_rows);
                task.for_keys = false;
            }
            // SAFETY: one task is for each row of a team, and one for each key.
            unsafe { run.task(&task) }
        })
    }
}

impl Launch for Backward {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        let run = unsafe { self.within(inputs, outputs) }?;
        let threads = self.problem.useful_threads(&run.inputs, WHOLE_PRODUCTS / FORWARD_PRODUCTS);
        match self.sharing(threads) {
            Sharing::Teams => self.run_by_teams(&run, threads)?,
            Sharing::Heads => self.run_by_heads(&run)?,
            Sharing::KeysAndRows => self.run_by_keys_and_rows(&run)?,
        }
        if let Some(sums) = run.dbias {
            // SAFETY: every task has run.
            unsafe { sums.reduce() };
        }
        Ok(())
    }
}
