//! Choosing one token at a time, greedily or at random.

use rushlight::{DType, Result};

use super::filters::{candidates, reaching, total};
use super::scores::greatest;
use super::{ALL_BANNED, Completion, Finish, GenerateOptions, Job, Logprobs, OnToken};
use crate::error::bail;

pub(super) fn run(mut job: Job, on_token: OnToken) -> Result<Vec<Completion>> {
    let options = job.options;
    let mut sequences = job.prompts.clone();
    let count = sequences.len() * options.samples;
    let mut completions = vec![Completion::empty(job.cut_off); count];
    let cut_off = job.cut_off;
    for _ in 0..job.steps {
        // At first there is one row for each prompt, which all of its samples share.
        let sharing = count / sequences.len();
        let is_live = |row: &usize| completions[row * sharing].finish == cut_off;
        let live: Vec<_> = (0..sequences.len()).filter(is_live).collect();
        let logits = job.logits(&sequences, &live)?;
        let vocabulary = logits.size(1)?;
        let mut scores = logits.to_vec::<f32>()?;
        let logprobs = match options.logprobs {
            Some(_) => logits.to(DType::F32)?.log_softmax(1)?.to_vec::<f32>()?,
            None => Vec::new(),
        };
        for (scores, &row) in scores.chunks_mut(vocabulary).zip(&live) {
            job.adjust(scores, row * sharing / options.samples, &sequences[row])?;
        }
        sequences =
            sequences.into_iter().flat_map(|row| std::iter::repeat_n(row, sharing)).collect();
        let draws = if options.is_sampling() { job.uniform(count)? } else { Vec::new() };

        for (number, completion) in completions.iter_mut().enumerate() {
            let sequence = &mut sequences[number];
            if completion.finish != cut_off {
                // A finished sequence repeats its last token, so that the batch keeps its shape.
                sequence.extend(completion.tokens.last());
                continue;
            }
            let start = live.partition_point(|&row| row < number / sharing) * vocabulary;
            let token = choose(&scores[start..][..vocabulary], draws.get(number), options)?;
            sequence.push(token);
            completion.tokens.push(token);
            if let Some(alternatives) = options.logprobs {
                let row = &logprobs[start..][..vocabulary];
                completion.logprobs.push(Logprobs::new(row, token, alternatives));
            }
            completion.finish = job.ending(sequence)?.unwrap_or(cut_off);
            if completion.finish != Finish::Stop {
                on_token(number, token)?;
            }
        }
        if completions.iter().all(|completion| completion.finish != cut_off) {
            break;
        }
    }
    Ok(completions)
}

/// The best token, or the one at `draw`, from 0 to 1, of the way through the candidates.
fn choose(scores: &[f32], draw: Option<&f64>, options: &GenerateOptions) -> Result<u32> {
    let Some(&(best, _)) = greatest(scores, 1).first() else { bail!(Argument, "{ALL_BANNED}") };
    let Some(draw) = draw else { return Ok(best) };
    let candidates = candidates(scores, options, 1);
    Ok(candidates[reaching(&candidates, (1.0 - draw) * total(&candidates))].token)
}
