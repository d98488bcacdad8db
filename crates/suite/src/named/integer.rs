//! Products of bytes, which must be exact over the whole range of both factors.

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Backend, DType, Layout, Named, Op};

use super::windows::{Sliding, channels_last, image};
use crate::array::Array;
use crate::bounds::Bounds;
use crate::case::family;
use crate::draw::{Draw, Values};
use crate::kernels::matmul::with_epilogue_on;
use crate::{Options, Report};

fn zero_point(draw: &mut Draw) -> u8 {
    let any = draw.bits() as u8;
    draw.pick(&[0, 128, 255, any])
}

fn centred(x: &Array, zero: u8) -> Vec<i64> {
    x.values().into_iter().map(|x| x.to_i64() - i64::from(zero)).collect()
}

fn signed(weight: &Array) -> Vec<i64> {
    weight.values().into_iter().map(|byte| i64::from(byte.to_i64() as i8)).collect()
}

/// Integer matrix products, from one row to several tiles, with the weight in either order.
pub fn integer_matmul(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let most = draw.pick(&[[200, 100, 200], [70, 1100, 70], [1, 600, 700], [6, 9000, 9]]);
        let [m, k, n] = most.map(|most| draw.scaled(20, most));
        let x = draw.array(DType::U8, &[m, k], Values::Wide);
        let weight = if draw.one_in(2) {
            draw.fill(DType::U8, Layout::contiguous(&[n, k]).permute(&[1, 0]), Values::Wide)
        } else {
            draw.array(DType::U8, &[k, n], Values::Wide)
        };
        let zero = zero_point(draw);
        let left = centred(&x, zero);
        let right = signed(&weight);
        let sum = |at: usize| (0..k).map(|i| left[at / n * k + i] * right[i * n + at % n]).sum();
        let sums = (0..m * n).map(sum).map(|sum: i64| Bounds::Exactly(sum.into())).collect();
        let op = |map| Op::Named(Named::IntegerMatmul(zero, map));
        let output = (draw.dense(&[m, n]), 1);
        with_epilogue_on(DType::I32, draw, op, vec![x, weight], sums, output)
    })
}

/// Strided, dilated, padded, grouped and depthwise integer convolutions.
pub fn integer_conv(backend: &'static dyn Backend, options: &Options) -> Report {
    const DEPTHWISE: usize = 19;
    family(backend, options, |draw| {
        let slide = Sliding::new(draw, false);
        let batch = draw.between(1, 3);
        let groups = draw.pick(&[1, 1, 1, 2, 3, DEPTHWISE]);
        let most = (1_000_000 / (batch * groups * slide.taps.len().max(1))).isqrt().min(100);
        let [from, to] = [0; 2].map(|_| if groups == DEPTHWISE { 1 } else { draw.scaled(9, most) });
        let shapes = [
            [[batch, groups * to], slide.output].concat(),
            [[groups * to, from], slide.window.size].concat(),
            [[batch, groups * from], slide.input].concat(),
        ];
        let [outputs, taps, inputs] = shapes.each_ref().map(|shape| shape[2] * shape[3]);
        let x = image(draw, DType::U8, &shapes[2], Values::Wide);
        let weight = image(draw, DType::U8, &shapes[1], Values::Wide);
        let zero = zero_point(draw);

        let left = centred(&x, zero);
        let right = signed(&weight);
        let mut sums = vec![0i64; shapes[0].iter().product()];
        Layout::contiguous(&[batch, groups * to, from]).for_each_index(|index| {
            let image = index[0];
            let filter = index[1];
            let channel = index[2];
            let sums = &mut sums[(image * groups * to + filter) * outputs..];
            let left = &left[((image * groups + filter / to) * from + channel) * inputs..];
            let right = &right[(filter * from + channel) * taps..];
            for &[output, tap, input] in &slide.taps {
                sums[output] += left[input] * right[tap];
            }
        });
        let sums = sums.into_iter().map(|sum| Bounds::Exactly(sum.into())).collect();
        let conv = Conv { window: slide.window, groups };
        let op = |map| Op::Named(Named::IntegerConv(conv, zero, map));
        let output = (channels_last(&shapes[0]), 1);
        with_epilogue_on(DType::I32, draw, op, vec![x, weight], sums, output)
    })
}
