//! Matrix products, in the manner of GotoBLAS and BLIS: the right side is packed into panels, and
//! a microkernel holds one tile of the result in registers.
//!
//! | Here | In BLIS | |
//! |---|---|---|
//! | [`Left`], [`Right`], [`Target`] | A, B, C | The two sides and the result |
//! | depth | k | The dimension that is summed over |
//! | [`TILE_ROWS`] by [`Microkernels::width`] | MR by NR | A tile |
//! | [`BLOCK_ROWS`], [`BLOCK_DEPTH`] | MC, KC | A block of the left side |
//!
//! Read from the inside out: [`microkernel`], [`kernels`], [`pack`], [`blocked`] and [`epilogue`],
//! which convolution and attention use too. Then [`strategy`] and [`launch`] feed them a matmul.

mod axis;
mod blocked;
mod copy;
mod dot;
mod doubles;
mod epilogue;
mod kernels;
mod launch;
mod matrix;
mod microkernel;
mod pack;
mod pairs;
mod partition;
mod prefetch;
mod prepacked;
mod register;
mod scratch_matrix;
mod split_k;
mod strategy;
mod target;
mod tiny;

use alloc::boxed::Box;

pub(crate) use axis::{Axis, RowPointers, RowRun};
pub(crate) use blocked::{BlockState, BlockedProduct, Factors};
pub(crate) use epilogue::{CallBuffers, ProductEpilogue};
pub(crate) use kernels::Microkernels;
use launch::Matmul;
pub(crate) use matrix::{Matrix, Terms};
pub(crate) use microkernel::{Left, Right, TILE_ROWS};
pub(crate) use pairs::Pair;
pub(crate) use partition::{Part, ProductSize, TASK_WORK};
pub(crate) use prefetch::{Prefetcher, prefetch};
pub(crate) use prepacked::{PackedMemory, Prepacked, Prepacking};
pub(crate) use register::{Operand, Sum};
use rushlight_kernel::{Call, Computed, Launch, Map};
pub(crate) use scratch_matrix::{ScratchMatrix, Strided};
pub(crate) use split_k::SplitK;
use strategy::Sides;
pub(crate) use target::Target;

use crate::simd::Level;

/// The most rows that are multiplied, and go through the epilogue, at once. It is a whole number of
/// tiles, and of vectors too, for an output that must be transposed.
pub(crate) const BLOCK_ROWS: usize = 8 * TILE_ROWS;
/// The microkernel's steps in a block. A tile's rows of the left side then fill under half of an L1
/// cache, and loading and storing its sums takes about a hundredth of its time.
pub(crate) const BLOCK_DEPTH: usize = 512;

pub(crate) fn prepare(level: Level, epilogue: &Map, call: &Call) -> Box<dyn Launch> {
    let dtype = call.inputs[0].dtype;
    if let Some(kernels) = Pair::kernels(level, dtype) {
        let sides = Sides::new(call);
        if !sides.suit_dots::<Pair>() {
            return Box::new(Matmul::new(level, kernels, sides, epilogue, call));
        }
    }
    match Computed::of(dtype) {
        Computed::F32 => prepare_widened::<f32>(level, epilogue, call),
        Computed::F64 => prepare_widened::<f64>(level, epilogue, call),
        Computed::I64 => prepare_widened::<i64>(level, epilogue, call),
        Computed::Bool => unreachable!("bools are not multiplied"),
    }
}

/// Prepares a product whose operands are widened to the type of its sums.
fn prepare_widened<T: Sum>(level: Level, epilogue: &Map, call: &Call) -> Box<dyn Launch> {
    if let Some(launch) = tiny::prepare::<T>(level, epilogue, call) {
        return launch;
    }
    Box::new(Matmul::new(level, T::kernels(level), Sides::new(call), epilogue, call))
}
