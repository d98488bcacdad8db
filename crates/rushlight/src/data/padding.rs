//! Batches of sequences of different lengths.

use alloc::vec::Vec;

use super::Batch;
use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::resized;
use crate::{DType, Result, Scalar, Tensor};

/// Stacks sequences of `[length, ..]` into `[batch, longest, ..]`, filling their ends with `value`.
#[track_caller]
pub fn pad_sequence(sequences: &[impl AsRef<Tensor>], value: impl Into<Scalar>) -> Result<Tensor> {
    let sequences = sequences.iter().map(AsRef::as_ref);
    let value = value.into();
    op("pad_sequence", || {
        let mut longest = 0;
        for sequence in sequences.clone() {
            longest = longest.max(sequence.size(0)?);
        }
        let padded = sequences.map(|sequence| lengthened(sequence, longest, value));
        Tensor::stack(&padded.collect::<Result<Vec<_>>>()?, 0)
    })
}

/// Stacks `examples`, padding each of their tensors with its own of the `values`, and gives that
/// batch and its masks. See [`Dataset::padded_with_masks`](super::Dataset::padded_with_masks).
#[track_caller]
pub fn pad_batch<T: Batch>(
    examples: Vec<T>,
    values: impl IntoIterator<Item: Into<Scalar>>,
) -> Result<(T, T)> {
    let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
    op("pad_batch", || {
        let fields = fields(&examples)?;
        let batch = padded(&examples, &fields, &values)?;
        let mut fields = fields.iter();
        let masks = batch.map_tensors(&mut |tensor| {
            fields.next().map_or_else(|| Ok(tensor.clone()), |field| field.mask(tensor))
        })?;
        Ok((batch, masks))
    })
}

/// The tensors that stand in the same place of each example.
struct Field {
    /// A tensor with no dimensions has none.
    lengths: Vec<usize>,
    longest: usize,
    dtype: DType,
}

impl Field {
    fn is_uneven(&self) -> bool {
        self.lengths.iter().any(|&len| len != self.longest)
    }

    /// True where the field's `batch` is padding.
    fn mask(&self, batch: &Tensor) -> Result<Tensor> {
        batch.device().scope(|| {
            if self.lengths.is_empty() {
                return Tensor::full(batch.shape(), false);
            }
            let row = |&len: &usize| (0..self.longest).map(move |at| at >= len);
            let mut mask = crate::host::with_capacity(self.lengths.len() * self.longest)?;
            mask.extend(self.lengths.iter().flat_map(row));
            Tensor::from_slice(&mask, [self.lengths.len(), self.longest])
        })
    }
}

fn fields<T: Batch>(examples: &[T]) -> Result<Vec<Field>> {
    let mut fields = Vec::new();
    for example in examples {
        let mut place = 0;
        example.map_tensors(&mut |tensor| {
            if place == fields.len() {
                fields.push(Field { lengths: Vec::new(), longest: 0, dtype: tensor.dtype() });
            }
            if let Some(&len) = tensor.shape().first() {
                fields[place].lengths.push(len);
                fields[place].longest = fields[place].longest.max(len);
            }
            place += 1;
            Ok(tensor.clone())
        })?;
    }
    Ok(fields)
}

/// Pads with one value throughout, unless it could pass for a label.
pub(super) fn pad_alike<T: Batch>(examples: &[T], value: Scalar) -> Result<T> {
    let fields = fields(examples)?;
    let may_be_labels = |field: &Field| field.is_uneven() && field.dtype != DType::Bool;
    let ambiguous = value.to_f64() >= 0.0 && fields.iter().skip(1).any(may_be_labels);
    ensure!(
        !ambiguous,
        Argument,
        "a tensor after an example's first needs padding, and if it holds labels, {value} would \
         count as one; give each tensor its own value, as in `padded_with([{value}, -100])`"
    );
    padded(examples, &fields, &alloc::vec![value; fields.len()])
}

/// Pads each tensor of an example with its own value.
pub(super) fn pad_each<T: Batch>(examples: &[T], values: &[Scalar]) -> Result<T> {
    padded(examples, &fields(examples)?, values)
}

fn padded<T: Batch>(examples: &[T], fields: &[Field], values: &[Scalar]) -> Result<T> {
    let tensors = fields.len();
    let given = values.len();
    ensure!(
        given == tensors || examples.is_empty(),
        Argument,
        "an example has {tensors} tensors, so it needs {tensors} values to pad with, not {given}"
    );
    let pad = |example: &T| {
        let mut fields = fields.iter().zip(values);
        example.map_tensors(&mut |tensor| match fields.next() {
            Some((field, &value)) if tensor.rank() > 0 => lengthened(tensor, field.longest, value),
            _ => Ok(tensor.clone()),
        })
    };
    T::stack(examples.iter().map(pad).collect::<Result<_>>()?)
}

fn lengthened(sequence: &Tensor, len: usize, value: Scalar) -> Result<Tensor> {
    ensure!(sequence.rank() > 0, Shape, "a sequence needs a dimension");
    if sequence.shape()[0] == len {
        return Ok(sequence.clone());
    }
    let dtype = sequence.dtype();
    let exact = match dtype {
        DType::U8 => f64::from(value.to_f64() as u8) == value.to_f64(),
        _ => dtype.is_floating_point() || value.to_i64() as f64 == value.to_f64(),
    };
    ensure!(exact, DType, "cannot pad {dtype} with {value}");
    let shape = resized(sequence.shape(), 0, len - sequence.shape()[0]);
    let end = sequence.device().scope(|| Tensor::full_as(&shape[..], value, dtype));
    Tensor::cat(&[sequence, &end?], 0)
}
