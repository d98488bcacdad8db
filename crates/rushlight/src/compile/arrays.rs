//! A function as a graph of whole arrays, for writing it in a format without strides. Not a stable
//! interface.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;

use rushlight_graph::{Graph, ValueId, ValueSource};
use rushlight_kernel::Spec;

use super::{Flat, Function};
use crate::context::op;
use crate::error::ensure;
use crate::tensor::Data;
use crate::tensor::shape::check_size;
pub use crate::trace::arrays::Sizes;
use crate::trace::{self, Origin, Trace, arrays};
use crate::{Device, Result, Tensor, Variable, no_grad};

/// A traced function. Its graph's first inputs are its arguments, and the rest are variables.
pub struct Arrays {
    /// As it was traced, with no pass run.
    pub graph: Graph,
    origins: Vec<Origin>,
}

impl Arrays {
    /// Traces `function`, without gradients, on arguments that are like `examples` but for their
    /// `shapes`. It must be in evaluation mode, and write no variable.
    pub fn trace<Signature, F: Function<Signature>>(
        function: &F,
        examples: &Flat,
        shapes: &[Vec<usize>],
        sizes: Sizes,
    ) -> Result<Self> {
        examples.tensors.iter().try_for_each(Tensor::check)?;
        shapes.iter().try_for_each(|shape| check_size(shape))?;
        let (mut trace, results) = Trace::of_arrays(sizes).capture(|| {
            let stand_in = |(example, shape): (&Tensor, &Vec<usize>)| {
                trace::argument(Spec::contiguous(example.dtype(), shape), example.device())
            };
            let stand_ins = examples.tensors.iter().zip(shapes).map(stand_in).collect();
            let results = Flat::of(&no_grad(|| function.invoke(examples.with_tensors(stand_ins)))?);
            results.tensors.iter().map(|result| arrays::operand(result, result.shape())).collect()
        })?;
        ensure!(
            !trace.training,
            Compile,
            "the model is in training mode; call `eval` on it first, as its predictions need"
        );
        let inputs = &trace.graph.inputs;
        ensure!(
            trace.variables.values().all(|used| used.current.value == inputs[used.input]),
            Compile,
            "the function changes a variable or draws random numbers, as dropout and batch norm do \
             until you call `eval`, and as a KV cache does"
        );
        trace.graph.results = results;
        Ok(Self { graph: trace.graph, origins: trace.origins })
    }

    /// What `value` holds, if it is a constant. It has size 1 wherever it is seen repeated.
    pub fn constant(&self, value: ValueId) -> Option<Tensor> {
        let value = &self.graph.values[value];
        let ValueSource::Constant(buffer) = &value.source else { return None };
        Some(Tensor::of(value.spec.clone(), Device(value.device.0), Data::Buffer(buffer.clone())))
    }

    /// What `value` holds if it is a variable, and its first name among `names`.
    pub fn variable<'a>(
        &self,
        value: ValueId,
        names: &'a [(String, Variable)],
    ) -> Option<(Tensor, Option<&'a String>)> {
        let ValueSource::Input(input) = self.graph.values[value].source else { return None };
        let Origin::Variable(variable) = &self.origins[input] else { return None };
        let name = names.iter().find(|(_, named)| named == variable).map(|(name, _)| name);
        Some((variable.stored().storage().clone(), name))
    }
}

/// Whether two tensors are one view of one buffer.
pub fn is_same(a: &Tensor, b: &Tensor) -> bool {
    a.spec() == b.spec() && a.buffer().zip(b.buffer()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
}

/// Raises a warning at the line that called an exporter.
#[track_caller]
pub fn warn(message: fmt::Arguments) {
    op("export", || crate::warning::warn("export", message));
}

/// Whether ops are being traced as whole arrays, for export.
pub fn is_active() -> bool {
    crate::trace::arrays::is_active()
}
