//! The kernels that a device has loaded. Compiling starts in the background when a call is
//! prepared and is awaited when it runs, so a compiled step's kernels compile side by side.

use std::collections::{HashMap, VecDeque};
use std::ffi::CString;
use std::sync::{Condvar, OnceLock, PoisonError};
use std::thread;

use rushlight_kernel::{Error, Result};
use rushlight_system::Lock;

use crate::api::driver::{CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUfunction};
use crate::api::{Handle, written};
use crate::compiler::Compiler;
use crate::plan::{Kernel, KernelSource};
use crate::stream::Stream;

/// One kernel, which stays loaded for good.
pub struct Module {
    source: KernelSource,
    shared_bytes: usize,
    cubin: OnceLock<Result<Vec<u8>>>,
    function: OnceLock<Handle<CUfunction>>,
}

pub struct Modules {
    compiler: &'static Compiler,
    architecture: u32,
    known: Lock<HashMap<(&'static str, bool, String), &'static Module>>,
    queue: Lock<Queue>,
    arrival: Condvar,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<&'static Module>,
    workers: usize,
    idle_workers: usize,
}

/// NVRTC recurses deeply.
const STACK_BYTES: usize = 16 << 20;

impl Modules {
    pub fn new(compiler: &'static Compiler, architecture: u32) -> Self {
        let (known, queue) = Default::default();
        Self { compiler, architecture, known, queue, arrival: Condvar::new() }
    }

    pub fn request(&'static self, kernel: &Kernel) -> &'static Module {
        let mut is_new = false;
        let module = *self.known.lock().entry(kernel.source.key()).or_insert_with(|| {
            is_new = true;
            let source = kernel.source.clone();
            let shared_bytes = kernel.shared_bytes;
            let (cubin, function) = Default::default();
            Box::leak(Box::new(Module { source, shared_bytes, cubin, function }))
        });
        if is_new {
            self.enqueue(module);
            if !self.compiler.has_run() {
                // This returns when a worker has the kernel from the cache, or has compiled it.
                module.cubin.wait();
            }
        }
        module
    }

    fn enqueue(&'static self, module: &'static Module) {
        let mut queue = self.queue.lock();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        if queue.waiting.len() >= queue.idle_workers && queue.workers < cores {
            let worker = thread::Builder::new().name("nvrtc".into()).stack_size(STACK_BYTES);
            queue.workers += usize::from(worker.spawn(|| self.work()).is_ok());
        }
        if queue.workers == 0 {
            drop(queue);
            _ = self.cubin(module);
        } else {
            queue.waiting.push_back(module);
            self.arrival.notify_one();
        }
    }

    /// A worker never ends, since NVRTC's destructors for the thread could race with the exit.
    fn work(&self) {
        loop {
            let mut queue = self.queue.lock();
            queue.idle_workers += 1;
            let waited = self.arrival.wait_while(queue, |queue| queue.waiting.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            queue.idle_workers -= 1;
            let module = queue.waiting.pop_front().expect("a kernel that waits");
            drop(queue);
            _ = self.cubin(module);
        }
    }

    fn cubin<'a>(&self, module: &'a Module) -> Result<&'a Vec<u8>> {
        let compile = || self.compiler.compile_cached(&module.source.text(), self.architecture);
        module.cubin.get_or_init(compile).as_ref().map_err(Error::clone)
    }

    /// Waits for the kernel, and loads it. A failure to load, for want of memory, is not kept.
    pub fn function(&self, module: &Module, stream: &Stream) -> Result<CUfunction> {
        if let Some(function) = module.function.get() {
            return Ok(function.0);
        }
        let cubin = self.cubin(module)?;
        let driver = stream.enter()?;
        let name = CString::new(module.source.entry_point()).unwrap_or_default();
        // SAFETY: the context is current, and the image is one that NVRTC made.
        let function = unsafe {
            let loaded = written(|to| driver.cuModuleLoadData(to, cubin.as_ptr().cast()))?;
            let function = written(|to| driver.cuModuleGetFunction(to, loaded, name.as_ptr()))?;
            if module.shared_bytes > 0 {
                let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                driver.cuFuncSetAttribute(function, limit, module.shared_bytes as i32)?;
            }
            function
        };
        Ok(module.function.get_or_init(|| Handle(function)).0)
    }
}
