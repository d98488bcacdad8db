//! Sums the gradient of a bias over the heads that share it, with no lock and in one order.
//!
//! HeadLayout that add to the same elements form a *team*, and take turns. Where that leaves few teams,
//! a small bias gets several partial sums, as in split-K, each with teams of its own. Their number
//! follows from shapes alone, so results do not depend on the threads.

use core::ops::Range;

use rushlight_kernel::{Buffer, Result, Spec};

use crate::attention::{AttentionProblem, BLOCK_KEYS, Head, HeadLayout, expanded, sizes};
use crate::matmul::{Axis, TASK_WORK};
use crate::pool;
use crate::scratch::Scratch;

pub(super) struct Teams {
    /// The first head of each set that shares a part of the bias, and the way on to the others.
    sets: Axis,
    set_count: usize,
    members: Axis,
    member_count: usize,
    /// The teams into which each set is divided.
    partial_sums: usize,
}

impl Teams {
    /// Without a gradient for the bias, each head is a team.
    pub fn new(problem: &AttentionProblem, dbias: Option<&Spec>) -> Self {
        let batch = problem.heads / problem.key_heads;
        let [sequences, heads] = match dbias.map(sizes) {
            Some([sequences, heads, ..]) => [sequences, heads.min(problem.key_heads)],
            None => [batch, problem.key_heads],
        };
        let axis = |sequences: usize, heads: usize| {
            Axis::new([(sequences, problem.key_heads as isize), (heads, 1)].into_iter())
        };
        let set_count = sequences * heads;
        let member_count = problem.heads / set_count;
        // The extra sums take no more memory than the queries do.
        let query_elements = problem.heads * problem.rows * problem.key_width;
        let affordable = 1 + dbias.map_or(0, |dbias| query_elements / dbias.layout.numel());
        let most = pool::partial_sums(set_count, affordable.min(member_count));
        Self {
            sets: axis(sequences, heads),
            set_count,
            members: axis(batch / sequences, problem.key_heads / heads),
            member_count,
            // A power of two shares out evenly among most numbers of threads.
            partial_sums: 1 << most.ilog2(),
        }
    }

    pub fn count(&self) -> usize {
        self.set_count * self.partial_sums
    }

    /// The most heads in a team.
    pub fn most_members(&self) -> usize {
        self.member_count.div_ceil(self.partial_sums)
    }

    pub fn heads(&self, team: usize) -> impl Iterator<Item = usize> {
        let first = self.sets.offset(team % self.set_count);
        let members = pool::split(self.member_count, self.partial_sums, team / self.set_count);
        members.map(move |member| (first + self.members.offset(member)) as usize)
    }
}

/// The layout of a bias's gradient.
pub(super) struct BiasGradient {
    /// As the scores are, with many rows in one place.
    layout: HeadLayout,
    len: usize,
    /// The rows that a set of heads has, which lie together.
    rows_per_set: usize,
}

impl BiasGradient {
    pub fn new(problem: &AttentionProblem, teams: &Teams, dbias: &Spec) -> Self {
        let AttentionProblem { heads, key_heads, group, queries, keys, .. } = *problem;
        let scores = [heads / key_heads, key_heads * group, queries, keys];
        let len = dbias.layout.numel();
        Self {
            layout: HeadLayout::new(&expanded(dbias, &scores), key_heads),
            len,
            rows_per_set: len / keys / teams.set_count,
        }
    }
}

/// The partial sums of one run. The first is the output itself.
pub(super) struct PartialSums<'a> {
    problem: &'a AttentionProblem,
    teams: &'a Teams,
    gradient: &'a BiasGradient,
    output: &'a Buffer,
    others: Scratch,
}

impl<'a> PartialSums<'a> {
    /// # Safety
    /// `output` fits the gradient's spec, and nothing else uses it.
    pub unsafe fn new(
        problem: &'a AttentionProblem,
        teams: &'a Teams,
        gradient: &'a BiasGradient,
        output: &'a Buffer,
    ) -> Result<Self> {
        let others = Scratch::new::<f32>((teams.partial_sums - 1) * gradient.len)?;
        Ok(Self { problem, teams, gradient, output, others })
    }

    fn start(&self, sum: usize) -> *mut f32 {
        match sum {
            0 => self.output.handle() as *mut f32,
            _ => self.others.pointer::<f32>().wrapping_add((sum - 1) * self.gradient.len),
        }
    }

    /// Zeroes what a team adds to for some keys.
    ///
    /// # Safety
    /// Nothing else is using those keys of the team's sum.
    pub unsafe fn clear(&self, team: usize, keys: &Range<usize>) {
        let Teams { set_count, .. } = *self.teams;
        let rows = self.gradient.rows_per_set;
        let start = self.start(team / set_count);
        let first = team % set_count * rows;
        for row in first..first + rows {
            // SAFETY: the sum has this row, and the caller vouches for the rest.
            unsafe { start.add(row * self.problem.keys + keys.start).write_bytes(0, keys.len()) };
        }
    }

    /// What one head of a team adds to.
    pub fn head(&self, team: usize, head: usize) -> Head<'_> {
        let start = self.start(team / self.teams.set_count);
        // SAFETY: each sum has the gradient's size, lasts as long as this, and is only written.
        unsafe { self.gradient.layout.at(start as usize) }.head(head)
    }

    /// Adds the other sums to the first.
    ///
    /// # Safety
    /// Every team has cleared all its keys, and has finished.
    pub unsafe fn reduce(self) {
        let Teams { partial_sums, .. } = *self.teams;
        if partial_sums == 1 {
            return;
        }
        let len = self.gradient.len;
        let tasks = (len * partial_sums).div_ceil(TASK_WORK).min(len.div_ceil(BLOCK_KEYS));
        pool::run(tasks, |task| {
            let own = pool::split(len, tasks, task);
            let part = |sum: usize| {
                // SAFETY: the sums are initialised, and each task has elements of its own.
                unsafe {
                    core::slice::from_raw_parts_mut(self.start(sum).add(own.start), own.len())
                }
            };
            for sum in 1..partial_sums {
                (self.problem.row_kernels.add)(part(0), part(sum));
            }
        });
    }
}
