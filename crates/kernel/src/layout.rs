//! Where each element of an array lies in its buffer. The six views (reshape, permute, expand,
//! slice, flip and window) only rewrite this description, so they copy nothing.
//!
//! Arguments are trusted: the caller has checked them and reported any mistake.

mod addresses;
#[cfg(test)]
mod tests;

use core::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use crate::DType;

/// The size of each dimension, or a list of dimensions.
pub type Shape = SmallVec<[usize; 5]>;
/// The distance between neighbours along each dimension, in elements.
pub type Strides = SmallVec<[isize; 5]>;

/// Element `[i, j, ..]` lies at `offset + i * strides[0] + j * strides[1] + ..`.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Layout {
    /// The size of each dimension. Sizes of 0, and no dimensions at all, are ordinary.
    pub shape: Shape,
    /// Zero where a dimension is broadcast, negative where it is flipped, and arbitrary where
    /// its size is 1.
    pub strides: Strides,
    /// Where the first element lies.
    pub offset: usize,
}

// Layouts are cloned for every op, and `SmallVec::clone` goes element by element.
impl Clone for Layout {
    fn clone(&self) -> Self {
        let shape = Shape::from_slice(&self.shape);
        let strides = Strides::from_slice(&self.strides);
        Self { shape, strides, offset: self.offset }
    }
}

/// All that a kernel knows of an operand before it runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Spec {
    /// The type of the elements.
    pub dtype: DType,
    /// Where they lie.
    pub layout: Layout,
}

impl Spec {
    /// A row-major array.
    pub fn contiguous(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, layout: Layout::contiguous(shape) }
    }

    /// The least size of a buffer that holds this array.
    pub fn bytes(&self) -> usize {
        self.layout.extent().saturating_mul(self.dtype.size())
    }
}

impl Layout {
    /// Row-major order.
    pub fn contiguous(shape: &[usize]) -> Self {
        Self::dense(shape, 0..shape.len())
    }

    /// No gaps, with the dimensions nested in `order`, outermost first.
    pub fn dense(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut step = 1isize;
        for dim in order.rev() {
            strides[dim] = step;
            step = step.saturating_mul(shape[dim].max(1) as isize);
        }
        Self { shape: Shape::from_slice(shape), strides, offset: 0 }
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// One more than the highest address, or 0 if there are no elements.
    pub fn extent(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let mut extent = self.offset + 1;
        for (size, stride) in self.dims() {
            let reach = (size - 1).saturating_mul(stride.max(0) as usize);
            extent = extent.saturating_add(reach);
        }
        extent
    }

    /// The size and stride of each dimension.
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements lie in row-major order without gaps, starting at `offset`.
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        for (size, stride) in self.dims().rev() {
            if size != 1 && stride != step {
                // An empty array is contiguous, whatever its strides.
                return self.shape.contains(&0);
            }
            step *= size as isize;
        }
        true
    }

    /// Whether one stored element stands for several.
    pub fn is_broadcast(&self) -> bool {
        self.dims().any(|(size, stride)| size > 1 && stride == 0)
    }

    /// The dimensions from outermost in memory to innermost. Those whose stride says nothing,
    /// being broadcast or of size 1, keep their place.
    pub fn order(&self) -> Shape {
        let has_stride = |dim: &usize| self.shape[*dim] > 1 && self.strides[*dim] != 0;
        let mut sorted: Shape = (0..self.rank()).filter(has_stride).collect();
        sorted.sort_by_key(|&dim| Reverse(self.strides[dim].unsigned_abs()));

        let mut order: Shape = (0..self.rank()).collect();
        for (place, dim) in (0..self.rank()).filter(has_stride).zip(sorted) {
            order[place] = dim;
        }
        order
    }

    /// A dense layout of `shape` whose dimensions nest as this one's do. This is how
    /// channels-last order, where the shape says NCHW but a pixel's channels lie side by side,
    /// passes from an op's input to its output.
    pub fn dense_like(&self, shape: &[usize]) -> Self {
        if self.is_contiguous() {
            return Self::contiguous(shape);
        }
        Self::dense(shape, self.order().into_iter())
    }
}

// The six views.
impl Layout {
    /// The same elements in row-major order under another shape, unless that needs a copy.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut result = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.is_contiguous() {
            return Some(result);
        }
        // Each new dimension must be a factor of one merged dimension, or it has no one stride.
        let innermost_first = (0..self.rank()).rev();
        let mut merged = merge_dims(&self.shape, [self].into_iter(), innermost_first).into_iter();
        // The part of the current one that has not been dealt out yet, and its stride.
        let mut remaining = 1;
        let mut stride = 0;
        for (dim, &size) in shape.iter().enumerate().rev() {
            if remaining == 1 && size != 1 {
                let next = merged.next()?;
                remaining = next.size;
                stride = self.strides[next.innermost];
            }
            if !remaining.is_multiple_of(size) {
                return None;
            }
            result.strides[dim] = stride;
            remaining /= size;
            stride *= size as isize;
        }
        Some(result)
    }

    /// Dimension `i` of the result is dimension `order[i]` of this layout.
    pub fn permute(&self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&dim| self.shape[dim]).collect();
        let strides = order.iter().map(|&dim| self.strides[dim]).collect();
        Self { shape, strides, offset: self.offset }
    }

    /// Repeats dimensions of size 1, and adds leading ones, to reach `shape`.
    pub fn expand(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.rank();
        let mut strides: Strides = smallvec![0; shape.len()];
        for (dim, (size, stride)) in self.dims().enumerate() {
            strides[added + dim] = if size == shape[added + dim] { stride } else { 0 };
        }
        Self { shape: Shape::from_slice(shape), strides, offset: self.offset }
    }

    /// `len` positions of `dim`, from `start`, `step` apart.
    pub fn slice(&self, dim: usize, start: usize, len: usize, step: usize) -> Self {
        let mut result = self.clone();
        result.shape[dim] = len;
        if result.numel() > 0 {
            result.offset = self.offset.wrapping_add_signed(start as isize * self.strides[dim]);
        }
        if len > 1 {
            result.strides[dim] *= step as isize;
        }
        result
    }

    /// Reverses `dim`.
    pub fn flip(&self, dim: usize) -> Self {
        let size = self.shape[dim];
        let mut result = self.slice(dim, size.saturating_sub(1), size, 1);
        result.strides[dim] *= -1;
        result
    }

    /// Sliding windows along `dim`, which then counts them; a new last dimension runs through one.
    pub fn window(&self, dim: usize, size: usize, step: usize, dilation: usize) -> Self {
        let span = (size * dilation + 1).saturating_sub(dilation);
        let count = (self.shape[dim] - span) / step + 1;
        let mut result = self.slice(dim, 0, count, step);
        result.shape.push(size);
        result.strides.push(self.strides[dim] * dilation as isize);
        result
    }
}

/// Neighbouring dimensions that one loop can walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MergedDim {
    /// The product of their sizes.
    pub size: usize,
    /// The innermost of them, whose stride is the loop's.
    pub innermost: usize,
}

/// Merges each of `dims` into the one before it, wherever all `layouts` step evenly from one to
/// the other. Both lists are innermost first. Dimensions of size 1 in `shape` are left out.
#[inline]
pub fn merge_dims<'a>(
    shape: &[usize],
    layouts: impl Iterator<Item = &'a Layout> + Clone,
    dims: impl Iterator<Item = usize>,
) -> SmallVec<[MergedDim; 5]> {
    let continues = |inner: MergedDim, dim: usize| {
        layouts.clone().all(|Layout { strides, .. }| {
            strides[dim] == strides[inner.innermost].wrapping_mul(inner.size as isize)
        })
    };
    let mut merged = SmallVec::<[MergedDim; 5]>::new();
    for dim in dims.filter(|&dim| shape[dim] != 1) {
        match merged.last_mut() {
            Some(inner) if continues(*inner, dim) => inner.size *= shape[dim],
            _ => merged.push(MergedDim { size: shape[dim], innermost: dim }),
        }
    }
    merged
}
