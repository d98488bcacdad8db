//! Memory that the caller owns: pools that the storage of tensors comes from, and is counted in.

use alloc::sync::Arc;
use core::fmt;
use core::mem::MaybeUninit;

use rushlight_kernel::{Buffer, Layout};
use rushlight_pool::{Account, Refusal};

use crate::context::{Ambient, ambient, op};
use crate::device::CPU_ALIGNMENT;
use crate::error::{bail, ensure};
use crate::{Device, Error, ErrorKind, Result, Tensor};

ambient! {
    /// Where the storage of new tensors on the CPU comes from, if not from its allocator.
    Current: Option<Pool> = None;
}

/// Where tensors on the CPU get their storage inside [`scope`](Self::scope). Clones are the same
/// pool.
///
/// Storage goes back as each tensor is dropped, so a region need only hold what is live at once.
/// A variable stays in the pool that it was made in, whichever is current when it is written.
/// Shapes, the graph of gradients and the scratch of kernels and plans are on the heap.
///
/// ```
/// # use rushlight::{Pool, prelude::*};
/// # use std::mem::MaybeUninit;
/// let memory = Pool::new(vec![MaybeUninit::uninit(); 4096].leak());
/// let layer = memory.scope(|| nn::Linear::new(4, 3))?;
///
/// let step = memory.nested();
/// let output = step.scope(|| layer.forward(&Tensor::ones([8, 4])?))?;
/// assert!(step.release().is_err());
/// drop(output);
/// step.release()?;
/// assert!(step.peak() >= 8 * 3 * 4);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Account>);

impl Pool {
    /// A pool that takes all its memory from `region`.
    pub fn new(region: &'static mut [MaybeUninit<u8>]) -> Self {
        Self(Account::in_region(region, CPU_ALIGNMENT))
    }

    /// A pool that takes its memory where tensors outside any pool do, and only keeps count.
    pub fn on_heap() -> Self {
        Self(Account::on_heap(Device::cpu().0, CPU_ALIGNMENT))
    }

    /// A pool inside this one. It shares the region, and counts towards this pool's figures.
    pub fn nested(&self) -> Self {
        Self(self.0.nested())
    }

    /// Runs `f` with this as the pool for new tensors.
    pub fn scope<T>(&self, f: impl FnOnce() -> T) -> T {
        Current::scoped(Some(self.clone()), f)
    }

    /// A copy of `tensor` in this pool, with no gradient: how a result outlives an inner pool.
    #[track_caller]
    pub fn keep(&self, tensor: &Tensor) -> Result<Tensor> {
        op("Pool::keep", || tensor.copy_to(Some(self.clone())))
    }

    /// Closes this pool and all inside it, so that nothing is ever stored in them again.
    ///
    /// It is an error, and changes nothing, if a tensor or a variable in any of them still lives.
    #[track_caller]
    pub fn release(&self) -> Result<()> {
        op("Pool::release", || {
            let (buffers, bytes) = self.0.close();
            ensure!(
                buffers == 0,
                Argument,
                "live tensors still hold {bytes} bytes of this pool, in {buffers} blocks; drop \
                 them first, or `keep` them in an outer pool"
            );
            Ok(())
        })
    }

    /// The bytes that live tensors hold in this pool and those inside it.
    pub fn in_use(&self) -> usize {
        self.0.tally().in_use
    }

    /// The most that [`in_use`](Self::in_use) has been.
    pub fn peak(&self) -> usize {
        self.0.tally().peak
    }

    /// How far into the region any pool has reached, gaps included: the least size that would
    /// have served so far. It is `None` on the heap.
    pub fn high_water(&self) -> Option<usize> {
        self.0.high_water()
    }

    /// Runs `f` with no pool.
    pub(crate) fn outside<T>(f: impl FnOnce() -> T) -> T {
        Current::scoped(None, f)
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} bytes in use, {} at the peak)", self.in_use(), self.peak())
    }
}

/// The storage for a new tensor.
///
/// # Safety
/// As for [`Buffer::uninit`].
pub(crate) unsafe fn allocate(device: Device, bytes: usize) -> Result<Buffer> {
    let pool = match Current::with(|pool| pool.clone()) {
        Some(pool) if device.is_cpu() => pool,
        // SAFETY: the caller makes the same promise.
        _ => return unsafe { Buffer::uninit(device.0, bytes) }.map_err(Error::from_backend),
    };
    // SAFETY: the CPU's handles are addresses, and the pool was made with its alignment.
    match unsafe { pool.0.lend(device.0, bytes) } {
        Ok(buffer) => Ok(buffer),
        Err(Refusal::Closed) => bail!(Argument, "this pool has been released"),
        Err(Refusal::Heap(error)) => Err(Error::from_backend(error)),
        Err(Refusal::TooSmall { size, needed }) => Err(Error::new(
            ErrorKind::OutOfMemory,
            format_args!(
                "the region is too small: it has {size} bytes, and {needed} were needed to fit a \
                 tensor of {bytes} bytes beside the others"
            ),
        )),
    }
}

impl Tensor {
    /// The pool that holds the storage.
    pub(crate) fn pool(&self) -> Option<Pool> {
        Account::of(self.storage().buffer()?).map(Pool)
    }

    /// A packed copy in `pool`, or outside any.
    pub(crate) fn copy_to(&self, pool: Option<Pool>) -> Result<Self> {
        let copy = |x: &Self| x.detach().copied(x.dtype(), Layout::contiguous(x.shape()));
        Current::scoped(pool, || {
            if self.is_quantized() && self.is_packed() {
                return Ok(self.with_storage(copy(self.storage())?));
            }
            copy(self)
        })
    }

    /// This as the successor of a variable's `old` value, which must not tie the variable to a
    /// pool that ends sooner.
    pub(crate) fn in_pool_of(self, old: &Self) -> Result<Self> {
        let pool = old.pool();
        if pool != self.pool() && self.device().is_cpu() { self.copy_to(pool) } else { Ok(self) }
    }
}
