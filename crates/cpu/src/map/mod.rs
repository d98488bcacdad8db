//! Maps, by an interpreter whose every step is a vector loop over a block that fits the L1 cache.
//!
//! [`lower`] turns a program into such [`steps`], once. A [`Frame`] holds one thread's registers
//! and runs the steps on a block of rows and columns. Three drivers choose the blocks: [`Pass`]
//! for a plain map, [`Epilogue`] for a product's tiles, and the reductions.

mod activation;
mod code;
mod copy;
mod epilogue;
mod frame;
mod idioms;
mod integers;
mod lower;
mod pass;
mod pattern;
mod peephole;
mod reals;
mod registers;
mod steps;
mod sweep;

use alloc::boxed::Box;

pub(crate) use code::{Code, Slot};
pub(crate) use epilogue::{Epilogue, Tiles};
pub(crate) use frame::{Frame, View};
pub(crate) use lower::{Lowering, Slots};
pub(crate) use pass::{Pass, Passes};
use rushlight_kernel::{Buffer, Call, Launch, Map, Result};
use smallvec::SmallVec;

use crate::{Level, pool};

/// The most elements in a block. Memory is scarcer than time where there is no `std`.
pub(crate) const BLOCK: usize = if cfg!(target_os = "none") { 64 } else { 1024 };

/// The least work that is worth a task, in the units of [`Code::cost`]: a few microseconds.
pub(crate) const GRAIN: usize = 1 << 16;

/// How many tasks to share `work` among, where that has no effect on the result.
pub(crate) fn task_count(work: usize, pieces: usize) -> usize {
    match work / GRAIN {
        0 | 1 => 1,
        worthwhile => worthwhile.min(pieces).min(8 * pool::threads()).max(1),
    }
}

/// The addresses of some buffers.
pub(crate) fn addresses<'a>(buffers: &'a [&Buffer]) -> impl Iterator<Item = usize> + Clone + 'a {
    buffers.iter().map(|buffer| buffer.handle())
}

pub(crate) fn prepare(level: Level, map: &Map, call: &Call) -> Box<dyn Launch> {
    let inputs = map.program.inputs;
    let outputs = map.program.outputs.len();
    if call.outputs.len() == outputs {
        return Box::new(Pass::new(level, map, call.inputs, call.outputs, call.in_place));
    }
    let groups = call.outputs.chunks(outputs).enumerate().map(|(group, results)| {
        let pairs = call.in_place.iter().filter(|(_, output)| output / outputs == group);
        let pairs: SmallVec<[_; 4]> = pairs.map(|(i, o)| (i % inputs, o % outputs)).collect();
        Pass::new(level, map, &call.inputs[group * inputs..][..inputs], results, &pairs)
    });
    Box::new(Batch { inputs, outputs, passes: groups.collect() })
}

/// One program on several groups of operands.
struct Batch {
    /// The inputs and outputs of each group.
    inputs: usize,
    outputs: usize,
    passes: Passes,
}

impl Launch for Batch {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let operands = |group: usize| {
            let inputs = addresses(&inputs[group * self.inputs..][..self.inputs]);
            inputs.chain(addresses(&outputs[group * self.outputs..][..self.outputs]))
        };
        // SAFETY: the buffers are the call's, and each group has its outputs to itself.
        unsafe { self.passes.run_together(operands) }
    }
}
