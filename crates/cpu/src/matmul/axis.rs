//! Several dimensions taken as one: the batch of a product, or the pixels that are its rows.

use core::mem::MaybeUninit;
use core::ops::Range;

use rushlight_kernel::Layout;
use smallvec::SmallVec;

use super::BLOCK_ROWS;

/// Dimensions, innermost first, merged where they step evenly.
#[derive(Clone, Default)]
pub(crate) struct Axis(SmallVec<[Dimension; 3]>);

#[derive(Clone, Copy)]
struct Dimension {
    size: usize,
    stride: isize,
}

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
                Some(inner) if inner.size as isize * inner.stride == stride => inner.size *= size,
                _ => merged.0.push(Dimension { size, stride }),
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
        match self.0[..] {
            [] => Some(1),
            [only] => Some(only.stride),
            _ => None,
        }
    }

    /// How far element `index` is from the first.
    #[inline]
    pub fn offset(&self, mut index: usize) -> isize {
        let Some((outermost, inner)) = self.0.split_last() else { return 0 };
        let mut offset = 0;
        for &Dimension { size, stride } in inner {
            offset += (index % size) as isize * stride;
            index /= size;
        }
        offset + index as isize * outermost.stride
    }

    /// Cuts `range` into evenly spaced runs.
    #[inline]
    pub fn runs(&self, mut range: Range<usize>) -> impl Iterator<Item = RowRun> {
        let Dimension { size, stride } =
            self.0.first().copied().unwrap_or(Dimension { size: 1, stride: 1 });
        core::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let mut count = range.len();
            if self.0.len() > 1 {
                count = count.min(size - range.start % size);
            }
            let offset = self.offset(range.start);
            range.start += count;
            Some(RowRun { offset, stride, count })
        })
    }
}

/// A pointer to each row of a block, on the stack.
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
            row.write(next);
            next = next.wrapping_offset(step);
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
