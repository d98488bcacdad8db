//! Products large enough for the paths that small random cases miss: several blocks, partial sums,
//! Winograd's method and long sequences. Each is held to sums in f64, and to giving the same bits
//! on any number of threads.

use half::bf16;
use rushlight_cpu::{Level, backend_at, set_threads};
use rushlight_kernel::named::{Attention, Conv, Window};
use rushlight_kernel::program::{Builder, Opcode, Unary};
use rushlight_kernel::{Buffer, Call, DType, Layout, Map, Named, Op, Spec};

/// Numbers in a dense layout.
#[derive(Clone)]
struct Array {
    dtype: DType,
    layout: Layout,
    values: Vec<f64>,
}

impl Array {
    fn zeros(shape: &[usize], order: &[usize]) -> Self {
        let layout = Layout::dense(shape, order.iter().copied());
        Self { dtype: DType::F32, values: vec![0.0; layout.numel()], layout }
    }

    /// Values between -1 and 1.
    fn random(shape: &[usize], order: &[usize], mut state: u32) -> Self {
        let mut array = Self::zeros(shape, order);
        array.values.fill_with(|| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            f64::from(state >> 8) / f64::from(1 << 23) - 1.0
        });
        array
    }

    /// Rounded to `dtype`, which is f32 or bf16.
    fn stored_as(mut self, dtype: DType) -> Self {
        if dtype == DType::BF16 {
            self.values.iter_mut().for_each(|value| *value = bf16::from_f64(*value).to_f64());
        }
        Self { dtype, ..self }
    }

    fn bytes(&self) -> Vec<u8> {
        let values = self.values.iter();
        match self.dtype {
            DType::BF16 => values.flat_map(|&value| bf16::from_f64(value).to_ne_bytes()).collect(),
            _ => values.flat_map(|&value| (value as f32).to_ne_bytes()).collect(),
        }
    }

    fn at(&self, index: &[usize]) -> usize {
        self.layout.address(index)
    }

    fn spec(&self) -> Spec {
        Spec { dtype: self.dtype, layout: self.layout.clone() }
    }
}

fn run(level: Level, call: &Call, inputs: &[&Array]) -> Vec<Vec<f32>> {
    let backend = backend_at(level);
    let upload = |bytes: Vec<u8>| Buffer::from_bytes(backend, &bytes).unwrap();
    let inputs: Vec<_> = inputs.iter().map(|input| upload(input.bytes())).collect();
    // In any float, these are NaN.
    let garbage = |spec: &Spec| upload(vec![0xff; spec.bytes()]);
    let fresh: Vec<_> = call.outputs.iter().map(garbage).collect();
    let mut outputs: Vec<_> = fresh.iter().collect();
    call.in_place.iter().for_each(|&(input, output)| outputs[output] = &inputs[input]);
    // SAFETY: the call is of these arrays, and the buffers were made for them.
    unsafe { backend.prepare(call).unwrap().run(&Vec::from_iter(&inputs), &outputs) }.unwrap();
    let download = |buffer: &&Buffer| {
        let mut bytes = vec![0; buffer.bytes()];
        buffer.read(0, &mut bytes).unwrap();
        bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()
    };
    outputs.iter().map(download).collect()
}

/// Outputs are f32 even for bf16, whose products are summed in f32 and so are held as closely.
fn check(op: &Op, inputs: &[&Array], expected: &[&Array], in_place: &[(usize, usize)]) {
    check_within(3e-6, op, inputs, expected, in_place);
}

fn check_within(
    tolerance: f64,
    op: &Op,
    inputs: &[&Array],
    expected: &[&Array],
    in_place: &[(usize, usize)],
) {
    let [specs, outputs] =
        [inputs, expected].map(|arrays| Vec::from_iter(arrays.iter().map(|it| it.spec())));
    let call = Call { op, inputs: &specs, outputs: &outputs, in_place, constants: &[] };
    for level in Level::available() {
        let [alone, shared] = [1, 7].map(|threads| {
            set_threads(threads);
            run(level, &call, inputs)
        });
        for (found, expected) in alone.iter().zip(expected) {
            let scale = expected.values.iter().fold(0.0, |most, value| value.abs().max(most));
            for (&found, &expected) in found.iter().zip(&expected.values) {
                let close = (f64::from(found) - expected).abs() <= tolerance * scale;
                assert!(close, "{found} is not {expected} at {level} in {call:?}");
            }
        }
        assert!(alone == shared, "threads change the result at {level} of {call:?}");
    }
}

/// Adds a second input, and then applies `function`.
fn add_then(function: Unary) -> Map {
    let builder = Builder::default();
    let sum = builder.input(DType::F32) + builder.input(DType::F32);
    builder.finish([builder.apply(Opcode::Unary(function), &[sum])]).into()
}

#[test]
fn deep_products_finish_each_sum_once() {
    // Blocks that gather in the output; partial sums; dot products; one pass over a large matrix.
    let shapes = [[390, 470, 520], [50, 70, 5000], [3, 130, 9000], [2, 1030, 600]];
    // An odd depth leaves a term without a pair.
    let in_pairs = [[55, 70, 1101], [50, 67, 2300], [13, 130, 1040], [2, 1030, 601]];
    let cases = [(DType::F32, shapes), (DType::BF16, in_pairs)];
    let cases = cases.into_iter().flat_map(|(dtype, shapes)| shapes.map(|shape| (dtype, shape)));
    for (number, (dtype, [m, n, k])) in cases.enumerate() {
        let orders = [[[0, 1], [1, 0]], [[1, 0], [0, 1]]][number % 2];
        let orders = if m == 2 { [[0, 1]; 2] } else { orders };
        let a = Array::random(&[m, k], &orders[0], 1).stored_as(dtype);
        let b = Array::random(&[k, n], &orders[1], 2).stored_as(dtype);
        let residual = Array::random(&[m, n], &[0, 1], 3);
        let mut sums = residual.clone();
        let ([a_down, a_across], [b_down, b_across]) =
            [&a, &b].map(|it| [it.at(&[1, 0]), it.at(&[0, 1])]).into();
        for (at, sum) in sums.values.iter_mut().enumerate() {
            let (row, column) = (&a.values[at / n * a_down..], &b.values[at % n * b_across..]);
            let mut depth = 0;
            while depth < k {
                *sum += row[depth * a_across] * column[depth * b_down];
                depth += 1;
            }
        }
        for function in [Unary::Relu, Unary::Abs] {
            let mut expected = sums.clone();
            expected.values.iter_mut().for_each(|value| *value = function.on_float(*value));
            for in_place in [&[][..], &[(2, 0)]] {
                check(
                    &Op::Matmul(add_then(function)),
                    &[&a, &b, &residual],
                    &[&expected],
                    in_place,
                );
            }
        }
    }
}

#[test]
fn each_small_product_of_a_large_batch_is_its_own() {
    for (count, [m, n, k]) in [
        (1030, [4, 4, 4]),
        (1030, [3, 2, 4]),
        (300, [7, 9, 5]),
        (260, [5, 16, 17]),
        (40, [26, 25, 3]),
    ] {
        for order in [[0, 1, 2], [0, 2, 1]] {
            let a = Array::random(&[count, m, k], &order, 1);
            let b = Array::random(&[count, k, n], &order, 2);
            let mut expected = Array::zeros(&[count, m, n], &[0, 1, 2]);
            for (at, sum) in expected.values.iter_mut().enumerate() {
                let (batch, row, column) = (at / (m * n), at / n % m, at % n);
                let term = |depth| {
                    a.values[a.at(&[batch, row, depth])] * b.values[b.at(&[batch, depth, column])]
                };
                *sum = (0..k).map(term).sum();
            }
            check(&Op::Matmul(Map::identity(DType::F32)), &[&a, &b], &[&expected], &[]);
        }
    }
}

#[test]
fn a_few_rows_meet_every_column_of_a_linear_layer() {
    const DEPTH: usize = 133;
    for (rows, outputs) in (1..=16).zip([2, 5, 37, 6, 70].into_iter().cycle()) {
        let x = Array::random(&[rows, DEPTH], &[0, 1], 1);
        let weight = Array::random(&[DEPTH, outputs], &[1, 0], 2);
        let residual = Array::random(&[rows, outputs], &[0, 1], 3);
        let mut expected = residual.clone();
        for (at, sum) in expected.values.iter_mut().enumerate() {
            let term = |depth| {
                x.values[x.at(&[at / outputs, depth])]
                    * weight.values[weight.at(&[depth, at % outputs])]
            };
            *sum = Unary::Relu.on_float(*sum + (0..DEPTH).map(term).sum::<f64>());
        }
        check(&Op::Matmul(add_then(Unary::Relu)), &[&x, &weight, &residual], &[&expected], &[]);
    }
}

/// Images, groups, a group's input and output channels, height, width, window, stride, padding.
type ConvSizes = [usize; 9];

const CHANNELS_LAST: &[usize] = &[0, 2, 3, 1];
const CHANNELS_FIRST: &[usize] = &[0, 1, 2, 3];

/// Holds a convolution of inputs in this `order` of strides, and both its gradients, to direct sums.
fn check_convolution(dtype: DType, order: &[usize], sizes: ConvSizes) {
    let [n, groups, c, outputs, h, w, size, stride, padding] = sizes;
    let [oh, ow] = [h, w].map(|len| (len + 2 * padding - size) / stride + 1);
    let o = groups * outputs;
    let x = Array::random(&[n, groups * c, h, w], order, 1).stored_as(dtype);
    let weight = Array::random(&[o, c, size, size], CHANNELS_FIRST, 2).stored_as(dtype);
    let grad = Array::random(&[n, o, oh, ow], order, 3).stored_as(dtype);
    let [mut y, mut dx] = [&grad, &x].map(|array| Array::zeros(&array.layout.shape, CHANNELS_LAST));
    let mut dw = Array::zeros(&weight.layout.shape, CHANNELS_FIRST);
    Layout::contiguous(&[n, o, oh, ow, size, size]).for_each_index(|i| {
        let [row, col] = [2, 3].map(|dim| (i[dim] * stride + i[dim + 2]).wrapping_sub(padding));
        if row >= h || col >= w {
            return;
        }
        let pixel = [i[0], i[1] / outputs * c, row, col];
        let [first_x, first_dx] = [&x, &dx].map(|array| array.at(&pixel));
        let first_tap = weight.at(&[i[1], 0, i[4], i[5]]);
        let out = y.at(&i[..4]);
        let slope = grad.values[grad.at(&i[..4])];
        for channel in 0..c {
            let value = x.values[first_x + channel * x.layout.strides[1] as usize];
            let tap = first_tap + channel * size * size;
            y.values[out] += value * weight.values[tap];
            dx.values[first_dx + channel] += slope * weight.values[tap];
            dw.values[tap] += slope * value;
        }
    });
    let window =
        Window { size: [size; 2], stride: [stride; 2], padding: [padding; 2], dilation: [1; 2] };
    let conv = Conv { window, groups };
    let backward_input = Named::ConvBackwardInput(conv, Map::identity(DType::F32));
    check(&Op::Named(backward_input), &[&grad, &weight], &[&dx], &[]);
    check(&Op::Named(Named::ConvBackwardWeight(conv)), &[&grad, &x], &[&dw], &[]);

    let residual = Array::random(&y.layout.shape, CHANNELS_LAST, 3);
    for function in [Unary::Relu, Unary::Abs] {
        let pairs = y.values.iter().zip(&residual.values);
        let values = pairs.map(|(y, residual)| function.on_float(y + residual)).collect();
        let forward = Op::Named(Named::Conv(conv, add_then(function)));
        check(&forward, &[&x, &weight, &residual], &[&Array { values, ..y.clone() }], &[(2, 0)]);
    }
}

#[test]
fn wide_convolutions_and_their_gradients_match_direct_sums() {
    let cases = [
        (DType::F32, [2, 1, 70, 67, 7, 9, 3, 1, 1]),
        (DType::F32, [3, 1, 17, 34, 25, 23, 3, 1, 2]),
        (DType::F32, [1, 1, 24, 24, 4, 131, 3, 1, 0]),
        (DType::F32, [2, 1, 130, 70, 9, 8, 3, 2, 1]),
        (DType::F32, [1, 1, 3, 5, 3, 1400, 3, 1, 1]),
        (DType::F32, [2, 1, 66, 65, 11, 12, 3, 1, 1]),
        (DType::F32, [2, 1, 67, 40, 24, 23, 4, 2, 1]),
        (DType::F32, [2, 1, 40, 70, 9, 10, 1, 1, 0]),
        (DType::BF16, [3, 1, 131, 35, 7, 6, 3, 2, 1]),
        (DType::BF16, [2, 2, 3, 17, 12, 40, 7, 2, 3]),
        (DType::BF16, [2, 1, 33, 48, 12, 15, 3, 1, 1]),
    ];
    for (dtype, sizes) in cases {
        check_convolution(dtype, CHANNELS_LAST, sizes);
    }
}

#[test]
fn convolutions_of_narrow_groups_match_direct_sums() {
    let cases = [
        [2, 19, 4, 4, 9, 10, 3, 1, 1],
        [1, 9, 8, 8, 9, 7, 3, 2, 1],
        [3, 11, 2, 2, 20, 23, 5, 1, 2],
        [2, 40, 1, 1, 33, 61, 3, 1, 1],
        [1, 300, 1, 1, 15, 14, 5, 2, 2],
        [1, 3, 1, 1, 9, 200, 7, 1, 5],
        [2, 20, 1, 1, 13, 30, 4, 3, 1],
    ];
    for sizes in cases {
        check_convolution(DType::F32, CHANNELS_LAST, sizes);
        check_convolution(DType::F32, CHANNELS_FIRST, sizes);
        check_convolution(DType::BF16, CHANNELS_LAST, sizes);
    }
}

#[test]
fn convolutions_of_colour_planes_match_direct_sums() {
    check_convolution(DType::F32, CHANNELS_FIRST, [2, 1, 3, 16, 37, 130, 3, 2, 1]);
    check_convolution(DType::F32, CHANNELS_FIRST, [2, 1, 4, 70, 20, 17, 7, 2, 3]);
}

#[test]
fn attention_spans_blocks_of_keys() {
    // Query heads on one key head, queries, keys, and the keys that a mask leaves.
    let cases = [
        (DType::F32, (1, 530, 530, 530, true)),
        (DType::F32, (2, 70, 600, 300, false)),
        (DType::F32, (3, 1, 700, 600, false)),
        (DType::BF16, (1, 301, 301, 301, true)),
        (DType::BF16, (3, 19, 600, 299, false)),
    ];
    for (dtype, (heads, l, s, unmasked, causal)) in cases {
        let (size, scale, order) = (12, 2.0, [0, 1, 2, 3]);
        let random = |shape: &[usize], seed| Array::random(shape, &order, seed).stored_as(dtype);
        let [q, grad] = [1, 2].map(|seed| random(&[1, heads, l, size], seed));
        let [k, v] = [3, 4].map(|seed| random(&[1, 1, s, size], seed));
        let mut mask = Array::random(&[1, heads, l, s], &order, 5);
        mask.values.chunks_mut(s).for_each(|row| row[unmasked..].fill(f64::NEG_INFINITY));
        let [mut out, mut dq, mut dk, mut dv] =
            [&q, &q, &k, &v].map(|it| Array::zeros(&it.layout.shape, &order));
        let mut logsumexp = Array::zeros(&[1, heads, l], &order[..3]);

        let dot = |a: &Array, i: usize, b: &Array, j: usize| -> f64 {
            (0..size).map(|at| a.values[i * size + at] * b.values[j * size + at]).sum()
        };
        let add = |to: &mut Array, i: usize, factor: f64, from: &Array, j: usize| {
            (0..size).for_each(|at| to.values[i * size + at] += factor * from.values[j * size + at])
        };
        for i in 0..heads * l {
            let keys = 0..if causal { i % l + 1 } else { s };
            let weights: Vec<_> =
                keys.map(|j| (scale * dot(&q, i, &k, j) + mask.values[i * s + j]).exp()).collect();
            let total: f64 = weights.iter().sum();
            logsumexp.values[i] = total.ln();
            weights
                .iter()
                .enumerate()
                .for_each(|(j, weight)| add(&mut out, i, weight / total, &v, j));
            let mean = dot(&grad, i, &out, i);
            for (j, weight) in weights.iter().enumerate() {
                let slope = scale * weight / total * (dot(&grad, i, &v, j) - mean);
                add(&mut dq, i, slope, &k, j);
                add(&mut dk, j, slope, &q, i);
                add(&mut dv, j, weight / total, &grad, i);
            }
        }
        let (options, inputs) = (
            Attention { scale, causal, bias: true, ..Attention::default() },
            [&grad, &out, &logsumexp, &q, &k, &v, &mask],
        );
        // The weights and their gradients are rounded to the operands' dtype.
        let tolerance = if dtype == DType::BF16 { bf16::EPSILON.to_f64() } else { 3e-6 };
        check_within(
            tolerance,
            &Op::Named(Named::Attention(options)),
            &inputs[3..],
            &[&out, &logsumexp],
            &[],
        );
        check_within(
            tolerance,
            &Op::Named(Named::AttentionBackward(options)),
            &inputs,
            &[&dq, &dk, &dv],
            &[],
        );
    }
}
