//! A task's working memory, carved from one piece of scratch.

use core::marker::PhantomData;
use core::slice;

use rushlight_kernel::Result;

use super::AttentionProblem;
use super::product::PanelCache;
use super::tile::{Tile, pitch};
use crate::scratch::Scratch;
use crate::simd::MAX_LANES;

#[derive(Default)]
pub(super) struct Workspace(Option<Scratch>);

impl Workspace {
    /// Calls `lay_out` twice: to measure what it asks for, and then with that much memory.
    #[inline]
    pub fn carve<'a, T>(&'a mut self, lay_out: impl Fn(&mut Carver<'a>) -> T) -> Result<T> {
        let mut measure = Carver { start: None, capacity: 0, used: 0, workspace: PhantomData };
        lay_out(&mut measure);
        let capacity = measure.used;
        let scratch = self.0.insert(Scratch::new::<f32>(capacity)?);
        let start = Some(scratch.pointer());
        Ok(lay_out(&mut Carver { start, capacity, used: 0, workspace: PhantomData }))
    }
}

/// Hands out the pieces of a [`Workspace`], each of which starts on a cache line.
pub(super) struct Carver<'a> {
    /// `None` while it only measures. Its pieces are then empty.
    start: Option<*mut f32>,
    capacity: usize,
    used: usize,
    workspace: PhantomData<&'a mut [f32]>,
}

impl<'a> Carver<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Option<*mut f32> {
        let offset = self.used;
        self.used = offset.saturating_add(len);
        let start = self.start?;
        assert!(self.used <= self.capacity);
        Some(start.wrapping_add(offset))
    }

    /// A tile of zeros.
    #[inline]
    pub fn tile(&mut self, [rows, columns]: [usize; 2]) -> Tile<'a> {
        let len = rows.saturating_mul(pitch(columns));
        let Some(start) = self.take(len) else { return Tile::new(&mut [], [0, 0]) };
        // SAFETY: these elements lie in the scratch, and no other piece has them.
        let values = unsafe {
            start.write_bytes(0, len);
            slice::from_raw_parts_mut(start, len)
        };
        Tile::new(values, [rows, columns])
    }

    /// A place to pack matrices of up to this shape.
    #[inline]
    pub fn panels(
        &mut self,
        problem: &AttentionProblem,
        [rows, columns]: [usize; 2],
    ) -> PanelCache<'a> {
        let len = problem.kernels.packed_len(rows, columns).next_multiple_of(MAX_LANES);
        let buffer = match self.take(len) {
            // SAFETY: these elements lie in the scratch, and no other piece has them.
            Some(start) => unsafe { slice::from_raw_parts_mut(start.cast(), len) },
            None => &mut [],
        };
        PanelCache::new(problem, buffer)
    }
}
