//! The convolution itself. A task takes some tiles and a block of output channels, and adds up its
//! pixels in scratch, one block of input channels and one phase at a time.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::{Buffer, Launch, Result, Spec};

use super::points::{Points, PointsShape, TiledImage};
use super::transform::{Grids, Transforms};
use super::{BLOCK_CHANNELS, FEWEST_TILES, TapPhase};
use crate::conv::correlation::{Channels, Correlation, IMAGE, WEIGHT};
use crate::conv::filter::{Filter, FilterBlock, PackedForm};
use crate::conv::image::ImageWindows;
use crate::matmul::{
    CallBuffers, Microkernels, Part, Prefetcher, Prepacked, Prepacking, ProductEpilogue, Right, Sum,
};
use crate::scratch::Scratch;
use crate::{Level, pool};

/// The tiles whose points exist at once. On Zen 4, ResNet's layers take the same time from 18 to 36.
const BATCH_TILES: usize = 36;
/// The most tiles in a task, if their pixels must wait in the cache for another block. Each task
/// transforms the weight anew, which then takes a thirtieth of its time.
const TASK_TILES: usize = 6 * BATCH_TILES;
/// The most tasks that a thread gets for the sake of balance alone, since each of them transforms
/// the weight anew.
const MOST_TASKS_PER_THREAD: usize = 4;

pub(in crate::conv) struct Winograd {
    kernels: &'static Microkernels<f32>,
    transforms: &'static Transforms,
    /// All have the same tiles.
    phases: Vec<PhaseFactors>,
    blocks: Vec<DepthBlock>,
    /// The most input channels in a block, in whole vectors.
    block_channels: usize,
    /// The output's height and width, and its channels.
    windows: [usize; 2],
    outputs: usize,
    /// The number of tasks that the tiles are shared between, for each block of output channels.
    tile_shares: usize,
    prepacking: Option<Prepacking>,
    epilogue: ProductEpilogue,
}

/// The pixels and the taps of one phase.
struct PhaseFactors {
    image: TiledImage,
    filter: Filter,
}

/// Some of the terms of each sum.
struct DepthBlock {
    phase: usize,
    channels: Range<usize>,
}

impl DepthBlock {
    fn of_filter(&self, outputs: Range<usize>) -> FilterBlock {
        FilterBlock { group: 0, inputs: self.channels.clone(), outputs }
    }
}

impl Winograd {
    pub fn new(level: Level, transforms: &'static Transforms, correlation: &Correlation) -> Self {
        let kernels = f32::kernels(level);
        let weight = &correlation.weight;
        let windows = correlation.windows();
        let factors = |phase: TapPhase| PhaseFactors {
            image: phase.tiled(correlation.image(), transforms, windows),
            filter: Filter::new(&Spec { layout: phase.taps(&weight.layout), ..*weight }),
        };
        let phases: Vec<_> = TapPhase::all(correlation.slides).map(factors).collect();

        let Channels { inputs, outputs, .. } = correlation.channels();
        let block_channels = kernels.padded(inputs.div_ceil(inputs.div_ceil(BLOCK_CHANNELS)));
        let mut blocks = Vec::new();
        for first in (0..inputs).step_by(block_channels) {
            for phase in 0..phases.len() {
                blocks.push(DepthBlock {
                    phase,
                    channels: first..inputs.min(first + block_channels),
                });
            }
        }

        let tiles = phases[0].image.tiles.count();
        let form = PackedForm::Points {
            channels: block_channels,
            width: kernels.width,
            tile: transforms.tile,
        };
        Self {
            kernels,
            transforms,
            tile_shares: tile_shares(tiles, outputs.div_ceil(BLOCK_CHANNELS), blocks.len()),
            phases,
            blocks,
            block_channels,
            windows,
            outputs,
            prepacking: Prepacking::new(correlation.call, WEIGHT, tiles, || form.key(weight)),
            epilogue: correlation.epilogue(level),
        }
    }

    /// The tiles, as they lie over the first phase.
    fn tiles(&self) -> &ImageWindows {
        &self.phases[0].image.tiles
    }

    fn output_blocks(&self) -> usize {
        self.outputs.div_ceil(BLOCK_CHANNELS)
    }

    fn output_block(&self, number: usize) -> Range<usize> {
        number * BLOCK_CHANNELS..self.outputs.min((number + 1) * BLOCK_CHANNELS)
    }

    /// The points of a block of the weight, for this many output channels.
    fn weight_shape(&self, cols: usize) -> PointsShape {
        let pitch = self.kernels.packed_len(1, cols);
        PointsShape { side: self.transforms.side(), rows: self.block_channels, pitch }
    }

    /// The floats that the same block takes before it is transformed.
    fn taps_len(&self, cols: usize) -> usize {
        self.transforms.taps.pow(2) * self.block_channels * self.kernels.packed_len(1, cols)
    }

    /// Transforms some columns of a block of the weight, by way of a packed copy in `taps`. It
    /// returns the first point's panels.
    ///
    /// # Safety
    /// `weight` has that part. `taps` has [`Self::taps_len`] floats, and `points` those of
    /// [`Self::weight_shape`].
    unsafe fn transform_weight(
        &self,
        weight: &Buffer,
        block: &DepthBlock,
        cols: Range<usize>,
        taps: *mut f32,
        points: *mut f32,
    ) -> Right<f32> {
        let filter = &self.phases[block.phase].filter;
        // SAFETY: the caller makes the same promise.
        let packed =
            unsafe { filter.pack(self.kernels, weight, &block.of_filter(cols.clone()), taps) };
        // Each panel is one grid, whose cells hold all of a tap's rows.
        let cell = block.channels.len() * packed.row_step as usize;
        let down = self.transforms.taps * cell;
        let from = Grids { start: taps, next: self.transforms.taps * down, down, across: cell };
        let to = Grids { next: cell, ..self.weight_shape(cols.len()).at(points).grids(0) };
        let panels = cols.len().div_ceil(self.kernels.width);
        // SAFETY: both sides have this many panels, of whole vectors.
        unsafe { (self.transforms.weight)(&from, &to, panels, cell) };
        Right { start: points, row_step: packed.row_step, panel_step: cell as isize }
    }

    /// A piece for each block of depth, within each block of output channels.
    ///
    /// # Safety
    /// The `inputs` are those that it was planned for.
    unsafe fn prepacked(&self, inputs: &[&Buffer]) -> Result<Option<Arc<Prepacked<f32>>>> {
        let Some(prepacking) = &self.prepacking else { return Ok(None) };
        let taps = Scratch::new::<f32>(self.taps_len(BLOCK_CHANNELS))?;
        let pieces = self.output_blocks() * self.blocks.len();
        let piece_len = self.weight_shape(BLOCK_CHANNELS).floats();
        Ok(prepacking.get(inputs, [pieces, piece_len], |piece, points| {
            let block = &self.blocks[piece % self.blocks.len()];
            let cols = self.output_block(piece / self.blocks.len());
            // SAFETY: the part is in the weight, and no larger than the buffers allow.
            unsafe { self.transform_weight(inputs[WEIGHT], block, cols, taps.pointer(), points) }
        }))
    }
}

/// The number of tasks to share `tiles` between, for each of `output_blocks`.
fn tile_shares(tiles: usize, output_blocks: usize, depth_blocks: usize) -> usize {
    let threads = pool::threads();
    let long_tasks = tiles * output_blocks / threads / TASK_TILES;
    let tasks_per_thread = if threads > 1 { long_tasks.clamp(1, MOST_TASKS_PER_THREAD) } else { 1 };
    let fewest_shares = if depth_blocks > 1 { tiles.div_ceil(TASK_TILES) } else { 1 };
    let tasks =
        (fewest_shares * output_blocks).next_multiple_of(threads).max(tasks_per_thread * threads);
    tasks.div_ceil(output_blocks).min(tiles.div_ceil(FEWEST_TILES))
}

impl Launch for Winograd {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        let prepacked = unsafe { self.prepacked(inputs) }?;
        let output_blocks = self.output_blocks();
        pool::try_run(self.tile_shares * output_blocks, |number| {
            let tiles = pool::split(self.tiles().count(), self.tile_shares, number / output_blocks);
            let cols = self.output_block(number % output_blocks);
            let buffers = CallBuffers { inputs, outputs };
            let task = ForwardTask::new(self, buffers, prepacked.as_deref(), tiles, cols)?;
            // SAFETY: the buffers match the specs, and each task writes its own part of them.
            unsafe { task.run() }
        })
    }
}

/// Some tiles and output channels, and the scratch in which they are computed.
struct ForwardTask<'a> {
    plan: &'a Winograd,
    buffers: CallBuffers<'a>,
    prepacked: Option<&'a Prepacked<f32>>,
    tiles: Range<usize>,
    cols: Range<usize>,
    /// One block of the weight, unless that is prepacked.
    weight_points: *mut f32,
    /// One batch of tiles, and its products with that block.
    image_points: Points,
    products: Points,
    /// Where taps and pixels are packed before their transforms. The products later go there too.
    packed: *mut f32,
    /// The sums so far, as a grid of pixels for each tile: the top lines of all tiles, and so on down.
    /// They are those of one batch if there is only one block, and otherwise of all.
    sums: Grids,
    _scratch: Scratch,
}

/// Pixels that follow one another on a line of the output.
struct OutputRun {
    part: Part,
    /// The first one's tile, counted within its batch, and its line in that tile.
    tile: usize,
    line: usize,
}

impl<'a> ForwardTask<'a> {
    fn new(
        plan: &'a Winograd,
        buffers: CallBuffers<'a>,
        prepacked: Option<&'a Prepacked<f32>>,
        tiles: Range<usize>,
        cols: Range<usize>,
    ) -> Result<Self> {
        let weight_shape = plan.weight_shape(cols.len());
        let PointsShape { side, pitch, .. } = weight_shape;
        let batch_tiles = tiles.len().min(BATCH_TILES);
        let image_shape = PointsShape { side, rows: batch_tiles, pitch: plan.block_channels };
        let products_shape = PointsShape { side, rows: batch_tiles, pitch };
        let pixels_len = plan.phases[0].image.packed_len(batch_tiles, plan.block_channels);
        let summed_tiles = if plan.blocks.len() > 1 { tiles.len() } else { batch_tiles };
        let tile = plan.transforms.tile;
        let line_len = summed_tiles * tile * pitch;
        let (scratch, [weight_points, sums, image_points, packed]) = Scratch::parts([
            if prepacked.is_some() { 0 } else { weight_shape.floats() },
            tile * line_len,
            image_shape.floats(),
            products_shape.floats().max(plan.taps_len(cols.len())).max(pixels_len),
        ])?;
        Ok(Self {
            plan,
            buffers,
            prepacked,
            tiles,
            cols,
            weight_points,
            image_points: image_shape.at(image_points),
            products: products_shape.at(packed),
            packed,
            sums: Grids { start: sums, next: tile * pitch, down: line_len, across: pitch },
            _scratch: scratch,
        })
    }

    /// # Safety
    /// The buffers are those that it was planned for, and nothing else uses this part of them.
    unsafe fn run(&self) -> Result<()> {
        let plan = self.plan;
        for (number, block) in plan.blocks.iter().enumerate() {
            let weight = match self.prepacked {
                Some(packed) => {
                    packed.pieces[self.cols.start / BLOCK_CHANNELS * plan.blocks.len() + number]
                }
                // SAFETY: the block is in the weight, and `new` sized the scratch for it.
                None => unsafe {
                    let weight = self.buffers.inputs[WEIGHT];
                    plan.transform_weight(
                        weight,
                        block,
                        self.cols.clone(),
                        self.packed,
                        self.weight_points,
                    )
                },
            };
            for first in self.tiles.clone().step_by(BATCH_TILES) {
                let batch = self.batch_from(first);
                let mut prefetcher = Prefetcher::new();
                self.prefetch_after(number, &batch, &mut prefetcher);
                // SAFETY: the caller vouches for the buffers, and these are the block's points.
                unsafe { self.add_block(number, &weight, batch.clone(), &mut prefetcher) };
                if number + 1 == plan.blocks.len() {
                    // SAFETY: these tiles are the task's, and their sums are complete.
                    unsafe { self.store(batch) }?;
                }
            }
        }
        Ok(())
    }

    fn batch_from(&self, first: usize) -> Range<usize> {
        first..self.tiles.end.min(first + BATCH_TILES)
    }

    fn sums_of(&self, batch: &Range<usize>) -> Grids {
        let before = if self.plan.blocks.len() > 1 { batch.start - self.tiles.start } else { 0 };
        Grids { start: self.sums.start.wrapping_add(before * self.sums.next), ..self.sums }
    }

    /// Adds the terms of block `number` to the sums of a batch.
    ///
    /// # Safety
    /// As [`Self::run`], and `weight` is the first of that block's points.
    unsafe fn add_block(
        &self,
        number: usize,
        weight: &Right<f32>,
        batch: Range<usize>,
        prefetcher: &mut Prefetcher,
    ) {
        let Winograd { kernels, transforms, .. } = *self.plan;
        let DepthBlock { phase, channels } = &self.plan.blocks[number];
        let image = &self.plan.phases[*phase].image;
        let buffer = self.buffers.inputs[IMAGE];
        // SAFETY: the tiles and channels are in the image, and `new` sized the scratch for them.
        unsafe {
            image.transform(
                kernels,
                buffer,
                batch.clone(),
                channels.clone(),
                self.packed,
                self.image_points,
            )
        };

        let weight_points = self.plan.weight_shape(self.cols.len()).at(weight.start.cast_mut());
        let size = [batch.len(), self.cols.len(), channels.len()];
        for point in 0..transforms.points() {
            let left = self.image_points.matrix(point).as_left();
            let right = Right { start: weight_points.matrix(point).start, ..*weight };
            // SAFETY: each point has a row for each tile, and both sides have been written.
            unsafe {
                kernels.product(left, &right, self.products.matrix(point), size, false, prefetcher)
            };
        }

        let to_pixels = if number == 0 { transforms.output } else { transforms.add_output };
        // SAFETY: both have a grid for each tile of the batch, of whole vectors.
        unsafe {
            to_pixels(&self.products.grids(0), &self.sums_of(&batch), batch.len(), self.cols.len())
        };
    }

    /// # Safety
    /// As [`Self::run`], and the batch's sums are complete.
    unsafe fn store(&self, batch: Range<usize>) -> Result<()> {
        let mut epilogue = self.plan.epilogue.start(self.buffers);
        let sums = self.sums_of(&batch);
        for OutputRun { part, tile, line } in self.output_runs(batch) {
            let first = sums.start.wrapping_add(tile * sums.next + line * sums.down);
            // SAFETY: these pixels are the task's, and each has its sums.
            unsafe { epilogue.apply(self.plan.kernels, &part, first, sums.across) }?;
        }
        Ok(())
    }

    /// Lists the memory that is needed once a batch has been multiplied by block `number`.
    fn prefetch_after(&self, number: usize, batch: &Range<usize>, prefetcher: &mut Prefetcher) {
        let Winograd { phases, blocks, .. } = self.plan;
        let inputs = self.buffers.inputs;
        let next_block = blocks.get(number + 1);
        match next_block {
            None => {
                let epilogue = self.plan.epilogue.start(self.buffers);
                for run in self.output_runs(batch.clone()) {
                    epilogue.prefetch(&run.part, false, prefetcher);
                }
            }
            Some(next) if self.prepacked.is_none() => {
                let filter = &phases[next.phase].filter;
                if let Some(memory) =
                    filter.memory(inputs[WEIGHT], &next.of_filter(self.cols.clone()))
                {
                    let share = (batch.start - self.tiles.start) / BATCH_TILES;
                    prefetcher.push_share(memory, [share, self.tiles.len().div_ceil(BATCH_TILES)]);
                }
            }
            Some(_) => {}
        }
        let mut prefetch_pixels = |block: &DepthBlock, first_tile: usize| {
            let image = &phases[block.phase].image;
            image.prefetch(
                inputs[IMAGE],
                self.batch_from(first_tile),
                block.channels.clone(),
                prefetcher,
            );
        };
        if batch.end < self.tiles.end {
            prefetch_pixels(&blocks[number], batch.end);
        } else if let Some(next) = next_block {
            prefetch_pixels(next, self.tiles.start);
        }
    }

    /// The pixels of a batch, without those that overhang the output.
    fn output_runs(&self, batch: Range<usize>) -> impl Iterator<Item = OutputRun> {
        let [height, width] = self.plan.windows;
        let side = self.plan.transforms.tile;
        let mut tiles_before = 0;
        self.plan.tiles().runs(batch).flat_map(move |run| {
            let tile = tiles_before;
            tiles_before += run.len;
            let top = run.line * side;
            let columns = run.column * side..width.min((run.column + run.len) * side);
            (0..side.min(height - top)).map(move |line| {
                let before = (run.image * height + top + line) * width;
                let rows = before + columns.start..before + columns.end;
                OutputRun {
                    part: Part { batch: 0, block: 0, rows, cols: self.cols.clone() },
                    tile,
                    line,
                }
            })
        })
    }
}
