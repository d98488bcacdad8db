//! The one error type. An error made inside an op takes that op's name and the user's line from
//! the context, so the code that finds a mistake only has to describe it.

mod from_plan;

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use core::fmt;

use crate::context::{self, Site};
use crate::fault::Fault;

/// The result of anything that can be misused or can fail.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, in which op, and on which line of the calling program.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    site: Option<Site>,
}

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes that do not fit together, or a dimension that does not exist.
    Shape,
    /// A dtype that the op does not take.
    DType,
    /// A missing or failing device, or tensors on different devices.
    Device,
    /// An index outside its range.
    Index,
    /// Any other invalid argument.
    Argument,
    /// Memory ran out. The device is still usable.
    OutOfMemory,
    /// A gradient that cannot be computed, or is wrong.
    Gradient,
    /// A NaN or an infinity that anomaly detection found.
    Anomaly,
    /// Something that a compiled function cannot do.
    Compile,
    /// A file that cannot be read or written.
    Io,
    /// A file whose contents are not valid.
    Format,
    /// Something valid that this build or device cannot do.
    Unsupported,
}

impl Error {
    /// An error of your own, for a layer, a dataset or an op.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::at(context::site(), kind, message.to_string())
    }

    pub(crate) fn at(site: Option<Site>, kind: ErrorKind, message: String) -> Self {
        Self(Arc::new(Details { kind, message, site }))
    }

    /// A fault that shows only in the data or in the device.
    #[cold]
    pub(crate) fn from_backend(error: rushlight_kernel::Error) -> Self {
        use rushlight_kernel::Error as BackendError;
        // A failed check on values, such as for a singular matrix, comes as a special index.
        if let Some(fault) = Fault::behind(&error) {
            return Self::new(fault.kind(), fault.message());
        }
        let kind = match error {
            BackendError::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            BackendError::IndexOutOfRange { .. } => ErrorKind::Index,
            BackendError::Mistyped { .. } => ErrorKind::DType,
            BackendError::DivisionByZero => ErrorKind::Argument,
            BackendError::Unsupported(_) => ErrorKind::Unsupported,
            BackendError::Device(_) => ErrorKind::Device,
        };
        Self::new(kind, error)
    }

    /// The same error, saying in which part of a larger whole it arose.
    #[cold]
    pub(crate) fn within(self, part: fmt::Arguments) -> Self {
        Self::at(self.0.site, self.0.kind, alloc::format!("in {part}: {}", self.0.message))
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The description alone, without the op's name or the caller's line.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.site {
            Some(site) => write!(f, "{site}: {}\n  at {}", self.0.message, site.location),
            None => f.write_str(&self.0.message),
        }
    }
}

// `main` and `unwrap` print this form, so it is the readable one too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl core::error::Error for Error {}

#[cfg(feature = "std")]
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::OutOfMemory => Self::new(ErrorKind::OutOfMemory, error),
            _ => Self::new(ErrorKind::Io, error),
        }
    }
}

/// Returns an error of the named kind, with a formatted message.
#[doc(hidden)]
#[macro_export]
macro_rules! __bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+)))
    };
}

/// As [`bail`], unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! __ensure {
    ($condition:expr, $($rest:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::__bail!($($rest)+);
        }
    }};
}

pub use {__bail as bail, __ensure as ensure};
