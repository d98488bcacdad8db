//! Decision trees, walked on the host.

use std::ops::Range;

use rushlight::Result;

use crate::error::ensure;

/// The rows that go through one tree together, while its nodes are in the cache.
const BLOCK: usize = 64;
/// Fewer walks, of one row through one tree, take less time than starting a thread does.
const LEAST_WALKS: usize = 1 << 13;

/// Nodes are numbered with the branches first, and then the leaves.
pub(super) struct Forest {
    pub roots: Vec<usize>,
    pub branches: Vec<Branch>,
    /// The target and the weight of each leaf's votes.
    pub leaves: Vec<Vec<(usize, f64)>>,
    /// The sets that [`Test::Member`] refers to.
    pub members: Vec<f64>,
    pub targets: usize,
    pub aggregate: Aggregate,
}

pub(super) struct Branch {
    pub feature: usize,
    pub test: Test,
    pub threshold: f64,
    /// Whether a NaN passes.
    pub missing_passes: bool,
    /// The nodes for a test that fails, and for one that passes.
    pub next: [usize; 2],
}

pub(super) enum Test {
    /// Whether a value passes that is less, equal, greater, or NaN.
    Order([bool; 4]),
    Member(Box<Range<usize>>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aggregate {
    Average,
    Sum,
    Min,
    Max,
}

impl Forest {
    /// Makes sure that every walk stays among the nodes, and ends.
    pub fn checked(self) -> Result<Self> {
        let branches = self.branches.len();
        let nodes = self.branches.len() + self.leaves.len();
        let mut parents = vec![0usize; nodes];
        for &node in self.branches.iter().flat_map(|branch| &branch.next).chain(&self.roots) {
            ensure!(node < nodes, Format, "a tree leads to a node that is not there");
        }
        self.branches.iter().flat_map(|branch| branch.next).for_each(|node| parents[node] += 1);
        let mut free = Vec::from_iter((0..branches).filter(|&node| parents[node] == 0));
        while let Some(node) = free.pop() {
            for child in self.branches[node].next {
                parents[child] -= 1;
                if parents[child] == 0 && child < branches {
                    free.push(child);
                }
            }
        }
        ensure!(parents.iter().all(|&left| left == 0), Format, "a tree has a cycle");
        let in_range = self.leaves.iter().flatten().all(|vote| vote.0 < self.targets);
        ensure!(in_range, Format, "a leaf votes for none of the {} targets", self.targets);
        Ok(self)
    }

    /// The number of features that the tests need.
    pub fn features(&self) -> usize {
        self.branches.iter().map(|branch| branch.feature.saturating_add(1)).max().unwrap_or(0)
    }

    /// A row of scores for each row of `width` features, of which there are some.
    pub fn predict(&self, rows: &[f64], width: usize) -> Result<Vec<f64>> {
        let count = rows.len() / width;
        let extreme = matches!(self.aggregate, Aggregate::Min | Aggregate::Max);
        // `min` and `max` pass over a NaN, so it stands for no vote.
        let start = if extreme { f64::NAN } else { 0.0 };
        let mut scores = crate::memory::filled(count.saturating_mul(self.targets), start)?;
        let least = LEAST_WALKS.div_ceil(self.roots.len().max(1));
        let share = count.div_ceil(rushlight::num_threads()).max(least);
        let mut shares = rows.chunks(share * width).zip(scores.chunks_mut(share * self.targets));
        std::thread::scope(|scope| {
            let own = shares.next();
            for (rows, scores) in shares {
                scope.spawn(move || self.vote(rows, width, scores));
            }
            if let Some((rows, scores)) = own {
                self.vote(rows, width, scores);
            }
        });
        for score in &mut scores {
            if extreme && score.is_nan() {
                *score = 0.0;
            } else if self.aggregate == Aggregate::Average {
                *score /= self.roots.len() as f64;
            }
        }
        Ok(scores)
    }

    fn vote(&self, rows: &[f64], width: usize, scores: &mut [f64]) {
        for (rows, scores) in
            rows.chunks(BLOCK * width).zip(scores.chunks_mut(BLOCK * self.targets))
        {
            for &root in &self.roots {
                let ends = self.walk(root, rows, width);
                for (end, scores) in ends.into_iter().zip(scores.chunks_mut(self.targets)) {
                    for &(target, weight) in &self.leaves[end - self.branches.len()] {
                        scores[target] = match self.aggregate {
                            Aggregate::Average | Aggregate::Sum => scores[target] + weight,
                            Aggregate::Min => scores[target].min(weight),
                            Aggregate::Max => scores[target].max(weight),
                        };
                    }
                }
            }
        }
    }

    /// The leaf that each of a block of rows ends in. The rows take a step each in turn, so that
    /// none waits for memory, and a test chooses an index rather than a jump.
    fn walk(&self, root: usize, rows: &[f64], width: usize) -> [usize; BLOCK] {
        let mut nodes = [root; BLOCK];
        let mut walking: [usize; BLOCK] = std::array::from_fn(|row| row);
        let mut count = if root < self.branches.len() { rows.len() / width } else { 0 };
        while count > 0 {
            let mut kept = 0;
            for place in 0..count {
                let row = walking[place];
                let branch = &self.branches[nodes[row]];
                let x = rows[row * width + branch.feature];
                let passes = match &branch.test {
                    Test::Order(passes) => {
                        let reaches = x >= branch.threshold;
                        let exceeds = x > branch.threshold;
                        passes[usize::from(reaches)
                            + usize::from(exceeds)
                            + 3 * usize::from(x.is_nan())]
                    }
                    Test::Member(set) => self.members[Range::clone(set)].contains(&x),
                };
                nodes[row] =
                    branch.next[usize::from(passes | (branch.missing_passes & x.is_nan()))];
                walking[kept] = row;
                kept += usize::from(nodes[row] < self.branches.len());
            }
            count = kept;
        }
        nodes
    }
}
