//! The functions that we call in NVIDIA's libraries, loaded at run time.
//!
//! `cudarc` supplies the types, and the compiler checks each signature here against its bindings.
//! We load the symbols ourselves because its loader takes no path, may pick a library that is
//! newer than the driver, and panics at anything missing.

pub mod cublas_lt;
pub mod cudnn;
pub mod driver;
pub mod nccl;
pub mod nvrtc;
mod search;

use std::ffi::{CStr, c_char};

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

/// # Safety
/// `F` is the type of the function called `name`, and the library is never closed.
unsafe fn symbol<F: Copy>(library: &Library, name: &str) -> Result<F, String> {
    // SAFETY: the caller's promise.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    found.map(|symbol| *symbol).map_err(|_| format!("it is too old to have {name}"))
}

/// Declares a struct with a method for each function, which turns its status into a `Result`.
/// Statuses are read as plain numbers, since newer libraries add to them.
macro_rules! functions {
    (
        $table:ident, explained by $explain:ident: $explain_type:ty, $text:expr;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?);)*
    ) => {
        #[allow(non_snake_case)]
        pub struct $table {
            explain: $explain_type,
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $table {
            pub fn load(library: &'static libloading::Library) -> Result<Self, String> {
                $(const _: () = { let _: unsafe fn($($type),*) -> _ = sys::$name; };)*
                // SAFETY: the types are those of the bindings.
                unsafe {
                    Ok(Self {
                        explain: super::symbol(library, stringify!($explain))?,
                        $($name: super::symbol(library, stringify!($name))?,)*
                    })
                }
            }

            /// # Safety
            /// `function` has returned `code`.
            unsafe fn check(&self, function: &str, code: u32) -> Result<(), super::Failure> {
                let text: fn($explain_type, u32) -> *const std::ffi::c_char = $text;
                match code {
                    0 => Ok(()),
                    // SAFETY: libraries explain their statuses with static C strings.
                    _ => Err(unsafe { super::Failure::new(function, code, text(self.explain, code)) }),
                }
            }

            $(pub unsafe fn $name(&self, $($argument: $type),*) -> Result<(), super::Failure> {
                // SAFETY: the caller keeps the function's own rules.
                unsafe { self.check(stringify!($name), (self.$name)($($argument),*)) }
            })*
        }
    };
}
use functions;
