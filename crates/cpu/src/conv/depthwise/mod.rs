//! Convolutions with one channel to a group. There is no sum over channels, and so no use for the
//! matmul's microkernel: each lane of a vector is one channel's own convolution.
//!
//! Groups of `g` channels, where a vector holds whole groups, are the sum of `g` such convolutions.
//! In *pass* `p`, input channel `c` gives its share of output channel `c ^ p`, which is in its own
//! group. So lanes are permuted once for each pass, and not for each tap.
//!
//! Bytes go the same way, as floats: their sums are small enough to be exact.

mod filter;
mod forward;
mod kernels;
mod line;
mod lookahead;
mod source;
mod strips;
mod weight;

pub(crate) use forward::Depthwise;
pub(super) use weight::DepthwiseGradient;

use super::correlation::Channels;
use super::slide::Slide;
use crate::Level;
use crate::simd::{HAS_VECTORS, Vector, with_vector};

/// The greatest stride, dilation or padding. The kernels know padding by its offset in a line, which
/// must not wrap round.
const MOST_DISTANCE: usize = 1 << 12;

/// Whether there are several groups, each with as many inputs as outputs, and a whole number of
/// them fill a vector. A group that fills one alone is quicker as a product of its own.
fn suits(level: Level, channels: Channels, slides: [Slide; 2]) -> bool {
    let Channels { groups, inputs, outputs } = channels;
    let lanes = with_vector!(level, V => V::LANES);
    let is_narrow = groups > 1 && inputs == outputs && inputs < lanes && inputs.is_power_of_two();
    let longest = |slide: &Slide| slide.stride.max(slide.dilation).max(slide.origin.unsigned_abs());
    HAS_VECTORS && is_narrow && slides.iter().all(|slide| longest(slide) <= MOST_DISTANCE)
}
