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

    /// A valid file that cannot be served, or that memory cannot hold.
    pub(crate) fn of_kind(kind: io::ErrorKind, message: String) -> Self {
        Self { io_kind: Some(kind), ..Self::new(message) }
    }

    /// A failure to unpack `what`. Decoders report damage as I/O errors of these kinds; any other
    /// came from the system.
    pub(crate) fn unpacking(what: &str, error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        match error.kind() {
            InvalidData | InvalidInput | UnexpectedEof => {
                Self::new(format!("truncated or damaged {what}: {error}"))
            }
            _ => error.into(),
        }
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

    /// The kind of failure, or `None` if the contents are damaged.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.io_kind
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::of_kind(error.kind(), error.to_string())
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

/// Returns early with a formatted [`Error`], perhaps of an [`io::ErrorKind`].
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::Error::of_kind(std::io::ErrorKind::$kind, format!($($message)*)).into())
    };
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)).into())
    };
}
pub(crate) use refuse;
