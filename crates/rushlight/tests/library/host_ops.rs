//! Ops whose work is a Rust function.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rushlight::host_op;
use rushlight::prelude::*;

use crate::{assert_close, on_each_device};

/// The elements in reverse order, and how many are positive.
fn reversed(x: &Tensor) -> Result<[Tensor; 2]> {
    host_op("reversed", [x], [(DType::F32, x.shape()), (DType::I64, &[])], |[x]| {
        let mut values = x.to_vec::<f32>()?;
        values.reverse();
        let positive = values.iter().filter(|&&value| value > 0.0).count();
        Ok([Tensor::from_slice(&values, x.shape())?, Tensor::new(positive as i64)])
    })
}

#[test]
fn each_replay_calls_the_function_on_its_own_values() -> Result<()> {
    on_each_device(|| {
        let function = compile(|x: &Tensor| {
            let [flipped, positive] = reversed(&(x - 1.0))?;
            Ok(flipped * 2.0 + positive)
        });
        for first in 2..30 {
            let found = function.call(&tensor![first as f32, 0.0])?;
            assert_close(&found, &[-1.0, f64::from(2 * first - 1)]);
        }
        Ok(())
    })
}

#[test]
fn a_result_that_is_an_input_survives_later_calls_and_writes() -> Result<()> {
    let total = Variable::buffer(tensor![0.0])?;
    let same = |x: &Tensor| host_op("same", [x], [(DType::F32, &[1])], |[x]| Ok([x.clone()]));
    let function = compile(|| {
        let ([before], [doubled]) = (same(&total.get())?, same(&(total.get() * 2.0))?);
        total.set(&(total.get() + 1.0))?;
        Ok([before, doubled])
    });
    let results = [function.call(())?, function.call(())?, function.call(())?];
    assert_close(&Tensor::cat(results.as_flattened(), 0)?, &[0.0, 0.0, 1.0, 2.0, 2.0, 4.0]);
    Ok(())
}

#[test]
fn it_is_dropped_if_nothing_needs_it() -> Result<()> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let function = compile(|x: &Tensor| {
        let _unused = host_op("count", [x], [(DType::F32, &[1])], |[x]| {
            CALLS.fetch_add(1, Relaxed);
            Ok([x.clone()])
        })?;
        Ok(x.exp())
    });
    let _ = function.call(&tensor![0.0])?;
    assert_eq!(CALLS.load(Relaxed), 0);
    Ok(())
}

#[test]
fn vmap_calls_it_for_each_example() -> Result<()> {
    let [flipped, positive] =
        rushlight::func::vmap(reversed).call(&tensor![[1.0, 2.0], [-3.0, 4.0]])?;
    assert_close(&flipped, &[2.0, 1.0, 4.0, -3.0]);
    assert_close(&positive, &[2.0, 1.0]);
    Ok(())
}

#[test]
fn a_result_unlike_its_declaration_or_drawn_at_random_is_an_error() -> Result<()> {
    let wrong = |x: &Tensor| host_op("wrong", [x], [(DType::F32, &[2])], |[x]| Ok([x.clone()]));
    let random =
        |x: &Tensor| host_op("random", [x], [(DType::F32, &[1])], |_| Ok([Tensor::rand(1)?]));
    let x = tensor![1.0];
    for error in [wrong(&x).unwrap_err(), compile(wrong).call(&x).unwrap_err()] {
        assert!(error.to_string().contains("declared as f32 [2], but is f32 [1]"), "{error}");
    }
    assert!(random(&x).is_err() && compile(random).call(&x).is_err());
    Ok(())
}
