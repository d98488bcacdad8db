//! The host op, by which a plan calls code that is no kernel: a decomposition that iterates, an
//! exchange with other processes, or a user's own function.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_kernel::{Buffer, Spec};

use crate::Cause;

/// A buffer, and how it is seen. Nothing will write to it while anyone holds it.
pub type HostOperand<'a> = (&'a Arc<Buffer>, &'a Spec);

type Function = dyn Fn(&[HostOperand]) -> Result<Vec<Arc<Buffer>>, Cause> + Send + Sync;

/// A function of buffers. Its results depend on its inputs alone, so it is dropped if nothing
/// needs them.
#[derive(Clone)]
pub struct HostOp {
    /// For profiles and listings.
    pub name: &'static str,
    /// Stands for the function's settings when two traces are compared, since closures cannot be.
    pub fingerprint: u64,
    function: Arc<Function>,
}

impl HostOp {
    /// # Safety
    /// `function` gives a buffer for each output of the nodes that this is the work of. Each is on
    /// that output's device, holds its elements, and is written by nobody while it is shared.
    pub unsafe fn new(name: &'static str, fingerprint: u64, function: Arc<Function>) -> Self {
        Self { name, fingerprint, function }
    }

    /// Calls the function.
    ///
    /// # Safety
    /// The inputs are like those of the node that this was made for, and lie in their buffers.
    pub unsafe fn call(&self, inputs: &[HostOperand]) -> Result<Vec<Arc<Buffer>>, Cause> {
        (self.function)(inputs)
    }
}
