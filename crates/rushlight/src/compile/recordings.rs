//! Replaying all of a plan's launches as one, on a backend that can record them: a CUDA graph.
//!
//! A recording holds its buffers' addresses. Arguments and results are new on each call, but a
//! caching allocator soon settles into handing out the same few. So a set of addresses is recorded
//! when it comes a second time, and any other call launches its kernels one by one.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Lock, Replay};

use crate::warning::warn;
use crate::{Device, Error, Result};

/// The most sets of addresses that are remembered. The least recently used is dropped.
const MAX_SETS: usize = 32;

struct Set {
    handles: Vec<usize>,
    recording: Option<Box<dyn Replay>>,
}

/// The device and its sets, the most recently used first; or nothing, if it does not record.
pub(super) struct Recordings(Lock<Option<(Device, Vec<Set>)>>);

impl Recordings {
    /// For a plan whose buffers are on these devices.
    pub fn new(mut devices: impl Iterator<Item = Device>) -> Self {
        let only = devices.next().filter(|&first| devices.all(|other| other == first));
        Self(Lock::new(only.map(|device| (device, Vec::new()))))
    }

    pub fn clear(&self) {
        self.0.lock().iter_mut().for_each(|(_, sets)| sets.clear());
    }

    /// Does what `launch` does, which is to run kernels on `buffers` and nothing else.
    pub fn run(&self, buffers: &[&Buffer], launch: impl Fn() -> Result<()>) -> Result<()> {
        self.replay(buffers, &launch).unwrap_or_else(launch)
    }

    fn replay(&self, buffers: &[&Buffer], launch: &dyn Fn() -> Result<()>) -> Option<Result<()>> {
        let mut state = self.0.lock();
        let (device, sets) = state.as_mut()?;
        let handles = || buffers.iter().map(|buffer| buffer.handle());
        let Some(at) = sets.iter().position(|set| handles().eq(set.handles.iter().copied())) else {
            sets.insert(0, Set { handles: handles().collect(), recording: None });
            sets.truncate(MAX_SETS);
            return None;
        };
        sets[..=at].rotate_right(1);
        let recording = &mut sets[0].recording;
        if recording.is_none() {
            let failure = |error: Error| rushlight_kernel::Error::Device(alloc::format!("{error}"));
            // Recording runs nothing, so after a failure the kernels can still be launched.
            // SAFETY: they are replayed or launched before this call ends.
            let recorded = unsafe { device.0.record(&mut || launch().map_err(failure)) };
            *recording = recorded.unwrap_or_else(|error| {
                warn("recording", format_args!("kernels will be launched one by one: {error}"));
                None
            });
        }
        // SAFETY: `buffers` have the recorded handles, and `launch` would have run on them.
        let replayed = recording.as_mut().map(|recording| unsafe { recording.run() });
        if replayed.is_none() {
            *state = None;
        }
        replayed.map(|result| result.map_err(Error::from_backend))
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::String;
    use alloc::vec;

    use rushlight_kernel::{self as kernel, Backend, Call, Launch, Reference};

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

    /// The log of a call at each address, on the mock and any `other` devices.
    fn log_of(records: kernel::Result<bool>, other: Option<Device>, addresses: &[usize]) -> String {
        let log = &*Box::leak(Box::default());
        let device = Device(Box::leak(Box::new(Mock { log, records })));
        let recordings = Recordings::new([device, device].into_iter().chain(other));
        for &address in addresses {
            // SAFETY: they are never read.
            let buffers =
                [1000, address].map(|at| unsafe { Buffer::uninit(device.0, at) }.unwrap());
            let launch = || {
                log.lock().push('l');
                Ok(())
            };
            recordings.run(&buffers.each_ref(), launch).unwrap();
            log.lock().push(' ');
        }
        log.lock().trim_end().into()
    }

    #[test]
    fn addresses_are_recorded_when_they_return_and_replayed_only_for_themselves() {
        assert_eq!(log_of(Ok(true), None, &[1, 2, 1, 2, 1, 3, 2]), "l l rg rg g l g");
    }

    #[test]
    fn too_many_addresses_are_never_recorded_and_do_not_push_out_a_busy_one() {
        let cycle: Vec<_> = (0..=MAX_SETS).cycle().take(100).collect();
        assert!(!log_of(Ok(true), None, &cycle).contains('r'));
        let mixed: Vec<_> = (1..100).flat_map(|address| vec![0, address]).collect();
        assert_eq!(log_of(Ok(true), None, &mixed).matches('r').count(), 1);
    }

    #[test]
    fn without_a_recording_each_call_still_launches_once() {
        for records in [Ok(false), Err(kernel::Error::OutOfMemory { bytes: 1 })] {
            assert_eq!(log_of(records, None, &[1, 1, 1, 1]), "l rl l l");
        }
        assert_eq!(log_of(Ok(true), Some(Device(&Reference)), &[1, 1, 1]), "l l l");
    }
}
