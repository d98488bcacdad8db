//! Collectives between GPUs, by NCCL. They go down a stream of their own and work on copies, so
//! kernels keep running beside them and may reuse their buffers at once.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::Duration;

use rushlight_kernel::{Buffer, Error, Exchange, Result, Spec, Stored};
use rushlight_system::Lock;

use crate::api::driver::{CU_EVENT_DISABLE_TIMING, CUevent, CUstream};
use crate::api::nccl::*;
use crate::api::{self, Handle, written};
use crate::device::{Gpu, Scratch};
use crate::watchdog;

/// One process's place among the GPUs of a job. It lasts as long as the process.
pub struct Communicator {
    nccl: &'static Nccl,
    pub(crate) gpu: &'static Gpu,
    ranks: usize,
    pub(crate) stream: Handle<CUstream>,
    /// Locked, since NCCL takes one call at a time.
    handle: Lock<Handle<ncclComm_t>>,
    spare_events: Lock<Vec<Handle<CUevent>>>,
    pub(crate) timeout: Lock<Duration>,
}

/// An exchange in progress.
pub struct Transfer {
    communicator: &'static Communicator,
    done: Handle<CUevent>,
    input: Scratch,
    result: Scratch,
    result_bytes: usize,
}

fn library() -> Result<&'static Nccl> {
    static NCCL: OnceLock<Result<Nccl>> = OnceLock::new();
    let load = || {
        api::open(&["libnccl.so.2".into()], Nccl::load).map_err(|reason| {
            let advice = "get it with `pip install nvidia-nccl-cu13`, or `-cu12` for CUDA 12";
            Error::Device(format!("NCCL is missing: {reason}; {advice}"))
        })
    };
    NCCL.get_or_init(load).as_ref().map_err(Error::clone)
}

impl Communicator {
    /// The name of a new group, which one process makes and hands to the rest.
    pub fn new_id() -> Result<[u8; 128]> {
        let mut id = ncclUniqueId { internal: [0; 128] };
        // SAFETY: this only writes the name.
        unsafe { library()?.ncclGetUniqueId(&mut id) }?;
        Ok(id.internal.map(|byte| byte.to_ne_bytes()[0]))
    }

    /// Joins the group `id` with GPU number `ordinal`, and waits until all `ranks` have.
    pub fn join(ordinal: usize, id: [u8; 128], rank: usize, ranks: usize) -> Result<&'static Self> {
        let nccl = library()?;
        let gpu = crate::opened(ordinal)?.gpu;
        let stream = gpu.stream.sibling()?;
        let id = ncclUniqueId { internal: id.map(|b| b as _) };
        // SAFETY: making the stream made the GPU current, and this only writes the handle.
        let handle =
            unsafe { written(|to| nccl.ncclCommInitRank(to, ranks as c_int, id, rank as c_int)) }?;
        let handle = Lock::new(Handle(handle));
        let spare_events = Lock::default();
        let timeout = Lock::new(Duration::MAX);
        let communicator = Self { nccl, gpu, ranks, stream, handle, spare_events, timeout };
        let communicator = Box::leak(Box::new(communicator));
        watchdog::start(communicator)?;
        Ok(communicator)
    }

    /// Sets how long a collective may take before the GPU's reads fail. At first there is no limit.
    pub fn set_timeout(&self, timeout: Duration) {
        *self.timeout.lock() = timeout;
    }

    /// What has gone wrong since NCCL's calls returned, such as the loss of a peer.
    pub(crate) fn asynchronous_error(&self) -> Result<()> {
        let mut status = ncclSuccess;
        // SAFETY: only the watchdog aborts the handle, and it asks no more after that.
        unsafe { self.nccl.ncclCommGetAsyncError(self.handle.lock().0, &mut status) }?;
        if status == ncclInProgress {
            return Ok(());
        }
        // SAFETY: the status is NCCL's own.
        Ok(unsafe { self.nccl.check("a collective", status.0) }?)
    }

    /// Ends the collectives in progress, whose results are then meaningless.
    pub(crate) fn abort(&self, fault: Error) {
        let handle = self.handle.lock();
        _ = self.gpu.stream.broken.set(fault);
        // SAFETY: `start` sees that the stream is broken before it would use the handle again.
        _ = unsafe { self.nccl.ncclCommAbort(handle.0) };
    }

    /// Starts an exchange of `x`.
    ///
    /// # Safety
    /// `x` is on this GPU and holds the packed `spec`. Every rank starts the same exchanges, of the
    /// same specs, in the same order.
    pub unsafe fn start(
        &'static self,
        exchange: Exchange,
        x: &Buffer,
        spec: &Spec,
    ) -> Result<Transfer> {
        let count = spec.layout.numel();
        let bytes = spec.bytes();
        assert!(bytes <= x.bytes(), "{x:?} cannot hold {spec:?}");
        let (dtype, count) = match Stored::of(spec.dtype) {
            Stored::F32 => (ncclFloat32, count),
            Stored::F64 => (ncclFloat64, count),
            Stored::I32 => (ncclInt32, count),
            Stored::I64 => (ncclInt64, count),
            // These are only moved, never summed.
            Stored::Bool | Stored::U8 | Stored::F16 | Stored::BF16 => (ncclUint8, bytes),
        };
        let result_bytes = exchange.result_size(bytes, self.ranks);
        let input = self.gpu.scratch(bytes)?;
        let result = self.gpu.scratch(result_bytes)?;
        let transfer =
            Transfer { communicator: self, done: self.event()?, input, result, result_bytes };
        if bytes == 0 {
            return Ok(transfer);
        }
        let driver = self.gpu.stream.enter()?;
        let main = self.gpu.stream.main.0;
        let side = self.stream.0;
        let from = transfer.input.address as _;
        let to = transfer.result.address as _;
        let nccl = self.nccl;
        let comm = self.handle.lock();
        let done = transfer.done.0;
        self.gpu.stream.check_unbroken()?;
        // SAFETY: the copies have the sizes that the exchange needs, and the transfer keeps them
        // until the main stream has waited for `done`.
        unsafe {
            driver.cuMemcpyDtoDAsync_v2(transfer.input.address, x.handle() as u64, bytes, main)?;
            driver.cuEventRecord(done, main)?;
            driver.cuStreamWaitEvent(side, done, 0)?;
            let comm = comm.0;
            let stream = side.cast();
            match exchange {
                Exchange::AllReduce => {
                    nccl.ncclAllReduce(from, to, count, dtype, ncclSum, comm, stream)
                }
                Exchange::ReduceScatter => {
                    let count = count / self.ranks;
                    nccl.ncclReduceScatter(from, to, count, dtype, ncclSum, comm, stream)
                }
                Exchange::AllGather => nccl.ncclAllGather(from, to, count, dtype, comm, stream),
                Exchange::Broadcast(root) => {
                    nccl.ncclBroadcast(from, to, count, dtype, root as c_int, comm, stream)
                }
            }?;
            driver.cuEventRecord(done, side)?;
        }
        Ok(transfer)
    }

    pub(crate) fn event(&self) -> Result<Handle<CUevent>> {
        if let Some(event) = self.spare_events.lock().pop() {
            return Ok(event);
        }
        let flags = CU_EVENT_DISABLE_TIMING.0;
        let driver = self.gpu.stream.enter()?;
        // SAFETY: this only writes the handle.
        Ok(Handle(unsafe { written(|to| driver.cuEventCreate(to, flags)) }?))
    }
}

impl Transfer {
    /// Has later kernels find the result in `output`.
    ///
    /// # Safety
    /// `output` is on the same GPU, and nothing else is using it.
    pub unsafe fn finish(self, output: &Buffer) -> Result<()> {
        let bytes = self.result_bytes;
        let stream = &self.communicator.gpu.stream;
        assert!(bytes <= output.bytes(), "{output:?} cannot hold {bytes} bytes");
        self.wait()?;
        if bytes > 0 {
            let to = output.handle() as u64;
            let from = self.result.address;
            // SAFETY: both have room for the bytes.
            unsafe { stream.enter()?.cuMemcpyDtoDAsync_v2(to, from, bytes, stream.main.0) }?;
        }
        Ok(())
    }

    /// It is the main stream that waits, not the host.
    fn wait(&self) -> Result<()> {
        let stream = &self.communicator.gpu.stream;
        // SAFETY: the stream and the event are never destroyed.
        Ok(unsafe { stream.enter()?.cuStreamWaitEvent(stream.main.0, self.done.0, 0) }?)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        // The copies are about to be free for the main stream's use.
        _ = self.wait();
        self.communicator.spare_events.lock().push(self.done);
    }
}
