//! Schedules.

use rushlight::optim::*;
use rushlight::{Device, Error, ErrorKind, Result, Tensor, Variable};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "StepLR" => rates(a, StepLR::new(a.size("step_size")?, a.float("gamma")))?;
    "MultiStepLR" => rates(a, MultiStepLR::new(a.sizes("milestones")?, a.float("gamma")))?;
    "ExponentialLR" => rates(a, ExponentialLR::new(a.float("gamma")))?;
    "LinearLR" => rates(a, linear(a)?)?;
    "CosineAnnealingLR" => rates(a, cosine(a)?)?;
    "CosineAnnealingWarmRestarts" => {
        let schedule = CosineAnnealingWarmRestarts::new(a.size("T_0")?).t_mult(a.size("T_mult")?);
        rates(a, schedule.eta_min(a.float("eta_min")))?
    };
    "OneCycleLR" => one_cycle(a)?;
    "ReduceLROnPlateau" => plateau(a)?;
    "SequentialLR" => rates(a, sequence(a)?)?;
    "ChainedScheduler" => rates(a, chain(a)?)?;
}

type Part = Box<dyn Schedule + Send + Sync>;

/// The first of `schedulers`, and the others.
fn parts(a: &Args) -> Result<(Part, Vec<Part>)> {
    let mut parts: Vec<Part> = Vec::new();
    for name in a.json["schedulers"].as_array().expect("a list") {
        parts.push(match name.as_str().expect("a name") {
            "LinearLR" => Box::new(linear(a)?),
            "CosineAnnealingLR" => Box::new(cosine(a)?),
            "StepLR" => Box::new(StepLR::new(a.size("step_size")?, a.float("gamma"))),
            "ExponentialLR" => Box::new(ExponentialLR::new(a.float("gamma"))),
            other => panic!("there is no schedule {other}"),
        });
    }
    Ok((parts.remove(0), parts))
}

fn linear(a: &Args) -> Result<LinearLR> {
    Ok(LinearLR::new(a.float("start_factor"), a.float("end_factor"), a.size("total_iters")?))
}

fn cosine(a: &Args) -> Result<CosineAnnealingLR> {
    Ok(CosineAnnealingLR::new(a.size("T_max")?).eta_min(a.float("eta_min")))
}

fn sequence(a: &Args) -> Result<SequentialLR> {
    let (first, later) = parts(a)?;
    let milestones = a.sizes("milestones")?;
    // The library takes each milestone with its schedule, and so refuses this by type.
    if milestones.len() != later.len() {
        return Err(Error::new(ErrorKind::Argument, "each later schedule needs one milestone"));
    }
    let later = milestones.into_iter().zip(later);
    Ok(later.fold(SequentialLR::new(first), |all, (milestone, next)| all.then(milestone, next)))
}

fn chain(a: &Args) -> Result<ChainedScheduler> {
    let (first, later) = parts(a)?;
    Ok(later.into_iter().fold(ChainedScheduler::new(first), ChainedScheduler::and))
}

fn optimizer(lr: f64) -> Result<Adam> {
    Adam::new([Variable::parameter(Tensor::zeros([1])?)?], lr)
}

/// The rates and the momenta, at the start and after each of `steps` calls of `step`.
fn history(
    optimizer: &Adam,
    steps: usize,
    step: impl Fn(usize) -> Result<()>,
) -> Result<Vec<Tensor>> {
    let mut rates = Vec::new();
    let mut momenta = Vec::new();
    for done in 0..=steps {
        if done > 0 {
            step(done - 1)?;
        }
        rates.push(optimizer.learning_rate()?);
        momenta.extend(optimizer.groups()[0].momentum()?);
    }
    Device::cpu()
        .scope(|| [rates, momenta].iter().map(|all| Tensor::from_slice(all, all.len())).collect())
}

fn scheduled(a: &Args, lr: f64, schedule: impl Schedule) -> Result<Vec<Tensor>> {
    let optimizer = optimizer(lr)?;
    let scheduler = Scheduler::new(&optimizer, schedule)?;
    history(&optimizer, a.size("steps")?, |_| scheduler.step())
}

fn rates(a: &Args, schedule: impl Schedule) -> Result<Tensor> {
    Ok(scheduled(a, a.float("lr"), schedule)?.remove(0))
}

fn one_cycle(a: &Args) -> Result<Vec<Tensor>> {
    let schedule = OneCycleLR::new(a.float("max_lr"), a.size("total_steps")?)
        .pct_start(a.float("pct_start"))
        .anneal_strategy(if a.text("anneal_strategy") == "cos" {
            Anneal::Cos
        } else {
            Anneal::Linear
        })
        .cycle_momentum(a.flag("cycle_momentum"))
        .base_momentum(a.float("base_momentum"))
        .max_momentum(a.float("max_momentum"))
        .div_factor(a.float("div_factor"))
        .final_div_factor(a.float("final_div_factor"))
        .three_phase(a.flag("three_phase"));
    let mut outputs = scheduled(a, 0.0, schedule)?;
    outputs.truncate(if a.flag("cycle_momentum") { 2 } else { 1 });
    Ok(outputs)
}

fn plateau(a: &Args) -> Result<Tensor> {
    let options = PlateauOptions::default()
        .maximize(a.text("mode") == "max")
        .factor(a.float("factor"))
        .patience(a.size("patience")?)
        .threshold(a.float("threshold"))
        .relative(a.text("threshold_mode") == "rel")
        .cooldown(a.size("cooldown")?)
        .min_lr(a.float("min_lr"))
        .eps(a.float("eps"));
    let optimizer = optimizer(a.float("lr"))?;
    let metrics = a.floats("metrics");
    let scheduler = ReduceLROnPlateau::with(&optimizer, options)?;
    Ok(history(&optimizer, metrics.len(), |i| scheduler.step(metrics[i]))?.remove(0))
}
