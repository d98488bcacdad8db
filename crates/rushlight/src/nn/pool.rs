//! The pooling layers, in one to three dimensions.

use super::{Hooks, Layer, Module, PoolOptions};
use crate::context::op;
use crate::tensor::shape::Signed;
use crate::{IntoShape, Result, Tensor};

macro_rules! aliases {
    ($layer:ident: $($alias:ident $dims:literal),*) => {
        $(
            #[doc = concat!("[`", stringify!($layer), "`] over ", $dims, "-d inputs.")]
            pub type $alias = $layer<$dims>;
        )*

        impl<const N: usize> $layer<N> {
            const NAME: &str = [$(stringify!($alias)),*][N - 1];
        }
    };
}
pub(super) use aliases;

macro_rules! pools {
    ($($(#[$doc:meta])* $layer:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        pub struct $layer<const N: usize> {
            #[module(skip)]
            kernel_size: Signed,
            #[module(skip)]
            options: PoolOptions,
            hooks: Hooks,
        }

        impl<const N: usize> $layer<N> {
            /// A layer whose windows lie side by side.
            pub fn new(kernel_size: impl IntoShape) -> Self {
                Self::with(kernel_size, PoolOptions::default())
            }

            /// As [`new`](Self::new), with options.
            pub fn with(kernel_size: impl IntoShape, options: PoolOptions) -> Self {
                Self { kernel_size: kernel_size.signed_sizes(), options, hooks: Hooks::default() }
            }
        }

        impl<const N: usize> Layer for $layer<N> {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.hooks.apply(op(Self::NAME, || input.$op(N, &self.kernel_size, &self.options))?)
            }
        }
    )*};
}

macro_rules! adaptive_pools {
    ($($(#[$doc:meta])* $layer:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        pub struct $layer<const N: usize> {
            #[module(skip)]
            output_size: Signed,
            hooks: Hooks,
        }

        impl<const N: usize> $layer<N> {
            /// A layer that gives `output_size`, whatever the size of its input.
            pub fn new(output_size: impl IntoShape) -> Self {
                Self { output_size: output_size.signed_sizes(), hooks: Hooks::default() }
            }
        }

        impl<const N: usize> Layer for $layer<N> {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                self.hooks.apply(op(Self::NAME, || input.$op(N, &self.output_size))?)
            }
        }
    )*};
}

pools! {
    /// The layer for [`Tensor::max_pool2d`] and its kin. Use it by a name such as [`MaxPool2d`].
    MaxPool max_pooled;
    /// The layer for [`Tensor::avg_pool2d`] and its kin. Use it by a name such as [`AvgPool2d`].
    AvgPool avg_pooled;
}

adaptive_pools! {
    /// The layer for [`Tensor::adaptive_max_pool2d`] and its kin.
    AdaptiveMaxPool adaptive_max_pooled;
    /// The layer for [`Tensor::adaptive_avg_pool2d`] and its kin.
    AdaptiveAvgPool adaptive_avg_pooled;
}

aliases!(MaxPool: MaxPool1d 1, MaxPool2d 2, MaxPool3d 3);
aliases!(AvgPool: AvgPool1d 1, AvgPool2d 2, AvgPool3d 3);
aliases!(AdaptiveMaxPool: AdaptiveMaxPool1d 1, AdaptiveMaxPool2d 2, AdaptiveMaxPool3d 3);
aliases!(AdaptiveAvgPool: AdaptiveAvgPool1d 1, AdaptiveAvgPool2d 2, AdaptiveAvgPool3d 3);
