//! Making the library's errors.

use std::fmt::Display;

use rushlight::Error;

/// Returns an error of the named kind, with a formatted message.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err(rushlight::Error::new(rushlight::ErrorKind::$kind, format_args!($($message)+)))
    };
}

/// As [`bail`], unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($rest:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($rest)+);
        }
    };
}

pub(crate) use {bail, ensure};

/// The same error, saying in which file, node or tensor it arose.
pub(crate) fn within(part: impl Display, error: Error) -> Error {
    Error::new(error.kind(), format_args!("{part}: {}", error.message()))
}
