//! Optimisers and clipping.

use rushlight::optim::*;
use rushlight::{DType, Gradients, Result, Tensor, Variable, nn};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "SGD" => steps(a, sgd(a))?;
    "Adam" => steps(a, adam(a))?;
    "AdamW" => steps(a, adamw(a))?;
    "RAdam" => steps(a, radam(a))?;
    "RMSprop" => steps(a, rmsprop(a))?;
    "Adagrad" => steps(a, adagrad(a))?;
    "Adadelta" => steps(a, adadelta(a))?;
    "NAdam" => tensor_steps(a, nadam(a))?;
    "Adafactor" => tensor_steps(a, adafactor(a))?;
    "Muon" => tensor_steps(a, muon(a)?)?.to(DType::BF16)?;
    "LBFGS" => Tensor::stack(&lbfgs(a, a.size("steps")?, false)?, 0)?;
    "LBFGS.strong_wolfe" => lbfgs(a, 1, true)?[0].to(DType::F32)?;
    "clip_grad_norm" => clip(a, |gradients| {
        let order = a.float("norm_type");
        Ok((Some(gradients.norm(order)?), gradients.clip_norm_with(a.float("max_norm"), order)?))
    })?;
    "clip_grad_value" => {
        clip(a, |gradients| Ok((None, gradients.clip_value(a.float("clip_value"))?)))?
    };
}

fn betas(a: &Args) -> (f64, f64) {
    (a.floats("betas")[0], a.floats("betas")[1])
}

fn sgd(a: &Args) -> SGDOptions {
    SGDOptions::default()
        .momentum(a.float("momentum"))
        .dampening(a.float("dampening"))
        .weight_decay(a.float("weight_decay"))
        .nesterov(a.flag("nesterov"))
        .maximize(a.flag("maximize"))
}

fn adam(a: &Args) -> AdamOptions {
    AdamOptions::default()
        .betas(betas(a))
        .eps(a.float("eps"))
        .weight_decay(a.float("weight_decay"))
        .amsgrad(a.flag("amsgrad"))
        .maximize(a.flag("maximize"))
}

fn adamw(a: &Args) -> AdamWOptions {
    AdamWOptions::default()
        .betas(betas(a))
        .eps(a.float("eps"))
        .weight_decay(a.float("weight_decay"))
        .amsgrad(a.flag("amsgrad"))
        .maximize(a.flag("maximize"))
}

fn radam(a: &Args) -> RAdamOptions {
    RAdamOptions::default()
        .betas(betas(a))
        .eps(a.float("eps"))
        .weight_decay(a.float("weight_decay"))
        .decoupled_weight_decay(a.flag("decoupled_weight_decay"))
        .maximize(a.flag("maximize"))
}

fn rmsprop(a: &Args) -> RMSpropOptions {
    RMSpropOptions::default()
        .alpha(a.float("alpha"))
        .eps(a.float("eps"))
        .weight_decay(a.float("weight_decay"))
        .momentum(a.float("momentum"))
        .centered(a.flag("centered"))
        .maximize(a.flag("maximize"))
}

fn adagrad(a: &Args) -> AdagradOptions {
    AdagradOptions::default()
        .lr_decay(a.float("lr_decay"))
        .weight_decay(a.float("weight_decay"))
        .initial_accumulator_value(a.float("initial_accumulator_value"))
        .eps(a.float("eps"))
        .maximize(a.flag("maximize"))
}

fn adadelta(a: &Args) -> AdadeltaOptions {
    AdadeltaOptions::default()
        .rho(a.float("rho"))
        .eps(a.float("eps"))
        .weight_decay(a.float("weight_decay"))
        .maximize(a.flag("maximize"))
}

fn nadam(a: &Args) -> NAdamOptions {
    NAdamOptions::default()
        .betas(betas(a))
        .eps(a.float("eps"))
        .weight_decay(a.float("weight_decay"))
        .momentum_decay(a.float("momentum_decay"))
        .decoupled_weight_decay(a.flag("decoupled_weight_decay"))
        .maximize(a.flag("maximize"))
}

fn adafactor(a: &Args) -> AdafactorOptions {
    AdafactorOptions::default()
        .beta2_decay(a.float("beta2_decay"))
        .eps((Some(a.floats("eps")[0]), a.floats("eps")[1]))
        .d(a.float("d"))
        .weight_decay(a.float("weight_decay"))
        .maximize(a.flag("maximize"))
}

fn muon(a: &Args) -> Result<MuonOptions> {
    let coefficients = a.floats("ns_coefficients");
    let is_original = a.text("adjust_lr_fn") == "original";
    Ok(MuonOptions::default()
        .weight_decay(a.float("weight_decay"))
        .momentum(a.float("momentum"))
        .nesterov(a.flag("nesterov"))
        .ns_coefficients((coefficients[0], coefficients[1], coefficients[2]))
        .eps(a.float("eps"))
        .ns_steps(a.size("ns_steps")?)
        .adjust_lr_fn(if is_original { AdjustLr::Original } else { AdjustLr::MatchRmsAdamW }))
}

/// The parameter after each of `steps`.
fn lbfgs(a: &Args, steps: usize, strong_wolfe: bool) -> Result<Vec<Tensor>> {
    let options = LBFGSOptions::default()
        .max_iter(a.size("max_iter")?)
        .max_eval(Some(a.size("max_eval")?))
        .tolerance_grad(a.float("tolerance_grad"))
        .tolerance_change(a.float("tolerance_change"))
        .history_size(a.size("history_size")?)
        .strong_wolfe(strong_wolfe);
    let parameter = parameter(a)?;
    let optimizer = LBFGS::with([parameter.clone()], a.float("lr"), options)?;
    let loss = || {
        let x = parameter.get();
        a.tensor("matrix").mv(&x)?.logsumexp(0)?.try_add(nn::mse_loss(&x, a.tensor("target"))?)
    };
    (0..steps).map(|_| optimizer.step_with(loss).map(|_| parameter.get().detach())).collect()
}

fn parameter(a: &Args) -> Result<Variable> {
    Variable::parameter(a.tensor("param").clone())
}

fn steps(a: &Args, options: impl Rule) -> Result<Tensor> {
    path(a, &Elementwise::with([parameter(a)?], a.float("lr"), options)?)
}

fn tensor_steps(a: &Args, options: impl TensorRule) -> Result<Tensor> {
    path(a, &Tensorwise::with([parameter(a)?], a.float("lr"), options)?)
}

/// The parameter after a step with each row of the gradients.
fn path(a: &Args, optimizer: &impl Optimizer) -> Result<Tensor> {
    let parameter = &optimizer.groups()[0].parameters()[0];
    let grads = a.tensor("grads");
    let step = a.function(|grad| {
        let mut gradients = Gradients::default();
        gradients.set(parameter, grad[0].clone())?;
        optimizer.step(gradients).map(|()| vec![parameter.get()])
    });
    let after = (0..grads.size(0)?).map(|row| Ok(step(&[grads.select(0, row)?])?.remove(0)));
    Tensor::stack(&after.collect::<Result<Vec<_>>>()?, 0)
}

/// The norm, if `call` gives one, and then the clipped gradients.
fn clip(
    a: &Args,
    call: impl Fn(Gradients) -> Result<(Option<Tensor>, Gradients)>,
) -> Result<Vec<Tensor>> {
    let function = a.function(|grads| {
        let mut gradients = Gradients::default();
        grads.iter().try_for_each(|grad| gradients.set(&grad.with_grad()?, grad.clone()))?;
        let (norm, clipped) = call(gradients)?;
        Ok(norm.into_iter().chain(clipped.iter().cloned()).collect())
    });
    function(&a.tensors("grads").into_iter().cloned().collect::<Vec<_>>())
}
