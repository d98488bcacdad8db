//! Layers and directions: their names, the shapes that they take, and how they feed each other.

use alloc::format;
use alloc::vec::Vec;

use rushlight_kernel::Shape;

use super::cell::Cell;
use super::unroll::unroll;
use super::{RNNOptions, RecurrentWeights};
use crate::error::{bail, ensure};
use crate::nn::{Dropout, Hooks, Layer, Module, Visitor};
use crate::ops::check_dropout;
use crate::tensor::shape::check_size;
use crate::{Result, Tensor};

#[derive(Clone, Debug)]
pub(super) struct Stack {
    pub weights: Vec<RecurrentWeights>,
    cell: Cell,
    inputs: usize,
    hidden: usize,
    directions: usize,
    batch_first: bool,
    dropout: Dropout,
    /// Whether it stands for a single step, whose weights have no layer in their names.
    single: bool,
    hooks: Hooks,
}

impl Stack {
    pub fn new(cell: Cell, inputs: usize, hidden: usize, options: RNNOptions) -> Result<Self> {
        let RNNOptions { num_layers, bias, batch_first, dropout, bidirectional, .. } = options;
        check_dropout(dropout)?;
        ensure!(hidden > 0, Argument, "the hidden size must be positive");
        ensure!(num_layers > 0, Argument, "there must be at least one layer");
        let directions = 1 + usize::from(bidirectional);
        let mut weights = Vec::new();
        for layer in 0..num_layers {
            let inputs = if layer == 0 { inputs } else { directions * hidden };
            for _ in 0..directions {
                weights.push(RecurrentWeights::new(cell, inputs, hidden, bias)?);
            }
        }
        let dropout = Dropout::new(dropout);
        Ok(Self {
            weights,
            cell,
            inputs,
            hidden,
            directions,
            batch_first,
            dropout,
            single: false,
            hooks: Hooks::default(),
        })
    }

    pub fn single(cell: Cell, inputs: usize, hidden: usize, options: RNNOptions) -> Result<Self> {
        let alone = options.num_layers == 1 && !options.bidirectional && options.dropout == 0.0;
        ensure!(alone, Argument, "a cell has one layer, one direction and no dropout");
        Ok(Self { single: true, ..Self::new(cell, inputs, hidden, options)? })
    }

    /// The outputs and the final states.
    pub fn run<const N: usize>(
        &self,
        input: &Tensor,
        lengths: Option<&Tensor>,
        states: Option<[&Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        let shape = input.shape();
        let inputs = self.inputs;
        let count = self.weights.len();
        let (time, state_shape) = match *shape {
            [_, features] if features == inputs => (0, Shape::from_slice(&[count, self.hidden])),
            [_, _, features] if features == inputs => {
                let time = usize::from(self.batch_first);
                (time, Shape::from_slice(&[count, shape[1 - time], self.hidden]))
            }
            _ => {
                let order = if self.batch_first { "batch, steps" } else { "steps, batch" };
                bail!(Shape, "expected [{order}, {inputs}] or [steps, {inputs}], not {shape:?}")
            }
        };
        ensure!(shape[time] > 0, Shape, "the input {shape:?} has no steps");
        let mut x = if shape.len() == 2 { input.unsqueeze(1)? } else { input.transposed(0, time) };
        let initial =
            self.initial(input, states, &state_shape, &[count, x.shape()[1], self.hidden])?;
        let live = lengths.map(|lengths| liveness(lengths, &x)).transpose()?;
        let live = live.as_ref();
        let cleared = |x: Tensor| live.map_or_else(|| Ok(x.clone()), |live| live.where_(&x, 0));
        // Whatever the padding holds, NaN included, must not reach the weights' gradients.
        x = cleared(x)?;

        let mut finals = [(); N].map(|()| Vec::new());
        for (layer, directions) in self.weights.chunks(self.directions).enumerate() {
            // Packed here, it is not copied again for each direction.
            x = if layer > 0 { self.dropout.forward(&x)? } else { x.packed()? };
            let mut outputs = Vec::new();
            for (direction, weights) in directions.iter().enumerate() {
                let own = |all: &Tensor| all.select(0, layer * self.directions + direction);
                let states = initial.iter().map(own).collect::<Result<Vec<_>>>()?;
                let mut results =
                    unroll(self.cell, weights, &x, &states, live, direction == 1)?.into_iter();
                outputs.extend(results.next());
                for (all, state) in finals.iter_mut().zip(results) {
                    all.push(state);
                }
            }
            x = if outputs.len() == 1 { outputs.remove(0) } else { Tensor::cat(&outputs, 2)? };
        }
        x = cleared(x)?;
        let output = if shape.len() == 2 { x.without(&[1])? } else { x.transposed(0, time) };
        let output = self.hooks.apply(output)?;
        Ok((output, each(|i| Tensor::stack(&finals[i], 0)?.reshaped(&state_shape))?))
    }

    /// The states after one step.
    pub fn step<const N: usize>(
        &self,
        input: &Tensor,
        states: Option<[&Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        let shape = input.shape();
        let inputs = self.inputs;
        let fits = matches!(*shape, [features] | [_, features] if features == inputs);
        ensure!(fits, Shape, "expected [batch, {inputs}] or [{inputs}], not {shape:?}");
        let state_shape: Shape =
            shape[..shape.len() - 1].iter().copied().chain([self.hidden]).collect();
        let batch = if shape.len() == 2 { shape[0] } else { 1 };
        let states = self.initial(input, states, &state_shape, &[batch, self.hidden])?;
        let x = input.reshaped(&[1, batch, inputs])?;
        let results = unroll(self.cell, &self.weights[0], &x, &states, None, false)?;
        let mut states: [Tensor; N] = each(|i| results[1 + i].reshaped(&state_shape))?;
        states[0] = self.hooks.apply(states[0].clone())?;
        Ok(states)
    }

    /// The `given` states, which must have the `expected` shape, or else zeros; as `shape`.
    fn initial<const N: usize>(
        &self,
        input: &Tensor,
        given: Option<[&Tensor; N]>,
        expected: &[usize],
        shape: &[usize],
    ) -> Result<[Tensor; N]> {
        check_size(shape)?;
        each(|i| {
            let Some(state) = given.map(|states| states[i]) else {
                return Tensor::filled(shape, 0.into(), input.dtype(), input.device());
            };
            let found = state.shape();
            let input = input.shape();
            ensure!(
                found == expected,
                Shape,
                "an input of {input:?} needs a state of {expected:?}, not {found:?}"
            );
            state.reshaped(shape)
        })
    }
}

/// Which steps of `x [steps, batch, ..]` come before the end of their sequence: `[steps, batch, 1]`.
fn liveness(lengths: &Tensor, x: &Tensor) -> Result<Tensor> {
    let [steps, batch, _] = x.sizes()?;
    let found = lengths.shape();
    let fits = found == [batch] || (found.is_empty() && batch == 1);
    ensure!(fits, Shape, "expected a length for each of {batch} sequences, not {found:?}");
    let counts = x.device().scope(|| Tensor::arange(steps + 1))?;
    // Looking them up refuses a length that is out of range, even in a compiled function.
    let lengths = counts.index_select(0, &lengths.reshaped(&[batch])?.moved(x.device())?)?;
    counts.sliced(0, 0, steps, 1).reshaped(&[steps, 1, 1])?.lt(lengths.unsqueeze(1)?)
}

fn each<const N: usize>(f: impl FnMut(usize) -> Result<Tensor>) -> Result<[Tensor; N]> {
    let all = (0..N).map(f).collect::<Result<Vec<_>>>()?;
    Ok(core::array::from_fn(|i| all[i].clone()))
}

impl Module for Stack {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.hooks.visit(visitor);
        if self.single {
            return self.weights[0].visit(visitor);
        }
        for (number, weights) in self.weights.iter().enumerate() {
            let layer = number / self.directions;
            let direction = if number % self.directions == 1 { "_reverse" } else { "" };
            for (name, variable) in weights.state() {
                visitor.child(&format!("{name}_l{layer}{direction}"), &variable);
            }
        }
        visitor.child("dropout", &self.dropout);
    }

    fn unshare(&mut self, copies: &crate::nn::Copies) {
        self.weights.unshare(copies);
        self.dropout.unshare(copies);
        self.hooks.unshare(copies);
    }
}
