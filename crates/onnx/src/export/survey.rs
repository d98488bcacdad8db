//! Finding the sizes for which a function does what it does to its example.
//!
//! Rust code may do anything with a size, and only running it shows what. So the function is traced
//! at every small size, and at ever larger ones, until its steps differ or it fails. A bisection
//! then finds the exact bound. Traces compute nothing large, so any size costs the same.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use rushlight::__private::arrays::is_same;
use rushlight::{Result, Scalar};

use super::draft::Draft;
use crate::error::{bail, ensure};

/// The largest size tried, unless the example's is near it. It is half an hour of speech at 16 kHz.
const LARGEST: usize = 1 << 25;
/// The widest gap between sizes that a function takes, as for one that needs a multiple of 128.
const WIDEST_GAP: usize = 128;
/// Every size is tried up to a limit between these, by how many nodes the budget allows.
const EVERY_SIZE: [usize; 2] = [32, 256];
const NODE_BUDGET: usize = 1 << 13;
/// Past this many steps more than the example's, a trace is in a loop whose results go unused.
const MOST_EXTRA_STEPS: usize = 1 << 12;
/// How many samples change all the dimensions at once, besides the corners.
const MIXTURES: usize = 24;

/// The size of each dynamic dimension in one trace.
pub(super) type Point = Vec<usize>;

/// The sizes `least`, `least + step` and so on, up to `most`.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub least: usize,
    pub most: usize,
    pub step: usize,
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", self.least, self.most)?;
        if self.step > 1 { write!(f, " in steps of {}", self.step) } else { Ok(()) }
    }
}

/// All in which a draft may differ from the example's.
pub(super) struct Sample {
    /// Those of each of its numbers in turn.
    pub numbers: Vec<Scalar>,
    /// Those of each of its wires in turn.
    pub sizes: Vec<usize>,
    traced: usize,
}

impl Sample {
    fn of(draft: &Draft) -> Self {
        Self {
            numbers: draft.numbers.iter().flat_map(|number| number.1.iter().copied()).collect(),
            sizes: draft.wires.iter().flat_map(|wire| wire.shape.iter().copied()).collect(),
            traced: draft.traced,
        }
    }
}

enum Outcome {
    Alike(Sample),
    /// And how.
    Differs(String),
    Fails,
}

pub(super) struct Survey {
    /// At the example's sizes.
    pub draft: Draft,
    /// For each dimension.
    pub bounds: Vec<Bounds>,
    pub samples: Vec<(Point, Sample)>,
    /// What happens past the bounds, if the function works there.
    pub difference: Option<String>,
    /// Whether the function fails for some mixture of sizes within the bounds.
    pub can_fail: bool,
}

struct Surveyor<'a> {
    draft_at: &'a dyn Fn(&[usize]) -> Result<Draft>,
    names: &'a [&'a str],
    example: &'a [usize],
    draft: Draft,
    outcomes: BTreeMap<Point, Outcome>,
}

/// Surveys the dimensions with these `names`, whose sizes are `example`.
pub(super) fn survey(
    names: &[&str],
    example: &[usize],
    draft_at: &dyn Fn(&[usize]) -> Result<Draft>,
) -> Result<Survey> {
    let draft = draft_at(example)?;
    let outcomes = BTreeMap::from([(example.to_vec(), Outcome::Alike(Sample::of(&draft)))]);
    let mut surveyor = Surveyor { draft_at, names, example, draft, outcomes };
    let mut bounds = Vec::new();
    for dim in 0..example.len() {
        bounds.push(surveyor.bounds(dim)?);
        surveyor.find_edges(dim, bounds[dim])?;
    }
    let is_empty = |point: &Point| point.contains(&0);
    let mut nonempty = surveyor.outcomes.iter().filter(|(point, _)| !is_empty(point));
    let difference = nonempty.find_map(|(point, outcome)| surveyor.describe(point, outcome));

    let mixtures = surveyor.mixtures(&bounds);
    let mut can_fail = false;
    for point in &mixtures {
        can_fail |= !surveyor.is_alike(point);
        if let Some(how) = surveyor.describe(point, &surveyor.outcomes[point]) {
            bail!(Unsupported, "{how}");
        }
    }
    let mut samples = Vec::new();
    for (point, outcome) in surveyor.outcomes {
        if let Outcome::Alike(sample) = outcome {
            samples.push((point, sample));
        }
    }
    // Mixtures tell a wrong formula from the right one soonest.
    samples.sort_by_key(|(point, _)| !mixtures.contains(point));
    Ok(Survey { draft: surveyor.draft, bounds, samples, difference, can_fail })
}

impl Surveyor<'_> {
    fn is_alike(&mut self, point: &Point) -> bool {
        if !self.outcomes.contains_key(point) {
            let outcome = match without_panic(|| (self.draft_at)(point)) {
                Some(Ok(other)) => match difference(&self.draft, &other) {
                    Some(how) => Outcome::Differs(how),
                    None => Outcome::Alike(Sample::of(&other)),
                },
                _ => Outcome::Fails,
            };
            self.outcomes.insert(point.clone(), outcome);
        }
        matches!(self.outcomes[point], Outcome::Alike(_))
    }

    /// The example's sizes, but for one.
    fn point(&self, dim: usize, size: usize) -> Point {
        let mut point = self.example.to_vec();
        point[dim] = size;
        point
    }

    fn holds(&mut self, dim: usize, size: usize) -> bool {
        self.is_alike(&self.point(dim, size))
    }

    /// The samples so far that differ from the example in `dim` alone, by size.
    fn line(&self, dim: usize) -> Vec<(usize, &Sample)> {
        let mut line = Vec::new();
        for (point, outcome) in &self.outcomes {
            if let Outcome::Alike(sample) = outcome
                && *point == self.point(dim, point[dim])
            {
                line.push((point[dim], sample));
            }
        }
        line
    }

    fn describe(&self, point: &Point, outcome: &Outcome) -> Option<String> {
        let Outcome::Differs(how) = outcome else { return None };
        let sizes = self.names.iter().zip(point).map(|(name, size)| format!("{name} = {size}"));
        Some(format!("with {} {how}", sizes.collect::<Vec<_>>().join(" and ")))
    }

    /// The run of sizes around the example's that hold, while the other dimensions keep theirs.
    fn bounds(&mut self, dim: usize) -> Result<Bounds> {
        let own = self.example[dim];
        let beside = |gap: usize| [Some(own + gap), own.checked_sub(gap).filter(|&size| size > 0)];
        let mut gaps = 1..=WIDEST_GAP;
        let Some(step) =
            gaps.find(|&gap| beside(gap).into_iter().flatten().any(|size| self.holds(dim, size)))
        else {
            let next = self.point(dim, own + 1);
            let how = self.describe(&next, &self.outcomes[&next]);
            let how = how.unwrap_or_else(|| "the function fails at every other size".into());
            let advice =
                if own == 1 { "; if only 1 is special, give a larger example" } else { "" };
            bail!(Unsupported, "{how}{advice}");
        };
        let sizes = self.sizes_to_try(own, step);
        let most = self.last_that_holds(dim, step, sizes.range(own..).copied());
        let least = self.last_that_holds(dim, step, sizes.range(..own).rev().copied());
        Ok(Bounds { least, most, step })
    }

    /// Sizes that are a multiple of `step` away from `own`.
    fn sizes_to_try(&self, own: usize, step: usize) -> BTreeSet<usize> {
        let every = NODE_BUDGET / self.draft.nodes.len().max(1);
        let small = (0..=every.clamp(EVERY_SIZE[0], EVERY_SIZE[1])).map(|count| count * step);
        let near = (0..=8).map(|count| (own + count * step).saturating_sub(4 * step));
        // Round sizes are where code has its special cases, and uneven ones show remainders.
        let medium = (5..14).flat_map(|power| [1 << power, (3 << (power - 1)) + power]);
        let large = [1 << 15, (1 << 18) + 5, (1 << 21) + 11, LARGEST.max(own.saturating_mul(4))];
        let all = small.chain(near).chain(medium).chain(large);
        all.map(|size| size / step * step + own % step).collect()
    }

    /// Goes out from the example through `sizes`, and bisects where one does not hold.
    fn last_that_holds(
        &mut self,
        dim: usize,
        step: usize,
        sizes: impl Iterator<Item = usize>,
    ) -> usize {
        let mut good = self.example[dim];
        for size in sizes {
            if !self.holds(dim, size) {
                let mut bad = size;
                while let Some(middle) = between(good, bad, step) {
                    *(if self.holds(dim, middle) { &mut good } else { &mut bad }) = middle;
                }
                break;
            }
            good = size;
            if let Outcome::Alike(sample) = &self.outcomes[&self.point(dim, size)]
                && sample.traced > self.draft.traced + MOST_EXTRA_STEPS
            {
                break;
            }
        }
        good
    }

    /// Finds the very size at which each number stops or starts being constant. Otherwise a
    /// formula could put that edge anywhere between two samples.
    fn find_edges(&mut self, dim: usize, bounds: Bounds) -> Result<()> {
        loop {
            let line = self.line(dim);
            let mut columns = HashSet::new();
            for number in 0..line[0].1.numbers.len() {
                let bits = line.iter().map(|(_, sample)| sample.numbers[number].to_f64().to_bits());
                columns.insert(bits.collect::<Vec<_>>());
            }
            let sizes: Vec<usize> = line.iter().map(|&(size, _)| size).collect();
            let unsure = columns.iter().flat_map(|column| edges(column));
            let middles: BTreeSet<usize> =
                unsure.filter_map(|at| between(sizes[at], sizes[at + 1], bounds.step)).collect();
            if middles.is_empty() {
                return Ok(());
            }
            for size in middles {
                let name = self.names[dim];
                ensure!(
                    self.holds(dim, size),
                    Unsupported,
                    "with {name} = {size} the function fails or runs other ops, unlike on either side"
                );
            }
        }
    }

    /// Points at which every dimension differs: the corners, equal sizes, and a scattering.
    fn mixtures(&self, bounds: &[Bounds]) -> Vec<Point> {
        let dims = bounds.len();
        if dims < 2 {
            return Vec::new();
        }
        // Their product must stay addressable.
        let choices = |dim: usize| {
            let largest = self.example[dim].max(1 << (LARGEST.ilog2() as usize / dims));
            let sizes = self.line(dim).into_iter().map(|(size, _)| size);
            Vec::from_iter(sizes.filter(|size| (1..=largest).contains(size)))
        };
        let choices: Vec<Vec<usize>> = (0..dims).map(choices).collect();
        let pick = |place: &dyn Fn(usize, usize) -> usize| -> Point {
            choices.iter().enumerate().map(|(dim, all)| all[place(dim, all.len())]).collect()
        };
        let mut points = Vec::new();
        for round in 1..=MIXTURES {
            points.push(pick(&|dim, len| {
                (round * [7919, 104_729, 611, 15_013][dim % 4] + dim) % len
            }));
        }
        for corner in 0..1usize << dims {
            points.push(pick(&|dim, len| ((corner >> dim) & 1) * (len - 1)));
        }
        let common = choices[0].iter().filter(|size| choices.iter().all(|all| all.contains(size)));
        points.extend(common.step_by(5).take(4).map(|&size| vec![size; dims]));
        points
    }
}

/// A size between two others, a multiple of `step` from both, if there is one.
fn between(a: usize, b: usize, step: usize) -> Option<usize> {
    let half = a.abs_diff(b) / step / 2;
    (half > 0).then(|| a.min(b) + half * step)
}

/// The places after which `column` changes beside a level stretch: the first two, which fix where
/// stairs start and how wide they are, and the last, where they may reach a bound.
fn edges(column: &[u64]) -> Vec<usize> {
    let is_level = |at: usize| column.get(at + 1) == Some(&column[at]);
    let changes: Vec<usize> = (0..column.len() - 1).filter(|&at| !is_level(at)).collect();
    let mut edges: Vec<usize> = changes.iter().copied().take(2).collect();
    edges.retain(|&at| (at > 0 && is_level(at - 1)) || is_level(at + 1));
    edges.extend(changes.last().filter(|&&at| is_level(at + 1)));
    edges
}

/// How `other` differs from `draft` in more than its numbers, if it does.
fn difference(draft: &Draft, other: &Draft) -> Option<String> {
    if let Some((node, _)) = draft.nodes.iter().zip(&other.nodes).find(|(a, b)| a != b) {
        return Some(format!("the function runs other ops, from a {} on", node.op_type));
    }
    let outline = |draft: &Draft| {
        let ranks = Vec::from_iter(draft.wires.iter().map(|wire| (wire.shape.len(), wire.dtype)));
        let results = Vec::from_iter(draft.results.iter().map(|result| result.name.clone()));
        (draft.nodes.len(), draft.numbers.len(), draft.tensors.len(), ranks, results)
    };
    if outline(draft) != outline(other) {
        return Some("the function runs other ops".into());
    }
    let same_numbers =
        draft.numbers.iter().zip(&other.numbers).all(|(a, b)| a.0.shape == b.0.shape);
    let same_tensors = draft.tensors.iter().zip(&other.tensors).all(|((_, a), (_, b))| {
        let is_equal = || matches!((a.to_bytes(), b.to_bytes()), (Ok(a), Ok(b)) if a == b);
        is_same(a, b) || (a.shape() == b.shape() && is_equal())
    });
    (!same_numbers || !same_tensors).then(|| "a table made on the host changes".into())
}

/// Runs `f`, which may well panic on a size that it was not written for. That is an answer and no
/// fault, so nothing is printed.
fn without_panic<T>(f: impl FnOnce() -> T) -> Option<T> {
    thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });
    static WRAP_HOOK: Once = Once::new();
    WRAP_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // Where a panic ends the process, its message is all that the user will have.
            if !QUIET.get() || cfg!(panic = "abort") {
                report(info);
            }
        }));
    });
    let before = QUIET.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(f));
    QUIET.set(before);
    result.ok()
}
