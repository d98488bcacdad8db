//! The ambient state of one thread: gradient mode, autocast, the op that is running and so on.
//! Each part is changed only for the length of a closure, and restored even after a panic.
//!
//! Plain settings are here. State of other types, such as the trace in progress, is declared with
//! [`ambient`] by the module that owns it.

use core::marker::PhantomData;
use core::mem;
use core::panic::Location;

pub(crate) use rushlight_graph::Site;

use crate::{DType, Device};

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

pub(crate) struct Context {
    pub modes: Modes,
    /// The outermost op that is running.
    pub site: Option<Site>,
    /// Whether new layers skip initialisation, because their weights are about to be loaded.
    pub uninitialized: bool,
    pub detect_anomaly: bool,
    /// Whether a host op's function is running.
    pub in_host_op: bool,
}

/// The settings that change what ops compute, and so tell compiled plans apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Modes {
    pub grad: bool,
    pub autocast: Option<DType>,
    /// Where new tensors go, if not to the CPU.
    pub device: Option<Device>,
    /// Whether what is traced will run where there is no host to call. An op that can do without
    /// its host op then does.
    pub hostless: bool,
}

impl Modes {
    pub const DEFAULT: Self = Self { grad: true, autocast: None, device: None, hostless: false };
}

ambient! {
    Settings: Context = Context {
        modes: Modes::DEFAULT,
        site: None,
        uninitialized: false,
        detect_anomaly: false,
        in_host_op: false,
    };
}

/// Lends the context to `f`, which must not run an op or make an error.
#[inline]
pub(crate) fn with<T>(f: impl FnOnce(&mut Context) -> T) -> T {
    Settings::with(f)
}

/// Runs `f` with one `field` of the context set to `value`.
#[inline]
pub(crate) fn scoped<V, T>(
    field: fn(&mut Context) -> &mut V,
    value: V,
    f: impl FnOnce() -> T,
) -> T {
    let _restore = Restore::<Settings, V>::replace(field, value);
    f()
}

/// Puts a field's old value back when dropped. It knows no closure, so it is compiled once for each
/// field, and not for each op.
struct Restore<A: Ambient, V> {
    field: fn(&mut A::Value) -> &mut V,
    old: V,
    ambient: PhantomData<A>,
}

impl<A: Ambient, V> Restore<A, V> {
    fn replace(field: fn(&mut A::Value) -> &mut V, value: V) -> Self {
        Self {
            field,
            old: A::with(|whole| mem::replace(field(whole), value)),
            ambient: PhantomData,
        }
    }
}

impl<A: Ambient, V> Drop for Restore<A, V> {
    fn drop(&mut self) {
        A::with(|whole| mem::swap((self.field)(whole), &mut self.old));
    }
}

pub(crate) fn modes() -> Modes {
    with(|context| context.modes)
}

/// Runs `f`, which traces a function for export.
#[cfg(any(feature = "aot", feature = "plan"))]
pub(crate) fn hostless<T>(f: impl FnOnce() -> T) -> T {
    scoped(|context| &mut context.modes.hostless, true, f)
}

pub(crate) fn site() -> Option<Site> {
    with(|context| context.site)
}

/// Runs `f` on behalf of `site`; or, given `None`, as the user's own code.
pub(crate) fn at<T>(site: Option<Site>, f: impl FnOnce() -> T) -> T {
    scoped(|context| &mut context.site, site, f)
}

/// Runs the body of a public op. Unless another op called it, errors, gradients and profiles get
/// this `name` and the line of the caller, which must be `#[track_caller]` itself.
#[track_caller]
#[inline]
pub(crate) fn op<T>(name: &'static str, body: impl FnOnce() -> T) -> T {
    let _restore = enter(name, Location::caller());
    body()
}

#[inline(never)]
fn enter(
    op: &'static str,
    location: &'static Location<'static>,
) -> Restore<Settings, Option<Site>> {
    let here = Site { op, location, backward: false };
    Restore::replace(|context: &mut Context| &mut context.site, site().or(Some(here)))
}
