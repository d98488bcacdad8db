//! Recurrences that are large enough to be shared out, by sequences and by columns. The operands
//! are whole numbers, so every result must be exact.

use rushlight_cpu::{Level, backend_at, set_threads};
use rushlight_kernel::named::Recurrence;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Named, Op, Spec};

use crate::call::{floats, run};

const STEPS: usize = 4;

/// Each is -1, 0 or 1.
fn signs(count: usize, seed: u32) -> Vec<f32> {
    let hash = |at: u32| (at + seed).wrapping_mul(2_654_435_761) >> 16;
    (0..count as u32).map(|at| (hash(at) % 3) as f32 - 1.0).collect()
}

/// Two terms and one state: `fed = clamp(first - second + x)`, and `state += fed`.
fn op(reverse: bool) -> Op {
    let builder = Builder::default();
    let [first, second, state, x] = [(); 4].map(|()| builder.input(DType::F32));
    let fed = (first - second + x).maximum(-3).minimum(3);
    let program = builder.finish([fed, state + fed]);
    Op::Named(Named::Recurrence(Recurrence { program, carried: 1, reverse }))
}

fn check(batch: usize, width: usize, reverse: bool) {
    let len = batch * width;
    let weight = signs(width * 2 * width, 1);
    let first_fed = signs(len, 2);
    let first_state = signs(len, 3);
    let x = signs(STEPS * len, 4);

    let mut fed = first_fed.clone();
    let mut state = first_state.clone();
    let mut sequence = vec![0.0; STEPS * len];
    for step in 0..STEPS {
        let time = if reverse { STEPS - 1 - step } else { step };
        for at in 0..len {
            let rows = fed[at - at % width..][..width].iter().zip(weight.chunks(2 * width));
            let term =
                |(fed, row): (&f32, &[f32])| fed * (row[at % width] - row[width + at % width]);
            let value = (rows.map(term).sum::<f32>() + x[time * len + at]).clamp(-3.0, 3.0);
            sequence[time * len + at] = value;
            state[at] += value;
        }
        fed.copy_from_slice(&sequence[time * len..][..len]);
    }

    let of_weight = Spec::contiguous(DType::F32, &[width, 2 * width]);
    let of_state = Spec::contiguous(DType::F32, &[batch, width]);
    let of_sequence = Spec::contiguous(DType::F32, &[STEPS, batch, width]);
    let bytes = [weight, first_fed, first_state, x]
        .map(|values| Vec::from_iter(values.into_iter().flat_map(f32::to_le_bytes)));
    let specs = [&of_weight, &of_state, &of_state, &of_sequence];
    let inputs = Vec::from_iter(specs.into_iter().zip(bytes.iter().map(Vec::as_slice)));
    for level in Level::available() {
        for threads in [1, 3, 0] {
            set_threads(threads);
            let found = run(backend_at(level), &op(reverse), &inputs, &[&of_sequence, &of_state]);
            let is_exact = floats(&found[0]) == sequence && floats(&found[1]) == state;
            assert!(is_exact, "{batch} × {width} at {level}, on {threads} threads");
        }
    }
}

#[test]
fn a_large_batch_takes_every_step_of_each_sequence() {
    check(101, 70, false);
    check(50, 24, true);
}

#[test]
fn a_wide_state_is_complete_before_each_next_step() {
    check(2, 200, true);
    check(7, 530, false);
}
