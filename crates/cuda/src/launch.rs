//! Running plans, and remembering them: eager mode prepares the same calls at every step, and
//! should pay for source text and for the libraries' heuristics only once.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use rushlight_kernel::{Buffer, Call, Launch, Op, Result, Spec};
use rushlight_system::Lock;

use crate::api::driver::CUstream;
use crate::device::Gpu;
use crate::libraries::Libraries;
use crate::modules::Module;
use crate::plan::{self, Addresses, Command, Kernel, Plan};
use crate::{graph, log, tf32_allowed};

/// When this many plans are remembered, all are forgotten.
const MOST_PLANS: usize = 8192;

/// A plan, with the modules of its kernels once it is meant to run.
pub struct Runnable {
    op: &'static str,
    plan: Plan,
    inputs: usize,
    modules: OnceLock<Vec<&'static Module>>,
}

struct Remembered {
    op: Op,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    in_place: Vec<(usize, usize)>,
    tf32: bool,
    runnable: Result<Arc<Runnable>>,
}

#[derive(Default)]
pub struct Plans {
    hasher: RandomState,
    remembered: Lock<HashMap<u64, Remembered>>,
}

impl Plans {
    pub fn get(&self, gpu: &'static Gpu, call: &Call) -> Result<Arc<Runnable>> {
        let op = call.op;
        let inputs = call.inputs;
        let outputs = call.outputs;
        let in_place = call.in_place;
        let tf32 = tf32_allowed();
        let key = match op {
            Op::Map(map) => self.hasher.hash_one((&map.program, &map.counters)),
            Op::Reduce(how, map) => self.hasher.hash_one((how, &map.program, &map.counters)),
            Op::Matmul(map) => self.hasher.hash_one((tf32, &map.program)),
            // Rarer, and some hold floats.
            _ => self.hasher.hash_one(format!("{op:?}")),
        };
        let key = self.hasher.hash_one((key, inputs, outputs, in_place));
        if let Some(old) = self.remembered.lock().get(&key)
            && (&old.op, &*old.inputs, &*old.outputs) == (op, inputs, outputs)
            && (&*old.in_place, old.tf32) == (in_place, tf32)
        {
            return old.runnable.clone();
        }

        let libraries = (!gpu.options.without_libraries).then(|| Libraries::new(gpu));
        let runnable = Runnable::new(call, gpu, libraries.as_ref()).map(Arc::new);
        if libraries.is_some_and(|libraries| libraries.failed()) {
            return runnable;
        }
        let mut remembered = self.remembered.lock();
        if remembered.len() == MOST_PLANS {
            remembered.clear();
        }
        let op = op.clone();
        let inputs = inputs.into();
        let outputs = outputs.into();
        let in_place = in_place.into();
        remembered.insert(
            key,
            Remembered { op, inputs, outputs, in_place, tf32, runnable: runnable.clone() },
        );
        runnable
    }
}

impl Runnable {
    pub fn new(call: &Call, gpu: &Gpu, libraries: Option<&Libraries>) -> Result<Self> {
        let plan = plan::plan(call, &gpu.target, libraries)?;
        Ok(Self { op: call.op.name(), plan, inputs: call.inputs.len(), modules: OnceLock::new() })
    }

    pub fn is_fused(&self) -> bool {
        !self.plan.unfused
    }

    pub fn scratch_bytes(&self) -> usize {
        self.plan.scratch
    }

    fn modules(&self, gpu: &'static Gpu) -> &[&'static Module] {
        let request = |step: &Command| match step {
            Command::Kernel(kernel) => Some(gpu.modules.request(kernel)),
            Command::Routine(_) => None,
        };
        self.modules.get_or_init(|| self.plan.steps.iter().filter_map(request).collect())
    }

    /// Waits until every kernel is compiled and loaded.
    pub fn load(&self, gpu: &'static Gpu) -> Result<()> {
        let load = |module: &&Module| gpu.modules.function(module, &gpu.stream).map(drop);
        self.modules(gpu).iter().try_for_each(load)
    }

    /// # Safety
    /// `buffers` are the addresses of the call's inputs and outputs, and `scratch` of enough bytes.
    pub unsafe fn enqueue(
        &self,
        gpu: &'static Gpu,
        stream: CUstream,
        buffers: &[u64],
        scratch: u64,
    ) -> Result<()> {
        let addresses =
            Addresses { buffers, inputs: self.inputs, scratch, state: gpu.stream.state };
        let driver = gpu.stream.enter()?;
        let mut modules = self.modules(gpu).iter();
        let mut steps = self.plan.steps.iter().inspect(|step| log::step(self.op, step));
        steps.try_for_each(|step| match step {
            // SAFETY: the context is current, and the caller vouches for the addresses.
            Command::Routine(routine) => unsafe { routine.enqueue(stream, &addresses) },
            Command::Kernel(kernel) => {
                let module = modules.next().expect("a module for each kernel");
                let function = gpu.modules.function(module, &gpu.stream)?;
                let mut args = arguments(kernel, &addresses);
                let args = &mut args.as_mut_ptr().cast();
                let shared = kernel.shared_bytes as u32;
                let blocks = kernel.blocks;
                let threads = kernel.source.threads as u32;
                // SAFETY: as above; and the bytes are the struct that the source declares.
                Ok(unsafe {
                    driver.cuLaunchKernel(
                        function,
                        blocks,
                        1,
                        1,
                        threads,
                        1,
                        1,
                        shared,
                        stream,
                        args,
                        null_mut(),
                    )
                }?)
            }
        })
    }
}

fn arguments(kernel: &Kernel, addresses: &Addresses) -> Vec<u8> {
    let mut bytes = vec![0; kernel.args.size()];
    bytes[..kernel.args.bytes.len()].copy_from_slice(&kernel.args.bytes);
    for &(at, address) in &kernel.args.pointers {
        bytes[at..at + 8].copy_from_slice(&addresses.of(address).to_le_bytes());
    }
    bytes
}

pub struct Prepared {
    gpu: &'static Gpu,
    runnable: Arc<Runnable>,
}

impl Prepared {
    /// Starts the compiling.
    pub fn new(gpu: &'static Gpu, runnable: Arc<Runnable>) -> Self {
        runnable.modules(gpu);
        Self { gpu, runnable }
    }
}

impl Launch for Prepared {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let buffers: Vec<_> =
            inputs.iter().chain(outputs).map(|buffer| buffer.handle() as u64).collect();
        if graph::intercept(self.gpu, &self.runnable, &buffers)? {
            return Ok(());
        }
        let scratch = self.gpu.scratch(self.runnable.scratch_bytes())?;
        // SAFETY: `Launch` asks the caller for fitting buffers.
        unsafe {
            self.runnable.enqueue(self.gpu, self.gpu.stream.main.0, &buffers, scratch.address)
        }
    }
}
