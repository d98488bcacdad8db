//! What needs an operating system: devices, threads, files and standard output.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::path::Path;

use rushlight::{Device, Error, ErrorKind, io};

use crate::call::{Outcome, array, call, make, require, thread};
use crate::types::{rush_status, rush_tensor};

/// # Safety
/// `start` is null, or points to a string that ends with a zero.
pub(crate) unsafe fn string<'a>(start: *const c_char) -> Outcome<&'a CStr> {
    require!(!start.is_null(), RUSH_ERROR_ARGUMENT, "a string is null");
    // SAFETY: the caller's promise covers the rest.
    Ok(unsafe { CStr::from_ptr(start) })
}

pub(crate) fn text(string: &CStr) -> Outcome<&str> {
    let invalid = |_| Error::new(ErrorKind::Argument, format_args!("{string:?} is not UTF-8"));
    Ok(string.to_str().map_err(invalid)?)
}

pub(crate) fn as_path(string: &CStr) -> Outcome<&Path> {
    #[cfg(unix)]
    return Ok(
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(string.to_bytes()).as_ref()
    );
    #[cfg(not(unix))]
    text(string).map(Path::new)
}

/// Puts the tensors that this thread makes from now on on a device: "cpu", "cuda:0", "auto".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_set_device(name: *const c_char) -> rush_status {
    call(|| {
        // SAFETY: the header asks for strings that end with a zero.
        let device: Device = text(unsafe { string(name) }?)?.parse()?;
        thread(|thread| thread.device = Some(device));
        Ok(())
    })
}

/// `x` on the named device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_to_device(
    x: rush_tensor,
    name: *const c_char,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    // SAFETY: the header asks for strings that end with a zero.
    make(out, || Ok(x.get()?.to(text(unsafe { string(name) }?)?.parse::<Device>()?)?))
}

/// Waits for all work on this thread's device, and reports any error that it met.
#[unsafe(no_mangle)]
pub extern "C" fn rush_synchronize() -> rush_status {
    call(|| Ok(Device::current().synchronize()?))
}

/// Sets how many threads the CPU's kernels use. Results do not depend on it.
#[unsafe(no_mangle)]
pub extern "C" fn rush_set_num_threads(count: usize) -> rush_status {
    call(|| {
        rushlight::set_num_threads(count);
        Ok(())
    })
}

/// Prints `x` and a newline to standard output. It goes past C's buffer, so `fflush` that first.
#[unsafe(no_mangle)]
pub extern "C" fn rush_print(x: rush_tensor) -> rush_status {
    call(|| Ok(writeln!(std::io::stdout(), "{}", x.get()?).map_err(Error::from)?))
}

/// Saves `count` named tensors as safetensors. An old file is replaced whole, or left whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_save(
    path: *const c_char,
    names: *const *const c_char,
    tensors: *const rush_tensor,
    count: usize,
) -> rush_status {
    call(|| {
        // SAFETY: the header asks for such strings, and for arrays of the lengths given.
        let (path, names, tensors) =
            unsafe { (string(path)?, array(names, count)?, array(tensors, count)?) };
        // SAFETY: likewise.
        let names = names.iter().map(|&name| text(unsafe { string(name) }?));
        let named = names.zip(tensors).map(|(name, tensor)| Ok((name?, tensor.get()?)));
        Ok(io::save(as_path(path)?, named.collect::<Outcome<Vec<_>>>()?)?)
    })
}

/// The tensor of this name in a safetensors file. To restore a parameter, `rush_assign` it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_load(
    path: *const c_char,
    name: *const c_char,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        // SAFETY: the header asks for strings that end with a zero.
        let (path, name) = unsafe { (string(path)?, string(name)?) };
        Ok(io::TensorFile::open(as_path(path)?)?.load(text(name)?)?)
    })
}
