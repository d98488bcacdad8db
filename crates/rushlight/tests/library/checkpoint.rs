//! Stopping a run, and going on with it.

use std::fs;
use std::path::Path;

use rushlight::io::Checkpoint;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

/// Two steps of Adam on `p²`, from the checkpoint if there is one.
fn two_steps(path: &Path) -> Result<Tensor> {
    let p = Variable::parameter(tensor![1.0])?;
    let optimizer = optim::Adam::new([p.clone()], 0.3)?;
    let checkpoint = Checkpoint::new().with("p", &p).with("optimizer", &optimizer);
    checkpoint.resume(path)?;
    (0..2).try_for_each(|_| optimizer.step(p.get().square().backward()?))?;
    checkpoint.save(path).map(|()| p.get())
}

#[test]
fn adam_resumes_on_any_device_and_the_file_does_not_grow() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("checkpoint");
    _ = two_steps(&path)?;
    let size = fs::metadata(&path)?.len();
    assert_close(&Device::reference().scope(|| two_steps(&path))?, &[-0.110193]);
    _ = two_steps(&path)?;
    assert_eq!(fs::metadata(&path)?.len(), size);
    Ok(())
}

/// Takes `steps` more steps of a run that has every kind of state.
fn train(path: &Path, steps: usize) -> Result<()> {
    manual_seed(1)?;
    let (norm, dropout) = (nn::BatchNorm1d::new(4)?, nn::Dropout::new(0.3));
    let model = nn::sequential![norm, dropout, nn::Linear::new(4, 3)?];
    let optimizer = optim::AdamW::new(model.parameters(), 0.05)?;
    let scheduler = optim::Scheduler::new(&optimizer, optim::OneCycleLR::new(0.05, 20))?;
    let ema = optim::Ema::new(model.parameters(), 0.9)?;
    let scaler = optim::GradScaler::with(optim::GradScalerOptions::default().growth_interval(3))?;
    let loader = DataLoader::new(data::iris()?, 32).shuffle(5).num_workers(1);
    let checkpoint = Checkpoint::new().with("model", &model).with("optimizer", &optimizer);
    let checkpoint = checkpoint.with("scheduler", &scheduler).with("ema", &ema);
    let checkpoint = checkpoint.with("scaler", &scaler).with("loader", &loader);
    checkpoint.resume(path)?;
    let step = compile(|x: &Tensor, y: &Tensor| {
        scaler.step(&optimizer, scaler.backward(&nn::cross_entropy(&model.forward(x)?, y)?)?)?;
        ema.update()
    });
    for batch in std::iter::repeat(&loader).flatten().take(steps) {
        let (x, y) = batch?;
        step.call((&x, &y))?;
        scheduler.step()?;
        checkpoint.save(path)?;
    }
    Ok(())
}

#[test]
fn a_run_in_pieces_ends_with_the_bytes_of_a_whole_one() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [whole, pieces] = ["whole", "pieces"].map(|name| folder.path().join(name));
    train(&whole, 12)?;
    [2, 3, 4, 3].into_iter().try_for_each(|steps| train(&pieces, steps))?;
    assert_eq!(fs::read(whole)?, fs::read(pieces)?);
    Ok(())
}

#[test]
fn a_damaged_checkpoint_is_an_error_and_changes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("checkpoint");
    let p = Variable::parameter(tensor![1.0, 2.0])?;
    let checkpoint = Checkpoint::new().with("p", &p).note("epoch", "3");
    assert!(!checkpoint.resume(&path)? && Checkpoint::read_notes(&path)?.is_none());
    checkpoint.save(&path)?;
    assert_eq!(Checkpoint::read_notes(&path)?.unwrap()["epoch"], "3");
    p.set(&tensor![5.0, 6.0])?;

    let whole = fs::read(&path)?;
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped[..], &whole[..at]] {
            fs::write(&path, damaged)?;
            assert!(checkpoint.resume(&path).is_err(), "damage at byte {at} went unseen");
        }
    }
    fs::write(&path, &whole)?;
    assert_refused(checkpoint.clone().with("q", &nn::Linear::new(1, 1)?).load(&path), "q.weight");
    p.save(&path)?;
    assert_refused(checkpoint.resume(&path), "not a checkpoint");
    assert_close(&p.get(), &[5.0, 6.0]);
    Ok(())
}
