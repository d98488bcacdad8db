//! The shaders of large operands whose sizes are multiples of four, as those of real models are.
//! The suite's random sizes seldom reach them.

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::program::{Builder, threefry};
use rushlight_kernel::{
    Backend, Buffer, DType, Layout, Map, Named, Op, Quant, Reference, Scalar, Spec,
};
use wgpu::{Features, Limits};

use super::calls::{call, channels_last, matrix, read, run};
use super::{as_if_large, open, open_with};
use crate::kernels;
use crate::plan::Command;
use crate::runtime::Gpu;

fn filled(spec: &Spec, value: impl Fn(usize) -> Scalar) -> Vec<u8> {
    let mut bytes = vec![0; spec.bytes()];
    for (at, element) in bytes.chunks_mut(spec.dtype.size()).enumerate() {
        value(at).cast(spec.dtype).store(spec.dtype, element);
    }
    bytes
}

/// Small whole numbers, whose sums are exact in any order.
fn whole_numbers(spec: &Spec, seed: usize) -> Vec<u8> {
    filled(spec, |at| (threefry(seed as i64, at as i64).rem_euclid(7) - 3).into())
}

fn results(
    backend: &'static dyn Backend,
    op: &Op,
    inputs: &[(Spec, Vec<u8>)],
    output: &Spec,
) -> Vec<f64> {
    let buffers: Vec<_> =
        inputs.iter().map(|x| Buffer::from_bytes(backend, &x.1).unwrap()).collect();
    let operands: Vec<_> = inputs.iter().map(|x| &x.0).zip(&buffers).collect();
    let outputs = run(backend, op, &operands, std::slice::from_ref(output)).unwrap();
    let bytes = read::<1>(&outputs[0]).unwrap();
    let elements = bytes.as_flattened().chunks(output.dtype.size());
    elements.map(|element| Scalar::load(output.dtype, element).to_f64()).collect()
}

fn on_whole_numbers(
    backend: &'static dyn Backend,
    op: &Op,
    inputs: &[Spec],
    output: &Spec,
) -> Vec<f64> {
    let fill = |(seed, spec): (usize, &Spec)| (spec.clone(), whole_numbers(spec, seed));
    results(backend, op, &inputs.iter().enumerate().map(fill).collect::<Vec<_>>(), output)
}

/// The text of the first shader of a call.
fn shader(gpu: &Gpu, op: &Op, inputs: &[Spec], output: &Spec) -> String {
    let outputs = [output.clone()];
    match &kernels::plan(&call(op, inputs, &outputs), gpu.abilities).unwrap().steps[0] {
        Command::Dispatch { shader, .. } => shader.link().0,
        Command::Copy { .. } => panic!("a copy"),
    }
}

fn with_bias(dtype: DType) -> Map {
    let builder = Builder::default();
    builder.finish([builder.input(dtype) + builder.input(dtype)]).into()
}

#[test]
#[ignore = "needs an adapter"]
fn tall_tiles_and_matvecs_are_right_in_every_orientation() {
    let gpu = as_if_large(open(Some(Limits::defaults())));
    let cases = [
        (DType::F32, [132, 40, 68], [true, false], "TALL = true"),
        (DType::BF16, [132, 40, 68], [true, true], "TALL = true"),
        (DType::F16, [132, 41, 68], [false, true], "TALL = true"),
        (DType::F32, [200, 36, 12], [false, false], "TALL = true"),
        (DType::F16, [1, 520, 36], [true, false], "ROWS = 1u"),
        (DType::BF16, [6, 4200, 36], [true, true], "ROWS = 4u"),
    ];
    for (dtype, [m, k, n], by_rows, mark) in cases {
        let op = Op::Matmul(with_bias(dtype));
        let bias = Spec { dtype, layout: Layout::contiguous(&[n]).expand(&[m, n]) };
        let inputs = [matrix(dtype, [m, k], by_rows[0]), matrix(dtype, [k, n], by_rows[1]), bias];
        let output = Spec::contiguous(dtype, &[m, n]);
        let text = shader(gpu, &op, &inputs, &output);
        assert!(text.contains(mark) && text.contains("store_quad"), "{text}");
        assert!(!text.contains("atomicXor"), "{text}");
        let expected = on_whole_numbers(&Reference, &op, &inputs, &output);
        assert!(on_whole_numbers(gpu, &op, &inputs, &output) == expected, "{inputs:?}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn long_sums_of_like_terms_stay_accurate() {
    let gpu = as_if_large(open(None));
    let term = 0.1f32;
    for [m, k, n] in [[68, 4096, 8], [1, 70_000, 4]] {
        let [left, right] = [[m, k], [k, n]].map(|shape| matrix(DType::F32, shape, shape[0] == m));
        let tenths = filled(&left, |_| f64::from(term).into());
        let ones = filled(&right, |_| 1.into());
        let op = Op::Matmul(Map::identity(DType::F32));
        let output = Spec::contiguous(DType::F32, &[m, n]);
        let exact = f64::from(term) * k as f64;
        // One chain of 4,096 is out by 4e-5.
        for sum in results(gpu, &op, &[(left, tenths), (right, ones)], &output) {
            assert!((sum / exact - 1.0).abs() < 4e-6, "{sum} for {exact}");
        }
    }
}

#[test]
#[ignore = "needs an adapter"]
fn convolutions_by_quads_of_channels_follow_the_definition() {
    let gpu = as_if_large(open(None));
    let dtype = DType::F32;
    let window = Window { size: [3; 2], stride: [2, 1], padding: [1; 2], dilation: [1; 2] };
    let conv = Conv { window, groups: 2 };
    let x = channels_last(dtype, [2, 16, 9, 9]);
    let y = channels_last(dtype, [2, 24, 5, 9]);
    let weight = Spec::contiguous(dtype, &[24, 8, 3, 3]);
    let cases = [
        (Named::Conv(conv, Map::identity(dtype)), [x.clone(), weight.clone()], &y),
        (Named::ConvBackwardInput(conv, Map::identity(dtype)), [y.clone(), weight.clone()], &x),
        (Named::ConvBackwardWeight(conv), [y.clone(), x.clone()], &weight),
    ];
    // The reference backend has no convolution.
    let by_definition = |role: usize, inputs: &[Spec; 2], output: &Spec| {
        let value = |seed: usize, index: [usize; 4]| {
            let at = inputs[seed].layout.address(&index);
            (threefry(seed as i64, at as i64).rem_euclid(7) - 3) as f64
        };
        let mut sums = vec![0.0; output.layout.numel()];
        Layout::contiguous(&[2, 24, 5, 9, 8, 3, 3]).for_each_index(|index| {
            let &[n, o, row, column, c, i, j] = index else { unreachable!() };
            let (Some(down @ ..9), Some(across @ ..9)) =
                ((2 * row + i).checked_sub(1), (column + j).checked_sub(1))
            else {
                return;
            };
            let [x, w, y] = [[n, o / 12 * 8 + c, down, across], [o, c, i, j], [n, o, row, column]];
            let [a, b, sum] = [[x, w, y], [y, w, x], [y, x, w]][role];
            sums[output.layout.address(&sum)] += value(0, a) * value(1, b);
        });
        sums
    };
    for (role, (named, inputs, output)) in cases.into_iter().enumerate() {
        let op = Op::Named(named);
        assert!(shader(gpu, &op, &inputs, output).contains("load_quad"));
        let found = on_whole_numbers(gpu, &op, &inputs, output);
        assert!(found == by_definition(role, &inputs, output), "{op:?}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn blocks_may_start_at_any_byte() {
    let gpu: &Gpu = open(None);
    for (format, offset) in [(Quant::Q4K, 4), (Quant::Q4K, 2), (Quant::Q6K, 1), (Quant::Q5_1, 3)] {
        let layout = Layout { offset, ..Layout::contiguous(&[3, format.block_bytes()]) };
        let blocks = Spec { dtype: DType::U8, layout };
        // Without this bit, no f16 is infinite or NaN.
        let bytes = filled(&blocks, |at| (threefry(0, at as i64) & 0xbf).into());
        let mut expected = vec![0.0; 3 * format.block_len()];
        format.decode(&bytes[offset..], &mut expected);
        let op = Op::Named(Named::Dequantize(format));
        let output = Spec::contiguous(DType::F32, &[3, format.block_len()]);
        let found = results(gpu, &op, &[(blocks, bytes)], &output);
        assert!(found.into_iter().eq(expected.into_iter().map(f64::from)), "{format} at {offset}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn maps_by_quads_take_every_dtype_and_view() {
    let gpu = as_if_large(open(None));
    let shape = [26, 12];
    let views = [
        Layout::contiguous(&shape),
        Layout::contiguous(&[26, 1]).expand(&shape),
        Layout::contiguous(&[26, 14]).slice(1, 2, 12, 1),
        Layout::contiguous(&[12, 26]).permute(&[1, 0]),
    ];
    let dtypes = [DType::F32, DType::F16, DType::BF16, DType::U8, DType::I32, DType::I64];
    for (number, dtype) in dtypes.into_iter().enumerate() {
        let op = Op::Map(with_bias(dtype));
        let inputs = [0, number % 4].map(|view| Spec { dtype, layout: views[view].clone() });
        let output = Spec::contiguous(dtype, &shape);
        assert!(shader(gpu, &op, &inputs, &output).contains("load_quad"));
        let expected = on_whole_numbers(&Reference, &op, &inputs, &output);
        assert_eq!(on_whole_numbers(gpu, &op, &inputs, &output), expected, "{inputs:?}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn halves_are_stored_without_atomics_where_the_adapter_allows() {
    let cases = [(Features::SHADER_I16, DType::BF16), (Features::SHADER_F16, DType::F16)];
    for (features, dtype) in cases {
        let gpu: &Gpu = open_with(features, None);
        let op = Op::Matmul(Map::identity(dtype));
        let inputs = [[9, 5], [5, 11]].map(|shape| Spec::contiguous(dtype, &shape));
        let output = Spec::contiguous(dtype, &[9, 11]);
        let atomic = shader(gpu, &op, &inputs, &output).contains("atomicXor");
        assert_eq!(atomic, !gpu.device.features().contains(features));
        let expected = on_whole_numbers(&Reference, &op, &inputs, &output);
        assert_eq!(on_whole_numbers(gpu, &op, &inputs, &output), expected);
    }
}
