//! Beam search, which finds the same sequences as that of `transformers`.

use rushlight::{DType, Result};

use super::filters::{candidates, total};
use super::scores::greatest;
use super::{ALL_BANNED, Completion, EarlyStopping, Job, Logprobs};
use crate::error::ensure;

pub(super) fn run(mut job: Job) -> Result<Vec<Completion>> {
    let mut searches: Vec<Search> = job.prompts.iter().enumerate().map(Search::new).collect();
    for step in 1..=job.steps {
        // Every search has the same number of rows, so that the batch keeps its shape.
        let rows_each = if step == 1 { 1 } else { job.options.beams };
        let beams = searches.iter().flat_map(|search| search.live.iter().cycle().take(rows_each));
        let sequences: Vec<_> = beams.map(|beam| beam.sequence.clone()).collect();
        let is_live = |row: &usize| !searches[row / rows_each].is_over;
        let live: Vec<_> = (0..sequences.len()).filter(is_live).collect();
        let scores = job.logits(&sequences, &live)?.to(DType::F32)?.log_softmax(1)?;
        let vocabulary = scores.size(1)?;
        let mut scores = scores.to_vec::<f32>()?;
        let going_on = searches.iter_mut().filter(|search| !search.is_over);
        for (search, rows) in going_on.zip(scores.chunks_mut(rows_each * vocabulary)) {
            search.advance(rows, vocabulary, step, &job)?;
        }
        // These idle while other searches go on.
        for search in searches.iter_mut().filter(|search| search.is_over) {
            for beam in &mut search.live {
                beam.sequence.push(0);
            }
        }
        if searches.iter().all(|search| search.is_over) {
            break;
        }
    }
    let wanted = job.options.samples;
    let found = searches.iter().map(|search| search.finished.len()).min().unwrap_or(wanted);
    ensure!(found > 0, Argument, "{ALL_BANNED}");
    ensure!(
        found >= wanted,
        Argument,
        "{wanted} samples were asked for, but only {found} can be made"
    );
    let winners = |search: Search| search.finished.into_iter().take(wanted);
    Ok(searches.into_iter().flat_map(winners).map(|(_, completion)| completion).collect())
}

#[derive(Clone)]
struct Beam {
    /// With the prompt.
    sequence: Vec<u32>,
    score: f64,
    logprobs: Vec<Logprobs>,
}

/// A live beam with one more token.
struct Extension {
    score: f64,
    parent: usize,
    token: u32,
}

/// The search from one prompt.
struct Search {
    prompt: usize,
    live: Vec<Beam>,
    /// With their scores over their lengths, best first.
    finished: Vec<(f64, Completion)>,
    is_over: bool,
}

impl Search {
    fn new((prompt, tokens): (usize, &Vec<u32>)) -> Self {
        let live = vec![Beam { sequence: tokens.clone(), score: 0.0, logprobs: Vec::new() }];
        Self { prompt, live, finished: Vec::new(), is_over: false }
    }

    /// Takes the log-probabilities of each live beam's next token, which is new token `step`.
    fn advance(
        &mut self,
        rows: &mut [f32],
        vocabulary: usize,
        step: usize,
        job: &Job,
    ) -> Result<()> {
        let options = job.options;
        let unchanged = if options.logprobs.is_some() { rows.to_vec() } else { Vec::new() };
        for (beam, row) in self.live.iter().zip(rows.chunks_mut(vocabulary)) {
            job.adjust(row, self.prompt, &beam.sequence)?;
        }
        let per_length = |score: f64, len: usize| score / (len as f64).powf(options.length_penalty);
        let mut live = Vec::new();
        let extensions = self.extensions(rows.chunks(vocabulary), job)?;
        for (rank, Extension { score, parent, token }) in extensions.into_iter().enumerate() {
            let mut beam = Beam { score, ..self.live[parent].clone() };
            beam.sequence.push(token);
            if let Some(alternatives) = options.logprobs {
                let row = &unchanged[parent * vocabulary..][..vocabulary];
                beam.logprobs.push(Logprobs::new(row, token, alternatives));
            }
            let ending = job.ending(&beam.sequence)?;
            if ending.is_none() && step < job.steps {
                live.push(beam);
            } else if rank < options.beams {
                let tokens = beam.sequence[beam.sequence.len() - step..].into();
                let finish = ending.unwrap_or(job.cut_off);
                let completion = Completion { tokens, finish, logprobs: beam.logprobs };
                self.finished.push((per_length(score, step), completion));
            }
        }
        live.truncate(options.beams);
        self.finished.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.finished.truncate(options.beams);

        self.is_over = match (live.first(), self.finished.get(options.beams - 1)) {
            (Some(leader), Some(&(worst, _))) => match options.early_stopping {
                EarlyStopping::Immediate => true,
                EarlyStopping::Never if options.length_penalty > 0.0 => {
                    per_length(leader.score, job.steps) <= worst
                }
                _ => per_length(leader.score, step) <= worst,
            },
            (leader, _) => leader.is_none(),
        };
        if !self.is_over {
            self.live = live;
        }
        Ok(())
    }

    /// The extensions that compete, best first. There are enough that the search keeps its width
    /// even if every beam may stop.
    fn extensions<'a>(
        &self,
        rows: impl Iterator<Item = &'a [f32]>,
        job: &Job,
    ) -> Result<Vec<Extension>> {
        let options = job.options;
        let for_each_beam = 1 + job.stop_tokens.len().max(1);
        let wanted = options.beams * for_each_beam;
        let mut all = Vec::new();
        for (parent, (beam, row)) in self.live.iter().zip(rows).enumerate() {
            let mut extend =
                |token, gain: f64| all.push(Extension { score: beam.score + gain, parent, token });
            if !options.is_sampling() {
                for (token, gain) in greatest(row, wanted) {
                    extend(token, gain.into());
                }
                continue;
            }
            let allowed = candidates(row, options, for_each_beam);
            let total = total(&allowed);
            for candidate in allowed {
                let gain = if options.renormalize {
                    (candidate.weight / total).ln()
                } else {
                    f64::from(row[candidate.token as usize]) / options.temperature
                };
                extend(candidate.token, gain);
            }
        }
        if options.is_sampling() {
            // The best scores under Gumbel noise are a draw without replacement.
            let noise = job.uniform(all.len())?.into_iter().map(|draw| -(-draw.ln()).ln());
            let mut noisy: Vec<_> =
                all.into_iter().zip(noise).map(|(one, noise)| (one.score + noise, one)).collect();
            noisy.sort_by(|a, b| b.0.total_cmp(&a.0));
            all = noisy.into_iter().take(wanted).map(|(_, extension)| extension).collect();
        }
        all.sort_by(|a, b| b.score.total_cmp(&a.score));
        all.truncate(wanted);
        Ok(all)
    }
}
