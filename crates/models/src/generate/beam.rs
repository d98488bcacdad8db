//! Beam search, which finds the same sequences as that of `transformers`.

use rushlight::Result;

use super::{Completion, Finish, Job, best, penalize};
use crate::error::ensure;

pub(super) fn run(mut job: Job) -> Result<Vec<Completion>> {
    let mut searches: Vec<Search> = job.prompts.iter().map(|prompt| Search::new(prompt)).collect();
    for step in 1..=job.steps {
        let beams = searches.iter().flat_map(|search| &search.live);
        let sequences: Vec<_> = beams.map(|beam| beam.sequence.clone()).collect();
        let scores = job.logits(&sequences)?.log_softmax(1)?;
        let (vocabulary, mut scores) = (scores.size(1)?, scores.to_vec::<f32>()?);
        let mut rows = scores.chunks_mut(vocabulary);
        for search in &mut searches {
            let own = rows.by_ref().take(search.live.len()).collect();
            search.advance(own, step, &job)?;
        }
        if searches.iter().all(|search| search.is_over) {
            break;
        }
    }
    let wanted = job.options.samples;
    let found = searches.iter().map(|search| search.finished.len()).min().unwrap_or(wanted);
    ensure!(
        found >= wanted,
        Argument,
        "{wanted} samples were asked for, but only {found} can be made"
    );
    let winners = |search: Search| search.finished.into_iter().take(wanted);
    Ok(searches.into_iter().flat_map(winners).map(|(_, completion)| completion).collect())
}

struct Beam {
    /// With the prompt.
    sequence: Vec<u32>,
    log_probability: f64,
}

/// The search from one prompt.
struct Search {
    live: Vec<Beam>,
    /// With their scores, best first.
    finished: Vec<(f64, Completion)>,
    is_over: bool,
}

impl Search {
    fn new(prompt: &[u32]) -> Self {
        let live = vec![Beam { sequence: prompt.into(), log_probability: 0.0 }];
        Self { live, finished: Vec::new(), is_over: false }
    }

    /// Takes the log-probabilities of each live beam's next token, which is new token `step`.
    fn advance(&mut self, rows: Vec<&mut [f32]>, step: usize, job: &Job) -> Result<()> {
        if self.is_over {
            // It only keeps the batch in shape, while other searches go on.
            self.live.iter_mut().for_each(|beam| beam.sequence.push(0));
            return Ok(());
        }
        let width = job.options.beams;
        let score = |total: f64| total / (step as f64).powf(job.options.length_penalty);
        let mut live = Vec::new();
        for (rank, (total, parent, token)) in self.extensions(rows, job)?.into_iter().enumerate() {
            let sequence = [&self.live[parent].sequence[..], &[token]].concat();
            let stops = job.stop_tokens.contains(&token);
            if (stops || step == job.steps) && rank < width {
                let tokens = sequence[sequence.len() - step..].into();
                let finish = if stops { Finish::Stop } else { job.cut_off };
                self.finished.push((score(total), Completion { tokens, finish }));
            } else if !stops && live.len() < width {
                live.push(Beam { sequence, log_probability: total });
            }
        }
        self.finished.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.finished.truncate(width);
        self.is_over = match (live.first(), self.finished.get(width - 1)) {
            (Some(leader), Some((worst, _))) => score(leader.log_probability) <= *worst,
            (leader, _) => leader.is_none(),
        };
        self.live = live;
        Ok(())
    }

    /// The best totals, each with its beam and token. There are enough that the search keeps its
    /// width even if every beam may stop.
    fn extensions(&self, rows: Vec<&mut [f32]>, job: &Job) -> Result<Vec<(f64, usize, u32)>> {
        let wanted = job.options.beams * (1 + job.stop_tokens.len());
        let mut all = Vec::new();
        for (parent, (beam, row)) in self.live.iter().zip(rows).enumerate() {
            best(row)?;
            penalize(row, &beam.sequence, job.options.repetition_penalty);
            let last = wanted.min(row.len()) - 1;
            let least = *row.to_vec().select_nth_unstable_by(last, |a, b| b.total_cmp(a)).1;
            let good = (0..).zip(&*row).filter(|(_, score)| **score >= least && score.is_finite());
            all.extend(
                good.map(|(token, &it)| (beam.log_probability + f64::from(it), parent, token)),
            );
        }
        all.sort_by(|a, b| b.0.total_cmp(&a.0));
        all.truncate(wanted);
        Ok(all)
    }
}
