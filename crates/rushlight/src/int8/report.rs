//! How far the integer model strays from the float one, layer by layer.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;

use rushlight_graph::{Graph, Node};

use super::graphs::results_of;
use crate::{DType, Result, Tensor};

/// What [`quantize`](super::quantize) did, and what that cost on the samples. It prints as a table.
///
/// Each error is the root mean square of the difference from the float model, over that of the
/// float model's values. It includes what earlier layers lost, so look for where it jumps.
#[derive(Clone, Debug)]
pub struct Report {
    layers: Vec<LayerReport>,
    output_errors: Vec<f64>,
    left_in_floats: Vec<String>,
}

/// One convolution or linear layer in a [`Report`].
#[derive(Clone, Debug)]
pub struct LayerReport {
    op: String,
    weight_shape: Vec<usize>,
    output_shape: Vec<usize>,
    error: f64,
}

impl Report {
    /// `errors` has those of the outputs, and then one for each of the `products`.
    pub(super) fn new(products: &[&Node], left_in_floats: &[&Node], mut errors: Vec<f64>) -> Self {
        let of_layers = errors.split_off(errors.len() - products.len());
        let layer = |(node, error): (&&Node, f64)| LayerReport {
            op: name(node),
            weight_shape: node.inputs[1].spec.layout.shape.to_vec(),
            output_shape: node.outputs[0].spec.layout.shape.to_vec(),
            error,
        };
        let mut left: Vec<String> = left_in_floats.iter().map(|node| name(node)).collect();
        left.sort();
        left.dedup();
        let layers = products.iter().zip(of_layers).map(layer).collect();
        Self { layers, output_errors: errors, left_in_floats: left }
    }

    /// The layers that multiply integers, in the order that they run.
    pub fn layers(&self) -> &[LayerReport] {
        &self.layers
    }

    /// The error of each output.
    pub fn output_errors(&self) -> &[f64] {
        &self.output_errors
    }

    /// The names of the ops that still compute in floats, such as `softmax`.
    pub fn left_in_floats(&self) -> &[String] {
        &self.left_in_floats
    }
}

impl LayerReport {
    /// The op's name, such as `conv2d`.
    pub fn op(&self) -> &str {
        &self.op
    }

    /// The shape of its weight; for a linear layer, `[inputs, outputs]`.
    pub fn weight_shape(&self) -> &[usize] {
        &self.weight_shape
    }

    /// The shape of its result.
    pub fn output_shape(&self) -> &[usize] {
        &self.output_shape
    }

    /// The error of its result, before any norm or activation.
    pub fn error(&self) -> f64 {
        self.error
    }
}

fn name(node: &Node) -> String {
    node.site.map_or(node.name(), |site| site.op).to_string()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = |error: f64| format!("{:.2}%", 100.0 * error);
        let mut row = |layer: &str, weight: &str, output: &str, error: &str| {
            writeln!(f, "{layer:<14}{weight:<20}{output:<20}{error:>8}")
        };
        row("layer", "weight", "output", "error")?;
        for (number, layer) in self.layers.iter().enumerate() {
            let [weight, output] =
                [&layer.weight_shape, &layer.output_shape].map(|shape| format!("{shape:?}"));
            row(&format!("{number} {}", layer.op), &weight, &output, &percent(layer.error))?;
        }
        for (number, &error) in self.output_errors.iter().enumerate() {
            row(&format!("output {number}"), "", "", &percent(error))?;
        }
        if self.left_in_floats.is_empty() {
            write!(f, "All arithmetic between the input and the output is on integers.")
        } else {
            write!(f, "Left in floats: {}.", self.left_in_floats.join(", "))
        }
    }
}

/// The error of each result of `integer` against the same result of `float`, over the samples.
pub(super) fn errors(float: &Graph, integer: &Graph, samples: &[Vec<Tensor>]) -> Result<Vec<f64>> {
    let squares = |x: Tensor| x.square().sum(..)?.item::<f64>();
    let mut totals = vec![[0.0; 2]; float.results.len()];
    for sample in samples {
        let results = results_of(float, sample)?.into_iter().zip(results_of(integer, sample)?);
        for ([difference, signal], (wanted, found)) in totals.iter_mut().zip(results) {
            let wanted = wanted.cast(DType::F64)?;
            let found = found.cast(DType::F64)?;
            *difference += squares(found.try_sub(&wanted)?)?;
            *signal += squares(wanted)?;
        }
    }
    let ratio =
        |[difference, signal]: [f64; 2]| if difference == 0.0 { 0.0 } else { difference / signal };
    Ok(totals.into_iter().map(ratio).map(libm::sqrt).collect())
}
