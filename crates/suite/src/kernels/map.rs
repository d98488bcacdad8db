//! Maps: each opcode on special values, each conversion, and random programs on random views.

use std::f64::consts::{FRAC_PI_2, PI};

use rushlight_kernel::program::{Binary, Builder, Expr, Function, Opcode, Unary};
use rushlight_kernel::{Backend, DType, Layout, Map, Op, Scalar, Spec};

use crate::array::Array;
use crate::bounds::{exact, through};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::{Options, Report};

fn all_opcodes() -> Vec<Opcode> {
    use {Binary::*, Function::*, Unary::*};
    let unary = [Not, Neg, Abs, Relu, Floor, Ceil, Round, Trunc, Sqrt, Exp, Expm1, Log, Log1p];
    let angles = [Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf];
    let binary = [Add, Sub, Mul, Div, Rem, Pow, Atan2, Max, Min];
    let logic = [Lt, Le, Eq, Ne, And, Or, Xor, Shl, Shr, Threefry];
    let calls =
        [Sigmoid, Silu, SiluSlope, Gelu, GeluSlope, GeluTanh, GeluTanhSlope, Blend, AdamStep];
    let unary = unary.into_iter().chain(angles).map(Opcode::Unary);
    let binary = binary.into_iter().chain(logic).map(Opcode::Binary);
    unary.chain(binary).chain(calls.map(Opcode::Call)).chain([Opcode::Select]).collect()
}

/// The edges of each dtype's range, of rounding, and of the functions' domains.
fn special(dtype: DType) -> Vec<Scalar> {
    let small = [0.0, 5e-324, 1e-40, 1.2e-38, 1e-20, 3e-8, 6e-8, 6.1e-5, 0.5, 0.999_999_94];
    let middle = [1.0, 1.000_000_1, 1.003_906_25, 1.5, FRAC_PI_2, 2.0, 2.5, 3.0, PI, 10.0, 20.0];
    let limits = [88.0, 89.0, 104.0, 256.5, 709.0, 711.0, 2049.0, 65504.0, 65520.0, 8_388_609.0];
    let huge = [2147483648.0, 1e10, 2f64.powi(63), 1e30, f32::MAX.into(), 1e300, f64::INFINITY];
    let floats = small.into_iter().chain(middle).chain(limits).chain(huge).chain([f64::NAN]);
    let counts = [0, 1, 2, 3, 7, 31, 32, 33, 63, 64, 127, 128, 255, 256, 65520, (1 << 24) + 1];
    let wide = [(1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32, (1 << 60) + (1 << 36) + 1];
    let integers = counts.into_iter().chain(wide).chain([i64::MAX, i64::MIN]);
    if dtype.is_floating_point() {
        floats.flat_map(|x| [x.into(), (-x).into()]).collect()
    } else {
        integers.flat_map(|x: i64| [x.into(), x.wrapping_neg().into()]).collect()
    }
}

/// Inputs whose first two hold every pair of special values, followed by random ones.
fn special_inputs(draw: &mut Draw, dtype: DType, count: usize) -> Vec<Array> {
    let special = special(dtype);
    let pairs = special.len().pow(count.min(2) as u32);
    let mut input = |number| {
        let value = |at: usize| match number {
            _ if at >= pairs => draw.value(dtype, [Values::Wide, Values::Moderate][at % 2]),
            0 => special[at % special.len()],
            1 => special[at / special.len()],
            _ => draw.pick(&special),
        };
        Array::new(dtype, Layout::contiguous(&[pairs + 2001]), (0..pairs + 2001).map(value))
    };
    (0..count).map(&mut input).collect()
}

fn map_case(map: Map, inputs: Vec<Array>, outputs: Vec<Spec>, options: &Options) -> Case {
    let groups = outputs.chunks(map.program.outputs.len()).enumerate();
    let expected = groups.flat_map(|(group, outputs)| {
        let inputs = exact(&inputs[group * map.program.inputs..][..map.program.inputs]);
        through(&map, &inputs, outputs[0].layout.numel(), options)
    });
    let expected = expected.collect();
    Case::new(Op::Map(map), inputs, outputs, expected)
}

fn single(opcode: Opcode, dtype: DType) -> Map {
    let builder = Builder::default();
    let args: Vec<_> = (0..opcode.arity()).map(|_| builder.input(dtype)).collect();
    builder.finish([builder.apply(opcode, &args)]).into()
}

/// Every opcode in every type that it is defined on, with NaN, infinities and extremes.
pub fn opcodes(backend: &'static dyn Backend, options: &Options) -> Report {
    let mut table = Vec::new();
    for dtype in Draw::new(0, options).dtypes().into_iter().filter(|&d| d == d.widened()) {
        for opcode in all_opcodes() {
            let steps = single(opcode, dtype).program.instructions;
            if steps[steps.len() - 1].args().any(|arg| steps[arg].dtype == dtype) {
                table.push((opcode, dtype));
            }
        }
    }
    family(backend, &Options { cases: table.len(), ..*options }, |draw| {
        let (opcode, dtype) = table[draw.seed as usize % table.len()];
        let mut inputs = special_inputs(draw, dtype, opcode.arity());
        if matches!(opcode, Opcode::Binary(Binary::Div | Binary::Rem)) {
            let zeros = inputs[1].stored.iter_mut().filter(|x| **x == Scalar::Int(0));
            zeros.for_each(|zero| *zero = Scalar::Int(5));
        }
        let map = single(opcode, dtype);
        let output = Spec::contiguous(map.program.output_dtype(0), inputs[0].shape());
        map_case(map, inputs, vec![output], options)
    })
}

/// Every conversion between two dtypes, both as a store and as an instruction.
pub fn casts(backend: &'static dyn Backend, options: &Options) -> Report {
    let dtypes = Draw::new(0, options).dtypes();
    let cases = dtypes.len().pow(2);
    family(backend, &Options { cases, ..*options }, |draw| {
        let at = draw.seed as usize % cases;
        let from = dtypes[at / dtypes.len()];
        let to = dtypes[at % dtypes.len()];
        let inputs = special_inputs(draw, from, 1);
        let builder = Builder::default();
        let x = builder.input(from);
        let outputs = [to, to.widened()].map(|dtype| Spec::contiguous(dtype, inputs[0].shape()));
        map_case(builder.finish([x, x.cast(to)]).into(), inputs, outputs.into(), options)
    })
}

/// A program on inputs of `dtypes`, whose results tend to depend on all of them.
pub fn random_map(draw: &mut Draw, dtypes: &[DType], counters: Vec<Layout>, results: usize) -> Map {
    let builder = Builder::default();
    let mut values: Vec<Expr> = dtypes.iter().map(|&dtype| builder.input(dtype)).collect();
    values.extend((0..counters.len()).map(|number| builder.counter(number)));
    let mut unused = values.clone();
    let constant = draw.value(DType::F32, Values::Moderate);
    values.push(builder.constant(constant, draw.pick(&[DType::F32, DType::F32, DType::I64])));

    let opcodes = all_opcodes();
    let steps = draw.between(results, results + 6);
    let arithmetic = [Binary::Add, Binary::Sub, Binary::Mul].map(Opcode::Binary);
    let mut last = unused.pop().unwrap_or(values[0]);
    let mut made = Vec::new();
    while made.len() < steps || !unused.is_empty() {
        let opcode = match draw.between(0, 7) {
            0 => Opcode::Cast(draw.dtype(|_| true)),
            1..=3 => draw.pick(&opcodes),
            _ => draw.pick(&arithmetic),
        };
        let mut args = vec![last];
        args.extend((1..opcode.arity()).map(|_| unused.pop().unwrap_or(draw.pick(&values))));
        let integers = args.iter().all(|arg| !arg.dtype().is_floating_point());
        if integers && matches!(opcode, Opcode::Binary(Binary::Div | Binary::Rem)) {
            args[1] = args[1] | 1;
        }
        last = builder.apply(opcode, &args);
        values.push(last);
        made.push(last);
    }
    let others: Vec<_> = (1..results).map(|_| draw.pick(&values)).collect();
    Map { program: builder.finish([last].into_iter().chain(others)), counters }
}

pub fn random_counters(draw: &mut Draw, shape: &[usize]) -> Vec<Layout> {
    let count = draw.pick(&[0, 0, 0, 1, 2]);
    let mut counters: Vec<_> = (0..count).map(|_| draw.view(shape)).collect();
    // A counter has no buffer, so nothing keeps it within 32 bits.
    counters.iter_mut().for_each(|layout| layout.offset += draw.pick(&[0, 0, usize::MAX >> 31]));
    counters
}

/// Random programs with several inputs, outputs and counters, also batched and in place.
pub fn map(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let main = draw.dtype(|_| true);
        let groups = draw.pick(&[1, 1, 1, 1, 1, 2, 7]);
        let count = draw.pick(&[0, 1, 1, 2, 2, 3, 4, 11]);
        let results = draw.pick(&[1, 1, 2, 3]);
        draw.options.elements /= groups * (1 + count / 4);
        let mixed = draw.one_in(3);
        let mut dtype = |_| if mixed { draw.dtype(|_| true) } else { main };
        let (from, to): (Vec<_>, Vec<_>) =
            ((0..count).map(&mut dtype).collect(), (0..results).map(&mut dtype).collect());

        let mut inputs = Vec::new();
        let mut outputs = Vec::new();
        let mut counters = Vec::new();
        for _ in 0..groups {
            let shape = draw.shape(0);
            let common = draw.dense(&shape);
            for &dtype in &from {
                let layout = match draw.between(0, 5) {
                    0 => draw.distinct_view(&[]).expand(&shape),
                    1 | 2 => common.clone(),
                    _ => draw.view(&shape),
                };
                let values = draw.pick(&[Values::Moderate, Values::Moderate, Values::NonFinite(9)]);
                inputs.push(draw.fill(dtype, layout, values));
            }
            for &dtype in &to {
                let layout = if draw.one_in(4) { draw.dense(&shape) } else { common.clone() };
                outputs.push(Spec { dtype, layout });
            }
            if groups == 1 {
                counters = random_counters(draw, &shape);
            }
        }
        let alias = (count > 1 && from[0] == from[1] && draw.one_in(4)).then_some((1, 0));
        if alias.is_some() {
            inputs[1] = inputs[0].clone();
        }
        let case = map_case(random_map(draw, &from, counters, results), inputs, outputs, options);
        Case { alias, optional: groups > 1, ..case }.reusing_inputs(draw)
    })
}
