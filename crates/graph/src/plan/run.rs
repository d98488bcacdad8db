//! One call of a plan: finding a buffer for each block, and running each node on them.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::Buffer;
use smallvec::SmallVec;

use super::recordings::Recordings;
use super::{Plan, PreparedNode, Workspace};
use crate::{Cause, Device, Failure, HostOp, Node, Place, Work};

/// Enough for a batch of optimiser updates, so that a small step's launches allocate nothing.
const OPERANDS_ON_STACK: usize = 128;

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

impl Plan {
    /// Runs the plan, and returns the buffer of each result. Each input is let go after its last
    /// use, which frees it if nobody else holds it.
    ///
    /// # Safety
    /// There is a buffer for each input that is used, on its device, which holds all that the graph
    /// sees of it. Nothing else uses the inputs that the graph writes.
    pub unsafe fn run(
        &self,
        inputs: Vec<Option<Arc<Buffer>>>,
        workspace: &Workspace,
        runtime: &dyn Runtime,
    ) -> Result<SmallVec<[Arc<Buffer>; 4]>, Failure> {
        let arenas = workspace.take(self.id, &self.memory).map_err(Cause::from)?;
        // SAFETY: the caller vouches for the inputs, and the parts were cut for this plan.
        let mut running = unsafe { Running::new(self, inputs, &arenas.parts, runtime) };
        // A backend may have kept another form of a variable, such as a packed weight.
        for &block in &self.written {
            running.buffer(block).forget_derived();
        }
        running.allocate(&self.allocated_first)?;

        match &self.recordings {
            Some(recordings) if !runtime.is_observing() => running.replay(recordings)?,
            _ => running.run_each_node()?,
        }

        let result_blocks = self.graph.results.iter().map(|view| self.memory.block(view));
        let results = result_blocks.map(|block| running.shared_buffer(block).clone()).collect();
        workspace.put_back(arenas);
        Ok(results)
    }
}

/// A call in progress. Its nodes must each run once, and in order.
struct Running<'a> {
    plan: &'a Plan,
    runtime: &'a dyn Runtime,
    /// For each block, its part of an arena, if it has one.
    parts: &'a [Option<Buffer>],
    /// For each other block that is alive and is no constant, its buffer.
    held: Vec<Option<Arc<Buffer>>>,
}

impl<'a> Running<'a> {
    /// # Safety
    /// The `inputs` are as [`Plan::run`] asks, and the `parts` are those of this plan.
    unsafe fn new(
        plan: &'a Plan,
        mut inputs: Vec<Option<Arc<Buffer>>>,
        parts: &'a [Option<Buffer>],
        runtime: &'a dyn Runtime,
    ) -> Self {
        let given = plan.memory.blocks.iter().map(|block| match block.place {
            Place::Input(number) => inputs[number].take(),
            _ => None,
        });
        Self { plan, runtime, parts, held: given.collect() }
    }

    fn run_each_node(&mut self) -> Result<(), Failure> {
        let Self { plan, runtime, .. } = *self;
        let is_observing = runtime.is_observing();
        for (node, prepared) in plan.graph.nodes.iter().zip(&plan.prepared) {
            let mut run = || self.run_node(node, prepared);
            let outcome = if is_observing && !node.is_empty() {
                runtime.observe(plan.graph.device_of(node), node, &mut run)
            } else {
                run()
            };
            outcome.map_err(|cause| Failure::at(node, cause))?;
        }
        Ok(())
    }

    /// Runs all the nodes as one recorded launch, if it can. Such a plan has only kernels, and
    /// allocates all its blocks first.
    fn replay(&self, recordings: &Recordings) -> Result<(), Failure> {
        let blocks = 0..self.plan.memory.blocks.len();
        let handles = blocks.map(|block| self.buffer(block).handle()).collect();
        let launch_all = || {
            for (node, prepared) in self.plan.graph.nodes.iter().zip(&self.plan.prepared) {
                self.launch(prepared).map_err(|cause| Failure::at(node, cause))?;
            }
            Ok(())
        };
        recordings.run(handles, &launch_all, &|error| self.runtime.cannot_record(error))
    }

    #[inline]
    fn run_node(&mut self, node: &Node, prepared: &PreparedNode) -> Result<(), Cause> {
        if !prepared.allocated_before.is_empty() {
            self.allocate(&prepared.allocated_before)?;
        }
        match &node.work {
            Work::Host(host) => self.call_host(host, node, prepared)?,
            _ => self.launch(prepared)?,
        }
        for &block in &prepared.freed_after {
            self.held[block] = None;
        }
        Ok(())
    }

    #[inline]
    fn launch(&self, prepared: &PreparedNode) -> Result<(), Cause> {
        let Some(launch) = &prepared.launch else { return Ok(()) };
        let mut operands: SmallVec<[&Buffer; OPERANDS_ON_STACK]> = SmallVec::new();
        operands.extend(prepared.inputs.iter().map(|&block| self.buffer(block)));
        operands.extend(prepared.outputs.iter().map(|&block| self.buffer(block)));
        let (inputs, outputs) = operands.split_at(prepared.inputs.len());
        // SAFETY: the earlier nodes have written the inputs. The memory plan sized the blocks, and
        // shares them only as the call says.
        Ok(unsafe { launch.run(inputs, outputs) }?)
    }

    fn call_host(
        &mut self,
        host: &HostOp,
        node: &Node,
        prepared: &PreparedNode,
    ) -> Result<(), Cause> {
        let mut operands = Vec::new();
        for (&block, view) in prepared.inputs.iter().zip(&node.inputs) {
            operands.push((self.shared_buffer(block), &view.spec));
        }
        // SAFETY: these are the node's inputs, which the earlier nodes have written.
        let outputs = unsafe { host.call(&operands) }?;
        for (&block, output) in prepared.outputs.iter().zip(outputs) {
            self.held[block] = Some(output);
        }
        Ok(())
    }

    fn allocate(&mut self, blocks: &[usize]) -> Result<(), Cause> {
        for &number in blocks {
            let block = &self.plan.memory.blocks[number];
            let buffer = if matches!(block.place, Place::Result) {
                // SAFETY: results go to the caller only once all the nodes have run.
                unsafe { self.runtime.allocate(block.device, block.bytes) }?
            } else {
                // SAFETY: a node writes each value before any reads it.
                unsafe { Buffer::uninit(block.device.0, block.bytes) }?
            };
            self.held[number] = Some(Arc::new(buffer));
        }
        Ok(())
    }

    #[inline]
    fn buffer(&self, block: usize) -> &Buffer {
        match &self.parts[block] {
            Some(part) => part,
            None => self.shared_buffer(block),
        }
    }

    /// The buffer of a block that is in no arena.
    #[inline]
    fn shared_buffer(&self, block: usize) -> &Arc<Buffer> {
        if let Some(buffer) = &self.held[block] {
            return buffer;
        }
        match &self.plan.memory.blocks[block].place {
            Place::Constant(buffer) => buffer,
            _ => unreachable!("a block is used only within its life"),
        }
    }
}
