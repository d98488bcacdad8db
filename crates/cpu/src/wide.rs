//! f64 and i64, which between them hold every dtype, and in which totals are kept.

use rushlight_kernel::program::Binary;
use rushlight_kernel::{DType, Reduction, Scalar};

/// Elements in memory, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub start: *mut u8,
    pub stride: isize,
    pub dtype: DType,
}

impl Run {
    #[inline(always)]
    pub fn at<T>(self, position: usize) -> *mut T {
        self.start.wrapping_offset(position as isize * self.stride).cast()
    }

    /// The part from `position` on.
    #[inline(always)]
    pub fn from(self, position: usize) -> Self {
        Self { start: self.at(position), ..self }
    }

    /// # Safety
    /// The run has as many elements as `from`, and nothing else is using them.
    pub unsafe fn write<W: Wide>(self, from: &[W]) {
        for (position, &value) in from.iter().enumerate() {
            // SAFETY: the caller vouches for the element, which is of this dtype.
            unsafe {
                match (self.dtype, value.into()) {
                    (DType::F32, Scalar::Float(x)) => *self.at(position) = x as f32,
                    (DType::I64, Scalar::Int(x)) => *self.at(position) = x,
                    (dtype, value) => {
                        let bytes =
                            core::slice::from_raw_parts_mut(self.at(position), dtype.size());
                        value.store(dtype, bytes);
                    }
                }
            }
        }
    }
}

/// Evaluates an expression with a name standing for the unsigned integer of an element's size.
macro_rules! with_size {
    ($size:expr, $name:ident => $body:expr) => {
        match $size {
            1 => {
                type $name = u8;
                $body
            }
            2 => {
                type $name = u16;
                $body
            }
            4 => {
                type $name = u32;
                $body
            }
            8 => {
                type $name = u64;
                $body
            }
            size => unreachable!("no dtype has {size} bytes"),
        }
    };
}
pub(crate) use with_size;

pub(crate) trait Wide: Copy + Default + PartialOrd + Into<Scalar> + 'static {
    fn of(value: Scalar) -> Self;

    /// Adds, multiplies, or takes the greater or the lesser.
    fn combine(self, op: Binary, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// Whether this is further than `other` in the direction of an `ArgMax` or an `ArgMin`.
    #[inline(always)]
    fn beats(self, other: Self, reduction: Reduction) -> bool {
        let further = if reduction == Reduction::ArgMax { self > other } else { self < other };
        further | (self.is_nan() & !other.is_nan())
    }
}

impl Wide for f64 {
    #[inline(always)]
    fn of(value: Scalar) -> Self {
        match value {
            Scalar::Float(x) => x,
            other => other.to_f64(),
        }
    }

    #[inline(always)]
    fn combine(self, op: Binary, other: Self) -> Self {
        match op {
            Binary::Add => self + other,
            Binary::Mul => self * other,
            Binary::Max if (self > other) | self.is_nan() => self,
            Binary::Min if (self < other) | self.is_nan() => self,
            _ => other,
        }
    }
}

impl Wide for i64 {
    #[inline(always)]
    fn of(value: Scalar) -> Self {
        match value {
            Scalar::Int(x) => x,
            other => other.to_i64(),
        }
    }

    #[inline(always)]
    fn combine(self, op: Binary, other: Self) -> Self {
        match op {
            Binary::Add => self.wrapping_add(other),
            Binary::Mul => self.wrapping_mul(other),
            Binary::Max => self.max(other),
            _ => self.min(other),
        }
    }
}
