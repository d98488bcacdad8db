//! The Rust types that go into tensors and come out of them.

use alloc::vec::Vec;

use rushlight_kernel::Shape;

use crate::DType;
use crate::sealed::Sealed;

mod sealed {
    pub trait Bytes: Sized {
        fn as_bytes(values: &[Self]) -> &[u8];
        fn filled(
            len: usize,
            fill: impl FnOnce(&mut [u8]) -> crate::Result<()>,
        ) -> crate::Result<super::Vec<Self>>;
    }
}

/// `bool`, `u8`, `i32`, `i64`, `f32` or `f64`. Half-precision tensors convert to and from these.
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

/// What [`tensor!`](crate::tensor!) takes: an `f32`, an `i64`, a `bool`, or nested arrays of one.
/// With only one type of each kind, plain literals get PyTorch's default dtypes.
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
        self.iter().for_each(|item| item.flatten_into(values));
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
