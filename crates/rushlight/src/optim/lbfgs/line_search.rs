//! Finding how far to go along a line: far enough that the slope has eased, and no further than
//! the loss keeps falling. It follows Nocedal and Wright's algorithms 3.5 and 3.6.

use crate::{Result, Tensor};

/// The share of the fall that the first slope promises which a point must reach.
const DECREASE: f64 = 1e-4;
/// The share of the first slope that may be left there.
const CURVATURE: f64 = 0.9;
const MAX_TRIALS: usize = 25;
/// The least and the most that the length is multiplied by, until a minimum is bracketed.
const GROWTH: [f64; 2] = [1.1, 10.0];
/// The share of a bracket, at each end, that a trial keeps out of so that it shrinks.
const MARGIN: f64 = 0.1;

/// A point on the line.
#[derive(Clone)]
pub(super) struct Trial {
    pub length: f64,
    pub loss: f64,
    pub slope: f64,
    pub grad: Tensor,
}

/// A point that meets the conditions; or else the lowest that was found, which may be `start`.
/// Lengths closer than `resolution` count as the same.
pub(super) fn strong_wolfe(
    start: Trial,
    mut length: f64,
    resolution: f64,
    try_at: &mut dyn FnMut(f64) -> Result<Trial>,
) -> Result<Trial> {
    let first_loss = start.loss;
    let first_slope = start.slope;
    // A minimum lies between the best point so far and, once there is one, the other end.
    let mut best = start;
    let mut other: Option<Trial> = None;
    for _ in 0..MAX_TRIALS {
        let trial = try_at(length)?;
        let previous = best.clone();
        // This is false for a loss of NaN, from which the search backs away.
        let has_fallen =
            trial.loss <= first_loss + DECREASE * length * first_slope && trial.loss < best.loss;
        if !has_fallen {
            other = Some(trial);
        } else if trial.slope.abs() <= -CURVATURE * first_slope {
            return Ok(trial);
        } else {
            if trial.slope * (trial.length - best.length) >= 0.0 {
                other = Some(best);
            }
            best = trial;
        }

        length = match &other {
            None => cubic_minimum(&previous, &best, GROWTH.map(|factor| factor * best.length)),
            Some(other) if (other.length - best.length).abs() < resolution => break,
            Some(other) => {
                let low = best.length.min(other.length);
                let high = best.length.max(other.length);
                let margin = MARGIN * (high - low);
                cubic_minimum(&best, other, [low + margin, high - margin])
            }
        };
    }
    Ok(best)
}

/// Where, from `low` to `high`, the cubic with the losses and slopes of two points is least; or
/// the middle, if it has no minimum.
fn cubic_minimum(a: &Trial, b: &Trial, [low, high]: [f64; 2]) -> f64 {
    let span = b.length - a.length;
    let bend = a.slope + b.slope - 3.0 * (b.loss - a.loss) / span;
    let root = libm::copysign(libm::sqrt(bend * bend - a.slope * b.slope), span);
    let minimum = b.length - span * (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root);
    if minimum.is_finite() { minimum.max(low).min(high) } else { (low + high) / 2.0 }
}
