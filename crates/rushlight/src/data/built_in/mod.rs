//! Two small data sets that are part of the program, and need no file system.

use alloc::vec::Vec;

use super::TensorDataset;
use crate::context::op;
use crate::{Result, Tensor};

/// 150 irises: `[150, 4]` lengths and widths of sepal and petal in centimetres, and the species,
/// from 0 to 2: setosa, versicolor and virginica. The rows are in order of species.
///
/// From R. A. Fisher (1936), through the UCI Machine Learning Repository, under CC BY 4.0.
#[track_caller]
pub fn iris() -> Result<TensorDataset> {
    op("iris", || labelled(include_bytes!("iris.bin"), 4, 10.0))
}

/// 1,797 handwritten digits: `[1797, 64]` pixels from 0 to 1, in rows of 8, and the digit.
///
/// From E. Alpaydin and C. Kaynak (1998), through the UCI Machine Learning Repository, under
/// CC BY 4.0.
#[track_caller]
pub fn digits() -> Result<TensorDataset> {
    op("digits", || labelled(include_bytes!("digits.bin"), 64, 16.0))
}

fn labelled(bytes: &[u8], width: usize, unit: f32) -> Result<TensorDataset> {
    let rows = || bytes.chunks_exact(width + 1);
    let mut features = Vec::with_capacity(rows().len() * width);
    features.extend(rows().flat_map(|row| &row[..width]).map(|&byte| f32::from(byte) / unit));
    let labels: Vec<i64> = rows().map(|row| row[width].into()).collect();
    let features = Tensor::from_slice(&features, [labels.len(), width])?;
    TensorDataset::new((features, Tensor::from_slice(&labels, labels.len())?))
}
