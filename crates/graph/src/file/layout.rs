//! Layouts as they are stored.

use alloc::vec::Vec;
use core::cmp::Reverse;

use rushlight_kernel::{DType, Layout, Spec};
use serde::{Deserialize, Serialize};

use super::names::Text;
use super::validate::{self, Checked, require};

/// A shape, its strides and an offset.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredLayout(Vec<usize>, Vec<isize>, usize);

impl StoredLayout {
    pub fn new(layout: &Layout) -> Self {
        Self(layout.shape.to_vec(), layout.strides.to_vec(), layout.offset)
    }

    /// Not yet validated.
    pub fn read(&self) -> Layout {
        Layout { shape: self.0[..].into(), strides: self.1[..].into(), offset: self.2 }
    }
}

/// A kernel's output: a dtype, a shape, and its dimensions from the outermost in memory. So no file
/// can describe one that is not dense.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredOutput(Text<DType>, Vec<usize>, Vec<usize>);

impl StoredOutput {
    pub fn new(Spec { dtype, layout }: &Spec) -> Self {
        // A dimension of size 1 has the stride of the next one out.
        let mut order: Vec<_> = (0..layout.rank()).collect();
        order.sort_by_key(|&dim| (Reverse(layout.strides[dim]), layout.shape[dim] <= 1));
        Self(Text(*dtype), layout.shape.to_vec(), order)
    }

    pub fn read(&self) -> Checked<Spec> {
        let Self(Text(dtype), shape, order) = self;
        validate::shape(shape)?;
        require!(
            order.len() == shape.len() && (0..shape.len()).all(|dim| order.contains(&dim)),
            "{order:?} is no order for the dimensions of {shape:?}"
        );
        Ok(Spec { dtype: *dtype, layout: Layout::dense(shape, order.iter().copied()) })
    }
}
