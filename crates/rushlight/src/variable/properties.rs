//! A variable's shape, dtype, device, version and identity.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::hash::{Hash, Hasher};
use core::sync::atomic::Ordering;

use super::Variable;
use crate::context::op;
use crate::error::ensure;
use crate::{DType, Device, Result, Target, trace};

impl Variable {
    /// Moves the value to another device or dtype. It stays the same variable.
    #[track_caller]
    pub fn to(&self, target: impl Target) -> Result<()> {
        op("to", || {
            let old = self.stored();
            let (dtype, device) = target.split();
            let keeps_dtype = dtype.is_none_or(|dtype| dtype == old.dtype());
            if keeps_dtype && device.is_none_or(|device| device == old.device()) {
                return Ok(());
            }
            let is_used = trace::has_used(self);
            ensure!(!is_used, Compile, "move variables before calling the compiled function");
            // One that is waiting to be loaded goes on taking no memory.
            let is_waiting =
                old.numel() > 1 && old.layout().strides.iter().all(|&stride| stride == 0);
            let new = if is_waiting {
                old.flatten(0, -1)?.select(0, 0)?.to(target)?.expanded(old.shape())?
            } else {
                old.to(target)?
            };
            if self.is_parameter() {
                new.expect_float()?;
            }
            let new = new.in_pool_of(&old)?;
            self.leaf().node.outputs.lock()[0] = new.spec().clone();
            self.replace(new);
            Ok(())
        })
    }

    /// The shape of the value.
    pub fn shape(&self) -> Vec<usize> {
        self.lock().shape().into()
    }

    /// The dtype of the value.
    pub fn dtype(&self) -> DType {
        self.lock().dtype()
    }

    /// The device of the value.
    pub fn device(&self) -> Device {
        self.lock().device()
    }

    /// A count that moves on at each write, by which a cache can tell that it is out of date.
    pub fn version(&self) -> usize {
        self.0.version.load(Ordering::Relaxed)
    }

    /// Moves the [`version`](Self::version) on. Whoever writes calls it while holding the lock,
    /// which spares each step an atomic addition for each of its variables.
    pub(crate) fn note_write(&self) {
        let next = self.0.version.load(Ordering::Relaxed).wrapping_add(1);
        self.0.version.store(next, Ordering::Relaxed);
    }

    /// Notes that someone has found this variable, to train, move or save it.
    pub(crate) fn mark_listed(&self) {
        self.0.leaf.node.is_listed.store(true, Ordering::Relaxed);
    }

    /// Its identity. Whoever locks several variables does so in this order.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    pub(crate) fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// Variables are equal if they are the same cell.
impl PartialEq for Variable {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Variable {}

impl Hash for Variable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.stored();
        let role = if self.is_parameter() { "parameter" } else { "buffer" };
        write!(f, "{role}({} {:?} on {})", value.dtype(), value.shape(), value.device())
    }
}
