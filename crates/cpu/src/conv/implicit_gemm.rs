//! A correlation as a product on the matmul's microkernel. The rows are windows, the columns are
//! output channels, and the depth is cut into blocks of input channels.

use core::ops::Range;

use rushlight_kernel::{Buffer, Launch, Result, Spec};
use smallvec::SmallVec;

use super::correlation::{Channels, Correlation, IMAGE, WEIGHT};
use super::filter::{Filter, FilterBlock, PackedForm};
use super::image::{ImageWindows, PackedWindows, Packing};
use crate::Level;
use crate::matmul::{
    BLOCK_DEPTH, BLOCK_ROWS, BlockState, BlockedProduct, CallBuffers, Factors, Left, Matrix,
    Microkernels, Operand, Part, Prefetcher, Prepacking, ProductSize, Right, RowPointers, Target,
};

/// The most steps in a block. It is a little over the matmul's, so that nine taps of 64 operands fit.
const BLOCK_STEPS: usize = BLOCK_DEPTH + BLOCK_DEPTH / 8;
/// Blocks hold whole cache lines of operands, if they can hold any.
const CACHE_LINE_OPERANDS: usize = 16;

pub(super) struct ImplicitGemm<O: 'static> {
    image: ImageWindows,
    filter: Filter,
    /// The input channels in a block.
    block_channels: usize,
    product: BlockedProduct<O, f32>,
}

impl<O: Operand> ImplicitGemm<O> {
    pub fn new(
        level: Level,
        kernels: &'static Microkernels<O, f32>,
        correlation: &Correlation,
    ) -> Self {
        let Channels { groups, inputs, outputs } = correlation.channels();
        let mut image =
            ImageWindows::new(correlation.image(), correlation.slides, correlation.windows());
        let block_channels = block_channels::<O>(inputs, image.taps());

        let mut layout = correlation.weight.layout.clone();
        if O::TERMS == 1 && groups == 1 && block_channels == inputs && image.suits_channels_first()
        {
            image.packing = Packing::ChannelsFirst;
            // The microkernel then runs down each column of a window.
            layout = layout.permute(&[0, 1, 2, 4, 3]);
        } else {
            image.packing = Packing::ChannelsLast { terms: O::TERMS };
        }
        let weight = Spec { layout, ..correlation.weight };

        let depth = O::steps(block_channels) * image.taps();
        let size = ProductSize {
            batches: groups,
            rows: image.count(),
            cols: outputs,
            blocks: inputs.div_ceil(block_channels),
            depth,
            left_buffer_len: image.packed_len(BLOCK_ROWS, block_channels),
            packed_depth: depth,
        };
        let mut product = BlockedProduct::new(kernels, size, correlation.epilogue(level));
        let form = PackedForm::Panels { channels: block_channels, width: kernels.width };
        product.prepacking =
            Prepacking::new(correlation.call, WEIGHT, image.count(), || form.key(&weight));
        Self { image, filter: Filter::new(&weight), block_channels, product }
    }

    fn filter_block(&self, part: &Part) -> FilterBlock {
        let first = part.block * self.block_channels;
        let inputs = first..self.filter.inputs().min(first + self.block_channels);
        FilterBlock { group: part.batch, inputs, outputs: part.cols.clone() }
    }

    /// A part's input channels, among all of the image's.
    fn image_channels(&self, part: &Part) -> Range<usize> {
        let FilterBlock { group, inputs, .. } = self.filter_block(part);
        let before = group * self.filter.inputs();
        before + inputs.start..before + inputs.end
    }

    /// A packed window as a row of the left side, in the order of the filter's rows.
    fn window_runs(&self, packed: &PackedWindows, channels: usize) -> WindowRuns {
        let image = &self.image;
        if matches!(image.packing, Packing::ChannelsFirst) {
            WindowRuns {
                starts: (0..image.adjacent_taps as isize).collect(),
                len: image.planes() * channels,
                step: packed.channel_step as isize,
            }
        } else {
            WindowRuns {
                starts: (0..image.planes())
                    .map(|plane| (plane * packed.plane_step) as isize)
                    .collect(),
                len: image.adjacent_taps * packed.pixel_step,
                step: 1,
            }
        }
    }
}

/// The operands of one window, as runs of `len` that are `step` apart.
struct WindowRuns {
    /// Those of a dilated 7×7 window fit on the stack.
    starts: SmallVec<[isize; 64]>,
    len: usize,
    step: isize,
}

/// The input channels in each block but the last, so that all blocks are about as deep.
fn block_channels<O: Operand>(inputs: usize, taps: usize) -> usize {
    let all_steps = O::steps(inputs);
    let most_steps = (BLOCK_STEPS / taps.max(1)).max(1);
    let mut steps = all_steps.div_ceil(all_steps.div_ceil(most_steps));
    if most_steps >= CACHE_LINE_OPERANDS {
        steps = steps.next_multiple_of(CACHE_LINE_OPERANDS).min(all_steps);
    }
    steps * O::TERMS
}

impl<O: Operand> Launch for ImplicitGemm<O> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let factors = WindowsByFilter { plan: self, image: inputs[IMAGE], weight: inputs[WEIGHT] };
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&factors, CallBuffers { inputs, outputs }) }
    }
}

/// The two sides of the product, in the buffers of one run.
struct WindowsByFilter<'a, O: 'static> {
    plan: &'a ImplicitGemm<O>,
    image: &'a Buffer,
    weight: &'a Buffer,
}

impl<O: Operand> Factors<O, f32> for WindowsByFilter<'_, O> {
    fn prefetch_left(&self, part: &Part, prefetcher: &mut Prefetcher) {
        let packed = self.plan.image.packed(part.rows.clone(), self.plan.image_channels(part));
        packed.prefetch(self.image, prefetcher);
    }

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        self.plan.filter.memory(self.weight, &self.plan.filter_block(part))
    }

    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let ImplicitGemm { filter, product, .. } = self.plan;
        // SAFETY: the block is part of the weight, and `new` sized the buffer for it.
        unsafe { filter.pack(product.kernels, self.weight, &self.plan.filter_block(part), buffer) }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<f32>) {
        let kernels = self.plan.product.kernels;
        let channels = self.plan.image_channels(part);
        let packed = self.plan.image.packed(part.rows.clone(), channels.clone());
        // SAFETY: the windows and channels are the image's, and `new` sized the buffer for them.
        unsafe { packed.pack(kernels, self.image, block.left_buffer) };

        let mut rows = RowPointers::new();
        for run in packed.runs() {
            let first = block.left_buffer.wrapping_add(packed.run_offset(&run));
            rows.add(first, packed.window_step() as isize, run.len);
        }
        let WindowRuns { starts, len, step } = self.plan.window_runs(&packed, channels.len());
        let left = Left { runs: &starts, ..Left::plain(rows.all(), len, step) };
        // SAFETY: the left side's runs match the rows that `right` packed.
        unsafe { kernels.multiply(&left, &block.right, target, &mut block.prefetcher) }
    }
}
