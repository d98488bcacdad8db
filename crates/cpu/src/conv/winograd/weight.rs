//! The gradient of the weight. Each point's gradient is a product over all tiles, of the image's
//! points by those of the output's gradient, and is transformed back to taps just once.

use core::ops::Range;

use rushlight_kernel::{Buffer, Call, Launch, Result};

use super::transform::{Grids, Transforms};
use super::{CHANNELS, Phase, Points, tiled, transform_tiles};
use crate::conv::image::Image;
use crate::matmul::{CallBuffers, Microkernels, Part, Prefetcher, ProductEpilogue, SplitK, Sum};
use crate::scratch::Scratch;
use crate::simd::MAX_LANES;
use crate::{Level, pool};

/// The tiles whose points exist at once. With 48, F(4×4) overflows a Zen 4's L2 cache, and 64
/// channels take a fifth longer.
const BAND: usize = 32;
/// The fewest tiles that are worth a partial sum.
const SPLIT_TILES: usize = 6 * BAND;
/// The input channels that are finished at once.
const BATCH: usize = 16;

pub(in crate::conv) struct WinogradGradient {
    kernels: &'static Microkernels<f32>,
    transforms: &'static Transforms,
    grad: Image,
    image: Image,
    /// The input and output channels.
    channels: [usize; 2],
    /// The number of partial sums that the tiles are shared between.
    splits: usize,
    finish: ProductEpilogue,
}

impl WinogradGradient {
    /// `finish` takes rows of input channels by the phase's taps, and columns of output channels.
    pub fn new(
        level: Level,
        transforms: &'static Transforms,
        phase: Phase,
        call: &Call,
        finish: ProductEpilogue,
    ) -> Self {
        let (windows, weight) = (&call.inputs[0].layout.shape[2..], &call.outputs[0].layout.shape);
        let grad = tiled(&call.inputs[0], [transforms.tile; 2], [0, 0], windows);
        let image = phase.tiles(&call.inputs[1], transforms, windows);
        let blocks = weight[0].div_ceil(CHANNELS) * weight[1].div_ceil(CHANNELS);
        let splits = 1 << pool::partial_sums(blocks, image.count() / SPLIT_TILES).ilog2();
        let kernels = f32::kernels(level);
        Self { kernels, transforms, grad, image, channels: [weight[1], weight[0]], splits, finish }
    }

    /// Sums some input and output channels over one split's tiles.
    unsafe fn task(
        &self,
        operands: CallBuffers,
        split: usize,
        [channels, cols]: [Range<usize>; 2],
        partials: Option<&SplitK<f32>>,
    ) -> Result<()> {
        let (inputs, tiles) =
            (operands.inputs, pool::split(self.image.count(), self.splits, split));
        let (taps, side) = (self.transforms.taps.pow(2), self.transforms.side());
        let taps_of = |channels: Range<usize>| Part {
            batch: 0,
            block: 0,
            rows: taps * channels.start..taps * channels.end,
            cols: cols.clone(),
        };
        let mut finishing = self.finish.start(operands);
        let (kernels, transforms) = (self.kernels, self.transforms);
        let [depth, pitch] = [&channels, &cols].map(|range| kernels.padded(range.len()));
        let staged = self.image.room(BAND, depth).max(self.grad.room(BAND, pitch)) + MAX_LANES;
        let (_scratch, [sums, lefts, rights, staging]) = Scratch::parts::<f32, 4>([
            Points::len(side, channels.len(), pitch),
            Points::len(side, BAND, depth),
            Points::len(side, BAND, pitch),
            staged.max(taps * BATCH * pitch),
        ])?;
        let sums = Points::new(sums, side, channels.len(), pitch);
        let (lefts, rights) =
            (Points::new(lefts, side, BAND, depth), Points::new(rights, side, BAND, pitch));
        let bands = tiles.len().div_ceil(BAND);

        // SAFETY: the tiles and channels are in the operands, and have the room taken above.
        unsafe {
            for number in 0..bands {
                let band = pool::split(tiles.len(), bands, number);
                let band = tiles.start + band.start..tiles.start + band.end;
                let (image, grad) = ((&self.image, inputs[1]), (&self.grad, inputs[0]));
                transform_tiles(
                    kernels,
                    image,
                    [band.clone(), channels.clone()],
                    transforms.image,
                    (staging, lefts),
                );
                transform_tiles(
                    kernels,
                    grad,
                    [band.clone(), cols.clone()],
                    transforms.output_gradient,
                    (staging, rights),
                );
                let ahead = &mut Prefetcher::new();
                if band.end < tiles.end {
                    let next = band.end..tiles.end.min(band.end + band.len());
                    self.grad.staged(next.clone(), cols.len()).expect(inputs[0], cols.start, ahead);
                    self.image.staged(next, channels.len()).expect(
                        inputs[1],
                        channels.start,
                        ahead,
                    );
                } else if partials.is_none() {
                    finishing.prefetch(&taps_of(channels.clone()), false, ahead);
                }
                for point in 0..transforms.points() {
                    let (left, right) =
                        (lefts.point(point).transposed(), rights.point(point).panels(kernels));
                    kernels.product(
                        left,
                        &right,
                        sums.point(point),
                        [channels.len(), cols.len(), band.len()],
                        number > 0,
                        ahead,
                    );
                }
            }
            let down = transforms.taps * pitch;
            let weights = Grids { start: staging, next: taps * pitch, down, across: pitch };
            for first in channels.clone().step_by(BATCH) {
                let count = BATCH.min(channels.end - first);
                (transforms.weight_gradient)(
                    &sums.grids(first - channels.start),
                    &weights,
                    [count, cols.len()],
                );
                let part = taps_of(first..first + count);
                match partials {
                    Some(partials) => partials.write(kernels, split, &part, staging, pitch),
                    None => finishing.apply(kernels, &part, staging, pitch)?,
                }
            }
        }
        Ok(())
    }
}

impl Launch for WinogradGradient {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let (operands, [down, across]) =
            (CallBuffers { inputs, outputs }, self.channels.map(|count| count.div_ceil(CHANNELS)));
        let partials = SplitK::new(
            self.splits,
            [1, self.transforms.taps.pow(2) * self.channels[0], self.channels[1]],
        )?;
        pool::try_run(self.splits * down * across, |task| {
            let (split, blocks) = (task / (down * across), [task % down, task / down % across]);
            let part = [0, 1]
                .map(|i| blocks[i] * CHANNELS..self.channels[i].min((blocks[i] + 1) * CHANNELS));
            // SAFETY: the buffers match the specs, and each task writes its own part of them.
            unsafe { self.task(operands, split, part, partials.as_ref()) }
        })?;
        // SAFETY: every task has written its partial sum.
        partials.map_or(Ok(()), |partials| unsafe {
            partials.reduce(self.kernels, &self.finish, operands)
        })
    }
}
