//! A plan with its shaders compiled.

use std::sync::Arc;

use rushlight_kernel::{Buffer, Launch, Result};

use super::pipelines::Pipeline;
use super::{Gpu, State, Work};
use crate::plan::{Command, Page, Plan, Slot};

pub struct Prepared {
    state: Arc<State>,
    sizes: Vec<usize>,
    page: usize,
    steps: Vec<Command<Arc<Pipeline>>>,
    /// The slots that some step touches. An overwritten input's own slot is not among them.
    used: Vec<Slot>,
}

impl Prepared {
    pub fn new(gpu: &Gpu, plan: Plan) -> Result<Self> {
        let mut steps = Vec::new();
        let mut used = Vec::new();
        for step in plan.steps {
            steps.push(match step {
                Command::Dispatch { shader, pages, grids } => {
                    used.extend(pages.iter().map(|page| page.slot));
                    Command::Dispatch { shader: gpu.pipelines.get(shader)?, pages, grids }
                }
                Command::Copy { from, to, bytes } => {
                    used.push(from.0);
                    Command::Copy { from, to, bytes }
                }
            });
        }
        Ok(Self {
            state: gpu.state.clone(),
            sizes: plan.sizes,
            page: gpu.abilities.page,
            steps,
            used,
        })
    }

    /// Fills in the scratch slots, and notes in `borrowed` what it takes from the pool.
    fn complete(
        &self,
        work: &mut Work,
        handles: &mut Vec<usize>,
        inputs: usize,
        borrowed: &mut Vec<usize>,
    ) -> Result<()> {
        // One dispatch cannot bind a buffer both to read and to write, so an input that shares
        // the buffer of an overwritten one is read from a copy.
        for slot in 0..inputs {
            if handles[inputs..].contains(&handles[slot]) && self.used.contains(&slot) {
                let copy = work.allocate(self.sizes[slot])?;
                borrowed.push(copy);
                work.copy((handles[slot], 0), (copy, 0), self.sizes[slot]);
                handles[slot] = copy;
            }
        }
        for &bytes in &self.sizes[handles.len()..] {
            borrowed.push(work.allocate(bytes)?);
            handles.extend(borrowed.last());
        }
        Ok(())
    }

    fn record(&self, work: &mut Work, handles: &[usize]) {
        for step in &self.steps {
            match *step {
                Command::Dispatch { ref shader, ref pages, ref grids } => {
                    let range =
                        |page: &Page| (handles[page.slot], page.number * self.page, self.page);
                    for grid in grids {
                        let ranges = pages.iter().map(range).collect();
                        work.batch.dispatch(&mut work.pool, shader, ranges, grid);
                    }
                }
                Command::Copy { from, to, bytes } => {
                    work.copy((handles[from.0], from.1), (handles[to.0], to.1), bytes);
                }
            }
        }
    }
}

impl Work {
    /// Copies from a handle and an offset to another.
    fn copy(&mut self, from: (usize, usize), to: (usize, usize), bytes: usize) {
        let [from, to] =
            [from, to].map(|(handle, at)| (self.batch.using(self.pool.block(handle)), at));
        self.batch.copy(from, to, bytes);
    }
}

/// A launch that the cache of plans holds too.
pub struct Shared(pub Arc<Prepared>);

impl Launch for Shared {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let Self(launch) = self;
        let mut handles = inputs.iter().chain(outputs).map(|buffer| buffer.handle()).collect();
        let work = &mut *launch.state.work.lock();
        let mut borrowed = Vec::new();
        let completed = launch.complete(work, &mut handles, inputs.len(), &mut borrowed);
        let recorded = completed.map(|()| launch.record(work, &handles));
        // In reverse, so that the next run is handed the same blocks and finds its bind groups.
        borrowed.into_iter().rev().for_each(|handle| work.pool.release(handle));
        recorded.and(launch.state.check())
    }
}
