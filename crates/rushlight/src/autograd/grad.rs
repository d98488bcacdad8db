//! Gradients with respect to chosen tensors, and gradients that have gradients.

use alloc::vec::Vec;

use super::{Root, Source, Walk};
use crate::context::op;
use crate::error::ensure;
use crate::options::setters;
use crate::{Result, Tensor};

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
        let given = gradients.len();
        let needed = outputs.len();
        ensure!(given == 0 || given == needed, Argument, "{given} gradients for {needed} outputs");
        let mut roots = Vec::<Root>::new();
        for (number, &output) in outputs.iter().enumerate() {
            if output.requires_grad() || !allow_unused {
                roots.push((output, gradients.get(number)));
            }
        }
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
