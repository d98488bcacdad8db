//! Products of inference that are large enough to be cut into tasks, with the weight frozen
//! and not. The operands are whole numbers, so every result must be exact.

use rushlight_cpu::{Level, backend_at, set_threads};
use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{Buffer, Call, DType, Layout, Map, Named, Op, Spec};

const ZERO: u8 = 77;

/// Bytes of which half are at the ends of either range, where a careless product saturates.
fn bytes(count: usize, mut state: u32) -> Vec<u8> {
    let mut next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (choice, byte) = (state >> 29, (state >> 16) as u8);
        [255, 128, 127, 255].get(choice as usize).copied().unwrap_or(byte)
    };
    (0..count).map(|_| next()).collect()
}

/// Runs the call several times over, so that a frozen weight is both packed and found packed.
fn check(op: &Op, inputs: [(Spec, &[u8]); 2], output: Spec, expected: &[u8]) {
    let specs = inputs.each_ref().map(|input| input.0.clone());
    let outputs = [output];
    for level in Level::available() {
        let backend = backend_at(level);
        let [x, weight] =
            inputs.each_ref().map(|input| Buffer::from_bytes(backend, input.1).unwrap());
        for (threads, constants) in [(3, &[][..]), (2, &[1]), (1, &[1]), (2, &[1])] {
            set_threads(threads);
            let call = Call { op, inputs: &specs, outputs: &outputs, in_place: &[], constants };
            let mut found = vec![0x55; expected.len()];
            let result = Buffer::from_bytes(backend, &found).unwrap();
            // SAFETY: the call is of these arrays, and the buffers were made for them.
            unsafe { backend.prepare(&call).unwrap().run(&[&x, &weight], &[&result]) }.unwrap();
            result.read(0, &mut found).unwrap();
            assert!(found == expected, "{level}, {threads} threads: {call:?}");
        }
    }
}

fn term(x: u8, weight: u8) -> i32 {
    (i32::from(x) - i32::from(ZERO)) * i32::from(weight.cast_signed())
}

#[test]
fn large_integer_matmuls_are_exact() {
    for [m, k, n] in [[1, 1030, 700], [35, 384, 200], [150, 66, 90], [70, 2200, 130]] {
        let (x, weight) = (bytes(m * k, 1), bytes(k * n, 2));
        let sum = |at: usize| -> i32 {
            (0..k).map(|i| term(x[at / n * k + i], weight[i * n + at % n])).sum()
        };
        let expected = Vec::from_iter((0..m * n).flat_map(|at| sum(at).to_ne_bytes()));
        let op = Op::Named(Named::IntegerMatmul(ZERO, Map::identity(DType::I32)));
        let matrix = |shape: [usize; 2]| Spec::contiguous(DType::U8, &shape);
        let inputs = [(matrix([m, k]), &x[..]), (matrix([k, n]), &weight[..])];
        check(&op, inputs, Spec::contiguous(DType::I32, &[m, n]), &expected);
    }
}

fn floats(values: &mut dyn Iterator<Item = i32>) -> Vec<u8> {
    values.flat_map(|value| (value as f32).to_ne_bytes()).collect()
}

#[test]
fn a_few_rows_by_a_large_float_matrix_are_exact() {
    // The first two are streamed from where they lie, and the others are packed if frozen.
    for [m, k, n] in [[1, 1030, 700], [5, 515, 1100], [2, 700, 130], [9, 100, 330], [35, 600, 200]]
    {
        let small =
            |count, seed| Vec::from_iter(bytes(count, seed).into_iter().map(|x| term(x, 1) / 8));
        let (x, weight) = (small(m * k, 5), small(k * n, 6));
        let sum = |at: usize| (0..k).map(|i| x[at / n * k + i] * weight[i * n + at % n]).sum();
        let expected = floats(&mut (0..m * n).map(sum));
        let [x, weight] = [x, weight].map(|values| floats(&mut values.into_iter()));
        let matrix = |shape: [usize; 2]| Spec::contiguous(DType::F32, &shape);
        let inputs = [(matrix([m, k]), &x[..]), (matrix([k, n]), &weight[..])];
        check(&Op::Matmul(Map::identity(DType::F32)), inputs, matrix([m, n]), &expected);
    }
}

/// Convolves two images of `[channels, height, width]`, as bytes and, if it is depthwise or
/// pointwise, as floats.
fn convolution([channels, height, width]: [usize; 3], outputs: usize, conv: Conv) {
    let Conv { window: Window { size, stride, padding, dilation }, groups } = conv;
    let count = |dim: usize, len: usize| {
        (len + 2 * padding[dim] - (size[dim] - 1) * dilation[dim] - 1) / stride[dim] + 1
    };
    let channels_last = |shape: [usize; 4]| Layout::dense(&shape, [0, 2, 3, 1].into_iter());
    let image = channels_last([2, channels, height, width]);
    let filters = Layout::contiguous(&[outputs, channels / groups, size[0], size[1]]);
    let result = channels_last([2, outputs, count(0, height), count(1, width)]);
    let (x, weight) = (bytes(image.numel(), 3), bytes(filters.numel(), 4));

    let (inputs, taps) = (channels / groups, size[0] * size[1]);
    let sum = |at: usize| {
        let (output, pixel) = (at % outputs, at / outputs);
        let (line, column) = (pixel / result.shape[3], pixel % result.shape[3]);
        let (number, place) = (line / result.shape[2], [line % result.shape[2], column]);
        let mut total = 0;
        for tap in 0..taps {
            let within = [tap / size[1], tap % size[1]];
            let [y, x_at] = [0, 1].map(|dim| {
                (place[dim] * stride[dim] + within[dim] * dilation[dim]).wrapping_sub(padding[dim])
            });
            if y < height && x_at < width {
                let first = image.address(&[number, output / (outputs / groups) * inputs, y, x_at]);
                let product = |i| term(x[first + i], weight[(output * inputs + i) * taps + tap]);
                total += (0..inputs).map(product).sum::<i32>();
            }
        }
        total
    };
    let sums = Vec::from_iter((0..result.numel()).map(sum));
    let spec = |dtype, layout: &Layout| Spec { dtype, layout: layout.clone() };

    let op = Op::Named(Named::IntegerConv(conv, ZERO, Map::identity(DType::I32)));
    let operands = [(spec(DType::U8, &image), &x[..]), (spec(DType::U8, &filters), &weight[..])];
    let expected = Vec::from_iter(sums.iter().flat_map(|sum| sum.to_ne_bytes()));
    check(&op, operands, spec(DType::I32, &result), &expected);

    if groups == channels || taps == 1 {
        let x = floats(&mut x.iter().map(|&byte| term(byte, 1)));
        let weight = floats(&mut weight.iter().map(|&byte| term(ZERO + 1, byte)));
        let op = Op::Named(Named::Conv(conv, Map::identity(DType::F32)));
        let operands =
            [(spec(DType::F32, &image), &x[..]), (spec(DType::F32, &filters), &weight[..])];
        check(&op, operands, spec(DType::F32, &result), &floats(&mut sums.into_iter()));
    }
}

fn square(size: usize, stride: usize, dilation: usize, groups: usize) -> Conv {
    let padding = [size / 2 * dilation; 2];
    let window = Window { size: [size; 2], stride: [stride; 2], padding, dilation: [dilation; 2] };
    Conv { window, groups }
}

#[test]
fn large_integer_convolutions_are_exact() {
    convolution([3, 40, 37], 20, square(7, 2, 1, 1));
    convolution([24, 19, 20], 72, square(1, 1, 1, 1));
    convolution([48, 9, 10], 140, square(3, 1, 2, 2));
}

#[test]
fn large_depthwise_convolutions_are_exact() {
    convolution([16, 9, 130], 16, square(3, 1, 1, 16));
    convolution([72, 13, 61], 72, square(5, 2, 1, 72));
    convolution([300, 7, 7], 300, square(7, 1, 1, 300));
    convolution([70, 20, 33], 70, square(3, 2, 3, 70));
}
