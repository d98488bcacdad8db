//! Replaying all of a plan's launches as one, on a backend that can record them: a CUDA graph.
//!
//! A recording holds its buffers' addresses. Arguments and results are new on each call, but a
//! caching allocator soon settles into handing out the same few. So a set of addresses is recorded
//! when it comes a second time, and any other call launches its kernels one by one.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rushlight_kernel::{Error, Replay};
use rushlight_system::Lock;

use crate::{Cause, Device, Failure};

/// The most sets of addresses that are remembered. The least recently used is dropped.
const MAX_SETS: usize = 32;

pub(super) struct Recordings {
    device: Device,
    /// The most recently used first; or nothing, once an attempt to record has failed.
    sets: Lock<Option<Vec<AddressSet>>>,
}

struct AddressSet {
    /// One for each block.
    handles: Vec<usize>,
    recording: Option<Box<dyn Replay>>,
}

/// Runs a plan's kernels, and does nothing else.
type Launches<'a> = &'a dyn Fn() -> Result<(), Failure>;

impl Recordings {
    pub fn new(device: Device) -> Self {
        Self { device, sets: Lock::new(Some(Vec::new())) }
    }

    /// Does what `launch` does, on buffers with these `handles`. `warn` is told why it cannot be
    /// recorded, if that is so.
    pub fn run(
        &self,
        handles: Vec<usize>,
        launch: Launches,
        warn: &dyn Fn(&Error),
    ) -> Result<(), Failure> {
        match self.replay(handles, launch, warn) {
            Some(replayed) => replayed.map_err(|error| Cause::from(error).into()),
            None => launch(),
        }
    }

    /// The outcome of a replay, or `None` if there was none and the kernels must still be launched.
    fn replay(
        &self,
        handles: Vec<usize>,
        launch: Launches,
        warn: &dyn Fn(&Error),
    ) -> Option<Result<(), Error>> {
        let mut state = self.sets.lock();
        let sets = state.as_mut()?;
        let Some(index) = sets.iter().position(|set| set.handles == handles) else {
            sets.insert(0, AddressSet { handles, recording: None });
            sets.truncate(MAX_SETS);
            return None;
        };
        sets[..=index].rotate_right(1);
        let set = &mut sets[0];
        if set.recording.is_none() {
            set.recording = self.record(launch).inspect_err(warn).unwrap_or(None);
        }
        let Some(recording) = &mut set.recording else {
            *state = None;
            return None;
        };
        // SAFETY: the buffers have the recorded handles, and `launch` would have run on them.
        Some(unsafe { recording.run() })
    }

    /// Recording runs nothing, so after a failure the kernels can still be launched.
    fn record(&self, launch: Launches) -> Result<Option<Box<dyn Replay>>, Error> {
        let mut launch = || {
            launch().map_err(|failure| match failure.cause {
                Cause::Backend(error) => error,
                Cause::Caller(error) => Error::Device(alloc::format!("{error}")),
            })
        };
        // SAFETY: the kernels are replayed or launched before the call of the plan ends.
        unsafe { self.device.0.record(&mut launch) }
    }
}

#[cfg(test)]
mod tests;
