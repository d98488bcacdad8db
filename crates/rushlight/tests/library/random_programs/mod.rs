//! Seeded random programs in mixed float types: compiled against eager against the reference.
//!
//! Rounding makes the runs differ, by as much as the program amplifies it. So each is held to the
//! same program in f64, within a multiple of how far that moves when noise of the size of a
//! rounding is added after each op.
//!
//! `RUSHLIGHT_TEST_SECONDS` runs further seeds for that long, from `RUSHLIGHT_TEST_SEED`.

mod program;

use std::time::{Duration, Instant};

use program::{Arithmetic, Program, Scale};
use rushlight::prelude::*;

/// How many times the estimate of rounding error a result may be off by.
const MARGIN: f64 = 8.0;

/// How much of a program is compiled.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Compiled {
    Nothing,
    /// Gradients then come back through it.
    Forward,
    All,
}

/// Two calls of `program`: all that they return, and what they leave in its variables.
fn run(program: &Program, arithmetic: Arithmetic, compiled: Compiled) -> Result<Vec<Vec<f64>>> {
    manual_seed(program.seed)?;
    let state = program.state(arithmetic)?;
    let forward = |arguments: &[Tensor]| program.forward(&state, arguments);
    let eager = |arguments: &[Tensor]| program.finish(&state, arguments, forward(arguments)?);
    let (part, whole) = (compile(forward), compile(eager));
    let mut all = Vec::new();
    for _ in 0..2 {
        let arguments = program.arguments(&state)?;
        all.extend(match compiled {
            Compiled::Nothing => eager(&arguments)?,
            Compiled::Forward => program.finish(&state, &arguments, part.call(&arguments)?)?,
            Compiled::All => whole.call(&arguments)?,
        });
        // Reading shares the buffer, which the next call must then leave alone.
        all.push(state.variables[program.seed as usize % state.variables.len()].get());
    }
    assert_eq!(part.plan_count() + whole.plan_count(), usize::from(compiled != Compiled::Nothing));
    all.extend(state.variables.iter().map(Variable::get));
    all.iter().map(Tensor::to_vec).collect()
}

/// The greatest magnitude, or infinity if there is a NaN.
fn greatest(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| if value.is_nan() { f64::INFINITY } else { value.abs() }).fold(0.0, f64::max)
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    greatest(a.iter().zip(b).map(|(a, b)| a - b))
}

fn check(seed: u64, scale: Scale) -> Result<()> {
    let program = Program::new(seed, scale);
    let exact = run(&program, Arithmetic::Exact, Compiled::Nothing)?;
    let noisy = run(&program, Arithmetic::Noisy, Compiled::Nothing)?;
    let ways = [Compiled::Nothing, Compiled::Forward, Compiled::All];
    let mut runs = Vec::from(ways.map(|compiled| (Device::cpu(), compiled)));
    // The reference takes minutes over a large convolution. The run in f64 uses other kernels too.
    if !(matches!(scale, Scale::Large) && program.convolves()) {
        runs.push((Device::reference(), ways[seed as usize % ways.len()]));
    }
    for (device, compiled) in runs {
        let found = device.scope(|| run(&program, Arithmetic::Mixed, compiled))?;
        assert_eq!(found.len(), exact.len());
        for (result, ((found, exact), noisy)) in found.iter().zip(&exact).zip(&noisy).enumerate() {
            let size = 1.0 + greatest(exact.iter().copied());
            let bound = MARGIN * (distance(noisy, exact) + program.rounding() * size);
            let error = distance(found, exact);
            assert!(
                bound.is_finite() && error <= bound,
                "result {result} on {device}, compiled {compiled:?}, is off by {error:e}, where \
                 rounding explains {bound:e}, in {program:?}"
            );
        }
    }
    Ok(())
}

fn check_all(seeds: impl IntoIterator<Item = u64>, scale: impl Fn(u64) -> Scale) {
    for seed in seeds {
        let scale = scale(seed);
        check(seed, scale)
            .unwrap_or_else(|error| panic!("{:?}: {error}", Program::new(seed, scale)));
    }
}

#[test]
fn small_programs_agree() {
    check_all(0..120, |_| Scale::Small);
}

#[test]
fn programs_across_the_thresholds_of_blocks_and_threads_agree() {
    check_all(0..10, |_| Scale::Medium);
    check_all(0..2, |_| Scale::Large);
}

#[test]
#[ignore = "it runs for RUSHLIGHT_TEST_SECONDS"]
fn further_programs_agree() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, seconds) =
        (setting("RUSHLIGHT_TEST_SEED", 1000), setting("RUSHLIGHT_TEST_SECONDS", 15));
    let (end, mut count) = (Instant::now() + Duration::from_secs(seconds), 0);
    let seeds = (first..).take_while(|_| Instant::now() < end).inspect(|_| count += 1);
    check_all(seeds, |seed| match seed % 101 {
        0 => Scale::Large,
        1..=12 => Scale::Medium,
        _ => Scale::Small,
    });
    println!("{count} programs from seed {first}");
    assert!(count > 0);
}
