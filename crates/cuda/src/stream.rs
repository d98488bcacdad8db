//! The one stream that a device's work goes down, and reading back from it. Kernels note faults in
//! device memory, and each wait for the stream fetches that note along with the data.

use std::ffi::c_void;
use std::sync::OnceLock;

use rushlight_kernel::{Error, Result};
use rushlight_system::Lock;

use crate::allocator::Segments;
use crate::api::driver::{
    CU_STREAM_NON_BLOCKING, CUDA_ERROR_OUT_OF_MEMORY, CUcontext, CUdevice, CUstream, Driver,
};
use crate::api::{Handle, written};

/// The start of `State` in `kernels/types.cu`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Fault {
    kind: u32,
    index: i64,
    size: i64,
}

const STATE_BYTES: usize = size_of::<Fault>() + 4 * crate::plan::TICKETS;
/// Reads up to this size land in pinned memory, which spares them a second wait.
const SMALL_READ: usize = 64 << 10;

pub struct Stream {
    driver: &'static Driver,
    context: Handle<CUcontext>,
    pub main: Handle<CUstream>,
    /// The address of the `State` that every kernel is given.
    pub state: u64,
    /// Pinned memory for a [`Fault`] and a small read.
    landing: Lock<Handle<*mut c_void>>,
    /// Why nothing that the device holds can be trusted any more.
    pub broken: OnceLock<Error>,
}

impl Stream {
    pub fn new(driver: &'static Driver, device: CUdevice) -> Result<Self> {
        // SAFETY: the context is made current first, and the state is as large as is cleared.
        unsafe {
            let context = written(|to| driver.cuDevicePrimaryCtxRetain(to, device))?;
            driver.cuCtxSetCurrent(context)?;
            let main = independent_stream(driver)?;
            let state = written(|to| driver.cuMemAlloc_v2(to, STATE_BYTES))?;
            driver.cuMemsetD8Async(state, 0, STATE_BYTES, main.0)?;
            let landing =
                written(|to| driver.cuMemHostAlloc(to, size_of::<Fault>() + SMALL_READ, 0))?;
            let landing = Lock::new(Handle(landing));
            Ok(Self {
                driver,
                context: Handle(context),
                main,
                state,
                landing,
                broken: OnceLock::new(),
            })
        }
    }

    /// Makes this device the thread's current one, as most of the driver's functions need.
    pub fn enter(&self) -> Result<&'static Driver> {
        // SAFETY: the context is never released.
        unsafe { self.driver.cuCtxSetCurrent(self.context.0) }?;
        Ok(self.driver)
    }

    /// Another stream on the same device.
    pub fn sibling(&self) -> Result<Handle<CUstream>> {
        independent_stream(self.enter()?)
    }

    /// Waits for earlier work, fills `bytes`, and reports the first fault since the last wait.
    ///
    /// # Safety
    /// `from` is the address of as many bytes on this device.
    pub unsafe fn read(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        let driver = self.enter()?;
        let stream = self.main.0;
        let landing = self.landing.lock();
        let to = bytes.as_mut_ptr();
        let length = bytes.len();
        // SAFETY: we hold the landing, and every copy has ended before it or `bytes` is used.
        let fault = unsafe {
            let pinned = landing.0.cast::<u8>().add(size_of::<Fault>());
            if length > 0 {
                let first_stop = if length <= SMALL_READ { pinned } else { to };
                driver.cuMemcpyDtoHAsync_v2(first_stop.cast(), from, length, stream)?;
            }
            driver.cuMemcpyDtoHAsync_v2(landing.0, self.state, size_of::<Fault>(), stream)?;
            driver.cuStreamSynchronize(stream)?;
            if length <= SMALL_READ {
                to.copy_from_nonoverlapping(pinned, length);
            }
            let fault = landing.0.cast::<Fault>().read();
            if fault.kind != 0 {
                driver.cuMemsetD8Async(self.state, 0, size_of::<Fault>(), stream)?;
            }
            fault
        };
        self.check_unbroken()?;
        match fault.kind {
            0 => Ok(()),
            1 => Err(Error::IndexOutOfRange { index: fault.index, size: fault.size as usize }),
            _ => Err(Error::DivisionByZero),
        }
    }

    /// As [`Self::read`], but it leaves any fault for the user's next read to report.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub unsafe fn peek(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        let driver = self.enter()?;
        let stream = self.main.0;
        // SAFETY: the caller's promise, and the copy has ended before `bytes` is used.
        unsafe {
            if !bytes.is_empty() {
                driver.cuMemcpyDtoHAsync_v2(
                    bytes.as_mut_ptr().cast(),
                    from,
                    bytes.len(),
                    stream,
                )?;
            }
            Ok(driver.cuStreamSynchronize(stream)?)
        }
    }

    pub fn check_unbroken(&self) -> Result<()> {
        self.broken.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }
}

/// A stream that does not wait for the legacy default one, which other libraries may be using.
fn independent_stream(driver: &Driver) -> Result<Handle<CUstream>> {
    let flags = CU_STREAM_NON_BLOCKING.0;
    // SAFETY: this only writes the handle.
    Ok(Handle(unsafe { written(|to| driver.cuStreamCreate(to, flags)) }?))
}

impl Segments for Stream {
    fn obtain(&self, bytes: usize) -> Result<Option<usize>> {
        let driver = self.enter()?;
        // SAFETY: this only writes the address.
        match unsafe { written(|to| driver.cuMemAlloc_v2(to, bytes)) } {
            Ok(address) => Ok(Some(address as usize)),
            Err(failure) if failure.code == CUDA_ERROR_OUT_OF_MEMORY.0 => Ok(None),
            Err(failure) => Err(failure.into()),
        }
    }

    // These fail only once the context is broken, which every later call reports too.
    fn surrender(&self, addresses: &[usize]) {
        if addresses.is_empty() {
            return;
        }
        let Ok(driver) = self.enter() else { return };
        // SAFETY: the allocator got them from `obtain`, and nothing uses them after the wait.
        unsafe {
            _ = driver.cuStreamSynchronize(self.main.0);
            for &address in addresses.iter() {
                _ = driver.cuMemFree_v2(address as u64);
            }
        }
    }
}
