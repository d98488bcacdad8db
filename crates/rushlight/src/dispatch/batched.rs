//! Tensors inside `vmap`. Each looks like one example, and knows where the others lie. A kernel on
//! such tensors runs once for all of them, so ops and gradient rules need know nothing of it.

use alloc::sync::Arc;
use alloc::vec::Vec;

use rushlight_graph::vmap;
use rushlight_kernel::Spec;
use smallvec::SmallVec;

use super::Kernel;
use crate::context::{Ambient, ambient};
use crate::error::bail;
use crate::tensor::{Data, Tensors};
use crate::{DType, Result, Tensor};

ambient! {
    /// The calls of `vmap` that are running, the innermost last.
    pub(crate) VmapLevels: Vec<VmapLevel> = Vec::new();
}

ambient! {
    /// The level whose backward pass is running, if all that will be kept of a shared tensor's
    /// gradients is their sum. A rule may then give every example their mean.
    pub(crate) Averaged: Option<VmapLevel> = None;
}

/// One call of `vmap`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct VmapLevel {
    pub id: usize,
    /// The number of examples.
    pub size: usize,
}

/// Where all the examples of a tensor lie.
pub(crate) struct BatchedData {
    /// Each level at which the examples differ, and how far apart they lie.
    strides: SmallVec<[(VmapLevel, isize); 2]>,
    /// A buffer or a traced value.
    data: Data,
}

impl VmapLevel {
    pub fn any_is_running() -> bool {
        VmapLevels::with(|levels| !levels.is_empty())
    }

    /// Runs `f` inside this call.
    pub fn enter<T>(self, f: impl FnOnce() -> T) -> T {
        let mut levels = VmapLevels::with(|levels| levels.clone());
        levels.push(self);
        VmapLevels::scoped(levels, f)
    }

    /// One of the examples that `all` has along its first dimension. It has no gradient rule.
    pub fn example_of(self, all: &Tensor) -> Tensor {
        let mut spec = all.spec().clone();
        spec.layout.shape.remove(0);
        let (mut strides, data) = match all.data() {
            Data::Batched(batch) => (batch.strides.clone(), batch.data.clone()),
            data => (SmallVec::new(), data.clone()),
        };
        strides.push((self, spec.layout.strides.remove(0)));
        Tensor::of(spec, all.device(), Data::Batched(Arc::new(BatchedData { strides, data })))
    }

    /// The inverse of [`example_of`](Self::example_of). What the examples share is repeated.
    pub fn stack_of(self, example: &Tensor) -> Tensor {
        let (stride, data) = self.split(example.data());
        Tensor::of(self.repeated(example.spec(), stride), example.device(), data)
    }

    fn repeated(self, spec: &Spec, stride: isize) -> Spec {
        Spec { dtype: spec.dtype, layout: vmap::repeated(&spec.layout, self.size, stride) }
    }

    /// How far apart this level's examples lie in `data`, and the data without this level.
    fn split(self, data: &Data) -> (isize, Data) {
        let Data::Batched(batch) = data else { return (0, data.clone()) };
        let mut strides = batch.strides.clone();
        let Some(at) = strides.iter().position(|(level, _)| *level == self) else {
            return (0, data.clone());
        };
        let (_, stride) = strides.remove(at);
        if strides.is_empty() {
            return (stride, batch.data.clone());
        }
        (stride, Data::Batched(Arc::new(BatchedData { strides, data: batch.data.clone() })))
    }

    /// A level at which some of `tensors` differ.
    pub fn among(tensors: &[&Tensor]) -> Option<Self> {
        tensors.iter().find_map(|tensor| match tensor.data() {
            Data::Batched(batch) => Some(batch.strides[0].0),
            _ => None,
        })
    }
}

impl Tensor {
    /// Whether it is one example of a `vmap`.
    pub(crate) fn is_batched(&self) -> bool {
        matches!(self.data(), Data::Batched(_))
    }

    /// This tensor with a leading dimension for each `vmap` whose examples differ in it.
    pub(crate) fn for_all_examples(&self) -> Self {
        match VmapLevel::among(&[self]) {
            Some(level) => level.stack_of(self).for_all_examples(),
            None => self.clone(),
        }
    }
}

impl Kernel<'_> {
    /// Gives `f` the kernel that does this for every example of `level`, if there is one.
    pub(super) fn for_all<T>(&self, level: VmapLevel, f: impl FnOnce(Kernel) -> T) -> Option<T> {
        let mut inputs = Tensors::new();
        let mut views = Vec::new();
        for (input, view) in self.inputs.iter().zip(&self.views) {
            let stack = level.stack_of(input);
            views.push(level.repeated(view, stack.layout().strides[0]));
            inputs.push(stack);
        }
        let batched = vmap::batch(&self.op, level.size, views, &self.outputs)?;
        let inputs: SmallVec<[&Tensor; 4]> = inputs.iter().collect();
        Some(f(Kernel {
            op: batched.op,
            device: self.device,
            inputs: &inputs,
            views: batched.inputs.into(),
            outputs: batched.outputs.into(),
        }))
    }

    pub(super) fn run_batched(self, level: VmapLevel) -> Result<Tensors> {
        let Some(results) = self.for_all(level, |kernel| kernel.run()) else {
            bail!(Unsupported, "`vmap` cannot batch this {}", self.op.name());
        };
        let example = |(result, spec): (&Tensor, &Spec)| {
            let stack = level.repeated(spec, vmap::output_stride(spec));
            level.example_of(&result.viewed(stack.layout))
        };
        Ok(results?.iter().zip(&self.outputs).map(example).collect())
    }
}

/// The gradient of a weight, given as a `sum` that has a term for each row of two operands.
///
/// If the weight `is_shared` by the examples of a `vmap` that is [`Averaged`], their rows are
/// joined for one sum, which spares a gradient for each example. That takes matrices, and a dtype
/// with the range for a mean, which f16 lacks.
pub(crate) fn sum_over_rows(
    is_shared: bool,
    [a, b]: [&Tensor; 2],
    sum: impl FnOnce(&Tensor, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let can_join = is_shared && a.rank() == 2 && a.dtype() != DType::F16;
    match Averaged::with(|level| *level) {
        Some(level) if can_join && level.size > 0 => {
            let all_rows = |x: &Tensor| level.stack_of(x).flatten(0, 1);
            sum(&all_rows(a)?, &all_rows(b)?)?.try_div(level.size)
        }
        _ => sum(a, b),
    }
}
