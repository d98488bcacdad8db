//! The training loop. Nothing in a step depends on how many epochs there will be, so a finished
//! run can be extended: the rate falls with the step alone, and the model is an average of weights.

use std::time::{Duration, Instant};

use rushlight::Reduce;
use rushlight::distributed::World;
use rushlight::io::Checkpoint;
use rushlight::prelude::*;
use serde_json::json;

use super::folder::Folder;
use super::progress::Progress;
use super::source::Source;
use super::{Arguments, Epoch, Record, plot};
use crate::output::Output;
use crate::ranks::decide;
use crate::refuse;
use crate::trained::{Input, Model};

pub fn train(
    source: &Source,
    mut record: Record,
    folder: &Folder,
    arguments: &Arguments,
    output: Output,
) -> Result<()> {
    let (device, examples) = (Device::current(), source.train.len());
    manual_seed(record.seed)?;
    let model = Model::new(source.description.clone())?;
    Device::cpu().scope(|| source.fit(&model))?;
    let world = World::init()?;
    expect_one_run(&world, &record)?;
    let loader = DataLoader::new(source.train.clone(), record.batch_size).shuffle(record.seed);
    let loader = loader.shard(world.rank(), world.size()).on(device);
    let (parallel, optimizer) = arguments.sharding.prepare(&world, &model, record.lr)?;
    let decay = |step: usize| (1.0 + step as f64 / 1000.0).sqrt().recip();
    let scheduler = optim::Scheduler::new(&optimizer, optim::Warmup::new(decay, 10))?;
    let horizon = (loader.len() / 4).clamp(2, 200);
    let average = optim::Ema::new(model.parameters(), 1.0 - 1.0 / horizon as f64)?;
    // The epoch's loss so far stays on the device, so that no step waits for it.
    let total = Variable::buffer(Tensor::zeros(())?)?;

    let checkpoint = Checkpoint::new().with("model", &model).with("optimizer", &optimizer);
    let checkpoint = checkpoint.with("scheduler", &scheduler).with("average", &average);
    let checkpoint = checkpoint.with("loader", &loader).with("loss", &total).across(&world);
    let save = |record: &Record| folder.save(&checkpoint, record);
    let publish = |record: &Record| average.scope(|| folder.publish(&model, record));
    folder.restore(&checkpoint)?;
    output.remark(introduction(source, &model, &record))?;

    let step = compile(|x: &Tensor, y: &Tensor| {
        let loss = model.loss(&model.scores(x)?, y)?;
        let count = x.size(0)?;
        let mut gradients = parallel.backward(&loss, count)?;
        if let Input::Text { .. } = model.description.input {
            gradients = gradients.clip_norm(1.0)?;
        }
        optimizer.step(gradients)?;
        average.update()?;
        let share = loss.detach() * (count as f64 / examples as f64);
        let share = if count > 0 { share } else { share.zeros_like() };
        total.set(&(total.get() + world.all_reduce(&share, Reduce::Sum)?))
    });
    let test = tester(&world, &model, source, record.batch_size.max(256));
    // The first epoch is always published, so that an older run's model does not linger.
    let mut published: Option<Instant> = None;
    for epoch in record.history.len() + 1..=record.epochs {
        let (mut saved, batches) = (Instant::now(), loader.iter());
        let (count, first) = (loader.len(), loader.len() - batches.len());
        let label = format!("epoch {epoch}/{}", record.epochs);
        let mut progress = Progress::new(label, first, count, output);
        for (done, batch) in (first + 1..).zip(batches) {
            let (x, y) = batch?;
            step.call((&x, &y))?;
            scheduler.step()?;
            let mean = || Ok(finite(total.get().item()?)? * count as f32 / done as f32);
            progress.show(done, mean)?;
            if done < count && decide(&world, saved.elapsed() >= arguments.checkpoint_every)? {
                mean().and_then(|_| save(&record))?;
                saved = Instant::now();
            }
        }
        let loss = finite(total.get().item()?)?;
        total.set(&Tensor::zeros(())?)?;
        let result = average.scope(|| test(epoch, loss))?;
        drop(progress);
        record.history.push(result);
        save(&record)?;
        if epoch < record.epochs && published.is_none_or(|at| at.elapsed() > Duration::from_secs(1))
        {
            publish(&record)?;
            published = Some(Instant::now());
        }
        output.line(rounded(result), describe(result, record.epochs))?;
    }
    publish(&record)?;
    output.remark(folder.saved())
}

/// Each rank reads its own files, which on other machines might not be the same.
fn expect_one_run(world: &World, record: &Record) -> Result<()> {
    let own = i64::from(crc32fast::hash(json!(record).to_string().as_bytes()));
    let all = Device::cpu().scope(|| world.all_gather(&Tensor::new(own))?.to_vec::<i64>())?;
    match all.iter().position(|&other| other != all[0]) {
        Some(rank) => refuse!("rank {rank} has other data, flags or checkpoint than rank 0"),
        None => Ok(()),
    }
}

/// A function that measures the model on the test set, and so completes an epoch's results.
fn tester<'a>(
    world: &'a World,
    model: &'a Model,
    source: &Source,
    batch_size: usize,
) -> impl Fn(usize, f32) -> Result<Epoch> + use<'a> {
    let loader = DataLoader::new(source.test.clone(), batch_size).on(Device::current());
    let loader = loader.shard(world.rank(), world.size());
    let measure = compile(move |x: &Tensor, y: &Tensor| {
        let scores = model.scores(x)?;
        let right = || scores.argmax(-1)?.eq(y)?.sum(..);
        Ok((model.loss(&scores, y)?, model.output.is_none().then(right).transpose()?))
    });
    move |epoch, loss| {
        let (mut sum, mut correct, mut count) = (0.0, 0.0, 0.0);
        model.eval()?;
        for batch in &loader {
            let (x, y) = batch?;
            if y.numel() == 0 {
                continue;
            }
            let (mean, right) = no_grad(|| measure.call((&x, &y)))?;
            sum += mean.item::<f64>()? * y.numel() as f64;
            correct += right.map_or(Ok(0.0), |right| right.item::<f64>())?;
            count += y.numel() as f64;
        }
        model.train()?;
        let own = Device::cpu().scope(|| Tensor::from_slice(&[sum, correct, count], 3))?;
        let all = world.all_reduce(&own, Reduce::Sum)?.to_vec::<f64>()?;
        let (sum, correct, count) = (all[0], all[1], all[2]);
        let test_loss = finite((sum / count) as f32)?;
        let unit = model.output.as_ref().map(|it| it.std.get().item::<f32>()).transpose()?;
        let test_accuracy = unit.is_none().then_some(correct / count);
        let test_rmse = unit.map(|unit| test_loss.sqrt() * unit);
        Ok(Epoch { epoch, loss, test_loss, test_accuracy, test_rmse })
    }
}

fn finite(loss: f32) -> Result<f32> {
    if !loss.is_finite() {
        refuse!("the loss became {loss}; try a lower --lr, and look for huge values in the data");
    }
    Ok(loss)
}

/// Through text, so that an f32 keeps its own few digits.
fn rounded(epoch: Epoch) -> serde_json::Value {
    serde_json::to_string(&epoch).and_then(|text| serde_json::from_str(&text)).unwrap_or_default()
}

fn introduction(source: &Source, model: &Model, record: &Record) -> String {
    let (network, examples) = match source.description.input {
        Input::Images { .. } => ("a CNN", "images"),
        Input::Table { .. } => ("an MLP", "rows"),
        Input::Text { .. } => ("a GPT", "passages"),
    };
    let target = &source.description.target;
    let goal = match &source.description.classes {
        Some(classes) => format!("{target:?}, one of {} classes", classes.len()),
        None => format!("the number {target:?}"),
    };
    let (parameters, train, test) =
        (model.parameter_count(), source.train.len(), source.test.len());
    let resumed = match record.history.len() {
        0 => String::new(),
        done => format!(" Epochs done already: {done} of {}.", record.epochs),
    };
    format!(
        "Training {network} of {parameters} parameters on {} to predict {goal}.\n\
         There are {train} {examples} to train on, and {test} to test.{resumed}",
        Device::current()
    )
}

fn describe(result: Epoch, epochs: usize) -> String {
    let Epoch { epoch, loss, test_loss, .. } = result;
    let (width, quality) = (epochs.to_string().len(), result.quality());
    format!("epoch {epoch:>width$}/{epochs}  loss {loss:.4}  test loss {test_loss:.4}  {quality}")
}

impl Epoch {
    /// The figure that people judge a model by.
    pub(super) fn quality(&self) -> String {
        match self.test_accuracy {
            Some(accuracy) => format!("test accuracy {:.2}%", 100.0 * accuracy),
            None => format!("test RMSE {}", plot::short(self.test_rmse.unwrap_or(0.0).into())),
        }
    }
}
