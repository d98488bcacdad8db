//! Short ways to make the library's errors.

use std::fmt::Display;

pub(crate) use rushlight::__private::{bail, ensure};
use rushlight::{Error, ErrorKind};

/// For `map_err`: the same error, saying which file or tensor it is about.
pub(crate) fn about(subject: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format_args!("{subject}: {}", error.message()))
}

/// Each family of architectures, by its `model_type`s.
const SUPPORTED: [(&str, &str); 4] = [
    (
        "language models",
        "gpt2, llama, mistral, gemma3_text, phi3, qwen2, qwen3, qwen3_moe, gpt_oss",
    ),
    ("encoder-decoders", "t5, bart, and for speech whisper"),
    ("text encoders", "bert, distilbert, roberta, xlm-roberta, mpnet, modernbert"),
    ("image models", "vit, dinov2, clip, resnet"),
];

/// For a `model_type` that is not one of `wanted`, such as "a text encoder".
pub(crate) fn unsupported_architecture(found: &str, wanted: &str) -> Error {
    let families = SUPPORTED.map(|(family, types)| format!("\n  {family}: {types}")).concat();
    Error::new(
        ErrorKind::Unsupported,
        format_args!(
            "the architecture {found:?} is not {wanted} that is supported. These are:{families}\n\
             Others can run through ONNX: export one with `optimum-cli export onnx`, and give the \
             file to `rushlight run` or to the crate `rushlight-onnx`"
        ),
    )
}
