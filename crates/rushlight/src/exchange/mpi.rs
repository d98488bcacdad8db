//! The one thread that calls MPI. Most MPIs move data only while they are being called, so a
//! thread is what lets an exchange go on beside the backward pass.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use mpi::collective::SystemOperation;
use mpi::request::{self, Request, Scope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use rushlight_kernel::{DType, Error, Exchange, Result};
use rushlight_system::Lock;

use super::fingerprint;

/// As in PyTorch.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// How much of a rank's description of its collective goes into a message.
const POINT_BYTES: usize = 200;
/// The last collective of every rank. Whoever is still working learns from it that one has left.
const END: &str = "the end of its program";

/// Bytes that are aligned for any dtype.
pub(super) struct Bytes(Vec<u64>, usize);

impl Bytes {
    pub fn zeroed(len: usize) -> Result<Self> {
        Ok(Self(rushlight_kernel::host::filled(len.div_ceil(8), 0)?, len))
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &cast_slice(&self.0)[..self.1]
    }
}

impl AsMut<[u8]> for Bytes {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.0)[..self.1]
    }
}

pub(super) struct Parcel {
    pub exchange: Exchange,
    pub dtype: DType,
    pub bytes: Bytes,
}

struct Job {
    point: String,
    parcel: Option<Parcel>,
    reply: Sender<Result<Bytes>>,
}

pub(super) struct Receipt(Receiver<Result<Bytes>>);

/// Where a process stands in the job.
pub(super) struct Place {
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
    /// The ranks that run on the same cores, counting this one.
    pub neighbours: usize,
}

pub(super) struct Courier {
    pub timeout: Lock<Duration>,
    /// Gone once it is stopped or has timed out.
    working: Lock<Option<(Sender<Job>, JoinHandle<()>)>>,
    thread: Thread,
    /// Whether the program has nothing to do until the exchange ends.
    awaited: Arc<AtomicBool>,
}

impl Courier {
    pub fn start() -> Result<(Self, Place)> {
        let ((jobs, queue), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let awaited = Arc::new(AtomicBool::new(false));
        let flag = awaited.clone();
        let handle = thread::Builder::new().name("rushlight-mpi".into()).spawn(move || {
            if let Some((universe, _)) = mpi::initialize_with_threading(mpi::Threading::Funneled) {
                let post = Post { world: universe.world(), awaited: flag };
                _ = tell.send(post.place());
                post.serve(queue);
            }
        });
        let handle = handle.map_err(|e| Error::Device(format!("cannot start a thread: {e}")))?;
        let place =
            told.recv().map_err(|_| Error::Device("something else has started MPI".into()))?;
        let thread = handle.thread().clone();
        let timeout = Lock::new(DEFAULT_TIMEOUT);
        Ok((Self { timeout, working: Lock::new(Some((jobs, handle))), thread, awaited }, place))
    }

    /// Queues a check that every rank is at `point`, and then the exchange of any `parcel`.
    pub fn send(&self, point: String, parcel: Option<Parcel>) -> Receipt {
        let (reply, receipt) = mpsc::channel();
        if let Some((jobs, _)) = &*self.working.lock() {
            _ = jobs.send(Job { point, parcel, reply });
        }
        Receipt(receipt)
    }

    pub fn wait(&self, receipt: Receipt) -> Result<Bytes> {
        let timeout = *self.timeout.lock();
        self.awaited.store(true, Relaxed);
        self.thread.unpark();
        let outcome = receipt.0.recv_timeout(timeout);
        self.awaited.store(false, Relaxed);
        outcome.unwrap_or_else(|error| {
            // A thread that is stuck in MPI is left there, and the launcher ends the job.
            self.working.lock().take();
            Err(Error::Device(match error {
                RecvTimeoutError::Timeout => format!("some rank has not answered in {timeout:?}"),
                RecvTimeoutError::Disconnected => "this process has left its `World`".into(),
            }))
        })
    }

    /// Waits for the other ranks to end too, however long they take.
    pub fn stop(&self) {
        let working = self.working.lock().take();
        if let Some((jobs, handle)) = working {
            drop(jobs);
            _ = handle.join();
        }
    }
}

struct Post {
    world: SimpleCommunicator,
    awaited: Arc<AtomicBool>,
}

impl Post {
    fn place(&self) -> Place {
        let machine = self.world.split_shared(self.world.rank());
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:"));
        let own = fingerprint(cores.unwrap_or_default().bytes());
        let mut all = alloc::vec![0u64; machine.size() as usize];
        machine.all_gather_into(&own, &mut all[..]);
        Place {
            rank: self.world.rank() as usize,
            size: self.world.size() as usize,
            local_rank: machine.rank() as usize,
            neighbours: all.iter().filter(|&&other| other == own).count(),
        }
    }

    /// All ranks learn of a disagreement together, so none starts another collective after it.
    fn serve(&self, queue: Receiver<Job>) {
        let mut health = Ok(());
        for Job { point, parcel, reply } in queue {
            health = health.and_then(|()| self.agree(&point));
            let deliver = |()| parcel.map_or(Bytes::zeroed(0), |parcel| self.deliver(parcel));
            _ = reply.send(health.clone().and_then(deliver));
        }
        _ = health.and_then(|()| self.agree(END));
    }

    fn agree(&self, point: &str) -> Result<()> {
        // The greatest of each complement is the complement of the least.
        let own = fingerprint(point.bytes()) as i64;
        let (bounds, mut found) = ([own, !own], [0i64; 2]);
        request::scope(|scope| {
            let from = &bounds[..];
            let to = &mut found[..];
            let max = SystemOperation::max();
            self.finish(self.world.immediate_all_reduce_into(scope, from, to, max));
        });
        if found[0] == !found[1] {
            return Ok(());
        }
        let mut text = Vec::from(&point[..point.floor_char_boundary(POINT_BYTES)]);
        text.resize(POINT_BYTES, b' ');
        let mut all = alloc::vec![0u8; POINT_BYTES * self.world.size() as usize];
        self.world.all_gather_into(&text[..], &mut all[..]);
        let points = Vec::from_iter(all.chunks(POINT_BYTES).map(String::from_utf8_lossy));
        let other = points.iter().position(|point| *point != points[0]).unwrap_or(1);
        let first = points[0].trim_end();
        let second = points[other].trim_end();
        Err(Error::Device(format!(
            "the ranks disagree: rank 0 is at {first}, but rank {other} is at {second}"
        )))
    }

    fn deliver(&self, Parcel { exchange, dtype, bytes }: Parcel) -> Result<Bytes> {
        match dtype {
            DType::F32 => self.deliver_as::<f32>(exchange, bytes),
            DType::F64 => self.deliver_as::<f64>(exchange, bytes),
            DType::I32 => self.deliver_as::<i32>(exchange, bytes),
            DType::I64 => self.deliver_as::<i64>(exchange, bytes),
            DType::F16 | DType::BF16 => self.deliver_as::<u16>(exchange, bytes),
            _ => self.deliver_as::<u8>(exchange, bytes),
        }
    }

    fn deliver_as<T: Pod + Equivalence>(&self, exchange: Exchange, mut x: Bytes) -> Result<Bytes> {
        let world = &self.world;
        let sum = SystemOperation::sum();
        let len = exchange.result_size(x.1, world.size() as usize);
        if len.max(x.1) / size_of::<T>() > i32::MAX as usize {
            return Err(Error::Unsupported("MPI moves under 2^31 elements at a time".into()));
        }
        if let Exchange::Broadcast(root) = exchange {
            let root = world.process_at_rank(root as i32);
            let all = cast_slice_mut::<_, T>(x.as_mut());
            request::scope(|scope| self.finish(root.immediate_broadcast_into(scope, all)));
            return Ok(x);
        }
        let mut result = Bytes::zeroed(len)?;
        let from = cast_slice::<_, T>(x.as_ref());
        let to = cast_slice_mut::<_, T>(result.as_mut());
        request::scope(|scope| {
            self.finish(match exchange {
                Exchange::AllGather => world.immediate_all_gather_into(scope, from, to),
                Exchange::ReduceScatter => {
                    world.immediate_reduce_scatter_block_into(scope, from, to, sum)
                }
                _ => world.immediate_all_reduce_into(scope, from, to, sum),
            })
        });
        Ok(result)
    }

    /// MPI's own wait would spin, and take a core from the kernels.
    fn finish<'a, D: ?Sized, S: Scope<'a>>(&self, mut request: Request<'a, D, S>) {
        let mut idle_since = Instant::now();
        while let Err(unfinished) = request.test() {
            request = unfinished;
            if !self.awaited.load(Relaxed) {
                thread::park_timeout(Duration::from_millis(1));
                idle_since = Instant::now();
            } else if idle_since.elapsed() < Duration::from_millis(20) {
                thread::yield_now();
            } else {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }
}
