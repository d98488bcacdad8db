//! Windows times a weight. The product's rows are windows, its columns are output channels, and
//! its depth is cut into blocks of input channels, each ordered by tap and then by channel.

use alloc::boxed::Box;
use core::ops::Range;

use rushlight_kernel::{Buffer, Call, DType, Launch, Layout, Result, Spec};
use smallvec::SmallVec;

use super::depthwise::Depthwise;
use super::filter::Filter;
use super::grouped;
use super::image::{Image, Slide};
use super::winograd::{self, Winograd};
use crate::Level;
use crate::matmul::{
    Ahead, BAND, Block, Blocked, DEPTH, Factors, Finish, Left, Matrix, Operands, Part, Prepacking,
    Right, Rows, Size, Sum, Target,
};

struct Correlation {
    image: Image,
    filter: Filter,
    /// The input channels in a block.
    channels: usize,
    /// With one channel to a group, the groups are the columns.
    depthwise: Option<Depthwise>,
    product: Blocked<f32>,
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
    let depthwise = Depthwise::new(level, groups, [inputs, outputs]);
    let batches = if depthwise.is_some() { 1 } else { groups };
    let view = |layout: &Layout| grouped(&pixels(layout), 1, batches).permute(&[1, 0, 3, 4, 2]);
    let epilogue = call.op.epilogue().expect("an op with an epilogue");
    let finish = Finish::new(level, (epilogue, DType::F32), call, 1, Some(&view));
    let (spec, slides, windows) = image;
    if groups == 1 && winograd::pays(&slides, [inputs, outputs], spec.layout.shape[0], windows) {
        return Box::new(Winograd::new(level, image, weight, call, finish));
    }
    let mut correlation =
        Correlation::new(level, Image::new(spec, slides, windows), weight, depthwise, finish);
    let Correlation { image, channels, product, .. } = &mut correlation;
    let key = || Filter::key(weight, [*channels, product.kernels.width, image.taps()]);
    product.prepacking = Prepacking::new(call, 1, image.count(), key);
    Box::new(correlation)
}

impl Correlation {
    fn new(
        level: Level,
        image: Image,
        weight: &Spec,
        depthwise: Option<Depthwise>,
        finish: Finish,
    ) -> Self {
        let kernels = f32::kernels(level);
        let [groups, outputs, inputs] = [0, 1, 2].map(|dim| weight.layout.shape[dim]);
        let (batches, cols) = if depthwise.is_some() { (1, groups) } else { (groups, outputs) };

        let most = ((DEPTH + DEPTH / 8) / image.taps().max(1)).max(1);
        let channels = inputs.div_ceil(inputs.div_ceil(most));
        let channels =
            if most >= 16 { channels.next_multiple_of(16).min(inputs) } else { channels };
        let (blocks, depth) = (inputs.div_ceil(channels), channels * image.taps());
        let room =
            [image.room(BAND, if depthwise.is_some() { kernels.width } else { channels }), depth];
        let size = Size { batches, rows: image.count(), cols, blocks, depth, room };

        let filter = Filter::new(weight, usize::from(depthwise.is_none()));
        Self { image, filter, channels, depthwise, product: Blocked::new(kernels, size, finish) }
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

impl Launch for Correlation {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&Running { plan: self, inputs }, Operands { inputs, outputs }) }
    }
}

struct Running<'a> {
    plan: &'a Correlation,
    inputs: &'a [&'a Buffer],
}

impl Factors<f32> for Running<'_> {
    fn expect_left(&self, part: &Part, ahead: &mut Ahead) {
        let channels = self.plan.image_channels(part);
        if self.plan.depthwise.is_none() {
            self.plan.image.staged(part.rows.clone(), channels.len()).expect(
                self.inputs[0],
                channels.start,
                ahead,
            );
        }
    }

    fn right_memory(&self, part: &Part) -> Option<Matrix> {
        self.plan.filter.memory(
            self.inputs[1],
            part.batch,
            [self.plan.channels(part), part.cols.clone()],
        )
    }

    unsafe fn right(&self, part: &Part, room: *mut f32) -> Right<f32> {
        let (plan, block) = (self.plan, [self.plan.channels(part), part.cols.clone()]);
        // SAFETY: the block is part of the weight, and `new` asked for the room.
        unsafe { plan.filter.pack(plan.product.kernels, self.inputs[1], part.batch, block, room) }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut Block<f32>, target: &Target<f32>) {
        let (plan, image, kernels) = (self.plan, &self.plan.image, self.plan.product.kernels);
        let with_windows = |channels: Range<usize>, multiply: &mut dyn FnMut(&Left<f32>)| {
            let (staged, mut rows) = (image.staged(part.rows.clone(), channels.len()), Rows::new());
            // SAFETY: the windows and channels are the image's, and `new` asked for the room.
            unsafe { staged.fill(kernels, self.inputs[0], channels.start, block.room) };
            for stretch in staged.stretches() {
                rows.add(block.room.wrapping_add(stretch.offset), staged.step(), stretch.len);
            }
            let runs: SmallVec<[_; 64]> =
                (0..image.planes()).map(|plane| (plane * staged.plane) as isize).collect();
            let (len, step) = match plan.depthwise {
                Some(_) => (image.adjacent, channels.len() as isize),
                None => (image.adjacent * channels.len(), 1),
            };
            multiply(&Left { runs: &runs, ..Left::plain(rows.all(), len, step) });
        };
        let Some(depthwise) = plan.depthwise else {
            // SAFETY: the left side's runs match the rows that `right` packed.
            let mut multiply = |left: &Left<f32>| unsafe {
                kernels.multiply(left, &block.right, target, &mut block.ahead)
            };
            return with_windows(plan.image_channels(part), &mut multiply);
        };
        for (panel, first) in part.cols.clone().step_by(kernels.width).enumerate() {
            // SAFETY: as above, for this panel's channels.
            let mut multiply =
                |left: &Left<f32>| unsafe { depthwise.multiply(left, &block.right, target, panel) };
            with_windows(first..part.cols.end.min(first + kernels.width), &mut multiply);
        }
    }
}
