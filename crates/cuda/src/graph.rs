//! CUDA graphs: a whole step in one launch.
//!
//! While the caller's closure runs, its launches are only listed. The list is then captured in one
//! go, on a stream kept for that. So nothing compiles, allocates or waits during a capture, and
//! other threads go on using the device without their work being caught in it.

use std::cell::RefCell;
use std::ptr;
use std::sync::{Arc, Weak};

use rushlight_kernel::{Error, Replay, Result};
use rushlight_system::Lock;

use crate::api::driver::{CU_STREAM_CAPTURE_MODE_RELAXED, CUgraphExec, CUstream};
use crate::api::{Handle, written};
use crate::device::{Gpu, Scratch};
use crate::launch::Runnable;
use crate::stream::Stream;

/// Each plan that ran, with the addresses of its buffers.
type Launches = Vec<(Arc<Runnable>, Vec<u64>)>;

thread_local! {
    static RECORDING: RefCell<Option<(&'static Gpu, Launches)>> = const { RefCell::new(None) };
}

/// Ends the thread's recording, even if the closure panics.
struct Recording;

impl Drop for Recording {
    fn drop(&mut self) {
        RECORDING.take();
    }
}

pub struct Recorder {
    /// The stream that captures.
    stream: Lock<Handle<CUstream>>,
    /// The largest scratch that a live graph has, and its size.
    scratch: Lock<(Weak<Scratch>, usize)>,
}

impl Recorder {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self { stream: Lock::new(stream.sibling()?), scratch: Lock::default() })
    }

    /// Graphs run one after another, as do the launches in each, so all can share their scratch.
    fn scratch(&self, gpu: &'static Gpu, bytes: usize) -> Result<Arc<Scratch>> {
        let mut largest = self.scratch.lock();
        let (held, held_bytes) = &*largest;
        if *held_bytes >= bytes
            && let Some(scratch) = held.upgrade()
        {
            return Ok(scratch);
        }
        let scratch = Arc::new(gpu.scratch(bytes)?);
        *largest = (Arc::downgrade(&scratch), bytes);
        Ok(scratch)
    }
}

pub fn refuse_while_recording(action: &str) -> Result<()> {
    if RECORDING.with_borrow(Option::is_some) {
        Err(Error::Unsupported(format!("cannot {action} a GPU while recording a graph")))
    } else {
        Ok(())
    }
}

/// Lists a launch if this thread is recording, and says whether it did.
pub fn intercept(gpu: &Gpu, runnable: &Arc<Runnable>, buffers: &[u64]) -> Result<bool> {
    RECORDING.with_borrow_mut(|recording| match recording {
        None => Ok(false),
        Some((recorded, launches)) if ptr::eq(*recorded, gpu) => {
            launches.push((runnable.clone(), buffers.to_vec()));
            Ok(true)
        }
        Some(_) => Err(Error::Unsupported("one graph cannot span two GPUs".into())),
    })
}

pub struct Graph {
    gpu: &'static Gpu,
    executable: Handle<CUgraphExec>,
    _scratch: Arc<Scratch>,
    /// A library's plan owns the code that its nodes run.
    _launches: Launches,
}

pub fn record(gpu: &'static Gpu, run: &mut dyn FnMut() -> Result<()>) -> Result<Graph> {
    refuse_while_recording("record on")?;
    let launches = {
        RECORDING.set(Some((gpu, Vec::new())));
        let _recording = Recording;
        run()?;
        RECORDING.take().map(|(_, launches)| launches).unwrap_or_default()
    };
    for (runnable, _) in launches.iter() {
        runnable.load(gpu)?;
    }
    let most = launches.iter().map(|(runnable, _)| runnable.scratch_bytes()).max();
    let scratch = gpu.recorder.scratch(gpu, most.unwrap_or(0))?;

    let driver = gpu.stream.enter()?;
    let stream = gpu.recorder.stream.lock();
    // SAFETY: we hold the stream, and end the capture whatever happens in it. The buffers fitted
    // when they were listed, and `Replay` asks the caller to keep them so.
    let executable = unsafe {
        driver.cuStreamBeginCapture_v2(stream.0, CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let enqueued = launches.iter().try_for_each(|(runnable, buffers)| {
            runnable.enqueue(gpu, stream.0, buffers, scratch.address)
        });
        let graph = written(|to| driver.cuStreamEndCapture(stream.0, to));
        let graph = graph.map_err(|failure| enqueued.clone().err().unwrap_or(failure.into()))?;
        let executable = enqueued
            .and_then(|()| Ok(written(|to| driver.cuGraphInstantiateWithFlags(to, graph, 0))?));
        _ = driver.cuGraphDestroy(graph);
        executable?
    };
    Ok(Graph { gpu, executable: Handle(executable), _scratch: scratch, _launches: launches })
}

impl Replay for Graph {
    unsafe fn run(&mut self) -> Result<()> {
        refuse_while_recording("replay on")?;
        let stream = &self.gpu.stream;
        // SAFETY: `Replay` asks the caller for live buffers at the recorded addresses.
        Ok(unsafe { stream.enter()?.cuGraphLaunch(self.executable.0, stream.main.0) }?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if let Ok(driver) = self.gpu.stream.enter() {
            // SAFETY: it is not used again, and the driver lets a launch in flight finish.
            _ = unsafe { driver.cuGraphExecDestroy(self.executable.0) };
        }
    }
}
