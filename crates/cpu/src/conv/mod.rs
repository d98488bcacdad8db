//! Convolution and its two gradients. Channels run along vectors, and windows are never unfolded.
//!
//! The forward pass and the input's gradient are both a [`Correlation`], which takes the first of
//! these methods that suits it. The weight's gradient has the same choice.
//!
//! | Method | For |
//! |---|---|
//! | [`depthwise`] | Groups of one channel, or of so few that a vector holds whole groups |
//! | [`pointwise`] | A window of one pixel, which is a matmul |
//! | [`winograd`] | 3×3 windows, or 4×4 ones of stride 2, over enough channels |
//! | [`implicit_gemm`] | All others |

mod backward_input;
mod backward_weight;
mod correlation;
mod depthwise;
mod filter;
mod image;
mod implicit_gemm;
mod pointwise;
mod slide;
mod winograd;

use alloc::boxed::Box;
use alloc::vec::Vec;

pub(crate) use backward_input::backward_input;
pub(crate) use backward_weight::backward_weight;
use correlation::Correlation;
pub(crate) use depthwise::Depthwise;
use rushlight_kernel::named::Conv;
use rushlight_kernel::{Buffer, Call, Launch, Layout, Result};

use crate::Level;

pub(crate) fn forward(level: Level, conv: &Conv, call: &Call) -> Box<dyn Launch> {
    Correlation::of_conv(conv, call).prepare(level)
}

/// Splits dimension `dim` into groups and their members.
fn grouped(layout: &Layout, dim: usize, groups: usize) -> Layout {
    let mut layout = layout.clone();
    layout.shape[dim] /= groups;
    layout.strides.insert(dim, layout.strides[dim] * layout.shape[dim] as isize);
    layout.shape.insert(dim, groups);
    layout
}

/// Launches that each write a part of one call's outputs.
struct Sequence(Vec<Box<dyn Launch>>);

impl Launch for Sequence {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        for launch in &self.0 {
            // SAFETY: each launch was prepared for a part of this call.
            unsafe { launch.run(inputs, outputs) }?;
        }
        Ok(())
    }
}
