//! A replay gives what the function would have given, or an error.

use std::cell::{Cell, RefCell};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::prelude::*;

use crate::{assert_close, assert_refused, on_each_device, warnings_of};

/// More calls than are traced at first.
const MANY: usize = 20;

#[test]
fn a_gradient_taken_inside_follows_an_argument_back_to_its_weight() -> Result<()> {
    let w = Variable::parameter(tensor![2.0])?;
    let slope = compile(|x: &Tensor| (x * w.get()).backward()?.of(&w).cloned());
    let unrelated = tensor![2.0].with_grad()?;
    let warnings = warnings_of(|| {
        for _ in 0..MANY {
            assert_close(&slope.call(&(&unrelated * 3.0))?, &[6.0]);
        }
        Ok(())
    })?;
    assert!(warnings.is_empty(), "{warnings:?}");
    let warnings = warnings_of(|| slope.call(&(w.get() * 3.0)).map(|y| assert_close(&y, &[12.0])))?;
    assert!(warnings.len() == 1 && warnings[0].contains("runs uncompiled"), "{warnings:?}");
    assert_close(&slope.call(&w.get())?, &[4.0]);
    Ok(())
}

#[test]
fn an_optimiser_inside_trains_a_layer_that_ran_outside() -> Result<()> {
    let [early, late] = [2.0, 3.0].map(|value| Variable::parameter(tensor![value]).unwrap());
    let optimizer = optim::SGD::new([early.clone(), late.clone()], 1.0)?;
    compile(|x: &Tensor| optimizer.step((x * late.get()).backward()?))
        .call(&(early.get() * 1.0))?;
    assert_close(&Tensor::cat(&[early.get(), late.get()], 0)?, &[-1.0, 1.0]);
    Ok(())
}

#[test]
fn arguments_that_share_a_leaf_share_its_gradient() -> Result<()> {
    let [x, other] = [3.0, 3.0].map(|value| tensor![value].with_grad().unwrap());
    let both = compile(|a: &Tensor, b: &Tensor| (a * b).backward()?.of(a).cloned());
    let captured = compile(|a: &Tensor| (a * &x).backward()?.of(a).cloned());
    for _ in 0..MANY {
        assert_close(&both.call((&x, &other))?, &[3.0]);
        assert_close(&captured.call(&other)?, &[3.0]);
    }
    assert_close(&both.call((&x, &x))?, &[6.0]);
    assert_close(&both.call((&x, &(&x * 2.0)))?, &[12.0]);
    assert_close(&captured.call(&x)?, &[6.0]);
    Ok(())
}

#[test]
fn checks_on_values_are_replayed() -> Result<()> {
    type Case = (fn(&Tensor) -> Result<Tensor>, [f32; 4], &'static str);
    fn half() -> Tensor {
        Tensor::full([2, 2], 0.5).unwrap()
    }
    let cases: [Case; 10] = [
        (|p| nn::binary_cross_entropy(p, &half()), [0.5, 0.5, 2.0, 0.5], "_with_logits"),
        (|p| nn::binary_cross_entropy(&half(), p), [0.5, -1.0, 0.5, 0.5], "the target must"),
        (|p| nn::cross_entropy_on_probabilities(p, &half()), [-1.0; 4], "use `cross_entropy`"),
        (|p| nn::dice_loss(p, &half()), [3.0; 4], "between 0 and 1"),
        (|v| nn::gaussian_nll_loss(&half(), &half(), v), [-1.0; 4], "a variance is negative"),
        (|w| w.multinomial(1), [f32::NAN, 1.0, 1.0, 1.0], "must be finite"),
        (|w| w.multinomial_with_replacement(3), [1.0, 1.0, -1.0, 1.0], "not negative"),
        (|w| w.multinomial(2), [1.0, 1.0, 0.0, 1.0], "each row needs"),
        (|p| p.bernoulli(), [0.0, 0.0, 0.0, 2.0], "between 0 and 1"),
        (|a| a.inverse(), [1.0, 2.0, 2.0, 4.0], "singular"),
    ];
    on_each_device(|| {
        let good = tensor![[0.75, 0.25], [0.5, 0.5]];
        for (function, bad, message) in cases {
            let (compiled, bad) = (compile(function), Tensor::from_slice(&bad, [2, 2])?);
            (0..MANY).try_for_each(|_| compiled.call(&good).map(drop))?;
            for error in [function(&bad).unwrap_err(), compiled.call(&bad).unwrap_err()] {
                assert!(error.message().contains(message), "{error}");
                assert_eq!(error.kind(), rushlight::ErrorKind::Argument);
            }
            let _ = compiled.call(&good)?;
        }
        Ok(())
    })
}

#[test]
fn a_step_that_fails_a_check_changes_nothing() -> Result<()> {
    let (model, x) = (nn::Linear::new(1, 1)?, tensor![[1e6], [-1e6]]);
    let optimizer = optim::Adam::new(model.parameters(), 0.1)?;
    let step = compile(|x: &Tensor| {
        optimizer.step(nn::binary_cross_entropy(&model.forward(x)?, &x.ones_like())?.backward()?)
    });
    let state = || -> Result<Vec<_>> {
        model.state().iter().chain(&optimizer.state()).map(|(_, v)| v.get().to_bytes()).collect()
    };
    let before = state()?;
    assert!(step.call(&x).is_err());
    assert_eq!(state()?, before);
    Ok(())
}

#[test]
fn a_function_that_steps_on_every_third_call_trains() -> Result<()> {
    let (w, calls) = (Variable::parameter(tensor![0.0])?, AtomicUsize::new(0));
    let optimizer = optim::SGD::new([w.clone()], 1.0)?;
    let step = compile(|| match calls.fetch_add(1, Relaxed) % 3 {
        2 => optimizer.step(w.get().backward()?),
        _ => Ok(()),
    });
    let warnings = warnings_of(|| (0..60).try_for_each(|_| step.call(())))?;
    assert!(warnings.len() == 1 && warnings[0].contains("changes between calls"), "{warnings:?}");
    assert_close(&w.get(), &[-20.0]);
    assert_eq!(step.plan_count(), 2);
    Ok(())
}

#[test]
fn a_function_that_drops_its_gradients_is_traced_until_it_uses_them() -> Result<()> {
    let (w, calls) = (Variable::parameter(tensor![0.0])?, AtomicUsize::new(1));
    let optimizer = optim::SGD::new([w.clone()], 1.0)?;
    let step = compile(|| {
        let gradients = w.get().backward()?;
        if calls.fetch_add(1, Relaxed) % 100 == 0 {
            optimizer.step(gradients)?;
        }
        Ok(w.get())
    });
    warnings_of(|| (0..300).try_for_each(|_| step.call(()).map(drop)))?;
    assert_close(&w.get(), &[-3.0]);
    Ok(())
}

#[test]
fn cells_are_always_fresh() -> Result<()> {
    let (scale, x) = (Cell::new(1.0), tensor![1.0]);
    let weight = RefCell::new(Variable::buffer(tensor![1.0])?);
    let added = RefCell::new(tensor![0.0]);
    let function =
        compile(|x: &Tensor| Ok(x * scale.get() * weight.borrow().get() + &*added.borrow()));
    let warnings = warnings_of(|| (0..100).try_for_each(|_| function.call(&x).map(drop)))?;
    assert!(warnings.len() == 1 && warnings[0].contains("not `Sync`"), "{warnings:?}");
    assert_eq!(function.plan_count(), 1);
    scale.set(2.0);
    assert_close(&function.call(&x)?, &[2.0]);
    weight.replace(Variable::buffer(tensor![3.0])?);
    assert_close(&function.call(&x)?, &[6.0]);
    _ = added.replace(tensor![1.0]);
    assert_close(&function.call(&x)?, &[7.0]);
    Ok(())
}

#[test]
fn a_hidden_state_outside_a_variable_is_an_error() -> Result<()> {
    let (hidden, x) = (RefCell::new(tensor![0.0]), tensor![1.0]);
    let step = compile(|x: &Tensor| {
        let next = hidden.borrow().try_add(x)?;
        Ok(hidden.replace(next))
    });
    let _ = step.call(&x)?;
    assert!(step.call(&x).unwrap_err().message().contains("keep it in a `Variable`"));
    Ok(())
}

#[test]
fn a_late_change_behind_a_lock_is_reported() -> Result<()> {
    let (scale, x) = (Mutex::new(1.0), tensor![1.0]);
    let function = compile(|x: &Tensor| Ok(x * *scale.lock().unwrap()));
    (0..MANY).try_for_each(|_| function.call(&x).map(drop))?;
    *scale.lock().unwrap() = 2.0;
    assert_refused((0..MANY).try_for_each(|_| function.call(&x).map(drop)), "has changed since");
    assert_close(&function.call(&x)?, &[2.0]);
    Ok(())
}

#[test]
fn constants_made_anew_in_each_trace_are_no_change() -> Result<()> {
    let function = compile(|x: &Tensor| Ok(x + Tensor::arange(3.0)?.sin()));
    let x = Tensor::ones(3)?;
    let warnings = warnings_of(|| (0..100).try_for_each(|_| function.call(&x).map(drop)))?;
    assert!(warnings.is_empty() && function.plan_count() == 1, "{warnings:?}");
    Ok(())
}

#[test]
fn the_stride_of_a_dimension_of_one_is_no_change() -> Result<()> {
    let w = Variable::parameter(Tensor::zeros([1, 1])?)?;
    let optimizer = optim::SGD::new([w.clone()], 0.1)?;
    let step = compile(|x: &Tensor| optimizer.step(x.linear(&w.get(), None)?.sum(..)?.backward()?));
    let columns = [tensor![[1.0], [2.0]], tensor![[1.0, 2.0]].transpose(0, 1)?];
    let warnings = warnings_of(|| (0..40).try_for_each(|call| step.call(&columns[call / MANY])))?;
    assert!(warnings.is_empty() && step.plan_count() == 1, "{warnings:?}");
    assert_close(&w.get(), &[-12.0]);
    Ok(())
}
