//! Weights that come from elsewhere: older files, checkpoints, other formats, and averages.

use rushlight::io::Checkpoint;
use rushlight::prelude::*;
use rushlight::{BlockFormat, Quantized};

use crate::{assert_close, assert_refused, assert_same};

fn network() -> Result<nn::Sequential> {
    Ok(nn::sequential![nn::Linear::new(3, 2)?, nn::BatchNorm1d::new(2)?])
}

#[track_caller]
fn assert_equal_state(a: &impl Module, b: &impl Module) {
    a.state().iter().zip(b.state()).for_each(|(a, b)| assert_same(&a.1.get(), &b.1.get()));
}

#[test]
fn only_batch_norms_counter_may_be_missing() -> Result<()> {
    manual_seed(0)?;
    let (old, model) = (network()?, network()?);
    let without =
        |ending: &str| old.state_dict().rename(|it| (!it.ends_with(ending)).then(|| it.into()));
    _ = model.forward(&Tensor::randn([4, 3])?)?;
    model.load_state_dict(&without("num_batches_tracked")?)?;
    assert_same(&model.state_dict().get("1.running_mean")?, &Tensor::zeros(2)?);
    assert_close(&model.state_dict().get("1.num_batches_tracked")?, &[1.0]);
    assert_refused(model.load_state_dict(&without("running_var")?), "missing: 1.running_var");
    Ok(())
}

#[test]
fn floats_over_a_quantised_weight_train_unless_it_was_frozen() -> Result<()> {
    let floats = nn::Linear::with_bias(32, 2, false)?;
    let blocks = Quantized::from_bytes(&[0; 68], [2, 32], BlockFormat::Q8_0)?.to_tensor();
    let born = nn::Linear::from_variables(Variable::parameter(blocks.clone())?, None);
    let [made, frozen_before, frozen_after] = [(); 3].map(|()| floats.deep_clone().unwrap());
    frozen_before.freeze()?;
    for layer in [&made, &made, &frozen_before, &frozen_after] {
        layer.weight.set(&blocks)?;
        assert!(!layer.weight.is_trainable());
    }
    frozen_after.freeze()?;
    let copy = born.deep_clone()?;
    for (layer, trains) in
        [(born, true), (copy, true), (made, true), (frozen_before, false), (frozen_after, false)]
    {
        layer.load_state_dict(&floats.state_dict())?;
        assert_eq!(layer.forward(&Tensor::ones([1, 32])?)?.requires_grad(), trains);
    }
    Ok(())
}

#[test]
fn every_kind_of_write_moves_the_version_on() -> Result<()> {
    let w = Variable::parameter(tensor![1.0, 2.0])?;
    let step = compile(|| Variable::update([&w], [], |[w], []| [w + 1]));
    let writes: [&dyn Fn() -> Result<()>; 6] = [
        &|| w.set(&tensor![3.0, 4.0]),
        &|| Variable::update([&w], [], |[w], []| [w * 2]),
        &|| w.write_slice(0, &Tensor::new(1), &tensor![0.0]),
        &|| step.call(()),
        &|| step.call(()),
        &|| w.to(DType::F64),
    ];
    for write in writes {
        let before = w.version();
        _ = compile(|| w.get().sum(..)).call(())?;
        assert_eq!(w.version(), before);
        write()?;
        assert_ne!(w.version(), before);
    }
    Ok(())
}

#[test]
fn a_model_alone_loads_from_a_checkpoint() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, trained) = (folder.path().join("checkpoint"), network()?);
    let optimizer = optim::Adam::new(trained.parameters(), 0.1)?;
    optimizer.step(trained.forward(&Tensor::randn([4, 3])?)?.exp().sum(..)?.backward()?)?;
    let run = Checkpoint::new().with("net", &trained).with("net_optimizer", &optimizer);
    run.save(&path)?;

    let [first, second] = [network()?, network()?];
    first.load(&path)?;
    assert_equal_state(&first, &trained);
    let alone = Checkpoint::new().with("net", &second);
    assert_refused(alone.resume(&path), "which the next save would lose");
    alone.load(&path)?;
    assert_equal_state(&second, &trained);

    assert_refused(Checkpoint::new().with("model", &second).load(&path), "net.0.weight");
    let smaller = nn::sequential![nn::Linear::new(3, 2)?];
    assert_refused(Checkpoint::new().with("net", &smaller).load(&path), "unexpected: net.1.bias");
    assert_refused(smaller.load(&path), "the nearest is \"net\"");

    run.with("teacher", &first).save(&path)?;
    assert_refused(second.load(&path), "[\"net\", \"teacher\"]");
    let mut bytes = std::fs::read(&path)?;
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes)?;
    assert_refused(second.load(&path), "damaged");
    Ok(())
}

#[test]
fn an_average_takes_batch_norms_counter_as_pytorchs_does() -> Result<()> {
    let norm = nn::BatchNorm1d::new(1)?;
    let ema = optim::Ema::new(norm.state().into_iter().map(|(_, variable)| variable), 0.75)?;
    let update = compile(|| ema.update());
    for step in 0..10 {
        _ = norm.forward(&tensor![[1.0], [3.0]])?;
        if step < 5 { ema.update() } else { update.call(()) }?;
    }
    let averaged = ema.scope(|| Ok(norm.state_dict()))?;
    assert_close(&averaged.get("num_batches_tracked")?, &[7.0]);
    assert_close(&averaged.get("running_mean")?, &[1.0102781]);
    assert_close(&norm.state_dict().get("num_batches_tracked")?, &[10.0]);
    Ok(())
}
