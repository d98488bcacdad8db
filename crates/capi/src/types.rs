//! The types of the header.

use rushlight::{DType, Error, ErrorKind, Result};

/// What a call returns: `RUSH_OK`, or the broad cause of its failure. Later releases may add
/// causes.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum rush_status {
    /// It succeeded.
    RUSH_OK = 0,
    /// A handle is null, of the wrong kind, or has been freed or released.
    RUSH_ERROR_HANDLE = 1,
    /// An argument is invalid, or a pointer is null.
    RUSH_ERROR_ARGUMENT = 2,
    /// Shapes do not fit together, or a dimension does not exist.
    RUSH_ERROR_SHAPE = 3,
    /// The call does not take this dtype.
    RUSH_ERROR_DTYPE = 4,
    /// An index is outside its range.
    RUSH_ERROR_INDEX = 5,
    /// Memory ran out, or a region is too small.
    RUSH_ERROR_MEMORY = 6,
    /// A gradient cannot be computed.
    RUSH_ERROR_GRADIENT = 7,
    /// A device is missing or has failed, or tensors are on different devices.
    RUSH_ERROR_DEVICE = 8,
    /// A file cannot be read or written.
    RUSH_ERROR_IO = 9,
    /// A file's contents are not valid.
    RUSH_ERROR_FORMAT = 10,
    /// This build or device cannot do it.
    RUSH_ERROR_UNSUPPORTED = 11,
    /// A fault in Rushlight.
    RUSH_ERROR_INTERNAL = 12,
}

impl From<ErrorKind> for rush_status {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Shape => Self::RUSH_ERROR_SHAPE,
            ErrorKind::DType => Self::RUSH_ERROR_DTYPE,
            ErrorKind::Index => Self::RUSH_ERROR_INDEX,
            ErrorKind::OutOfMemory => Self::RUSH_ERROR_MEMORY,
            ErrorKind::Gradient => Self::RUSH_ERROR_GRADIENT,
            ErrorKind::Device => Self::RUSH_ERROR_DEVICE,
            ErrorKind::Io => Self::RUSH_ERROR_IO,
            ErrorKind::Format => Self::RUSH_ERROR_FORMAT,
            ErrorKind::Unsupported => Self::RUSH_ERROR_UNSUPPORTED,
            _ => Self::RUSH_ERROR_ARGUMENT,
        }
    }
}

/// An array that never changes, or a parameter, which reads as the array that it holds now.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rush_tensor {
    /// Opaque. It is 0 in a null handle, and is never used twice.
    pub id: u64,
}

/// The gradients that one backward pass found.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rush_gradients {
    /// As in `rush_tensor`.
    pub id: u64,
}

/// Some parameters, a way to update them, and its state.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rush_optimizer {
    /// As in `rush_tensor`.
    pub id: u64,
}

/// A saved plan or an ONNX model, with its weights.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rush_model {
    /// As in `rush_tensor`.
    pub id: u64,
}

/// The owner of all that is made while it is the thread's innermost pool.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct rush_pool {
    /// As in `rush_tensor`.
    pub id: u64,
}

/// The type of a tensor's elements: `RUSH_F32` and the like.
pub type rush_dtype = i32;

/// `float`, the default.
pub const RUSH_F32: rush_dtype = 0;
/// `double`.
pub const RUSH_F64: rush_dtype = 1;
/// IEEE half precision, in two bytes.
pub const RUSH_F16: rush_dtype = 2;
/// The upper two bytes of a `float`.
pub const RUSH_BF16: rush_dtype = 3;
/// `int64_t`, the type of indices and class labels.
pub const RUSH_I64: rush_dtype = 4;
/// `int32_t`.
pub const RUSH_I32: rush_dtype = 5;
/// `uint8_t`.
pub const RUSH_U8: rush_dtype = 6;
/// One byte, of 0 or 1.
pub const RUSH_BOOL: rush_dtype = 7;

const DTYPES: [(rush_dtype, DType); 8] = [
    (RUSH_F32, DType::F32),
    (RUSH_F64, DType::F64),
    (RUSH_F16, DType::F16),
    (RUSH_BF16, DType::BF16),
    (RUSH_I64, DType::I64),
    (RUSH_I32, DType::I32),
    (RUSH_U8, DType::U8),
    (RUSH_BOOL, DType::Bool),
];

pub(crate) fn dtype_of(code: rush_dtype) -> Result<DType> {
    let found = DTYPES.iter().find(|pair| pair.0 == code).map(|pair| pair.1);
    found.ok_or_else(|| Error::new(ErrorKind::DType, format_args!("{code} is not a dtype")))
}

pub(crate) fn code_of(dtype: DType) -> Result<rush_dtype> {
    let found = DTYPES.iter().find(|pair| pair.1 == dtype).map(|pair| pair.0);
    found.ok_or_else(|| Error::new(ErrorKind::DType, format_args!("C has no name for {dtype}")))
}
