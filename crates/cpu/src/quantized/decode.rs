//! Blocks to floats, for lookups and for gradients.

use rushlight_kernel::{Buffer, Call, Launch, Quant, Result};

use super::Kernels;
use super::blocks::{group_len, has_mins};
use crate::pool;
use crate::scratch::Scratch;
use crate::simd::{MAX_LANES, Vector, vectorized};

/// The values in a task.
const TASK: usize = 1 << 14;

pub(super) struct Decode {
    kernels: Kernels,
    offset: usize,
    count: usize,
}

impl Decode {
    pub fn new(kernels: Kernels, call: &Call) -> Self {
        let blocks = &call.inputs[0].layout;
        Self { kernels, offset: blocks.offset, count: blocks.shape[0] }
    }
}

impl Launch for Decode {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let kernels = &self.kernels;
        let format = self.kernels.format;
        let per_task = TASK / format.block_len();
        let groups = TASK / group_len(format) + MAX_LANES;
        pool::try_run(self.count.div_ceil(per_task), |task| {
            let first = task * per_task;
            let len = format.block_len();
            let count = per_task.min(self.count - first);
            let (_scratch, [integers, scales, mins]) =
                Scratch::parts::<f32, 3>([TASK / 4, groups, groups])?;
            let blocks =
                (inputs[0].handle() + self.offset + first * format.block_bytes()) as *const u8;
            // SAFETY: the buffers match the specs, and each task writes its own values.
            unsafe {
                let values = (outputs[0].handle() as *mut f32).add(first * len);
                (kernels.unpack)(blocks, count, 0, integers.cast());
                (kernels.factors)(blocks, count, [scales, mins]);
                (kernels.expand)(format, integers.cast(), [scales, mins], values, count * len);
            }
            Ok(())
        })
    }
}

/// Writes `len` values from their integers, scales and minimums.
pub(super) type Expand = unsafe fn(Quant, *const i8, [*mut f32; 2], to: *mut f32, len: usize);

pub(super) unsafe fn expand<V: Vector>(
    format: Quant,
    integers: *const i8,
    [scales, mins]: [*mut f32; 2],
    to: *mut f32,
    len: usize,
) {
    // SAFETY: the caller's arrays hold `len` values and their groups.
    vectorized!(V, unsafe {
        let shift = group_len(format).ilog2();
        for at in (0..len).step_by(16) {
            let scale = *scales.add(at >> shift);
            let min = if has_mins(format) { *mins.add(at >> shift) } else { 0.0 };
            for (i, integer) in integers.add(at).cast::<[i8; 16]>().read().into_iter().enumerate() {
                *to.add(at + i) = scale * f32::from(integer) - min;
            }
        }
    });
}
