//! Uploads that overlap computation.
//!
//! A new buffer may be recycled memory that queued kernels still use, so a copy on a second stream
//! cannot go straight to it. Data crosses the bus from pinned memory to a staging area while the
//! kernels run, and the main stream moves it on from there at the speed of device memory.

use std::collections::VecDeque;
use std::ffi::c_void;

use rushlight_kernel::Result;
use rushlight_system::Lock;

use crate::api::driver::{CU_EVENT_DISABLE_TIMING, CUevent, CUstream, Driver};
use crate::api::{Handle, written};
use crate::stream::Stream;

/// The driver sends this much along with its commands, without waiting.
const SMALL: usize = 64 << 10;
const CHUNK: usize = 4 << 20;
/// With this many chunks on their way, an upload waits for the oldest.
const MOST_STAGES: usize = 48;

/// Room for one chunk on each side of the bus.
struct Stage {
    pinned: Handle<*mut c_void>,
    device: u64,
    arrived: Handle<CUevent>,
    consumed: Handle<CUevent>,
}

impl Stage {
    fn new(driver: &Driver) -> Result<Self> {
        let flags = CU_EVENT_DISABLE_TIMING.0;
        // SAFETY: these only write the handles, and what is freed was never used.
        unsafe {
            let device = written(|to| driver.cuMemAlloc_v2(to, CHUNK))?;
            let pinned = written(|to| driver.cuMemHostAlloc(to, CHUNK, 0));
            let pinned = Handle(pinned.inspect_err(|_| _ = driver.cuMemFree_v2(device))?);
            let event = || written(|to| driver.cuEventCreate(to, flags)).map(Handle);
            Ok(Self { pinned, device, arrived: event()?, consumed: event()? })
        }
    }
}

pub struct Uploader {
    side: Handle<CUstream>,
    /// Oldest first.
    stages: Lock<VecDeque<Stage>>,
}

impl Uploader {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { side: stream.sibling()?, stages: Lock::default() })
    }

    /// Work launched after this sees the bytes. The caller need not keep them.
    ///
    /// # Safety
    /// `to` is the address of as many bytes on the stream's device.
    pub unsafe fn write(&self, stream: &Stream, to: u64, bytes: &[u8]) -> Result<()> {
        let driver = stream.enter()?;
        let main = stream.main.0;
        let side = self.side.0;
        for (chunk, to) in bytes.chunks(CHUNK).zip((to..).step_by(CHUNK)) {
            let from = chunk.as_ptr().cast::<c_void>();
            let length = chunk.len();
            let mut stages = self.stages.lock();
            let stage = (length > SMALL).then(|| Self::idle_stage(driver, &mut stages)).flatten();
            // SAFETY: the stage is idle and holds a chunk. Given memory that is not pinned, the
            // driver has taken the bytes by the time that it returns.
            unsafe {
                let Some(stage) = stage else {
                    driver.cuMemcpyHtoDAsync_v2(to, from, length, main)?;
                    continue;
                };
                stage.pinned.0.copy_from_nonoverlapping(from, length);
                driver.cuMemcpyHtoDAsync_v2(stage.device, stage.pinned.0, length, side)?;
                driver.cuEventRecord(stage.arrived.0, side)?;
                driver.cuStreamWaitEvent(main, stage.arrived.0, 0)?;
                driver.cuMemcpyDtoDAsync_v2(to, stage.device, length, main)?;
                driver.cuEventRecord(stage.consumed.0, main)?;
            }
        }
        Ok(())
    }

    /// The oldest stage if it has finished; or else a new one; or else the oldest after a wait.
    fn idle_stage<'a>(driver: &Driver, stages: &'a mut VecDeque<Stage>) -> Option<&'a Stage> {
        // SAFETY: events are never destroyed.
        let finished = |stage: &Stage| unsafe { driver.cuEventQuery(stage.consumed.0) }.is_ok();
        let grow = !stages.front().is_some_and(finished) && stages.len() < MOST_STAGES;
        match grow.then(|| Stage::new(driver)) {
            Some(Ok(stage)) => stages.push_back(stage),
            _ => {
                // SAFETY: as above.
                unsafe { driver.cuEventSynchronize(stages.front()?.consumed.0) }.ok()?;
                stages.rotate_left(1);
            }
        }
        stages.back()
    }
}
