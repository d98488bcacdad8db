//! Schedulers together, and across a resume. The rates are PyTorch's.

use rushlight::optim::{CosineAnnealingLR, CosineAnnealingWarmRestarts, ExponentialLR, LinearLR};
use rushlight::optim::{MultiStepLR, OneCycleLR, PlateauOptions, ReduceLROnPlateau, SGD};
use rushlight::optim::{SGDOptions, Schedule, Scheduler, StepLR, Warmup};
use rushlight::prelude::*;

use crate::assert_close;

type Boxed = Box<dyn Schedule + Send + Sync>;

fn optimizer() -> Result<SGD> {
    SGD::with([Variable::parameter(tensor![0.0])?], 1.0, SGDOptions::default().momentum(0.9))
}

/// Checks the rate now, and after each further `step`.
#[track_caller]
fn assert_rates(optimizer: &SGD, step: impl Fn() -> Result<()>, expected: &[f64]) -> Result<()> {
    let mut rates = vec![optimizer.learning_rate()?];
    for _ in 1..expected.len() {
        step()?;
        rates.push(optimizer.learning_rate()?);
    }
    assert_close(&Tensor::from_slice(&rates, rates.len())?, expected);
    Ok(())
}

#[track_caller]
fn assert_chain(first: impl Schedule, second: impl Schedule, expected: &[f64]) -> Result<()> {
    let optimizer = optimizer()?;
    let both = (Scheduler::new(&optimizer, first)?, Scheduler::new(&optimizer, second)?);
    assert_rates(&optimizer, || both.0.step().and(both.1.step()), expected)
}

#[test]
fn schedulers_on_one_optimiser_multiply() -> Result<()> {
    assert_chain(ExponentialLR::new(0.9), MultiStepLR::new([2], 0.1), &[1.0, 0.9, 0.081, 0.0729])?;
    let rates = [1.0, 0.775, 0.1625, 0.1, 0.1625, 0.2875, 0.175, 0.15625, 0.059375];
    assert_chain(CosineAnnealingLR::new(3).eta_min(0.1), StepLR::new(2, 0.5), &rates)?;
    let rates = [0.25, 0.426777, 0.375, 0.146447, 0.0, 0.146447];
    assert_chain(LinearLR::new(0.25, 1.0, 3), CosineAnnealingLR::new(4), &rates)?;
    let warmup = Warmup::new(StepLR::new(2, 0.1), 2);
    assert_chain(ExponentialLR::new(0.5), warmup, &[0.5, 0.5, 0.025, 0.0125])
}

#[test]
fn a_closure_sets_the_rate_outright() -> Result<()> {
    let inverse = |step| 1.0 / (step + 1) as f64;
    assert_chain(ExponentialLR::new(0.5), inverse, &[1.0, 0.5, 0.333333, 0.25])
}

#[test]
fn a_plateau_is_not_undone() -> Result<()> {
    let optimizer = optimizer()?;
    let plateau = ReduceLROnPlateau::with(&optimizer, PlateauOptions::default().patience(0))?;
    let linear = Scheduler::new(&optimizer, LinearLR::new(0.5, 1.0, 2))?;
    let step = || plateau.step(1.0).and(linear.step());
    assert_rates(&optimizer, step, &[0.5, 0.75, 0.1, 0.01, 0.001])
}

#[test]
fn a_rate_set_by_hand_lasts() -> Result<()> {
    let under = |schedule: Boxed, expected: &[f64]| {
        let optimizer = optimizer()?;
        let scheduler = Scheduler::new(&optimizer, schedule)?;
        scheduler.step()?;
        optimizer.set_learning_rate(0.1)?;
        assert_rates(&optimizer, || scheduler.step(), expected)
    };
    under(Box::new(StepLR::new(3, 0.5)), &[0.1, 0.1, 0.05])?;
    under(Box::new(CosineAnnealingLR::new(4)), &[0.1, 0.058579, 0.017157])?;

    let optimizer = optimizer()?;
    optimizer.set_learning_rate(0.1)?;
    let scheduler = Scheduler::new(&optimizer, |step| (step + 1) as f64)?;
    assert_rates(&optimizer, || scheduler.step(), &[0.1, 0.2])
}

#[test]
fn a_run_resumes_in_whatever_order_its_parts_are_made_and_loaded() -> Result<()> {
    let schedules: [fn() -> Boxed; 6] = [
        || Box::new(CosineAnnealingLR::new(10)),
        || Box::new(LinearLR::new(0.1, 1.0, 9)),
        || Box::new(Warmup::new(ExponentialLR::new(0.9), 3)),
        || Box::new(CosineAnnealingWarmRestarts::new(5)),
        || Box::new(OneCycleLR::new(2.0, 12)),
        || Box::new(|step| 1.0 / (step + 1) as f64),
    ];
    let history = |optimizer: &SGD, scheduler: &Scheduler<Boxed>| -> Result<Vec<_>> {
        let now = || Ok((optimizer.learning_rate()?, optimizer.groups()[0].momentum()?));
        (0..3).map(|_| now().and_then(|now| scheduler.step().map(|()| now))).collect()
    };
    for schedule in schedules {
        let first = optimizer()?;
        let scheduler = Scheduler::new(&first, schedule())?;
        (0..7).try_for_each(|_| scheduler.step())?;
        let saved = [first.state_dict(), scheduler.state_dict()];
        let expected = history(&first, &scheduler)?;
        for [before, after] in [[true, false], [false, true], [true, true]] {
            let resumed = optimizer()?;
            before.then(|| resumed.load_state_dict(&saved[0])).transpose()?;
            let scheduler = Scheduler::new(&resumed, schedule())?;
            scheduler.load_state_dict(&saved[1])?;
            after.then(|| resumed.load_state_dict(&saved[0])).transpose()?;
            assert_eq!(history(&resumed, &scheduler)?, expected);
        }

        // Without the optimiser's state, it is right again from its next step.
        let resumed = optimizer()?;
        let scheduler = Scheduler::new(&resumed, schedule())?;
        scheduler.load_state_dict(&saved[1])?;
        assert_eq!(history(&resumed, &scheduler)?[1..], expected[1..]);
    }
    Ok(())
}
