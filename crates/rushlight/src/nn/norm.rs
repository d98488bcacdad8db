//! The norms that keep no statistics: layer, RMS and group norm.

use alloc::vec::Vec;

use super::{Hooks, Layer, Module, NormOptions};
use crate::context::op;
use crate::error::ensure;
use crate::tensor::shape::sizes;
use crate::{IntoShape, Result, Tensor, Variable};

/// The layer for [`Tensor::layer_norm`].
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct LayerNorm {
    /// In the normalised shape; ones at first.
    pub weight: Option<Variable>,
    /// In the normalised shape; zeros at first.
    pub bias: Option<Variable>,
    #[module(skip)]
    shape: Vec<usize>,
    eps: f64,
    hooks: Hooks,
}

impl LayerNorm {
    /// A layer that normalises last dimensions of this shape, with a weight and a bias.
    #[track_caller]
    pub fn new(normalized_shape: impl IntoShape) -> Result<Self> {
        Self::with(normalized_shape, NormOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(normalized_shape: impl IntoShape, options: NormOptions) -> Result<Self> {
        op("LayerNorm", || {
            expect_no_statistics(&options)?;
            let shape = sizes(&normalized_shape.signed_sizes())?.to_vec();
            let [weight, bias] = affine(&shape, &options, true)?;
            Ok(Self { weight, bias, shape, eps: options.eps_or_default(), hooks: Hooks::default() })
        })
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = input.layer_norm(
            &self.shape,
            get(&self.weight).as_ref(),
            get(&self.bias).as_ref(),
            self.eps,
        )?;
        self.hooks.apply(output)
    }
}

/// The layer for [`Tensor::rms_norm`].
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RMSNorm {
    /// In the normalised shape; ones at first.
    pub weight: Option<Variable>,
    #[module(skip)]
    shape: Vec<usize>,
    eps: Option<f64>,
    hooks: Hooks,
}

impl RMSNorm {
    /// A layer that normalises last dimensions of this shape, with a weight.
    #[track_caller]
    pub fn new(normalized_shape: impl IntoShape) -> Result<Self> {
        Self::with(normalized_shape, NormOptions::default())
    }

    /// As [`new`](Self::new), with options. There is never a bias.
    #[track_caller]
    pub fn with(normalized_shape: impl IntoShape, options: NormOptions) -> Result<Self> {
        op("RMSNorm", || {
            expect_no_statistics(&options)?;
            let shape = sizes(&normalized_shape.signed_sizes())?.to_vec();
            let [weight, _] = affine(&shape, &options.bias(false), true)?;
            Ok(Self { weight, shape, eps: options.eps, hooks: Hooks::default() })
        })
    }
}

impl Layer for RMSNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = input.rms_norm(&self.shape, get(&self.weight).as_ref(), self.eps)?;
        self.hooks.apply(output)
    }
}

/// The layer for [`Tensor::group_norm`].
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct GroupNorm {
    /// `[channels]`; ones at first.
    pub weight: Option<Variable>,
    /// `[channels]`; zeros at first.
    pub bias: Option<Variable>,
    groups: usize,
    eps: f64,
    hooks: Hooks,
}

impl GroupNorm {
    /// A layer that splits `channels` into `groups`, with a weight and a bias.
    #[track_caller]
    pub fn new(groups: usize, channels: usize) -> Result<Self> {
        Self::with(groups, channels, NormOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(groups: usize, channels: usize, options: NormOptions) -> Result<Self> {
        op("GroupNorm", || {
            expect_no_statistics(&options)?;
            let splits = groups > 0 && channels.is_multiple_of(groups);
            ensure!(splits, Argument, "{channels} channels do not split into {groups} groups");
            let [weight, bias] = affine(&[channels], &options, true)?;
            Ok(Self {
                weight,
                bias,
                groups,
                eps: options.eps_or_default(),
                hooks: Hooks::default(),
            })
        })
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = input.group_norm(
            self.groups,
            get(&self.weight).as_ref(),
            get(&self.bias).as_ref(),
            self.eps,
        )?;
        self.hooks.apply(output)
    }
}

fn expect_no_statistics(options: &NormOptions) -> Result<()> {
    let tracks = options.track_running_stats == Some(true);
    ensure!(!tracks, Argument, "only batch and instance norm can keep running statistics");
    Ok(())
}

/// A new weight and bias, as far as `options`, or else the layer's `default`, call for them.
pub(super) fn affine(
    shape: &[usize],
    options: &NormOptions,
    default: bool,
) -> Result<[Option<Variable>; 2]> {
    let learns = options.affine.unwrap_or(default);
    let parameter = |value: f64| Variable::parameter(Tensor::full(shape, value)?);
    let weight = learns.then(|| parameter(1.0)).transpose()?;
    Ok([weight, (learns && options.bias).then(|| parameter(0.0)).transpose()?])
}

pub(super) fn get(variable: &Option<Variable>) -> Option<Tensor> {
    variable.as_ref().map(Variable::get)
}
