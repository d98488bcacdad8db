//! Gradients cross `compile`: back through its results, and in and out as values.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rushlight::Gradients;
use rushlight::autograd::{GradOptions, custom, grad};
use rushlight::prelude::*;

use crate::{assert_close, assert_same, gradcheck_twice, on_each_device, warnings_of};

/// More calls than are traced at first.
const MANY: usize = 20;

fn assert_same_gradients(found: &Gradients, expected: &Gradients, of: &[Variable]) -> Result<()> {
    assert_eq!(found.iter().len(), expected.iter().len());
    for parameter in of {
        assert_same(found.of(parameter)?, expected.of(parameter)?);
    }
    Ok(())
}

#[test]
fn a_weight_used_outside_and_inside_gets_both_parts() -> Result<()> {
    let w = Variable::parameter(tensor![2.0])?;
    let times_w = compile(|x: &Tensor| Ok(x * w.get()));
    for _ in 0..MANY {
        assert_close(times_w.call(&(w.get() * 3.0))?.backward()?.of(&w)?, &[12.0]);
    }
    Ok(())
}

#[test]
fn a_captured_tensor_gets_its_gradient() -> Result<()> {
    let leaf = tensor![2.0].with_grad()?;
    for captured in [leaf.clone(), &leaf * 1.0] {
        let function = compile(|x: &Tensor| Ok(x * &captured));
        for _ in 0..MANY {
            let y = function.call(&tensor![3.0])? + captured.square();
            assert_close(&crate::gradient(&y, &leaf)?, &[7.0]);
        }
    }
    Ok(())
}

#[test]
fn one_leaf_as_both_arguments_gets_both_parts() -> Result<()> {
    let x = tensor![3.0].with_grad()?;
    let product = compile(|a: &Tensor, b: &Tensor| Ok(a * b));
    for _ in 0..MANY {
        assert_close(product.call((&x, &x))?.backward()?.of(&x)?, &[6.0]);
    }
    Ok(())
}

#[test]
fn a_compiled_part_trains_as_an_eager_one_with_its_dropout_and_statistics() -> Result<()> {
    let train = |compiled: bool| -> Result<Vec<Tensor>> {
        let trunk = nn::sequential![
            nn::Conv2d::new(2, 4, 3)?,
            nn::BatchNorm2d::new(4)?,
            Tensor::relu,
            nn::Dropout::new(0.3),
            |x: &Tensor| x.flatten(2, -1),
            nn::TransformerEncoderLayer::with(
                16,
                2,
                nn::TransformerOptions::default().dim_feedforward(8)
            )?
        ];
        let head = nn::Linear::new(16, 1)?;
        let optimizer = optim::SGD::new([trunk.parameters(), head.parameters()].concat(), 0.05)?;
        let part = compile(|x: &Tensor| trunk.forward(x));
        for _ in 0..MANY {
            let x = Tensor::randn([3, 2, 6, 6])?;
            let features = if compiled { part.call(&x)? } else { trunk.forward(&x)? };
            optimizer.step(head.forward(&features)?.square().mean(..)?.backward()?)?;
        }
        Ok(trunk.state().iter().map(|(_, variable)| variable.get()).collect())
    };
    on_each_device(|| {
        let seeded = |compiled| rushlight::Generator::new(1)?.scope(|| train(compiled));
        for (found, expected) in seeded(true)?.iter().zip(&seeded(false)?) {
            assert_same(found, expected);
        }
        Ok(())
    })
}

#[test]
fn calls_that_overlap_each_keep_their_own_values() -> Result<()> {
    let cell = nn::Linear::new(3, 3)?;
    let step = |h: &Tensor| Ok(cell.forward(h)?.tanh());
    let compiled = compile(step);
    let start = Tensor::randn([2, 3])?;
    let unrolled = |step: &dyn Fn(&Tensor) -> Result<Tensor>| {
        (0..MANY).try_fold(start.clone(), |h, _| step(&h))?.sum(..)?.backward()
    };
    for _ in 0..2 {
        assert_same_gradients(
            &unrolled(&|h| compiled.call(h))?,
            &unrolled(&step)?,
            &cell.parameters(),
        )?;
    }
    Ok(())
}

#[test]
fn a_weight_that_changes_before_the_backward_pass_counts_as_it_was() -> Result<()> {
    let (w, x) = (Variable::parameter(tensor![2.0])?, tensor![3.0].with_grad()?);
    let function = compile(|x: &Tensor| Ok((x * w.get()).square()));
    for _ in 0..MANY {
        w.set(&tensor![2.0])?;
        let y = function.call(&x)?;
        Variable::update([&w], [], |[w], []| [w + 7])?;
        assert_close(y.backward()?.of(&x)?, &[24.0]);
    }
    Ok(())
}

#[test]
fn gradients_of_gradients_cross_too() -> Result<()> {
    on_each_device(|| {
        let function = compile(|x: &Tensor, w: &Tensor| {
            let hidden = x.matmul(w)?.softmax(-1)?;
            Ok((hidden.sin(), hidden.sum(0)? * w))
        });
        let (x, w) =
            (Tensor::randn([2, 3])?.to(DType::F64)?, Tensor::randn([3, 3])?.to(DType::F64)?);
        gradcheck_twice(&[&x, &w], |inputs| Ok(function.call((&inputs[0], &inputs[1]))?.0))?;
        gradcheck_twice(&[&x, &w], |inputs| {
            let (first, second) = function.call((&inputs[0], &inputs[1]))?;
            first.matmul(&second)
        })
    })
}

#[test]
fn a_third_derivative_crosses() -> Result<()> {
    let (function, x) = (compile(|x: &Tensor| x.pow(4)), tensor![2.0].with_grad()?);
    for _ in 0..MANY {
        let mut y = function.call(&x)?;
        for expected in [32.0, 48.0, 48.0] {
            y = grad(&[&y], &[&x], GradOptions::default().create_graph(true))?.remove(0);
            assert_close(&y, &[expected]);
        }
    }
    Ok(())
}

#[test]
fn a_second_backward_pass_needs_the_graph_to_be_kept() -> Result<()> {
    let (function, x) = (compile(|x: &Tensor| Ok(x.exp().sin())), tensor![0.0].with_grad()?);
    for _ in 0..3 {
        let y = function.call(&x)?;
        assert_close(&crate::gradient(&y, &x)?, &[1f64.cos()]);
        assert_close(y.backward()?.of(&x)?, &[1f64.cos()]);
        assert!(y.backward().is_err());
    }
    Ok(())
}

#[test]
fn accumulated_micro_batches_take_the_step_of_the_whole_batch() -> Result<()> {
    let (x, y) = (Tensor::randn([12, 4])?, Tensor::randn([12, 2])?);
    let whole = nn::Linear::new(4, 2)?;
    let parts = whole.deep_clone()?;
    let [of_whole, of_parts] =
        [&whole, &parts].map(|model| optim::Adam::new(model.parameters(), 0.1).unwrap());
    let gradients =
        compile(|x: &Tensor, y: &Tensor| (nn::mse_loss(&parts.forward(x)?, y)? / 4.0).backward());
    let update = compile(|total: Gradients| {
        let norm = total.norm(2.0)?;
        of_parts.step(total.clip_norm(0.5)?).map(|()| norm)
    });
    let warnings = warnings_of(|| {
        for _ in 0..MANY {
            let mut total = Gradients::default();
            for (x, y) in x.chunk(4, 0)?.iter().zip(&y.chunk(4, 0)?) {
                total.accumulate(gradients.call((x, y))?)?;
            }
            let expected = nn::mse_loss(&whole.forward(&x)?, &y)?.backward()?;
            assert_same(&update.call(total)?, &expected.norm(2.0)?);
            of_whole.step(expected.clip_norm(0.5)?)?;
        }
        Ok(())
    })?;
    assert!(warnings.is_empty(), "{warnings:?}");
    assert_eq!((gradients.plan_count(), update.plan_count()), (1, 1));
    assert_same(&parts.weight.get(), &whole.weight.get());
    Ok(())
}

#[test]
fn returned_gradients_know_the_callers_own_arguments() -> Result<()> {
    let function = compile(|x: &Tensor| x.square().sum(..)?.backward());
    for value in 0..MANY {
        let x = tensor![value as f32].with_grad()?;
        assert_close(function.call(&x)?.of(&x)?, &[2.0 * value as f64]);
    }
    assert_eq!(function.plan_count(), 1);
    Ok(())
}

#[test]
fn structs_options_and_numbers_go_in_and_out() -> Result<()> {
    #[derive(rushlight::Tensors)]
    struct Batch {
        x: Tensor,
        mask: Option<Tensor>,
        repeats: usize,
    }
    let function = compile(|batch: &Batch, scale: f64| {
        let x = match &batch.mask {
            Some(mask) => &batch.x * mask,
            None => batch.x.clone(),
        };
        Ok(Batch { x: x * scale * batch.repeats as f64, mask: None, repeats: batch.repeats + 1 })
    });
    for _ in 0..MANY {
        for (mask, scale, expected) in
            [(None, 2.0, 6.0), (None, 0.5, 1.5), (Some(tensor![4.0]), 2.0, 24.0)]
        {
            let found = function.call((&Batch { x: tensor![1.0], mask, repeats: 3 }, scale))?;
            assert_close(&found.x, &[expected]);
            assert!(found.mask.is_none() && found.repeats == 4);
        }
    }
    assert_eq!(function.plan_count(), 3);
    Ok(())
}

#[test]
fn compiled_functions_nest_in_each_other() -> Result<()> {
    let layer = nn::Linear::new(3, 3)?;
    let eager = |x: &Tensor| Ok(layer.forward(x)?.gelu());
    let inner = compile(eager);
    let outer = compile(|x: &Tensor| inner.call(&inner.call(x)?));
    let x = Tensor::randn([2, 3])?;
    let expected = eager(&eager(&eager(&x)?)?)?.sum(..)?.backward()?;
    for _ in 0..3 {
        let found = inner.call(&outer.call(&x)?)?.sum(..)?.backward()?;
        assert_same_gradients(&found, &expected, &layer.parameters())?;
    }
    Ok(())
}

#[test]
fn a_part_compiled_under_autocast_gives_eager_gradients() -> Result<()> {
    let layer = nn::Linear::new(8, 8)?;
    let eager = |x: &Tensor| layer.forward(x)?.relu().sum(..);
    let (compiled, x) = (compile(eager), Tensor::randn([4, 8])?);
    let expected = rushlight::autocast(Some(DType::BF16), || eager(&x))?.backward()?;
    for _ in 0..3 {
        let found = rushlight::autocast(Some(DType::BF16), || compiled.call(&x))?.backward()?;
        assert_same_gradients(&found, &expected, &layer.parameters())?;
    }
    Ok(())
}

#[test]
fn a_number_that_only_a_backward_rule_uses_may_change() -> Result<()> {
    let strength = Arc::new(AtomicU32::new(0));
    let layer = nn::Linear::with_bias(1, 1, false)?;
    layer.weight.set(&tensor![[1.0]])?;
    let of_hook = strength.clone();
    let _hook =
        layer.register_backward_hook("", move |g| Ok(g * -f64::from(of_hook.load(Relaxed))))?;
    let hooked = compile(|x: &Tensor| layer.forward(x));
    let reversed = compile(|x: &Tensor| {
        let factor = -f64::from(strength.load(Relaxed));
        custom([x], |[x]| Ok([x.clone()]), move |_, _, [g]| Ok([Some(g * factor)]))
    });
    let x = tensor![1.0].with_grad()?;
    for step in 0..2 * MANY as u32 {
        strength.store(step, Relaxed);
        for y in [&hooked.call(&x)?, &reversed.call(&x)?[0]] {
            assert_close(y.backward()?.of(&x)?, &[-f64::from(step)]);
        }
    }
    Ok(())
}

#[test]
fn a_backward_rule_that_stays_the_same_needs_one_plan() -> Result<()> {
    let function = compile(|x: &Tensor| {
        custom([&x.sin(), x], |[a, b]| Ok([a * b]), |[a, b], _, [g]| Ok([Some(g * b), Some(g * a)]))
    });
    let x = tensor![1.0].with_grad()?;
    for _ in 0..MANY {
        assert_close(function.call(&x)?[0].backward()?.of(&x)?, &[1f64.cos() + 1f64.sin()]);
    }
    assert_eq!(function.plan_count(), 1);
    Ok(())
}

#[test]
fn a_weight_that_only_a_backward_rule_tracks_gets_its_second_derivative() -> Result<()> {
    let w = Variable::parameter(tensor![2.0])?;
    let scaled = |x: &Tensor| {
        let of_rule = w.clone();
        custom([x], |[x]| Ok([x * w.get()]), move |_, _, [g]| Ok([Some(g * of_rule.get())]))
    };
    let x = tensor![[3.0]].with_grad()?;
    for [y] in [scaled(&x)?, compile(scaled).call(&x)?, rushlight::func::vmap(scaled).call(&x)?] {
        let slope = grad(&[&y], &[&x], GradOptions::default().create_graph(true))?.remove(0);
        assert_close((slope + w.get()).backward()?.of(&w)?, &[2.0]);
    }
    Ok(())
}

#[test]
fn a_gradient_that_was_recorded_outlives_the_last_backward_pass_through_the_call() -> Result<()> {
    let (function, x) =
        (compile(|x: &Tensor| Ok((x * 2.0).exp().sin())), tensor![0.0].with_grad()?);
    for _ in 0..3 {
        let y = function.call(&x)?;
        let slope = grad(&[&y], &[&x], GradOptions::default().create_graph(true))?.remove(0);
        let expected = 6.0 * 1f64.cos() - 4.0 * 1f64.sin();
        assert_close((slope + y).backward()?.of(&x)?, &[expected]);
    }
    Ok(())
}

#[test]
fn a_function_may_turn_gradients_on_for_itself() -> Result<()> {
    let function = compile(|x: &Tensor| rushlight::autograd::set_grad_enabled(true, || Ok(x * x)));
    let x = tensor![3.0].with_grad()?;
    assert_close(no_grad(|| function.call(&x))?.backward()?.of(&x)?, &[6.0]);
    Ok(())
}

#[test]
fn one_result_has_a_gradient_by_way_of_another() -> Result<()> {
    let stages = |x: &Tensor| {
        let first = x.sin();
        let second = first.square() + x;
        Ok([&first * second.exp(), second, first])
    };
    let (compiled, mapped) = (compile(stages), rushlight::func::vmap(stages));
    let both = compile(|x: &Tensor| mapped.call(x));
    let x = Tensor::randn([2, 3])?.with_grad()?;
    let slopes = |[last, second, first]: [Tensor; 3]| {
        let loss = (last + first.cos()).sum(..)?;
        let options = GradOptions::default().create_graph(true);
        let slopes = Tensor::stack(&grad(&[&loss], &[&first, &second, &x], options)?, 0)?;
        Tensor::cat(&[crate::gradient(&slopes.square(), &x)?.unsqueeze(0)?, slopes], 0)
    };
    let expected = slopes(stages(&x)?)?;
    for _ in 0..3 {
        for results in [compiled.call(&x)?, mapped.call(&x)?, both.call(&x)?] {
            assert_same(&slopes(results)?, &expected);
        }
    }
    Ok(())
}
