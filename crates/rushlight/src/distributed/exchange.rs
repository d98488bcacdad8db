//! The one road from a collective to the link. It goes through dispatch, as any op does, so that
//! `compile` records it.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicUsize, Ordering};

use rushlight_kernel::{
    self as kernel, Call, Collective, Exchange, Launch, Named, Op, Shape, Spec,
};

use super::link::Link;
use crate::dispatch::Kernel;
use crate::{Device, Result, Tensor, Variable};

/// This process's rank, and the number of ranks.
pub(super) fn place() -> (usize, usize) {
    Link::get().map_or((0, 1), |link| (link.rank, link.size))
}

/// Prepares any call: a collective on the link, and all else on the device.
///
/// # Safety
/// As for [`Backend::prepare`](kernel::Backend::prepare).
#[inline]
pub(crate) unsafe fn prepare(device: Device, call: &Call) -> kernel::Result<Box<dyn Launch>> {
    if let Op::Named(Named::Collective(collective)) = *call.op
        && let Some(link) = Link::get()
    {
        return link.prepare(device, collective, call);
    }
    // SAFETY: the caller makes the same promise.
    unsafe { device.0.prepare(call) }
}

/// An exchange from start to finish, with no gradient.
pub(crate) fn exchange(exchange: Exchange, x: &Tensor) -> Result<Tensor> {
    start(exchange, x, 0)?.finish()
}

#[must_use]
pub(super) enum Pending {
    /// In a world of one.
    Ready(Tensor),
    Started {
        turn: Variable,
        ticket: usize,
        result: Spec,
    },
}

/// Starts an exchange of `x`. Every rank must give the same shape, dtype and `note`.
pub(super) fn start(exchange: Exchange, x: &Tensor, note: u64) -> Result<Pending> {
    static TICKETS: AtomicUsize = AtomicUsize::new(0);
    let (x, mut shape) = (x.detach().packed()?, Shape::from(x.shape()));
    match exchange {
        Exchange::AllGather => shape.insert(0, place().1),
        Exchange::ReduceScatter => _ = shape.remove(0),
        Exchange::AllReduce | Exchange::Broadcast(_) => {}
    }
    let Some(link) = Link::get() else { return x.reshape(&shape[..]).map(Pending::Ready) };
    let (turn, ticket) = (link.turn(x.device())?, TICKETS.fetch_add(1, Ordering::Relaxed));
    let (op, now) = (op_of(Collective::Start { exchange, note, ticket }), turn.get());
    turn.set(&Kernel::new(op, &[&x, &now], [now.spec().clone()]).one()?)?;
    Ok(Pending::Started { turn, ticket, result: Spec::contiguous(x.dtype(), &shape) })
}

impl Pending {
    pub fn finish(self) -> Result<Tensor> {
        match self {
            Self::Ready(result) => Ok(result),
            Self::Started { turn, ticket, result } => {
                let (op, now) = (op_of(Collective::Finish { ticket }), turn.get());
                let outputs = Kernel::new(op, &[&now], [now.spec().clone(), result]).run()?;
                turn.set(&outputs[0]).map(|()| outputs[1].clone())
            }
        }
    }
}

fn op_of(collective: Collective) -> Op {
    Op::Named(Named::Collective(collective))
}

/// A hash that is the same in every process.
pub(super) fn fingerprint(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let mix = |hash, byte: u8| rushlight_kernel::program::threefry(hash, byte.into());
    bytes.into_iter().fold(0, mix) as u64
}
