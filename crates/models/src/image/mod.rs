//! From photos to what a model reads, and on to labels and embeddings.

mod classifier;
mod encoder;
mod processor;

pub use classifier::ImageClassifier;
pub use encoder::ImageEncoder;
pub use processor::ImageProcessor;
