//! Data sets, and the loader that shuffles them into batches.
//!
//! ```
//! use rushlight::prelude::*;
//!
//! let [train, test] = data::iris()?.random_split([0.8, 0.2], 0)?;
//! let loader = DataLoader::new(train, 40).shuffle(0);
//! for _epoch in 0..2 {
//!     for batch in &loader {
//!         let (x, y) = batch?;
//!         assert_eq!((x.shape(), y.shape()), (&[40, 4][..], &[40][..]));
//!     }
//! }
//! assert_eq!(test.all()?.0.shape(), [30, 4]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod batch;
mod built_in;
mod concat;
mod dataset;
#[cfg(feature = "download")]
mod download;
mod draws;
#[cfg(feature = "std")]
mod idx;
#[cfg(feature = "image")]
pub mod image;
mod lazy;
mod loader;
mod padding;
mod sampler;
mod standardize;
#[cfg(feature = "csv")]
pub mod table;

pub use batch::Batch;
pub use built_in::{digits, iris};
pub use concat::concat;
pub use dataset::{Dataset, TensorDataset};
#[cfg(feature = "download")]
pub use download::{Download, fashion_mnist, mnist};
#[cfg(feature = "std")]
pub use idx::{idx_folder, idx_split, idx_splits};
pub use lazy::{Lazy, from_fn};
pub use loader::{Batches, DataLoader, StreamBatches, StreamLoader};
pub use padding::{pad_batch, pad_sequence};
pub use sampler::{LengthGroupedSampler, Sampler, WeightedRandomSampler};
pub use standardize::Standardize;
