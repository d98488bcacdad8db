//! Finds how long each value lives, and gives it a register for that long. Using few registers
//! keeps a block in the L1 cache.

use smallvec::{SmallVec, smallvec};

use super::code::{Code, Place, Slot, Varies};
use super::sweep::WIDEST;
use super::{BLOCK, steps};
use crate::memory::ALIGNMENT;

/// For each value, the number of the last step that reads it, counting from 1; or 0 if none does.
pub(super) type LastReads = SmallVec<[u32; 32]>;

/// A register that values take in turn.
struct Shared {
    element_size: usize,
    offset: usize,
    last_read: u32,
}

impl Code {
    /// Drops the steps that `results` do not need, which fusion and passed-on inputs leave behind.
    pub(super) fn prune(&mut self, results: &[Slot]) -> LastReads {
        let mut last_reads: LastReads = smallvec![0; self.values.len()];
        let last = &mut last_reads[..];
        results.iter().for_each(|&result| last[result as usize] = u32::MAX);
        for step in self.steps.iter().rev() {
            if last[step.result as usize] != 0 {
                step.args().iter().for_each(|&arg| last[arg as usize] |= 1);
            }
        }
        self.steps.retain(|step| last[step.result as usize] != 0);
        for (number, step) in (1..).zip(&self.steps) {
            step.args().iter().for_each(|&arg| last[arg as usize] = last[arg as usize].max(number));
        }
        last_reads
    }

    /// Gives a register to each result that is not an output, and adds up the cost.
    pub(super) fn allocate(&mut self, last_reads: &[u32]) {
        let mut shared = SmallVec::<[Shared; 8]>::new();
        for (number, step) in (1..).zip(&self.steps) {
            let always = step.varies == Varies::ALWAYS;
            let result = step.result as usize;
            if always {
                self.cost += steps::cost(step.operation, self.values[step.args[0] as usize].dtype);
            }
            let value = &mut self.values[result];
            let last_read = last_reads[result];
            if value.place != Place::Unplaced {
                continue;
            }
            // Hoisted values last from block to block. Others may overwrite their own arguments.
            let element_size = value.dtype.size();
            let offset = self.register_bytes;
            let is_free = |register: &&mut Shared| {
                always && register.element_size == element_size && register.last_read <= number
            };
            if let Some(free) = shared.iter_mut().find(is_free) {
                (value.place, free.last_read) = (Place::Register(free.offset), last_read);
                continue;
            }
            value.place = Place::Register(offset);
            if always {
                shared.push(Shared { element_size, offset, last_read });
            }
            // The extra cache line staggers the registers over the cache's sets.
            self.register_bytes +=
                if step.varies.is_single() { WIDEST } else { element_size * BLOCK + ALIGNMENT };
        }
    }
}
