//! Compiled functions do what eager ones do, in fewer kernels.

use rushlight::Generator;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

/// The name of each kernel in a listing.
pub fn kernels(compiled: &impl ToString) -> Vec<String> {
    let listing = compiled.to_string();
    listing
        .lines()
        .filter_map(|line| Some(line.strip_prefix("  ")?.split(' ').next()?.into()))
        .collect()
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
fn there_is_one_plan_for_each_shape_and_mode() -> Result<()> {
    let (mode, w) = (nn::Mode::default(), Variable::buffer(tensor![2.0])?);
    let function =
        compile(|x: &Tensor| Ok(if mode.is_training() { x * w.get() } else { x.clone() }));
    let data = Tensor::arange(6.0)?;
    assert_close(&function.call(&data.narrow(0, 0, 2)?)?, &[0.0, 2.0]);
    assert_close(&function.call(&data.narrow(0, 4, 2)?)?, &[8.0, 10.0]);
    assert_eq!(function.plan_count(), 1);
    mode.eval()?;
    assert_close(&function.call(&data.narrow(0, 4, 2)?)?, &[4.0, 5.0]);
    mode.train()?;
    w.to(DType::F64)?;
    assert_eq!(function.call(&data.narrow(0, 4, 2)?)?.dtype(), DType::F64);
    assert_eq!(function.plan_count(), 3);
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
