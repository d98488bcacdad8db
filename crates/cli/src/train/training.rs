//! The training loop. Nothing in a step depends on how many epochs there will be, so a finished
//! run can be extended: the rate falls with the step alone, and the model is an average of weights.

use std::time::{Duration, Instant};

use rushlight::Reduce;
use rushlight::distributed::World;
use rushlight::io::Checkpoint;
use rushlight::prelude::*;
use serde_json::json;

use super::datasets::TrainingData;
use super::folder::Folder;
use super::progress::Progress;
use super::score::{finite, tester};
use super::{Arguments, Record, report};
use crate::output::Output;
use crate::ranks::decide;
use crate::refuse;
use crate::trained::{Input, Model};

/// A table's group lasso weighs the noise over the root of the rows. For a number the noise is the
/// RMSE, and for classes this, which did better in `bench/tables.py` than half of it.
const CLASS_NOISE: f64 = 0.8;

/// The rate rises for this many steps, and then falls as the root of the step from about that one.
const WARMUP_STEPS: usize = 10;
const DECAY_STEPS: f64 = 1000.0;
/// The most steps that the average of the weights spans.
const MAX_HORIZON: usize = 200;
/// Testing keeps nothing for a backward pass, so its batches can be larger.
const MIN_TEST_BATCH: usize = 256;
/// Short epochs would spend their time on writing the model and the plot.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

pub fn train(
    dataset: TrainingData,
    mut record: Record,
    folder: &Folder,
    arguments: &Arguments,
    output: Output,
) -> Result<()> {
    let device = Device::current();
    let examples = dataset.train.len();
    manual_seed(record.seed)?;
    let model = Model::new(dataset.description.clone())?;
    Device::cpu().scope(|| dataset.fit(&model))?;
    let dataset = &dataset.augmented(&record.images);
    let world = World::init()?;
    expect_one_run(&world, &record)?;
    let loader = DataLoader::new(dataset.train.clone(), record.batch_size).shuffle(record.seed);
    let loader = loader.shard(world.rank(), world.size()).on(device);
    let (parallel, optimizer) = arguments.sharding.prepare(&world, &model, record.lr)?;
    let decay = |step: usize| (1.0 + step as f64 / DECAY_STEPS).sqrt().recip();
    let scheduler = optim::Scheduler::new(&optimizer, optim::Warmup::new(decay, WARMUP_STEPS))?;
    // A table's small batches are noisy, so its average spans an epoch.
    let span = if model.preparation.is_some() { loader.len() } else { loader.len() / 4 };
    let horizon = span.clamp(2, MAX_HORIZON);
    let average = optim::Ema::new(model.parameters(), 1.0 - 1.0 / horizon as f64)?;
    // The epoch's loss so far stays on the device, so that no step waits for it.
    let total = Variable::buffer(Tensor::zeros(())?)?;

    let checkpoint = Checkpoint::new()
        .with("model", &model)
        .with("optimizer", &optimizer)
        .with("scheduler", &scheduler)
        .with("average", &average)
        .with("loader", &loader)
        .with("loss", &total)
        .across(&world);
    let best = nn::uninitialized(|| Model::new(dataset.description.clone()))?;
    let keep_as_best = || average.scope(|| best.load_state_dict(&model.state_dict()));
    let save = |record: &Record| folder.save(&checkpoint, &best, record);
    if !folder.restore(&checkpoint, &best)? {
        keep_as_best()?;
        // Between epochs, a run of version 1 still has the weights of its last.
        if let (Some(last), (_, 0)) = (record.history.last_mut(), loader.position()?) {
            last.best_epoch = Some(last.epoch);
        }
    }
    report::introduction(dataset, &model, &record, output)?;

    let step = compile(|x: &Tensor, y: &Tensor| {
        let loss = model.loss(&model.scores(x)?, y)?;
        let count = x.size(0)?;
        let objective = penalized(&world, &model, &loss, count, examples)?;
        let mut gradients = parallel.backward(&objective, count)?;
        if let Input::Text { .. } = model.description.input {
            gradients = gradients.clip_norm(1.0)?;
        }
        optimizer.step(gradients)?;
        average.update()?;
        let share = loss.detach() * (count as f64 / examples as f64);
        let share = if count > 0 { share } else { share.zeros_like() };
        total.set(&(total.get() + world.all_reduce(&share, Reduce::Sum)?))
    });
    let test = tester(&world, &model, dataset, record.batch_size.max(MIN_TEST_BATCH));
    // The first epoch is always published, so that an older run's model does not linger.
    let mut published: Option<Instant> = None;
    for epoch in record.history.len() + 1..=record.epochs {
        let mut saved = Instant::now();
        let batches = loader.iter();
        let count = loader.len();
        let first = loader.len() - batches.len();
        let label = format!("epoch {epoch}/{}", record.epochs);
        let mut progress = Progress::new(label, first, count, output);
        for (done, batch) in (first + 1..).zip(batches) {
            let (x, y) = batch?;
            step.call((&x, &y))?;
            scheduler.step()?;
            let mean = || Ok(finite(total.get().item()?)? * count as f32 / done as f32);
            progress.show(done, mean)?;
            if done < count && decide(&world, saved.elapsed() >= arguments.checkpoint_every)? {
                // A run whose loss is no longer finite must not replace its last good checkpoint.
                mean()?;
                save(&record)?;
                saved = Instant::now();
            }
        }
        let loss = finite(total.get().item()?)?;
        total.set(&Tensor::zeros(())?)?;
        let mut result = average.scope(&test)?;
        result.epoch = epoch;
        result.loss = loss;
        let unbeaten = record.best().filter(|best| best.test_loss <= result.test_loss);
        result.best_epoch = Some(unbeaten.map_or(epoch, |best| best.epoch));
        if unbeaten.is_none() {
            keep_as_best()?;
        }
        drop(progress);
        record.history.push(result);
        save(&record)?;
        if epoch < record.epochs && published.is_none_or(|at| at.elapsed() > PUBLISH_INTERVAL) {
            folder.publish(&best, &record)?;
            published = Some(Instant::now());
        }
        report::epoch(result, record.epochs, output)?;
    }
    folder.publish(&best, &record)?;
    report::conclusion(dataset, &record, output)?;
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

/// What a step descends: the mean `loss` of this rank's `count` examples, and for a table a penalty.
/// As in the square-root lasso, that shrinks with the error, so exact data is fitted exactly.
fn penalized(
    world: &World,
    model: &Model,
    loss: &Tensor,
    count: usize,
    examples: usize,
) -> Result<Tensor> {
    let Some(network) = &model.table_network else { return Ok(loss.clone()) };
    let penalty = network.lasso()? / (examples as f64).sqrt();
    Ok(match model.description.classes {
        Some(_) => loss + penalty * CLASS_NOISE,
        None => loss + penalty * world.mean(&loss.detach(), count)?.sqrt(),
    })
}
