//! Errors, and the ends of handles: one at a time, or a pool's all at once.

use core::ffi::{c_char, c_void};

use rushlight::Pool;

use crate::call::{array_mut, call, give, require, thread};
use crate::handles::{self, Object};
use crate::types::{rush_gradients, rush_optimizer, rush_pool, rush_status, rush_tensor};

/// Deeper than this, a loop has forgotten to release its pool.
const MAX_DEPTH: usize = 64;

/// Why this thread's last failed call failed, or "". It lasts until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn rush_last_error() -> *const c_char {
    let mut message = None;
    call(|| {
        message = thread(|thread| (!thread.error.is_empty()).then_some(thread.error.as_ptr()));
        Ok(())
    });
    const EMPTY: &u8 = &0;
    message.unwrap_or(EMPTY).cast()
}

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn rush_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens a pool inside this thread's innermost one. It owns all that the thread makes until it is
/// released, or another begins. Pools nest up to 64 deep.
///
/// Tensors on the CPU are stored in `region`, which the pool has to itself until it is released.
/// Given NULL and 0, they are stored where the enclosing pool's are, or else on the heap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rush_pool_begin(
    region: *mut c_void,
    bytes: usize,
    out: Option<&mut rush_pool>,
) -> rush_status {
    give(out, || {
        let (depth, outer) = thread(|thread| (thread.pools.len(), thread.pools.last().cloned()));
        require!(depth < MAX_DEPTH, RUSH_ERROR_ARGUMENT, "{depth} pools are open; release some");
        let pool = match outer {
            _ if !region.is_null() || bytes > 0 => {
                // SAFETY: the caller gives the region up until the pool is released, which only
                // succeeds if nothing is stored in it and nothing can be again.
                Pool::new(unsafe { array_mut(region.cast(), bytes) }?)
            }
            Some((_, outer)) => outer.nested(),
            None => Pool::on_heap(),
        };
        let id = handles::add(Object::Pool(pool.clone()));
        thread(|thread| thread.pools.push((id, pool)));
        Ok(rush_pool { id })
    })
}

/// Frees all that `pool` and the pools inside it own, whose handles become invalid. The region is
/// then the caller's again. Only the thread that began a pool can release it.
///
/// If another thread still holds some of its storage, through a view, the handles are freed, but
/// the call fails and the pool stays open.
#[unsafe(no_mangle)]
pub extern "C" fn rush_pool_release(pool: rush_pool) -> rush_status {
    call(|| {
        pool.get()?;
        let ours = thread(|thread| thread.pools.iter().any(|open| open.0 == pool.id));
        require!(ours, RUSH_ERROR_ARGUMENT, "this pool was begun by another thread");
        // Those inside it are younger.
        let innermost = || thread(|thread| thread.pools.last().cloned());
        while let Some((id, inner)) = innermost().filter(|open| open.0 >= pool.id) {
            handles::clear(id);
            let released = inner.release().is_ok();
            let held = inner.in_use();
            require!(
                released,
                RUSH_ERROR_ARGUMENT,
                "another thread holds {held} bytes of this pool"
            );
            thread(|thread| thread.pools.pop());
            handles::remove(id);
        }
        Ok(())
    })
}

/// The bytes that tensors hold in `pool`, and in those inside it that share its memory.
#[unsafe(no_mangle)]
pub extern "C" fn rush_pool_in_use(pool: rush_pool, out: Option<&mut usize>) -> rush_status {
    give(out, || Ok(pool.get()?.in_use()))
}

/// The most that `rush_pool_in_use` has been.
#[unsafe(no_mangle)]
pub extern "C" fn rush_pool_peak(pool: rush_pool, out: Option<&mut usize>) -> rush_status {
    give(out, || Ok(pool.get()?.peak()))
}

/// The least size of the pool's region that would have served so far, gaps included; 0 on the heap.
#[unsafe(no_mangle)]
pub extern "C" fn rush_pool_high_water(pool: rush_pool, out: Option<&mut usize>) -> rush_status {
    give(out, || Ok(pool.get()?.high_water().unwrap_or(0)))
}

/// A copy of `x`, with no gradient, that outlives the innermost pool: the one around it owns it.
#[unsafe(no_mangle)]
pub extern "C" fn rush_keep(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    give(out, || {
        let owner = thread(|thread| thread.pools.iter().rev().nth(1).map_or(0, |open| open.0));
        let kept = handles::pool_or_heap(owner)?.keep(&x.get()?)?;
        Ok(rush_tensor { id: handles::add_to(owner, Object::Tensor(kept)) })
    })
}

/// Frees a tensor or a parameter now. What was made from it stays valid.
#[unsafe(no_mangle)]
pub extern "C" fn rush_free(x: rush_tensor) -> rush_status {
    call(|| x.object().map(|_| handles::remove(x.id)))
}

/// Frees gradients now.
#[unsafe(no_mangle)]
pub extern "C" fn rush_gradients_free(gradients: rush_gradients) -> rush_status {
    call(|| gradients.get().map(|_| handles::remove(gradients.id)))
}

/// Frees an optimiser now.
#[unsafe(no_mangle)]
pub extern "C" fn rush_optimizer_free(optimizer: rush_optimizer) -> rush_status {
    call(|| optimizer.get().map(|_| handles::remove(optimizer.id)))
}
