//! The layer that acts on each position alone.

use rushlight::nn::{Dropout, Linear};
use rushlight::prelude::*;

use super::{BlockDesign, Named, Up, named};
use crate::activation::Activation;

#[derive(Clone, Debug, Module)]
pub(super) struct FeedForward {
    #[module(flatten)]
    input: Input,
    #[module(skip)]
    activation: Activation,
    dropout: Dropout,
    #[module(flatten)]
    down: Named<Linear>,
}

#[derive(Clone, Debug, Module)]
enum Input {
    Plain(Named<Linear>),
    Gated {
        #[module(flatten)]
        gate: Named<Linear>,
        #[module(flatten)]
        up: Named<Linear>,
    },
    FusedGated(Named<Linear>),
}

impl FeedForward {
    pub fn new(design: &BlockDesign) -> Result<Self> {
        let &BlockDesign { names, width, hidden, activation, .. } = design;
        let linear = |name, inputs, outputs| {
            Linear::with_bias(inputs, outputs, design.feed_forward_bias).map(|x| named(name, x))
        };
        let input = match names.up {
            Up::Plain(name) => Input::Plain(linear(name, width, hidden)?),
            Up::Gated([gate, up]) => {
                Input::Gated { gate: linear(gate, width, hidden)?, up: linear(up, width, hidden)? }
            }
            Up::FusedGated(name) => Input::FusedGated(linear(name, width, 2 * hidden)?),
        };
        let dropout = Dropout::new(design.dropouts.hidden);
        Ok(Self { input, activation, dropout, down: linear(names.down, hidden, width)? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let activate = self.activation;
        let hidden = match &self.input {
            Input::Plain(up) => activate(&up.forward(x)?),
            Input::Gated { gate, up } => activate(&gate.forward(x)?).try_mul(up.forward(x)?)?,
            Input::FusedGated(both) => {
                let halves = both.forward(x)?.chunk(2, 2)?;
                activate(&halves[0]).try_mul(&halves[1])?
            }
        };
        self.down.forward(&self.dropout.forward(&hidden)?)
    }

    pub fn projections(&mut self) -> Vec<&mut Linear> {
        match &mut self.input {
            Input::Plain(up) | Input::FusedGated(up) => vec![up, &mut self.down],
            Input::Gated { gate, up } => vec![gate, up, &mut self.down],
        }
    }
}
