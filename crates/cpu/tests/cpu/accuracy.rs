//! The vector maths against f64, over the whole range of f32.

use rushlight_cpu::{Level, backend_at};
use rushlight_kernel::program::{Builder, Function, Opcode, Unary};
use rushlight_kernel::{DType, Op, Spec};

use crate::call::{floats, run};

/// Each function, and the most that it may be out by, in units in the last place.
const LIMITS: [(Unary, f64); 12] = [
    (Unary::Exp, 1.5),
    (Unary::Expm1, 2.0),
    (Unary::Log, 1.5),
    (Unary::Log1p, 2.0),
    (Unary::Tanh, 3.0),
    (Unary::Erf, 2.0),
    (Unary::Sin, 2.5),
    (Unary::Cos, 2.5),
    (Unary::Floor, 0.0),
    (Unary::Ceil, 0.0),
    (Unary::Round, 0.0),
    (Unary::Trunc, 0.0),
];

/// Every exponent, the ends of the range, and the floats nearest the zeros of sine and cosine.
fn arguments() -> Vec<f32> {
    let spread = (0..=u32::MAX).step_by(30_011).map(f32::from_bits);
    let dense = (0..50_000).map(|i| i as f32 * 0.0021);
    let turns = (1..30_000).map(|i| (f64::from(i * 5) * std::f64::consts::FRAC_PI_2) as f32);
    let ends = [0.5, 1.0, 2.5, 88.72283, 88.72284, 1e-45, f32::MAX, f32::INFINITY, f32::NAN];
    spread.chain(dense.chain(turns).chain(ends).flat_map(|x| [x, -x])).collect()
}

fn units_apart(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if rounded.is_nan() || found.is_nan() {
        return if rounded.is_nan() == found.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if exact == 0.0 || rounded.is_infinite() {
        return if rounded.to_bits() == found.to_bits() { 0.0 } else { f64::INFINITY };
    }
    (f64::from(found) - exact).abs() / f64::from(rounded.abs() - rounded.abs().next_down())
}

#[test]
fn functions_are_within_a_few_units_in_the_last_place() {
    let (arguments, mut failures) = (arguments(), Vec::new());
    let spec = Spec::contiguous(DType::F32, &[arguments.len()]);
    let bytes: Vec<u8> = arguments.iter().flat_map(|x| x.to_le_bytes()).collect();
    for (function, limit) in LIMITS {
        let builder = Builder::default();
        let result = builder.apply(Opcode::Unary(function), &[builder.input(DType::F32)]);
        let op = Op::Map(builder.finish([result]).into());
        let exact: Vec<f64> = arguments.iter().map(|&x| function.on_float(x.into())).collect();
        for level in Level::available() {
            let found = floats(&run(backend_at(level), &op, &[(&spec, &bytes)], &[&spec])[0]);
            let errors = found.iter().zip(&exact).map(|(&found, &exact)| units_apart(found, exact));
            let (error, at) = errors.zip(&arguments).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            println!("{function:?} on {level}: {error:.2} at {at:e}");
            failures.extend((error > limit).then_some((function, level)));
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn gelu_is_within_a_rounding_of_its_input_and_vanishes_below() {
    let arguments = arguments();
    let spec = Spec::contiguous(DType::F32, &[arguments.len()]);
    let bytes: Vec<u8> = arguments.iter().flat_map(|x| x.to_le_bytes()).collect();
    let builder = Builder::default();
    let result = builder.apply(Opcode::Call(Function::Gelu), &[builder.input(DType::F32)]);
    let op = Op::Map(builder.finish([result]).into());
    for level in Level::available() {
        let found = floats(&run(backend_at(level), &op, &[(&spec, &bytes)], &[&spec])[0]);
        for (&x, found) in arguments.iter().zip(found) {
            let exact = Function::Gelu.apply(|_| f64::from(x));
            let allowed = f64::from(1.5 * f32::EPSILON * x.abs().max(f32::MIN_POSITIVE));
            let close = (f64::from(found) - exact).abs() <= allowed.min(1e-6 + 1e-6 * exact.abs());
            let same = f64::from(found) == exact || found.is_nan() && exact.is_nan();
            assert!(close || same, "gelu({x:e}) is {exact:e}, not {found:e}, on {level}");
        }
    }
}
