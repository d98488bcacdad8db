//! The gradient of the weight: windows, transposed, times the output's gradient. The product's rows
//! are input channels by taps, its columns are output channels, and its depth is all windows.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Map, Result};
use smallvec::SmallVec;

use super::depthwise::Depthwise;
use super::grouped;
use super::image::{Image, Slide, Staged};
use super::winograd::{self, WinogradGradient};
use crate::matmul::{
    Ahead, Axis, BAND, Block, Blocked, DEPTH, Factors, Finish, Left, Matrix, Operands, Part, Right,
    Rows, Size, Sum, Target,
};
use crate::{Level, pool};

/// The fewest channels to stage at once: a cache line of them.
const CHANNELS: usize = 16;
/// The most lines of windows in a block.
const LINES: usize = 64;
/// Blocks are made shallower until their staged windows are no more elements than this.
const STAGED: usize = 1 << 15;

struct WeightGradient {
    image: Image,
    /// One pixel of the output's gradient, as a row of channels.
    grad: Matrix,
    pixels: Axis,
    /// The input and output channels of a group.
    group: [usize; 2],
    /// The runs of a left side have one length, so a block is whole lines, or a part of one line.
    lines_in_block: usize,
    blocks_in_line: usize,
    depthwise: Option<Depthwise>,
    product: Blocked<f32>,
}

/// Finds the gradient by the best method.
pub(crate) fn backward_weight(level: Level, conv: &Conv, call: &Call) -> Box<dyn Launch> {
    let (grad, weight) = (&call.inputs[0].layout.shape, &call.outputs[0].layout.shape);
    let (slides, group) = (Slide::pair(conv), [weight[1], weight[0] / conv.groups]);
    let depthwise = Depthwise::new(level, conv.groups, group);
    let batches = if depthwise.is_some() { 1 } else { conv.groups };
    let view = |layout: &Layout| grouped(layout, 0, batches).permute(&[0, 2, 3, 4, 1]);
    let finish = Finish::new(level, (&Map::identity(DType::F32), DType::F32), call, 1, Some(&view));
    if conv.groups == 1 && winograd::pays(&slides, group, grad[0], &grad[2..]) {
        return Box::new(WinogradGradient::new(level, slides, call, finish));
    }
    Box::new(WeightGradient::new(level, conv, call, depthwise, finish))
}

impl WeightGradient {
    fn new(
        level: Level,
        conv: &Conv,
        call: &Call,
        depthwise: Option<Depthwise>,
        finish: Finish,
    ) -> Self {
        let (kernels, grad, weight) =
            (f32::kernels(level), &call.inputs[0], &call.outputs[0].layout);
        let image = Image::new(&call.inputs[1], Slide::pair(conv), &grad.layout.shape[2..]);
        let group = [weight.shape[1], weight.shape[0] / conv.groups];
        let (batches, cols, channels) = match depthwise {
            Some(_) => (1, conv.groups, kernels.width),
            None => (conv.groups, group[1], group[0].min(CHANNELS.max(BAND / image.taps() + 2))),
        };

        let deepest = (STAGED / (image.planes() * image.advance * channels)).clamp(16, DEPTH);
        let (width, lines) = (image.windows[1], image.count() / image.windows[1]);
        let lines_in_block = lines.div_ceil(lines.div_ceil((deepest / width).clamp(1, LINES)));
        let blocks_in_line = width.div_ceil(deepest);
        let blocks = lines.div_ceil(lines_in_block) * blocks_in_line;
        let depth = lines_in_block * width.div_ceil(blocks_in_line);
        let room = [image.room(depth, channels), depth];
        let size = Size { batches, rows: group[0] * image.taps(), cols, blocks, depth, room };

        let pixels = Axis::of(&grad.layout.permute(&[0, 2, 3, 1]), 0..3);
        let (grad, product) = (Matrix::new(grad, [3, 1]), Blocked::new(kernels, size, finish));
        Self { image, grad, pixels, group, lines_in_block, blocks_in_line, depthwise, product }
    }

    fn windows(&self, part: &Part) -> Range<usize> {
        let width = self.image.windows[1];
        let line = part.block / self.blocks_in_line * self.lines_in_block;
        let columns = pool::split(width, self.blocks_in_line, part.block % self.blocks_in_line);
        let end = (line + self.lines_in_block - 1) * width + columns.end;
        line * width + columns.start..end.min(self.image.count())
    }
}

impl Launch for WeightGradient {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&Running { plan: self, inputs }, Operands { inputs, outputs }) }
    }
}

struct Running<'a> {
    plan: &'a WeightGradient,
    inputs: &'a [&'a Buffer],
}

impl Running<'_> {
    /// Gives `multiply` the part's rows, from a copy at `room` of the channels from `first`.
    fn with_rows(
        &self,
        part: &Part,
        staged: &Staged,
        (room, first): (*mut f32, usize),
        multiply: impl FnOnce(&Left<f32>),
    ) {
        let (taps, mut rows) = (self.plan.image.taps(), Rows::new());
        for row in part.rows.clone() {
            rows.add(room.wrapping_add(staged.tap(row % taps) + row / taps - first), 0, 1);
        }
        let runs: SmallVec<[_; LINES]> = staged.stretches().map(|it| it.offset as isize).collect();
        let len = staged.stretches().next().map_or(0, |stretch| stretch.len);
        multiply(&Left { runs: &runs, ..Left::plain(rows.all(), len, staged.step()) });
    }
}

impl Factors<f32> for Running<'_> {
    // The bands of a block share their channels, so there is seldom anything new to fetch.
    fn expect_left(&self, _: &Part, _: &mut Ahead) {}

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        let (plan, windows) = (self.plan, self.plan.windows(part));
        let first = part.batch * plan.group[1] + part.cols.start;
        let grad = plan.grad.within(self.inputs[0]).part(0..1, first..first + part.cols.len());
        Some(grad.with_rows((
            plan.pixels.offset(windows.start),
            plan.pixels.stride()?,
            windows.len(),
        )))
    }

    unsafe fn right(&self, part: &Part, room: *mut f32) -> Right<f32> {
        let (plan, kernels, windows) =
            (self.plan, self.plan.product.kernels, self.plan.windows(part));
        let first = part.batch * plan.group[1] + part.cols.start;
        let grad = plan.grad.within(self.inputs[0]).part(0..1, first..first + part.cols.len());
        let compact =
            self.right_memory(part).filter(|it| it.strides[0].unsigned_abs() <= kernels.width);
        if let Some(right) = compact.and_then(|it| kernels.in_place(&it)) {
            return right;
        }
        // SAFETY: each window has a pixel in the gradient, and a row in the room.
        unsafe {
            let (panels, mut row) = (kernels.panels([windows.len(), part.cols.len()], room), 0);
            for run in plan.pixels.runs(windows) {
                kernels.fill(&panels, &grad.with_rows(run), row, 1);
                row += run.2;
            }
            panels
        }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut Block<f32>, target: &Target<f32>) {
        let (plan, image, kernels) = (self.plan, &self.plan.image, self.plan.product.kernels);
        if let Some(depthwise) = plan.depthwise {
            for (panel, first) in part.cols.clone().step_by(kernels.width).enumerate() {
                let staged =
                    image.staged(plan.windows(part), kernels.width.min(part.cols.end - first));
                // SAFETY: the windows and channels are the image's, and `new` asked for the room.
                unsafe {
                    staged.fill(kernels, self.inputs[1], first, block.room);
                    self.with_rows(part, &staged, (block.room, 0), |left| {
                        depthwise.multiply(left, &block.right, target, panel)
                    });
                }
            }
            return;
        }
        let needed = part.rows.start / image.taps()..part.rows.end.div_ceil(image.taps());
        let stale = needed.end > block.held.end;
        if stale {
            block.held = needed.start..needed.end.max(needed.start + CHANNELS).min(plan.group[0]);
        }
        let staged = image.staged(plan.windows(part), block.held.len());
        // SAFETY: as above.
        unsafe {
            if stale {
                staged.fill(
                    kernels,
                    self.inputs[1],
                    part.batch * plan.group[0] + block.held.start,
                    block.room,
                );
            }
            self.with_rows(part, &staged, (block.room, block.held.start), |left| {
                kernels.multiply(left, &block.right, target, &mut block.ahead)
            });
        }
    }
}
