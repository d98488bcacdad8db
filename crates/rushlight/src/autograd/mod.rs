//! Reverse-mode gradients. Each op that sees a tensor requiring gradients leaves a node behind
//! it, holding a rule. Rules are written with ordinary ops, so they can be differentiated too.
//!
//! ```
//! # use rushlight::prelude::*;
//! let x = tensor![1.0, 2.0].with_grad()?;
//! let gradients = (&x * &x).sum(..)?.backward()?;
//! assert_eq!(gradients.of(&x)?.to_vec::<f32>()?, [2.0, 4.0]);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod checkpoint;
mod clip;
mod custom;
pub(crate) mod cuts;
mod engine;
mod grad;
mod gradcheck;
mod gradients;
mod moment;
mod nested;
mod node;
mod outline;
mod rows;
mod rule;
mod subgraph;
mod sum;

pub use checkpoint::checkpoint;
pub(crate) use custom::Transposing;
pub use custom::custom;
pub(crate) use engine::{Root, Walk, freed};
pub use grad::{GradOptions, grad};
pub use gradcheck::gradcheck;
pub use gradients::{Gradients, Source};
pub(crate) use moment::Moment;
pub(crate) use nested::through;
pub(crate) use node::{Edge, EdgeId, Edges, Node, Role, nodes_behind};
pub(crate) use outline::Outline;
pub(crate) use rows::Rows;
pub(crate) use rule::{BackwardStep, GradientPart, GradientParts, parts, record, wanted};
pub(crate) use subgraph::{Subgraph, record_edges, record_subgraph};

use crate::context::{self, op};
use crate::error::ensure;
use crate::{Result, Tensor};

/// Runs `f` without recording anything for gradients.
pub fn no_grad<T>(f: impl FnOnce() -> T) -> T {
    set_grad_enabled(false, f)
}

/// Runs `f` with gradients recorded or not, whatever the surrounding code chose.
pub fn set_grad_enabled<T>(enabled: bool, f: impl FnOnce() -> T) -> T {
    context::scoped(|context| &mut context.modes.grad, enabled, f)
}

/// Whether ops are being recorded for gradients.
pub fn is_grad_enabled() -> bool {
    context::modes().grad
}

impl Tensor {
    /// The same values as a new starting point for gradients, as `detach().requires_grad_()`.
    #[track_caller]
    pub fn with_grad(&self) -> Result<Self> {
        op("with_grad", || {
            let dtype = self.dtype();
            ensure!(dtype.is_floating_point(), DType, "only floats have gradients, not {dtype}");
            Ok(self.clone().with_edge(Some(Node::leaf(self, Role::Input))))
        })
    }

    /// The gradients of this single number with respect to every parameter, and every tensor
    /// marked [`with_grad`](Self::with_grad), that it depends on.
    ///
    /// What the graph saved is freed along the way; [`grad()`] can keep it.
    #[track_caller]
    pub fn backward(&self) -> Result<Gradients> {
        // This puts all that the walk announces into `Gradients`, a map from each leaf to its own.
        op("backward", || Walk::default().run_keeping_rows(&[(self, None)]))
    }

    /// As [`backward`](Self::backward) for a tensor of any shape, given its own gradient.
    #[track_caller]
    pub fn backward_with(&self, gradient: &Tensor) -> Result<Gradients> {
        op("backward", || Walk::default().run_keeping_rows(&[(self, Some(gradient))]))
    }
}
