//! The gradient of the weight: windows, transposed, times the output's gradient. The product's rows
//! are input channels by taps, its columns are output channels, and its depth is all windows.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Result, Spec};
use smallvec::SmallVec;

use super::correlation::Channels;
use super::depthwise::DepthwiseGradient;
use super::image::{ImageWindows, PackedWindows, Packing};
use super::slide::Slide;
use super::winograd::{TapPhase, Transforms, WinogradGradient, Workload};
use super::{Sequence, grouped};
use crate::matmul::{
    Axis, BLOCK_DEPTH, BLOCK_ROWS, BlockState, BlockedProduct, CallBuffers, Factors, Left, Matrix,
    Microkernels, Operand, Pair, Part, Prefetcher, ProductEpilogue, ProductSize, Right,
    RowPointers, RowRun, Sum, Target, Terms,
};
use crate::{Level, pool};

/// The numbers of the call's inputs.
pub(super) const GRAD: usize = 0;
pub(super) const IMAGE: usize = 1;

/// The fewest channels to pack at once: a cache line of them.
const FEWEST_PACKED_CHANNELS: usize = 16;
/// The most lines of windows in a block, so that the list of their runs fits on the stack.
const MOST_BLOCK_LINES: usize = 64;
/// Blocks are made shallower until their packed windows are no more operands than this: 128 KiB,
/// which leaves most of an L2 cache to the right side.
const MOST_PACKED_OPERANDS: usize = 1 << 15;
/// A shallower block would take longer to load and store its sums than to add to them.
const LEAST_BLOCK_DEPTH: usize = 16;

/// Finds the gradient by the best method.
pub(crate) fn backward_weight(level: Level, conv: &Conv, call: &Call) -> Box<dyn Launch> {
    let gradient = WeightGradient::new(conv, call);
    let WeightGradient { slides, channels, .. } = gradient;
    if let Some(depthwise) = DepthwiseGradient::new(level, &gradient) {
        return Box::new(depthwise);
    }
    // Pairs are of two images.
    let images = gradient.grad().layout.shape[0];
    let pairs = if images > 1 { Pair::kernels(level, gradient.grad().dtype) } else { None };
    let direct_terms = if pairs.is_some() { Pair::TERMS } else { 1 };
    let workload = Workload { slides, channels, images, windows: gradient.windows(), direct_terms };
    match (Transforms::best(level, &workload), pairs) {
        (Some(transforms), _) => {
            let launch = |phase| -> Box<dyn Launch> {
                Box::new(WinogradGradient::new(level, transforms, phase, &gradient))
            };
            Box::new(Sequence(TapPhase::all(slides).map(launch).collect()))
        }
        (None, Some(pairs)) => Box::new(GradientGemm::new(level, pairs, &gradient)),
        (None, None) => Box::new(GradientGemm::new(level, f32::kernels(level), &gradient)),
    }
}

/// A call for the gradient of a weight.
pub(super) struct WeightGradient<'a> {
    pub call: &'a Call<'a>,
    pub slides: [Slide; 2],
    pub channels: Channels,
}

impl<'a> WeightGradient<'a> {
    fn new(conv: &Conv, call: &'a Call<'a>) -> Self {
        let shape = &call.outputs[0].layout.shape;
        let groups = conv.groups;
        let channels = Channels { groups, inputs: shape[1], outputs: shape[0] / groups };
        Self { call, slides: Slide::of_window(&conv.window), channels }
    }

    /// The gradient of the convolution's output.
    pub fn grad(&self) -> &Spec {
        &self.call.inputs[GRAD]
    }

    pub fn image(&self) -> &Spec {
        &self.call.inputs[IMAGE]
    }

    /// The number of windows down and across an image.
    pub fn windows(&self) -> [usize; 2] {
        let shape = &self.grad().layout.shape;
        [shape[2], shape[3]]
    }

    /// Stores the sums of `batches` products, which share the output channels between them and each
    /// have a row for each input channel and tap. `taps` picks those of the weight that they give.
    pub fn epilogue(
        &self,
        level: Level,
        batches: usize,
        taps: &dyn Fn(&Layout) -> Layout,
    ) -> ProductEpilogue {
        let view = |layout: &Layout| grouped(&taps(layout), 0, batches).permute(&[0, 2, 3, 4, 1]);
        let identity = Map::identity(DType::F32);
        ProductEpilogue::new(level, (&identity, DType::F32), self.call, 1, Some(&view))
    }
}

/// How the windows are cut into blocks of depth. The runs of a left side all have one length, so a
/// block is whole lines, or a part of one line.
struct WindowBlocks {
    lines_in_block: usize,
    blocks_in_line: usize,
    count: usize,
    /// The most windows in one.
    depth: usize,
}

impl WindowBlocks {
    fn new(image: &ImageWindows, packed_channels: usize) -> Self {
        let window_operands = image.planes() * image.window_pixels * packed_channels;
        let deepest =
            (MOST_PACKED_OPERANDS / window_operands).clamp(LEAST_BLOCK_DEPTH, BLOCK_DEPTH);
        let lines = image.count() / image.across;
        let most_lines = (deepest / image.across).clamp(1, MOST_BLOCK_LINES);
        let lines_in_block = lines.div_ceil(lines.div_ceil(most_lines));
        let blocks_in_line = image.across.div_ceil(deepest);
        Self {
            lines_in_block,
            blocks_in_line,
            count: lines.div_ceil(lines_in_block) * blocks_in_line,
            depth: lines_in_block * image.across.div_ceil(blocks_in_line),
        }
    }

    fn windows(&self, image: &ImageWindows, block: usize) -> Range<usize> {
        let first_line = block / self.blocks_in_line * self.lines_in_block;
        let last_line = first_line + self.lines_in_block - 1;
        let columns = pool::split(image.across, self.blocks_in_line, block % self.blocks_in_line);
        let end = last_line * image.across + columns.end;
        first_line * image.across + columns.start..end.min(image.count())
    }
}

/// The gradient as a product on the matmul's microkernel.
struct GradientGemm<O: 'static> {
    image: ImageWindows,
    blocks: WindowBlocks,
    channels: Channels,
    /// The first line of the output's gradient, as pixels by channels.
    grad_line: Matrix,
    grad_pixels: Axis,
    grad_image_stride: isize,
    product: BlockedProduct<O, f32>,
}

impl<O: Operand> GradientGemm<O> {
    fn new(
        level: Level,
        kernels: &'static Microkernels<O, f32>,
        gradient: &WeightGradient,
    ) -> Self {
        let Channels { groups, inputs, outputs } = gradient.channels;
        let mut image = ImageWindows::new(gradient.image(), gradient.slides, gradient.windows());
        if O::TERMS > 1 {
            image.pair_images();
        } else if groups == 1 && image.suits_channels_first() {
            image.packing = Packing::ChannelsFirst;
        }
        // A block of rows may start and end within a channel.
        let spanned_channels = BLOCK_ROWS / image.taps() + 2;
        let packed_channels = spanned_channels.max(FEWEST_PACKED_CHANNELS).min(inputs);
        let blocks = WindowBlocks::new(&image, packed_channels);
        let size = ProductSize {
            batches: groups,
            rows: inputs * image.taps(),
            cols: outputs,
            blocks: blocks.count,
            depth: blocks.depth,
            left_buffer_len: image.packed_len(blocks.depth, packed_channels),
            packed_depth: blocks.depth,
        };
        let epilogue = gradient.epilogue(level, groups, &Layout::clone);
        let grad = gradient.grad();
        Self {
            image,
            blocks,
            channels: gradient.channels,
            grad_line: Matrix::new(grad, [3, 1]),
            grad_pixels: Axis::of(&grad.layout.permute(&[0, 2, 3, 1]), 0..3),
            grad_image_stride: grad.layout.strides[0],
            product: BlockedProduct::new(kernels, size, epilogue),
        }
    }

    fn windows(&self, part: &Part) -> Range<usize> {
        self.blocks.windows(&self.image, part.block)
    }
}

impl<O: Operand> Launch for GradientGemm<O> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let factors = WindowsByGrad { plan: self, image: inputs[IMAGE], grad: inputs[GRAD] };
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&factors, CallBuffers { inputs, outputs }) }
    }
}

/// The two sides of the product, in the buffers of one run.
struct WindowsByGrad<'a, O: 'static> {
    plan: &'a GradientGemm<O>,
    image: &'a Buffer,
    grad: &'a Buffer,
}

impl<O: Operand> WindowsByGrad<'_, O> {
    /// The part's columns, in a run of the pixels of the output's gradient.
    fn grad_rows(&self, part: &Part, pixels: RowRun) -> Matrix {
        let first = part.batch * self.plan.channels.outputs + part.cols.start;
        let line = self.plan.grad_line.within(self.grad);
        line.part(0..1, first..first + part.cols.len()).with_rows(pixels)
    }

    /// # Safety
    /// As [`Factors::right`].
    unsafe fn pack_grad(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let GradientGemm { image, grad_pixels, grad_image_stride, product, .. } = self.plan;
        let windows = self.plan.windows(part);
        // The windows before `paired_end` have a partner, so far on.
        let mut paired_end = windows.start;
        let mut partner = None;
        if let Packing::PairedImages { pairs, distance } = image.packing {
            paired_end = (pairs * image.down * image.across).clamp(windows.start, windows.end);
            partner = Some(distance as isize * grad_image_stride);
        }
        // SAFETY: `new` sized the buffer for a block.
        let panels = unsafe { product.kernels.panels([windows.len(), part.cols.len()], buffer) };
        let mut row = 0;
        for (windows, second) in
            [(windows.start..paired_end, partner), (paired_end..windows.end, None)]
        {
            for pixels in grad_pixels.runs(windows) {
                let source = Terms { first: self.grad_rows(part, pixels), second };
                // SAFETY: each window has a pixel in the gradient, and a row in the panels.
                unsafe { product.kernels.fill_terms(&panels, &source, row, 1) };
                row += pixels.count;
            }
        }
        panels
    }

    /// Makes sure that the block's left buffer holds the channels of the part's rows, and gives its
    /// layout.
    ///
    /// # Safety
    /// As [`Factors::multiply`].
    unsafe fn pack_windows(&self, part: &Part, block: &mut BlockState<O>) -> PackedWindows<'_> {
        let GradientGemm { image, channels, product, .. } = self.plan;
        let needed = part.rows.start / image.taps()..part.rows.end.div_ceil(image.taps());
        let is_stale = needed.end > block.left_contents.end;
        if is_stale {
            let end = needed.end.max(needed.start + FEWEST_PACKED_CHANNELS);
            block.left_contents = needed.start..end.min(channels.inputs);
        }
        let before = part.batch * channels.inputs;
        let held = before + block.left_contents.start..before + block.left_contents.end;
        let packed = image.packed(self.plan.windows(part), held);
        if is_stale {
            // SAFETY: the windows and channels are the image's, and `new` sized the buffer.
            unsafe { packed.pack(product.kernels, self.image, block.left_buffer) };
        }
        packed
    }
}

impl<O: Operand> Factors<O, f32> for WindowsByGrad<'_, O> {
    // The rows of a block share their channels, so there is seldom anything new to fetch.
    fn prefetch_left(&self, _: &Part, _: &mut Prefetcher) {}

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        let windows = self.plan.windows(part);
        let offset = self.plan.grad_pixels.offset(windows.start);
        let stride = self.plan.grad_pixels.stride()?;
        Some(self.grad_rows(part, RowRun { offset, stride, count: windows.len() }))
    }

    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let kernels = self.plan.product.kernels;
        if let Some(memory) = self.right_memory(part)
            && memory.strides[0].unsigned_abs() <= kernels.width
            && let Some(right) = kernels.in_place(&memory)
        {
            return right;
        }
        // SAFETY: the caller makes the same promise.
        unsafe { self.pack_grad(part, buffer) }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<f32>) {
        // SAFETY: the caller makes the same promise.
        let packed = unsafe { self.pack_windows(part, block) };
        let taps = self.plan.image.taps();
        let mut rows = RowPointers::new();
        for row in part.rows.clone() {
            let channel = row / taps - block.left_contents.start;
            let offset = channel * packed.channel_step + packed.tap_offset(row % taps);
            rows.add(block.left_buffer.wrapping_add(offset), 0, 1);
        }
        let runs: SmallVec<[isize; MOST_BLOCK_LINES]> =
            packed.runs().map(|run| packed.run_offset(&run) as isize).collect();
        let len = packed.runs().next().map_or(0, |run| run.len);
        let left =
            Left { runs: &runs, ..Left::plain(rows.all(), len, packed.window_step() as isize) };
        // SAFETY: both sides have an operand for each window of the block.
        unsafe {
            self.plan.product.kernels.multiply(&left, &block.right, target, &mut block.prefetcher)
        }
    }
}
