//! The convolution itself. A task takes some tiles and a block of output channels, and adds up its
//! pixels in scratch, one block of input channels and one phase at a time.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, Launch, Result, Spec};

use super::transform::{Grids, Transforms};
use super::{CHANNELS, FEWEST_TILES, Phase, Points, transform_tiles};
use crate::conv::filter::Filter;
use crate::conv::image::{Image, Slide};
use crate::matmul::{
    CallBuffers, Microkernels, Part, Prefetcher, Prepacked, Prepacking, ProductEpilogue, Right, Sum,
};
use crate::scratch::Scratch;
use crate::simd::MAX_LANES;
use crate::{Level, pool};

/// The tiles whose points exist at once. On Zen 4, ResNet's layers take the same time from 18 to 36.
const BAND: usize = 36;
/// The most tiles in a task, if their pixels must wait in the cache for another block. Each task
/// transforms the weight anew, which then takes a thirtieth of its time.
const TASK_TILES: usize = 6 * BAND;

pub(in crate::conv) struct Winograd {
    kernels: &'static Microkernels<f32>,
    transforms: &'static Transforms,
    /// The pixels and taps of each phase. All have the same tiles.
    phases: Vec<(Image, Filter)>,
    blocks: Vec<Block>,
    /// The output's height, width and channels.
    size: [usize; 3],
    /// The number of tasks that the tiles are shared between, for each block of output channels.
    parts: usize,
    /// The most input channels in a block.
    depth: usize,
    prepacking: Option<Prepacking>,
    finish: ProductEpilogue,
}

/// Some of the terms of each sum.
struct Block {
    phase: usize,
    channels: Range<usize>,
}

impl Winograd {
    /// The arguments are as for [`correlate`](crate::conv::forward::correlate).
    pub fn new(
        level: Level,
        transforms: &'static Transforms,
        (image, slides, windows): (&Spec, [Slide; 2], &[usize]),
        weight: &Spec,
        call: &Call,
        finish: ProductEpilogue,
    ) -> Self {
        let phase = |phase: Phase| {
            let taps = Spec { layout: phase.taps(&weight.layout), ..*weight };
            (phase.tiles(image, transforms, windows), Filter::new(&taps, 1))
        };
        let phases: Vec<_> = Phase::all(slides).map(phase).collect();
        let [outputs, inputs] = [1, 2].map(|dim| weight.layout.shape[dim]);
        let kernels = f32::kernels(level);
        let depth = kernels.padded(inputs.div_ceil(inputs.div_ceil(CHANNELS)));
        let mut blocks = Vec::new();
        for first in (0..inputs).step_by(depth) {
            let block = |phase| Block { phase, channels: first..inputs.min(first + depth) };
            blocks.extend((0..phases.len()).map(block));
        }

        let (tiles, across, threads) =
            (phases[0].0.count(), outputs.div_ceil(CHANNELS), pool::threads());
        // Each task transforms the weight anew, so only long ones are cut for balance alone.
        let rounds =
            if threads > 1 { (tiles * across / threads / TASK_TILES).clamp(1, 4) } else { 1 };
        let least = if blocks.len() > 1 { tiles.div_ceil(TASK_TILES) } else { 1 };
        let tasks = (least * across).next_multiple_of(threads).max(rounds * threads);
        // The last number is negative to tell points from taps.
        let key =
            || [Filter::key(weight, [depth, kernels.width, transforms.tile]), [-1].into()].concat();
        Self {
            kernels,
            depth,
            prepacking: Prepacking::new(call, 1, tiles, key),
            transforms,
            phases,
            blocks,
            size: [windows[0], windows[1], outputs],
            parts: tasks.div_ceil(across).min(tiles.div_ceil(FEWEST_TILES)),
            finish,
        }
    }

    /// The tiles, as they lie over the first phase.
    fn tiles(&self) -> &Image {
        &self.phases[0].0
    }

    /// # Safety
    /// The operands are those that it was planned for, and nothing else uses this part of them.
    unsafe fn task(
        &self,
        operands: CallBuffers,
        prepacked: Option<&Prepacked<f32>>,
        tiles: Range<usize>,
        cols: Range<usize>,
    ) -> Result<()> {
        let Self { kernels, transforms, depth, .. } = *self;
        let (tile, side) = (transforms.tile, transforms.side());
        let pitch = kernels.packed_len(1, cols.len());
        let band_len = tiles.len().min(BAND);
        let keeps_all = self.blocks.len() > 1;
        let held = if keeps_all { tiles.len() } else { band_len };
        let (_scratch, [weights, pixels, lefts, staging]) = Scratch::parts::<f32, 4>([
            if prepacked.is_some() { 0 } else { Points::len(side, depth, pitch) },
            tile * tile * held * pitch,
            Points::len(side, band_len, depth),
            // The weight and the image are staged where the sums will later go.
            Points::len(side, band_len, pitch)
                .max(transforms.taps.pow(2) * depth * pitch)
                .max(self.tiles().room(band_len, depth) + MAX_LANES),
        ])?;
        let lefts = Points::new(lefts, side, band_len, depth);
        let sums = Points::new(staging, side, band_len, pitch);
        let mut finishing = self.finish.start(operands);

        for (number, block) in self.blocks.iter().enumerate() {
            let next_block = self.blocks.get(number + 1);
            let right = match prepacked {
                Some(packed) => packed.pieces[cols.start / CHANNELS * self.blocks.len() + number],
                // SAFETY: the block is in the weight, and has the room taken above.
                None => unsafe {
                    self.pack_weight(operands.inputs[1], block, &cols, staging, weights)
                },
            };
            let weights = Points::new(right.start.cast_mut(), side, depth, pitch);
            for start in tiles.clone().step_by(BAND) {
                let band = start..tiles.end.min(start + BAND);
                let image = (&self.phases[block.phase].0, operands.inputs[0]);
                let part = [band.clone(), block.channels.clone()];
                // SAFETY: the tiles and channels are in the image, and have the room taken above.
                unsafe {
                    transform_tiles(kernels, image, part, transforms.image, (staging, lefts))
                };

                let ahead = &mut Prefetcher::new();
                match next_block {
                    None => self
                        .lines(band.clone(), &cols)
                        .for_each(|(part, _)| finishing.prefetch(&part, false, ahead)),
                    Some(next) if prepacked.is_none() => {
                        let part = [next.channels.clone(), cols.clone()];
                        if let Some(memory) =
                            self.phases[next.phase].1.memory(operands.inputs[1], 0, part)
                        {
                            ahead.push_share(
                                memory,
                                [(start - tiles.start) / BAND, tiles.len().div_ceil(BAND)],
                            );
                        }
                    }
                    Some(_) => {}
                }
                if band.end < tiles.end {
                    self.expect_band(operands, block, band.end..tiles.end, ahead);
                } else if let Some(next) = next_block {
                    self.expect_band(operands, next, tiles.clone(), ahead);
                }

                let size = [band.len(), cols.len(), block.channels.len()];
                for point in 0..transforms.points() {
                    let left = lefts.point(point).as_left();
                    let right = Right { start: weights.point(point).start, ..right };
                    // SAFETY: each point has room for a band, and both sides have been written.
                    unsafe { kernels.product(left, &right, sums.point(point), size, false, ahead) };
                }

                // The top lines of all tiles come first, and so on down.
                let (next, down) = (tile * pitch, tile * held * pitch);
                let first =
                    pixels.wrapping_add(if keeps_all { (start - tiles.start) * next } else { 0 });
                let output = if number == 0 { transforms.output } else { transforms.add_output };
                let grids = Grids { start: first, next, down, across: pitch };
                // SAFETY: both have a grid for each tile of the band, of whole vectors.
                unsafe { output(&sums.grids(0), &grids, [band.len(), cols.len()]) };
                if next_block.is_none() {
                    for (part, [tile, line]) in self.lines(band, &cols) {
                        let sums = first.wrapping_add(tile * next + line * down);
                        // SAFETY: these pixels are the task's, and their sums are complete.
                        unsafe { finishing.apply(kernels, &part, sums, pitch) }?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Lists a block's pixels under the first band of `tiles`.
    fn expect_band(
        &self,
        operands: CallBuffers,
        block: &Block,
        tiles: Range<usize>,
        ahead: &mut Prefetcher,
    ) {
        let band = tiles.start..tiles.end.min(tiles.start + BAND);
        let staged = self.phases[block.phase].0.staged(band, block.channels.len());
        staged.expect(operands.inputs[0], block.channels.start, ahead);
    }

    /// Transforms some columns of a block of the weight into packed points, and returns the first
    /// point's panels.
    ///
    /// # Safety
    /// `weight` has that part. `staging` has room for its taps, and `points` for its points.
    unsafe fn pack_weight(
        &self,
        weight: &Buffer,
        block: &Block,
        cols: &Range<usize>,
        staging: *mut f32,
        points: *mut f32,
    ) -> Right<f32> {
        let (filter, part) = (&self.phases[block.phase].1, [block.channels.clone(), cols.clone()]);
        let (rows, cols) = (block.channels.len(), cols.len());
        let points = Points::new(
            points,
            self.transforms.side(),
            self.depth,
            self.kernels.packed_len(1, cols),
        );
        // SAFETY: the caller makes the same promise.
        let taps = unsafe { filter.pack(self.kernels, weight, 0, part, staging) };
        let panel = rows * taps.row_step as usize;
        let down = self.transforms.taps * panel;
        let next = self.transforms.taps * down;
        let from = Grids { start: taps.start.cast_mut(), next, down, across: panel };
        let to = Grids { next: panel, ..points.grids(0) };
        // SAFETY: both sides have this many panels, of whole vectors.
        unsafe { (self.transforms.weight)(&from, &to, [cols.div_ceil(self.kernels.width), panel]) };
        Right { start: to.start, row_step: taps.row_step, panel_step: panel as isize }
    }

    /// A piece for each block, within each block of output channels.
    ///
    /// # Safety
    /// The `inputs` are those that it was planned for.
    unsafe fn prepacked(&self, inputs: &[&Buffer]) -> Result<Option<Arc<Prepacked<f32>>>> {
        let Some(prepacking) = &self.prepacking else { return Ok(None) };
        let (outputs, depth) = (self.size[2], self.depth);
        let (blocks, pitch) = (self.blocks.len(), self.kernels.packed_len(1, CHANNELS));
        let taps = self.transforms.taps.pow(2);
        let (_scratch, [staging]) = Scratch::parts::<f32, 1>([taps * depth * pitch])?;
        let size = [
            outputs.div_ceil(CHANNELS) * blocks,
            Points::len(self.transforms.side(), depth, pitch),
        ];
        Ok(prepacking.get(inputs, size, |piece, points| {
            let (block, col) = (&self.blocks[piece % blocks], piece / blocks * CHANNELS);
            let cols = col..outputs.min(col + CHANNELS);
            // SAFETY: the part is in the weight, and no larger than the buffers allow.
            unsafe { self.pack_weight(inputs[1], block, &cols, staging, points) }
        }))
    }

    /// The runs of pixels in some tiles, without those that overhang the output. With each comes
    /// its first tile, counted within `tiles`, and its line in that tile.
    fn lines(
        &self,
        tiles: Range<usize>,
        cols: &Range<usize>,
    ) -> impl Iterator<Item = (Part, [usize; 2])> {
        let ([height, width, _], lines, mut tile) = (self.size, self.tiles().windows[0], 0);
        let side = self.transforms.tile;
        self.tiles().stretches(tiles).flat_map(move |stretch| {
            let (image, top, left) =
                (stretch.line / lines, stretch.line % lines * side, side * stretch.column);
            tile += stretch.len;
            (top..height.min(top + side)).map(move |y| {
                let line = (image * height + y) * width;
                let rows = line + left..line + width.min(left + side * stretch.len);
                (
                    Part { batch: 0, block: 0, rows, cols: cols.clone() },
                    [tile - stretch.len, y - top],
                )
            })
        })
    }
}

impl Launch for Winograd {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let (channels, across) = (self.size[2], self.size[2].div_ceil(CHANNELS));
        // SAFETY: the caller makes the same promise.
        let prepacked = unsafe { self.prepacked(inputs) }?;
        pool::try_run(self.parts * across, |task| {
            let (tiles, first) = (
                pool::split(self.tiles().count(), self.parts, task / across),
                task % across * CHANNELS,
            );
            // SAFETY: the buffers match the specs, and each task writes its own part of them.
            unsafe {
                self.task(
                    CallBuffers { inputs, outputs },
                    prepacked.as_deref(),
                    tiles,
                    first..channels.min(first + CHANNELS),
                )
            }
        })
    }
}
