//! Threads that compute a sequence ahead of need. They take its items in turn, and each has a
//! queue of its own, so reading the queues in turn gives the items in order.

use alloc::collections::VecDeque;
use core::ops::Range;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::{Builder, JoinHandle};

use crate::Result;

/// Whoever has the next item is first.
pub(super) struct Workers<T>(VecDeque<(Receiver<T>, JoinHandle<()>)>);

impl<T: Send + 'static> Workers<T> {
    pub fn start(
        threads: usize,
        ahead: usize,
        items: Range<usize>,
        make: impl Fn(usize) -> T + Clone + Send + 'static,
    ) -> Result<Self> {
        let mut workers = Self(VecDeque::new());
        for first in items.clone().take(threads) {
            // A thread that waits to send holds one more.
            let (sender, receiver) = sync_channel(ahead.saturating_sub(1).min(items.len()));
            let mut own = (first..items.end).step_by(threads).map(make.clone());
            let work = move || _ = own.try_for_each(|item| sender.send(item));
            workers.0.push_back((receiver, Builder::new().name("loader".into()).spawn(work)?));
        }
        Ok(workers)
    }

    /// The next item, or `None` if there are no workers. A worker's panic goes on here.
    pub fn next(&mut self) -> Option<T> {
        let (receiver, thread) = self.0.pop_front()?;
        let Ok(item) = receiver.recv() else { std::panic::resume_unwind(thread.join().err()?) };
        self.0.push_back((receiver, thread));
        Some(item)
    }
}

impl<T> Drop for Workers<T> {
    fn drop(&mut self) {
        // Closing every queue first lets the threads all stop at once.
        let threads: VecDeque<_> = self.0.drain(..).map(|(_, thread)| thread).collect();
        for thread in threads {
            _ = thread.join();
        }
    }
}
