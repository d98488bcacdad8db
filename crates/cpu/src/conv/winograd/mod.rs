//! Winograd's methods for 3×3 convolutions: F(2×2) finds a tile of 4 pixels from 16 multiplications,
//! not 36, and F(4×4) one of 16 from 36, not 144. For the 2×2 [phases](phase) of a 4×4 convolution
//! of stride 2, or of its transpose, F(4×4) takes 25 and not 64.
//!
//! Tiles of the image and the weight are each [transformed](transform) into that many points. Each
//! point is then an ordinary product over channels, and a last transform turns the sums into
//! pixels. The error is that of a direct sum whose every pixel were as large as the tile's
//! greatest, and about twice that for F(4×4). Points are always f32, since rounding them to bf16
//! would multiply its error as well.

mod forward;
mod phase;
mod points;
mod rules;
mod transform;
mod weight;

pub(super) use forward::Winograd;
pub(super) use phase::TapPhase;
pub(super) use transform::Transforms;
pub(super) use weight::WinogradGradient;

use super::correlation::Channels;
use super::slide::Slide;
use crate::Level;

/// The input channels, and the output channels, that are transformed at once: a panel of them.
const BLOCK_CHANNELS: usize = 64;
/// With fewer channels vectors are part empty, and with fewer tiles the microkernel's rows are.
const FEWEST_CHANNELS: usize = 16;
const FEWEST_TILES: usize = 16;
/// Each phase passes over the whole image, so more than four would wait for memory.
const MOST_STRIDE: usize = 2;

// The time that each point of a transform takes for one channel, or for one pair of channels of the
// weight, in multiply-adds of the microkernel. They are counts of loads, stores and additions.
const IMAGE_COST: usize = 8;
const OUTPUT_COST: usize = 6;
const WEIGHT_COST: usize = 8;

/// What the choice of a method depends on.
pub(super) struct Workload {
    pub slides: [Slide; 2],
    pub channels: Channels,
    pub images: usize,
    /// The number of windows down and across an image.
    pub windows: [usize; 2],
    /// The terms that each multiply-add of a direct sum would take.
    pub direct_terms: usize,
}

impl Workload {
    fn tiles(&self, side: usize) -> usize {
        self.images * self.windows[0].div_ceil(side) * self.windows[1].div_ceil(side)
    }

    fn channel_pairs(&self) -> u64 {
        (self.channels.inputs * self.channels.outputs) as u64
    }

    fn suits(&self, method: &Transforms) -> bool {
        let stride = self.slides[0].stride;
        let has_its_taps = |slide: &Slide| {
            slide.size == method.taps * stride && slide.stride == stride && slide.dilation == 1
        };
        self.slides.iter().all(has_its_taps) && self.tiles(method.tile) >= FEWEST_TILES
    }

    /// The time of a direct sum, in multiply-adds.
    fn direct_cost(&self) -> u64 {
        let terms = self.tiles(1) * self.slides[0].size * self.slides[1].size;
        terms as u64 * self.channel_pairs() / self.direct_terms as u64
    }

    /// The same by one of Winograd's methods.
    fn cost(&self, method: &Transforms) -> u64 {
        let Channels { inputs, outputs, .. } = self.channels;
        // A tile is transformed again for each block of the other side's channels.
        let image = IMAGE_COST * inputs * outputs.div_ceil(BLOCK_CHANNELS);
        let output = OUTPUT_COST * outputs * inputs.div_ceil(BLOCK_CHANNELS);
        let each_tile = self.channel_pairs() + (image + output) as u64;
        let weight = WEIGHT_COST as u64 * self.channel_pairs();
        let each_point = self.tiles(method.tile) as u64 * each_tile + weight;
        let phases = self.slides[0].stride * self.slides[1].stride;
        (phases * method.points()) as u64 * each_point
    }
}

impl Transforms {
    /// The quickest method, unless the direct sum is quicker.
    pub(super) fn best(level: Level, workload: &Workload) -> Option<&'static Self> {
        let Channels { groups, inputs, outputs } = workload.channels;
        let has_few_channels = inputs.min(outputs) < FEWEST_CHANNELS;
        if groups > 1 || has_few_channels || workload.slides[0].stride > MOST_STRIDE {
            return None;
        }
        let suitable = Self::all(level).iter().filter(|method| workload.suits(method));
        let best = suitable.min_by_key(|method| workload.cost(method))?;
        (workload.cost(best) < workload.direct_cost()).then_some(best)
    }
}
