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
mod gradcheck;
mod gradients;
mod node;
mod outline;
mod rows;
mod subgraph;
mod sum;

use alloc::vec::Vec;

pub use checkpoint::checkpoint;
pub(crate) use custom::Transposing;
pub use custom::custom;
pub(crate) use engine::{Walk, freed, through};
pub use gradcheck::gradcheck;
pub use gradients::{Gradients, Source};
pub(crate) use node::{BackwardStep, Edge, Edges, GradientParts, Moment, Node, Role};
pub(crate) use node::{nodes_behind, parts, record, record_edges, record_subgraph, wanted};
pub(crate) use outline::Outline;
pub(crate) use rows::Rows;
pub(crate) use subgraph::Subgraph;
pub(crate) use sum::GradientPart;

use crate::context::{self, op};
use crate::error::ensure;
use crate::options::setters;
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
    /// What the graph saved is freed along the way; [`grad`] can keep it.
    #[track_caller]
    pub fn backward(&self) -> Result<Gradients> {
        op("backward", || Walk::default().run_keeping_rows(&[(self, None)]))
    }

    /// As [`backward`](Self::backward) for a tensor of any shape, given its own gradient.
    #[track_caller]
    pub fn backward_with(&self, gradient: &Tensor) -> Result<Gradients> {
        op("backward", || Walk::default().run_keeping_rows(&[(self, Some(gradient))]))
    }
}

/// The options of [`grad`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GradOptions {
    gradients: Vec<Tensor>,
    retain_graph: bool,
    create_graph: bool,
    allow_unused: bool,
}

setters! { GradOptions:
    /// Keeps what the graph saved, so that it can be walked again.
    retain_graph: bool;
    /// Records the walk itself, so that the results have gradients. This retains the graph.
    create_graph: bool;
    /// Gives zeros, rather than an error, for an input that no output depends on.
    allow_unused: bool;
}

impl GradOptions {
    /// The gradient of each output. Without these, each output must be a single number.
    pub fn grad_outputs(self, gradients: impl IntoIterator<Item = Tensor>) -> Self {
        Self { gradients: gradients.into_iter().collect(), ..self }
    }
}

/// The gradient of the sum of `outputs` with respect to each of `inputs`, as
/// `torch.autograd.grad`. An input is a variable or any tensor on the way to the outputs.
///
/// ```
/// # use rushlight::prelude::*;
/// use rushlight::autograd::{GradOptions, grad};
/// let x = Tensor::new(3.0).with_grad()?;
/// let slope = grad(&[&x.pow(3)?], &[&x], GradOptions::default().create_graph(true))?;
/// assert_eq!(slope[0].backward()?.of(&x)?.item::<f32>()?, 18.0);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[track_caller]
pub fn grad(
    outputs: &[&Tensor],
    inputs: &[&dyn Source],
    options: GradOptions,
) -> Result<Vec<Tensor>> {
    op("grad", || {
        let GradOptions { gradients, retain_graph, create_graph, allow_unused } = options;
        let (given, needed) = (gradients.len(), outputs.len());
        ensure!(given == 0 || given == needed, Argument, "{given} gradients for {needed} outputs");
        let roots = outputs.iter().enumerate().map(|(i, &output)| (output, gradients.get(i)));
        let roots: Vec<_> = roots.filter(|root| !allow_unused || root.0.requires_grad()).collect();
        let targets: Vec<_> = inputs.iter().filter_map(|input| input.key().0).collect();
        let walk = Walk { targets: Some(&targets), retain_graph, create_graph, ..Walk::default() };
        let found = walk.run(&roots)?;
        let result = |&input: &&dyn Source| match found.get(input) {
            None if allow_unused => Ok(input.value().zeros_like()),
            _ => found.of(input).cloned(),
        };
        inputs.iter().map(result).collect()
    })
}
