//! Which tokens may be drawn: temperature, top-h, top-k, top-p, min-p, typical-p and the cutoffs on
//! probability, in that order.

use super::GenerateOptions;
use super::scores::greatest;

/// Top-h looks at this many of the likeliest tokens, as it does in `transformers`.
const TOP_H_TOKENS: usize = 100;

/// A token that may be drawn.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub token: u32,
    /// In proportion to its probability, and 1 for the likeliest token.
    pub weight: f64,
}

/// The tokens that pass the filters, each of which leaves at least `fewest`.
pub(super) fn candidates(
    scores: &[f32],
    options: &GenerateOptions,
    fewest: usize,
) -> Vec<Candidate> {
    let count = options.top_k.max(fewest);
    let leaders = greatest(scores, count);
    let Some(&(_, best)) = leaders.first() else { return Vec::new() };
    let least = match leaders.get(count - 1) {
        Some(&(_, score)) if options.top_k > 0 => score,
        _ => f32::MIN,
    };
    let temperature = if options.filters_first { 1.0 } else { options.temperature };
    let weigh = |score: f32| (f64::from(score - best) / temperature).exp();
    let candidate = |(token, score)| Candidate { token, weight: weigh(score) };
    let mut kept: Vec<_> = match options.top_h {
        Some(share) => {
            let mut likeliest =
                Vec::from_iter(greatest(scores, TOP_H_TOKENS).into_iter().map(candidate));
            likeliest.truncate(within_entropy(&likeliest, share));
            likeliest.retain(|candidate| scores[candidate.token as usize] >= least);
            likeliest
        }
        None => {
            let allowed = (0..).zip(scores.iter().copied()).filter(|&(_, score)| score >= least);
            allowed.map(candidate).collect()
        }
    };
    // No filter on weights removes a token that is this heavy.
    let safe = weigh(leaders[fewest.min(leaders.len()) - 1].1);

    if options.top_p < 1.0 {
        let total = total(&kept);
        // Tokens this light cannot add up to the part that is cut, so they need no sorting.
        let negligible = (1.0 - options.top_p) * total / kept.len() as f64;
        kept.retain(|candidate| candidate.weight >= negligible.min(safe));
        kept.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        kept.truncate(fewest.max(reaching(&kept, options.top_p * total) + 1));
    }
    kept.retain(|candidate| candidate.weight >= options.min_p.min(safe).max(f64::MIN_POSITIVE));
    if options.typical_p < 1.0 {
        keep_typical(&mut kept, options.typical_p, fewest);
    }
    let epsilon = options.epsilon_cutoff;
    let eta = options.eta_cutoff;
    if epsilon > 0.0 && epsilon < 1.0 {
        keep_likelier(&mut kept, epsilon, fewest);
    }
    if eta > 0.0 && eta < 1.0 {
        let entropy = total(&kept).ln() - mean_log_weight(&kept);
        keep_likelier(&mut kept, eta.min(eta.sqrt() * (-entropy).exp()), fewest);
    }
    if options.filters_first {
        for candidate in &mut kept {
            candidate.weight = candidate.weight.powf(options.temperature.recip());
        }
    }
    kept
}

/// How many of the first candidates have at most a `share` of the entropy of all. One always counts.
fn within_entropy(candidates: &[Candidate], share: f64) -> usize {
    let total = total(candidates);
    let probabilities = candidates.iter().map(|candidate| candidate.weight / total);
    let terms = probabilities.map(|p| -p * p.max(f64::MIN_POSITIVE).ln());
    let most = share * terms.clone().sum::<f64>();
    let mut entropy = 0.0;
    let within = terms.take_while(|term| {
        entropy += term;
        entropy <= most
    });
    within.count().max(1)
}

fn mean_log_weight(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|one| one.weight * one.weight.ln()).sum::<f64>() / total(candidates)
}

fn keep_likelier(kept: &mut Vec<Candidate>, probability: f64, fewest: usize) {
    let least = probability * total(kept);
    kept.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    kept.truncate(fewest.max(kept.partition_point(|candidate| candidate.weight >= least)));
}

fn keep_typical(kept: &mut Vec<Candidate>, mass: f64, fewest: usize) {
    let expected = mean_log_weight(kept);
    let distance = |candidate: &Candidate| (candidate.weight.ln() - expected).abs();
    kept.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
    let furthest = distance(&kept[reaching(kept, mass * total(kept))]);
    kept.truncate(fewest.max(kept.partition_point(|candidate| distance(candidate) <= furthest)));
}

pub(super) fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|candidate| candidate.weight).sum()
}

/// The first position at which the weights add up to `goal`, or else the last.
pub(super) fn reaching(candidates: &[Candidate], goal: f64) -> usize {
    let mut sum = 0.0;
    let reached = candidates.iter().position(|candidate| {
        sum += candidate.weight;
        sum >= goal
    });
    reached.unwrap_or(candidates.len() - 1)
}
