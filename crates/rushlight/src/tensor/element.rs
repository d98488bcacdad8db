//! The Rust types that go into tensors and come out of them.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use rushlight_kernel::Shape;

use crate::error::ensure;
use crate::sealed::Sealed;
use crate::{DType, Result};

mod sealed {
    pub trait Widen: Sized {
        type Wide: super::Element;
        fn widened(values: &[Self]) -> crate::Result<super::Cow<'_, [Self::Wide]>>;
    }

    pub trait Bytes: Sized {
        fn as_bytes(values: &[Self]) -> &[u8];
        fn filled(
            len: usize,
            fill: impl FnOnce(&mut [u8]) -> crate::Result<()>,
        ) -> crate::Result<super::Vec<Self>>;
    }
}

/// `bool`, `u8`, `i32`, `i64`, `f32` or `f64`. Half-precision tensors convert to and from these.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an element of a tensor",
    note = "use `bool`, `u8`, `i32`, `i64`, `f32` or `f64`, and convert: token ids are `i64`"
)]
pub trait Element: sealed::Bytes + Copy + Send + Sync + 'static {
    /// The dtype of a tensor of such elements.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($element:ty: $dtype:ident, stored as $stored:ty, $convert:expr;)*) => {$(
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Bytes for $element {
            fn as_bytes(values: &[Self]) -> &[u8] {
                bytemuck::cast_slice(values)
            }

            fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> crate::Result<()>) -> crate::Result<Vec<Self>> {
                let mut values = crate::host::filled(len, <$stored>::default())?;
                fill(bytemuck::cast_slice_mut(&mut values))?;
                Ok(values.into_iter().map($convert).collect())
            }
        }
    )*};
}
elements! {
    bool: Bool, stored as u8, |byte| byte != 0;
    u8: U8, stored as u8, core::convert::identity;
    i32: I32, stored as i32, core::convert::identity;
    i64: I64, stored as i64, core::convert::identity;
    f32: F32, stored as f32, core::convert::identity;
    f64: F64, stored as f64, core::convert::identity;
}

/// What [`Tensor::from_slice`](crate::Tensor::from_slice) takes: an [`Element`]; or `u32`, as a
/// tokenizer gives, or `usize`, which both become i64.
#[diagnostic::on_unimplemented(
    message = "a tensor cannot be made from `{Self}`",
    note = "convert to `bool`, `u8`, `i32`, `i64`, `u32`, `usize`, `f32` or `f64`"
)]
pub trait IntoElement: sealed::Widen + Copy {}

#[diagnostic::do_not_recommend]
impl<T: Element> IntoElement for T {}

impl<T: Element> sealed::Widen for T {
    type Wide = Self;

    fn widened(values: &[Self]) -> Result<Cow<'_, [Self]>> {
        Ok(Cow::Borrowed(values))
    }
}

macro_rules! unsigned {
    ($($integer:ty),*) => {$(
        impl IntoElement for $integer {}

        impl sealed::Widen for $integer {
            type Wide = i64;

            fn widened(values: &[Self]) -> Result<Cow<'_, [i64]>> {
                let mut wide = Vec::new();
                let has_memory = wide.try_reserve_exact(values.len()).is_ok();
                ensure!(has_memory, OutOfMemory, "there is no memory for {} i64s", values.len());
                for &value in values {
                    ensure!(value as u64 <= i64::MAX as u64, Argument, "{value} is too large for i64");
                    wide.push(value as i64);
                }
                Ok(Cow::Owned(wide))
            }
        }
    )*};
}
unsigned!(u32, usize);

/// What [`tensor!`](crate::tensor!) takes: an `f32`, an `i64`, a `bool`, or nested arrays of one.
/// With only one type of each kind, plain literals get PyTorch's default dtypes.
#[diagnostic::on_unimplemented(
    message = "`tensor!` and `Tensor::new` take `f32`, `i64` and `bool`, not `{Self}`",
    note = "convert with `as f32` or `as i64`",
    note = "to keep another dtype, use `Tensor::from_slice(&values, shape)` or `Tensor::full_as`"
)]
pub trait Literal: Sealed {
    #[doc(hidden)]
    type Element: Element;
    #[doc(hidden)]
    fn extend_shape(shape: &mut Shape);
    #[doc(hidden)]
    fn flatten_into(&self, values: &mut Vec<Self::Element>);
}

macro_rules! literals {
    ($($element:ty),*) => {$(
        impl Literal for $element {
            type Element = Self;
            fn extend_shape(_: &mut Shape) {}
            fn flatten_into(&self, values: &mut Vec<Self>) {
                values.push(*self);
            }
        }
    )*};
}
literals!(f32, i64, bool);

impl<T: Literal, const N: usize> Literal for [T; N] {
    type Element = T::Element;

    fn extend_shape(shape: &mut Shape) {
        shape.push(N);
        T::extend_shape(shape);
    }

    fn flatten_into(&self, values: &mut Vec<T::Element>) {
        for item in self {
            item.flatten_into(values);
        }
    }
}

/// A tensor written out in full. Floats are f32 and integers i64, as in PyTorch.
///
/// ```
/// # use rushlight::prelude::*;
/// let x = tensor![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]];
/// assert_eq!((x.shape(), x.dtype()), (&[2, 3][..], DType::F32));
/// assert_eq!(tensor![7, 8].dtype(), DType::I64);
/// ```
#[macro_export]
macro_rules! tensor {
    ($($item:expr),+ $(,)?) => {
        $crate::Tensor::new([$($item),+])
    };
}
