//! Reading one row of scores, which has a number for each token.

use rushlight::Result;

use super::Logprobs;
use crate::error::bail;

/// Refuses logits from which no token can be chosen.
pub(super) fn expect_sound(logits: &[f32]) -> Result<()> {
    if are_below_infinity(logits) && logits.iter().any(|logit| logit.is_finite()) {
        return Ok(());
    }
    let worst = logits.iter().find(|logit| logit.is_nan() || **logit == f32::INFINITY);
    let why = "its weights are damaged, or its values overflow the dtype";
    bail!(Anomaly, "the model gave a logit of {}: {why}", worst.unwrap_or(&f32::NEG_INFINITY))
}

/// NaN is not. There is no early exit, so that the usual case is vectorised.
pub(super) fn are_below_infinity(scores: &[f32]) -> bool {
    scores.iter().fold(true, |all, &score| all & (score < f32::INFINITY))
}

/// Up to `count` tokens with the greatest scores, best first. Banned ones are left out, and the
/// lower of two tokens wins a tie.
pub(super) fn greatest(scores: &[f32], count: usize) -> Vec<(u32, f32)> {
    let mut kept = Vec::new();
    let mut floor = f32::NEG_INFINITY;
    if count == 0 {
        return kept;
    }
    let prune = |kept: &mut Vec<(u32, f32)>| {
        kept.sort_by(|a, b| b.1.total_cmp(&a.1));
        kept.truncate(count);
    };
    for (token, &score) in (0..).zip(scores) {
        if score > floor {
            kept.push((token, score));
            if kept.len() == count.saturating_mul(2) {
                prune(&mut kept);
                floor = kept[count - 1].1;
            }
        }
    }
    prune(&mut kept);
    kept
}

pub(crate) fn log_sum_exp(scores: &[f32]) -> f32 {
    let greatest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    if greatest == f32::NEG_INFINITY {
        return greatest;
    }
    let total: f64 = scores.iter().map(|score| f64::from((score - greatest).exp())).sum();
    greatest + total.ln() as f32
}

impl Logprobs {
    /// From a row of log-probabilities.
    pub(super) fn new(row: &[f32], token: u32, alternatives: usize) -> Self {
        Self { chosen: row[token as usize], top: greatest(row, alternatives) }
    }
}
