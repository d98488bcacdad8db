//! Data sets that are derived from others, or from a function. Each passes whole batches through
//! where it can, so that a batch of tensors in memory stays one gather.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use super::dataset::{Examples, within};
use super::{Batch, Dataset};
use crate::context::op;
use crate::error::ensure;
use crate::{Result, Tensor, host};

/// Any data set, whose examples are found when they are asked for. Clones are cheap.
pub struct Lazy<T = (Tensor, Tensor)>(pub(super) Arc<dyn Dataset<Item = T>>);

/// `len` examples, each made by `f` of its position when it is needed.
pub fn from_fn<T: Batch>(
    len: usize,
    f: impl Fn(usize) -> Result<T> + Send + Sync + 'static,
) -> Lazy<T> {
    Lazy(Arc::new(ByExample { len, make: f }))
}

impl<T: Batch> Lazy<T> {
    /// A data set that makes whole batches. An example is the first row of a batch of one.
    pub(super) fn new(
        len: usize,
        make: impl Fn(&[usize]) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(ByBatch { len, make }))
    }

    pub(super) fn mapped<D: Dataset>(
        dataset: D,
        change: impl Fn(D::Item) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Mapped { dataset, change }))
    }

    pub(super) fn part(whole: Arc<dyn Dataset<Item = T>>, positions: Vec<usize>) -> Self {
        Self(Arc::new(Subset { whole, positions }))
    }
}

impl<T: Batch> Dataset for Lazy<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Result<T> {
        op("get", || within(&[index], self.len()))?;
        self.0.get(index)
    }

    fn get_batch(&self, indices: &[usize]) -> Result<T> {
        op("get_batch", || within(indices, self.len()))?;
        self.0.get_batch(indices)
    }

    fn get_each<'a>(&'a self, indices: &[usize]) -> Examples<'a, T> {
        match op("get_batch", || within(indices, self.len())) {
            Ok(()) => self.0.get_each(indices),
            Err(error) => Box::new(core::iter::once(Err(error))),
        }
    }
}

impl<T> Clone for Lazy<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Batch> fmt::Debug for Lazy<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lazy").field("len", &self.len()).finish()
    }
}

struct ByExample<F> {
    len: usize,
    make: F,
}

impl<T: Batch, F: Fn(usize) -> Result<T> + Send + Sync + 'static> Dataset for ByExample<F> {
    type Item = T;

    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> Result<T> {
        (self.make)(index)
    }
}

struct ByBatch<F> {
    len: usize,
    make: F,
}

impl<T: Batch, F: Fn(&[usize]) -> Result<T> + Send + Sync + 'static> Dataset for ByBatch<F> {
    type Item = T;

    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> Result<T> {
        self.get_batch(&[index])?.map_tensors(&mut |batch| batch.select(0, 0))
    }

    fn get_batch(&self, indices: &[usize]) -> Result<T> {
        (self.make)(indices)
    }

    fn get_each<'a>(&'a self, indices: &[usize]) -> Examples<'a, T> {
        rows(self.get_batch(indices), indices.len())
    }
}

/// The `count` examples of a batch.
fn rows<'a, T: Batch>(batch: Result<T>, count: usize) -> Examples<'a, T> {
    Box::new((0..count).map(move |row| {
        batch.as_ref().map_err(Clone::clone)?.map_tensors(&mut |tensor| {
            let shape = tensor.shape();
            ensure!(
                shape.first() == Some(&count),
                Shape,
                "a batch of {count} became {shape:?}, which cannot be split into its examples; put \
                 `map` before `map_batch` and `collate`"
            );
            tensor.select(0, row)
        })
    }))
}

struct Mapped<D, F> {
    dataset: D,
    change: F,
}

impl<D, F, T: Batch> Dataset for Mapped<D, F>
where
    D: Dataset,
    F: Fn(D::Item) -> Result<T> + Send + Sync + 'static,
{
    type Item = T;

    fn len(&self) -> usize {
        self.dataset.len()
    }

    fn get(&self, index: usize) -> Result<T> {
        (self.change)(self.dataset.get(index)?)
    }

    fn get_each<'a>(&'a self, indices: &[usize]) -> Examples<'a, T> {
        Box::new(self.dataset.get_each(indices).map(|example| (self.change)(example?)))
    }
}

struct Subset<T> {
    whole: Arc<dyn Dataset<Item = T>>,
    positions: Vec<usize>,
}

impl<T: Batch> Dataset for Subset<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.positions.len()
    }

    fn get(&self, index: usize) -> Result<T> {
        self.whole.get(self.positions[index])
    }

    fn get_batch(&self, indices: &[usize]) -> Result<T> {
        self.whole.get_batch(&host::collect(indices.iter().map(|&index| self.positions[index]))?)
    }

    fn get_each<'a>(&'a self, indices: &[usize]) -> Examples<'a, T> {
        self.whole.get_each(&Vec::from_iter(indices.iter().map(|&index| self.positions[index])))
    }
}
