//! Windows times a weight. The product's rows are windows, its columns are output channels, and
//! its depth is cut into blocks of input channels, each ordered by tap and then by channel.

use core::ops::Range;

use rushlight_kernel::{Buffer, Call, Launch, Layout, Map, Result, Spec};
use smallvec::SmallVec;

use super::depthwise::Depthwise;
use super::grouped;
use super::image::Image;
use crate::Level;
use crate::matmul::{
    Axis, BAND, Block, Blocked, DEPTH, Factors, Finish, Left, Matrix, Operands, Part, Right, Rows,
    Size, Sum, Target,
};

pub(super) struct Correlation {
    image: Image,
    /// The first tap of the first group, as input channels by output channels.
    weight: Matrix,
    group_stride: isize,
    taps: Axis,
    /// The input channels in a block.
    channels: usize,
    /// With one channel to a group, the groups are the columns.
    depthwise: Option<Depthwise>,
    product: Blocked<f32>,
}

impl Correlation {
    /// `weight` is `[groups, outputs, inputs, kh, kw]`. `pixels` picks, from an operand of the
    /// epilogue, the pixels that the image's windows give.
    pub fn new(
        level: Level,
        image: Image,
        weight: &Spec,
        epilogue: &Map,
        call: &Call,
        pixels: &dyn Fn(&Layout) -> Layout,
    ) -> Self {
        let kernels = f32::kernels(level);
        let [groups, outputs, inputs] = [0, 1, 2].map(|dim| weight.layout.shape[dim]);
        let depthwise = Depthwise::new(level, groups, [inputs, outputs]);
        let (batches, cols) = if depthwise.is_some() { (1, groups) } else { (groups, outputs) };

        let most = ((DEPTH + DEPTH / 8) / image.taps().max(1)).max(1);
        let channels = inputs.div_ceil(inputs.div_ceil(most));
        let channels =
            if most >= 16 { channels.next_multiple_of(16).min(inputs) } else { channels };
        let (blocks, depth) = (inputs.div_ceil(channels), channels * image.taps());
        let room =
            [image.room(BAND, if depthwise.is_some() { kernels.width } else { channels }), depth];
        let size = Size { batches, rows: image.count(), cols, blocks, depth, room };

        let view = |layout: &Layout| grouped(&pixels(layout), 1, batches).permute(&[1, 0, 3, 4, 2]);
        Self {
            image,
            weight: Matrix::new(weight, [2, usize::from(depthwise.is_none())]),
            group_stride: weight.layout.strides[0],
            taps: Axis::of(&weight.layout, 3..5),
            channels,
            depthwise,
            product: Blocked::new(
                kernels,
                size,
                Finish::new::<f32>(level, epilogue, call, 1, Some(&view)),
            ),
        }
    }

    /// A block's input channels, within their group.
    fn channels(&self, part: &Part) -> Range<usize> {
        part.block * self.channels..self.weight.shape[0].min((part.block + 1) * self.channels)
    }
}

impl Launch for Correlation {
    fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        // SAFETY: the buffers match the specs that the product was planned from.
        unsafe { self.product.run(&Running { plan: self, inputs }, Operands { inputs, outputs }) }
    }
}

struct Running<'a> {
    plan: &'a Correlation,
    inputs: &'a [&'a Buffer],
}

impl Factors<f32> for Running<'_> {
    unsafe fn right(&self, part: &Part, room: *mut f32) -> Right<f32> {
        let (plan, kernels, taps) = (self.plan, self.plan.product.kernels, self.plan.image.taps());
        let group =
            plan.weight.within(self.inputs[1]).moved(part.batch as isize * plan.group_stride);
        let weight = group.part(plan.channels(part), part.cols.clone());
        let [channels, cols] = weight.shape;
        // SAFETY: each channel and tap is in the weight, and has its row in the room.
        unsafe {
            let panels = kernels.panels([taps * channels, cols], room);
            match plan.taps.stride() {
                // Adjacent taps can be loaded as a vector, forwards, whichever way they run.
                Some(way @ (1 | -1)) if taps > 2 => {
                    let lowest = if way == 1 { 0 } else { taps - 1 };
                    for channel in 0..channels {
                        let offset = channel as isize * weight.strides[0] - lowest as isize;
                        let source = weight.with_rows((offset, 1, taps));
                        kernels.fill(
                            &panels,
                            &source,
                            lowest * channels + channel,
                            way * channels as isize,
                        );
                    }
                }
                _ => (0..taps).for_each(|tap| {
                    kernels.fill(&panels, &weight.moved(plan.taps.offset(tap)), tap * channels, 1)
                }),
            }
            panels
        }
    }

    unsafe fn multiply(&self, part: &Part, block: &mut Block<f32>, target: &Target<f32>) {
        let (plan, image, kernels) = (self.plan, &self.plan.image, self.plan.product.kernels);
        let with_windows = |channels: Range<usize>, multiply: &dyn Fn(&Left<f32>)| {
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
            let (first, channels) = (part.batch * plan.weight.shape[0], plan.channels(part));
            // SAFETY: the left side's runs match the rows that `right` packed.
            let multiply =
                |left: &Left<f32>| unsafe { kernels.multiply(left, &block.right, target) };
            return with_windows(first + channels.start..first + channels.end, &multiply);
        };
        for (panel, first) in part.cols.clone().step_by(kernels.width).enumerate() {
            // SAFETY: as above, for this panel's channels.
            let multiply =
                |left: &Left<f32>| unsafe { depthwise.multiply(left, &block.right, target, panel) };
            with_windows(first..part.cols.end.min(first + kernels.width), &multiply);
        }
    }
}
