//! Measuring a model on the test set, beside what a guess would score.

use rushlight::Reduce;
use rushlight::distributed::World;
use rushlight::prelude::*;
use serde::{Deserialize, Serialize};

use super::datasets::TrainingData;
use super::plot::short;
use crate::refuse;
use crate::trained::{Input, Model};

/// Classes are skewed if the commonest has this many times the examples of the rarest.
const SKEW: usize = 3;

/// An epoch's results. These are the keys of its line of JSON.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Epoch {
    pub epoch: usize,
    pub loss: f32,
    pub test_loss: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_accuracy: Option<f64>,
    /// The mean, over the classes, of the accuracy on each. Only if they are skewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    test_balanced_accuracy: Option<f64>,
    /// Of always choosing the training set's commonest class.
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline_accuracy: Option<f64>,
    /// In the target's own units.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_rmse: Option<f32>,
    /// Of always predicting the training set's mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline_rmse: Option<f32>,
    /// The epoch with the least test loss so far, whose weights are saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_epoch: Option<usize>,
}

impl Epoch {
    /// The figures that people judge a model by.
    pub fn quality(&self) -> String {
        let mut text = match self.test_accuracy {
            Some(accuracy) => format!("test accuracy {}", percent(accuracy)),
            None => format!("test RMSE {}", short(self.test_rmse.unwrap_or(0.0).into())),
        };
        if let Some(balanced) = self.test_balanced_accuracy {
            text += &format!(", balanced {}", percent(balanced));
        }
        text
    }

    pub fn baseline(&self) -> Option<Baseline> {
        if let Some(accuracy) = self.baseline_accuracy {
            return Some(Baseline {
                guess: "the commonest class",
                score: percent(accuracy),
                is_beaten: self.test_accuracy > Some(accuracy),
            });
        }
        let rmse = self.baseline_rmse?;
        let is_beaten = self.test_rmse < Some(rmse);
        Some(Baseline { guess: "the mean", score: short(rmse.into()), is_beaten })
    }
}

/// A trivial guess, to compare the model with.
pub struct Baseline {
    pub guess: &'static str,
    pub score: String,
    pub is_beaten: bool,
}

fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

pub fn finite(loss: f32) -> Result<f32> {
    if !loss.is_finite() {
        refuse!("the loss became {loss}; try a lower --lr, and look for huge values in the data");
    }
    Ok(loss)
}

/// A function that gives the model's results on the test set. The ranks share the work.
pub fn tester<'a>(
    world: &'a World,
    model: &'a Model,
    dataset: &'a TrainingData,
    batch_size: usize,
) -> impl Fn() -> Result<Epoch> + use<'a> {
    let loader = DataLoader::new(dataset.test.clone(), batch_size).on(Device::current());
    let loader = loader.shard(world.rank(), world.size());
    let classes = model.description.classes.as_ref().map_or(0, Vec::len);
    let measure = compile(move |x: &Tensor, y: &Tensor| {
        let scores = model.scores(x)?;
        // The chosen classes; or the loss of the mean, which is 0 once it is standardised.
        let other =
            if classes > 0 { scores.argmax(-1)? } else { model.loss(&scores.zeros_like(), y)? };
        Ok((model.loss(&scores, y)?, other))
    });
    move || {
        let mut tally = Tally::new(classes);
        model.eval()?;
        for batch in &loader {
            let (x, y) = batch?;
            if y.numel() > 0 {
                let (loss, other) = no_grad(|| measure.call((&x, &y)))?;
                tally.add(&loss, &other, &y)?;
            }
        }
        model.train()?;
        tally.across(world)?.results(model, dataset)
    }
}

/// Sums over test examples.
struct Tally {
    count: f64,
    loss: f64,
    baseline_loss: f64,
    /// For each class, its examples; and those that the model got right.
    seen: Vec<f64>,
    right: Vec<f64>,
}

impl Tally {
    fn new(classes: usize) -> Self {
        let zeros = vec![0.0; classes];
        Self { count: 0.0, loss: 0.0, baseline_loss: 0.0, seen: zeros.clone(), right: zeros }
    }

    fn add(&mut self, loss: &Tensor, other: &Tensor, answers: &Tensor) -> Result<()> {
        let count = answers.numel() as f64;
        self.count += count;
        self.loss += loss.item::<f64>()? * count;
        if self.seen.is_empty() {
            self.baseline_loss += other.item::<f64>()? * count;
            return Ok(());
        }
        for (chosen, answer) in other.to_vec::<i64>()?.into_iter().zip(answers.to_vec::<i64>()?) {
            self.seen[answer as usize] += 1.0;
            self.right[answer as usize] += f64::from(chosen == answer);
        }
        Ok(())
    }

    fn across(self, world: &World) -> Result<Self> {
        let own =
            [&[self.count, self.loss, self.baseline_loss], &self.seen[..], &self.right].concat();
        let own = Device::cpu().scope(|| Tensor::from_slice(&own, own.len()))?;
        let all = world.all_reduce(&own, Reduce::Sum)?.to_vec::<f64>()?;
        let (seen, right) = all[3..].split_at(self.seen.len());
        Ok(Self {
            count: all[0],
            loss: all[1],
            baseline_loss: all[2],
            seen: seen.into(),
            right: right.into(),
        })
    }

    fn results(&self, model: &Model, dataset: &TrainingData) -> Result<Epoch> {
        let test_loss = finite((self.loss / self.count) as f32)?;
        let mut epoch = Epoch { test_loss, ..Epoch::default() };
        if self.seen.is_empty() {
            let deviation = model.target_deviation()?;
            let rmse = |loss: f64| ((loss / self.count).sqrt() * deviation) as f32;
            epoch.test_rmse = Some(rmse(self.loss));
            epoch.baseline_rmse = Some(rmse(self.baseline_loss));
            return Ok(epoch);
        }
        epoch.test_accuracy = Some(self.right.iter().sum::<f64>() / self.count);
        let counts = &dataset.class_counts;
        let commonest = (0..counts.len()).max_by_key(|&class| counts[class]).unwrap_or(0);
        epoch.baseline_accuracy = Some(self.seen[commonest] / self.count);

        let is_skewed = counts.iter().any(|&count| count > 0 && SKEW * count <= counts[commonest]);
        if is_skewed && !matches!(model.description.input, Input::Text { .. }) {
            let tested = self.right.iter().zip(&self.seen).filter(|&(_, &seen)| seen > 0.0);
            let recalls = Vec::from_iter(tested.map(|(right, seen)| right / seen));
            epoch.test_balanced_accuracy = Some(recalls.iter().sum::<f64>() / recalls.len() as f64);
        }
        Ok(epoch)
    }
}
