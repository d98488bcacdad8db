//! Short ways to make the library's errors.

use std::fmt::Display;

pub(crate) use rushlight::__private::{bail, ensure};
use rushlight::Error;

/// For `map_err`: the same error, saying which file or tensor it is about.
pub(crate) fn about(subject: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format_args!("{subject}: {}", error.message()))
}
