//! A plan: a graph as prepared launches over blocks of memory. All that can be decided once is
//! decided here, so that [running it](Plan::run) is little more than a loop over the launches.

mod recordings;
mod run;
mod workspace;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering};

use recordings::Recordings;
pub use run::Runtime;
use rushlight_kernel::{Call, Launch};
use smallvec::SmallVec;
pub use workspace::Workspace;

use crate::{Addresses, Device, Failure, Graph, Memory, Node, Place, Work};

/// A graph that is ready to run.
pub struct Plan {
    /// Tells it from all others.
    id: usize,
    graph: Graph,
    memory: Memory,
    /// One for each node.
    prepared: Vec<PreparedNode>,
    /// The blocks that are allocated before the first node.
    allocated_first: Vec<usize>,
    /// The blocks of the variables that it writes.
    written: Vec<usize>,
    /// If the backend can record all the launches as one, as CUDA can.
    recordings: Option<Recordings>,
}

/// A node's launch, and the numbers of the blocks that it has to do with.
struct PreparedNode {
    /// Host ops and empty kernels have none.
    launch: Option<Box<dyn Launch>>,
    inputs: SmallVec<[usize; 4]>,
    outputs: SmallVec<[usize; 2]>,
    allocated_before: Vec<usize>,
    freed_after: Vec<usize>,
}

impl Plan {
    /// Plans the memory of a lowered graph, and prepares its kernels. `frozen` says which values
    /// are weights that will probably never change.
    ///
    /// # Safety
    /// Each kernel is as its op describes, and is one that its backend takes. Each view lies in
    /// its value, and each value is written once, before it is read.
    pub unsafe fn new(mut graph: Graph, frozen: &[bool]) -> Result<Self, Failure> {
        static NEXT_ID: AtomicUsize = AtomicUsize::new(0);

        // A recording holds addresses, so nothing may be allocated while it runs.
        let recorder = recorder(&graph);
        let addresses = match recorder.and_then(|device| device.0.alignment()) {
            Some(alignment) => Addresses::Fixed(alignment),
            None => Addresses::Any,
        };
        let memory = Memory::plan(&mut graph, addresses);

        let mut prepared = Vec::with_capacity(graph.nodes.len());
        for node in &graph.nodes {
            // SAFETY: the caller makes the same promise.
            let launch = unsafe { prepare(&graph, &memory, node, frozen) };
            prepared.push(PreparedNode {
                launch: launch.map_err(|error| Failure::at(node, error.into()))?,
                inputs: node.inputs.iter().map(|view| memory.block(view)).collect(),
                outputs: node.outputs.iter().map(|view| memory.block(view)).collect(),
                allocated_before: Vec::new(),
                freed_after: Vec::new(),
            });
        }
        let mut plan = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            written: graph.writes.iter().map(|(_, last)| memory.block(last)).collect(),
            graph,
            memory,
            prepared,
            allocated_first: Vec::new(),
            recordings: recorder.map(Recordings::new),
        };
        plan.schedule_allocations();
        Ok(plan)
    }

    /// Says when each block outside the arenas is allocated, and when it is let go.
    fn schedule_allocations(&mut self) {
        let blocks = &self.memory.blocks;
        // A step that runs out of memory should do so before it has changed a variable. That costs
        // nothing if only results are allocated.
        let has_temporaries = blocks.iter().any(|block| matches!(block.place, Place::Temporary));
        let protects_variables = !self.written.is_empty() && !has_temporaries;
        let allocates_first = protects_variables || self.recordings.is_some();

        for (number, block) in blocks.iter().enumerate() {
            match block.place {
                Place::Constant(_) | Place::Arena(_) => continue,
                Place::Input(_) | Place::Host => {}
                Place::Result | Place::Temporary => {
                    if allocates_first {
                        self.allocated_first.push(number);
                    } else {
                        self.prepared[*block.life.start()].allocated_before.push(number);
                    }
                }
            }
            // The life of a result ends after the last node.
            if let Some(last_user) = self.prepared.get_mut(*block.life.end()) {
                last_user.freed_after.push(number);
            }
        }
    }

    /// The graph as it runs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Where its values lie.
    pub fn memory(&self) -> &Memory {
        &self.memory
    }
}

/// The device that can replay all of `graph` as one launch, if there is one.
fn recorder(graph: &Graph) -> Option<Device> {
    let device = graph.device_of(graph.nodes.first()?);
    let runs_all = graph.nodes.iter().all(|node| graph.device_of(node) == device);
    if runs_all && device.0.records() && !graph.has_host_ops() { Some(device) } else { None }
}

/// Has the backend make the launch of `node`, if that needs one.
///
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
    let backend = graph.device_of(node).0;
    let launch = node.with_call(&memory.in_place(node), |call| {
        call.check_dtypes()?;
        // SAFETY: the caller makes the same promise, and the memory plan keeps to `overwritable`.
        unsafe { backend.prepare(&Call { constants: &constants, ..*call }) }
    });
    launch.transpose()
}
