//! Making the library's errors.

use std::fmt::Display;

pub(crate) use rushlight::__private::{bail, ensure};
use rushlight::Error;

/// The same error, saying in which file, node or tensor it arose.
pub(crate) fn within(part: impl Display, error: Error) -> Error {
    Error::new(error.kind(), format_args!("{part}: {}", error.message()))
}
