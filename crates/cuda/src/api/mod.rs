//! The functions that we call in NVIDIA's libraries, loaded at run time.
//!
//! `cudarc` binds them all, but takes longer to build than this crate; and its loader takes no
//! path, may pick a library that is newer than the driver, and panics at anything missing. So we
//! declare the few that we need, and a build of the tests checks each against its bindings.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "NVIDIA's names")]

pub mod cublas_lt;
pub mod cudnn;
mod declare;
pub mod driver;
pub mod nccl;
pub mod nvrtc;
mod search;

use std::ffi::{CStr, c_char, c_void};

use declare::{functions, types};
use libloading::Library;
use rushlight_kernel::Error;
pub use search::open;

/// A call that did not return success.
#[derive(Debug)]
pub struct Failure {
    pub code: u32,
    message: String,
}

impl Failure {
    /// # Safety
    /// `text` is null or a C string.
    unsafe fn new(function: &str, code: u32, text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy());
        let text = text.unwrap_or_default();
        Self { code, message: format!("{function} failed with code {code}: {text}") }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Device(failure.message)
    }
}

/// A pointer that a library gave us, and lets any thread use.
#[derive(Clone, Copy, Debug)]
pub struct Handle<T>(pub T);

// SAFETY: these are opaque. Those that need a lock, as cuDNN's handle does, are kept in one.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

type Destroy<T> = dyn Fn(*mut T) -> Result<(), Failure> + Send + Sync;

/// A library's descriptor, destroyed when this is dropped.
pub struct Owned<T>(Handle<*mut T>, Box<Destroy<T>>);

impl<T> Owned<T> {
    pub fn new(
        raw: *mut T,
        destroy: impl Fn(*mut T) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        Self(Handle(raw), Box::new(destroy))
    }

    pub fn raw(&self) -> *mut T {
        self.0.0
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        _ = self.1(self.raw());
    }
}

/// The value that a call writes through a pointer.
pub fn written<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Failure>) -> Result<T, Failure> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

fn symbol(library: &'static Library, name: &str) -> Result<*const c_void, String> {
    // SAFETY: any symbol has an address, and this one stays valid since the library stays open.
    let found = unsafe { library.get::<*const c_void>(name.as_bytes()) };
    found.map(|symbol| *symbol).map_err(|_| format!("it is too old to have {name}"))
}
