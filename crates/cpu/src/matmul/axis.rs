//! Several dimensions taken as one: the batch of a product, or the pixels that are its rows.

use core::mem::MaybeUninit;
use core::ops::Range;

use rushlight_kernel::Layout;
use smallvec::SmallVec;

use super::BLOCK_ROWS;

/// Sizes and strides, innermost first, merged where they step evenly.
#[derive(Clone, Default)]
pub(crate) struct Axis(SmallVec<[(usize, isize); 3]>);

/// Evenly spaced rows. The distances are in elements.
#[derive(Clone, Copy)]
pub(crate) struct RowRun {
    pub offset: isize,
    pub stride: isize,
    pub count: usize,
}

impl Axis {
    /// From sizes and strides, outermost first.
    #[inline]
    pub fn new(dims: impl DoubleEndedIterator<Item = (usize, isize)>) -> Self {
        let mut merged = Self::default();
        for (size, stride) in dims.rev().filter(|&(size, _)| size != 1) {
            match merged.0.last_mut() {
                Some(inner) if inner.0 as isize * inner.1 == stride => inner.0 *= size,
                _ => merged.0.push((size, stride)),
            }
        }
        merged
    }

    /// Some of a layout's dimensions.
    #[inline]
    pub fn of(layout: &Layout, dims: Range<usize>) -> Self {
        Self::new(dims.map(|dim| (layout.shape[dim], layout.strides[dim])))
    }

    /// The distance between all neighbours, if there is just one.
    pub fn stride(&self) -> Option<isize> {
        (self.0.len() <= 1).then(|| self.0.first().map_or(1, |dim| dim.1))
    }

    /// How far element `index` is from the first.
    #[inline]
    pub fn offset(&self, mut index: usize) -> isize {
        let Some((outermost, inner)) = self.0.split_last() else { return 0 };
        let mut offset = 0;
        for &(size, stride) in inner {
            offset += (index % size) as isize * stride;
            index /= size;
        }
        offset + index as isize * outermost.1
    }

    /// Cuts `range` into evenly spaced runs, and gives each one's offset, stride and length.
    #[inline]
    pub fn runs(&self, mut range: Range<usize>) -> impl Iterator<Item = RowRun> {
        let (size, stride) = self.0.first().copied().unwrap_or((1, 1));
        core::iter::from_fn(move || {
            let start = range.clone().next()?;
            let left = if self.0.len() > 1 { size - start % size } else { usize::MAX };
            range.start += left.min(range.len());
            Some(RowRun { offset: self.offset(start), stride, count: range.start - start })
        })
    }
}

/// Room for a pointer to each row of a band.
pub(crate) struct RowPointers<T> {
    pointers: [MaybeUninit<*mut T>; BLOCK_ROWS],
    len: usize,
}

impl<T> RowPointers<T> {
    #[inline]
    pub fn new() -> Self {
        Self { pointers: [MaybeUninit::uninit(); BLOCK_ROWS], len: 0 }
    }

    /// Adds `count` rows, `step` apart, and returns all so far.
    #[inline]
    pub fn add(&mut self, first: *const T, step: isize, count: usize) -> &[*mut T] {
        let mut next = first.cast_mut();
        for row in &mut self.pointers[self.len..][..count] {
            next = row.write(next).wrapping_offset(step);
        }
        self.len += count;
        self.all()
    }

    /// Adds the rows in `range` of an axis that starts at `origin`.
    #[inline]
    pub fn add_along(&mut self, origin: *const T, axis: &Axis, range: Range<usize>) -> &[*mut T] {
        for RowRun { offset, stride, count } in axis.runs(range) {
            self.add(origin.wrapping_offset(offset), stride, count);
        }
        self.all()
    }

    #[inline]
    pub fn all(&self) -> &[*mut T] {
        // SAFETY: `add` wrote this many.
        unsafe { self.pointers[..self.len].assume_init_ref() }
    }
}
