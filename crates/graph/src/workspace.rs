//! The working memory that all the plans of a function share: on each device one arena, as large
//! as the largest has needed.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Lender, Result};
use rushlight_system::Lock;

use crate::{Device, Memory, Place};

/// Working memory, which is kept between calls.
#[derive(Default)]
pub struct Workspace(Lock<Arenas>);

#[derive(Default)]
pub(crate) struct Arenas {
    /// For each block of the plan that ran last, its part of an arena, if it has one.
    pub parts: Vec<Option<Buffer>>,
    /// That plan.
    plan: Option<usize>,
    arenas: Vec<(Device, Buffer)>,
}

/// A part's memory goes back with its whole arena.
struct PartOfArena;

impl Lender for PartOfArena {
    unsafe fn take_back(&self, _: usize, _: usize) {}
}

impl Workspace {
    /// Gives the memory back until a plan next needs it.
    pub fn release(&self) {
        *self.0.lock() = Arenas::default();
    }

    /// Takes the arenas for one call of a plan. A call on another thread meanwhile makes its own.
    pub(crate) fn take(&self, plan: usize, memory: &Memory) -> Result<Arenas> {
        let mut arenas = core::mem::take(&mut *self.0.lock());
        if arenas.plan != Some(plan) {
            arenas.divide(memory)?;
            arenas.plan = Some(plan);
        }
        Ok(arenas)
    }

    pub(crate) fn put_back(&self, arenas: Arenas) {
        *self.0.lock() = arenas;
    }
}

impl Arenas {
    fn divide(&mut self, memory: &Memory) -> Result<()> {
        self.parts.clear();
        for &(device, bytes) in &memory.arenas {
            self.arenas.retain(|(other, arena)| *other != device || arena.bytes() >= bytes);
            if self.arenas.iter().all(|(other, _)| *other != device) {
                // SAFETY: a plan writes each value before it reads it.
                self.arenas.push((device, unsafe { Buffer::uninit(device.0, bytes) }?));
            }
        }
        let lender: Arc<dyn Lender> = Arc::new(PartOfArena);
        for block in &memory.blocks {
            let arena = self.arenas.iter().find(|(device, _)| *device == block.device);
            self.parts.push(match (&block.place, arena) {
                // SAFETY: the backend has an alignment, so its handles are addresses. The offset is
                // aligned, the block lies in the arena, and the parts are cleared before that goes.
                (Place::Arena(offset), Some((device, arena))) => Some(unsafe {
                    Buffer::lent(device.0, arena.handle() + offset, block.bytes, lender.clone())
                }),
                _ => None,
            });
        }
        Ok(())
    }
}
