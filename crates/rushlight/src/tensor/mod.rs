//! The tensor: an immutable view of a buffer, and perhaps an edge into the graph of gradients.
//!
//! The first tensors of a program are uploaded from the host. One that is `filled` with a number,
//! such as zeros, is a single stored element with strides of 0. Ops make all the rest.

mod blocks;
mod create;
mod dims;
mod display;
mod element;
#[cfg(feature = "ndarray")]
mod ndarray;
mod read;
pub(crate) mod shape;
mod target;

use alloc::sync::Arc;
use core::sync::atomic::{Ordering, fence};

pub use blocks::Quantized;
pub(crate) use create::representable;
pub use dims::{Dims, IntoShape, Keep, Size};
pub use element::{Element, IntoElement, Literal};
use rushlight_kernel::{Buffer, Layout, Spec};
use smallvec::SmallVec;
pub use target::Target;

use crate::autograd::Edge;
use crate::dispatch::BatchedData;
use crate::trace::Traced;
use crate::{DType, Device, Error, Result};

pub(crate) type Tensors = SmallVec<[Tensor; 3]>;

/// An array of numbers on some device, with PyTorch's broadcasting and type promotion.
///
/// A tensor never changes, so cloning it and taking views copy nothing, and it may be shared
/// between threads. What does change lives in a [`Variable`](crate::Variable).
///
/// ```
/// # use rushlight::prelude::*;
/// let x = tensor![[1.0, 2.0], [3.0, 4.0]];
/// let y = (x.matmul(&x)? + 1.0).sum(-1)?;
/// assert_eq!(y.to_vec::<f32>()?, [19.0, 39.0]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "ops return a new tensor, and leave their input as it was"]
pub struct Tensor(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    spec: Spec,
    /// A `&'static dyn Backend`, by the name that users know.
    device: Device,
    data: Data,
    /// Where its gradient goes, if it has one.
    edge: Option<Edge>,
}

/// What a tensor's layout is a view of. Ops treat these alike, and dispatch tells them apart.
#[derive(Clone)]
pub(crate) enum Data {
    /// The usual case.
    Buffer(Arc<Buffer>),
    /// Packed blocks of small integers, which stand for their decoded values in row-major order.
    Quantized(Quantized),
    /// A stand-in with no elements, while `compile` *traces* a function to record its kernels.
    Traced(Arc<Traced>),
    /// One example of a `vmap`, which runs a function of one example on a whole batch at once.
    Batched(Arc<BatchedData>),
    /// An op that returns no `Result` failed. The next one that does will report it.
    Failed(Error),
}

impl Tensor {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.0.spec.layout.shape
    }

    /// The number of dimensions.
    #[doc(alias = "dim", alias = "ndim")]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.layout().numel()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.spec.dtype
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Whether gradients can flow back from this tensor.
    pub fn requires_grad(&self) -> bool {
        self.0.edge.is_some()
    }

    /// The same values, with no gradient flowing back through them.
    pub fn detach(&self) -> Self {
        self.clone().with_edge(None)
    }

    /// A tensor with no gradient.
    pub(crate) fn of(spec: Spec, device: Device, data: Data) -> Self {
        Self(Arc::new(Inner { spec, device, data, edge: None }))
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.spec.layout
    }

    pub(crate) fn data(&self) -> &Data {
        &self.0.data
    }

    pub(crate) fn buffer(&self) -> Option<&Arc<Buffer>> {
        match self.data() {
            Data::Buffer(buffer) => Some(buffer),
            _ => None,
        }
    }

    pub(crate) fn edge(&self) -> Option<&Edge> {
        self.0.edge.as_ref()
    }

    pub(crate) fn set_edge(&mut self, edge: Option<Edge>) {
        if edge.is_some() || self.requires_grad() {
            Arc::make_mut(&mut self.0).edge = edge;
        }
    }

    pub(crate) fn with_edge(mut self, edge: Option<Edge>) -> Self {
        self.set_edge(edge);
        self
    }

    /// Another view of the same buffer, with no gradient rule yet.
    pub(crate) fn viewed(&self, layout: Layout) -> Self {
        self.seen_by(Spec { dtype: self.dtype(), layout })
    }

    /// As [`viewed`](Self::viewed), given the spec by which a kernel sees it.
    pub(crate) fn seen_by(&self, spec: Spec) -> Self {
        Self::of(spec, self.device(), self.data().clone())
    }

    /// Whether the elements fill the start of their buffer in row-major order.
    pub(crate) fn is_packed(&self) -> bool {
        self.layout().offset == 0 && self.layout().is_contiguous()
    }

    /// Whether overwriting the buffer would go unseen by any other tensor.
    pub(crate) fn is_reusable(&self) -> bool {
        let is_unique = Arc::strong_count(&self.0) == 1
            && self.buffer().is_some_and(|buffer| Arc::strong_count(buffer) == 1);
        // Pairs with the release by which the last other owner let go, as `Arc::get_mut` does.
        fence(Ordering::Acquire);
        is_unique && self.is_packed()
    }

    /// Reports the error that rides on this tensor, if an op that returns no `Result` failed.
    pub fn check(&self) -> Result<()> {
        match self.data() {
            Data::Failed(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// `result`, or else a tensor like this one that carries the error.
    pub(crate) fn or_failed(&self, result: Result<Self>) -> Self {
        result.unwrap_or_else(|error| {
            Self::of(self.spec().clone(), self.device(), Data::Failed(error))
        })
    }
}

impl AsRef<Tensor> for Tensor {
    fn as_ref(&self) -> &Tensor {
        self
    }
}
