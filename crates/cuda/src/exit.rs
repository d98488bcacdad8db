//! The process may exit while one of our threads is inside a library, whose own handlers then
//! free what that thread is using. So such threads hold the exit back, and stay out once it starts.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A holder may never finish: the child of a fork has none of its parent's threads.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

struct State {
    holders: usize,
    exiting: bool,
}

static STATE: Mutex<State> = Mutex::new(State { holders: 0, exiting: false });
static RELEASED: Condvar = Condvar::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Delays the exit until it is dropped.
pub struct Hold(());

/// `None` if the process has begun to exit.
pub fn hold() -> Option<Hold> {
    let mut state = state();
    if state.exiting {
        return None;
    }
    state.holders += 1;
    Some(Hold(()))
}

impl Drop for Hold {
    fn drop(&mut self) {
        state().holders -= 1;
        RELEASED.notify_all();
    }
}

/// Has the exit wait before it runs any handler registered so far, as it runs the latest first.
pub fn wait_before_earlier_handlers() {
    extern "C" fn wait() {
        let mut state = state();
        if !std::mem::replace(&mut state.exiting, true) {
            drop(RELEASED.wait_timeout_while(state, LONGEST_WAIT, |state| state.holders > 0));
        }
    }
    // SAFETY: `wait` is a plain function, which uses only statics and does not unwind.
    unsafe { libc::atexit(wait) };
}
