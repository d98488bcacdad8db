//! The formulas that have loops of their own, against the same instructions run one at a time.

use rushlight_cpu::{Level, backend_at};
use rushlight_kernel::program::{Builder, Expr, Opcode};
use rushlight_kernel::{Backend, DType, Op, Program, Scalar, Spec};

use crate::call::run;

type Formula = for<'a> fn([Expr<'a>; 3]) -> Expr<'a>;

fn clamped<'a>(x: Expr<'a>, low: Expr<'a>, high: Expr<'a>) -> Expr<'a> {
    let raised = x.gt(low).select(x, x.le(low).select(low, f64::NAN));
    raised.ge(high).select(high, raised)
}

const OF_FLOATS: [Formula; 10] = [
    |[x, low, high]| clamped(x, low, high),
    |[x, low, _]| x.gt(low).select(x, x.le(low).select(low, f64::NAN)),
    |[x, high, _]| x.lt(high).select(x, x.ge(high).select(high, f64::NAN)),
    |[x, ..]| (clamped(x, x.constant(-3), x.constant(3)) + 3) / 6,
    |[x, ..]| x * ((clamped(x, x.constant(-3), x.constant(3)) + 3) / 6),
    |[x, ..]| x.sign(),
    |[x, slope, _]| x.gt(0).select(x, x * slope),
    |[a, b, w]| w.abs().lt(0.5).select(a + w * (b - a), b - (b - a) * (1 - w)),
    |[x, centre, _]| (x - centre) / (x + centre),
    |[x, factor, _]| {
        let coarse = (x * 64).round() * (1.0 / 64.0);
        factor * ((coarse - x) * (coarse + x)).exp() * (-coarse * coarse).exp()
    },
];

const OF_INTEGERS: [Formula; 2] = [
    |[a, b, _]| {
        let rest = a - a / b * b;
        a / b - (rest.ne(0) & (rest.lt(0) ^ b.lt(0)))
    },
    |[a, b, _]| ((a % b).ne(0) & ((a % b).lt(0) ^ b.lt(0))).select(a % b + b, a % b),
];

/// Some elements of one dtype.
type Array = (Spec, Vec<u8>);

fn map(backend: &'static dyn Backend, program: Program, inputs: &[&Array], len: usize) -> Array {
    let output = Spec::contiguous(program.output_dtype(0), &[len]);
    let inputs = Vec::from_iter(inputs.iter().map(|(spec, bytes)| (spec, &bytes[..])));
    let bytes = run(backend, &Op::Map(program.into()), &inputs, &[&output]).remove(0);
    (output, bytes)
}

/// Runs each instruction as a map of its own.
fn step_by_step(backend: &'static dyn Backend, program: &Program, inputs: &[Array]) -> Array {
    let len = inputs[0].0.layout.numel();
    let mut values = Vec::<Array>::new();
    for instruction in &program.instructions {
        if let Opcode::Input(number) = instruction.opcode {
            values.push(inputs[number].clone());
            continue;
        }
        let builder = Builder::default();
        let arrays = Vec::from_iter(instruction.args().map(|arg| &values[arg]));
        let args = Vec::from_iter(arrays.iter().map(|(spec, _)| builder.input(spec.dtype)));
        let result = match instruction.constant() {
            Some(constant) => builder.constant(constant, instruction.dtype),
            None => builder.apply(instruction.opcode, &args),
        };
        values.push(map(backend, builder.finish([result]), &arrays, len));
    }
    values.swap_remove(program.outputs[0])
}

/// Holds each formula to its steps, on every triple of `numbers`.
fn check(formulas: &[Formula], dtype: DType, numbers: &[Scalar]) {
    let len = numbers.len().pow(3);
    let inputs = [0, 1, 2].map(|place| {
        let mut bytes = vec![0; len * dtype.size()];
        for (at, element) in bytes.chunks_mut(dtype.size()).enumerate() {
            numbers[at / numbers.len().pow(place) % numbers.len()].store(dtype, element);
        }
        (Spec::contiguous(dtype, &[len]), bytes)
    });
    for (number, formula) in formulas.iter().enumerate() {
        let builder = Builder::default();
        let program = builder.finish([formula([(); 3].map(|()| builder.input(dtype)))]);
        for level in Level::available() {
            let backend = backend_at(level);
            let (_, expected) = step_by_step(backend, &program, &inputs);
            let (_, found) = map(backend, program.clone(), &inputs.each_ref(), len);
            let is_nan = |bytes| Scalar::load(dtype, bytes).to_f64().is_nan();
            let mut pairs = found.chunks(dtype.size()).zip(expected.chunks(dtype.size()));
            let wrong = pairs.position(|(a, b)| a != b && !(is_nan(a) && is_nan(b)));
            assert_eq!(wrong, None, "formula {number} of {dtype} on {level}");
        }
    }
}

#[test]
fn formulas_of_floats_give_the_bits_of_their_steps() {
    let sizes = [0.0, 1e-40, 0.3, 0.5, 1.0, 2.9, 3.0, 7.7, 1e30, f64::INFINITY];
    let numbers = sizes.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN]);
    check(&OF_FLOATS, DType::F32, &Vec::from_iter(numbers.map(Scalar::from)));
}

#[test]
fn divisions_that_round_down_give_what_their_steps_do() {
    let small = [1, 2, 3, 7, 21, 1 << 31, (1 << 49) + 1].map(|x: i64| [x, -x]).concat();
    // One large number sends all of its vector the slow way.
    let with_large = [&small[..4], &[1 << 53, i64::MAX, i64::MIN]].concat();
    for numbers in [small, with_large] {
        check(&OF_INTEGERS, DType::I64, &Vec::from_iter(numbers.into_iter().map(Scalar::from)));
    }
}
