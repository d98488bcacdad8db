//! Giving each feature a mean of 0 and a deviation of 1.

use crate::context::op;
use crate::error::ensure;
use crate::nn::{Hooks, Layer, Module};
use crate::{IntoShape, Result, Tensor, Variable};

/// `(x - mean) / std`, fitted on the training rows. Make it the first layer, and it is saved with
/// the model.
#[derive(Clone, Debug, Module)]
#[doc(alias = "Standardise", alias = "StandardScaler")]
#[non_exhaustive]
pub struct Standardize {
    /// Of the shape of one row.
    pub mean: Variable,
    /// The population's deviation, or 1 for a feature that never varied.
    pub std: Variable,
    hooks: Hooks,
}

impl Standardize {
    /// The identity for rows of `shape`, until it is loaded.
    #[track_caller]
    pub fn new(shape: impl IntoShape) -> Result<Self> {
        op("Standardize::new", || {
            let mean = Tensor::zeros(shape)?;
            let std = mean.ones_like();
            Self::of(mean, std)
        })
    }

    /// Measures each feature over the first dimension of `rows`.
    #[track_caller]
    pub fn fit(rows: &Tensor) -> Result<Self> {
        op("Standardize::fit", || {
            rows.expect_float()?;
            let shape = rows.shape();
            ensure!(shape.first().is_some_and(|&n| n > 0), Shape, "{shape:?} has no rows");
            // Measured from the first row, a constant feature is exactly zero.
            let first = rows.detach().select(0, 0)?;
            let shifted = rows.detach().try_sub(&first)?;
            let std = shifted.std_with(0, 0.0)?.map(|std| std.gt(0.0).select(std, 1.0));
            let mean = shifted.mean(0)?.try_add(&first)?;
            Self::of(mean, std)
        })
    }

    fn of(mean: Tensor, std: Tensor) -> Result<Self> {
        Ok(Self {
            mean: Variable::buffer(mean)?,
            std: Variable::buffer(std)?,
            hooks: Hooks::default(),
        })
    }

    /// Takes standardised values back to their own units.
    #[track_caller]
    pub fn inverse(&self, input: &Tensor) -> Result<Tensor> {
        op("Standardize::inverse", || input.try_mul(self.std.get())?.try_add(self.mean.get()))
    }
}

impl Layer for Standardize {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = op("Standardize", || input.try_sub(self.mean.get())?.try_div(self.std.get()))?;
        self.hooks.apply(output)
    }
}
