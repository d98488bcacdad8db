//! The networks that `train` builds for images and tables. Stored runs rely on their layouts.

use rushlight::data::table::Features;
use rushlight::nn::{Conv2d, ConvOptions, Linear, PoolOptions, Sequential, sequential};
use rushlight::prelude::*;

/// For images of `[channels, height, width]`.
pub fn cnn([channels, height, width]: [usize; 3], outputs: usize) -> Result<Sequential> {
    let conv =
        |inputs, outputs| Conv2d::with(inputs, outputs, 3, ConvOptions::default().padding(1));
    let pool = || nn::MaxPool2d::with(2, PoolOptions::default().ceil_mode(true));
    let features = height.div_ceil(4).saturating_mul(width.div_ceil(4)).saturating_mul(64);
    Ok(sequential![
        conv(channels, 32)?,
        Tensor::relu,
        pool(),
        conv(32, 64)?,
        Tensor::relu,
        pool(),
        nn::Flatten::new(),
        nn::Dropout::new(0.2),
        Linear::new(features, 128)?,
        Tensor::relu,
        Linear::new(128, outputs)?,
    ])
}

/// The network of a table's run of version 1.
pub fn mlp(inputs: usize, outputs: usize) -> Result<Sequential> {
    let [first, second] = [Linear::new(inputs, 128)?, Linear::new(128, 64)?];
    Ok(sequential![first, Tensor::relu, second, Tensor::relu, Linear::new(64, outputs)?])
}

/// An MLP beside a linear model, on a table's features. It has no dropout, which would differ with
/// the number of ranks.
#[derive(Clone, Module)]
pub struct TableNetwork {
    features: Features,
    first: Linear,
    second: Linear,
    last: Linear,
    direct: Linear,
}

impl TableNetwork {
    pub fn new(features: Features, outputs: usize) -> Result<Self> {
        let direct = Linear::with_bias(features.width(), outputs, false)?;
        direct.weight.set(&Tensor::zeros([outputs, features.width()])?)?;
        Ok(Self {
            first: Linear::new(features.width(), 128)?,
            second: Linear::new(128, 64)?,
            last: Linear::new(64, outputs)?,
            direct,
            features,
        })
    }

    /// The group lasso: the sum, over the features, of the length of the weights that read each.
    /// As a penalty it switches off those that explain only noise.
    pub fn lasso(&self) -> Result<Tensor> {
        let squares = |layer: &Linear| layer.weight.get().map(|weight| weight * weight).sum(0);
        // The root has no gradient at 0.
        (squares(&self.first)? + squares(&self.direct)? + 1e-8).sqrt().sum(..)
    }
}

impl Layer for TableNetwork {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let features = self.features.forward(input)?;
        let hidden = self.second.forward(&self.first.forward(&features)?.relu())?.relu();
        Ok(self.last.forward(&hidden)? + self.direct.forward(&features)?)
    }
}
