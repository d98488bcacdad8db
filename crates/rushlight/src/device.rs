//! Where tensors live. This is the only module that names a backend.

#[cfg(feature = "std")]
mod choice;
#[cfg(feature = "std")]
mod trial;
#[cfg(feature = "std")]
mod verdict;

use core::fmt;
use core::hash::{Hash, Hasher};
use core::str::FromStr;

#[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
use rushlight_cpu as cpu;
use rushlight_kernel::{Backend, MemoryUse, Reference};
#[cfg(all(target_os = "none", not(target_pointer_width = "64")))]
use rushlight_micro as cpu;
#[cfg(feature = "std")]
pub use verdict::Verdict;

use crate::error::bail;
use crate::{Error, Result, context};

/// What the CPU's buffers are aligned to.
pub(crate) const CPU_ALIGNMENT: usize = cpu::memory::ALIGNMENT;

/// A processor and its memory. It parses from, and prints as, names such as `cpu` and `cuda:0`.
#[derive(Clone, Copy)]
pub struct Device(pub(crate) &'static dyn Backend);

impl Device {
    /// The CPU. On a microcontroller, its kernels are chosen for size rather than speed.
    pub fn cpu() -> Self {
        Self(cpu::backend())
    }

    /// The CPU through plain loops, with no fused ops: very slow, and a second opinion on any
    /// result that looks wrong.
    pub fn reference() -> Self {
        Self(&Reference)
    }

    /// NVIDIA GPU number `ordinal`. If it cannot be used, the error says what is missing and how to
    /// get it.
    ///
    /// This backend has been tested against an emulator, and not yet on a GPU.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        rushlight_cuda::set_warning_handler(crate::warning::raise);
        #[cfg(feature = "cuda")]
        return rushlight_cuda::backend(ordinal).map(Self).map_err(Error::from_backend);
        #[cfg(not(feature = "cuda"))]
        bail!(Device, "there is no cuda:{ordinal}: Rushlight was built without its `cuda` feature")
    }

    /// Adapter number `ordinal` of Vulkan, Metal, DirectX 12 or WebGPU. Discrete GPUs come first,
    /// and software adapters last. It needs the `wgpu` feature.
    pub fn wgpu(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "wgpu")]
        return rushlight_wgpu::backend(ordinal).map(Self).map_err(Error::from_backend);
        #[cfg(not(feature = "wgpu"))]
        bail!(Device, "there is no wgpu:{ordinal}: Rushlight was built without its `wgpu` feature")
    }

    /// As [`wgpu`](Self::wgpu), for a browser, which cannot wait.
    pub async fn wgpu_async(ordinal: usize) -> Result<Self> {
        #[cfg(feature = "wgpu")]
        rushlight_wgpu::backend_async(ordinal).await.map_err(Error::from_backend)?;
        Self::wgpu(ordinal)
    }

    /// The first GPU, of CUDA and then of wgpu, whose [`verdict`](Self::verdict) is that it gives
    /// right answers and beats the CPU; or else the CPU. It is never a software adapter. A GPU that
    /// cannot start, or is wrong, raises a [`Warning`](crate::Warning).
    ///
    /// Every call in a process gives the same device.
    pub fn best() -> Self {
        #[cfg(feature = "std")]
        return choice::best();
        #[cfg(not(feature = "std"))]
        Self::cpu()
    }

    /// As [`best`](Self::best), for a browser, which cannot wait. There a GPU need only be right.
    pub async fn best_async() -> Self {
        #[cfg(feature = "wgpu")]
        if cfg!(target_family = "wasm") {
            return choice::best_in_a_browser().await;
        }
        Self::best()
    }

    /// Where new tensors and layers go: the CPU, unless inside [`scope`](Self::scope).
    pub fn current() -> Self {
        context::modes().device.unwrap_or_else(Self::cpu)
    }

    /// Runs `f` with this as the device for new tensors and layers.
    pub fn scope<T>(self, f: impl FnOnce() -> T) -> T {
        context::scoped(|context| &mut context.modes.device, Some(self), f)
    }

    #[inline]
    pub(crate) fn in_graph(self) -> rushlight_graph::Device {
        rushlight_graph::Device(self.0)
    }

    /// Whether this is [`Device::cpu`].
    pub fn is_cpu(self) -> bool {
        self == Self::cpu()
    }

    #[cfg(all(feature = "cuda", feature = "mpi"))]
    pub(crate) fn cuda_ordinal(self) -> Option<usize> {
        self.0.name().strip_prefix("cuda:")?.parse().ok()
    }

    /// What the hardware is, for people to read: a GPU's model, or the CPU's vector instructions.
    pub fn description(self) -> &'static str {
        self.0.description()
    }

    /// The versions of the software that stands between us and a GPU.
    #[cfg(feature = "std")]
    fn driver(self) -> alloc::string::String {
        match self.0.name().split_once(':') {
            #[cfg(feature = "cuda")]
            Some(("cuda", _)) => rushlight_cuda::versions().unwrap_or_default(),
            #[cfg(feature = "wgpu")]
            Some(("wgpu", ordinal)) => {
                let adapter = |ordinal| rushlight_wgpu::adapters().into_iter().nth(ordinal);
                ordinal.parse().ok().and_then(adapter).map(|found| found.driver).unwrap_or_default()
            }
            _ => alloc::string::String::new(),
        }
    }

    /// Waits for all work on the device, and reports any error that it met.
    pub fn synchronize(self) -> Result<()> {
        self.0.synchronize().map_err(Error::from_backend)
    }

    /// The bytes in use, cached and at their peak.
    pub fn memory(self) -> MemoryUse {
        self.0.memory()
    }

    /// Whether it multiplies matrices of bf16 faster than those of f32.
    pub(crate) fn has_fast_bf16(self) -> bool {
        #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
        if self.is_cpu() {
            return cpu::has_fast_bf16();
        }
        self.0.name().starts_with("cuda")
    }

    /// Returns cached memory to the system.
    pub fn empty_cache(self) {
        self.0.empty_cache();
    }
}

/// The backend of a device, for the suite to test.
pub fn backend(device: Device) -> &'static dyn Backend {
    device.0
}

/// Sets how many threads the CPU's kernels use. Results do not depend on it.
pub fn set_num_threads(threads: usize) {
    cpu::set_threads(threads);
}

/// How many threads the CPU's kernels use: one for each core, unless set.
pub fn num_threads() -> usize {
    cpu::threads()
}

/// Lets f32 matmuls and convolutions on NVIDIA GPUs round their operands to 10 bits and use the
/// tensor cores. It is off at first. A compiled plan keeps the setting that it was made with.
#[cfg(feature = "cuda")]
pub fn allow_tf32(allowed: bool) {
    rushlight_cuda::allow_tf32(allowed);
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lowered = name.trim().to_ascii_lowercase();
        let (kind, ordinal) = match lowered.split_once(':') {
            Some((kind, ordinal)) => (kind, Some(ordinal.parse())),
            None => (lowered.as_str(), None),
        };
        match (kind, ordinal) {
            ("auto", None) => Ok(Self::best()),
            ("cpu", None) => Ok(Self::cpu()),
            ("reference", None) => Ok(Self::reference()),
            ("cuda", None) => Self::cuda(0),
            ("cuda", Some(Ok(ordinal))) => Self::cuda(ordinal),
            ("wgpu", None) => Self::wgpu(0),
            ("wgpu", Some(Ok(ordinal))) => Self::wgpu(ordinal),
            _ => bail!(Device, "unknown device {name:?}: expected auto, cpu, cuda[:N] or wgpu[:N]"),
        }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.in_graph() == other.in_graph()
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name().hash(state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
