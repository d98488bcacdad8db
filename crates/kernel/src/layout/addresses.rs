//! The address of each element, and how the addresses of two layouts compare.

use smallvec::smallvec;

use super::{Layout, Shape, Strides};

impl Layout {
    /// The address of the element at `index`.
    pub fn address(&self, index: &[usize]) -> usize {
        let steps = index.iter().zip(&self.strides).map(|(&i, &stride)| i as isize * stride);
        self.offset.wrapping_add_signed(steps.sum())
    }

    /// Calls `visit` with each index, in row-major order.
    pub fn for_each_index(&self, mut visit: impl FnMut(&[usize])) {
        let mut index: Shape = smallvec![0; self.rank()];
        for _ in 0..self.numel() {
            visit(&index);
            for dim in (0..self.rank()).rev() {
                index[dim] = (index[dim] + 1) % self.shape[dim];
                if index[dim] != 0 {
                    break;
                }
            }
        }
    }

    /// Whether some order of the dimensions is contiguous.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.permute(&self.order()).is_contiguous()
    }

    /// Whether both layouts give every element the same address.
    pub fn matches(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.offset == other.offset
            && self.dims().zip(&other.strides).all(|((size, a), &b)| size <= 1 || a == b)
    }

    /// This layout, sliced, flipped, split and permuted just as `dense` must be to give `view`.
    /// `dense` has this layout's shape and no offset. There is none if `view` runs on from one
    /// dimension of `dense` into another.
    pub fn seen_as(&self, dense: &Self, view: &Self) -> Option<Self> {
        let origin = dense.index_at(view.offset);
        // The corners of the part of `dense` that the view covers.
        let mut least = origin.clone();
        let mut greatest = origin.clone();
        let mut strides = Strides::new();
        for (size, stride) in view.dims() {
            if size <= 1 || stride == 0 {
                strides.push(0);
                continue;
            }
            let dim = dense.dim_walked_by(stride)?;
            let step = stride / dense.strides[dim];
            let reach = (size - 1) * step.unsigned_abs();
            if step > 0 {
                greatest[dim] += reach;
            } else {
                least[dim] = least[dim].checked_sub(reach)?;
            }
            strides.push(step * self.strides[dim]);
        }
        let is_inside = greatest.iter().zip(&dense.shape).all(|(last, size)| last < size);
        let offset = self.address(&origin);
        is_inside.then(|| Self { shape: view.shape.clone(), strides, offset })
    }

    /// The inverse of [`address`](Self::address), for a dense layout with no offset.
    fn index_at(&self, address: usize) -> Shape {
        let coordinate = |(size, stride): (usize, isize)| {
            if size > 1 { address / stride as usize % size } else { 0 }
        };
        self.dims().map(coordinate).collect()
    }

    /// The outermost dimension along which `stride` is a whole number of steps.
    fn dim_walked_by(&self, stride: isize) -> Option<usize> {
        let divides = |&dim: &usize| self.shape[dim] > 1 && stride % self.strides[dim] == 0;
        (0..self.rank()).filter(divides).max_by_key(|&dim| self.strides[dim])
    }
}
