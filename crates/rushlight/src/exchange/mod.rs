//! Exchanges between the processes of a job, which gradients, optimisers and files all need.
//! `distributed` is their public face.
//!
//! This is the one road from a collective to the link. Each half of an exchange is a host op, so that
//! `compile` records it, and other work may run between the two.
//!
//! Each half takes a `turn` and gives the next. Its value means nothing: passing it on keeps a
//! plan's exchanges in their order, which must be the same in every process.

pub(crate) mod bucket;
mod launcher;
#[cfg_attr(not(feature = "mpi"), path = "unlinked.rs")]
mod link;
#[cfg(feature = "mpi")]
mod mpi;
pub(crate) mod shard;
mod world;

use alloc::boxed::Box;
use core::sync::atomic::{AtomicUsize, Ordering};

use link::Link;
use rushlight_kernel::{Exchange, Shape, Spec};
use smallvec::smallvec;
pub use world::World;

use crate::dispatch::HostCall;
use crate::error::ensure;
use crate::{DType, Error, Result, Tensor, Variable, trace};

/// This process's rank, and the number of ranks.
pub(crate) fn place() -> (usize, usize) {
    Link::get().map_or((0, 1), |link| (link.rank, link.size))
}

/// An exchange from start to finish, with no gradient.
pub(crate) fn exchange(exchange: Exchange, x: &Tensor) -> Result<Tensor> {
    start(exchange, x, 0)?.finish()
}

#[must_use]
pub(crate) enum Pending {
    /// In a world of one.
    Ready(Tensor),
    Started {
        link: &'static Link,
        turn: Variable,
        ticket: usize,
        result: Spec,
    },
}

/// Starts an exchange of `x`. Every rank must give the same shape, dtype and `note`.
pub(crate) fn start(exchange: Exchange, x: &Tensor, note: u64) -> Result<Pending> {
    static TICKETS: AtomicUsize = AtomicUsize::new(0);
    let (x, mut shape) = (x.detach().packed()?, Shape::from(x.shape()));
    match exchange {
        Exchange::AllGather => shape.insert(0, place().1),
        Exchange::ReduceScatter => _ = shape.remove(0),
        Exchange::AllReduce | Exchange::Broadcast(_) => {}
    }
    let Some(link) = Link::get() else { return x.reshape(&shape[..]).map(Pending::Ready) };
    let turn = link.turn(x.device())?;
    let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
    ensure!(!x.is_batched(), Unsupported, "`vmap` cannot batch an exchange between ranks");
    trace::with_trace(|trace| trace.exchanges = true);
    let begin = move |inputs: &[Tensor]| {
        link.start(ticket, exchange, &inputs[0], note).map_err(Error::from_backend)?;
        Ok(smallvec![inputs[1].clone()])
    };
    let settings = fingerprint(alloc::format!("{exchange:?} {note}").into_bytes());
    let call = HostCall::new(("start_collective", settings), x.device(), &[TURN], Box::new(begin));
    let result = Spec::contiguous(x.dtype(), &shape);
    turn.set(&call.run(&[x, turn.get()])?[0])?;
    Ok(Pending::Started { link, turn, ticket, result })
}

const TURN: (DType, &[usize]) = (DType::U8, &[]);

impl Pending {
    pub fn finish(self) -> Result<Tensor> {
        let (link, turn, ticket, result) = match self {
            Self::Ready(result) => return Ok(result),
            Self::Started { link, turn, ticket, result } => (link, turn, ticket, result),
        };
        let device = turn.device();
        let spec = result.clone();
        let end = move |inputs: &[Tensor]| {
            let result = link.finish(ticket, spec.clone(), device).map_err(Error::from_backend)?;
            Ok(smallvec![inputs[0].clone(), result])
        };
        let outputs = [TURN, (result.dtype, &result.layout.shape[..])];
        let call = HostCall::new(("finish_collective", 0), device, &outputs, Box::new(end));
        let outputs = call.run(&[turn.get()])?;
        turn.set(&outputs[0]).map(|()| outputs[1].clone())
    }
}

/// A hash that is the same in every process.
pub(crate) fn fingerprint(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let mix = |hash, byte: u8| rushlight_kernel::program::threefry(hash, byte.into());
    bytes.into_iter().fold(0, mix) as u64
}
