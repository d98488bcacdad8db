//! Optimisers and their helpers, beyond what the conformance corpus holds to PyTorch.

use rushlight::Gradients;
use rushlight::optim::{Adam, AdamW, Ema, GradScaler, GradScalerOptions, Lion, LionOptions};
use rushlight::optim::{Lookahead, SGD, SGDOptions, Scheduler, StepLR, Warmup};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, warnings_of};

fn given(w: &Variable, grad: Tensor) -> Result<Gradients> {
    let mut gradients = Gradients::default();
    gradients.set(w, grad).map(|()| gradients)
}

#[test]
fn adam_keeps_the_moments_of_half_weights_in_f32() -> Result<()> {
    let w = Variable::parameter(tensor![1.0, 1.0].to(DType::F16)?)?;
    Adam::new([w.clone()], 1e-3)?.step(given(&w, tensor![0.0, 1e-4].to(DType::F16)?)?)?;
    assert_close(&w.get(), &[1.0, 0.999]);
    Ok(())
}

#[test]
fn a_compiled_training_step_matches_eager_and_follows_its_schedule() -> Result<()> {
    let train = |compiled: bool| {
        manual_seed(0)?;
        let (model, x) =
            ([nn::Linear::new(5, 33)?, nn::Linear::new(33, 1)?], Tensor::randn([7, 5])?);
        let optimizer = AdamW::new(model.parameters(), 0.01)?;
        let scheduler = Scheduler::new(&optimizer, StepLR::new(2, 0.5))?;
        let eager = |x: &Tensor| {
            let loss = model[1].forward(&model[0].forward(x)?.relu())?.square().mean(..)?;
            optimizer.step(loss.backward()?).map(|()| loss)
        };
        let step = compile(eager);
        let losses = (0..6).map(|_| {
            scheduler.step()?;
            if compiled { step.call(&x) } else { eager(&x) }
        });
        let losses = Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0);
        assert_eq!(step.plan_count(), usize::from(compiled));
        losses
    };
    assert_close(&train(true)?, &train(false)?.to_vec()?);
    Ok(())
}

#[test]
fn groups_have_their_own_rates_and_options() -> Result<()> {
    let [a, b] = [1.0, 1.0].map(|value| Variable::parameter(tensor![value]).unwrap());
    let optimizer = SGD::new([a.clone()], 0.1)?.and(
        [b.clone()],
        0.5,
        SGDOptions::default().weight_decay(1.0),
    )?;
    optimizer.step((a.get() + b.get()).backward()?)?;
    assert_close(&Tensor::cat(&[a.get(), b.get()], 0)?, &[0.9, 0.0]);
    assert_refused(optimizer.and([a], 0.1, SGDOptions::default()), "is in two groups");
    assert_refused(SGD::new([b], -1.0), "must be 0 or more");
    assert_refused(SGD::new([], 0.1), "no parameters");
    Ok(())
}

#[test]
fn a_parameter_without_a_gradient_speaks_up_once_unless_frozen() -> Result<()> {
    let model = [nn::Linear::new(1, 1)?, nn::Linear::new(2, 3)?];
    let (optimizer, x) = (SGD::new(model.parameters(), 0.1)?, tensor![1.0]);
    model[1].freeze()?;
    assert!(warnings_of(|| optimizer.step(model[0].forward(&x)?.backward()?))?.is_empty());
    model[1].unfreeze()?;
    let raised =
        warnings_of(|| (0..3).try_for_each(|_| optimizer.step(model[0].forward(&x)?.backward()?)))?;
    assert!(raised.len() == 1 && raised[0].contains("[3, 2] on cpu), made at"), "{raised:?}");
    Ok(())
}

#[test]
fn a_parameter_thawed_later_starts_from_its_own_first_step() -> Result<()> {
    let w = Variable::parameter(tensor![1.0, 2.0])?;
    w.set_trainable(false)?;
    let optimizer = Adam::new([w.clone()], 0.5)?;
    optimizer.step(Gradients::default())?;
    w.set_trainable(true)?;
    let step = compile(|| optimizer.step(w.get().sum(..)?.backward()?));
    (0..3).try_for_each(|_| step.call(()))?;
    assert_close(&w.get(), &[-0.5, 0.5]);
    Ok(())
}

#[test]
fn the_state_follows_a_model_that_moves() -> Result<()> {
    let w = Variable::parameter(tensor![1.0])?;
    let optimizer = Adam::new([w.clone()], 0.25)?;
    w.to(Device::reference())?;
    compile(|| optimizer.step(w.get().backward()?)).call(())?;
    assert_close(&w.get(), &[0.75]);
    Ok(())
}

#[test]
fn lion_steps_by_the_sign_of_its_blend() -> Result<()> {
    let w = Variable::parameter(tensor![1.0, 1.0])?;
    let optimizer = Lion::with([w.clone()], 0.1, LionOptions::default().weight_decay(1.0))?;
    optimizer.step(given(&w, tensor![100.0, 100.0])?)?;
    // The average is now 1, so the blend is 0.9 + 0.1 · grad.
    optimizer.step(given(&w, tensor![-8.0, -10.0])?)?;
    assert_close(&w.get(), &[0.62, 0.82]);
    Ok(())
}

#[test]
fn lookahead_pulls_back_every_k_steps_in_one_plan() -> Result<()> {
    let w = Variable::parameter(tensor![0.0])?;
    let optimizer = Lookahead::new(SGD::new([w.clone()], 1.0)?, 2, 0.25)?;
    let step = compile(|| optimizer.step(w.get().backward()?).map(|()| w.get()));
    let path = (0..5).map(|_| step.call(())).collect::<Result<Vec<_>>>()?;
    assert_close(&Tensor::cat(&path, 0)?, &[-1.0, -0.5, -1.5, -1.0, -2.0]);
    Ok(())
}

#[test]
fn an_average_can_stand_in_for_the_weights() -> Result<()> {
    let w = Variable::parameter(tensor![0.0])?;
    let ema = Ema::new([w.clone()], 0.9)?;
    w.set(&tensor![10.0])?;
    ema.update()?;
    assert_close(&ema.scope(|| Ok(w.get()))?, &[1.0]);
    assert_close(&w.get(), &[10.0]);
    Ok(())
}

#[test]
fn the_scaler_skips_a_step_that_overflows_and_grows_after_good_ones() -> Result<()> {
    let w = Variable::parameter(tensor![1.0])?;
    let optimizer = Adam::new([w.clone()], 0.25)?;
    let scaler = GradScaler::with(GradScalerOptions::default().growth_interval(2))?;
    let step = compile(|| {
        let gradients = scaler.backward(&w.get().to(DType::F16)?)?.clip_value(5.0)?;
        scaler.step(&optimizer, gradients)?;
        Tensor::cat(&[w.get(), scaler.scale().reshape(1)?], 0)
    });
    // The first scale is past the greatest f16.
    assert_close(&step.call(())?, &[1.0, 32768.0]);
    assert_close(&step.call(())?, &[0.75, 32768.0]);
    assert_close(&step.call(())?, &[0.5, 65536.0]);
    Ok(())
}

#[test]
fn a_range_may_be_open_at_one_end() -> Result<()> {
    let w = Variable::parameter(tensor![0.0, 0.0])?;
    let gradients = given(&w, tensor![-3.0, 9.0])?.clip_range(-1.0..)?;
    assert_close(gradients.of(&w)?, &[-1.0, 9.0]);
    Ok(())
}

#[test]
fn warmup_scales_another_schedule_outside_compiled_code() -> Result<()> {
    let optimizer = SGD::new([Variable::parameter(tensor![0.0])?], 8.0)?;
    let scheduler = Scheduler::new(&optimizer, Warmup::new(|step| 1.0 / (step + 1) as f64, 2))?;
    let rate = || scheduler.step().and_then(|()| optimizer.learning_rate());
    assert_eq!([optimizer.learning_rate()?, rate()?, rate()?, rate()?], [4.0, 4.0, 8.0 / 3.0, 2.0]);
    assert_refused(compile(|| scheduler.step()).call(()), "outside the compiled function");
    Ok(())
}

#[test]
fn an_optimiser_and_a_schedule_can_be_chosen_at_run_time() -> Result<()> {
    let w = Variable::parameter(tensor![0.0])?;
    let inner: Box<dyn Optimizer> = Box::new(SGD::new([w.clone()], 1.0)?);
    let schedule: Box<dyn optim::Schedule + Send + Sync> = Box::new(StepLR::new(1, 0.5));
    let optimizer = Lookahead::new(inner, 5, 0.5)?;
    Scheduler::new(&optimizer, schedule)?.step()?;
    optimizer.step(given(&w, tensor![4.0])?)?;
    assert_close(&w.get(), &[-2.0]);
    Ok(())
}
