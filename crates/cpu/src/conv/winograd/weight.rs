//! The gradient of the weight. Each point's gradient is a product over all tiles, of the image's
//! points by those of the output's gradient, and is transformed back to taps just once.

use core::ops::Range;

use rushlight_kernel::{Buffer, Launch, Result};

use super::points::{Points, PointsShape, TiledImage, Tiling};
use super::transform::{Grids, Transforms};
use super::{BLOCK_CHANNELS, TapPhase};
use crate::conv::backward_weight::{GRAD, IMAGE, WeightGradient};
use crate::conv::correlation::Channels;
use crate::matmul::{CallBuffers, Microkernels, Part, Prefetcher, ProductEpilogue, SplitK, Sum};
use crate::scratch::Scratch;
use crate::{Level, pool};

/// The tiles whose points exist at once. With 48, F(4×4) overflows a Zen 4's L2 cache, and 64
/// channels take a fifth longer.
const BATCH_TILES: usize = 32;
/// The fewest tiles that are worth a partial sum, each of which is transformed back to taps.
const SPLIT_TILES: usize = 6 * BATCH_TILES;
/// The input channels that are transformed back and stored at once: a cache line of them.
const STORED_CHANNELS: usize = 16;

pub(in crate::conv) struct WinogradGradient {
    kernels: &'static Microkernels<f32>,
    transforms: &'static Transforms,
    grad: TiledImage,
    image: TiledImage,
    channels: Channels,
    /// The number of partial sums that the tiles are shared between.
    splits: usize,
    epilogue: ProductEpilogue,
}

impl WinogradGradient {
    /// For the taps of one phase.
    pub fn new(
        level: Level,
        transforms: &'static Transforms,
        phase: TapPhase,
        gradient: &WeightGradient,
    ) -> Self {
        let windows = gradient.windows();
        let tiling = Tiling { side: transforms.tile, step: transforms.tile, origin: [0, 0] };
        let grad = TiledImage::new(gradient.grad(), tiling, windows, transforms.output_gradient);
        let Channels { inputs, outputs, .. } = gradient.channels;
        let blocks = inputs.div_ceil(BLOCK_CHANNELS) * outputs.div_ceil(BLOCK_CHANNELS);
        let most_splits = pool::partial_sums(blocks, grad.tiles.count() / SPLIT_TILES);
        Self {
            kernels: f32::kernels(level),
            transforms,
            grad,
            image: phase.tiled(gradient.image(), transforms, windows),
            channels: gradient.channels,
            splits: 1 << most_splits.ilog2(),
            epilogue: gradient.epilogue(level, 1, &|weight| phase.taps(weight)),
        }
    }

    /// The taps of one phase.
    fn taps(&self) -> usize {
        self.transforms.taps.pow(2)
    }
}

impl Launch for WinogradGradient {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers = CallBuffers { inputs, outputs };
        let channels = self.channels;
        let split_k =
            SplitK::new(self.splits, [1, self.taps() * channels.inputs, channels.outputs])?;
        let input_blocks = channels.inputs.div_ceil(BLOCK_CHANNELS);
        let output_blocks = channels.outputs.div_ceil(BLOCK_CHANNELS);
        let block = |number: usize, len: usize| {
            number * BLOCK_CHANNELS..len.min((number + 1) * BLOCK_CHANNELS)
        };
        pool::try_run(self.splits * output_blocks * input_blocks, |number| {
            let split = number / (input_blocks * output_blocks);
            let inputs = block(number % input_blocks, channels.inputs);
            let outputs = block(number / input_blocks % output_blocks, channels.outputs);
            let task = GradientTask::new(self, buffers, inputs, outputs)?;
            // SAFETY: the buffers match the specs, and each task writes its own part of them.
            unsafe { task.run(split, split_k.as_ref()) }
        })?;
        match split_k {
            // SAFETY: every task has written its partial sum.
            Some(split_k) => unsafe { split_k.reduce(self.kernels, &self.epilogue, buffers) },
            None => Ok(()),
        }
    }
}

/// Some input and output channels, and the scratch in which they are summed.
struct GradientTask<'a> {
    plan: &'a WinogradGradient,
    buffers: CallBuffers<'a>,
    inputs: Range<usize>,
    outputs: Range<usize>,
    /// One batch of tiles.
    image_points: Points,
    grad_points: Points,
    /// The sums so far, with a row for each input channel.
    sums: Points,
    /// Where pixels are packed before their transforms, and taps wait after theirs.
    packed: *mut f32,
    _scratch: Scratch,
}

impl<'a> GradientTask<'a> {
    fn new(
        plan: &'a WinogradGradient,
        buffers: CallBuffers<'a>,
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) -> Result<Self> {
        let side = plan.transforms.side();
        let input_pitch = plan.kernels.padded(inputs.len());
        let output_pitch = plan.kernels.padded(outputs.len());
        let sums_shape = PointsShape { side, rows: inputs.len(), pitch: output_pitch };
        let image_shape = PointsShape { side, rows: BATCH_TILES, pitch: input_pitch };
        let grad_shape = PointsShape { side, rows: BATCH_TILES, pitch: output_pitch };
        let image_len = plan.image.packed_len(BATCH_TILES, input_pitch);
        let grad_len = plan.grad.packed_len(BATCH_TILES, output_pitch);
        let taps_len = plan.taps() * STORED_CHANNELS * output_pitch;
        let (scratch, [sums, image_points, grad_points, packed]) = Scratch::parts([
            sums_shape.floats(),
            image_shape.floats(),
            grad_shape.floats(),
            image_len.max(grad_len).max(taps_len),
        ])?;
        Ok(Self {
            plan,
            buffers,
            inputs,
            outputs,
            image_points: image_shape.at(image_points),
            grad_points: grad_shape.at(grad_points),
            sums: sums_shape.at(sums),
            packed,
            _scratch: scratch,
        })
    }

    /// Sums over one split's tiles, into `split_k` if there is one, and otherwise into the output.
    ///
    /// # Safety
    /// The buffers are those that it was planned for, and nothing else uses this part of the sums.
    unsafe fn run(&self, split: usize, split_k: Option<&SplitK<f32>>) -> Result<()> {
        let WinogradGradient { kernels, image, grad, .. } = self.plan;
        let inputs = self.buffers.inputs;
        let mut epilogue = self.plan.epilogue.start(self.buffers);
        let tiles = pool::split(image.tiles.count(), self.plan.splits, split);
        let batches = tiles.len().div_ceil(BATCH_TILES);
        for number in 0..batches {
            let share = pool::split(tiles.len(), batches, number);
            let batch = tiles.start + share.start..tiles.start + share.end;
            let mut prefetcher = Prefetcher::new();
            if batch.end < tiles.end {
                let next = batch.end..tiles.end.min(batch.end + batch.len());
                grad.prefetch(inputs[GRAD], next.clone(), self.outputs.clone(), &mut prefetcher);
                image.prefetch(inputs[IMAGE], next, self.inputs.clone(), &mut prefetcher);
            } else if split_k.is_none() {
                epilogue.prefetch(&self.part(self.inputs.clone()), false, &mut prefetcher);
            }
            // SAFETY: the caller vouches for the buffers, which have these tiles.
            unsafe { self.add_batch(batch, number > 0, &mut prefetcher) };
        }

        let pitch = kernels.padded(self.outputs.len());
        for first in self.inputs.clone().step_by(STORED_CHANNELS) {
            let channels = first..self.inputs.end.min(first + STORED_CHANNELS);
            // SAFETY: all sums have been written.
            let taps = unsafe { self.transform_to_taps(channels.clone(), pitch) };
            let part = self.part(channels);
            match split_k {
                // SAFETY: the taps are those of the part, which is this task's.
                Some(split_k) => unsafe { split_k.write(kernels, split, &part, taps, pitch) },
                // SAFETY: as above.
                None => unsafe { epilogue.apply(kernels, &part, taps, pitch) }?,
            }
        }
        Ok(())
    }

    /// The rows and columns of the gradient for some of the task's input channels.
    fn part(&self, channels: Range<usize>) -> Part {
        let rows = self.plan.taps() * channels.start..self.plan.taps() * channels.end;
        Part { batch: 0, block: 0, rows, cols: self.outputs.clone() }
    }

    /// Sums over a batch of tiles, and keeps what was summed before if it `accumulates`.
    ///
    /// # Safety
    /// As [`Self::run`], and the operands have these tiles.
    unsafe fn add_batch(
        &self,
        batch: Range<usize>,
        accumulates: bool,
        prefetcher: &mut Prefetcher,
    ) {
        let WinogradGradient { kernels, transforms, image, grad, .. } = self.plan;
        let sides = [
            (image, self.buffers.inputs[IMAGE], &self.inputs, self.image_points),
            (grad, self.buffers.inputs[GRAD], &self.outputs, self.grad_points),
        ];
        for (side, buffer, channels, points) in sides {
            // SAFETY: the operand has these tiles and channels, and `new` sized the scratch for them.
            unsafe {
                side.transform(
                    kernels,
                    buffer,
                    batch.clone(),
                    channels.clone(),
                    self.packed,
                    points,
                )
            };
        }
        let size = [self.inputs.len(), self.outputs.len(), batch.len()];
        for point in 0..transforms.points() {
            let left = self.image_points.matrix(point).transposed();
            let right = self.grad_points.matrix(point).panels(kernels);
            // SAFETY: both sides have just been written, and the sums have a row for each input.
            unsafe {
                kernels.product(
                    left,
                    &right,
                    self.sums.matrix(point),
                    size,
                    accumulates,
                    prefetcher,
                )
            };
        }
    }

    /// Gives a row for each tap of each of some input channels, with the rows `pitch` apart.
    ///
    /// # Safety
    /// The sums are written, and these are at most [`STORED_CHANNELS`] of the task's channels.
    unsafe fn transform_to_taps(&self, channels: Range<usize>, pitch: usize) -> *mut f32 {
        let transforms = self.plan.transforms;
        let points = self.sums.grids(channels.start - self.inputs.start);
        let down = transforms.taps * pitch;
        let taps = Grids { start: self.packed, next: transforms.taps * down, down, across: pitch };
        // SAFETY: both sides have a grid of whole vectors for each channel.
        unsafe { (transforms.weight_gradient)(&points, &taps, channels.len(), self.outputs.len()) };
        self.packed
    }
}
