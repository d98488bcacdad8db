//! The gradient of the input is a correlation of the output's gradient with the weight reversed.
//! With a stride, pixels meet different taps according to their position modulo the stride, so
//! each such phase is a correlation of its own.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Call, Launch, Layout, Spec};

use super::correlation::{Correlation, IMAGE, WEIGHT, prepare_viewed};
use super::slide::Slide;
use super::{Sequence, grouped};
use crate::Level;

pub(crate) fn backward_input(level: Level, conv: &Conv, call: &Call) -> Box<dyn Launch> {
    let [down, across] = Slide::of_window(&conv.window);
    let shape = &call.outputs[0].layout.shape;
    let mut launches = Vec::new();
    for lines in PixelPhase::all(down, shape[2]) {
        for columns in PixelPhase::all(across, shape[3]) {
            launches.push(prepare_phase(level, conv.groups, [lines, columns], call));
        }
    }
    Box::new(Sequence(launches))
}

fn prepare_phase(
    level: Level,
    groups: usize,
    [lines, columns]: [PixelPhase; 2],
    call: &Call,
) -> Box<dyn Launch> {
    let Spec { dtype, layout } = &call.inputs[WEIGHT];
    let taps = columns.taps.of(&lines.taps.of(layout, 2), 3).flip(2).flip(3);
    // The weight's outputs are this correlation's inputs.
    let weight =
        Spec { dtype: *dtype, layout: grouped(&taps, 0, groups).permute(&[0, 2, 1, 3, 4]) };
    let slides = [lines.slide, columns.slide];

    let factors = [call.inputs[IMAGE].clone(), call.inputs[WEIGHT].clone()];
    let pixels = |layout: &Layout| Some(columns.pixels.of(&lines.pixels.of(layout, 2), 3));
    let launch = prepare_viewed(call, factors, &pixels, &|_, call| {
        Correlation { call, slides, weight: weight.clone() }.prepare(level)
    });
    launch.expect("any layout can be sliced")
}

/// Along one dimension, the input's pixels of one phase and the taps that meet them.
#[derive(Clone, Copy)]
struct PixelPhase {
    pixels: Slice,
    taps: Slice,
    /// How those taps, last first, slide over the output's gradient.
    slide: Slide,
}

impl PixelPhase {
    /// The phases of a dimension of `len` pixels.
    fn all(slide: Slide, len: usize) -> impl Iterator<Item = Self> {
        (0..slide.stride.min(len)).map(move |start| Self::new(slide, len, start))
    }

    fn new(slide: Slide, len: usize, start: usize) -> Self {
        let stride = slide.stride;
        // Window `i` has this tap on pixel `start` when `i * stride` is the distance.
        let distance = |tap: usize| start as isize - slide.at(0, tap);
        let meeting = (0..slide.size).filter(|&tap| distance(tap) % stride as isize == 0);
        let first = meeting.clone().next().unwrap_or(0);
        let last = meeting.clone().next_back().unwrap_or(0);
        let count = meeting.count();
        let step = if count > 1 { (last - first) / (count - 1) } else { stride };
        Self {
            pixels: Slice { start, len: (len - start).div_ceil(stride), step: stride },
            taps: Slice { start: first, len: count, step },
            slide: Slide {
                size: count,
                stride: 1,
                dilation: step * slide.dilation / stride,
                origin: distance(last) / stride as isize,
            },
        }
    }
}

#[derive(Clone, Copy)]
struct Slice {
    start: usize,
    len: usize,
    step: usize,
}

impl Slice {
    fn of(self, layout: &Layout, dim: usize) -> Layout {
        layout.slice(dim, self.start, self.len, self.step)
    }
}
