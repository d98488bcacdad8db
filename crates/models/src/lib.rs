//! Pretrained models for [Rushlight](rushlight): load them, generate with them and fine-tune them.
//!
//! ```no_run
//! # #[cfg(feature = "tokenizer")] {
//! use rushlight_models::{LanguageModel, Pretrained, Tokenizer};
//!
//! let files = Pretrained::open("openai-community/gpt2")?;
//! let model = LanguageModel::load(&files)?;
//! let tokenizer = Tokenizer::load(&files)?;
//! let options = model.generate_options().max_tokens(20);
//! let completions = model.generate(&[tokenizer.encode("Once upon a time")?], &options)?;
//! println!("{}", tokenizer.decode(completions[0].content())?);
//! # }
//! # Ok::<(), rushlight::Error>(())
//! ```
//!
//! The feature `tokenizer` adds `Tokenizer`, `SentenceEncoder` and `TextClassifier`, `chat` adds
//! chat templates, `audio` adds `Audio` and `Transcriber`, and `hub` lets [`Pretrained`]
//! download.

mod activation;
mod adaptable;
mod bert;
mod clip;
mod config;
mod error;
mod generate;
mod image;
mod labels;
mod language;
mod lora;
mod output;
mod pretrained;
mod resnet;
mod seq2seq;
#[cfg(feature = "audio")]
mod speech;
#[cfg(feature = "tokenizer")]
mod text;
mod tokens;
mod transformer;
mod vit;
mod weights;

pub use adaptable::Adaptable;
pub use bert::{Bert, BertForTask, Task};
pub use clip::Clip;
pub use generate::{Completion, Detokenizer, EarlyStopping, Finish, GenerateOptions, Logprobs};
pub use generate::{Predictor, Session};
pub use image::{ImageClassifier, ImageEncoder, ImageProcessor};
pub use labels::Prediction;
pub use language::{ForwardOptions, LanguageModel, Quantization};
pub use lora::{Lora, LoraOptions};
pub use output::Output;
pub use pretrained::{DownloadProgress, Pretrained};
pub use resnet::ResNet;
pub use seq2seq::{EncoderDecoder, EncoderDecoderSession};
#[cfg(feature = "audio")]
pub use speech::{Audio, Segment, TranscribeOptions, Transcriber, Transcript};
#[cfg(feature = "tokenizer")]
pub use text::{Answer, Batch, EncodeOptions, Entity, Span, TextClassifier, Truncation};
#[cfg(feature = "chat")]
pub use text::{ChatOptions, Message};
#[cfg(feature = "tokenizer")]
pub use text::{SentenceEncoder, TextStream, Tokenizer};
pub use vit::{Vit, VitForClassification};
