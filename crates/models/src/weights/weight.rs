//! One tensor of a file, and the changes that it will go through when it is read.

use std::rc::Rc;

use rushlight::Quantized;
use rushlight::io::StoredTensor;
use rushlight::prelude::*;

use crate::error::ensure;

/// A tensor that has not been read yet.
#[derive(Clone)]
pub(crate) struct Weight {
    pub shape: Vec<usize>,
    read: Rc<dyn Fn() -> Result<Tensor>>,
}

impl Weight {
    pub fn new(shape: Vec<usize>, read: impl Fn() -> Result<Tensor> + 'static) -> Self {
        Self { shape, read: Rc::new(read) }
    }

    pub(super) fn stored(stored: StoredTensor) -> Self {
        Self::new(stored.shape().into(), move || {
            if stored.is_quantized() {
                return Ok(stored.load_quantized()?.to_tensor());
            }
            stored.load()
        })
    }

    pub fn read(&self) -> Result<Tensor> {
        (self.read)()
    }

    /// One weight that the file holds twice. The copies must agree.
    pub(super) fn or_its_copy(self, copy: Self) -> Self {
        Self::new(self.shape.clone(), move || {
            let value = self.read()?;
            let agree = value.to_bytes()? == copy.read()?.to_bytes()?;
            ensure!(agree, Format, "the file has it under two names, with different values");
            Ok(value)
        })
    }

    /// With other values of the same shape.
    pub fn mapped(self, change: impl Fn(Tensor) -> Result<Tensor> + 'static) -> Self {
        Self::new(self.shape.clone(), move || change(self.read()?))
    }

    /// `count` rows along `dim`, which it must have. Quantised blocks stay as they are.
    pub fn selected(self, dim: usize, start: usize, count: usize, step: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[dim] = count;
        let rows = Vec::from_iter((0..count).map(|row| (start + row * step) as i64));
        Self::new(shape, move || {
            select_rows(&self.read()?, dim as isize, &Tensor::from_slice(&rows, count)?)
        })
    }

    /// With the rows of `other` after its own. Quantised blocks of one format stay as they are.
    pub fn joined(self, other: Self, dim: usize) -> Self {
        let mut shape = self.shape.clone();
        if let Some((rows, more)) = shape.get_mut(dim).zip(other.shape.get(dim)) {
            *rows = rows.saturating_add(*more);
        }
        Self::new(shape, move || {
            let first = self.read()?;
            let second = other.read()?;
            match (first.quantized(), second.quantized()) {
                (Some(first), Some(second)) if first.format() == second.format() => {
                    Ok(Quantized::cat(&[&first, &second], dim as isize)?.to_tensor())
                }
                _ => Tensor::cat(&[first, second], dim as isize),
            }
        })
    }

    /// With its last two dimensions swapped.
    pub fn transposed(self) -> Self {
        let mut shape = self.shape.clone();
        let start = shape.len().saturating_sub(2);
        shape[start..].reverse();
        Self::new(shape, move || self.read()?.mt())
    }

    /// The first or the second half of its rows.
    pub fn half(self, number: usize) -> Self {
        let mut shape = self.shape.clone();
        if let Some(rows) = shape.first_mut() {
            *rows = rows.div_ceil(2);
        }
        Self::new(shape, move || {
            let value = self.read()?;
            let rows = value.size(0)?.div_ceil(2);
            Ok(value.narrow(0, number * rows, rows)?.contiguous())
        })
    }

    /// Along `dim`, each of `groups` runs of rows is a table of `columns` columns, and is read by
    /// columns. Quantised blocks stay as they are.
    pub fn regrouped(self, dim: isize, groups: usize, columns: isize) -> Self {
        Self::new(self.shape.clone(), move || {
            let value = self.read()?;
            let rows = Tensor::arange(value.size(dim)?)?.reshape((groups, -1, columns))?;
            select_rows(&value, dim, &rows.mt()?.flatten(0, -1)?)
        })
    }
}

fn select_rows(value: &Tensor, dim: isize, rows: &Tensor) -> Result<Tensor> {
    let rows = rows.to(value.device())?;
    match value.quantized() {
        Some(blocks) => Ok(blocks.index_select(dim, &rows)?.to_tensor()),
        None => value.index_select(dim, &rows),
    }
}
