//! What a data set gives: a tensor, or several.

use alloc::vec::Vec;

use crate::error::{bail, ensure};
use crate::{Result, Tensor};

/// One example, or a batch of them: a tensor, or a tuple or vector of these.
pub trait Batch: Sized + Send + Sync + 'static {
    /// Joins examples along a new first dimension.
    fn stack(items: Vec<Self>) -> Result<Self>;

    /// The same structure, with `f` of each tensor.
    fn map_tensors(&self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self>;
}

impl Batch for Tensor {
    fn stack(items: Vec<Self>) -> Result<Self> {
        if let Some([a, b]) = items.windows(2).find(|pair| pair[0].shape() != pair[1].shape()) {
            let a = a.shape();
            let b = b.shape();
            bail!(
                Shape,
                "cannot batch {a:?} with {b:?}; resize them, or make the data set `padded`"
            );
        }
        Tensor::stack(&items, 0)
    }

    fn map_tensors(&self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        f(self)
    }
}

impl<T: Batch> Batch for Vec<T> {
    fn stack(items: Vec<Self>) -> Result<Self> {
        let count = items.first().map_or(0, Vec::len);
        let mut parts: Vec<Vec<T>> = (0..count).map(|_| Vec::new()).collect();
        for item in items {
            ensure!(item.len() == count, Shape, "cannot batch {count} parts with {}", item.len());
            for (part, value) in parts.iter_mut().zip(item) {
                part.push(value);
            }
        }
        parts.into_iter().map(T::stack).collect()
    }

    fn map_tensors(&self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        self.iter().map(|part| part.map_tensors(f)).collect()
    }
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        impl<$($part: Batch),*> Batch for ($($part,)*) {
            fn stack(items: Vec<Self>) -> Result<Self> {
                let parts: ($(Vec<$part>,)*) = items.into_iter().collect();
                Ok(($($part::stack(parts.$at)?,)*))
            }

            fn map_tensors(&self, f: &mut dyn FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
                Ok(($(self.$at.map_tensors(f)?,)*))
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
