//! Recurrent layers and their single steps. They differ only in their [`Cell`].

mod cell;
mod stack;
mod unroll;

use cell::Cell;
use stack::Stack;

use super::{Module, init};
use crate::context::op;
use crate::error::ensure;
use crate::options::setters;
use crate::{Result, Tensor, Variable};

/// The options of the recurrent layers. Cells take only `bias` and `relu`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RNNOptions {
    num_layers: usize,
    bias: bool,
    batch_first: bool,
    dropout: f64,
    bidirectional: bool,
    relu: bool,
}

impl Default for RNNOptions {
    fn default() -> Self {
        Self {
            num_layers: 1,
            bias: true,
            batch_first: false,
            dropout: 0.0,
            bidirectional: false,
            relu: false,
        }
    }
}

setters! { RNNOptions:
    /// How many layers are stacked: 1.
    num_layers: usize;
    /// Whether there are biases, as by default.
    bias: bool;
    /// Makes inputs and outputs, but not states, `[batch, steps, ..]`.
    batch_first: bool;
    /// The dropout between layers while training.
    dropout: f64;
    /// Also runs from the last step to the first, and joins the features of both directions.
    bidirectional: bool;
    /// Gives an [`RNN`] or [`RNNCell`] ReLU in place of tanh.
    #[doc(alias = "nonlinearity")]
    relu: bool;
}

impl RNNOptions {
    /// The cell for a layer whose own is `usual`.
    fn cell(&self, usual: Cell) -> Result<Cell> {
        ensure!(!self.relu || usual == Cell::Tanh, Argument, "only a plain RNN can use ReLU");
        Ok(if self.relu { Cell::Relu } else { usual })
    }
}

/// The weights of one layer in one direction, with gates in PyTorch's order.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RecurrentWeights {
    /// `[gates · hidden, inputs]`.
    pub weight_ih: Variable,
    /// `[gates · hidden, hidden]`.
    pub weight_hh: Variable,
    /// `[gates · hidden]`.
    pub bias_ih: Option<Variable>,
    /// `[gates · hidden]`.
    pub bias_hh: Option<Variable>,
}

impl RecurrentWeights {
    fn new(cell: Cell, inputs: usize, hidden: usize, bias: bool) -> Result<Self> {
        let rows = hidden.saturating_mul(cell.gates());
        let draw = |shape: &[usize]| Variable::parameter(init::fan_in_uniform(shape, hidden)?);
        let bias = || bias.then(|| draw(&[rows])).transpose();
        let weight_ih = draw(&[rows, inputs])?;
        let weight_hh = draw(&[rows, hidden])?;
        Ok(Self { weight_ih, weight_hh, bias_ih: bias()?, bias_hh: bias()? })
    }
}

/// A table of layers and cells: the type, its cell, and what builds its stack.
macro_rules! recurrent {
    ($($(#[$doc:meta])* $name:ident: $cell:ident $build:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        pub struct $name(#[module(flatten)] Stack);

        impl $name {
            /// From `inputs` features to `hidden`, initialised as PyTorch's is.
            #[track_caller]
            pub fn new(inputs: usize, hidden: usize) -> Result<Self> {
                Self::with(inputs, hidden, RNNOptions::default())
            }

            /// As [`new`](Self::new), with options.
            #[track_caller]
            pub fn with(inputs: usize, hidden: usize, options: RNNOptions) -> Result<Self> {
                op(concat!(stringify!($name), "::new"), || {
                    Stack::$build(options.cell(Cell::$cell)?, inputs, hidden, options).map(Self)
                })
            }

            /// The weights of each layer in turn; if it is bidirectional, forwards then backwards.
            pub fn weights(&self) -> &[RecurrentWeights] {
                &self.0.weights
            }
        }
    )*};
}

recurrent! {
    /// Elman's recurrent layer: `h = tanh(W x + b + U h + c)`.
    RNN: Tanh new;
    /// The gated recurrent unit.
    GRU: Gru new;
    /// Long short-term memory.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let lstm = nn::LSTM::with(8, 16, nn::RNNOptions::default().num_layers(2).batch_first(true))?;
    /// let (output, (h, c)) = lstm.forward(&Tensor::randn([3, 10, 8])?, None)?;
    /// assert_eq!((output.shape(), h.shape()), (&[3, 10, 16][..], &[2, 3, 16][..]));
    /// let (_more, _) = lstm.forward(&Tensor::randn([3, 1, 8])?, Some((&h, &c)))?;
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    LSTM: Lstm new;
    /// One step of an [`RNN`].
    RNNCell: Tanh single;
    /// One step of a [`GRU`].
    GRUCell: Gru single;
    /// One step of an [`LSTM`].
    LSTMCell: Lstm single;
}

impl RNN {
    /// The last layer's output at every step, and every layer's final state.
    ///
    /// The input is `[steps, batch, inputs]`, and a state is `[layers · directions, batch, hidden]`
    /// and zeros unless given. All may lack the batch.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        op("RNN", || self.0.run(input, None, state.map(|h| [h])).map(|(output, [h])| (output, h)))
    }

    /// As [`forward`](Self::forward), for sequences that are padded at the end to one length. It
    /// gives what PyTorch does for a packed sequence: each stops after its i64 entry in `lengths`,
    /// or starts there when run backwards, and its later outputs are zeros.
    #[doc(alias = "pack_padded_sequence")]
    #[track_caller]
    pub fn forward_padded(
        &self,
        input: &Tensor,
        lengths: &Tensor,
        state: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        op("RNN", || self.0.run(input, Some(lengths), state.map(|h| [h])).map(|(y, [h])| (y, h)))
    }
}

impl GRU {
    /// As [`RNN::forward`].
    #[track_caller]
    pub fn forward(&self, input: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        op("GRU", || self.0.run(input, None, state.map(|h| [h])).map(|(output, [h])| (output, h)))
    }

    /// As [`RNN::forward_padded`].
    #[track_caller]
    pub fn forward_padded(
        &self,
        input: &Tensor,
        lengths: &Tensor,
        state: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        op("GRU", || self.0.run(input, Some(lengths), state.map(|h| [h])).map(|(y, [h])| (y, h)))
    }
}

impl LSTM {
    /// As [`RNN::forward`], with the states `(h, c)`.
    #[track_caller]
    pub fn forward(
        &self,
        input: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        op("LSTM", || self.0.run(input, None, state.map(Into::into)).map(|(y, [h, c])| (y, (h, c))))
    }

    /// As [`RNN::forward_padded`], with the states `(h, c)`.
    #[track_caller]
    pub fn forward_padded(
        &self,
        input: &Tensor,
        lengths: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        op("LSTM", || {
            self.0.run(input, Some(lengths), state.map(Into::into)).map(|(y, [h, c])| (y, (h, c)))
        })
    }
}

impl RNNCell {
    /// The next state `[batch, hidden]`, from an input `[batch, inputs]` and the last state, which
    /// is zeros unless given. All may lack the batch.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, state: Option<&Tensor>) -> Result<Tensor> {
        op("RNNCell", || self.0.step(input, state.map(|h| [h])).map(|[h]| h))
    }
}

impl GRUCell {
    /// As [`RNNCell::forward`].
    #[track_caller]
    pub fn forward(&self, input: &Tensor, state: Option<&Tensor>) -> Result<Tensor> {
        op("GRUCell", || self.0.step(input, state.map(|h| [h])).map(|[h]| h))
    }
}

impl LSTMCell {
    /// As [`RNNCell::forward`], with the states `(h, c)`.
    #[track_caller]
    pub fn forward(
        &self,
        input: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, Tensor)> {
        op("LSTMCell", || self.0.step(input, state.map(Into::into)).map(|[h, c]| (h, c)))
    }
}
