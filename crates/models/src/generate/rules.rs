//! The penalties, bans and forced tokens that change a step's scores, in the order of
//! `transformers`.

use std::collections::BTreeSet;

use rushlight::Result;

use super::Job;
use super::scores::{are_below_infinity, expect_sound, log_sum_exp};
use crate::error::ensure;

const BANNED: f32 = f32::NEG_INFINITY;

impl Job<'_> {
    /// Changes the `scores` of the token after `sequence`, which continues that `prompt`.
    pub(super) fn adjust(&self, scores: &mut [f32], prompt: usize, sequence: &[u32]) -> Result<()> {
        expect_sound(scores)?;
        let options = self.options;
        let new = &sequence[self.prompts[prompt].len()..];
        for (run, bias) in &options.sequence_bias {
            add(scores, completing(run, sequence), *bias);
        }
        let source = self.predictor.source(prompt).unwrap_or(&self.prompts[prompt]);
        penalize(scores, source, options.encoder_repetition_penalty.recip() as f32);
        let forgotten =
            options.penalty_window.map_or(0, |window| sequence.len().saturating_sub(window));
        penalize(scores, &sequence[forgotten..], options.repetition_penalty as f32);
        ban_runs(scores, sequence, options.no_repeat_ngram_size, sequence);
        ban_runs(scores, source, options.encoder_no_repeat_ngram_size, sequence);
        for run in &options.bad_words {
            let is_stop = matches!(run[..], [only] if self.stop_tokens.contains(&only));
            if !is_stop {
                add(scores, completing(run, sequence), BANNED);
            }
        }
        if new.len() < options.minimum.after(self.longest) {
            add(scores, &self.stop_tokens, BANNED);
        }
        let forces_first = self.longest == 1 && options.forced_first.is_some();
        if forces_first && new.is_empty() {
            force(scores, options.forced_first.as_slice());
        }
        if new.len() + 1 == self.steps && !options.forced_last.is_empty() {
            force(scores, &options.forced_last);
        }
        if let Some((start, factor)) = options.length_decay {
            let steps = (new.len() as i64).saturating_sub(start).max(0);
            favour(scores, &self.stop_tokens, factor.powf(steps as f64) as f32 - 1.0);
        }
        add(scores, &options.suppress_tokens, BANNED);
        if new.len() == usize::from(forces_first) {
            add(scores, &options.begin_suppress_tokens, BANNED);
        }
        for hook in &options.hooks {
            hook.0(prompt, new, scores)?;
            ensure!(
                are_below_infinity(scores),
                Anomaly,
                "a hook on the logits gave NaN or infinity"
            );
        }
        // Only a search compares scores across rows. One that draws normalises after its filters.
        if options.renormalize && options.beams > 1 && !options.is_sampling() {
            let total = log_sum_exp(scores);
            if total.is_finite() {
                for score in scores.iter_mut() {
                    *score -= total;
                }
            }
        }
        Ok(())
    }
}

/// The last token of `run`, if `sequence` ends with the rest of it.
fn completing<'a>(run: &'a [u32], sequence: &[u32]) -> Option<&'a u32> {
    let (last, rest) = run.split_last()?;
    sequence.ends_with(rest).then_some(last)
}

/// Tokens outside the vocabulary cannot be written, so they need no change.
fn add<'a>(scores: &mut [f32], tokens: impl IntoIterator<Item = &'a u32>, bias: f32) {
    for &token in tokens {
        if let Some(score) = scores.get_mut(token as usize) {
            *score += bias;
        }
    }
}

fn force(scores: &mut [f32], tokens: &[u32]) {
    for (token, score) in (0..).zip(scores) {
        *score = if tokens.contains(&token) { 0.0 } else { BANNED };
    }
}

/// Applies the repetition penalty, once, to each token of `sequence`.
fn penalize(scores: &mut [f32], sequence: &[u32], penalty: f32) {
    if penalty == 1.0 {
        return;
    }
    for &token in BTreeSet::from_iter(sequence) {
        if let Some(score) = scores.get_mut(token as usize) {
            *score = if *score < 0.0 { *score * penalty } else { *score / penalty };
        }
    }
}

/// Bans each token with which `sequence` would end in a run of `size` tokens that `text` has.
fn ban_runs(scores: &mut [f32], text: &[u32], size: usize, sequence: &[u32]) {
    if size > 0 {
        add(scores, text.windows(size).filter_map(|run| completing(run, sequence)), BANNED);
    }
}

/// Raises the score of each of `tokens` that is not banned by a `share` of its size.
fn favour(scores: &mut [f32], tokens: &[u32], share: f32) {
    for &token in BTreeSet::from_iter(tokens) {
        if let Some(score) = scores.get_mut(token as usize)
            && score.is_finite()
        {
            *score = (*score + score.abs() * share).min(f32::MAX);
        }
    }
}
