//! Keeps other crates from implementing the traits that only spell arguments, so that those
//! traits can change. A trait whose methods name a private type needs no more than that.

use alloc::vec::Vec;
use core::ops::RangeFull;

use crate::{DType, Device};

pub trait Sealed {}

macro_rules! seal {
    ($($type:ty),*) => {$(impl Sealed for $type {})*};
}
seal!(bool, usize, isize, i32, i64, f32, (), RangeFull, DType, Device);

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Sealed for ($first, $($rest),*) {}
        tuples!($($rest)*);
    };
}
tuples!(A B C D E F G H I J K L);

impl<T> Sealed for [T] {}
impl<T, const N: usize> Sealed for [T; N] {}
impl<T> Sealed for Vec<T> {}
impl<T: Sealed + ?Sized> Sealed for &T {}
