//! One compiled function, called with many shapes.

use rushlight::prelude::*;

use crate::{assert_close, assert_refused, warnings_of};

fn sum_to(len: usize) -> f64 {
    (len * (len + 1) / 2) as f64
}

#[test]
fn each_length_that_returns_keeps_its_plan() -> Result<()> {
    let function = compile(|x: &Tensor| x.cumsum(0)?.sum(..));
    for round in 0..4 {
        for step in 0..100 {
            let len = (step * 37 + round) % 100 + 1;
            assert_close(&function.call(&Tensor::ones(len)?)?, &[sum_to(len)]);
        }
    }
    assert_eq!(function.plan_count(), 100);
    Ok(())
}

#[test]
fn shapes_that_never_return_get_few_plans_and_still_change_variables() -> Result<()> {
    let total = Variable::buffer(Tensor::new(0.0))?;
    let function = compile(|x: &Tensor| total.set(&(total.get() + x.sum(..)?)));
    (1..=300).try_for_each(|len| function.call(&Tensor::ones(len)?))?;
    assert_close(&total.get(), &[sum_to(300)]);
    assert!(function.plan_count() <= 8, "{function:?}");
    Ok(())
}

#[test]
fn a_function_that_cannot_be_traced_fails_at_once_and_always() -> Result<()> {
    let function = compile(|x: &Tensor| x.sum(..)?.item::<f32>().map(drop));
    for len in 1..20 {
        let error = function.call(&Tensor::ones(len)?).unwrap_err();
        assert_eq!(error.kind(), rushlight::ErrorKind::Compile);
    }
    assert_refused(compile(|x: &Tensor| x.nonzero()).call(&tensor![1]), "compile");
    Ok(())
}

#[test]
fn a_number_that_never_repeats_is_right_and_is_pointed_out() -> Result<()> {
    let function = compile(|x: &Tensor, scale: f64| Ok(x * scale));
    let warnings = warnings_of(|| {
        for scale in (0..300).map(f64::from) {
            assert_close(&function.call((&tensor![2.0], scale))?, &[2.0 * scale]);
        }
        Ok(())
    })?;
    assert!(warnings.len() == 1 && warnings[0].contains("Tensor::new"), "{warnings:?}");
    Ok(())
}

#[test]
fn training_on_changing_lengths_follows_eager_mode() -> Result<()> {
    let train = |compiled: bool| {
        let options = nn::TransformerOptions::default().dim_feedforward(16);
        let model = nn::TransformerEncoderLayer::with(8, 2, options)?;
        let optimizer = optim::SGD::new(model.parameters(), 0.05)?;
        let step =
            |x: &Tensor| optimizer.step(nn::mse_loss(&model.forward(x)?, &x.sin())?.backward()?);
        let function = compile(step);
        for call in 0..40 {
            let x = Tensor::randn([call * 7 % 11 + 1, 2, 8])?;
            if compiled { function.call(&x)? } else { step(&x)? }
        }
        Ok(model.linear1.weight.get())
    };
    let seeded =
        |compiled| -> Result<Tensor> { rushlight::Generator::new(0)?.scope(|| train(compiled)) };
    crate::assert_same(&seeded(true)?, &seeded(false)?);
    Ok(())
}
