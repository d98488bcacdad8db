//! The scale and minimum that suit one group of values best.
//!
//! Rounding to a grid and fitting the grid depend on each other. So a range of grids is tried, each
//! one's integers get their scale by weighted least squares, and the least error wins.

use core::array::from_fn;

/// The grids that are tried. They are worked on side by side, so that the loops vectorise.
const GRIDS: usize = 20;

/// The integers from `lowest` to `highest`.
#[derive(Clone, Copy)]
pub(super) struct Levels {
    pub lowest: f32,
    pub highest: f32,
}

impl Levels {
    pub fn signed(bits: u32) -> Self {
        let half = f32::from(1u16 << (bits - 1));
        Self { lowest: -half, highest: half - 1.0 }
    }

    pub fn unsigned(bits: u32) -> Self {
        Self { lowest: 0.0, highest: f32::from((1u16 << bits) - 1) }
    }

    #[inline(always)]
    pub fn nearest(self, x: f32) -> f32 {
        /// An f32 of this size has no bits left for a fraction.
        const WHOLE: f32 = 1.5 * (1 << 23) as f32;
        let x = if x > self.lowest { x } else { self.lowest };
        let x = if x < self.highest { x } else { self.highest };
        (x + WHOLE) - WHOLE
    }
}

/// The first value of the greatest size, with its sign.
pub(super) fn peak(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |peak, &x| if x.abs() > peak.abs() { x } else { peak })
}

pub(super) fn range(values: &[f32]) -> (f32, f32) {
    values.iter().fold((f32::MAX, f32::MIN), |(least, most), &x| (least.min(x), most.max(x)))
}

/// How many levels a grid has to spare, or lacks: from −1 to 0.9.
fn slack(grid: usize) -> f32 {
    2.0 * grid as f32 / GRIDS as f32 - 1.0
}

/// The weight of a value's error, given the size that scales the values to about 1. Large values
/// count for more, since they do in a model's output.
fn weighting(values: &[f32], unit: f32) -> impl Fn(f32) -> f32 {
    let squares: f32 = values.iter().map(|x| (x / unit) * (x / unit)).sum();
    let typical = libm::sqrtf(squares / values.len() as f32);
    move |scaled| typical + scaled.abs()
}

/// For `scale · q`. The peak gets the lowest level, which has no positive twin.
pub(super) fn symmetric(values: &[f32], levels: Levels) -> f32 {
    let peak = peak(values);
    if !peak.is_normal() {
        return 0.0;
    }
    let inverses: [f32; GRIDS] = from_fn(|grid| levels.lowest + slack(grid));
    let mut sum_qx = [0.0; GRIDS];
    let mut sum_qq = [0.0; GRIDS];
    let weight_of = weighting(values, peak);
    for x in values.iter().map(|x| x / peak) {
        let weight = weight_of(x);
        for grid in 0..GRIDS {
            let q = levels.nearest(x * inverses[grid]);
            sum_qx[grid] += weight * q * x;
            sum_qq[grid] += weight * q * q;
        }
    }
    let mut best_scale = 0.0;
    let mut best_gain = 0.0;
    for (qx, qq) in sum_qx.into_iter().zip(sum_qq) {
        // The error is the weighted sum of squares, less this.
        let gain = qx * qx / qq;
        if gain > best_gain {
            best_scale = qx / qq;
            best_gain = gain;
        }
    }
    best_scale * peak
}

/// For `scale · q − min`, where neither is negative.
pub(super) fn affine(values: &[f32], levels: Levels) -> (f32, f32) {
    let (least, most) = range(values);
    let least = least.min(0.0);
    let span = most - least;
    if !span.is_normal() {
        return (0.0, -least);
    }
    // The sums are of values moved into 0 to 1, where they neither overflow nor cancel.
    let floor = least / span;
    let weight_of = weighting(values, span);
    let inverses: [f32; GRIDS] = from_fn(|grid| levels.highest + slack(grid));
    let [mut sum_q, mut sum_qx, mut sum_qq] = [[0.0; GRIDS]; 3];
    let mut sum = 0.0;
    let mut sum_x = 0.0;
    for x in values.iter().map(|x| (x - least) / span) {
        let weight = weight_of(x + floor);
        sum += weight;
        sum_x += weight * x;
        for grid in 0..GRIDS {
            let q = levels.nearest(x * inverses[grid]);
            sum_q[grid] += weight * q;
            sum_qx[grid] += weight * q * x;
            sum_qq[grid] += weight * q * q;
        }
    }
    let mut best_scale = 1.0 / levels.highest;
    let mut best_start = 0.0;
    let mut best_gain = 0.0;
    for ((q, qx), qq) in sum_q.into_iter().zip(sum_qx).zip(sum_qq) {
        let mut scale = (sum * qx - q * sum_x) / (sum * qq - q * q);
        let mut start = (sum_x - scale * q) / sum;
        if !scale.is_finite() || floor + start > 0.0 {
            start = -floor;
            scale = (qx - start * q) / qq;
        }
        let gain =
            scale * (2.0 * (qx - start * q) - scale * qq) + start * (2.0 * sum_x - start * sum);
        if gain > best_gain && scale > 0.0 {
            best_scale = scale;
            best_start = start;
            best_gain = gain;
        }
    }
    (best_scale * span, (-(floor + best_start) * span).max(0.0))
}
