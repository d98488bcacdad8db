//! State that code reaches without being handed it, and changes only for the length of a closure.

use core::marker::PhantomData;
use core::mem;

/// A value of which each thread has its own. Without `std` there is one, behind a spin lock.
pub(crate) trait Ambient: Sized {
    type Value;

    /// Lends the value to `f`, which must not run an op or make an error.
    fn with<T>(f: impl FnOnce(&mut Self::Value) -> T) -> T;

    /// Runs `f` with `value` in its place.
    #[inline]
    fn scoped<T>(value: Self::Value, f: impl FnOnce() -> T) -> T {
        let _restore = Restore::<Self, _>::replace(|whole| whole, value);
        f()
    }
}

/// Declares a name for an [`Ambient`] value, with its type and what it starts as.
macro_rules! ambient {
    ($(#[$doc:meta])* $visibility:vis $name:ident: $value:ty = $initial:expr;) => {
        $(#[$doc])*
        $visibility struct $name;

        impl $crate::context::Ambient for $name {
            type Value = $value;

            #[inline]
            fn with<T>(f: impl FnOnce(&mut $value) -> T) -> T {
                #[cfg(feature = "std")]
                {
                    use core::cell::RefCell;
                    std::thread_local!(static VALUE: RefCell<$value> = const { RefCell::new($initial) });
                    VALUE.with_borrow_mut(f)
                }
                #[cfg(not(feature = "std"))]
                {
                    static VALUE: rushlight_system::Lock<$value> = rushlight_system::Lock::new($initial);
                    f(&mut VALUE.lock())
                }
            }
        }
    };
}
pub(crate) use ambient;

/// Puts a field's old value back when dropped. It knows no closure, so it is compiled once for each
/// field, and not for each op.
pub(super) struct Restore<A: Ambient, V> {
    field: fn(&mut A::Value) -> &mut V,
    old: V,
    ambient: PhantomData<A>,
}

impl<A: Ambient, V> Restore<A, V> {
    pub fn replace(field: fn(&mut A::Value) -> &mut V, value: V) -> Self {
        let old = A::with(|whole| mem::replace(field(whole), value));
        Self { field, old, ambient: PhantomData }
    }
}

impl<A: Ambient, V> Drop for Restore<A, V> {
    fn drop(&mut self) {
        A::with(|whole| mem::swap((self.field)(whole), &mut self.old));
    }
}
