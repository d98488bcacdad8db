//! The kernels that a device has loaded. Compiling starts in the background when a call is
//! prepared and is awaited when it runs, so a compiled step's kernels compile side by side.

use std::collections::{HashMap, VecDeque};
use std::ffi::CString;
use std::sync::OnceLock;
use std::thread;

use rushlight_kernel::{Error, Result};
use rushlight_system::Lock;

use crate::api::driver::{CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUfunction};
use crate::api::{Handle, written};
use crate::compiler::Compiler;
use crate::plan::{Kernel, Source};
use crate::stream::Stream;

/// One kernel, which stays loaded for good.
pub struct Module {
    source: Source,
    shared_bytes: usize,
    cubin: OnceLock<Result<Vec<u8>>>,
    function: OnceLock<Handle<CUfunction>>,
}

pub struct Modules {
    compiler: &'static Compiler,
    architecture: u32,
    known: Lock<HashMap<(&'static str, bool, String), &'static Module>>,
    /// The kernels that wait to be compiled, and the number of threads at work on them.
    queue: Lock<(VecDeque<&'static Module>, usize)>,
}

impl Modules {
    pub fn new(compiler: &'static Compiler, architecture: u32) -> Self {
        Self { compiler, architecture, known: Lock::default(), queue: Lock::default() }
    }

    pub fn request(&'static self, kernel: &Kernel) -> &'static Module {
        self.known.lock().entry(kernel.source.key()).or_insert_with(|| {
            let (source, shared_bytes) = (kernel.source.clone(), kernel.shared_bytes);
            let (cubin, function) = Default::default();
            let module = &*Box::leak(Box::new(Module { source, shared_bytes, cubin, function }));
            let mut queue = self.queue.lock();
            queue.0.push_back(module);
            if queue.1 < thread::available_parallelism().map_or(1, usize::from) {
                // If no thread can start, the first run does the compiling. NVRTC recurses deeply.
                let worker = thread::Builder::new().name("nvrtc".into()).stack_size(16 << 20);
                queue.1 += usize::from(worker.spawn(|| self.work()).is_ok());
            }
            module
        })
    }

    fn work(&self) {
        let next = || {
            let mut queue = self.queue.lock();
            queue.1 -= usize::from(queue.0.is_empty());
            queue.0.pop_front()
        };
        std::iter::from_fn(next).for_each(|module| _ = self.cubin(module));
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
        let (cubin, driver) = (self.cubin(module)?, stream.enter()?);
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
