//! Kernels that cannot go to the backend as they are: those that a trace records, those on the
//! examples of a `vmap`, and those on quantised values.

use rushlight_graph::Work;
use rushlight_graph::array::ArrayOp;
use smallvec::SmallVec;

use super::{Kernel, VmapLevel};
use crate::tensor::Tensors;
use crate::trace::{self, arrays};
use crate::{Result, Tensor};

impl Kernel<'_> {
    /// Whether it is a node in a trace of whole [`arrays`], as even one on constants may be.
    #[inline]
    pub(super) fn is_being_exported(&self) -> bool {
        arrays::is_node(self.inputs)
    }

    /// As [`one`](Self::one), for a kernel that other formats know as `op`.
    pub fn one_as(self, op: impl FnOnce() -> ArrayOp) -> Result<Tensor> {
        if self.is_being_exported() {
            return Ok(arrays::kernel(self, Work::Array(op()))?.swap_remove(0));
        }
        self.one()
    }

    /// Whether this named op is taken, unless that is for the backend to say of it as it is.
    pub(super) fn is_accepted_indirectly(&self) -> Option<bool> {
        if let Some(level) = VmapLevel::among(self.inputs) {
            return Some(self.for_all(level, |kernel| kernel.is_accepted()).unwrap_or(false));
        }
        // A trace takes every one, since it is for any backend. Those that are declined give way
        // to their definitions when it is lowered.
        let is_traced = self.inputs.iter().any(|input| !input.has_values());
        (is_traced && !arrays::is_active()).then_some(true)
    }

    pub(super) fn run_indirectly(self) -> Result<Tensors> {
        if self.is_being_exported() {
            let work = Work::Kernel(self.op.clone());
            arrays::kernel(self, work)
        } else if let Some(level) = VmapLevel::among(self.inputs) {
            self.run_batched(level)
        } else if self.inputs.iter().any(|input| input.is_quantized()) {
            self.run_decoded()
        } else {
            let inputs = self.inputs.iter().copied().zip(self.views);
            trace::record(Work::Kernel(self.op), inputs, self.outputs, self.device)
        }
    }

    /// Runs it on the values that its quantised inputs stand for.
    fn run_decoded(self) -> Result<Tensors> {
        let Self { op, device, inputs, mut views, outputs } = self;
        let mut decoded = Tensors::new();
        for (input, view) in inputs.iter().zip(&mut views) {
            decoded.push(input.decoded_for(view)?);
        }
        let inputs: SmallVec<[&Tensor; 4]> = decoded.iter().collect();
        Kernel { op, device, inputs: &inputs, views, outputs }.run()
    }
}
