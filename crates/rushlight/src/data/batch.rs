//! What a data set gives: a tensor, or several.

use alloc::vec::Vec;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::tensor::shape::resized;
use crate::{Result, Scalar, Tensor};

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
            let (a, b) = (a.shape(), b.shape());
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
            parts.iter_mut().zip(item).for_each(|(part, value)| part.push(value));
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

/// Stacks sequences of `[length, ..]` into `[batch, longest, ..]`, filling their ends with `value`.
#[track_caller]
pub fn pad_sequence(sequences: &[impl AsRef<Tensor>], value: impl Into<Scalar>) -> Result<Tensor> {
    let (sequences, value) = (sequences.iter().map(AsRef::as_ref), value.into());
    op("pad_sequence", || {
        let longest = sequences.clone().try_fold(0, |most, it| it.size(0).map(|n| n.max(most)))?;
        let padded = sequences.map(|sequence| lengthened(sequence, longest, value));
        Tensor::stack(&padded.collect::<Result<Vec<_>>>()?, 0)
    })
}

/// As [`Batch::stack`], once each tensor is as long as the longest in the same place of an example.
pub(super) fn stack_padded<T: Batch>(items: Vec<T>, value: Scalar) -> Result<T> {
    let mut longest = Vec::<usize>::new();
    for item in &items {
        let mut place = 0;
        item.map_tensors(&mut |tensor| {
            longest.resize(longest.len().max(place + 1), 0);
            longest[place] = longest[place].max(tensor.shape().first().copied().unwrap_or(0));
            place += 1;
            Ok(tensor.clone())
        })?;
    }
    let padded = |item: &T| {
        let mut lengths = longest.iter();
        item.map_tensors(&mut |tensor| match lengths.next() {
            Some(&len) if tensor.rank() > 0 => lengthened(tensor, len, value),
            _ => Ok(tensor.clone()),
        })
    };
    T::stack(items.iter().map(padded).collect::<Result<_>>()?)
}

fn lengthened(sequence: &Tensor, len: usize, value: Scalar) -> Result<Tensor> {
    ensure!(sequence.rank() > 0, Shape, "a sequence needs a dimension");
    if sequence.shape()[0] == len {
        return Ok(sequence.clone());
    }
    let shape = resized(sequence.shape(), 0, len - sequence.shape()[0]);
    let end = sequence.device().scope(|| Tensor::full_as(&shape[..], value, sequence.dtype()));
    Tensor::cat(&[sequence, &end?], 0)
}
