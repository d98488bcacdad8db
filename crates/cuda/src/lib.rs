//! Rushlight's backend for NVIDIA GPUs of sm_75 and later, with CUDA 12 or 13. It is not a stable
//! interface, and it has not yet run on a GPU: see `docs/cuda.md`.
//!
//! Building needs only Rust. The driver, NVRTC, cuBLASLt, cuDNN and NCCL are loaded at run time
//! (`api`). A call becomes a list of steps (`plan`), whose kernels (`kernels/*.cu`) are compiled on
//! first use (`compiler`) and launched in order on one stream (`launch`).

mod allocator;
mod api;
mod blas;
mod communicator;
mod compiler;
mod device;
mod disk_cache;
mod dnn;
mod exit;
mod graph;
mod launch;
mod libraries;
mod log;
mod modules;
mod plan;
mod stream;
mod system;
mod upload;
mod warning;
mod watchdog;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

pub use communicator::{Communicator, Transfer};
pub use compiler::Compiler;
use rushlight_kernel::{Backend, Call, Result};
use rushlight_system::Lock;
pub use system::{device_count, is_absent, versions};
pub use warning::set_warning_handler;

/// The backend of GPU number `ordinal`, named `cuda:N`. Every call gives the same one.
///
/// If the driver or NVRTC is missing, the error says which, and how to get it.
pub fn backend(ordinal: usize) -> Result<&'static dyn Backend> {
    Ok(opened(ordinal)?)
}

fn opened(ordinal: usize) -> Result<&'static device::Device> {
    static OPENED: Lock<BTreeMap<usize, &'static device::Device>> = Lock::new(BTreeMap::new());
    let mut opened = OPENED.lock();
    if let Some(&device) = opened.get(&ordinal) {
        return Ok(device);
    }
    let without_caching = std::env::var_os("RUSHLIGHT_CUDA_NO_CACHING").is_some();
    let options = Options { without_caching, ..Options::default() };
    let device = &*Box::leak(Box::new(device::Device::open(ordinal, options)?));
    opened.insert(ordinal, device);
    Ok(device)
}

/// Ways to run that are slower, but reach other code or help to find a fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Indexes with 64 bits even where 32 would do.
    pub always_wide: bool,
    /// Leaves out cuBLASLt and cuDNN.
    pub without_libraries: bool,
    /// Takes each buffer from the driver, so that `compute-sanitizer` knows its bounds.
    pub without_caching: bool,
    /// Gives cuDNN all the attention that it can take, however small, and whichever is faster.
    pub attention_by_cudnn: bool,
}

/// A new backend on GPU number `ordinal`, with a stream and memory of its own. It is never freed.
pub fn separate_backend(ordinal: usize, options: Options) -> Result<&'static dyn Backend> {
    Ok(Box::leak(Box::new(device::Device::open(ordinal, options)?)))
}

static TF32: AtomicBool = AtomicBool::new(false);

/// Lets f32 matmuls and convolutions that are prepared from now on round their operands to 10
/// bits and use the tensor cores. It is off at first.
pub fn allow_tf32(allowed: bool) {
    TF32.store(allowed, Ordering::Relaxed);
}

fn tf32_allowed() -> bool {
    TF32.load(Ordering::Relaxed)
}

/// The source of each kernel that `call` would launch on `sm_{architecture}` without NVIDIA's
/// libraries. This needs no GPU.
pub fn sources(call: &Call, architecture: u32, options: Options) -> Result<Vec<String>> {
    // The least that any supported device has.
    let target = plan::Target {
        architecture,
        processors: 1,
        shared_bytes: if architecture < 80 { 64 << 10 } else { 99 << 10 },
        argument_bytes: 4096,
        always_wide: options.always_wide,
    };
    let source = |step: &plan::Command| match step {
        plan::Command::Kernel(kernel) => Some(kernel.source.text()),
        plan::Command::Routine(_) => None,
    };
    Ok(plan::plan(call, &target, None)?.steps.iter().filter_map(source).collect())
}
