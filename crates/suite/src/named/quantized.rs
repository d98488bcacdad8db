//! The named ops on quantised blocks, against [`Quant::decode`].

use rushlight_kernel::{Backend, DType, Error, Layout, Named, Op, Quant, Spec};

use crate::array::Array;
use crate::bounds::{Bounds, epsilon, sum_error};
use crate::case::{Case, family};
use crate::draw::Draw;
use crate::kernels::matmul::with_epilogue;
use crate::{Options, Report};

/// The size of what a backend subtracts late, where a block's values need not show it. The integers
/// of q5_1 may be centred on 16, and if all are 0 then no value tells how large the scale is.
fn hidden_term(format: Quant, block: &[u8]) -> f32 {
    if format != Quant::Q5_1 {
        return 0.0;
    }
    // Only the fifth bits are set.
    let centres = [&block[..4], &[0xff; 4], &[0; 16]].concat();
    let mut values = [0.0; 32];
    format.decode(&centres, &mut values);
    values[0].abs()
}

/// Blocks for values of `shape`, perhaps some way into their buffer; those values; and the
/// [`hidden_term`] of each run of 32.
pub(super) fn blocks(
    draw: &mut Draw,
    format: Quant,
    shape: &[usize],
    tame: bool,
) -> (Array, Vec<f32>, Vec<f32>) {
    let len = format.block_len();
    let size = format.block_bytes();
    let skipped = draw.pick(&[0, 0, 1, 3]) * size;
    let mut bytes = vec![77; skipped];
    let mut values = Vec::new();
    let mut hidden = Vec::new();
    // Runs of one byte give the extreme integers, whose sums could overflow a narrow type.
    let common = draw.one_in(4).then(|| draw.pick(&[0x00, 0xff, 0x80, 0x7f]));
    while values.len() < shape.iter().product() {
        let mut block: Vec<u8> =
            (0..size.div_ceil(8)).flat_map(|_| draw.bits().to_le_bytes()).collect();
        block.truncate(size);
        // The scales of a block are at one of its ends.
        let integers = match format {
            Quant::Mxfp4 => 1..size,
            Quant::Q4_0 | Quant::Q5_0 | Quant::Q8_0 | Quant::Iq4Nl | Quant::Iq4Xs => 2..size,
            Quant::Q2K | Quant::Q3K | Quant::Q6K => 0..size - 4,
            _ => 4..size,
        };
        common.inspect(|&byte| block[integers].fill(byte));
        let mut decoded = vec![0.0; len];
        format.decode(&block, &mut decoded);
        let moderate = |x: &f32| *x == 0.0 || (1e-12..8.0).contains(&x.abs());
        if !tame || decoded.iter().all(moderate) {
            hidden.resize(hidden.len() + len / 32, hidden_term(format, &block));
            bytes.extend(block);
            values.extend(decoded);
        }
    }
    let mut layout = Layout::contiguous(
        &[&shape[..shape.len() - 1], &[shape[shape.len() - 1] / len, size]].concat(),
    );
    layout.offset = skipped;
    let stored = bytes.into_iter().map(|byte| i64::from(byte).into()).collect();
    (Array { spec: Spec { dtype: DType::U8, layout }, stored }, values, hidden)
}

fn format_of(draw: &Draw) -> Quant {
    Quant::ALL[draw.seed as usize % Quant::ALL.len()]
}

/// Every format, from any bytes.
pub fn dequantize(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let format = format_of(draw);
        let dtype = draw.dtype(DType::is_floating_point);
        let count = draw.scaled(9, draw.options.elements / 3 / format.block_len());
        let (blocks, values, _) = blocks(draw, format, &[count * format.block_len()], false);
        let output = Spec::contiguous(dtype, &[count, format.block_len()]);
        // Each product is exact, so a fused subtraction changes nothing.
        let expected = values.into_iter().map(|x| {
            if x.is_finite() || !options.relaxed_floats {
                Bounds::Exactly(f64::from(x).into())
            } else {
                Bounds::Anything
            }
        });
        let op = Op::Named(Named::Dequantize(format));
        Case::new(op, vec![blocks], vec![output], vec![expected.collect()])
    })
}

/// Rows of `k`, and whether rounding them to eight bits changes nothing.
fn input(draw: &mut Draw, [m, k]: [usize; 2]) -> (Array, bool) {
    let dtype = draw.dtype(DType::is_floating_point);
    let layout = draw.distinct_view(&[m, k]);
    let whole = !draw.one_in(3);
    let extreme = draw.one_in(4);
    let mut values = Vec::new();
    for _ in 0..m * k / 32 {
        let step = draw.pick(&[1.0, 1.0, -0.5, 0.125, -2.0, 0.0]) / 128.0;
        let peak = draw.between(0, 31);
        values.extend((0..32).map(|i| match draw.signed() * 127.0 {
            _ if i == peak || extreme => 127.0 * step,
            x => step * if whole { x.round() } else { x },
        }));
    }
    if draw.one_in(12) {
        values[draw.between(0, m * k - 1)] = f64::NAN;
    }
    (Array::new(dtype, layout, values.into_iter().map(Into::into)), whole)
}

/// What one row times one row of weights may give.
pub(super) fn dot(x: &[f64], weights: &[f32], hidden: &[f32], dtype: DType, whole: bool) -> Bounds {
    let mut sum = 0.0;
    let mut error = 0.0;
    let runs = x.len() / 32;
    for ((x, w), &hidden) in x.chunks(32).zip(weights.chunks(32)).zip(hidden) {
        let pairs = || x.iter().zip(w).map(|(&x, &w)| (x, f64::from(w)));
        let (most_x, most_w) =
            pairs().fold((0f64, 0f64), |(a, b), (x, w)| (a.max(x.abs()), b.max(w.abs())));
        let most_w = most_w.max(hidden.into());
        for (x, w) in pairs() {
            sum += x * w;
            // Zero points and minimums are subtracted late, so sums err by the size of the scale.
            error += x.abs() * most_w * epsilon(dtype.widened()) * (sum_error(32) + runs as f64);
            error += if dtype.size() == 2 {
                (x * w).abs() * epsilon(dtype) + x.abs() * 1e-7
            } else {
                0.0
            };
            error += if whole { 0.0 } else { w.abs() * most_x / 253.0 };
        }
    }
    Bounds::around(sum, error)
}

/// Products with every format, for few rows and many, by one weight or by a choice of them.
pub fn quantized_matmul(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let format = format_of(draw);
        let most = draw.pick(&[[3, 1200, 150], [60, 600, 70], [9, 5000, 5], [1, 256, 700]]);
        let m = draw.scaled(14, most[0]);
        let n = draw.scaled(40, most[2]);
        let k = draw.scaled(300, most[1]).next_multiple_of(format.block_len());
        let choices = draw.one_in(3).then(|| draw.between(1, 4));
        let shape: Vec<_> = choices.into_iter().chain([n, k]).collect();
        let ((x, whole), (blocks, weights, hidden)) =
            (input(draw, [m, k]), blocks(draw, format, &shape, true));
        let dtype = x.spec.dtype;
        let rows = x.floats();
        let mut index = draw.indices(&[m], choices.unwrap_or(1));
        let picks = index.values();
        let product = (0..m * n).map(|at| {
            let column = picks[at / n].to_i64() as usize * n + at % n;
            let hidden = &hidden[column * k / 32..];
            dot(&rows[at / n * k..][..k], &weights[column * k..][..k], hidden, dtype, whole)
        });
        let product = product.collect();
        let Some(size) = choices else {
            let op = |map| Op::Named(Named::QuantizedMatmul(format, map));
            let layout = draw.dense(&[m, n]);
            return with_epilogue(draw, op, vec![x, blocks], product, (layout, 1));
        };
        let mut expected = Ok(vec![product]);
        if draw.one_in(8) {
            let wrong = draw.pick(&[size as i64, -1, 1 << 32]);
            index.stored[index.spec.layout.offset] = wrong.into();
            expected = Err(Error::IndexOutOfRange { index: wrong, size });
        }
        let op = Op::Named(Named::IndexedQuantizedMatmul(format));
        let output = Spec::contiguous(dtype, &[m, n]);
        Case { expected, ..Case::new(op, vec![x, blocks, index], vec![output], Vec::new()) }
    })
}
