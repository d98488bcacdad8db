//! Gradients through weights that are computed: they flow, or asking for them is an error.

use rushlight::autograd::{GradOptions, checkpoint, grad};
use rushlight::prelude::*;

use crate::assert_close;

/// A weight of 1, and its value after one recorded step on `w²`.
fn adapted() -> Result<(Variable, Tensor)> {
    let w = Variable::parameter(tensor![1.0])?;
    let slope = grad(&[&w.get().square()], &[&w], GradOptions::default().create_graph(true))?;
    let fast = w.get() - &slope[0] * 0.25;
    Ok((w, fast))
}

#[track_caller]
fn assert_cut<T>(result: Result<T>) {
    let Err(error) = result else { panic!("expected an error") };
    assert!(error.message().contains("nn::functional_call"), "{error}");
}

#[test]
fn gradients_flow_through_the_weights_of_a_functional_call() -> Result<()> {
    let meta_gradient = |w: &Variable, fast: Tensor| {
        let inner = w.clone();
        let [loss] = nn::functional_call([(w.clone(), fast)], || {
            checkpoint([], move |[]| Ok([inner.get().square()]))
        })?;
        loss.backward()?.of(w).cloned()
    };
    let (w, fast) = adapted()?;
    assert_close(&meta_gradient(&w, fast)?, &[0.5]);
    assert_close(&compile(|| meta_gradient(&w, w.get() * 0.5)).call(())?, &[0.5]);
    assert_close(&w.get(), &[1.0]);
    Ok(())
}

#[test]
fn a_gradient_that_a_variable_cut_off_is_an_error() -> Result<()> {
    let (w, fast) = adapted()?;
    w.set(&fast)?;
    assert_cut(w.get().square().backward()?.of(&w));

    let (w, fast) = adapted()?;
    let buffer = Variable::buffer(fast)?;
    let loss = || buffer.get().square() + w.get();
    assert_cut(grad(&[&loss()], &[&w], GradOptions::default().retain_graph(true)));
    assert_cut(optim::SGD::new([w.clone()], 1.0)?.step(loss().backward()?.clip_norm(1.0)?));
    assert_close(&w.get(), &[1.0]);

    let (maker, made) = (Variable::parameter(tensor![1.0])?, Variable::parameter(tensor![0.0])?);
    let step = || {
        made.set(&(maker.get() * 2.0))?;
        (made.get() * maker.get()).backward()?.of(&maker).cloned()
    };
    assert_cut(step());
    assert_cut(compile(step).call(()));

    let cache = Variable::buffer(Tensor::zeros(2)?)?;
    cache.write_slice(0, &Tensor::new(0), &maker.get().exp())?;
    assert_cut((cache.get() * maker.get()).sum(..)?.backward()?.of(&maker));
    Ok(())
}

#[test]
fn storing_a_computed_value_is_otherwise_a_new_start() -> Result<()> {
    let [w, target] = [1.0, 0.0].map(|value| Variable::parameter(tensor![value]).unwrap());
    let [state, total] = [1.0, 0.0].map(|value| Variable::buffer(tensor![value]).unwrap());
    for _ in 0..2 {
        target.set(&w.get())?;
        let hidden = state.get() * w.get();
        state.set(&hidden)?;
        let loss = hidden + target.get();
        total.set(&(total.get() + &loss))?;
        let gradients = loss.backward()?;
        w.set(&(w.get() - gradients.of(&w)? * 0.25))?;
    }
    assert_close(&Tensor::cat(&[w.get(), total.get()], 0)?, &[0.5, 3.5]);

    target.set(&(w.get() * 4.0))?;
    optim::SGD::new([target.clone()], 1.0)?.step(target.get().backward()?.clip_norm(0.5)?)?;
    assert_close(&target.get(), &[1.5]);
    Ok(())
}

#[test]
fn a_closure_in_a_sequence_cannot_hide_a_layer() -> Result<()> {
    let (x, listed, hidden) = (tensor![1.0], nn::Linear::new(1, 1)?, nn::Linear::new(1, 1)?);
    let tied = nn::sequential![listed.clone(), move |x: &Tensor| listed.forward(x)];
    let hiding = nn::sequential![move |x: &Tensor| hidden.forward(x)];
    let _ = tied.forward(&x)?;
    assert_eq!((tied.parameters().len(), hiding.parameters().len()), (2, 0));
    let _ = tied.forward(&x)?;
    assert!(hiding.forward(&x).unwrap_err().message().contains("neither trained nor saved"));
    Ok(())
}

#[test]
fn a_frozen_weight_that_was_computed_gets_no_gradient() -> Result<()> {
    let [source, frozen, w] = [8.0, 0.0, 1.0].map(|x| Variable::parameter(tensor![x]).unwrap());
    frozen.set(&(source.get() * 0.5))?;
    frozen.set_trainable(false)?;
    let gradients = (frozen.get() * w.get()).backward()?;
    assert_close(&gradients.norm(2.0)?, &[4.0]);
    assert!(gradients.get(&frozen).is_none());
    assert_cut(gradients.of(&source));
    Ok(())
}

#[test]
fn a_checkpoint_may_carry_a_computed_state() -> Result<()> {
    let (w, state) = (tensor![3.0].with_grad()?, Variable::buffer(tensor![2.0])?);
    let [y] = checkpoint([&w], move |[w]| {
        let next = w * state.get();
        state.set(&next).map(|()| [next])
    })?;
    assert_close(y.backward()?.of(&w)?, &[2.0]);
    Ok(())
}

#[test]
fn a_cut_outlasts_a_restored_weight_and_an_unrelated_backward_pass() -> Result<()> {
    let (w, fast) = adapted()?;
    w.set(&fast)?;
    let query = w.get().square();
    w.set(&tensor![1.0])?;
    let _ = tensor![1.0].with_grad()?.square().backward()?;
    assert_cut(query.backward()?.of(&w));
    assert_close(w.get().square().backward()?.of(&w)?, &[2.0]);
    Ok(())
}

#[test]
fn a_state_that_is_stored_at_every_step_keeps_its_first_sources() -> Result<()> {
    let (w, last) = (Variable::parameter(tensor![1.0])?, Variable::buffer(tensor![0.0])?);
    let mut hidden = w.get().exp();
    for _ in 0..5000 {
        hidden = hidden.tanh();
        last.set(&hidden)?;
    }
    assert_cut((last.get() + w.get()).backward()?.of(&w));
    Ok(())
}
