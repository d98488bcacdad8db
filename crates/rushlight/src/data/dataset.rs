//! Examples by position.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::draws::permutation;
use super::padding::{pad_alike, pad_each};
use super::{Batch, Lazy, concat, pad_batch};
use crate::context::{self, op};
use crate::error::ensure;
use crate::{Result, Scalar, Tensor, host};

pub(super) type Examples<'a, T> = Box<dyn Iterator<Item = Result<T>> + 'a>;

/// Examples that can be fetched in any order.
pub trait Dataset: Send + Sync + 'static {
    /// An example, such as `(Tensor, Tensor)`. A batch has the same type.
    type Item: Batch;

    /// The number of examples.
    fn len(&self) -> usize;

    /// The example at `index`.
    #[track_caller]
    fn get(&self, index: usize) -> Result<Self::Item>;

    /// The examples at `indices`, stacked.
    #[track_caller]
    fn get_batch(&self, indices: &[usize]) -> Result<Self::Item> {
        Batch::stack(self.get_each(indices).collect::<Result<_>>()?)
    }

    /// The examples at `indices`, which are to be one batch. Where they can be, they are made one
    /// at a time, so that a batch of photos is never held at full size.
    #[doc(hidden)]
    fn get_each<'a>(&'a self, indices: &[usize]) -> Examples<'a, Self::Item> {
        Box::new(Vec::from(indices).into_iter().map(|index| self.get(index)))
    }

    /// Whether there are no examples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Every example, as one batch.
    #[track_caller]
    fn all(&self) -> Result<Self::Item> {
        self.get_batch(&host::collect(0..self.len())?)
    }

    /// Applies `f` to each example as it is fetched.
    fn map<T: Batch>(self, f: impl Fn(Self::Item) -> Result<T> + Send + Sync + 'static) -> Lazy<T>
    where
        Self: Sized,
    {
        Lazy::mapped(self, f)
    }

    /// Applies `f` to each whole batch, which is faster than [`map`](Self::map).
    fn map_batch<T: Batch>(
        self,
        f: impl Fn(Self::Item) -> Result<T> + Send + Sync + 'static,
    ) -> Lazy<T>
    where
        Self: Sized,
    {
        Lazy::new(self.len(), move |indices| f(self.get_batch(indices)?))
    }

    /// Makes batches by `f` of their examples, in place of stacking them.
    fn collate<T: Batch>(
        self,
        f: impl Fn(Vec<Self::Item>) -> Result<T> + Send + Sync + 'static,
    ) -> Lazy<T>
    where
        Self: Sized,
    {
        Lazy::new(self.len(), move |indices| f(self.get_each(indices).collect::<Result<_>>()?))
    }

    /// Makes batches of sequences of different lengths. Each tensor of an example is filled out
    /// with `value`, along its first dimension, to the longest in its batch.
    ///
    /// Padding any tensor but an example's first with a value of 0 or more is an error, since it
    /// could pass for a label. For those, there is [`padded_with`](Self::padded_with).
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let words = data::from_fn(2, |i| Ok((Tensor::arange(i + 1)?, Tensor::new(true))));
    /// assert_eq!(words.padded(-1).all()?.0.to_vec::<i64>()?, [0, -1, 0, 1]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    fn padded(self, value: impl Into<Scalar>) -> Lazy<Self::Item>
    where
        Self: Sized,
    {
        let value = value.into();
        let site = op("padded", context::site);
        self.collate(move |examples| context::at(site, || pad_alike(&examples, value)))
    }

    /// As [`padded`](Self::padded), with a value for each tensor of an example, in order. For
    /// labels, -100 is what [`cross_entropy`](crate::nn::cross_entropy) ignores.
    #[track_caller]
    fn padded_with(self, values: impl IntoIterator<Item: Into<Scalar>>) -> Lazy<Self::Item>
    where
        Self: Sized,
    {
        let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
        let site = op("padded_with", context::site);
        self.collate(move |examples| context::at(site, || pad_each(&examples, &values)))
    }

    /// As [`padded_with`](Self::padded_with), and beside the batch come its masks. Each is
    /// `[batch, longest]` and true at padding, as attention's `key_padding_mask` is.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let tagged = data::from_fn(2, |i| Ok((Tensor::arange(i + 1)? + 7, Tensor::arange(i + 1)?)));
    /// let ((words, tags), (padding, _)) = tagged.padded_with_masks([0, -100]).all()?;
    /// assert_eq!(words.to_vec::<i64>()?, [7, 0, 7, 8]);
    /// assert_eq!(tags.to_vec::<i64>()?, [0, -100, 0, 1]);
    /// assert_eq!(padding.to_vec::<bool>()?, [false, true, false, false]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    fn padded_with_masks(
        self,
        values: impl IntoIterator<Item: Into<Scalar>>,
    ) -> Lazy<(Self::Item, Self::Item)>
    where
        Self: Sized,
    {
        let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
        let site = op("padded_with_masks", context::site);
        self.collate(move |examples| context::at(site, || pad_batch(examples, values.clone())))
    }

    /// These examples, and then those of `other`.
    fn chain(self, other: impl Dataset<Item = Self::Item>) -> Lazy<Self::Item>
    where
        Self: Sized,
    {
        concat([Lazy(Arc::new(self)), Lazy(Arc::new(other))])
    }

    /// The examples at `indices`, in that order.
    #[track_caller]
    fn subset(self, indices: impl IntoIterator<Item = usize>) -> Result<Lazy<Self::Item>>
    where
        Self: Sized,
    {
        let indices = Vec::from_iter(indices);
        op("subset", || within(&indices, self.len()))?;
        Ok(Lazy::part(Arc::new(self), indices))
    }

    /// Deals the examples at random into parts of these `shares`, which add up to 1.
    #[track_caller]
    fn random_split<const N: usize>(
        self,
        shares: [f64; N],
        seed: u64,
    ) -> Result<[Lazy<Self::Item>; N]>
    where
        Self: Sized,
    {
        op("random_split", || {
            let whole = (shares.iter().sum::<f64>() - 1.0).abs() < 1e-9;
            let valid = whole && shares.iter().all(|&share| share >= 0.0);
            ensure!(valid, Argument, "the shares must add up to 1, none negative, not {shares:?}");
            let order = permutation(self.len(), seed as i64)?;
            let all = Arc::new(self);
            // As in PyTorch, the first parts take what rounding down leaves over.
            let sizes = shares.map(|share| (share * order.len() as f64) as usize);
            let extra = order.len().saturating_sub(sizes.iter().sum());
            let mut order = order.into_iter();
            let mut parts = Vec::new();
            for (i, size) in sizes.into_iter().enumerate() {
                let positions = host::collect(order.by_ref().take(size + usize::from(i < extra)))?;
                parts.push(Lazy::part(all.clone(), positions));
            }
            Ok(core::array::from_fn(|i| parts[i].clone()))
        })
    }
}

pub(super) fn within(indices: &[usize], len: usize) -> Result<()> {
    for &index in indices {
        ensure!(index < len, Index, "there is no example {index} among {len}");
    }
    Ok(())
}

/// Tensors in memory, on any device, whose rows are the examples.
#[derive(Clone, Debug)]
pub struct TensorDataset<T = (Tensor, Tensor)> {
    tensors: T,
    len: usize,
}

impl<T: Batch> TensorDataset<T> {
    /// From a tensor, or a tuple or vector of tensors with the same number of rows.
    #[track_caller]
    pub fn new(tensors: T) -> Result<Self> {
        op("TensorDataset::new", || {
            let mut len = None;
            tensors.map_tensors(&mut |tensor| {
                tensor.check()?;
                ensure!(tensor.rank() > 0, Shape, "a tensor with no dimensions has no rows");
                let rows = tensor.shape()[0];
                let first = *len.get_or_insert(rows);
                ensure!(rows == first, Shape, "one tensor has {first} rows, and another {rows}");
                Ok(tensor.clone())
            })?;
            Ok(Self { tensors, len: len.unwrap_or(0) })
        })
    }

    /// The tensors, whole.
    pub fn into_tensors(self) -> T {
        self.tensors
    }
}

impl<T: Batch> Dataset for TensorDataset<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> Result<T> {
        op("get", || {
            within(&[index], self.len)?;
            self.tensors.map_tensors(&mut |tensor| tensor.select(0, index))
        })
    }

    fn get_batch(&self, indices: &[usize]) -> Result<T> {
        op("get_batch", || {
            within(indices, self.len)?;
            let rows = host::collect(indices.iter().map(|&index| index as i64))?;
            let rows = Tensor::from_slice(&rows, rows.len())?;
            let mut gather =
                |tensor: &Tensor| tensor.index_select(0, &rows.moved(tensor.device())?);
            self.tensors.map_tensors(&mut gather)
        })
    }
}
