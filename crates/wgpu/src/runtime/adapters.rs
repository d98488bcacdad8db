//! Finds adapters, and opens each at most once. A browser answers only asynchronously, so there
//! the blocking functions know just what their async twins have already found.

use std::sync::OnceLock;

use rushlight_kernel::{Backend, Error, Result};
use rushlight_system::Lock;
use wgpu::{DeviceType, Instance, InstanceDescriptor, InstanceFlags};

use super::{Gpu, wait_for};

/// A GPU as one graphics API shows it, or a program that stands in for one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// The model and the API, such as `"Apple M2 through metal"`.
    pub description: String,
    /// The driver's name and version, as far as the API tells them.
    pub driver: String,
    /// Whether it runs on the CPU, and so is slower than the CPU backend.
    pub software: bool,
}

static FOUND: OnceLock<Vec<wgpu::Adapter>> = OnceLock::new();
static OPENED: Lock<Vec<(usize, &'static Gpu)>> = Lock::new(Vec::new());

pub(super) fn describe(adapter: &wgpu::Adapter) -> Adapter {
    let info = adapter.get_info();
    let software = info.device_type == DeviceType::Cpu;
    // Browsers keep the model to themselves.
    let model = if info.name.is_empty() { "GPU" } else { &info.name };
    let note = if software { ", in software" } else { "" };
    let driver = format!("{} {}", info.driver, info.driver_info).trim().into();
    Adapter { description: format!("{model} through {}{note}", info.backend), driver, software }
}

/// The adapters that can run the kernels, best first.
pub(crate) async fn found() -> &'static [wgpu::Adapter] {
    if let Some(found) = FOUND.get() {
        return found;
    }
    let mut descriptor = InstanceDescriptor::new_without_display_handle();
    descriptor.flags = InstanceFlags::empty();
    let instance = Instance::new(descriptor.with_env());
    let mut found = if !cfg!(target_family = "wasm") {
        instance.enumerate_adapters(wgpu::Backends::all()).await
    } else if wgpu::util::is_browser_webgpu_supported().await {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        instance.request_adapter(&options).await.into_iter().collect()
    } else {
        // A page that has no WebGPU at all must not be asked for an adapter.
        Vec::new()
    };
    found.retain(|adapter| {
        let limits = adapter.limits();
        limits.max_compute_invocations_per_workgroup as usize >= crate::shader::THREADS
            && limits.max_storage_buffers_per_shader_stage >= 4
    });
    found.sort_by_key(|adapter| {
        let info = adapter.get_info();
        let gl = info.backend == wgpu::Backend::Gl;
        (describe(adapter).software, gl, info.device_type != DeviceType::DiscreteGpu)
    });
    FOUND.get_or_init(|| found)
}

/// The adapters, in the order of their ordinals: discrete GPUs first, and software last.
pub async fn adapters_async() -> Vec<Adapter> {
    found().await.iter().map(describe).collect()
}

/// As [`adapters_async`].
pub fn adapters() -> Vec<Adapter> {
    wait_for(adapters_async()).unwrap_or_default()
}

/// The backend called `wgpu:{ordinal}`.
pub async fn backend_async(ordinal: usize) -> Result<&'static dyn Backend> {
    let known = |opened: &[(usize, &'static Gpu)]| {
        opened.iter().find(|entry| entry.0 == ordinal).map(|entry| entry.1)
    };
    if let Some(gpu) = known(&OPENED.lock()) {
        return Ok(gpu);
    }
    let found = found().await;
    let adapter = found.get(ordinal).ok_or_else(|| {
        Error::Device(match found.len() {
            0 => "no Vulkan, Metal, DirectX 12 or WebGPU adapter was found".into(),
            count => format!("there is no wgpu:{ordinal}: the last adapter is wgpu:{}", count - 1),
        })
    })?;
    let name = format!("wgpu:{ordinal}");
    let gpu = Gpu::open(name, adapter, adapter.features(), adapter.limits()).await?;
    // Another thread may have opened it meanwhile.
    let mut opened = OPENED.lock();
    Ok(known(&opened).unwrap_or_else(|| {
        opened.push((ordinal, Box::leak(Box::new(gpu))));
        opened[opened.len() - 1].1
    }))
}

/// As [`backend_async`].
pub fn backend(ordinal: usize) -> Result<&'static dyn Backend> {
    wait_for(backend_async(ordinal))?
}
