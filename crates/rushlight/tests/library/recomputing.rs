//! `autograd::checkpoint` gives the gradients and the state of the plain function.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::Generator;
use rushlight::autograd::checkpoint;
use rushlight::prelude::*;

use crate::{assert_close, assert_same, gradcheck_twice, gradient};

/// `f` of `x`, under a checkpoint.
fn checkpointed(
    x: &Tensor,
    f: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    checkpoint([x], move |[x]| Ok([f(x)?])).map(|[y]| y)
}

#[test]
fn a_captured_intermediate_gets_its_gradient_in_either_order() -> Result<()> {
    for swapped in [false, true] {
        let w = tensor![2.0].with_grad()?;
        let h = &w * 3.0;
        let (captured, leaf) = (h.clone(), w.clone());
        let y = checkpointed(&tensor![5.0], move |z| Ok(z * &captured + &leaf))?;
        let sum = if swapped { &h + &y } else { &y + &h };
        assert_close(&gradient(&sum, &h)?, &[6.0]);
        assert_close(sum.backward()?.of(&w)?, &[19.0]);
    }
    Ok(())
}

#[test]
fn captures_have_second_derivatives_and_checkpoints_nest() -> Result<()> {
    gradcheck_twice(&[&tensor![0.3, -0.7], &tensor![1.1, 0.4]], |v| {
        let h = v[0].sin() * &v[1];
        checkpointed(&v[0], move |x| {
            let inner = x * &h;
            Ok(checkpointed(&h, move |h| Ok((h * &inner).tanh()))? * x)
        })
    })
}

#[test]
fn the_history_of_a_capture_is_walked_once() -> Result<()> {
    static WALKS: AtomicUsize = AtomicUsize::new(0);
    let w = tensor![1.0].with_grad()?;
    let counted = |_: &_, _: &_, [grad]: &[Tensor; 1]| {
        WALKS.fetch_add(1, Relaxed);
        Ok([Some(grad.clone())])
    };
    let [mut h] = rushlight::autograd::custom([&w], |[w]| Ok([w.clone()]), counted)?;
    for _ in 0..1000 {
        h = checkpointed(&tensor![1.0], move |z| Ok(z * &h))?;
    }
    assert_close(h.backward()?.of(&w)?, &[1.0]);
    assert_eq!(WALKS.load(Relaxed), 1);
    Ok(())
}

#[test]
fn the_second_run_sees_the_state_of_the_first_and_writes_nothing() -> Result<()> {
    let run = |checkpoints: bool, compiled: bool| {
        manual_seed(3)?;
        let model = nn::sequential![
            nn::Linear::new(4, 4)?,
            nn::BatchNorm1d::new(4)?,
            nn::Dropout::new(0.5)
        ];
        let (x, noise) = (Tensor::randn([8, 4])?, Generator::new(9)?);
        let (inner, weight) = (model.clone(), model.parameters().remove(0));
        let block = move |x: &Tensor| Ok(inner.forward(x)?.sin() * noise.scope(|| x.rand_like())?);
        let step = || {
            let y = if checkpoints { checkpointed(&x, block.clone()) } else { block(&x) }?;
            weight.set(&weight.get().zeros_like())?;
            if !compiled {
                model.eval()?;
            }
            y.sum(..)?.backward()?.of(&weight).cloned()
        };
        let mut all = vec![if compiled { compile(step).call(()) } else { step() }?];
        all.extend(model.state().iter().map(|(_, variable)| variable.get()));
        all.push(Tensor::rand(2)?);
        Ok::<_, rushlight::Error>(all)
    };
    let expected = run(false, false)?;
    for found in [run(true, false)?, run(true, true)?] {
        found.iter().zip(&expected).for_each(|(found, expected)| assert_same(found, expected));
    }
    Ok(())
}

#[test]
fn a_weight_that_is_set_before_the_backward_pass_keeps_its_old_value_there() -> Result<()> {
    let (w, x) = (Variable::parameter(tensor![2.0])?, tensor![1.0].with_grad()?);
    let inner = w.clone();
    let times = compile(move |x: &Tensor| Ok(x * inner.get()));
    let y = checkpointed(&x, move |x| times.call(x))?;
    w.set(&tensor![9.0])?;
    w.set_trainable(false)?;
    let gradients = y.backward()?;
    assert_close(gradients.of(&x)?, &[2.0]);
    assert_close(gradients.of(&w)?, &[1.0]);
    assert_close(&w.get(), &[9.0]);
    Ok(())
}

#[test]
fn a_capture_that_is_swapped_before_the_backward_pass_is_an_error() -> Result<()> {
    let cell = std::sync::Arc::new(Mutex::new(tensor![2.0].with_grad()?));
    let inner = cell.clone();
    let y = checkpointed(&tensor![1.0], move |x| Ok(x * &*inner.lock().unwrap()))?;
    *cell.lock().unwrap() = tensor![3.0].with_grad()?;
    assert!(y.backward().unwrap_err().message().contains("used other tensors"));
    Ok(())
}
