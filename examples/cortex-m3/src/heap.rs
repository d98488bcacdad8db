//! The heap, between the statics and the stack, and how far up it has been used.

use core::alloc::{GlobalAlloc, Layout};
use core::cell::RefCell;
use core::ptr::{self, NonNull};

use cortex_m::interrupt::{self, Mutex};
use linked_list_allocator::Heap;

/// The heap and its peak, gaps included.
struct Measured(Mutex<RefCell<(Heap, usize)>>);

#[global_allocator]
static HEAP: Measured = Measured(Mutex::new(RefCell::new((Heap::empty(), 0))));

fn with<T>(f: impl FnOnce(&mut (Heap, usize)) -> T) -> T {
    interrupt::free(|section| f(&mut HEAP.0.borrow(section).borrow_mut()))
}

/// To be called once, before anything is allocated.
pub fn start() {
    let start = cortex_m_rt::heap_start().cast::<u8>();
    let size = crate::board::stack_floor().addr() - start.addr();
    // SAFETY: the linker puts nothing there.
    with(|(heap, _)| unsafe { heap.init(start, size) });
}

pub fn peak() -> usize {
    with(|(_, peak)| *peak)
}

// SAFETY: each call goes unchanged to the heap.
unsafe impl GlobalAlloc for Measured {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        with(|(heap, peak)| {
            let Ok(block) = heap.allocate_first_fit(layout) else { return ptr::null_mut() };
            *peak = (*peak).max(block.addr().get() + layout.size() - heap.bottom().addr());
            block.as_ptr()
        })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout.
        with(|(heap, _)| unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) });
    }
}
