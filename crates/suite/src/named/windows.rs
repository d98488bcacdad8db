//! Convolution and max pooling, with their gradients.

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{Backend, DType, Layout, Named, Op, Scalar, Spec};

use super::float_dtype;
use crate::array::Array;
use crate::bounds::{Bounds, Total};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::kernels::matmul::with_epilogue;
use crate::{Options, Report};

/// A window over a plane, and where it lands.
pub(super) struct Sliding {
    pub window: Window,
    pub input: [usize; 2],
    pub output: [usize; 2],
    /// Each output position, position in the window and input position that meet, row-major.
    pub taps: Vec<[usize; 3]>,
}

impl Sliding {
    /// A pool's windows each touch the input, and the last may hang over the far edge.
    pub fn new(draw: &mut Draw, pool: bool) -> Self {
        let square = draw.pick(&[[1, 1, 0], [3, 1, 1], [3, 1, 1], [3, 2, 1], [2, 2, 0], [7, 2, 3]]);
        let common = draw.one_in(2);
        let [y, x] = [0; 2].map(|_| {
            let size = draw.between(1, 4);
            let stride = draw.between(1, 3);
            let padding = draw.between(0, if pool { size / 2 } else { 3 });
            let [size, stride, padding] = if common { square } else { [size, stride, padding] };
            let dilation = if common { 1 } else { draw.between(1, 2) };
            let span = (size - 1) * dilation + 1;
            let least = span.saturating_sub(2 * padding).max(dilation);
            let input = least + draw.scaled(9, 18) - 1;
            let mut output = (input + 2 * padding - span) / stride + 1;
            if pool && output * stride + dilation <= input + padding && draw.one_in(2) {
                output += usize::from(!(input + 2 * padding - span).is_multiple_of(stride));
            }
            [size, stride, padding, dilation, input, output]
        });
        let [size, stride, padding, dilation, input, output] =
            [0, 1, 2, 3, 4, 5].map(|i| [y[i], x[i]]);
        let place = |axis: usize, window: usize, k: usize| {
            let at = (window * stride[axis] + k * dilation[axis]).checked_sub(padding[axis]);
            at.filter(|&at| at < input[axis])
        };
        let mut taps = Vec::new();
        Layout::contiguous(&[output[0], output[1], size[0], size[1]]).for_each_index(|i| {
            if let (Some(y), Some(x)) = (place(0, i[0], i[2]), place(1, i[1], i[3])) {
                taps.push([i[0] * output[1] + i[1], i[2] * size[1] + i[3], y * input[1] + x]);
            }
        });
        Self { window: Window { size, stride, padding, dilation }, input, output, taps }
    }
}

pub(super) fn channels_last(shape: &[usize]) -> Layout {
    Layout::dense(shape, [0, 2, 3, 1].into_iter())
}

pub(super) fn image(draw: &mut Draw, dtype: DType, shape: &[usize], values: Values) -> Array {
    let layout = if draw.one_in(2) { channels_last(shape) } else { draw.distinct_view(shape) };
    draw.fill(dtype, layout, values)
}

fn image_output(draw: &mut Draw, dtype: DType, shape: &[usize]) -> Spec {
    Spec { dtype, layout: if draw.one_in(2) { channels_last(shape) } else { draw.dense(shape) } }
}

/// Strided, dilated, padded and grouped convolutions. The seed picks the forward or a gradient.
pub fn conv(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let dtype = float_dtype(draw);
        let slide = Sliding::new(draw, false);
        let n = draw.between(1, 3);
        let groups = draw.pick(&[1, 1, 1, 2, 3, 19]);
        let room = (3_000_000 / (n * groups * slide.taps.len().max(1))).isqrt().min(100);
        let [from, to] = [0; 2].map(|_| if groups == 19 { 1 } else { draw.scaled(9, room) });
        let conv = Conv { window: slide.window, groups };
        let planes = [slide.output, slide.window.size, slide.input];
        let leading = [[n, groups * to], [groups * to, from], [n, groups * from]];
        let shapes = [0, 1, 2].map(|i| [leading[i], planes[i]].concat());

        // Output, weight and input are the three sides of one sum: any two give the third.
        let [wanted, left, right] = [[0, 2, 1], [2, 0, 1], [1, 0, 2]][draw.seed as usize % 3];
        let inputs = [left, right].map(|side| image(draw, dtype, &shapes[side], Values::Moderate));
        let a = inputs[0].floats();
        let b = inputs[1].floats();
        let mut totals = vec![Total::default(); shapes[wanted].iter().product()];
        Layout::contiguous(&[n, groups * to, from]).for_each_index(|index| {
            let image = index[0];
            let o = index[1];
            let c = index[2];
            let first =
                [image * groups * to + o, o * from + c, (image * groups + o / to) * from + c];
            let first = [0, 1, 2].map(|side| first[side] * planes[side][0] * planes[side][1]);
            for tap in &slide.taps {
                let at = |side: usize| first[side] + tap[side];
                totals[at(wanted)].add(Bounds::Exactly((a[at(left)] * b[at(right)]).into()));
            }
        });
        let product = totals.into_iter().map(|total| total.bounds(dtype.widened())).collect();
        let named = match wanted {
            0 => Named::Conv,
            2 => Named::ConvBackwardInput,
            _ => {
                let op = Op::Named(Named::ConvBackwardWeight(conv));
                let output = image_output(draw, dtype, &shapes[1]);
                return Case::new(op, inputs.into(), vec![output], vec![product]);
            }
        };
        let output = (channels_last(&shapes[wanted]), 1);
        with_epilogue(draw, |map| Op::Named(named(conv, map)), inputs.into(), product, output)
    })
}

/// Max pooling with ties, NaN and infinities. Odd seeds give the backward.
pub fn max_pool(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let dtype = float_dtype(draw);
        let slide = Sliding::new(draw, true);
        let leading = [draw.between(1, 3), draw.scaled(9, 100)];
        let from = [leading, slide.input].concat();
        let to = [leading, slide.output].concat();
        let values = draw.pick(&[Values::Moderate, Values::Whole, Values::NonFinite(3)]);
        let input = image(draw, dtype, &from, values);
        let x = input.floats();
        let area = slide.input[0] * slide.input[1];

        // The position in the window and in the input of each window's winner.
        let mut winners = Vec::new();
        for plane in (0..x.len()).step_by(area) {
            winners.extend(slide.taps.chunk_by(|a, b| a[0] == b[0]).filter_map(|taps| {
                taps.iter().map(|tap| (tap[1], plane + tap[2])).reduce(|best, next| {
                    let old = x[best.1];
                    let new = x[next.1];
                    if new > old || new.is_nan() && !old.is_nan() { next } else { best }
                })
            }));
        }
        let output = image_output(draw, dtype, &to);
        let choices = winners.iter().map(|winner| Scalar::from(winner.0));
        let choice = Array::new(DType::U8, output.layout.clone(), choices.clone());
        if draw.seed % 2 == 0 {
            let most = winners.iter().map(|winner| Bounds::Exactly(x[winner.1].into())).collect();
            let expected = vec![most, choices.map(Bounds::Exactly).collect()];
            let op = Op::Named(Named::MaxPool(slide.window));
            return Case::new(op, vec![input], vec![output, choice.spec], expected);
        }

        let layout = if draw.one_in(2) { output.layout } else { draw.view(&to) };
        let grad = draw.fill(dtype, layout, Values::Moderate);
        let mut totals = vec![Total::default(); x.len()];
        let terms = winners.iter().zip(grad.values());
        terms.for_each(|(winner, term)| totals[winner.1].add(Bounds::Exactly(term)));
        let expected = totals.into_iter().map(|total| total.bounds(dtype.widened())).collect();
        let op = Named::MaxPoolBackward(slide.window);
        let output = image_output(draw, dtype, &from);
        Case::new(Op::Named(op), vec![grad, choice], vec![output], vec![expected])
    })
}
