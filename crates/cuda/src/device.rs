//! One GPU, as a [`Backend`].

use std::sync::OnceLock;

use rushlight_kernel::{Backend, Buffer, Call, Extensions, Launch, MemoryUse, Op, Replay, Result};
use rushlight_system::Lock;

use crate::Options;
use crate::allocator::Allocator;
use crate::graph::{self, Recorder};
use crate::launch::{Plans, Prepared};
use crate::libraries::Started;
use crate::modules::Modules;
use crate::plan::Target;
use crate::stream::Stream;
use crate::system::System;
use crate::upload::Uploader;

/// Fusion stops here, well inside the least room for a kernel's arguments.
const MOST_OPERANDS: usize = 24;
const MOST_CONSTANTS: usize = 96;

/// The parts of a device that prepared calls and compiling threads keep hold of.
pub struct Gpu {
    pub system: &'static System,
    pub options: Options,
    pub target: Target,
    pub stream: Stream,
    pub modules: Modules,
    pub recorder: Recorder,
    pub libraries: Started,
    allocator: Lock<Allocator>,
}

/// Memory that the backend holds for itself.
pub struct Scratch {
    gpu: &'static Gpu,
    pub address: u64,
}

impl Gpu {
    pub fn scratch(&'static self, bytes: usize) -> Result<Scratch> {
        let address =
            if bytes == 0 { 0 } else { self.allocator.lock().allocate(bytes, &self.stream)? };
        Ok(Scratch { gpu: self, address: address as u64 })
    }

    pub fn empty_cache(&self) {
        self.allocator.lock().trim(&self.stream);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.address != 0 {
            self.gpu.allocator.lock().release(self.address as usize, &self.gpu.stream);
        }
    }
}

pub struct Device {
    name: String,
    ordinal: usize,
    /// Made when asked for, since it loads the optional libraries.
    description: OnceLock<String>,
    pub gpu: &'static Gpu,
    plans: Plans,
    uploader: Uploader,
}

impl Device {
    pub fn open(ordinal: usize, options: Options) -> Result<Self> {
        let system = System::get()?;
        let target = Target { always_wide: options.always_wide, ..system.target(ordinal)? };
        let stream = Stream::new(&system.driver, system.device(ordinal)?)?;
        let uploader = Uploader::new(&stream)?;
        let recorder = Recorder::new(&stream)?;
        let modules = Modules::new(system.compiler()?, target.architecture);
        let allocator = Lock::new(Allocator::new(options.without_caching));
        let gpu = Box::leak(Box::new(Gpu {
            system,
            options,
            target,
            stream,
            modules,
            recorder,
            libraries: Started::default(),
            allocator,
        }));
        let name = format!("cuda:{ordinal}");
        let description = OnceLock::new();
        Ok(Self { name, ordinal, description, gpu, plans: Plans::default(), uploader })
    }
}

// SAFETY: each handle is a block of its own, and the suite holds each kernel to its outputs.
unsafe impl Backend for Device {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> &str {
        self.description.get_or_init(|| {
            self.gpu.system.describe(self.ordinal).unwrap_or_else(|error| error.to_string())
        })
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.gpu.allocator.lock().allocate(bytes, &self.gpu.stream)
    }

    fn alignment(&self) -> Option<usize> {
        // A sanitiser can see the end of a buffer only if that is an allocation of its own.
        if self.gpu.allocator.lock().exact { None } else { Some(crate::plan::ALIGNMENT) }
    }

    unsafe fn release(&self, handle: usize, _: usize) {
        self.gpu.allocator.lock().release(handle, &self.gpu.stream);
    }

    unsafe fn write(&self, buffer: &mut Buffer, start: usize, bytes: &[u8]) -> Result<()> {
        graph::refuse_while_recording("write to")?;
        // SAFETY: the handle is the buffer's address, and the bytes fit.
        unsafe { self.uploader.write(&self.gpu.stream, (buffer.handle() + start) as u64, bytes) }
    }

    unsafe fn read(&self, buffer: &Buffer, start: usize, bytes: &mut [u8]) -> Result<()> {
        graph::refuse_while_recording("read from")?;
        // SAFETY: the handle is the buffer's address, and the range lies within it.
        unsafe { self.gpu.stream.read((buffer.handle() + start) as u64, bytes) }
    }

    fn accepts(&self, call: &Call) -> bool {
        match call.op {
            Op::Map(map) | Op::Reduce(_, map) => {
                let program = &map.program;
                let constants = program.instructions.iter().filter_map(|step| step.constant());
                program.inputs + program.outputs.len() + map.counters.len() <= MOST_OPERANDS
                    && constants.count() <= MOST_CONSTANTS
            }
            _ => self
                .plans
                .get(self.gpu, &Call { in_place: &[], ..*call })
                .is_ok_and(|plan| plan.is_fused()),
        }
    }

    fn extensions(&self) -> Extensions {
        Extensions {
            large_batches: true,
            storing_reduce: true,
            row_sums: true,
            row_in_place: true,
            channels_last_weights: true,
            interleaved_gradients: true,
        }
    }

    unsafe fn prepare(&self, call: &Call) -> Result<Box<dyn Launch>> {
        Ok(Box::new(Prepared::new(self.gpu, self.plans.get(self.gpu, call)?)))
    }

    fn records(&self) -> bool {
        true
    }

    unsafe fn record(
        &self,
        run: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<Box<dyn Replay>>> {
        Ok(Some(Box::new(graph::record(self.gpu, run)?)))
    }

    fn synchronize(&self) -> Result<()> {
        graph::refuse_while_recording("wait for")?;
        // SAFETY: nothing is read.
        unsafe { self.gpu.stream.read(0, &mut []) }
    }

    fn memory(&self) -> MemoryUse {
        self.gpu.allocator.lock().figures()
    }

    fn empty_cache(&self) {
        self.gpu.empty_cache();
    }
}
