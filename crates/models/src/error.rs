//! Short ways to make the library's errors.

use std::fmt::Display;

pub(crate) use rushlight::__private::{bail, ensure};
use rushlight::{Error, ErrorKind};

use crate::{bert, language, seq2seq, vit};

/// For `map_err`: the same error, saying which file or tensor it is about.
pub(crate) fn about(subject: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format_args!("{subject}: {}", error.message()))
}

/// For a `model_type` that is not one of `wanted`, such as "a text encoder".
pub(crate) fn unsupported_architecture(found: &str, wanted: &str) -> Error {
    let families = [
        ("language models", language::model_types()),
        ("encoder-decoders", seq2seq::MODEL_TYPES.into()),
        ("text encoders", bert::model_types()),
        ("image models", [vit::model_types(), vec!["clip", "resnet"]].concat()),
    ];
    let lines = families.map(|(family, types)| format!("\n  {family}: {}", types.join(", ")));
    let families = lines.concat();
    Error::new(
        ErrorKind::Unsupported,
        format_args!(
            "the architecture {found:?} is not {wanted} that is supported. These are:{families}\n\
             Others can run through ONNX: export one with `optimum-cli export onnx`, and give the \
             file to `rushlight run` or to the crate `rushlight-onnx`"
        ),
    )
}
