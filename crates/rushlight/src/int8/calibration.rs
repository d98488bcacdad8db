//! Runs the float model on the samples, to learn what its values are like.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_graph::{Graph, ValueId, ValueSource, View};

use super::graphs::results_of;
use crate::{DType, Result, Tensor};

/// Facts for each value of a graph.
pub(super) struct Calibration {
    /// The least and the greatest that a float value was, if it was always finite.
    pub ranges: Vec<Option<[f64; 2]>>,
    /// The mean over the samples of what a product multiplies, laid out as that value is.
    pub means: Vec<Option<Tensor>>,
}

impl Calibration {
    pub fn new(graph: &Graph, samples: &[Vec<Tensor>]) -> Result<Self> {
        let computed = graph.nodes.iter().flat_map(|node| &node.outputs).map(|view| view.value);
        let is_float = |value: &ValueId| {
            let spec = &graph.values[*value].spec;
            spec.dtype.is_floating_point() && spec.layout.numel() > 0
        };
        let watched = graph.inputs.iter().copied().chain(computed).filter(is_float);
        let watched: Vec<View> = watched.map(|value| graph.whole(value)).collect();
        let probe = Graph { results: watched.clone(), ..graph.clone() };

        let mut is_multiplied = vec![false; graph.values.len()];
        for node in &graph.nodes {
            if node.op().is_some_and(|op| op.epilogue().is_some()) {
                let value = node.inputs[0].value;
                is_multiplied[value] =
                    !matches!(graph.values[value].source, ValueSource::Constant(_));
            }
        }

        let mut ranges = vec![None; graph.values.len()];
        let mut means: Vec<Option<Tensor>> = vec![None; graph.values.len()];
        for view in &watched {
            ranges[view.value] = Some([0.0f64; 2]);
        }
        for sample in samples {
            for (view, seen) in watched.iter().zip(results_of(&probe, sample)?) {
                let end = |end: Result<Tensor>| end?.cast(DType::F64)?.item::<f64>();
                let low = end(seen.min())?;
                let high = end(seen.max())?;
                ranges[view.value] = match ranges[view.value] {
                    Some([least, greatest]) if low.is_finite() && high.is_finite() => {
                        Some([low.min(least), high.max(greatest)])
                    }
                    _ => None,
                };
                if is_multiplied[view.value] {
                    let share = seen.cast(DType::F32)? / samples.len();
                    let mean = &mut means[view.value];
                    *mean =
                        Some(mean.as_ref().map_or(Ok(share.clone()), |mean| mean.try_add(&share))?);
                }
            }
        }
        Ok(Self { ranges, means })
    }
}
