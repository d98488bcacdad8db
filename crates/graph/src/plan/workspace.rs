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
pub(super) struct Arenas {
    /// The plan that ran last.
    plan: Option<usize>,
    /// For each block of that plan, its part of an arena, if it has one.
    pub parts: Vec<Option<Buffer>>,
    /// The whole arena of each device.
    wholes: Vec<(Device, Buffer)>,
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
    pub(super) fn take(&self, plan: usize, memory: &Memory) -> Result<Arenas> {
        let mut arenas = core::mem::take(&mut *self.0.lock());
        if arenas.plan != Some(plan) {
            arenas.divide(memory)?;
            arenas.plan = Some(plan);
        }
        Ok(arenas)
    }

    pub(super) fn put_back(&self, arenas: Arenas) {
        *self.0.lock() = arenas;
    }
}

impl Arenas {
    /// Cuts the arenas into the blocks of a plan.
    fn divide(&mut self, memory: &Memory) -> Result<()> {
        self.parts.clear();
        for &(device, bytes) in &memory.arenas {
            self.reserve(device, bytes)?;
        }
        let lender: Arc<dyn Lender> = Arc::new(PartOfArena);
        for block in &memory.blocks {
            let Place::Arena(offset) = block.place else {
                self.parts.push(None);
                continue;
            };
            let arena = self.whole(block.device).expect("an arena for each device that needs one");
            let address = arena.handle() + offset;
            // SAFETY: the backend has an alignment, so its handles are addresses. The offset is
            // aligned, the block lies in the arena, and the parts are cleared before that goes.
            let part =
                unsafe { Buffer::lent(block.device.0, address, block.bytes, lender.clone()) };
            self.parts.push(Some(part));
        }
        Ok(())
    }

    fn whole(&self, device: Device) -> Option<&Buffer> {
        let (_, arena) = self.wholes.iter().find(|(other, _)| *other == device)?;
        Some(arena)
    }

    /// Gives `device` an arena of at least this size.
    fn reserve(&mut self, device: Device, bytes: usize) -> Result<()> {
        if self.whole(device).is_some_and(|arena| arena.bytes() >= bytes) {
            return Ok(());
        }
        // The old one goes first, so that the two are never held at once.
        self.wholes.retain(|(other, _)| *other != device);
        // SAFETY: a plan writes each value before it reads it.
        let arena = unsafe { Buffer::uninit(device.0, bytes) }?;
        self.wholes.push((device, arena));
        Ok(())
    }
}
