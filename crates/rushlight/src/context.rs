//! The ambient state of one thread: gradient mode, autocast, the op that is running and so on.
//! Each part is changed only for the length of a closure, and restored even after a panic.

mod ambient;

use core::panic::Location;

use ambient::Restore;
// `ambient!` declares a thread-local value, which `with` lends and `scoped` replaces for a while.
pub(crate) use ambient::{Ambient, ambient};
// An op's name, the line that called it, and whether this is its backward pass.
pub(crate) use rushlight_graph::Site;

use crate::{DType, Device};

pub(crate) struct Context {
    pub modes: Modes,
    /// The outermost op that is running.
    pub site: Option<Site>,
    /// Whether new layers skip initialisation, because their weights are about to be loaded.
    pub uninitialized: bool,
    /// Whether each kernel's results are checked for NaN.
    pub detect_anomaly: bool,
    /// Whether a *host op* is running: a function of the user's that a compiled plan calls back.
    pub in_host_op: bool,
}

/// The settings that change what ops compute, and so tell compiled plans apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Modes {
    /// Whether ops are recorded for gradients.
    pub grad: bool,
    /// In mixed precision, the dtype that products are taken in.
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
    /// This thread's context.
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
    // It puts the old value back when it is dropped.
    let _restore = Restore::<Settings, V>::replace(field, value);
    f()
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
    let _outermost = OutermostOp::enter(name, Location::caller());
    body()
}

/// Holds the context's site until it is dropped.
struct OutermostOp;

impl OutermostOp {
    #[inline(never)]
    fn enter(op: &'static str, location: &'static Location<'static>) -> Option<Self> {
        with(|context| {
            if context.site.is_some() {
                return None;
            }
            context.site = Some(Site { op, location, backward: false });
            Some(Self)
        })
    }
}

impl Drop for OutermostOp {
    #[inline(never)]
    fn drop(&mut self) {
        with(|context| context.site = None);
    }
}
