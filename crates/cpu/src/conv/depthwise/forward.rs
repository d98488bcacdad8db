//! A depthwise correlation. The sums of a few tiles at a time pass through the L1 cache to the
//! epilogue.

use alloc::vec::Vec;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Buffer, Call, DType, Launch, Result, Spec};

use super::filter::DepthwiseFilter;
use super::kernels::DepthwiseKernels;
use super::line::TILE;
use super::lookahead::Lookahead;
use super::source::SourceImages;
use super::strips::{Strip, Strips, TASK_WORK};
use crate::conv::correlation::{Correlation, IMAGE, WEIGHT};
use crate::conv::filter::PackedForm;
use crate::map::Epilogue;
use crate::matmul::{PackedMemory, ScratchMatrix};
use crate::scratch::Scratch;
use crate::simd::{Vector, vectorized, with_vector};
use crate::{Level, pool};

/// The most products of two bytes whose sum an f32 always holds exactly: 2²⁴ / (255 · 128).
const EXACT_TERMS: usize = 514;
/// The sums that the epilogue takes at once: 14 KiB, under half of an L1 cache. On Zen 4, half as
/// many make EfficientNet-B0's depthwise layers about 4% slower.
const EPILOGUE_SUMS: usize = 512 * TILE;

pub(crate) struct Depthwise {
    kernels: DepthwiseKernels,
    source: SourceImages,
    filter: DepthwiseFilter,
    /// Set if the weight is frozen.
    prepacking_key: Option<Vec<isize>>,
    strips: Strips,
    is_large: bool,
    /// Set if the operands are bytes, whose epilogue takes i32.
    to_integers: Option<unsafe fn(*mut f32, usize)>,
    epilogue: Epilogue,
    /// The first of the outputs.
    output: Spec,
}

impl Depthwise {
    /// `None` unless the correlation's groups [suit](super::suits) this method.
    pub(in crate::conv) fn of_floats(level: Level, correlation: &Correlation) -> Option<Self> {
        if !super::suits(level, correlation.channels(), correlation.slides) {
            return None;
        }
        let source = SourceImages::of_floats(level, correlation.image(), correlation.slides);
        let is_frozen = correlation.call.constants.contains(&WEIGHT);
        Some(Self::new(level, correlation, source, DType::F32, is_frozen))
    }

    /// The same for an integer convolution, whose input has adjacent channels.
    pub fn of_bytes(
        level: Level,
        conv: &Conv,
        zero: u8,
        call: &Call,
        is_frozen: bool,
    ) -> Option<Self> {
        let correlation = Correlation::of_conv(conv, call);
        let channels = correlation.channels();
        let terms = conv.window.size[0] * conv.window.size[1] * channels.inputs;
        if !super::suits(level, channels, correlation.slides) || terms > EXACT_TERMS {
            return None;
        }
        let source = SourceImages::of_bytes(level, correlation.image(), correlation.slides, zero);
        Some(Self::new(level, &correlation, source, DType::I32, is_frozen))
    }

    fn new(
        level: Level,
        correlation: &Correlation,
        source: SourceImages,
        sums: DType,
        is_frozen: bool,
    ) -> Self {
        let output = &correlation.call.outputs[0];
        let filter = DepthwiseFilter::new(level, &correlation.weight);
        let epilogue = Epilogue::on_sums(level, correlation.call, &[0, 2, 3, 1], sums);
        let worthwhile =
            output.layout.numel().saturating_mul(filter.rows() + epilogue.cost()) / TASK_WORK;
        // Threads get lines of their own, as they do in the products before and after.
        let wanted = worthwhile.clamp(1, pool::threads());
        Self {
            kernels: DepthwiseKernels::new(
                level,
                correlation.slides,
                correlation.channels().inputs,
            ),
            strips: Strips::new(&source, &output.layout.shape, source.is_packed(), wanted),
            source,
            filter,
            prepacking_key: is_frozen.then(|| PackedForm::TapRows.key(&correlation.weight)),
            is_large: worthwhile > 1,
            to_integers: (sums == DType::I32)
                .then(|| with_vector!(level, V => to_integers::<V> as _)),
            epilogue,
            output: output.clone(),
        }
    }

    /// The strip's channels of the first output, from one pixel on.
    fn lookahead(&self, buffer: &Buffer, strip: &Strip, line: usize, column: usize) -> Lookahead {
        let Spec { dtype, layout } = &self.output;
        if layout.strides[1] != 1 {
            return Lookahead::NOTHING;
        }
        let size = dtype.size();
        let first = layout.address(&[strip.image, strip.channels.start, line, column]);
        Lookahead {
            start: buffer.handle() + first * size,
            lines: 1,
            line_step: 0,
            pixel_step: layout.strides[3] * size as isize,
            channel_step: size,
        }
    }

    /// # Safety
    /// The buffers are the call's, `taps` is its packed weight, and the strip is this thread's.
    unsafe fn convolve(
        &self,
        strip: &Strip,
        taps: ScratchMatrix<f32>,
        inputs: &[&Buffer],
        outputs: &[&Buffer],
    ) -> Result<()> {
        // SAFETY: the caller vouches for the buffer.
        let pixels = unsafe { self.source.under(inputs[IMAGE], strip) }?;
        let taps = ScratchMatrix { start: taps.start.wrapping_add(strip.channels.start), ..taps };
        let pitch = strip.channels.len().next_multiple_of(self.kernels.lanes);
        let most_windows = (EPILOGUE_SUMS / pitch / TILE).max(1) * TILE;
        let scratch = Scratch::new::<f32>(most_windows * pitch)?;
        let sums = ScratchMatrix { start: scratch.pointer(), pitch };
        let mut epilogue = self.epilogue.start(inputs, outputs)?;

        for line in strip.lines.clone() {
            let before = (strip.image * self.strips.lines.len + line) * self.strips.columns.len;
            for first in strip.columns.clone().step_by(most_windows) {
                let columns = first..strip.columns.end.min(first + most_windows);
                let mut windows = pixels.windows(line, columns.clone());
                windows.results = self.lookahead(outputs[0], strip, line, first);
                // SAFETY: the windows are the strip's, and the sums have whole tiles of them.
                unsafe { self.kernels.convolve(&windows, taps, sums) };
                if let Some(to_integers) = self.to_integers {
                    // SAFETY: these sums of bytes have just been written.
                    unsafe { to_integers(sums.start, columns.len() * pitch) };
                }
                let rows = before + columns.start..before + columns.end;
                // SAFETY: this part of the outputs is the strip's.
                unsafe { epilogue.apply(sums.start, pitch, rows, strip.channels.clone()) }?;
            }
        }
        Ok(())
    }
}

impl Launch for Depthwise {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let weight = inputs[WEIGHT];
        let prepack = || {
            let memory = PackedMemory::allocate(self.filter.floats() * size_of::<f32>())?;
            // SAFETY: the caller vouches for the weight, and the memory is large enough.
            unsafe { self.filter.pack(weight, memory.start()) };
            Some(memory)
        };
        let prepacked =
            self.prepacking_key.as_ref().and_then(|key| weight.derived_at_once(key, prepack));
        let scratch;
        let taps = if let Some(memory) = &prepacked {
            memory.start::<f32>() as usize
        } else {
            scratch = Scratch::new::<f32>(self.filter.floats())?;
            // SAFETY: as above.
            unsafe { self.filter.pack(weight, scratch.pointer()) };
            scratch.pointer::<f32>() as usize
        };
        let ranges = self.strips.channels.count();
        pool::try_run_if(self.is_large, self.strips.places() * ranges, |number| {
            let strip = self.strips.strip(number / ranges, number % ranges);
            let taps = ScratchMatrix { start: taps as *mut f32, pitch: self.filter.pitch() };
            // SAFETY: the caller vouches for the buffers, and the pool runs each task once.
            unsafe { self.convolve(&strip, taps, inputs, outputs) }
        })
    }
}

/// Replaces each sum by the same number as an i32.
///
/// # Safety
/// There are this many, and they are sums of bytes: whole, and far inside the range of an i32.
unsafe fn to_integers<V: Vector>(sums: *mut f32, len: usize) {
    vectorized!(V, {
        for at in 0..len {
            // SAFETY: the caller makes the same promise.
            unsafe { *sums.cast::<i32>().add(at) = (*sums.add(at)).to_int_unchecked() };
        }
    })
}
