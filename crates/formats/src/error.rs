//! What can go wrong with a file: the system refused, or the contents are not what they should be.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A failure to read or write a file, with its cause in words.
#[derive(Clone, Debug)]
pub struct Error {
    message: String,
    path: Option<PathBuf>,
    io_kind: Option<io::ErrorKind>,
}

/// The result of reading or writing a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// A fault in a file's contents.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), path: None, io_kind: None }
    }

    /// Names the file, unless one is named already.
    pub fn in_file(mut self, path: &Path) -> Self {
        self.path.get_or_insert_with(|| path.into());
        self
    }

    /// Names the part of the file.
    pub(crate) fn within(mut self, part: impl fmt::Display) -> Self {
        self.message = format!("{part}: {}", self.message);
        self
    }

    /// The system's reason, or `None` if the contents are at fault.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.io_kind
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self { io_kind: Some(error.kind()), ..Self::new(error.to_string()) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}: ", path.display())?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Text from a file as a message shows it: quoted, escaped and cut short.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Returns early with a formatted [`Error`].
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)).into())
    };
}
pub(crate) use refuse;
