//! Windows times a weight. The product's rows are windows, its columns are output channels, and
//! its depth is cut into blocks of input channels, each ordered by tap and then by channel.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Result, Spec};
use smallvec::SmallVec;

use super::depthwise::{Depthwise, Summing};
use super::filter::Filter;
use super::grouped;
use super::image::{Image, Slide};
use super::winograd::{Transforms, Winograd};
use crate::Level;
use crate::matmul::{
    BLOCK_DEPTH, BLOCK_ROWS, BlockState, BlockedProduct, CallBuffers, Factors, Left, Matrix,
    Microkernels, Operand, Pair, Part, Prefetcher, Prepacking, ProductEpilogue, ProductSize, Right,
    RowPointers, Sum, Target,
};

/// The most steps in a block. It is a little over the matmul's, so that nine taps of 64 operands fit.
const BLOCK_STEPS: usize = BLOCK_DEPTH + BLOCK_DEPTH / 8;
/// Blocks hold whole cache lines of operands, if they can hold any.
const LINE_OPERANDS: usize = 16;

struct Correlation<O: 'static> {
    image: Image,
    filter: Filter,
    /// The input channels in a block.
    channels: usize,
    /// With narrow groups, the channels of them all are the columns.
    depthwise: Option<Depthwise<O>>,
    product: BlockedProduct<O, f32>,
}

/// Correlates an image with `weight [groups, outputs, inputs, kh, kw]`, by the best method. The
/// image comes with how the windows slide over it, and their number down and across. `pixels`
/// picks, from an operand of the epilogue, the pixels that those windows give.
pub(super) fn correlate(
    level: Level,
    image: (&Spec, [Slide; 2], &[usize]),
    weight: &Spec,
    call: &Call,
    pixels: &dyn Fn(&Layout) -> Layout,
) -> Box<dyn Launch> {
    let [groups, outputs, inputs] = [0, 1, 2].map(|dim| weight.layout.shape[dim]);
    let depthwise = Depthwise::new(level, groups, [inputs, outputs], Summing::Window);
    let batches = if depthwise.is_some() { 1 } else { groups };
    let view = |layout: &Layout| grouped(&pixels(layout), 1, batches).permute(&[1, 0, 3, 4, 2]);
    let epilogue = call.op.epilogue().expect("an op with an epilogue");
    let finish = ProductEpilogue::new(level, (epilogue, DType::F32), call, 1, Some(&view));
    let (spec, slides, windows) = image;
    // With one channel there is nothing to pair, and an odd one is paired with zeros.
    let pairs =
        if inputs > 1 && depthwise.is_none() { Pair::kernels(level, spec.dtype) } else { None };
    let terms = if pairs.is_some() { Pair::TERMS } else { 1 };
    if groups == 1
        && let Some(transforms) = Transforms::best(
            level,
            &slides,
            [inputs, outputs],
            spec.layout.shape[0],
            windows,
            terms,
        )
    {
        return Box::new(Winograd::new(level, transforms, image, weight, call, finish));
    }
    let image = Image::new(spec, slides, windows);
    match pairs {
        Some(kernels) => Box::new(Correlation::new(kernels, image, weight, None, call, finish)),
        None => {
            Box::new(Correlation::new(f32::kernels(level), image, weight, depthwise, call, finish))
        }
    }
}

impl<O: Operand> Correlation<O> {
    fn new(
        kernels: &'static Microkernels<O, f32>,
        image: Image,
        weight: &Spec,
        depthwise: Option<Depthwise<O>>,
        call: &Call,
        finish: ProductEpilogue,
    ) -> Self {
        let image = image.summed_over_channels::<O>();
        let [groups, outputs, inputs] = [0, 1, 2].map(|dim| weight.layout.shape[dim]);
        let (batches, cols) =
            if depthwise.is_some() { (1, groups * outputs) } else { (groups, outputs) };

        // The steps that each tap takes, in all and in a block.
        let all_steps = O::steps(inputs);
        let most =
            if depthwise.is_some() { inputs } else { (BLOCK_STEPS / image.taps().max(1)).max(1) };
        let mut steps = all_steps.div_ceil(all_steps.div_ceil(most));
        if most >= LINE_OPERANDS {
            steps = steps.next_multiple_of(LINE_OPERANDS).min(all_steps);
        }
        let channels = steps * O::TERMS;
        let (blocks, depth) = (inputs.div_ceil(channels), steps * image.taps());
        let left_buffer_len =
            image.room(BLOCK_ROWS, if depthwise.is_some() { kernels.width } else { channels });
        let size = ProductSize {
            batches,
            rows: image.count(),
            cols,
            blocks,
            depth,
            left_buffer_len,
            packed_depth: depth,
        };

        let mut product = BlockedProduct::new(kernels, size, finish);
        let key = || Filter::key(weight, [channels, kernels.width, image.taps()]);
        product.prepacking = Prepacking::new(call, 1, image.count(), key);
        // Groups of one channel are themselves the columns.
        let columns = if depthwise.is_some() && outputs == 1 { 0 } else { 1 };
        Self { image, filter: Filter::new(weight, columns), channels, depthwise, product }
    }

    /// Whether the columns are those of several groups, each of several channels.
    fn joins_groups(&self) -> bool {
        self.depthwise.as_ref().is_some_and(|depthwise| depthwise.group > 1)
    }

    /// A block's input channels, among all of the image's.
    fn image_channels(&self, part: &Part) -> Range<usize> {
        let (first, channels) = (part.batch * self.filter.inputs(), self.channels(part));
        first + channels.start..first + channels.end
    }

    /// A block's input channels, within their group.
    fn channels(&self, part: &Part) -> Range<usize> {
        part.block * self.channels..self.filter.inputs().min((part.block + 1) * self.channels)
    }
}

impl<O: Operand> Launch for Correlation<O> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe {
            self.product.run(&Running { plan: self, inputs }, CallBuffers { inputs, outputs })
        }
    }
}

struct Running<'a, O: 'static> {
    plan: &'a Correlation<O>,
    inputs: &'a [&'a Buffer],
}

impl<O: Operand> Factors<O, f32> for Running<'_, O> {
    fn prefetch_left(&self, part: &Part, ahead: &mut Prefetcher) {
        if self.plan.depthwise.is_none() {
            let channels = self.plan.image_channels(part);
            let staged = self.plan.image.staged(part.rows.clone(), channels.len());
            staged.expect(self.inputs[0], channels.start, ahead);
        }
    }

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        if self.plan.joins_groups() {
            return None;
        }
        self.plan.filter.memory(
            self.inputs[1],
            part.batch,
            [self.plan.channels(part), part.cols.clone()],
        )
    }

    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let (filter, kernels) = (&self.plan.filter, self.plan.product.kernels);
        let block = [self.plan.channels(part), part.cols.clone()];
        // SAFETY: the block is part of the weight, and `new` asked for room to pack it.
        unsafe {
            if self.plan.joins_groups() {
                filter.pack_groups(kernels, self.inputs[1], part.cols.clone(), buffer)
            } else {
                filter.pack(kernels, self.inputs[1], part.batch, block, buffer)
            }
        }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<f32>) {
        let (plan, image, kernels) = (self.plan, &self.plan.image, self.plan.product.kernels);
        let with_windows = |channels: Range<usize>, multiply: &mut dyn FnMut(&Left<O>)| {
            let (staged, mut rows) =
                (image.staged(part.rows.clone(), channels.len()), RowPointers::new());
            // SAFETY: the windows and channels are the image's, and `new` asked for the room.
            unsafe { staged.fill(kernels, self.inputs[0], channels.start, block.left_buffer) };
            for stretch in staged.stretches() {
                rows.add(
                    block.left_buffer.wrapping_add(stretch.offset),
                    staged.step(),
                    stretch.len,
                );
            }
            let runs: SmallVec<[_; 64]> =
                (0..image.planes()).map(|plane| (plane * staged.plane) as isize).collect();
            let (len, step) = match plan.depthwise {
                Some(_) => (image.adjacent, staged.pitch as isize),
                None => (image.adjacent * staged.pitch, 1),
            };
            multiply(&Left { runs: &runs, ..Left::plain(rows.all(), len, step) });
        };
        let Some(depthwise) = &plan.depthwise else {
            // SAFETY: the left side's runs match the rows that `right` packed.
            let mut multiply = |left: &Left<O>| unsafe {
                kernels.multiply(left, &block.right, target, &mut block.prefetcher)
            };
            return with_windows(plan.image_channels(part), &mut multiply);
        };
        for (panel, first) in part.cols.clone().step_by(kernels.width).enumerate() {
            // SAFETY: as above, for this panel's channels.
            let mut multiply = |left: &Left<O>| unsafe {
                depthwise.multiply(left, &[], &block.right, target, panel)
            };
            with_windows(first..part.cols.end.min(first + kernels.width), &mut multiply);
        }
    }
}
