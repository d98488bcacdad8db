//! Maps, by an interpreter whose every step is a vector loop over a block that fits the L1 cache.
//!
//! [`lower`] turns a program into such [`steps`], once. A [`Frame`] holds one thread's registers
//! and runs the steps on a block of rows and columns. Three drivers choose the blocks: [`Pass`]
//! for a plain map, [`Epilogue`] for a product's tiles, and the reductions.

mod code;
mod copy;
#[allow(dead_code, reason = "the products call it")]
mod epilogue;
mod frame;
mod lower;
mod pass;
mod steps;
mod sweep;

use alloc::boxed::Box;
use alloc::vec::Vec;

pub(crate) use code::Code;
#[allow(unused_imports, reason = "the products name it")]
pub(crate) use epilogue::Epilogue;
pub(crate) use frame::{Frame, View};
pub(crate) use lower::Lowering;
pub(crate) use pass::Pass;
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
    let (inputs, outputs) = (map.program.inputs, map.program.outputs.len());
    if call.outputs.len() == outputs {
        return Box::new(Pass::new(level, map, call.inputs, call.outputs, call.in_place));
    }
    let mut batch = Batch { inputs, outputs, passes: Vec::new(), ends: Vec::new(), work: 0 };
    for (group, results) in call.outputs.chunks(outputs).enumerate() {
        let pairs = call.in_place.iter().filter(|(_, output)| output / outputs == group);
        let pairs: SmallVec<[_; 4]> = pairs.map(|(i, o)| (i % inputs, o % outputs)).collect();
        let pass = Pass::new(level, map, &call.inputs[group * inputs..][..inputs], results, &pairs);
        batch.work += pass.work();
        batch.ends.push(batch.ends.last().unwrap_or(&0) + pass.blocks());
        batch.passes.push(pass);
    }
    Box::new(batch)
}

/// One program on several groups of operands, whose blocks are shared out as one sequence.
struct Batch {
    /// The inputs and outputs of each group.
    inputs: usize,
    outputs: usize,
    passes: Vec<Pass>,
    /// The number of blocks up to the end of each group.
    ends: Vec<usize>,
    work: usize,
}

impl Launch for Batch {
    fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let blocks = self.ends.last().copied().unwrap_or(0);
        let tasks = task_count(self.work, blocks);
        pool::try_run(tasks, |task| {
            let mut share = pool::split(blocks, tasks, task);
            while !share.is_empty() {
                let group = self.ends.partition_point(|&end| end <= share.start);
                let (pass, end) = (&self.passes[group], self.ends[group].min(share.end));
                let first = self.ends[group] - pass.blocks();
                let inputs = addresses(&inputs[group * self.inputs..][..self.inputs]);
                let outputs = addresses(&outputs[group * self.outputs..][..self.outputs]);
                // SAFETY: the buffers are the call's, and no other task has these blocks.
                unsafe {
                    pass.run_blocks(inputs.chain(outputs), share.start - first..end - first)
                }?;
                share.start = end;
            }
            Ok(())
        })
    }
}
