//! A plan: a graph as prepared launches over blocks of memory.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering};

use rushlight_kernel::{Buffer, Call, Launch};
use smallvec::SmallVec;

use crate::recordings::Recordings;
use crate::{Addresses, Cause, Device, Failure, Graph, Memory, Node, Place, Work, Workspace};

/// What a running plan needs from whoever calls it.
pub trait Runtime {
    /// The storage for a result.
    ///
    /// # Safety
    /// As for [`Buffer::uninit`].
    unsafe fn allocate(&self, device: Device, bytes: usize) -> Result<Buffer, Cause>;

    /// Whether each node is to be run through [`observe`](Self::observe).
    fn is_observing(&self) -> bool;

    /// Calls `run`, which does the work of `node`, once.
    fn observe(
        &self,
        device: Device,
        node: &Node,
        run: &mut dyn FnMut() -> Result<(), Cause>,
    ) -> Result<(), Cause>;

    /// Is told why the plan's launches could not be recorded as one.
    fn cannot_record(&self, error: &rushlight_kernel::Error);
}

/// A graph that is ready to run.
pub struct Plan {
    /// Tells it from all others.
    id: usize,
    graph: Graph,
    memory: Memory,
    /// One for each node.
    steps: Vec<Step>,
    /// The blocks that are allocated before the first step.
    allocated_first: Vec<usize>,
    /// The blocks of the variables that it writes.
    written: Vec<usize>,
    recordings: Option<Recordings>,
}

#[derive(Default)]
struct Step {
    /// Host ops and empty kernels have none.
    launch: Option<Box<dyn Launch>>,
    inputs: SmallVec<[usize; 4]>,
    outputs: SmallVec<[usize; 2]>,
    /// The blocks that are allocated before it.
    allocates: Vec<usize>,
    /// The blocks that are let go after it.
    frees: Vec<usize>,
}

/// The buffers of one call, by block.
struct Buffers<'a> {
    memory: &'a Memory,
    parts: &'a [Option<Buffer>],
    held: Vec<Option<Arc<Buffer>>>,
}

impl Plan {
    /// Plans the memory of a lowered graph, and prepares its kernels. `frozen` says which values
    /// are weights that will probably never change.
    ///
    /// # Safety
    /// Each kernel is as its op describes, and is one that its backend takes. Each view lies in
    /// its value, and each value is written once, before it is read.
    pub unsafe fn new(mut graph: Graph, frozen: &[bool]) -> Result<Self, Failure> {
        static PLANS: AtomicUsize = AtomicUsize::new(0);
        let recorder = recorder(&graph);
        let alignment = recorder.and_then(|device| device.0.alignment());
        let memory = Memory::plan(&mut graph, alignment.map_or(Addresses::Any, Addresses::Fixed));

        let mut steps = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            // SAFETY: the caller makes the same promise.
            let launch = unsafe { prepare(&graph, &memory, node, frozen) };
            steps.push(Step {
                launch: launch.map_err(|error| Failure { site: node.site, cause: error.into() })?,
                inputs: node.inputs.iter().map(|view| memory.block(view)).collect(),
                outputs: node.outputs.iter().map(|view| memory.block(view)).collect(),
                ..Step::default()
            });
        }

        // A step that runs out of memory should do so before it has changed a variable.
        let has_temporaries = memory.blocks.iter().any(|b| matches!(b.place, Place::Temporary));
        let allocates_first = recorder.is_some() || (!graph.writes.is_empty() && !has_temporaries);
        let mut allocated_first = Vec::new();
        for (number, block) in memory.blocks.iter().enumerate() {
            match block.place {
                Place::Constant(_) | Place::Arena(_) => continue,
                Place::Result | Place::Temporary if allocates_first => allocated_first.push(number),
                Place::Result | Place::Temporary => {
                    steps[*block.life.start()].allocates.push(number)
                }
                Place::Input(_) | Place::Host => {}
            }
            if let Some(last) = steps.get_mut(*block.life.end()) {
                last.frees.push(number);
            }
        }
        let id = PLANS.fetch_add(1, Ordering::Relaxed);
        let recordings = recorder.map(Recordings::new);
        let written = graph.writes.iter().map(|(_, last)| memory.block(last)).collect();
        Ok(Self { id, graph, memory, steps, allocated_first, written, recordings })
    }

    /// The graph as it runs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Where its values lie.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Runs the plan, and returns the buffer of each result. Each input is let go after its last
    /// use, which frees it if nobody else holds it.
    ///
    /// # Safety
    /// There is a buffer for each input that is used, on its device, which holds all that the graph
    /// sees of it. Nothing else uses the inputs that the graph writes.
    pub unsafe fn run(
        &self,
        mut inputs: Vec<Option<Arc<Buffer>>>,
        workspace: &Workspace,
        runtime: &dyn Runtime,
    ) -> Result<SmallVec<[Arc<Buffer>; 4]>, Failure> {
        let arenas = workspace.take(self.id, &self.memory).map_err(Cause::from)?;
        let given = self.memory.blocks.iter().map(|block| match block.place {
            Place::Input(number) => inputs[number].take(),
            _ => None,
        });
        let mut buffers =
            Buffers { memory: &self.memory, parts: &arenas.parts, held: given.collect() };
        drop(inputs);
        for &block in &self.written {
            buffers.get(block).forget_derived();
        }
        buffers.allocate(&self.allocated_first, runtime)?;

        let is_observing = runtime.is_observing();
        if let (Some(recordings), false) = (&self.recordings, is_observing) {
            let handles = (0..self.memory.blocks.len()).map(|block| buffers.get(block).handle());
            let launch_all = || {
                self.steps.iter().zip(&self.graph.nodes).try_for_each(|(step, node)| {
                    // SAFETY: the caller vouches for the inputs, and the memory plan for the rest.
                    unsafe { buffers.launch(step) }
                        .map_err(|cause| Failure { site: node.site, cause })
                })
            };
            recordings
                .run(handles.collect(), &launch_all, &|error| runtime.cannot_record(error))?;
        } else {
            for (step, node) in self.steps.iter().zip(&self.graph.nodes) {
                // SAFETY: likewise.
                let mut run = || unsafe { buffers.run(step, node, runtime) };
                let done = if is_observing && !node.is_empty() {
                    runtime.observe(self.graph.device_of(node), node, &mut run)
                } else {
                    run()
                };
                done.map_err(|cause| Failure { site: node.site, cause })?;
            }
        }
        let results = self.graph.results.iter().map(|view| buffers.shared(self.memory.block(view)));
        let results = results.cloned().collect();
        workspace.put_back(arenas);
        Ok(results)
    }
}

/// The device that can replay all of `graph` as one launch, if there is one.
fn recorder(graph: &Graph) -> Option<Device> {
    let first = graph.device_of(graph.nodes.first()?);
    let is_alone = graph.nodes.iter().all(|node| graph.device_of(node) == first);
    if is_alone && first.0.records() && !graph.has_host_ops() { Some(first) } else { None }
}

/// # Safety
/// As for [`Plan::new`].
unsafe fn prepare(
    graph: &Graph,
    memory: &Memory,
    node: &Node,
    frozen: &[bool],
) -> rushlight_kernel::Result<Option<Box<dyn Launch>>> {
    assert!(!matches!(node.work, Work::Array(_)), "a trace of whole arrays cannot be run");
    if node.is_empty() {
        return Ok(None);
    }
    let is_frozen = |&input: &usize| frozen.get(node.inputs[input].value) == Some(&true);
    let constants: SmallVec<[usize; 4]> = (0..node.inputs.len()).filter(is_frozen).collect();
    let launch = node.with_call(&memory.in_place(node), |call| {
        call.check_dtypes()?;
        // SAFETY: the caller makes the same promise, and the memory plan keeps to `overwritable`.
        unsafe { graph.device_of(node).0.prepare(&Call { constants: &constants, ..*call }) }
    });
    launch.transpose()
}

impl Buffers<'_> {
    #[inline]
    fn get(&self, block: usize) -> &Buffer {
        match &self.parts[block] {
            Some(part) => part,
            None => self.shared(block),
        }
    }

    /// A block that is in no arena.
    #[inline]
    fn shared(&self, block: usize) -> &Arc<Buffer> {
        match (&self.held[block], &self.memory.blocks[block].place) {
            (Some(buffer), _) | (None, Place::Constant(buffer)) => buffer,
            _ => unreachable!("a block is used only within its life"),
        }
    }

    fn allocate(&mut self, blocks: &[usize], runtime: &dyn Runtime) -> Result<(), Cause> {
        for &number in blocks {
            let block = &self.memory.blocks[number];
            // SAFETY: a step writes each value before any reads it, and results go to the caller
            // only once all steps have run.
            let buffer = unsafe {
                match block.place {
                    Place::Result => runtime.allocate(block.device, block.bytes)?,
                    _ => Buffer::uninit(block.device.0, block.bytes)?,
                }
            };
            self.held[number] = Some(Arc::new(buffer));
        }
        Ok(())
    }

    /// # Safety
    /// The earlier steps have run, on inputs that are as [`Plan::run`] asks.
    #[inline]
    unsafe fn run(&mut self, step: &Step, node: &Node, runtime: &dyn Runtime) -> Result<(), Cause> {
        if !step.allocates.is_empty() {
            self.allocate(&step.allocates, runtime)?;
        }
        if let Work::Host(host) = &node.work {
            let mut operands = vec![];
            for (&block, view) in step.inputs.iter().zip(&node.inputs) {
                operands.push((self.shared(block), &view.spec));
            }
            // SAFETY: these are the node's inputs.
            let outputs = unsafe { host.call(&operands) }?;
            for (&block, output) in step.outputs.iter().zip(outputs) {
                self.held[block] = Some(output);
            }
        }
        // SAFETY: the caller makes the same promise.
        unsafe { self.launch(step) }?;
        for &block in &step.frees {
            self.held[block] = None;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`run`](Self::run), and the step's blocks have been allocated.
    #[inline]
    unsafe fn launch(&self, step: &Step) -> Result<(), Cause> {
        let Some(launch) = &step.launch else { return Ok(()) };
        // Room for a batch of optimiser updates, so that a small step allocates nothing here.
        let mut operands: SmallVec<[&Buffer; 128]> = SmallVec::new();
        operands.extend(step.inputs.iter().map(|&block| self.get(block)));
        operands.extend(step.outputs.iter().map(|&block| self.get(block)));
        let (inputs, outputs) = operands.split_at(step.inputs.len());
        // SAFETY: the memory plan sized the blocks, and shares them only as the call says.
        Ok(unsafe { launch.run(inputs, outputs) }?)
    }
}
