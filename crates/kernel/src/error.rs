//! What can go wrong in a backend. Shapes and dtypes were checked before it was called, so these
//! are the faults that only show in the data or in the device.

use alloc::string::String;
use core::fmt;

use crate::DType;

/// A failure in a backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// An allocation failed. The device is still usable.
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },
    /// An index, class or offset read from a buffer lies outside `0..size`.
    IndexOutOfRange {
        /// The value found.
        index: i64,
        /// The number of valid values.
        size: usize,
    },
    /// An integer was divided by zero.
    DivisionByZero,
    /// An operand is not of the type that its kernel would read it as.
    Mistyped {
        /// The kernel's name.
        kernel: &'static str,
        /// Which of its inputs.
        input: usize,
        /// The type that the kernel reads.
        expected: DType,
        /// The type of the operand.
        found: DType,
    },
    /// The device cannot do this at all; the text names the limit.
    Unsupported(String),
    /// The device or its driver failed.
    Device(String),
}

/// The result of a call to a backend.
pub type Result<T> = core::result::Result<T, Error>;

impl Error {
    /// `index` as a position among `size`, if it is one.
    #[inline]
    pub fn check_index(index: i64, size: usize) -> Result<usize> {
        match usize::try_from(index) {
            Ok(position) if position < size => Ok(position),
            _ => Err(Self::IndexOutOfRange { index, size }),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory { bytes } => {
                write!(f, "out of memory: cannot allocate {bytes} bytes")
            }
            Self::IndexOutOfRange { index, size } => {
                write!(f, "index {index} is out of range for size {size}")
            }
            Self::DivisionByZero => f.write_str("integer division by zero"),
            Self::Mistyped { kernel, input, expected, found } => write!(
                f,
                "a fault in Rushlight: a {kernel} kernel reads input {input} as {expected}, but \
                 it holds {found}"
            ),
            Self::Unsupported(text) | Self::Device(text) => f.write_str(text),
        }
    }
}

impl core::error::Error for Error {}
