//! The gradient of the weight: windows, transposed, times the output's gradient. The product's rows
//! are input channels by taps, its columns are output channels, and its depth is all windows.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Result};
use smallvec::SmallVec;

use super::depthwise::{Depthwise, Summing};
use super::image::{Image, Slide, Staged};
use super::winograd::{Phase, Transforms, WinogradGradient};
use super::{Phases, grouped};
use crate::matmul::{
    Axis, BLOCK_DEPTH, BLOCK_ROWS, BlockState, BlockedProduct, CallBuffers, Factors, Left, Matrix,
    Microkernels, Operand, Pair, Part, Prefetcher, ProductEpilogue, ProductSize, Right,
    RowPointers, RowRun, Sum, Target, Terms,
};
use crate::{Level, pool};

/// The fewest channels to stage at once: a cache line of them.
const CHANNELS: usize = 16;
/// The most lines of windows in a block.
const LINES: usize = 64;
/// Blocks are made shallower until their staged windows are no more elements than this.
const STAGED: usize = 1 << 15;

struct WeightGradient<O: 'static> {
    image: Image,
    /// One pixel of the output's gradient, as a row of channels.
    grad: Matrix,
    pixels: Axis,
    /// The distance between images of that gradient.
    image_stride: isize,
    /// The input and output channels of a group.
    group: [usize; 2],
    /// The runs of a left side have one length, so a block is whole lines, or a part of one line.
    lines_in_block: usize,
    blocks_in_line: usize,
    depthwise: Option<Depthwise<O>>,
    product: BlockedProduct<O, f32>,
}

/// Finds the gradient by the best method.
pub(crate) fn backward_weight(level: Level, conv: &Conv, call: &Call) -> Box<dyn Launch> {
    let (grad, weight) = (&call.inputs[0].layout.shape, &call.outputs[0].layout.shape);
    let (slides, group) = (Slide::pair(conv), [weight[1], weight[0] / conv.groups]);
    let depthwise = Depthwise::new(level, conv.groups, group, Summing::Pixels);
    let batches = if depthwise.is_some() { 1 } else { conv.groups };
    // `taps` picks those of the weight that a launch gives.
    let finish = |taps: &dyn Fn(&Layout) -> Layout| {
        let view = |layout: &Layout| grouped(&taps(layout), 0, batches).permute(&[0, 2, 3, 4, 1]);
        ProductEpilogue::new(level, (&Map::identity(DType::F32), DType::F32), call, 1, Some(&view))
    };
    // Pairs are of two images.
    let can_pair = grad[0] > 1 && depthwise.is_none();
    let pairs = if can_pair { Pair::kernels(level, call.inputs[0].dtype) } else { None };
    let terms = if pairs.is_some() { Pair::TERMS } else { 1 };
    if conv.groups == 1
        && let Some(transforms) =
            Transforms::best(level, &slides, group, grad[0], &grad[2..], terms)
    {
        let launch = |phase: Phase| -> Box<dyn Launch> {
            let finish = finish(&|weight| phase.taps(weight));
            Box::new(WinogradGradient::new(level, transforms, phase, call, finish))
        };
        return Box::new(Phases(Phase::all(slides).map(launch).collect()));
    }
    let finish = finish(&Layout::clone);
    match pairs {
        Some(kernels) => Box::new(WeightGradient::new(kernels, conv, call, None, finish)),
        None => Box::new(WeightGradient::new(f32::kernels(level), conv, call, depthwise, finish)),
    }
}

impl<O: Operand> WeightGradient<O> {
    fn new(
        kernels: &'static Microkernels<O, f32>,
        conv: &Conv,
        call: &Call,
        depthwise: Option<Depthwise<O>>,
        finish: ProductEpilogue,
    ) -> Self {
        let (grad, weight) = (&call.inputs[0], &call.outputs[0].layout);
        let image = Image::new(&call.inputs[1], Slide::pair(conv), &grad.layout.shape[2..]);
        let image = image.summed_over_pixels::<O>();
        let group = [weight.shape[1], weight.shape[0] / conv.groups];
        let (batches, cols, channels) = match depthwise {
            Some(_) => (1, weight.shape[0], kernels.width),
            None => {
                (conv.groups, group[1], group[0].min(CHANNELS.max(BLOCK_ROWS / image.taps() + 2)))
            }
        };

        let deepest = (STAGED / (image.planes() * image.advance * channels)).clamp(16, BLOCK_DEPTH);
        let (width, lines) = (image.windows[1], image.count() / image.windows[1]);
        let lines_in_block = lines.div_ceil(lines.div_ceil((deepest / width).clamp(1, LINES)));
        let blocks_in_line = width.div_ceil(deepest);
        let blocks = lines.div_ceil(lines_in_block) * blocks_in_line;
        let depth = lines_in_block * width.div_ceil(blocks_in_line);
        let left_buffer_len = image.room(depth, channels);
        let size = ProductSize {
            batches,
            rows: group[0] * image.taps(),
            cols,
            blocks,
            depth,
            left_buffer_len,
            packed_depth: depth,
        };

        let pixels = Axis::of(&grad.layout.permute(&[0, 2, 3, 1]), 0..3);
        Self {
            image,
            grad: Matrix::new(grad, [3, 1]),
            pixels,
            image_stride: grad.layout.strides[0],
            group,
            lines_in_block,
            blocks_in_line,
            depthwise,
            product: BlockedProduct::new(kernels, size, finish),
        }
    }

    fn windows(&self, part: &Part) -> Range<usize> {
        let width = self.image.windows[1];
        let line = part.block / self.blocks_in_line * self.lines_in_block;
        let columns = pool::split(width, self.blocks_in_line, part.block % self.blocks_in_line);
        let end = (line + self.lines_in_block - 1) * width + columns.end;
        line * width + columns.start..end.min(self.image.count())
    }
}

impl<O: Operand> Launch for WeightGradient<O> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe {
            self.product.run(&Running { plan: self, inputs }, CallBuffers { inputs, outputs })
        }
    }
}

struct Running<'a, O: 'static> {
    plan: &'a WeightGradient<O>,
    inputs: &'a [&'a Buffer],
}

impl<O: Operand> Running<'_, O> {
    /// Gives `multiply` the part's rows, from a staged copy. `channel` finds the staged copy's
    /// first value of each of a group's channels.
    fn with_rows(
        &self,
        part: &Part,
        staged: &Staged,
        channel: impl Fn(usize) -> *mut O,
        multiply: impl FnOnce(&Left<O>),
    ) {
        let (taps, mut rows) = (self.plan.image.taps(), RowPointers::new());
        for row in part.rows.clone() {
            rows.add(channel(row / taps).wrapping_add(staged.tap(row % taps)), 0, 1);
        }
        let runs: SmallVec<[_; LINES]> =
            staged.stretches().map(|stretch| stretch.offset as isize).collect();
        let len = staged.stretches().next().map_or(0, |stretch| stretch.len);
        multiply(&Left { runs: &runs, ..Left::plain(rows.all(), len, staged.step()) });
    }

    /// The part's columns of the first pixel of the output's gradient.
    fn grad(&self, part: &Part) -> Matrix {
        let first = part.batch * self.plan.group[1] + part.cols.start;
        self.plan.grad.within(self.inputs[0]).part(0..1, first..first + part.cols.len())
    }
}

impl<O: Operand> Factors<O, f32> for Running<'_, O> {
    // The bands of a block share their channels, so there is seldom anything new to fetch.
    fn prefetch_left(&self, _: &Part, _: &mut Prefetcher) {}

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        let (pixels, windows) = (&self.plan.pixels, self.plan.windows(part));
        Some(self.grad(part).with_rows(RowRun {
            offset: pixels.offset(windows.start),
            stride: pixels.stride()?,
            count: windows.len(),
        }))
    }

    unsafe fn right(&self, part: &Part, buffer: *mut O) -> Right<O> {
        let (plan, kernels) = (self.plan, self.plan.product.kernels);
        if let Some(memory) = self.right_memory(part)
            && memory.strides[0].unsigned_abs() <= kernels.width
            && let Some(right) = kernels.in_place(&memory)
        {
            return right;
        }
        let windows = plan.windows(part);
        let (paired, second) = plan.image.partners.map_or((0, None), |partners| {
            let per_image = plan.image.windows[0] * plan.image.windows[1];
            (partners.count * per_image, Some(partners.distance as isize * plan.image_stride))
        });
        let paired = paired.clamp(windows.start, windows.end);
        // SAFETY: `new` asked for room to pack a block.
        let panels = unsafe { kernels.panels([windows.len(), part.cols.len()], buffer) };
        let mut row = 0;
        for (windows, second) in [(windows.start..paired, second), (paired..windows.end, None)] {
            for run in plan.pixels.runs(windows) {
                let source = Terms { first: self.grad(part).with_rows(run), second };
                // SAFETY: each window has a pixel in the gradient, and a row in the panels.
                unsafe { kernels.fill_terms(&panels, &source, row, 1) };
                row += run.count;
            }
        }
        panels
    }

    unsafe fn multiply(&self, part: &Part, block: &mut BlockState<O>, target: &Target<f32>) {
        let (plan, image, kernels) = (self.plan, &self.plan.image, self.plan.product.kernels);
        let staging = block.left_buffer;
        if let Some(depthwise) = &plan.depthwise {
            let channels: SmallVec<[_; BLOCK_ROWS]> =
                part.rows.clone().map(|row| row / image.taps()).collect();
            for (panel, first) in part.cols.clone().step_by(kernels.width).enumerate() {
                let staged =
                    image.staged(plan.windows(part), kernels.width.min(part.cols.end - first));
                // SAFETY: the windows and channels are the image's, and `new` asked for the room.
                unsafe {
                    staged.fill(kernels, self.inputs[1], first, staging);
                    self.with_rows(
                        part,
                        &staged,
                        |_| staging,
                        |left| depthwise.multiply(left, &channels, &block.right, target, panel),
                    );
                }
            }
            return;
        }
        let needed = part.rows.start / image.taps()..part.rows.end.div_ceil(image.taps());
        let stale = needed.end > block.left_contents.end;
        if stale {
            block.left_contents =
                needed.start..needed.end.max(needed.start + CHANNELS).min(plan.group[0]);
        }
        let (staged, first) = (
            image.staged(plan.windows(part), block.left_contents.len()),
            block.left_contents.start,
        );
        // SAFETY: as above.
        unsafe {
            if stale {
                staged.fill(kernels, self.inputs[1], part.batch * plan.group[0] + first, staging);
            }
            self.with_rows(
                part,
                &staged,
                |channel| staging.add(channel - first),
                |left| kernels.multiply(left, &block.right, target, &mut block.prefetcher),
            );
        }
    }
}
