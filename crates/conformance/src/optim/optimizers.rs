//! Optimisers and clipping.

use rushlight::optim::*;
use rushlight::{Gradients, Result, Tensor, Variable};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "SGD" => steps(a, SGDOptions::default().momentum(a.float("momentum")).dampening(a.float("dampening")).weight_decay(a.float("weight_decay")).nesterov(a.flag("nesterov")).maximize(a.flag("maximize")))?;
    "Adam" => steps(a, AdamOptions::default().betas(betas(a)).eps(a.float("eps")).weight_decay(a.float("weight_decay")).amsgrad(a.flag("amsgrad")).maximize(a.flag("maximize")))?;
    "AdamW" => steps(a, AdamWOptions::default().betas(betas(a)).eps(a.float("eps")).weight_decay(a.float("weight_decay")).amsgrad(a.flag("amsgrad")).maximize(a.flag("maximize")))?;
    "RAdam" => steps(a, RAdamOptions::default().betas(betas(a)).eps(a.float("eps")).weight_decay(a.float("weight_decay")).decoupled_weight_decay(a.flag("decoupled_weight_decay")).maximize(a.flag("maximize")))?;
    "RMSprop" => steps(a, RMSpropOptions::default().alpha(a.float("alpha")).eps(a.float("eps")).weight_decay(a.float("weight_decay")).momentum(a.float("momentum")).centered(a.flag("centered")).maximize(a.flag("maximize")))?;
    "Adagrad" => steps(a, AdagradOptions::default().lr_decay(a.float("lr_decay")).weight_decay(a.float("weight_decay")).initial_accumulator_value(a.float("initial_accumulator_value")).eps(a.float("eps")).maximize(a.flag("maximize")))?;
    "Adadelta" => steps(a, AdadeltaOptions::default().rho(a.float("rho")).eps(a.float("eps")).weight_decay(a.float("weight_decay")).maximize(a.flag("maximize")))?;
    "clip_grad_norm" => clip(a, |g| Ok((Some(g.norm(a.float("norm_type"))?), g.clip_norm_with(a.float("max_norm"), a.float("norm_type"))?)))?;
    "clip_grad_value" => clip(a, |g| Ok((None, g.clip_value(a.float("clip_value"))?)))?;
}

fn betas(a: &Args) -> (f64, f64) {
    (a.floats("betas")[0], a.floats("betas")[1])
}

/// The parameter after a step with each row of the gradients.
fn steps(a: &Args, options: impl Rule) -> Result<Tensor> {
    let (parameter, grads) = (Variable::parameter(a.tensor("param").clone())?, a.tensor("grads"));
    let optimizer = Elementwise::with([parameter.clone()], a.float("lr"), options)?;
    let step = a.function(|grad| {
        let mut gradients = Gradients::default();
        gradients.set(&parameter, grad[0].clone())?;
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
