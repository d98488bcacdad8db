//! Replaying all of a plan's launches as one, on a backend that can record them: a CUDA graph.
//!
//! A recording holds its buffers' addresses. Arguments and results are new on each call, but a
//! caching allocator soon settles into handing out the same few. So a set of addresses is recorded
//! when it comes a second time, and any other call launches its kernels one by one.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rushlight_kernel::{Error, Replay};
use rushlight_system::Lock;

use crate::{Device, Failure};

/// The most sets of addresses that are remembered. The least recently used is dropped.
const MAX_SETS: usize = 32;

struct Set {
    handles: Vec<usize>,
    recording: Option<Box<dyn Replay>>,
}

pub(crate) struct Recordings {
    device: Device,
    /// The most recently used first; or nothing, once an attempt to record has failed.
    sets: Lock<Option<Vec<Set>>>,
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
            Some(replayed) => replayed.map_err(|error| Failure { site: None, cause: error.into() }),
            None => launch(),
        }
    }

    fn replay(
        &self,
        handles: Vec<usize>,
        launch: Launches,
        warn: &dyn Fn(&Error),
    ) -> Option<Result<(), Error>> {
        let mut state = self.sets.lock();
        let sets = state.as_mut()?;
        let Some(at) = sets.iter().position(|set| set.handles == handles) else {
            sets.insert(0, Set { handles, recording: None });
            sets.truncate(MAX_SETS);
            return None;
        };
        sets[..=at].rotate_right(1);
        let recording = &mut sets[0].recording;
        if recording.is_none() {
            let as_error = |failure: Failure| match failure.cause {
                crate::Cause::Backend(error) => error,
                crate::Cause::Caller(error) => Error::Device(alloc::format!("{error}")),
            };
            // Recording runs nothing, so after a failure the kernels can still be launched.
            // SAFETY: they are replayed or launched before this call ends.
            let recorded = unsafe { self.device.0.record(&mut || launch().map_err(as_error)) };
            *recording = recorded.inspect_err(warn).unwrap_or(None);
        }
        // SAFETY: the buffers have the recorded handles, and `launch` would have run on them.
        let replayed = recording.as_mut().map(|recording| unsafe { recording.run() });
        if replayed.is_none() {
            *state = None;
        }
        replayed
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;
    use alloc::vec;

    use rushlight_kernel::{self as kernel, Backend, Buffer, Call, Launch};

    use super::*;

    /// Logs `l` for a launch, `r` for an attempt to record and `g` for a replay.
    struct Mock {
        log: &'static Lock<String>,
        records: kernel::Result<bool>,
    }

    impl Replay for Mock {
        unsafe fn run(&mut self) -> kernel::Result<()> {
            self.log.lock().push('g');
            Ok(())
        }
    }

    // SAFETY: its buffers are never read, written or launched on.
    unsafe impl Backend for Mock {
        fn name(&self) -> &str {
            "mock"
        }
        fn allocate(&self, bytes: usize) -> kernel::Result<usize> {
            Ok(bytes)
        }
        unsafe fn release(&self, _: usize, _: usize) {}
        unsafe fn write(&self, _: &mut Buffer, _: usize, _: &[u8]) -> kernel::Result<()> {
            unreachable!()
        }
        unsafe fn read(&self, _: &Buffer, _: usize, _: &mut [u8]) -> kernel::Result<()> {
            unreachable!()
        }
        fn accepts(&self, _: &Call) -> bool {
            unreachable!()
        }
        unsafe fn prepare(&self, _: &Call) -> kernel::Result<Box<dyn Launch>> {
            unreachable!()
        }
        unsafe fn record(
            &self,
            run: &mut dyn FnMut() -> kernel::Result<()>,
        ) -> kernel::Result<Option<Box<dyn Replay>>> {
            self.log.lock().push('r');
            if !self.records.clone()? {
                return Ok(None);
            }
            run()?;
            assert_eq!(self.log.lock().pop(), Some('l'));
            Ok(Some(Box::new(Self { log: self.log, records: Ok(true) })))
        }
    }

    /// The log of a call at each address, on the mock.
    fn log_of(records: kernel::Result<bool>, addresses: &[usize]) -> String {
        let log = &*Box::leak(Box::default());
        let device = Device(Box::leak(Box::new(Mock { log, records })));
        let recordings = Recordings::new(device);
        for &address in addresses {
            let launch = || {
                log.lock().push('l');
                Ok(())
            };
            recordings.run(vec![1000, address], &launch, &|_| {}).unwrap();
            log.lock().push(' ');
        }
        log.lock().trim_end().into()
    }

    #[test]
    fn addresses_are_recorded_when_they_return_and_replayed_only_for_themselves() {
        assert_eq!(log_of(Ok(true), &[1, 2, 1, 2, 1, 3, 2]), "l l rg rg g l g");
    }

    #[test]
    fn too_many_addresses_are_never_recorded_and_do_not_push_out_a_busy_one() {
        let cycle: Vec<_> = (0..=MAX_SETS).cycle().take(100).collect();
        assert!(!log_of(Ok(true), &cycle).contains('r'));
        let mixed: Vec<_> = (1..100).flat_map(|address| vec![0, address]).collect();
        assert_eq!(log_of(Ok(true), &mixed).matches('r').count(), 1);
    }

    #[test]
    fn without_a_recording_each_call_still_launches_once() {
        for records in [Ok(false), Err(kernel::Error::OutOfMemory { bytes: 1 })] {
            assert_eq!(log_of(records, &[1, 1, 1, 1]), "l rl l l");
        }
    }
}
