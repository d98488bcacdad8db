//! The macros: for writing shapes, and for asking the compiler about them.

use crate::algebra::list::AsList;
use crate::relation::AllFade;

/// A [`Shape`](crate::Shape), as a type: `shape![Batch, 3, 224, 224]`. Each dimension is written as
/// in [`dim!`](crate::dim!).
#[macro_export]
macro_rules! shape {
    ($($dims:tt)*) => { $crate::__private::shape!($crate; $($dims)*) };
}

/// A [`Dim`](crate::Dim), as a type.
///
/// | Written | Is |
/// |---|---|
/// | `49152` | A fixed size. |
/// | `VOCAB`, `config::VOCAB`, `{ 1 << 16 }` | The size of a `usize` constant. |
/// | `Batch`, `N`, `Fixed<N>`, `type KV` | A type: a name, an alias or a generic parameter. |
/// | `_` | [`Dyn`](crate::Dyn). |
/// | `4 * (Past + Seq) / Heads` | Arithmetic. Equal sizes are one type. |
///
/// A word of two or more capitals and no small letters is taken for a constant, and any other for a
/// type. Braces, or `type`, say otherwise.
///
/// ```
/// # use rushlight_shape::*;
/// const VOCAB: usize = 49_152;
/// dims!(Batch, Seq);
/// assert_eq!(<dim![VOCAB / 64 + 1]>::SIZE, Some(769));
/// assert_eq!(describe::<shape![Seq * 2 * Batch / 4, _]>(), "[Batch * Seq / 2, _]");
/// ```
#[macro_export]
macro_rules! dim {
    ($($dim:tt)*) => { $crate::__private::dim!($crate; $($dim)*) };
}

/// Declares dimensions. A bare name gets its size at run time; one with a value is an alias.
///
/// ```
/// # use rushlight_shape::*;
/// dims!(pub Batch, Seq, Hidden = 576, Heads = 9, HeadWidth = Hidden / Heads);
/// assert_eq!(describe::<shape![Batch, Heads, Seq, HeadWidth]>(), "[Batch, 9, Seq, 64]");
/// ```
#[macro_export]
macro_rules! dims {
    ($($dims:tt)*) => { $crate::__private::dims!($crate; $($dims)*); };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __declare {
    ($(#[$meta:meta])* $visibility:vis $name:ident = $($value:tt)+) => {
        $(#[$meta])*
        $visibility type $name = $crate::dim![$($value)+];
    };
    ($(#[$meta:meta])* $visibility:vis $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug)]
        $visibility enum $name {}

        const _: () = {
            use $crate::__private::{Grouped, group, key};
            const KEY: usize = key(
                stringify!($name),
                concat!(module_path!(), ":", line!(), ":", column!(), ":", stringify!($name)),
            );
            impl $crate::Name for $name {
                const NAME: &'static str = stringify!($name);
                type Key = Grouped<0, { group(KEY, 2) }, { group(KEY, 1) }, { group(KEY, 0) }>;
            }
        };
    };
}

/// Some [`Axes`](crate::Axes), as a type: `axes![0, 2, -1]`.
#[macro_export]
macro_rules! axes {
    ($($axis:expr),+ $(,)?) => { ($($crate::Axis<{ $axis }>,)+) };
}

/// Fails to compile unless a value has a shape. A `_` matches any dimension.
///
/// ```
/// # use rushlight_shape::*;
/// dims!(Batch);
/// fn check<L: Library>(x: &Shaped<L, shape![Batch, 8, 8]>) {
///     assert_shape!(x, [Batch, 64 / 8, _]);
/// }
/// ```
#[macro_export]
macro_rules! assert_shape {
    ($value:expr, [$($dims:tt)*] $(,)?) => {
        $crate::__private::assert_shape::<$crate::shape![$($dims)*], _>(
            $crate::__private::of(&$value),
        )
    };
}

/// Stops the build with an error that shows a value's shape.
#[macro_export]
macro_rules! debug_shape {
    ($value:expr $(,)?) => {
        $crate::__private::debug_shape($crate::__private::of(&$value))
    };
}

/// A value whose shape is part of its type, as [`assert_shape!`] and [`debug_shape!`] need.
pub trait HasShape {
    /// The shape.
    type Shape;
}

impl<T: HasShape> HasShape for &T {
    type Shape = T::Shape;
}

/// Stands for a value's shape.
pub fn of<T: HasShape>(_: &T) -> Option<T::Shape> {
    None
}

#[diagnostic::on_unimplemented(
    message = "assert_shape: expected `{Expected}`, but the shape is `{Self}`",
    label = "the shape is `{Self}`"
)]
pub trait Asserted<Expected> {}

#[diagnostic::do_not_recommend]
impl<S: AsList<List: AllFade<E::List>>, E: AsList> Asserted<E> for S {}

/// Compiles if the shape is as expected.
pub fn assert_shape<Expected, S: Asserted<Expected>>(_: Option<S>) {}

#[diagnostic::on_unimplemented(message = "debug_shape: the shape is `{Self}`", label = "`{Self}`")]
pub trait Shown {}

// With no impl at all, the compiler would suggest adding one.
#[diagnostic::do_not_recommend]
impl Shown for core::convert::Infallible {}
#[diagnostic::do_not_recommend]
impl Shown for core::marker::PhantomPinned {}

/// Never compiles.
pub fn debug_shape<S: Shown>(_: Option<S>) {}
