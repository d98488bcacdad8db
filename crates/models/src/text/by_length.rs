//! Many texts through an encoder, with little of its work spent on padding.

use std::cmp::Reverse;

use rushlight::prelude::*;

use super::batch::{Row, Side};
use super::{Batch, Tokenizer};
use crate::error::ensure;

/// The positions in one pass, padding included. Products reach their full speed well below this,
/// and above it the activations outgrow a CPU's cache.
const CPU_POSITIONS: usize = 1024;
/// A GPU needs more to be busy.
const GPU_POSITIONS: usize = 16384;
/// A pass ends early, rather than spend more than one in this many of those on padding.
const POSITIONS_PER_PADDING: usize = 32;

impl Tokenizer {
    /// Runs `pass` on batches of rows of like length. It gives a result for each row of a batch, and
    /// these are joined in the order of `rows`. Padding is always on the right, where it cannot move
    /// a text's positions.
    pub(crate) fn by_length(
        &self,
        rows: &[Row],
        device: Device,
        pass: impl Fn(&Batch) -> Result<Tensor>,
    ) -> Result<Tensor> {
        ensure!(!rows.is_empty(), Argument, "there are no texts");
        let budget = if device == Device::cpu() { CPU_POSITIONS } else { GPU_POSITIONS };
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_by_key(|&number| Reverse(rows[number].tokens.len()));
        device.scope(|| {
            let mut results = Vec::new();
            let mut waiting = &order[..];
            while !waiting.is_empty() {
                let lengths = waiting.iter().map(|&number| rows[number].tokens.len());
                let (now, later) = waiting.split_at(batch_size(lengths, budget));
                let batch: Vec<_> = now.iter().map(|&number| &rows[number]).collect();
                results.push(pass(&self.padded_on(&batch, 1, Side::Right)?)?);
                waiting = later;
            }
            let mut places = vec![0; rows.len()];
            for (place, &number) in order.iter().enumerate() {
                places[number] = place as i64;
            }
            Tensor::cat(&results, 0)?.index_select(0, &Tensor::from_slice(&places, [rows.len()])?)
        })
    }
}

/// How many rows go into the next pass, given the lengths of those that wait, longest first.
fn batch_size(mut lengths: impl Iterator<Item = usize>, budget: usize) -> usize {
    let longest = lengths.next().unwrap_or(0).max(1);
    let mut count = 1;
    let mut padding = 0;
    for len in lengths {
        padding += longest - len;
        if (count + 1) * longest > budget || padding > budget / POSITIONS_PER_PADDING {
            break;
        }
        count += 1;
    }
    count
}
