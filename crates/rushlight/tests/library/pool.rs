//! Memory that the caller owns.

use std::mem::MaybeUninit;

use rushlight::prelude::*;
use rushlight::{ErrorKind, Generator, Pool};

use crate::assert_refused;

/// Exactly `bytes`, from a cache line's start.
fn region(bytes: usize) -> Pool {
    let memory = vec![MaybeUninit::uninit(); bytes + 64].leak();
    let start = memory.as_ptr().align_offset(64);
    Pool::new(&mut memory[start..][..bytes])
}

/// The losses of some steps, each in a pool of its own inside `memory`.
fn train(memory: &Pool) -> Result<Vec<f32>> {
    manual_seed(1)?;
    let (weights, state) = (memory.nested(), memory.nested());
    let model = weights.scope(|| nn::Linear::new(4, 3))?;
    let optimizer = state.scope(|| optim::Adam::new(model.parameters(), 0.1))?;
    let held = [weights.in_use(), state.in_use()];
    let eager = |x: &Tensor| {
        let loss = model.forward(&x.dropout(0.2, true)?)?.square().mean(..)?;
        optimizer.step(loss.backward()?).map(|()| loss)
    };
    let compiled = compile(eager);
    _ = compiled.call(&Tensor::rand([8, 4])?)?;
    let mut losses = Vec::new();
    for round in 0..6 {
        let step = memory.nested();
        losses.push(step.scope(|| {
            // While these are held, the step cannot write where they lie.
            let _old: Vec<_> = optimizer.state().iter().map(|(_, cell)| cell.get()).collect();
            let (_weight, x) = (model.weight.get(), Tensor::rand([8, 4])?);
            optimizer.set_learning_rate(0.1 / (round + 1) as f64)?;
            if round % 2 == 0 { eager(&x) } else { compiled.call(&x) }?.item()
        })?);
        step.release()?;
        assert!(step.peak() > 0);
        assert_eq!([weights.in_use(), state.in_use()], held);
    }
    Ok(losses)
}

#[test]
fn variables_stay_in_their_own_pool_through_steps_in_others() -> Result<()> {
    let (memory, heap) = (region(1 << 16), Pool::on_heap());
    assert_eq!(train(&memory)?, train(&heap)?);
    assert_eq!((memory.peak(), memory.in_use(), heap.high_water()), (heap.peak(), 0, None));
    memory.release()
}

#[test]
fn a_region_that_is_too_small_says_how_much_was_needed() -> Result<()> {
    let large = region(1 << 16);
    train(&large)?;
    let needed = large.high_water().unwrap();
    train(&region(needed))?;

    let small = region(needed - 1);
    let error = train(&small).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let expected = format!("it has {} bytes, and {needed} were needed", needed - 1);
    assert!(error.message().contains(&expected), "{error}");
    small.release()
}

#[test]
fn a_pool_with_live_tensors_is_not_released() -> Result<()> {
    let memory = region(4096);
    let inner = memory.nested();
    let view = inner.scope(|| Tensor::arange(16)?.narrow(0, 3, 2))?;
    assert_refused(memory.release(), "still hold 128 bytes");
    assert_refused(inner.release(), "still hold 128 bytes");

    let kept = memory.keep(&view)?;
    drop(view);
    inner.release()?;
    assert_eq!((kept.to_vec::<i64>()?, inner.peak()), (vec![3, 4], 128));
    drop(kept);
    let late = memory.nested();
    memory.release()?;
    assert_refused(late.scope(|| Tensor::arange(1)), "has been released");
    Ok(())
}

#[test]
fn a_threads_generator_ties_up_no_pool() {
    let run = || {
        let memory = region(4096);
        memory.scope(|| Tensor::randn([4]).and_then(|_| Generator::current()).map(drop))?;
        memory.release()
    };
    std::thread::spawn(run).join().unwrap().unwrap();
}
