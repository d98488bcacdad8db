//! An open device, as a [`Backend`].

pub mod adapters;
mod batch;
mod launch;
mod pipelines;
mod plans;
mod pool;
mod readback;

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use rushlight_kernel::{Backend, Buffer, Call, Error, Launch, MemoryUse, Reading, Result};
use rushlight_system::Lock;

use crate::abilities::Abilities;
use crate::kernels;
use batch::Batch;
use launch::{Prepared, Shared};
use pipelines::Pipelines;
use plans::Plans;
use pool::Pool;

pub struct Gpu {
    name: String,
    description: String,
    pub abilities: Abilities,
    pub device: wgpu::Device,
    pipelines: Pipelines,
    plans: Plans,
    state: Arc<State>,
}

/// What launches share with their backend.
struct State {
    /// Why the device stopped working. Dropped commands leave buffers with stale contents, so
    /// from then on everything fails.
    failure: Arc<OnceLock<Error>>,
    work: Lock<Work>,
}

struct Work {
    pool: Pool,
    batch: Batch,
}

/// The result of a future, if it is there without waiting.
fn if_ready<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}

fn wait_for<T>(future: impl Future<Output = T>) -> Result<T> {
    if !cfg!(target_family = "wasm") {
        return Ok(pollster::block_on(future));
    }
    let text = "a browser cannot wait for the GPU: use the async twin of this function";
    if_ready(future).ok_or_else(|| Error::Unsupported(text.into()))
}

/// Runs `action`, and gives the error of this kind that it met. A browser learns of errors only
/// later, so there they fail the next read.
fn catching<T>(
    device: &wgpu::Device,
    kind: wgpu::ErrorFilter,
    action: impl FnOnce() -> T,
) -> std::result::Result<T, wgpu::Error> {
    let scope = (!cfg!(target_family = "wasm")).then(|| device.push_error_scope(kind));
    let result = action();
    scope.and_then(|scope| if_ready(scope.pop())?).map_or(Ok(result), Err)
}

impl Gpu {
    /// Opens a device with those of `features` that shaders can use.
    pub async fn open(
        name: String,
        adapter: &wgpu::Adapter,
        mut features: wgpu::Features,
        limits: wgpu::Limits,
    ) -> Result<Self> {
        // naga cannot write the bits of an f64 in HLSL.
        if adapter.get_info().backend == wgpu::Backend::Dx12 {
            features.remove(wgpu::Features::SHADER_F64);
        }
        let abilities = Abilities::new(features, &limits).on(&adapter.get_info());
        let description = adapters::describe(adapter).description;
        let descriptor = wgpu::DeviceDescriptor {
            required_features: features & Abilities::WANTED,
            required_limits: limits,
            ..Default::default()
        };
        let opened = adapter.request_device(&descriptor).await;
        let (device, queue) =
            opened.map_err(|cause| Error::Device(format!("cannot open {name}: {cause}")))?;

        let failure = Arc::new(OnceLock::new());
        let first = failure.clone();
        let label = name.clone();
        device.on_uncaptured_error(Arc::new(move |cause| {
            first.get_or_init(|| Error::Device(format!("{label} failed: {cause}")));
        }));
        let first = failure.clone();
        let label = name.clone();
        device.set_device_lost_callback(move |reason, text| {
            first.get_or_init(|| {
                Error::Device(format!("{label} was lost ({reason:?}) {text}").trim_end().into())
            });
        });
        let pipelines = Pipelines::new(&device);
        let batch = Batch::new(&device, queue, &pipelines, abilities.batch_work)?;
        let work = Work { pool: Pool::new(&device), batch };
        let state = Arc::new(State { failure, work: Lock::new(work) });
        Ok(Self { name, description, abilities, device, pipelines, plans: Plans::default(), state })
    }

    #[cfg(test)]
    pub fn with_batch<T>(&self, action: impl FnOnce(&mut Batch) -> T) -> T {
        action(&mut self.state.work.lock().batch)
    }
}

impl State {
    fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Ends the device, and gives the first reason for that.
    fn fail(&self, reason: Error) -> Error {
        self.failure.get_or_init(|| reason).clone()
    }
}

impl Work {
    fn allocate(&mut self, bytes: usize) -> Result<usize> {
        if self.pool.hoards(bytes) {
            self.empty_cache();
        }
        self.pool.allocate(bytes).or_else(|error| {
            if !matches!(error, Error::OutOfMemory { .. }) {
                return Err(error);
            }
            self.empty_cache();
            self.pool.allocate(bytes)
        })
    }

    fn empty_cache(&mut self) {
        self.batch.submit();
        self.batch.forget_bind_groups();
        self.pool.empty_cache();
        _ = batch::wait(&self.batch.device, None);
    }
}

// SAFETY: each handle is a buffer of its own, which wgpu zeroes and keeps every access within.
unsafe impl Backend for Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> &str {
        &self.description
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.state.check()?;
        self.state.work.lock().allocate(bytes)
    }

    unsafe fn release(&self, handle: usize, _: usize) {
        self.state.work.lock().pool.release(handle);
    }

    unsafe fn write(&self, buffer: &mut Buffer, start: usize, bytes: &[u8]) -> Result<()> {
        // Copies go by whole words, so the last one keeps what it held beyond `bytes`.
        let (words, rest) = bytes.split_at(bytes.len() & !3);
        let tail = start + words.len();
        let mut last = [0; 4];
        if !rest.is_empty() && start + bytes.len() < buffer.bytes() {
            buffer.read(tail, &mut last[..(buffer.bytes() - tail).min(4)])?;
        }
        last[..rest.len()].copy_from_slice(rest);
        let Work { pool, batch } = &mut *self.state.work.lock();
        let block = pool.block(buffer.handle());
        batch.write(block, start, words);
        batch.write(block, tail, &last[..rest.len().next_multiple_of(4)]);
        self.state.check()
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        wait_for(self.read_back(Some(buffer), start, bytes))?
    }

    unsafe fn read_async<'a>(
        &'a self,
        buffer: &'a Buffer,
        start: usize,
        bytes: &'a mut [u8],
    ) -> Reading<'a> {
        Box::pin(self.read_back(Some(buffer), start, bytes))
    }

    fn accepts(&self, call: &Call) -> bool {
        kernels::accepts(call, self.abilities)
    }

    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        self.state.check()?;
        let prepare = || Prepared::new(self, kernels::plan(call, self.abilities)?);
        Ok(Box::new(Shared(self.plans.get_or_prepare(call, prepare)?)))
    }

    fn synchronize(&self) -> Result<()> {
        wait_for(self.read_back(None, 0, &mut []))?
    }

    fn memory(&self) -> MemoryUse {
        self.state.work.lock().pool.usage
    }

    fn empty_cache(&self) {
        self.state.work.lock().empty_cache();
    }
}
