//! The recursion of connectionist temporal classification, as a [routine](crate::routine) on f32.
//! The forward pass keeps what share of each state came by each move, so the backward pass needs
//! only multiply-adds.

use crate::routine::{Input, Outcome, Output, Share, Workspace, level, share_batch};
use crate::simd::{MAX_LANES, Math, Vector, vectorized, with_vector};

const NEVER: f32 = f32::NEG_INFINITY;
/// A path stays, moves on by one state, or skips one.
const MOVES: usize = 3;
/// The states before the first and after the last, which a move may look at.
const MARGIN: usize = MOVES - 1;
/// A smaller chance counts as none, since some processors are slow on subnormal numbers.
const NEGLIGIBLE: f32 = 1e-30;
/// One state at one step takes about as long as this many multiply-adds.
const COST: usize = 8;

/// The log-likelihood `[batch, 1]` of each target; and, if `with_gradient`, its gradient with respect
/// to `emitted`, which is zero where there is no path.
///
/// `emitted [batch, steps, states]` is the log-probability of each state's class. `skips [batch,
/// states]` is 0 where a state can be reached by skipping one, and otherwise minus infinity. The i64
/// `lengths [batch, 2]` are those of the input and of the target. All are contiguous.
pub fn ctc(
    [emitted, skips, lengths]: [Input; 3],
    with_gradient: bool,
    outputs: [Output; 2],
) -> Outcome {
    let batch = emitted.shape()[0];
    let steps = emitted.shape()[1];
    let states = emitted.shape()[2];
    let emitted = emitted.packed::<f32>();
    let skips = skips.packed::<f32>();
    let lengths = lengths.packed::<i64>();
    let pitch = states.next_multiple_of(MAX_LANES) + MAX_LANES;
    let kept = if with_gradient { steps * MOVES * pitch } else { 0 };
    share_batch(batch, steps * states * COST, outputs, &|Share { items, outputs, .. }| {
        let [mut likelihoods, mut gradients] = outputs;
        let mut workspace = Workspace::new::<f32>(kept + 2 * pitch)?;
        let mut memory = workspace.output();
        let rows = memory.take(2 * pitch);
        let shares = memory.take(kept);
        for item in items {
            let likelihood = &mut likelihoods.take(1)[0];
            let gradient = gradients.take(if with_gradient { steps * states } else { 0 });
            let live = (lengths[2 * item + 1] as usize).saturating_mul(2).saturating_add(1);
            if live > states {
                *likelihood = NEVER;
                continue;
            }
            let paths = Paths {
                emitted: &emitted[item * steps * states..],
                states,
                skips: &skips[item * states..][..live],
                steps: steps.min(lengths[2 * item] as usize),
                pitch,
            };
            let ends = with_vector!(level(), V => paths.forward::<V>(rows, shares));
            let most = if ends[0] > ends[1] { ends[0] } else { ends[1] };
            if most == NEVER {
                *likelihood = NEVER;
                continue;
            }
            let chances = ends.map(|end| libm::expf(end - most));
            let sum = chances[0] + chances[1];
            *likelihood = libm::logf(sum) + most;
            if with_gradient {
                let ends = chances.map(|chance| chance / sum);
                with_vector!(level(), V => paths.backward::<V>(ends, rows, shares, gradient));
            }
        }
        Ok(())
    })
}

/// The paths through one target's states.
struct Paths<'a> {
    emitted: &'a [f32],
    /// The states of the longest target.
    states: usize,
    /// One for each of the target's own states.
    skips: &'a [f32],
    steps: usize,
    /// The length of a row of working memory, which has room for whole vectors and a margin.
    pitch: usize,
}

impl Paths<'_> {
    /// The log-probabilities of ending on the last label and on the blank after it. Fills `shares`,
    /// unless that is empty, with a row for each step and move.
    fn forward<V: Vector>(&self, rows: &mut [f32], shares: &mut [f32]) -> [f32; 2] {
        vectorized!(V, {
            let live = self.skips.len();
            let never = V::splat(NEVER);
            rows.fill(NEVER);
            let (mut before, mut after) = rows.split_at_mut(self.pitch);
            before[MARGIN] = 0.0;
            for step in 0..self.steps {
                let emitted = &self.emitted[step * self.states..][..live];
                for state in (0..live).step_by(V::LANES) {
                    let skip = V::read(&before[state..]) + V::read(&self.skips[state..]);
                    let mut terms =
                        [V::read(&before[state + 2..]), V::read(&before[state + 1..]), skip];
                    let most = terms[0].maximum(terms[1]).maximum(terms[2]);
                    let is_unreached = most.eq(never);
                    for term in &mut terms {
                        *term = (*term - V::select(is_unreached, V::zero(), most)).exp();
                    }
                    let sum =
                        V::select(is_unreached, V::splat(1.0), terms[0] + terms[1] + terms[2]);
                    (sum.log() + most + V::read(&emitted[state..]))
                        .write(&mut after[state + MARGIN..]);
                    if !shares.is_empty() {
                        let inverse = V::splat(1.0) / sum;
                        for (by, &term) in terms.iter().enumerate() {
                            let row = &mut shares[(step * MOVES + by) * self.pitch..];
                            (term * inverse).write(&mut row[state..live]);
                        }
                    }
                }
                (before, after) = (after, before);
            }
            [before[MARGIN + live - 2], before[MARGIN + live - 1]]
        })
    }

    /// Writes the chance of being in each state at each step, given those of the two `ends`.
    fn backward<V: Vector>(
        &self,
        ends: [f32; 2],
        rows: &mut [f32],
        shares: &[f32],
        gradient: &mut [f32],
    ) {
        vectorized!(V, {
            let live = self.skips.len();
            rows.fill(0.0);
            let (mut later, mut earlier) = rows.split_at_mut(self.pitch);
            later[live - 1] = ends[1];
            if live > 1 {
                later[live - 2] = ends[0];
            }
            for step in (0..self.steps).rev() {
                gradient[step * self.states..][..live].copy_from_slice(&later[..live]);
                for state in (0..live).step_by(V::LANES) {
                    let mut sum = V::zero();
                    for by in 0..MOVES {
                        let row = &shares[(step * MOVES + by) * self.pitch..][..live];
                        let share = V::read(&row[live.min(state + by)..]);
                        sum = V::read(&later[state + by..]).mul_add(share, sum);
                    }
                    V::select(sum.lt(V::splat(NEGLIGIBLE)), V::zero(), sum)
                        .write(&mut earlier[state..]);
                }
                (later, earlier) = (earlier, later);
            }
        })
    }
}
