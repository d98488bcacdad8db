//! The boundary: each thread's modes and last error, and the checks on what C passes in.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::{fmt, slice};

use rushlight::autograd::set_grad_enabled;
use rushlight::{Device, Pool, Tensor};

use crate::handles::{self, Object};
use crate::types::{rush_status, rush_tensor};

pub(crate) struct Failure {
    status: rush_status,
    message: String,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(status: rush_status, message: fmt::Arguments) -> Self {
        Self { status, message: message.to_string() }
    }
}

impl From<rushlight::Error> for Failure {
    #[cold]
    fn from(error: rushlight::Error) -> Self {
        // The line that the library names would be one of this crate's.
        let mut message = error.to_string();
        message.truncate(message.rfind("\n  at ").unwrap_or(message.len()));
        Self { status: error.kind().into(), message }
    }
}

/// Fails with this status and message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $status:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            let status = $crate::types::rush_status::$status;
            return Err($crate::call::Failure::new(status, format_args!($($message)+)));
        }
    };
}
pub(crate) use require;

/// What Rust keeps for the length of a closure, and C between a call that begins and one that ends.
pub(crate) struct Thread {
    /// The open pools and their handles, outermost first.
    pub pools: Vec<(u64, Pool)>,
    pub no_grad_depth: usize,
    pub device: Option<Device>,
    /// Ends with a zero, unless it is empty.
    pub error: String,
}

pub(crate) fn thread<T>(f: impl FnOnce(&mut Thread) -> T) -> T {
    const NEW: Thread =
        Thread { pools: Vec::new(), no_grad_depth: 0, device: None, error: String::new() };
    #[cfg(not(target_os = "none"))]
    {
        use core::cell::RefCell;
        thread_local!(static THREAD: RefCell<Thread> = const { RefCell::new(NEW) });
        THREAD.with_borrow_mut(f)
    }
    #[cfg(target_os = "none")]
    {
        static THREAD: rushlight_system::Lock<Thread> = rushlight_system::Lock::new(NEW);
        f(&mut THREAD.lock())
    }
}

/// Runs the body of a C function.
pub(crate) fn call(body: impl FnOnce() -> Outcome) -> rush_status {
    // Only this much is compiled for each function.
    let mut body = Some(body);
    guarded(&mut || body.take().map_or(Ok(()), |body| body()))
}

fn guarded(body: &mut dyn FnMut() -> Outcome) -> rush_status {
    let mut run = || {
        let Err(Failure { status, message }) = in_modes(body) else { return rush_status::RUSH_OK };
        thread(|thread| thread.error = message + "\0");
        status
    };
    #[cfg(target_os = "none")]
    return run();
    #[cfg(not(target_os = "none"))]
    {
        use std::panic::{AssertUnwindSafe, catch_unwind};
        catch_unwind(AssertUnwindSafe(&mut run)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            let message = format!("a fault in Rushlight: {text}\0");
            // A thread that is ending has nowhere to keep it.
            _ = catch_unwind(|| thread(|thread| thread.error = message));
            rush_status::RUSH_ERROR_INTERNAL
        })
    }
}

fn in_modes(body: &mut dyn FnMut() -> Outcome) -> Outcome {
    let (pool, grad, device) = thread(|thread| {
        (thread.pools.last().map(|open| open.1.clone()), thread.no_grad_depth == 0, thread.device)
    });
    let mut run =
        || device.unwrap_or_else(Device::cpu).scope(|| set_grad_enabled(grad, &mut *body));
    match pool {
        Some(pool) => pool.scope(run),
        None => run(),
    }
}

/// Where a result goes, which must not be null.
pub(crate) fn place<T>(out: Option<&mut T>) -> Outcome<&mut T> {
    let null = format_args!("the pointer for a result is null");
    out.ok_or_else(|| Failure::new(rush_status::RUSH_ERROR_ARGUMENT, null))
}

/// Runs the body of a function that gives one value.
pub(crate) fn give<T>(out: Option<&mut T>, body: impl FnOnce() -> Outcome<T>) -> rush_status {
    call(|| {
        let out = place(out)?;
        body().map(|value| *out = value)
    })
}

/// Runs the body of a function that makes one tensor.
pub(crate) fn make(
    out: Option<&mut rush_tensor>,
    body: impl FnOnce() -> Outcome<Tensor>,
) -> rush_status {
    give(out, || handle(body()?))
}

/// Runs the body of a function that makes two.
pub(crate) fn make_two(
    outs: [Option<&mut rush_tensor>; 2],
    body: impl FnOnce() -> Outcome<(Tensor, Tensor)>,
) -> rush_status {
    call(|| {
        let [first_out, second_out] = outs.map(place);
        let first_out = first_out?;
        let second_out = second_out?;
        let (first, second) = body()?;
        second.check()?;
        *first_out = handle(first)?;
        *second_out = handle(second)?;
        Ok(())
    })
}

pub(crate) fn handle(tensor: Tensor) -> Outcome<rush_tensor> {
    tensor.check()?;
    Ok(rush_tensor { id: handles::add(Object::Tensor(tensor)) })
}

/// Checks that `start` could be the start of an array of `len` elements.
fn check_array<T>(start: *const T, len: usize) -> Outcome {
    require!(!start.is_null(), RUSH_ERROR_ARGUMENT, "the pointer to {len} elements is null");
    require!(start.is_aligned(), RUSH_ERROR_ARGUMENT, "a pointer is not aligned for its type");
    let fits = len <= isize::MAX as usize / size_of::<T>();
    require!(fits, RUSH_ERROR_ARGUMENT, "no array has {len} elements");
    Ok(())
}

/// # Safety
/// `start` is null, or points to `len` elements that nothing writes during the call.
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize) -> Outcome<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's promise covers what is not checked.
    check_array(start, len).map(|()| unsafe { slice::from_raw_parts(start, len) })
}

/// # Safety
/// `start` is null, or points to room for `len` elements that nothing else uses during the call.
pub(crate) unsafe fn array_mut<'a, T>(start: *mut T, len: usize) -> Outcome<&'a mut [T]> {
    if len == 0 {
        return Ok(&mut []);
    }
    // SAFETY: the caller's promise covers what is not checked.
    check_array(start, len).map(|()| unsafe { slice::from_raw_parts_mut(start, len) })
}

/// Sizes, indices or dimensions.
///
/// # Safety
/// As for [`array`].
pub(crate) unsafe fn dims<'a>(start: *const isize, rank: usize) -> Outcome<&'a [isize]> {
    const MAX_RANK: usize = 64;
    require!(rank <= MAX_RANK, RUSH_ERROR_SHAPE, "{rank} dimensions are more than {MAX_RANK}");
    // SAFETY: the caller makes the same promise.
    unsafe { array(start, rank) }
}
