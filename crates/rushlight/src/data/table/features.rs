//! From a row's inputs to what a network learns from. It is all tensor ops, so it compiles and
//! exports with the network.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::context::op;
use crate::error::ensure;
use crate::nn::{Hooks, Layer, Module};
use crate::{Expr, Result, Tensor, Variable};

/// A line bends to a logarithm this many deviations out, so that no one value swamps the rest.
const BEND: f64 = 6.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Curve {
    Line,
    Asinh,
    /// From 0 to 1, and flat on either side.
    Ramp,
    Sine,
    /// 1 if the input is missing.
    Missing,
}

impl Curve {
    fn at(self, x: Expr<'_>) -> Expr<'_> {
        match self {
            Self::Line => {
                x.maximum(-BEND).minimum(BEND) + x.sign() * (x.abs() - BEND).relu().log1p()
            }
            Self::Asinh => x.sign() * (x.abs() + (x * x + 1.0).sqrt()).log(),
            Self::Ramp => x.maximum(0.0).minimum(1.0),
            Self::Sine => x.sin(),
            Self::Missing => x.isnan().cast(x.dtype()),
        }
    }
}

/// A curve of one input, with a slope and an intercept before it and after it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Feature {
    pub input: usize,
    pub curve: Curve,
    before: [f32; 2],
    after: [f32; 2],
}

impl Feature {
    pub fn new(input: usize, curve: Curve) -> Self {
        Self { input, curve, before: [1.0, 0.0], after: [1.0, 0.0] }
    }

    pub fn before(self, slope: f64, intercept: f64) -> Self {
        Self { before: [slope as f32, intercept as f32], ..self }
    }

    pub fn after(self, slope: f64, intercept: f64) -> Self {
        Self { after: [slope as f32, intercept as f32], ..self }
    }
}

/// The first layer of a network on a table: from [inputs](super::Preparation::inputs) to
/// `[batch, width]` features with a mean near 0. It has no parameters.
///
/// A number gives its standardised value, its logarithm if it has a long tail, and a ramp across
/// each of a few quantile bins. A date also gives its place in the year, the week and the day. A
/// missing value gives each of these its mean, and sets a flag if training had any.
#[derive(Clone, Debug, Module)]
pub struct Features {
    groups: Vec<Group>,
    inputs: usize,
    width: usize,
    hooks: Hooks,
}

/// The features that have one curve.
#[derive(Clone, Debug, Module)]
struct Group {
    #[module(skip)]
    curve: Curve,
    inputs: Variable,
    /// `[4, features]`: the slopes and intercepts.
    coefficients: Variable,
}

impl Features {
    pub(super) fn new(features: &[Feature], inputs: usize) -> Result<Self> {
        let groups = features.chunk_by(|a, b| a.curve == b.curve).map(Group::new);
        Ok(Self {
            groups: groups.collect::<Result<_>>()?,
            inputs,
            width: features.len(),
            hooks: Hooks::default(),
        })
    }

    /// How many features a row has.
    pub fn width(&self) -> usize {
        self.width
    }
}

impl Layer for Features {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        op("Features", || {
            input.expect_float()?;
            let shape = input.shape();
            let inputs = self.inputs;
            ensure!(
                shape.last() == Some(&inputs),
                Shape,
                "expected rows of {inputs}, not {shape:?}"
            );
            let parts = self.groups.iter().map(|group| group.forward(input));
            self.hooks.apply(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, -1)?)
        })
    }
}

impl Group {
    fn new(features: &[Feature]) -> Result<Self> {
        let inputs = Vec::from_iter(features.iter().map(|feature| feature.input as i64));
        let rows = (0..4).flat_map(|row| {
            features.iter().map(move |feature| [feature.before, feature.after].as_flattened()[row])
        });
        let coefficients = Tensor::from_slice(&Vec::from_iter(rows), [4, features.len()])?;
        Ok(Self {
            curve: features[0].curve,
            inputs: Variable::buffer(Tensor::from_slice(&inputs, inputs.len())?)?,
            coefficients: Variable::buffer(coefficients)?,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let picked = input.index_select(-1, &self.inputs.get())?;
        let row = |row: usize| self.coefficients.get().select(0, row);
        let operands = [&picked, &row(0)?, &row(1)?, &row(2)?, &row(3)?];
        let [features] = Tensor::zip_map(operands, |[x, slope, intercept, gain, bias]| {
            let value = self.curve.at(x * slope + intercept) * gain + bias;
            [if self.curve == Curve::Missing { value } else { x.isnan().select(0.0, value) }]
        })?;
        Ok(features)
    }
}
