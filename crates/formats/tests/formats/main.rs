//! Each format, on files that the tests build, and against Python's writers in `python`.

mod atomic;
mod build;
mod gguf;
mod idx;
mod mutation;
mod npy;
mod python;
mod safetensors;
mod table;
mod table_forms;
mod torch;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rushlight_formats::{Archive, Result};
use rushlight_kernel::Scalar;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

/// Notes each thread's largest request, to catch a reader that believes a file's claims.
struct Watchful;

// SAFETY: every call goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        // SAFETY: the caller's promises are the ones that it needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

fn open(bytes: &[u8]) -> Archive {
    Archive::from_bytes(bytes.to_vec()).unwrap()
}

/// Opens a small file and reads all of it, with no large allocation whatever happens.
fn load(bytes: &[u8]) -> Result<()> {
    LARGEST.set(0);
    let loaded = Archive::from_bytes(bytes.to_vec())
        .and_then(|archive| archive.entries().iter().try_for_each(|entry| entry.read().map(drop)));
    let limit = (1 << 20) + 128 * bytes.len();
    assert!(LARGEST.get() <= limit, "{} bytes were asked for: {loaded:?}", LARGEST.get());
    loaded
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let message = load(bytes).unwrap_err().to_string();
    assert!(message.contains(cause), "expected {cause:?} in: {message}");
}

fn values(archive: &Archive, name: &str) -> Vec<f64> {
    let (dtype, bytes) = archive.get(name).unwrap_or_else(|| panic!("no {name}")).read().unwrap();
    bytes.chunks(dtype.size()).map(|element| Scalar::load(dtype, element).to_f64()).collect()
}

/// Each tensor's name, element type and shape.
fn listing(archive: &Archive) -> Vec<String> {
    let entries = archive.entries().iter();
    entries
        .map(|entry| format!("{} {} {:?}", entry.name(), entry.element(), entry.shape()))
        .collect()
}

fn metadata(archive: &Archive) -> Vec<String> {
    archive.metadata().iter().map(|(key, value)| format!("{key}={value}")).collect()
}
