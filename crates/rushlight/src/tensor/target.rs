//! The argument of `to`.

use crate::sealed::Sealed;
use crate::{DType, Device};

/// Where [`Tensor::to`](crate::Tensor::to) can go: a [`DType`] or a [`Device`].
pub trait Target: Copy + Sealed {
    #[doc(hidden)]
    fn split(self) -> (Option<DType>, Option<Device>);
}

impl Target for DType {
    fn split(self) -> (Option<DType>, Option<Device>) {
        (Some(self), None)
    }
}

impl Target for Device {
    fn split(self) -> (Option<DType>, Option<Device>) {
        (None, Some(self))
    }
}

impl<T: Target> Target for &T {
    fn split(self) -> (Option<DType>, Option<Device>) {
        T::split(*self)
    }
}
