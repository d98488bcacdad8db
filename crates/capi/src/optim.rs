//! Optimisers.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight::optim::{AdagradOptions, AdamOptions, AdamWOptions, RMSpropOptions, SGDOptions};
use rushlight::optim::{Elementwise, Rule};

use crate::call::{Outcome, array, call, give};
use crate::handles::{self, Object};
use crate::types::{rush_gradients, rush_optimizer, rush_status, rush_tensor};

/// # Safety
/// As for [`array`].
unsafe fn optimizer(
    parameters: *const rush_tensor,
    count: usize,
    lr: f64,
    rule: impl Rule + Send + Sync + 'static,
    out: Option<&mut rush_optimizer>,
) -> rush_status {
    give(out, || {
        // SAFETY: the caller makes the same promise.
        let parameters = unsafe { array(parameters, count) }?.iter().map(|x| x.parameter());
        let optimizer = Elementwise::with(parameters.collect::<Outcome<Vec<_>>>()?, lr, rule)?;
        Ok(rush_optimizer { id: handles::add(Object::Optimizer(Arc::new(optimizer))) })
    })
}

/// Stochastic gradient descent over `count` parameters. Plain, it has 0 for the last two.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_sgd(
    parameters: *const rush_tensor,
    count: usize,
    lr: f64,
    momentum: f64,
    weight_decay: f64,
    out: Option<&mut rush_optimizer>,
) -> rush_status {
    let rule = SGDOptions::default().momentum(momentum).weight_decay(weight_decay);
    // SAFETY: the header asks for arrays of the lengths given.
    unsafe { optimizer(parameters, count, lr, rule, out) }
}

/// Adam. PyTorch's defaults are 1e-3, 0.9, 0.999, 1e-8 and 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_adam(
    parameters: *const rush_tensor,
    count: usize,
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    weight_decay: f64,
    out: Option<&mut rush_optimizer>,
) -> rush_status {
    let rule = AdamOptions::default().betas((beta1, beta2)).eps(eps).weight_decay(weight_decay);
    // SAFETY: the header asks for arrays of the lengths given.
    unsafe { optimizer(parameters, count, lr, rule, out) }
}

/// Adam with decoupled weight decay. PyTorch's defaults are 1e-3, 0.9, 0.999, 1e-8 and 0.01.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_adamw(
    parameters: *const rush_tensor,
    count: usize,
    lr: f64,
    beta1: f64,
    beta2: f64,
    eps: f64,
    weight_decay: f64,
    out: Option<&mut rush_optimizer>,
) -> rush_status {
    let rule = AdamWOptions::default().betas((beta1, beta2)).eps(eps).weight_decay(weight_decay);
    // SAFETY: the header asks for arrays of the lengths given.
    unsafe { optimizer(parameters, count, lr, rule, out) }
}

/// RMSprop. PyTorch's defaults are 0.01, 0.99, 1e-8, 0 and 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_rmsprop(
    parameters: *const rush_tensor,
    count: usize,
    lr: f64,
    alpha: f64,
    eps: f64,
    weight_decay: f64,
    momentum: f64,
    out: Option<&mut rush_optimizer>,
) -> rush_status {
    let rule = RMSpropOptions::default()
        .alpha(alpha)
        .eps(eps)
        .weight_decay(weight_decay)
        .momentum(momentum);
    // SAFETY: the header asks for arrays of the lengths given.
    unsafe { optimizer(parameters, count, lr, rule, out) }
}

/// Adagrad. PyTorch's defaults are 0.01, 1e-10 and 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_adagrad(
    parameters: *const rush_tensor,
    count: usize,
    lr: f64,
    eps: f64,
    weight_decay: f64,
    out: Option<&mut rush_optimizer>,
) -> rush_status {
    let rule = AdagradOptions::default().eps(eps).weight_decay(weight_decay);
    // SAFETY: the header asks for arrays of the lengths given.
    unsafe { optimizer(parameters, count, lr, rule, out) }
}

/// Updates each parameter that has a gradient.
#[unsafe(no_mangle)]
pub extern "C" fn rush_step(optimizer: rush_optimizer, gradients: rush_gradients) -> rush_status {
    call(|| Ok(optimizer.get()?.step(Arc::unwrap_or_clone(gradients.get()?))?))
}

/// The learning rate.
#[unsafe(no_mangle)]
pub extern "C" fn rush_learning_rate(
    optimizer: rush_optimizer,
    out: Option<&mut f64>,
) -> rush_status {
    give(out, || Ok(optimizer.get()?.learning_rate()?))
}

/// Sets the learning rate.
#[unsafe(no_mangle)]
pub extern "C" fn rush_set_learning_rate(optimizer: rush_optimizer, lr: f64) -> rush_status {
    call(|| Ok(optimizer.get()?.set_learning_rate(lr)?))
}
