//! Layers that only change the shape or size of their input.

use alloc::vec::Vec;

use super::{Hooks, InterpolateOptions, Layer, Module};
use crate::tensor::shape::Signed;
use crate::{IntoShape, Result, Tensor};

/// The layer for [`Tensor::flatten`].
#[derive(Clone, Debug, Module)]
pub struct Flatten {
    start: isize,
    end: isize,
    hooks: Hooks,
}

impl Flatten {
    /// A layer that merges all dimensions but the batch.
    pub fn new() -> Self {
        Self::with(1, -1)
    }

    /// A layer that merges dimensions `start` to `end`, both included.
    pub fn with(start: isize, end: isize) -> Self {
        Self { start, end, hooks: Hooks::default() }
    }
}

impl Default for Flatten {
    fn default() -> Self {
        Self::new()
    }
}

impl Layer for Flatten {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.hooks.apply(input.flatten(self.start, self.end)?)
    }
}

/// The layer for [`Tensor::interpolate`] and [`Tensor::interpolate_by`].
#[derive(Clone, Debug, Module)]
pub struct Upsample {
    #[module(skip)]
    size: Option<Signed>,
    scale_factor: Vec<f64>,
    #[module(skip)]
    options: InterpolateOptions,
    hooks: Hooks,
}

impl Upsample {
    /// A layer that grows each spatial dimension by one factor, by repeating elements.
    pub fn new(scale_factor: f64) -> Self {
        Self::with(&[scale_factor], InterpolateOptions::default())
    }

    /// A layer that resizes by one factor, or one for each spatial dimension.
    pub fn with(scale_factor: &[f64], options: InterpolateOptions) -> Self {
        Self { size: None, scale_factor: scale_factor.into(), options, hooks: Hooks::default() }
    }

    /// A layer that resizes to `size`.
    pub fn with_size(size: impl IntoShape, options: InterpolateOptions) -> Self {
        Self {
            size: Some(size.signed_sizes()),
            scale_factor: Vec::new(),
            options,
            hooks: Hooks::default(),
        }
    }
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.hooks.apply(match &self.size {
            Some(size) => input.interpolate(&size[..], self.options)?,
            None => input.interpolate_by(&self.scale_factor, self.options)?,
        })
    }
}

/// The layer for [`Tensor::pixel_shuffle`].
#[derive(Clone, Debug, Module)]
pub struct PixelShuffle {
    factor: usize,
    hooks: Hooks,
}

impl PixelShuffle {
    /// A layer that grows height and width by `factor`.
    pub fn new(factor: usize) -> Self {
        Self { factor, hooks: Hooks::default() }
    }
}

impl Layer for PixelShuffle {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.hooks.apply(input.pixel_shuffle(self.factor)?)
    }
}
