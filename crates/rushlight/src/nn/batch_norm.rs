//! The norms that can keep running statistics: batch and instance norm.

use super::norm::{affine, get};
use super::pool::aliases;
use super::{Hooks, Layer, Mode, Module, NormOptions};
use crate::context::op;
use crate::error::ensure;
use crate::ops::RunningNorm;
use crate::{Result, Tensor, Variable};

macro_rules! norms {
    ($($(#[$doc:meta])* $layer:ident $across_batch:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        #[non_exhaustive]
        pub struct $layer<const N: usize> {
            /// `[channels]`; ones at first.
            pub weight: Option<Variable>,
            /// `[channels]`; zeros at first.
            pub bias: Option<Variable>,
            /// `[channels]`: the mean that evaluation uses.
            pub running_mean: Option<Variable>,
            /// `[channels]`: the variance that evaluation uses.
            pub running_var: Option<Variable>,
            /// A single i64. As in PyTorch, only batch norm counts.
            pub num_batches_tracked: Option<Variable>,
            mode: Mode,
            #[module(skip)]
            options: NormOptions,
            hooks: Hooks,
        }

        impl<const N: usize> $layer<N> {
            /// A layer for this many channels, with PyTorch's defaults.
            #[track_caller]
            pub fn new(channels: usize) -> Result<Self> {
                Self::with(channels, NormOptions::default())
            }

            /// As [`new`](Self::new), with options.
            #[track_caller]
            pub fn with(channels: usize, options: NormOptions) -> Result<Self> {
                op(Self::NAME, || {
                    let [weight, bias] = affine(&[channels], &options, $across_batch)?;
                    let tracks = options.track_running_stats.unwrap_or($across_batch);
                    ensure!(
                        !tracks || options.training != Some(false),
                        Argument,
                        "a layer goes by its mode: in place of `training(false)`, call `eval` on it"
                    );
                    let buffer = |value| tracks.then(|| Variable::buffer(value)).transpose();
                    Ok(Self {
                        weight,
                        bias,
                        running_mean: buffer(Tensor::zeros(channels)?)?,
                        running_var: buffer(Tensor::ones(channels)?)?,
                        num_batches_tracked: buffer(Tensor::full((), 0)?)?,
                        mode: Mode::default(),
                        options,
                        hooks: Hooks::default(),
                    })
                })
            }

            fn normalize(&self, input: &Tensor) -> Result<Tensor> {
                let running = self.running_mean.as_ref().zip(self.running_var.as_ref());
                let training = running.is_none() || self.mode.is_training();
                let batches = if $across_batch { self.num_batches_tracked.as_ref() } else { None };
                let options = self.options.training(training);
                let norm = RunningNorm { across_batch: $across_batch, running, batches, options };
                norm.run(input, get(&self.weight).as_ref(), get(&self.bias).as_ref())
            }
        }
    )*};
}

norms! {
    /// The layer for [`Tensor::batch_norm`]. Use it by a name such as [`BatchNorm2d`]. In one
    /// dimension it also takes `[batch, channels]`.
    BatchNorm true;
    /// The layer for [`Tensor::instance_norm`]. Use it by a name such as [`InstanceNorm2d`]. The
    /// batch dimension may be absent.
    InstanceNorm false;
}

aliases!(BatchNorm: BatchNorm1d 1, BatchNorm2d 2, BatchNorm3d 3);
aliases!(InstanceNorm: InstanceNorm1d 1, InstanceNorm2d 2, InstanceNorm3d 3);

impl<const N: usize> Layer for BatchNorm<N> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = op(Self::NAME, || {
            let fits = input.rank() == N + 2 || (N, input.rank()) == (1, 2);
            let shape = input.shape();
            ensure!(fits, Shape, "expected a batch, channels and {N} more size(s), not {shape:?}");
            self.normalize(input)
        })?;
        self.hooks.apply(output)
    }
}

impl<const N: usize> Layer for InstanceNorm<N> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let output = op(Self::NAME, || input.batched(N, |input| self.normalize(input)))?;
        self.hooks.apply(output)
    }
}
