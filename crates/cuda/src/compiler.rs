//! NVRTC: from source to a device's own machine code, so that the driver need not be as new as
//! the compiler.

use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};

use rushlight_kernel::{Error, Result};

use crate::api::nvrtc::{Nvrtc, nvrtcProgram};
use crate::api::{self, Failure, written};
use crate::disk_cache::DiskCache;
use crate::exit;
use crate::system::{file_name, missing};

/// Left to itself the compiler fuses multiplies and adds, and an op's result would then depend on
/// which other ops shared its kernel. Kernels ask for `fma` where they want it. Without
/// `-default-device`, NVRTC 12.1 to 13.1 take a generic lambda for host code, and refuse it.
const OPTIONS: [&str; 3] = ["--std=c++17", "--fmad=false", "-default-device"];

/// The run-time compiler. It needs no GPU and no driver.
pub struct Compiler {
    nvrtc: Nvrtc,
    version: (u32, u32),
    architectures: Vec<i32>,
    cache: Option<DiskCache>,
    has_run: AtomicBool,
}

impl Compiler {
    /// Finds NVRTC, of CUDA `newest` or else an earlier one.
    pub fn load(newest: u32) -> Result<Self> {
        let file = |n| file_name(format!("nvrtc64_{n}0_0.dll"), format!("libnvrtc.so.{n}"));
        let files: Vec<_> = (12..=newest).rev().map(file).collect();
        let nvrtc = api::open(&files, Nvrtc::load)
            .map_err(|reason| missing("NVRTC", &reason, "nvidia-cuda-nvrtc", newest))?;
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: the list is as long as the library says that it must be.
        let architectures = unsafe {
            nvrtc.nvrtcVersion(&mut major, &mut minor)?;
            let mut list = vec![0; written(|to| nvrtc.nvrtcGetNumSupportedArchs(to))? as usize];
            nvrtc.nvrtcGetSupportedArchs(list.as_mut_ptr())?;
            list
        };
        let version = (major as u32, minor as u32);
        Ok(Self {
            nvrtc,
            version,
            architectures,
            cache: DiskCache::for_user(),
            has_run: AtomicBool::new(false),
        })
    }

    pub(crate) fn version(&self) -> (u32, u32) {
        self.version
    }

    pub(crate) fn check_supports(&self, architecture: u32) -> Result<()> {
        let (major, minor) = self.version;
        if self.architectures.contains(&(architecture as i32)) {
            Ok(())
        } else {
            Err(Error::Device(format!(
                "NVRTC {major}.{minor} cannot compile for sm_{architecture}; install a newer one"
            )))
        }
    }

    /// As [`Self::compile`], but only once on this machine.
    pub(crate) fn compile_cached(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let compile = || self.compile(source, architecture);
        let key = (self.version, OPTIONS, architecture, source);
        self.cache.as_ref().map_or_else(compile, |cache| cache.get_or_make(&key, compile))
    }

    /// The cubin for `sm_{architecture}`. An error holds the compiler's messages.
    pub fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let _hold = exit::hold().ok_or_else(|| Error::Device("the process is exiting".into()))?;
        let cubin = self.run(source, architecture);
        // NVRTC registers its handlers as it first needs each part of itself.
        exit::wait_before_earlier_handlers();
        self.has_run.store(true, Ordering::Release);
        cubin
    }

    /// Until it has, an exit would free NVRTC under a thread that is using it.
    pub(crate) fn has_run(&self) -> bool {
        self.has_run.load(Ordering::Acquire)
    }

    fn run(&self, source: &str, architecture: u32) -> Result<Vec<u8>> {
        let text =
            |text: &str| CString::new(text).map_err(|error| Error::Device(error.to_string()));
        let source = text(source)?;
        let target = text(&format!("--gpu-architecture=sm_{architecture}"))?;
        let options = [text(OPTIONS[0])?, text(OPTIONS[1])?, text(OPTIONS[2])?, target];
        let options = options.each_ref().map(|option| option.as_ptr());
        let nvrtc = &self.nvrtc;
        let name = c"kernel.cu".as_ptr();
        // SAFETY: the strings outlive the program, which is not used once it is destroyed.
        unsafe {
            let mut program = written(|to| {
                nvrtc.nvrtcCreateProgram(to, source.as_ptr(), name, 0, null(), null())
            })?;
            let result =
                match nvrtc.nvrtcCompileProgram(program, options.len() as i32, options.as_ptr()) {
                    Ok(()) => self.fetch(program, Nvrtc::nvrtcGetCUBINSize, Nvrtc::nvrtcGetCUBIN),
                    Err(failure) => {
                        let log = self.fetch(
                            program,
                            Nvrtc::nvrtcGetProgramLogSize,
                            Nvrtc::nvrtcGetProgramLog,
                        );
                        let log =
                            String::from_utf8_lossy(&log.unwrap_or_default()).replace('\0', "");
                        Err(Error::Device(format!("{}\n{log}", Error::from(failure))))
                    }
                };
            nvrtc.nvrtcDestroyProgram(&mut program)?;
            result
        }
    }

    /// # Safety
    /// The program is alive, and `size` gives the number of bytes that `contents` writes.
    unsafe fn fetch(
        &self,
        program: nvrtcProgram,
        size: Getter<usize>,
        contents: Getter<c_char>,
    ) -> Result<Vec<u8>> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut bytes = vec![0u8; written(|to| size(&self.nvrtc, program, to))?];
            contents(&self.nvrtc, program, bytes.as_mut_ptr().cast())?;
            Ok(bytes)
        }
    }
}

type Getter<T> = unsafe fn(&Nvrtc, nvrtcProgram, *mut T) -> std::result::Result<(), Failure>;
