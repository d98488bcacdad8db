//! Several data sets as one.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::dataset::Examples;
use super::{Batch, Dataset, Lazy};
use crate::Result;

/// The examples of each of `parts` in turn. [`Dataset::chain`] joins two of different types.
#[doc(alias = "ConcatDataset")]
pub fn concat<D: Dataset>(parts: impl IntoIterator<Item = D>) -> Lazy<D::Item> {
    let mut starts = Vec::new();
    let mut len = 0;
    let parts = Vec::from_iter(parts);
    for part in &parts {
        starts.push(len);
        len += part.len();
    }
    Lazy(Arc::new(Concat { parts, starts, len }))
}

struct Concat<D> {
    parts: Vec<D>,
    starts: Vec<usize>,
    len: usize,
}

impl<D> Concat<D> {
    /// Which part has an example, and where.
    fn find(&self, index: usize) -> (usize, usize) {
        let part = self.starts.partition_point(|&start| start <= index) - 1;
        (part, index - self.starts[part])
    }
}

impl<D: Dataset> Dataset for Concat<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> Result<D::Item> {
        let (part, index) = self.find(index);
        self.parts[part].get(index)
    }

    /// Each part makes its share as one batch, since that is what its `map_batch` expects.
    fn get_batch(&self, indices: &[usize]) -> Result<D::Item> {
        // For each part, the rows of the batch that it fills, and its own indices for them.
        let mut shares = BTreeMap::<usize, (Vec<usize>, Vec<usize>)>::new();
        for (row, &index) in indices.iter().enumerate() {
            let (part, index) = self.find(index);
            let (rows, own) = shares.entry(part).or_default();
            rows.push(row);
            own.push(index);
        }
        let mut examples = Vec::with_capacity(indices.len());
        for (part, (rows, own)) in shares {
            let batch = self.parts[part].get_batch(&own)?;
            if own.len() == indices.len() {
                return Ok(batch);
            }
            for (own_row, row) in rows.into_iter().enumerate() {
                examples.push((row, batch.map_tensors(&mut |tensor| tensor.select(0, own_row))?));
            }
        }
        examples.sort_by_key(|&(row, _)| row);
        Batch::stack(examples.into_iter().map(|(_, example)| example).collect())
    }

    fn get_each<'a>(&'a self, indices: &[usize]) -> Examples<'a, D::Item> {
        let places = Vec::from_iter(indices.iter().map(|&index| self.find(index)));
        let mut shares = BTreeMap::<usize, Vec<usize>>::new();
        for &(part, index) in &places {
            shares.entry(part).or_default().push(index);
        }
        let each = |(part, own): (usize, Vec<usize>)| (part, self.parts[part].get_each(&own));
        let mut shares = BTreeMap::from_iter(shares.into_iter().map(each));
        Box::new(places.into_iter().map_while(move |(part, _)| shares.get_mut(&part)?.next()))
    }
}
