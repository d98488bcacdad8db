//! The ambient state of one thread: gradient mode, autocast, the trace in progress and so on.
//! Each part is changed only for the length of a closure, and restored even after a panic.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::panic::Location;
use core::{fmt, mem};

use crate::autograd::Cuts;
use crate::compile::Trace;
use crate::overlay::Overlay;
use crate::{DType, Device, Generator, Pool};

pub(crate) struct Context {
    pub modes: Modes,
    /// The outermost op that is running.
    pub site: Option<Site>,
    /// While this is set, kernels are recorded rather than run.
    pub trace: Option<Box<Trace>>,
    /// What hides the real state of variables and flags.
    pub overlays: Vec<Overlay>,
    pub cuts: Cuts,
    /// Made at the first draw.
    pub generator: Option<Generator>,
    /// Whether new layers skip initialisation, because their weights are about to be loaded.
    pub uninitialized: bool,
    pub detect_anomaly: bool,
    /// Where the storage of new tensors on the CPU comes from, if not from its allocator.
    pub pool: Option<Pool>,
    #[cfg(feature = "std")]
    pub profile: Option<Box<crate::inspect::Recorder>>,
}

/// The settings that change what ops compute, and so tell compiled plans apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Modes {
    pub grad: bool,
    pub autocast: Option<DType>,
    /// Where new tensors go, if not to the CPU.
    pub device: Option<Device>,
}

/// A call of an op in the user's program.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub op: &'static str,
    pub location: &'static Location<'static>,
    pub backward: bool,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.op, if self.backward { " (backward)" } else { "" })
    }
}

impl Context {
    const fn new() -> Self {
        let modes = Modes { grad: true, autocast: None, device: None };
        Self {
            modes,
            site: None,
            trace: None,
            overlays: Vec::new(),
            cuts: Cuts::new(),
            generator: None,
            uninitialized: false,
            detect_anomaly: false,
            pool: None,
            #[cfg(feature = "std")]
            profile: None,
        }
    }
}

/// Lends the context to `f`, which must not run an op or make an error.
#[inline]
pub(crate) fn with<T>(f: impl FnOnce(&mut Context) -> T) -> T {
    #[cfg(feature = "std")]
    {
        use core::cell::RefCell;
        std::thread_local!(static CONTEXT: RefCell<Context> = const { RefCell::new(Context::new()) });
        CONTEXT.with_borrow_mut(f)
    }
    #[cfg(not(feature = "std"))]
    {
        use rushlight_kernel::Lock;
        static CONTEXT: Lock<Context> = Lock::new(Context::new());
        f(&mut CONTEXT.lock())
    }
}

/// Runs `f` with one `field` of the context set to `value`.
#[inline]
pub(crate) fn scoped<V, T>(
    field: fn(&mut Context) -> &mut V,
    value: V,
    f: impl FnOnce() -> T,
) -> T {
    let _restore = Restore::replace(field, value);
    f()
}

/// Puts a field's old value back when dropped. It knows no closure, so it is compiled once for each
/// field, and not for each op.
struct Restore<V>(fn(&mut Context) -> &mut V, V);

impl<V> Restore<V> {
    fn replace(field: fn(&mut Context) -> &mut V, value: V) -> Self {
        Self(field, with(|context| mem::replace(field(context), value)))
    }
}

impl<V> Drop for Restore<V> {
    fn drop(&mut self) {
        with(|context| mem::swap(self.0(context), &mut self.1));
    }
}

pub(crate) fn modes() -> Modes {
    with(|context| context.modes)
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
fn enter(op: &'static str, location: &'static Location<'static>) -> Restore<Option<Site>> {
    let here = Site { op, location, backward: false };
    Restore::replace(|context| &mut context.site, site().or(Some(here)))
}
