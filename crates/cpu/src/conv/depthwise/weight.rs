//! The gradient of a depthwise weight. A task adds up some channels over a share of the strips.

use rushlight_kernel::{Buffer, Launch, Layout, Result};

use super::kernels::DepthwiseKernels;
use super::source::SourceImages;
use super::strips::{Strip, Strips, TASK_WORK};
use crate::conv::backward_weight::{GRAD, IMAGE, WeightGradient};
use crate::conv::slide::Slide;
use crate::matmul::{CallBuffers, Microkernels, Part, ProductEpilogue, ScratchMatrix, SplitK, Sum};
use crate::scratch::Scratch;
use crate::{Level, pool};

/// The fewest windows that are worth a partial sum, which must be cleared, rearranged and added up.
const SPLIT_WINDOWS: usize = 256;

pub(in crate::conv) struct DepthwiseGradient {
    kernels: DepthwiseKernels,
    microkernels: &'static Microkernels<f32>,
    image: SourceImages,
    grad: SourceImages,
    taps: usize,
    group_channels: usize,
    strips: Strips,
    /// The number of partial sums that the strips are shared between.
    splits: usize,
    is_large: bool,
    epilogue: ProductEpilogue,
}

impl DepthwiseGradient {
    /// `None` unless the convolution's groups [suit](super::suits) this method.
    pub fn new(level: Level, gradient: &WeightGradient) -> Option<Self> {
        if !super::suits(level, gradient.channels, gradient.slides) {
            return None;
        }
        let [down, across] = gradient.slides;
        let taps = down.size * across.size;
        let group_channels = gradient.channels.inputs;
        let image = SourceImages::of_floats(level, gradient.image(), gradient.slides);
        let grad = SourceImages::of_floats(level, gradient.grad(), [Slide::POINTWISE; 2]);

        // The strips set the order of each sum, and so must depend on the shapes alone.
        let layout = &gradient.grad().layout;
        let worthwhile = layout.numel().saturating_mul(taps * group_channels) / TASK_WORK;
        let windows = layout.numel() / layout.shape[1];
        let most_splits = pool::partial_sums(1, worthwhile.min(windows / SPLIT_WINDOWS));
        let is_packed = image.is_packed() || grad.is_packed();
        let strips = Strips::new(&image, &layout.shape, is_packed, most_splits);
        let splits = pool::partial_sums(strips.channels.count(), most_splits.min(strips.places()));
        Some(Self {
            kernels: DepthwiseKernels::new(level, gradient.slides, group_channels),
            microkernels: f32::kernels(level),
            image,
            grad,
            taps,
            group_channels,
            strips,
            splits: 1 << splits.ilog2(),
            is_large: worthwhile > 1,
            epilogue: gradient.epilogue(level, 1, &Layout::clone),
        })
    }

    /// The taps in all passes.
    fn rows(&self) -> usize {
        self.group_channels * self.taps
    }

    /// Sums range number `channels` over one split's strips: into `split_k` if there is one, and
    /// otherwise into the output.
    ///
    /// # Safety
    /// The buffers are those that it was planned for, and nothing else uses this part of the sums.
    unsafe fn sum(
        &self,
        buffers: CallBuffers,
        channels: usize,
        split: usize,
        split_k: Option<&SplitK<f32>>,
    ) -> Result<()> {
        let cols = self.strips.strip(0, channels).channels;
        let pitch = cols.len().next_multiple_of(self.kernels.lanes);
        let (_scratch, [start, regrouped]) = Scratch::parts::<f32, 2>([self.rows() * pitch; 2])?;
        let mut sums = ScratchMatrix { start, pitch };
        // SAFETY: the scratch has this many floats.
        unsafe { start.write_bytes(0, self.rows() * pitch) };
        for place in pool::split(self.strips.places(), self.splits, split) {
            // SAFETY: the caller vouches for the buffers, and the sums have the strip's channels.
            unsafe { self.add_strip(buffers.inputs, &self.strips.strip(place, channels), sums) }?;
        }

        if self.group_channels > 1 {
            let by_pass = core::mem::replace(&mut sums, ScratchMatrix { start: regrouped, pitch });
            // SAFETY: both have all the rows, and these columns.
            unsafe { self.regroup(by_pass, sums, cols.len()) };
        }
        let part = Part { batch: 0, block: 0, rows: 0..self.rows(), cols };
        // SAFETY: the sums are those of the part, which is this task's.
        unsafe {
            match split_k {
                Some(split_k) => split_k.write(self.microkernels, split, &part, sums.start, pitch),
                None => self.epilogue.start(buffers).apply(
                    self.microkernels,
                    &part,
                    sums.start,
                    pitch,
                )?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// The inputs are those that it was planned for, and `sums` has a row of the strip's channels
    /// for each pass and tap.
    unsafe fn add_strip(
        &self,
        inputs: &[&Buffer],
        strip: &Strip,
        sums: ScratchMatrix<f32>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the buffer.
        let pixels = unsafe { self.image.under(inputs[IMAGE], strip) }?;
        // SAFETY: as above.
        let grads = unsafe { self.grad.under(inputs[GRAD], strip) }?;
        for line in strip.lines.clone() {
            let mut windows = pixels.windows(line, strip.columns.clone());
            windows.results = grads.lookahead(line + 1, strip.columns.start);
            // SAFETY: each of the strip's windows has a gradient.
            unsafe { self.kernels.add_gradient(&windows, grads.line(line), sums) };
        }
        Ok(())
    }

    /// Goes from passes and taps by input channels, to a group's inputs and taps by output channels.
    ///
    /// # Safety
    /// Both matrices have [`Self::rows`], of this many channels.
    unsafe fn regroup(&self, from: ScratchMatrix<f32>, to: ScratchMatrix<f32>, channels: usize) {
        for row in 0..self.rows() {
            let pass = row / self.taps;
            for input in 0..self.group_channels {
                let inputs = from.row(row).wrapping_add(input);
                let outputs =
                    to.row(input * self.taps + row % self.taps).wrapping_add(input ^ pass);
                for group_start in (0..channels).step_by(self.group_channels) {
                    // SAFETY: both are channels of one of the caller's groups.
                    unsafe { *outputs.add(group_start) = *inputs.add(group_start) };
                }
            }
        }
    }
}

impl Launch for DepthwiseGradient {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers = CallBuffers { inputs, outputs };
        let split_k = SplitK::new(self.splits, [1, self.rows(), self.strips.channels.len])?;
        let ranges = self.strips.channels.count();
        pool::try_run_if(self.is_large, self.splits * ranges, |number| {
            // SAFETY: the buffers match the specs, and each task writes its own part of the sums.
            unsafe { self.sum(buffers, number % ranges, number / ranges, split_k.as_ref()) }
        })?;
        match split_k {
            // SAFETY: every task has written its partial sum.
            Some(split_k) => unsafe { split_k.reduce(self.microkernels, &self.epilogue, buffers) },
            None => Ok(()),
        }
    }
}
