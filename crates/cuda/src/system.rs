//! What this machine has: the driver and its devices, and the libraries that suit that driver.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use rushlight_kernel::{Error, Result};

use crate::api::cublas_lt::CublasLt;
use crate::api::cudnn::Cudnn;
use crate::api::driver::*;
use crate::api::{self, written};
use crate::compiler::Compiler;
use crate::plan::Target;

pub struct System {
    pub driver: Driver,
    /// The newest CUDA that the driver supports, as major and minor.
    version: (u32, u32),
    devices: usize,
    compiler: OnceLock<Result<Compiler>>,
    cublas_lt: OnceLock<Result<CublasLt>>,
    cudnn: OnceLock<Result<Cudnn>>,
}

/// Why CUDA cannot be used.
struct Unusable {
    error: Error,
    /// Whether there is no driver or no GPU, rather than one that fails.
    is_absent: bool,
}

impl Unusable {
    fn absent(reason: String) -> Self {
        Self { error: Error::Device(reason), is_absent: true }
    }

    fn broken(error: Error) -> Self {
        Self { error, is_absent: false }
    }
}

/// A library's file name on Windows, or else on Linux.
pub fn file_name(windows: String, linux: String) -> String {
    if cfg!(windows) { windows } else { linux }
}

/// The error for a library that cannot be loaded. The wheels of CUDA 13 have no suffix.
pub fn missing(library: &str, reason: &str, wheel: &str, major: u32) -> Error {
    let suffix = if major == 12 { "-cu12" } else { "" };
    Error::Device(format!(
        "{library} is missing: {reason}; get it with `pip install {wheel}{suffix}`, or with the \
        CUDA {major} toolkit"
    ))
}

/// cuBLASLt, of CUDA `newest` or else an earlier one.
pub fn load_cublas_lt(newest: u32) -> Result<CublasLt> {
    let file = |n| file_name(format!("cublasLt64_{n}.dll"), format!("libcublasLt.so.{n}"));
    let files: Vec<_> = (12..=newest).rev().map(file).collect();
    api::open(&files, CublasLt::load)
        .map_err(|reason| missing("cuBLASLt", &reason, "nvidia-cublas", newest))
}

pub fn load_cudnn(major: u32) -> Result<Cudnn> {
    let file = file_name("cudnn64_9.dll".into(), "libcudnn.so.9".into());
    api::open(&[file], Cudnn::load).map_err(|reason| {
        let advice = format!("get it with `pip install nvidia-cudnn-cu{major}`");
        Error::Device(format!("cuDNN is missing: {reason}; {advice}"))
    })
}

impl System {
    pub fn get() -> Result<&'static Self> {
        Self::loaded().as_ref().map_err(|unusable| unusable.error.clone())
    }

    fn loaded() -> &'static std::result::Result<Self, Unusable> {
        static SYSTEM: OnceLock<std::result::Result<System, Unusable>> = OnceLock::new();
        SYSTEM.get_or_init(Self::load)
    }

    fn load() -> std::result::Result<Self, Unusable> {
        let file = file_name("nvcuda.dll".into(), "libcuda.so.1".into());
        let driver = api::open(&[file], Driver::load).map_err(|reason| {
            Unusable::absent(format!(
                "the NVIDIA driver is missing: {reason}; install driver 525 or later, or start \
                the container with `--gpus all`"
            ))
        })?;
        // SAFETY: it takes no pointer.
        unsafe { driver.cuInit(0) }.map_err(|failure| {
            if failure.code == CUDA_ERROR_NO_DEVICE.0 {
                let text = "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES";
                return Unusable::absent(text.into());
            }
            let text = format!("the NVIDIA driver cannot start: {}", Error::from(failure));
            Unusable::broken(Error::Device(text))
        })?;
        Self::with_driver(driver).map_err(Unusable::broken)
    }

    fn with_driver(driver: Driver) -> Result<Self> {
        // SAFETY: these only write to the numbers that they are given.
        let (version, devices) = unsafe {
            let version = written(|to| driver.cuDriverGetVersion(to))? as u32;
            ((version / 1000, version % 1000 / 10), written(|to| driver.cuDeviceGetCount(to))?)
        };
        if let (major @ ..12, minor) = version {
            return Err(Error::Device(format!(
                "the NVIDIA driver supports only CUDA {major}.{minor}; install driver 525 or later"
            )));
        }
        let (compiler, cublas_lt, cudnn) = Default::default();
        Ok(Self { driver, version, devices: devices as usize, compiler, cublas_lt, cudnn })
    }

    /// The newest major version that both the driver and we can use.
    fn major(&self) -> u32 {
        self.version.0.min(13)
    }

    pub fn compiler(&self) -> Result<&Compiler> {
        self.compiler.get_or_init(|| Compiler::load(self.major())).as_ref().map_err(Error::clone)
    }

    pub fn cublas_lt(&self) -> Result<&CublasLt> {
        self.cublas_lt.get_or_init(|| load_cublas_lt(self.major())).as_ref().map_err(Error::clone)
    }

    pub fn cudnn(&self) -> Result<&Cudnn> {
        // cuDNN opens cuBLASLt by bare name, so we must have found that first.
        self.cublas_lt()?;
        self.cudnn.get_or_init(|| load_cudnn(self.major())).as_ref().map_err(Error::clone)
    }

    pub fn device(&self, ordinal: usize) -> Result<CUdevice> {
        if ordinal >= self.devices {
            let count = self.devices;
            return Err(Error::Device(format!(
                "there is no cuda:{ordinal}: the GPUs number {count}"
            )));
        }
        // SAFETY: this only writes to the number that it is given.
        Ok(unsafe { written(|to| self.driver.cuDeviceGet(to, ordinal as c_int)) }?)
    }

    fn attribute(&self, device: CUdevice, attribute: CUdevice_attribute) -> Result<usize> {
        // SAFETY: this only writes to the number that it is given.
        Ok(unsafe { written(|to| self.driver.cuDeviceGetAttribute(to, attribute, device)) }?
            as usize)
    }

    /// What planning must know of a device, or the reason that it cannot be used.
    pub fn target(&self, ordinal: usize) -> Result<Target> {
        let device = self.device(ordinal)?;
        let major = self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let architecture = (major * 10 + minor) as u32;
        if architecture < 75 {
            let text =
                format!("cuda:{ordinal} is sm_{architecture}, and the oldest supported is sm_75");
            return Err(Error::Unsupported(text));
        }
        let compiler = self.compiler()?;
        compiler.check_supports(architecture)?;
        Ok(Target {
            architecture,
            processors: self.attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: self
                .attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            argument_bytes: if self.version.min(compiler.version()) >= (12, 1) {
                32764
            } else {
                4096
            },
            always_wide: false,
        })
    }

    /// The model and its memory, then each optional library that is missing and how to get it.
    pub fn describe(&self, ordinal: usize) -> Result<String> {
        let device = self.device(ordinal)?;
        let architecture = self.target(ordinal)?.architecture;
        let mut name = [0u8; 256];
        // SAFETY: the name has room for as many bytes as the driver is told.
        let memory = unsafe {
            self.driver.cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)?;
            written(|to| self.driver.cuDeviceTotalMem_v2(to, device))?
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let mut parts = vec![format!("{name} (sm_{architecture}, {} MiB)", memory >> 20)];
        let missing = [self.cublas_lt().err(), self.cudnn().err()];
        parts.extend(missing.iter().flatten().map(Error::to_string));
        // Without cuBLASLt, cuDNN gives that as its own reason.
        parts.dedup();
        Ok(parts.join("; "))
    }
}

/// The number of GPUs, or the reason that CUDA cannot be used at all.
pub fn device_count() -> Result<usize> {
    Ok(System::get()?.devices)
}

/// Whether this machine has no NVIDIA driver or no GPU, so that nobody would expect CUDA to work.
pub fn is_absent() -> bool {
    System::loaded().as_ref().is_err_and(|unusable| unusable.is_absent)
}

/// The versions of the driver and of NVRTC, for people to read.
pub fn versions() -> Result<String> {
    let system = System::get()?;
    let cuda = system.version;
    let nvrtc = system.compiler()?.version();
    // The driver's own interface tells only which CUDA it supports.
    let release = std::fs::read_to_string("/sys/module/nvidia/version").unwrap_or_default();
    let release = release.trim();
    Ok(format!("driver {release} for CUDA {}.{}, NVRTC {}.{}", cuda.0, cuda.1, nvrtc.0, nvrtc.1))
}
