//! Whose gradients a clip counts.

use rushlight::Gradients;
use rushlight::optim::{GradScaler, SGD};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

/// Two parameters at 0, with an optimiser each, whose step is minus the gradient.
fn players() -> Result<([Variable; 2], [SGD; 2])> {
    let [g, d] = [0.0, 0.0].map(|value| Variable::parameter(tensor![value]).unwrap());
    let optimizers = [SGD::new([g.clone()], 1.0)?, SGD::new([d.clone()], 1.0)?];
    Ok(([g, d], optimizers))
}

fn backward([g, d]: &[Variable; 2], slopes: [f64; 2]) -> Result<Gradients> {
    (g.get() * slopes[0] + d.get() * slopes[1]).backward()
}

#[test]
fn an_inputs_gradient_is_neither_counted_nor_clipped() -> Result<()> {
    let (w, x) = (Variable::parameter(tensor![3.0])?, tensor![0.1].with_grad()?);
    let gradients = (w.get() * &x).backward()?;
    assert_close(&gradients.norm(2.0)?, &[0.1]);
    assert_close(gradients.clone().clip_norm(0.05)?.of(&x)?, &[3.0]);
    assert_close(gradients.only([&x]).clip_norm(1.0)?.of(&x)?, &[1.0]);
    SGD::new([w.clone()], 1.0)?.step(gradients.clip_norm(1.0)?)?;
    assert_close(&w.get(), &[2.9]);
    Ok(())
}

#[test]
fn without_parameters_the_tensors_are_clipped() -> Result<()> {
    let x = tensor![0.0, 0.0].with_grad()?;
    let gradients = (&x * tensor![3.0, 4.0]).sum(..)?.backward()?;
    assert_close(gradients.clip_norm(1.0)?.of(&x)?, &[0.6, 0.8]);
    Ok(())
}

#[test]
fn a_clip_that_goes_to_one_optimiser_counts_only_its_parameters() -> Result<()> {
    for other in [400.0, f64::INFINITY] {
        let (both, [optimizer, _]) = players()?;
        let step = || optimizer.step(backward(&both, [3.0, other])?.clip_norm(1.0)?);
        step()?;
        assert_close(&both[0].get(), &[-1.0]);
        compile(step).call(())?;
        assert_close(&both[0].get(), &[-2.0]);
        let scaler = GradScaler::new()?;
        let loss = both[0].get() * 3.0 + both[1].get() * other;
        scaler.step(&optimizer, scaler.backward(&loss)?.clip_norm_with(1.0, f64::INFINITY)?)?;
        assert_close(&both[0].get(), &[-3.0]);
    }
    Ok(())
}

#[test]
fn each_optimiser_can_clip_its_own_copy() -> Result<()> {
    let (both, optimizers) = players()?;
    let gradients = backward(&both, [3.0, 0.5])?;
    optimizers
        .iter()
        .try_for_each(|optimizer| optimizer.step(gradients.clone().clip_norm(1.0)?))?;
    assert_close(&Tensor::cat(&both.map(|player| player.get()), 0)?, &[-1.0, -0.5]);
    Ok(())
}

#[test]
fn a_clip_shared_by_two_optimisers_must_name_its_parameters() -> Result<()> {
    let (both, optimizers) = players()?;
    let unnamed = backward(&both, [3.0, 4.0])?.clip_norm(1.0)?;
    assert_close(unnamed.of(&both[0])?, &[0.6]);
    assert_refused(optimizers[0].step(unnamed.clone()), "gradients.only(");
    assert_refused(optimizers[0].step(unnamed.clip_value(9.0)?), "gradients.only(");

    let by_hand = backward(&both, [3.0, 4.0])?.clip_norm(1.0)?;
    assert_close(by_hand.of(&both[1])?, &[0.8]);
    assert_refused(optimizers[0].step(by_hand.only([&both[0]])), "gradients.only(");
    assert_refused(optimizers[0].step(by_hand), "gradients.only(");

    let named = backward(&both, [3.0, 4.0])?.only(&both).clip_norm(1.0)?;
    optimizers.iter().try_for_each(|optimizer| optimizer.step(named.clone()))?;
    assert_close(&Tensor::cat(&both.map(|player| player.get()), 0)?, &[-0.6, -0.8]);
    Ok(())
}

#[test]
fn clipped_gradients_can_be_accumulated() -> Result<()> {
    let (both, _) = players()?;
    let mut total = backward(&both, [3.0, 4.0])?.clip_norm(1.0)?;
    total.accumulate(backward(&both, [0.0, 9.0])?.clip_norm(1.0)?)?;
    SGD::new(both.clone(), 1.0)?.step(total)?;
    assert_close(&Tensor::cat(&both.map(|player| player.get()), 0)?, &[-0.6, -1.8]);
    Ok(())
}
