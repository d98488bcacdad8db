//! Optimisers that see whole tensors, with all that goes around them. The conformance corpus has
//! their arithmetic.

use rushlight::io::Checkpoint;
use rushlight::optim::*;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, assert_same};

fn model() -> Result<nn::Sequential> {
    manual_seed(0)?;
    Ok(nn::sequential![nn::Linear::new(4, 6)?, Tensor::tanh, nn::Linear::new(6, 3)?])
}

fn loss(model: &nn::Sequential) -> Result<Tensor> {
    let (x, y) = data::iris()?.all()?;
    nn::cross_entropy(&model.forward(&x.to(model.parameters()[0].dtype())?)?, &y)
}

fn weights(model: &nn::Sequential) -> Result<Tensor> {
    let each = model.parameters().into_iter().map(|weight| weight.get().flatten(0, -1));
    Tensor::cat(&each.collect::<Result<Vec<_>>>()?, 0)
}

fn muon_and_adam(parameters: Vec<Variable>) -> Result<Combined<Muon, AdamW>> {
    let (matrices, rest): (Vec<_>, Vec<_>) =
        parameters.into_iter().partition(|p| p.shape().len() == 2);
    Combined::new(Muon::new(matrices, 0.05)?, AdamW::new(rest, 0.01)?)
}

/// Takes clipped and scheduled steps, from any checkpoint at `path`, and saves after the third.
fn run<O: Optimizer + Sync>(
    make: fn(Vec<Variable>) -> Result<O>,
    path: &std::path::Path,
    compiled: bool,
) -> Result<Tensor> {
    let model = model()?;
    let optimizer = make(model.parameters())?;
    let decay = ChainedScheduler::new(ExponentialLR::new(0.9)).and(StepLR::new(2, 0.5));
    let schedule = SequentialLR::new(LinearLR::new(0.1, 1.0, 2)).then(2, decay);
    let scheduler = Scheduler::new(&optimizer, schedule)?;
    let checkpoint = Checkpoint::new()
        .with("model", &model)
        .with("optimizer", &optimizer)
        .with("scheduler", &scheduler);
    checkpoint.resume(path)?;
    let step = || optimizer.step(loss(&model)?.backward()?.clip_norm(0.5)?);
    let plan = compile(step);
    for done in scheduler.steps()?..6 {
        if compiled {
            plan.call(())?
        } else {
            step()?
        }
        scheduler.step()?;
        if done == 2 {
            checkpoint.save(path)?;
        }
    }
    weights(&model)
}

#[test]
fn a_resumed_or_compiled_run_ends_where_a_plain_one_does() -> Result<()> {
    fn check<O: Optimizer + Sync>(
        make: fn(Vec<Variable>) -> Result<O>,
        compiles: bool,
    ) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("run.safetensors");
        let plain = run(make, &path, false)?;
        assert!(!plain.allclose(&weights(&model()?)?)?);
        assert!(run(make, &path, false)?.equal(&plain)?);
        if compiles {
            assert_same(&run(make, &path.with_file_name("other.safetensors"), true)?, &plain);
        }
        Ok(())
    }
    check(muon_and_adam, true)?;
    check(
        |all| NAdam::new(all[..2].to_vec(), 0.01)?.and(all[2..].to_vec(), 0.1, Default::default()),
        true,
    )?;
    check(|all| Adafactor::new(all, 0.1), true)?;
    check(|all| LBFGS::with(all, 1.0, LBFGSOptions::default().history_size(2)), false)
}

#[test]
fn half_precision_weights_learn_and_a_skipped_step_changes_nothing() -> Result<()> {
    let model = model()?;
    model.to(DType::BF16)?;
    let optimizer = muon_and_adam(model.parameters())?;
    let (before, first) = ((&model, &optimizer).state_dict(), loss(&model)?.item::<f32>()?);
    let overflowed = (loss(&model)? * f64::NAN).backward()?;
    optimizer.step_if(overflowed, Some(&Tensor::new(false)))?;
    for (name, variable) in (&model, &optimizer).state() {
        assert!(variable.get().equal(&before.get(&name)?)?, "{name}");
    }
    (0..30).try_for_each(|_| optimizer.step(loss(&model)?.backward()?))?;
    assert!(loss(&model)?.item::<f32>()? < first * 0.7);
    Ok(())
}

#[test]
fn a_line_search_finds_the_bottom_of_rosenbrocks_valley_and_backs_away_from_nan() -> Result<()> {
    let options = LBFGSOptions::default().strong_wolfe(true).max_iter(100);
    let point = Variable::parameter(tensor![-1.2, 1.0].to(DType::F64)?)?;
    let mut evaluations = 0;
    _ = LBFGS::with([point.clone()], 1.0, options)?.step_with(|| {
        evaluations += 1;
        let (x, y) = (point.get().i(0)?, point.get().i(1)?);
        Ok((1.0 - &x).square() + (y - x.square()).square() * 100.0)
    })?;
    assert_close(&point.get(), &[1.0, 1.0]);
    assert!(evaluations < 70, "{evaluations}");

    let x = Variable::parameter(tensor![0.5].to(DType::F64)?)?;
    _ = LBFGS::with([x.clone()], 10.0, options)?
        .step_with(|| Ok(x.get() * 10.0 - x.get().log()))?;
    assert_close(&x.get(), &[0.1]);
    Ok(())
}

#[test]
fn a_rule_that_misshapes_its_state_changes_nothing() -> Result<()> {
    struct Careless;

    impl TensorRule for Careless {
        fn state(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
            Ok(vec![("sum", weight.zeros_like())])
        }

        fn update(&self, at: TensorUpdate, state: &mut [Tensor]) -> Result<Tensor> {
            state[0] = at.grad.sum(..)?;
            Ok(at.weight - at.grad)
        }
    }
    let w = Variable::parameter(tensor![1.0, 2.0])?;
    let optimizer = Tensorwise::with([w.clone()], 1.0, Careless)?;
    assert_refused(optimizer.step(w.get().sum(..)?.backward()?), "expected [2], not []");
    assert_close(&w.get(), &[1.0, 2.0]);
    Ok(())
}

/// These are large enough that a processor with fast bf16 iterates in that.
#[test]
fn muon_steps_along_the_orthogonalised_gradient_of_a_large_matrix() -> Result<()> {
    manual_seed(0)?;
    for [rows, columns] in [[64, 96], [130, 70]] {
        let gradient = Tensor::randn([rows, columns])?;
        let weight = Variable::parameter(gradient.zeros_like())?;
        Muon::new([weight.clone()], 1.0)?.step((weight.get() * &gradient).sum(..)?.backward()?)?;

        let mut x = gradient.to(DType::F64)?;
        x = &x / x.norm(2.0, ..)?;
        for _ in 0..5 {
            let gram = x.mm(&x.t()?)?;
            x = &x * 3.4445 + (&gram * -4.775 + gram.mm(&gram)? * 2.0315).mm(&x)?;
        }
        let expected = x * -(rows as f64 / columns as f64).max(1.0).sqrt();
        let error = (weight.get() - &expected).norm(2.0, ..)? / expected.norm(2.0, ..)?;
        let error = error.item::<f64>()?;
        // PyTorch's own step, in bf16, is off by 0.01 to 0.02 at these sizes.
        assert!(error < 0.03, "[{rows}, {columns}] is off by {error}");
    }
    Ok(())
}

#[test]
fn misuse_is_explained() -> Result<()> {
    let model = model()?;
    let all = || model.parameters();
    assert_refused(Muon::new(all(), 0.1), "Muon takes only matrices, not [6]");
    assert_refused(Combined::new(SGD::new(all(), 0.1)?, NAdam::new(all(), 0.1)?), "in two groups");
    let optimizer = LBFGS::new(all(), 1.0)?;
    assert_refused(compile(|| optimizer.step_with(|| loss(&model))).call(()), "compile the loss");
    let falling = SequentialLR::new(|_| 1.0).then(5, |_| 0.5).then(3, |_| 0.1);
    assert_refused(Scheduler::new(&optimizer, falling), "must not fall");
    Ok(())
}
