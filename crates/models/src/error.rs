//! Short ways to make the library's errors.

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
    ($condition:expr, $($rest:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($rest)+);
        }
    }};
}

pub(crate) use {bail, ensure};

/// For `map_err`: the same error, saying which file or tensor it is about.
pub(crate) fn about(subject: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format_args!("{subject}: {}", error.message()))
}
