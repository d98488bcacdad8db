//! The system's allocator, with a count for each thread, and a way to have it refuse.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static LIVE: Cell<isize> = const { Cell::new(0) };
    /// The size from which blocks are rationed, and how many more may be had.
    static RATION: Cell<(usize, usize)> = const { Cell::new(UNLIMITED) };
}

const UNLIMITED: (usize, usize) = (usize::MAX, 0);

struct Watched;

// SAFETY: each call is refused, or goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match RATION.get() {
            (large, _) if layout.size() < large => {}
            (_, 0) => return std::ptr::null_mut(),
            (large, left) => RATION.set((large, left - 1)),
        }
        LIVE.set(LIVE.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get() - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// The bytes that this thread has allocated, less those that it has freed.
pub fn live() -> isize {
    LIVE.get()
}

/// Runs `f`, and refuses this thread all but its first `allowed` blocks of `large` bytes or more.
pub fn rationed<T>(large: usize, allowed: usize, f: impl FnOnce() -> T) -> T {
    // A cached block would hide a request.
    rushlight::Device::cpu().empty_cache();
    RATION.set((large, allowed));
    let result = f();
    RATION.set(UNLIMITED);
    result
}
