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
