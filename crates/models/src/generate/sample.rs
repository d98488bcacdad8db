//! Choosing one token at a time, greedily or at random.

use rushlight::{DType, Device, Generator, Result, Tensor};

use super::{Completion, Finish, GenerateOptions, Job, OnToken, best, penalize};

pub(super) fn run(mut job: Job, on_token: OnToken) -> Result<Vec<Completion>> {
    let (options, mut sequences) = (job.options, job.prompts.clone());
    let generator = options.seed.map_or_else(Generator::current, Generator::new)?;
    let count = sequences.len() * options.samples;
    let mut completions = vec![Completion { tokens: Vec::new(), finish: job.cut_off }; count];
    for _ in 0..job.steps {
        // At first there is one row for each prompt, which all of its samples share.
        let sharing = count / sequences.len();
        let logits = job.logits(&sequences)?;
        let (vocabulary, mut logits) = (logits.size(1)?, logits.to_vec::<f32>()?);
        for (row, history) in logits.chunks_mut(vocabulary).zip(&sequences) {
            penalize(row, history, options.repetition_penalty);
        }
        sequences = sequences.into_iter().flat_map(|it| std::iter::repeat_n(it, sharing)).collect();
        let draws = if options.is_sampling() { uniform(&generator, count)? } else { Vec::new() };

        for (number, (completion, sequence)) in
            completions.iter_mut().zip(&mut sequences).enumerate()
        {
            if completion.finish != Finish::Stop {
                let row = &logits[number / sharing * vocabulary..][..vocabulary];
                let token = match draws.get(number) {
                    Some(&draw) => pick(&candidates(row, options)?, draw),
                    None => best(row)?.0 as u32,
                };
                completion.tokens.push(token);
                match job.stop_tokens.contains(&token) {
                    true => completion.finish = Finish::Stop,
                    false => on_token(number, token)?,
                }
            }
            // A finished sequence repeats its last token, so that the batch keeps its shape.
            sequence.extend(completion.tokens.last());
        }
        if completions.iter().all(|completion| completion.finish == Finish::Stop) {
            break;
        }
    }
    Ok(completions)
}

fn uniform(generator: &Generator, count: usize) -> Result<Vec<f64>> {
    Device::cpu().scope(|| generator.scope(|| Tensor::rand_as(count, DType::F64)))?.to_vec()
}

/// The tokens that may be drawn, with weights in proportion to their probabilities.
fn candidates(logits: &[f32], options: &GenerateOptions) -> Result<Vec<(u32, f64)>> {
    let (_, greatest) = best(logits)?;
    let least = match options.top_k {
        k if k == 0 || k >= logits.len() => f32::NEG_INFINITY,
        k => *logits.to_vec().select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1,
    };
    let weigh = |logit: f32| (f64::from(logit - greatest) / options.temperature).exp();
    let allowed = (0..).zip(logits).filter(|(_, logit)| **logit >= least);
    let mut kept: Vec<_> = allowed.map(|(token, &logit)| (token, weigh(logit))).collect();
    if options.top_p < 1.0 {
        let total: f64 = kept.iter().map(|(_, weight)| weight).sum();
        // Tokens this light cannot add up to the part that is cut, so they need no sorting.
        let negligible = (1.0 - options.top_p) * total / kept.len() as f64;
        kept.retain(|&(_, weight)| weight >= negligible.min(1.0));
        kept.sort_by(|a, b| b.1.total_cmp(&a.1));
        kept.truncate(reaching(&kept, options.top_p * total) + 1);
    }
    Ok(kept)
}

/// The token at `draw`, from 0 to 1, of the way through the weights.
fn pick(candidates: &[(u32, f64)], draw: f64) -> u32 {
    let total: f64 = candidates.iter().map(|(_, weight)| weight).sum();
    candidates[reaching(candidates, (1.0 - draw) * total)].0
}

/// The first position at which the weights add up to `goal`, or else the last.
fn reaching(candidates: &[(u32, f64)], goal: f64) -> usize {
    let mut sum = 0.0;
    let reached = candidates.iter().position(|(_, weight)| {
        sum += weight;
        sum >= goal
    });
    reached.unwrap_or(candidates.len() - 1)
}
