//! Compiled functions do what eager ones do, in fewer kernels.

use std::sync::atomic::{AtomicUsize, Ordering};

use rushlight::Generator;
use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, on_each_device};

/// The name of each kernel in a listing.
fn kernels(compiled: &impl ToString) -> Vec<String> {
    let listing = compiled.to_string();
    listing
        .lines()
        .filter_map(|line| Some(line.strip_prefix("  ")?.split(' ').next()?.into()))
        .collect()
}

/// A seeded program over `[4, 6]` tensors that mixes views, kernels, state and random numbers.
fn random_program(seed: u64, arguments: &[Tensor], cells: &[Variable]) -> Result<Vec<Tensor>> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut pick = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % count
    };
    let mut pool: Vec<Tensor> =
        arguments.iter().cloned().chain(cells.iter().map(Variable::get)).collect();
    for _ in 0..4 + pick(20) {
        let recent = pool.len() - 1 - pick(2);
        let (a, b) = (pool[recent].clone(), pool[pick(pool.len())].clone());
        let cell = &cells[pick(cells.len())];
        pool.push(match pick(16) {
            0 => a + b,
            1 => (a * b).tanh(),
            2 => a.gelu() - b.flip(pick(2) as isize)?,
            3 => (a.transpose(0, 1)? * 0.5).reshape([4, 6])?,
            4 => (a.reshape([2, 12])?.sin() + b.reshape([2, 12])?).reshape([4, 6])?,
            5 => (a.transpose(0, 1)?.cos() * b.reshape([6, 4])?).transpose(0, 1)?,
            6 => b * (a.square() + 1.0).mean(Keep(pick(2) as isize))?.rsqrt(),
            7 => (a.matmul(&b.transpose(0, 1)?)? * 0.1).tanh().matmul(&b)?,
            8 => Tensor::cat(&[a.narrow(1, 2, 4)?, b.narrow(1, 0, 2)?.relu()], 1)?,
            9 => a.softmax(pick(2) as isize)?,
            10 => a.rand_like()?.lt(0.5)?.where_(a, b)?,
            11 => a.index_select(0, &tensor![3, 0, 0, 1])?,
            12 => a.select(0, 1)?.expand([4, 6])?,
            13 => cell.set(&b).map(|()| a + cell.get())?,
            14 => Variable::update([cell], [&a], |[cell], [a]| [cell * 0.5 + a])
                .map(|()| cell.get())?,
            _ => cell.write_slice(0, &Tensor::new(1), &a.narrow(0, 0, 2)?).map(|()| b)?,
        });
    }
    let loss = pool[pool.len() - 1].sum(..)?;
    let mut sources: Vec<&dyn Source> = cells.iter().map(|cell| cell as _).collect();
    sources.push(&arguments[0]);
    let mut results = grad(&[&loss], &sources, GradOptions::default().allow_unused(true))?;
    Variable::update([&cells[0]], [&results[0]], |[w], [grad]| [w - grad.tanh() * 0.1])?;
    results.drain(..pick(3));
    results.extend([loss, pool[pick(pool.len())].clone()]);
    Ok(results)
}

#[test]
fn random_programs_give_eager_results() -> Result<()> {
    on_each_device(|| {
        (0..250).try_for_each(|seed| {
            let run = |compiled: bool| {
                manual_seed(seed)?;
                let draw = || Tensor::randn_as([4, 6], DType::F64);
                let cells = [
                    Variable::parameter(draw()?)?,
                    Variable::parameter(draw()?)?,
                    Variable::buffer(draw()?)?,
                ];
                let eager = |arguments: &[Tensor]| random_program(seed, arguments, &cells);
                let (function, mut all) = (compile(eager), Vec::new());
                for _ in 0..3 {
                    let arguments = [draw()?.with_grad()?, draw()?];
                    all.extend(if compiled {
                        function.call(&arguments)?
                    } else {
                        eager(&arguments)?
                    });
                    // Reading shares the buffer, which the next call must then leave alone.
                    all.push(cells[seed as usize % 3].get());
                }
                all.extend(cells.iter().map(Variable::get));
                Tensor::cat(&all.iter().map(|x| x.flatten(0, -1)).collect::<Result<Vec<_>>>()?, 0)?
                    .to_vec::<f64>()
            };
            let (found, expected) = (run(true)?, run(false)?);
            let close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-9 * (1.0 + b.abs());
            assert!(
                found.len() == expected.len() && found.iter().zip(&expected).all(close),
                "seed {seed}"
            );
            Ok(())
        })
    })
}

#[test]
fn maps_fuse_with_each_other_with_reductions_and_into_products() -> Result<()> {
    let (x, layer) = (Tensor::ones([2, 3, 8])?.contiguous(), nn::Linear::new(8, 8)?);
    let function = compile(|x: &Tensor| {
        let _unused = x.softmax(0)?;
        let hidden = layer.forward(x)?.gelu() + x;
        Ok((hidden.sum(-1)?, (x.exp() * x.exp() + 1.0).sum(..)?, hidden))
    });
    let _ = no_grad(|| function.call(&x))?;
    assert_eq!(kernels(&function), ["matmul", "reduce", "reduce"], "{function}");
    Ok(())
}

#[test]
fn small_updates_are_one_launch_in_place() -> Result<()> {
    let cells = [1, 2, 3].map(|len| Variable::buffer(Tensor::zeros([len]).unwrap()).unwrap());
    let step = compile(|| {
        cells.iter().try_for_each(|cell| Variable::update([cell], [], |[x], []| [x + 1]))
    });
    (0..3).try_for_each(|_| step.call(()))?;
    assert_close(&cells[1].get(), &[3.0, 3.0]);
    assert!(step.to_string().starts_with("plan of 1 kernels and 0 bytes"), "{step}");
    Ok(())
}

#[test]
fn fusion_rounds_half_types_as_eager_mode_does() -> Result<()> {
    let function = |x: &Tensor| Ok((x + 256.0) - 256.0);
    let x = tensor![0.5, 3.0].to(DType::BF16)?;
    assert_eq!(compile(function).call(&x)?.to_vec::<f32>()?, function(&x)?.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn variables_can_be_swapped_and_their_old_values_returned() -> Result<()> {
    let [a, b] = [1.0, 2.0].map(|value| Variable::buffer(tensor![value]).unwrap());
    let swap = compile(|| {
        let old = a.get();
        a.set(&b.get())?;
        b.set(&old).map(|()| old)
    });
    let results = [swap.call(())?, swap.call(())?, swap.call(())?, a.get(), b.get()];
    assert_close(&Tensor::cat(&results, 0)?, &[1.0, 2.0, 1.0, 2.0, 1.0]);
    Ok(())
}

#[test]
fn a_plan_is_traced_once_for_each_shape_and_mode() -> Result<()> {
    let (traces, mode, w) =
        (AtomicUsize::new(0), nn::Mode::default(), Variable::buffer(tensor![2.0])?);
    let function = compile(|x: &Tensor| {
        traces.fetch_add(1, Ordering::Relaxed);
        Ok(if mode.is_training() { x * w.get() } else { x.clone() })
    });
    let data = Tensor::arange(6.0)?;
    assert_close(&function.call(&data.narrow(0, 0, 2)?)?, &[0.0, 2.0]);
    assert_close(&function.call(&data.narrow(0, 4, 2)?)?, &[8.0, 10.0]);
    assert_eq!(traces.load(Ordering::Relaxed), 1);
    mode.eval()?;
    assert_close(&function.call(&data.narrow(0, 4, 2)?)?, &[4.0, 5.0]);
    mode.train()?;
    w.to(DType::F64)?;
    assert_eq!(function.call(&data.narrow(0, 4, 2)?)?.dtype(), DType::F64);
    assert_eq!(traces.load(Ordering::Relaxed), 3);
    (1..40).try_for_each(|len| function.call(&Tensor::ones([len])?).map(drop))?;
    assert_eq!(function.plan_count(), 16);
    Ok(())
}

#[test]
fn each_replay_draws_anew_from_the_current_generator() -> Result<()> {
    let draw = compile(|| Tensor::rand([4]));
    let two = |draw: &dyn Fn() -> Result<Tensor>| {
        Generator::new(3)?.scope(|| Tensor::cat(&[draw()?, draw()?], 0)?.to_vec::<f32>())
    };
    let first = two(&|| draw.call(()))?;
    assert_ne!(first[..4], first[4..]);
    assert_eq!(first, two(&|| draw.call(()))?);
    assert_eq!(first, two(&|| Tensor::rand([4]))?);
    Ok(())
}

#[test]
fn a_variable_made_inside_the_function_starts_afresh_on_each_call() -> Result<()> {
    let draw = compile(|| Generator::new(3)?.scope(|| Tensor::rand([4])));
    assert_eq!(draw.call(())?.to_vec::<f32>()?, draw.call(())?.to_vec::<f32>()?);
    Ok(())
}

#[test]
fn threads_share_one_compiled_function() -> Result<()> {
    let total = Variable::buffer(tensor![0])?;
    let add = compile(|x: &Tensor| total.set(&(total.get() + x.sum(..)?)));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|_| add.call(&tensor![1, 2]).unwrap()));
        }
    });
    assert_close(&total.get(), &[2400.0]);
    Ok(())
}

#[test]
fn what_a_replay_could_not_repeat_is_an_error() -> Result<()> {
    let (x, mode) = (tensor![1.0], nn::Mode::default());
    assert_refused(compile(|x: &Tensor| x.item::<f32>().map(drop)).call(&x), "return it from");
    assert_refused(compile(|| mode.eval()).call(()), "change of mode");
    let leaked = std::sync::OnceLock::new();
    compile(|x: &Tensor| Ok(_ = leaked.set(x.exp()))).call(&x)?;
    assert_refused(leaked.get().unwrap().try_add(1), "has no values outside it");
    let error = compile(|x: &Tensor| Ok(x.exp())).call(&x.with_grad()?)?.backward().unwrap_err();
    assert!(error.message().contains("call `backward` inside it"), "{error}");
    Ok(())
}

#[test]
fn an_error_in_a_replay_names_the_line_that_was_traced() -> Result<()> {
    let (table, line) = (tensor![1.0, 2.0], line!() + 1);
    let look_up = compile(|index: &Tensor| table.index_select(0, index));
    assert_close(&look_up.call(&tensor![1])?, &[2.0]);
    let error = look_up.call(&tensor![2]).unwrap_err().to_string();
    assert!(
        error.starts_with("index_select: index 2") && error.contains(&format!(":{line}:")),
        "{error}"
    );
    assert_close(&look_up.call(&tensor![0])?, &[1.0]);
    Ok(())
}
