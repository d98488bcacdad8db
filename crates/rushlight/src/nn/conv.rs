//! The convolutional layers.

use super::{ConvOptions, Hooks, Layer, Module, init};
use crate::context::op;
use crate::error::ensure;
use crate::ops::per_dim;
use crate::tensor::shape::check_size;
use crate::{IntoShape, Result, Tensor, Variable};

/// A convolution in `N` dimensions, from 1 to 3. Use it by a name such as [`Conv2d`].
///
/// ```
/// # use rushlight::prelude::*;
/// let conv = nn::Conv2d::with(3, 16, 3, nn::ConvOptions::default().padding(1).bias(false))?;
/// assert_eq!(conv.forward(&Tensor::randn([8, 3, 32, 32])?)?.shape(), [8, 16, 32, 32]);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Conv<const N: usize, const TRANSPOSED: bool = false> {
    /// `[outputs, inputs / groups, kernel..]`; or, if transposed,
    /// `[inputs, outputs / groups, kernel..]`.
    pub weight: Variable,
    /// `[outputs]`.
    pub bias: Option<Variable>,
    #[module(skip)]
    options: ConvOptions,
    hooks: Hooks,
}

/// The layer for [`Tensor::conv1d`].
pub type Conv1d = Conv<1>;
/// The layer for [`Tensor::conv2d`].
pub type Conv2d = Conv<2>;
/// The layer for [`Tensor::conv3d`].
pub type Conv3d = Conv<3>;
/// The layer for [`Tensor::conv_transpose1d`].
pub type ConvTranspose1d = Conv<1, true>;
/// The layer for [`Tensor::conv_transpose2d`].
pub type ConvTranspose2d = Conv<2, true>;
/// The layer for [`Tensor::conv_transpose3d`].
pub type ConvTranspose3d = Conv<3, true>;

impl<const N: usize, const TRANSPOSED: bool> Conv<N, TRANSPOSED> {
    pub(crate) const NAME: &str = if TRANSPOSED {
        ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"][N - 1]
    } else {
        ["Conv1d", "Conv2d", "Conv3d"][N - 1]
    };

    /// A layer from `inputs` to `outputs` channels, with a bias, initialised as PyTorch's is.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, kernel_size: impl IntoShape) -> Result<Self> {
        Self::with(inputs, outputs, kernel_size, ConvOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(
        inputs: usize,
        outputs: usize,
        kernel_size: impl IntoShape,
        options: ConvOptions,
    ) -> Result<Self> {
        op(Self::NAME, || {
            let mut shape = per_dim("kernel size", &kernel_size.signed_sizes(), N, 1)?;
            options.along(&shape, TRANSPOSED)?;
            let groups = options.groups;
            ensure!(
                inputs.is_multiple_of(groups) && outputs.is_multiple_of(groups),
                Argument,
                "{inputs} inputs and {outputs} outputs do not split into {groups} groups"
            );
            let (whole, split) = if TRANSPOSED { (inputs, outputs) } else { (outputs, inputs) };
            shape.insert_from_slice(0, &[whole, split / groups]);
            check_size(&shape)?;
            let fan_in = shape[1..].iter().product();
            let draw = |shape: &[usize]| Variable::parameter(init::fan_in_uniform(shape, fan_in)?);
            let weight = draw(&shape)?;
            let bias = options.bias.then(|| draw(&[outputs])).transpose()?;
            Ok(Self { weight, bias, options, hooks: Hooks::default() })
        })
    }
}

impl<const N: usize, const TRANSPOSED: bool> Layer for Conv<N, TRANSPOSED> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let weight = self.weight.get();
        let bias = self.bias.as_ref().map(Variable::get);
        let output = op(Self::NAME, || {
            input.convolved(N, TRANSPOSED, &weight, bias.as_ref(), &self.options)
        })?;
        self.hooks.apply(output)
    }
}
