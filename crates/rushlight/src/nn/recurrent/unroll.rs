//! One layer in one direction, over all steps. Only what must wait for the step before is done
//! step by step, in a [`Scan`]. The input's terms, and the gradient of each weight, are one
//! large matmul.

use alloc::vec::Vec;

use rushlight_graph::array::ArrayOp;

use super::RecurrentWeights;
use super::cell::{self, Cell, Exprs};
use crate::autograd::{self, BackwardStep, GradientParts, no_grad, parts};
use crate::ops::Scan;
use crate::trace::arrays;
use crate::{Expr, Result, Tensor, Variable};

/// Runs over `x [steps, batch, inputs]` from `states`, each `[batch, width]`. It gives the output
/// of every step, and then the final states. Where `live [steps, batch, 1]` is false, a step
/// leaves the states as they were.
pub(super) fn unroll(
    cell: Cell,
    weights: &RecurrentWeights,
    x: &Tensor,
    states: &[Tensor],
    live: Option<&Tensor>,
    reverse: bool,
) -> Result<Vec<Tensor>> {
    let mut biases = [&weights.bias_ih, &weights.bias_hh].map(|b| b.as_ref().map(Variable::get));
    if arrays::is_active() && live.is_none() {
        return as_whole(cell, weights, x, states, reverse);
    }
    // Only a GRU tells its two biases apart.
    if cell != Cell::Gru
        && let [Some(input), Some(hidden)] = &biases
    {
        biases = [Some(input.try_add(hidden)?), None];
    }
    let terms = x.linear(&weights.weight_ih.get(), biases[0].as_ref())?;
    let mut inputs = alloc::vec![terms];
    for operand in [&weights.weight_hh.get()].into_iter().chain(states).chain(&biases[1]) {
        inputs.push(operand.autocast()?);
        inputs[0].expect_same_dtype(&inputs[inputs.len() - 1])?;
    }

    let layer = Unrolled { cell, reverse, live: live.cloned() };
    let operands: Vec<_> = inputs.iter().collect();
    let saves = autograd::wanted(&operands);
    let (mut outputs, tape) = no_grad(|| layer.forward(&inputs, saves))?;
    if saves {
        let saved = inputs.clone();
        autograd::record(&operands, &mut outputs, move |step| {
            if autograd::is_grad_enabled() {
                autograd::through(step, &saved, |x| Ok(layer.forward(x, false)?.0))
            } else {
                layer.backward(step, &saved, &tape)
            }
        });
    }
    Ok(outputs)
}

/// Other formats have an operator for the whole layer, which serves for any number of steps.
fn as_whole(
    cell: Cell,
    weights: &RecurrentWeights,
    x: &Tensor,
    states: &[Tensor],
    reverse: bool,
) -> Result<Vec<Tensor>> {
    let RecurrentWeights { weight_ih, weight_hh, bias_ih, bias_hh } = weights;
    let stored =
        [weight_ih, weight_hh].into_iter().chain(bias_ih).chain(bias_hh).map(Variable::get);
    let inputs: Vec<_> = [x].into_iter().chain(states).cloned().chain(stored).collect();
    let every = [&x.shape()[..1], states[0].shape()].concat();
    let shapes: Vec<_> = [&every[..]].into_iter().chain(states.iter().map(Tensor::shape)).collect();
    Ok(arrays::whole(ArrayOp::Recurrent { cell, reverse }, &inputs, &shapes)?.into_vec())
}

/// Its inputs are the terms `[steps, batch, gates · width]`, the hidden weight, the initial states
/// and perhaps a hidden bias.
struct Unrolled {
    cell: Cell,
    reverse: bool,
    live: Option<Tensor>,
}

impl Unrolled {
    /// The outputs, and the sequences that the backward needs.
    fn forward(&self, inputs: &[Tensor], saves: bool) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
        let cell = self.cell;
        let terms = &inputs[0];
        let weight = &inputs[1];
        let gates = cell.gates();
        let states = cell.states();
        let width = weight.shape()[1];
        let bias = inputs.get(2 + states).map(|bias| bias.expanded(terms.shape())).transpose()?;
        let mut sequences = Vec::new();
        for whole in [terms].into_iter().chain(&bias) {
            sequences.extend((0..gates).map(|gate| whole.sliced(2, gate * width, width, 1)));
        }
        let scan = Scan {
            weight: weight.transposed(0, 1),
            fed: Some(&inputs[2]),
            carried: &inputs[2..2 + states],
            sequences: &self.with_liveness(sequences)?,
            reverse: self.reverse,
        };
        let results = scan.run(&|[hidden, old, x]| {
            let biased =
                |gate| if bias.is_some() { hidden[gate] + x[gates + gate] } else { hidden[gate] };
            let all = cell::forward(cell, x, &(0..gates).map(biased).collect::<Exprs>(), old);
            let new = |state: usize| self.if_live(x, all[state], old[state]);
            let mut results: Exprs = [0].into_iter().chain(0..states).map(new).collect();
            if saves {
                results.push(old[0]);
                results.extend_from_slice(&all[states..]);
            }
            results
        })?;
        let outputs = results[..=states].iter().map(|result| result.cast(terms.dtype()));
        Ok((outputs.collect::<Result<_>>()?, [&results[..1], &results[1 + states..]].concat()))
    }

    fn backward(
        &self,
        step: &BackwardStep,
        inputs: &[Tensor],
        tape: &[Tensor],
    ) -> Result<GradientParts> {
        let cell = self.cell;
        let terms = &inputs[0];
        let weight = &inputs[1];
        let gates = cell.gates();
        let states = cell.states();
        let dtype = terms.dtype();
        let given = |output: usize, like: &Tensor| {
            step.grads.get(output).cloned().flatten().unwrap_or_else(|| like.zeros_like())
        };
        let scan = Scan {
            weight: weight.clone(),
            fed: None,
            carried: &(1..=states).map(|output| given(output, &inputs[2])).collect::<Vec<_>>(),
            sequences: &self.with_liveness([&[given(0, &tape[0])], tape].concat())?,
            reverse: !self.reverse,
        };
        let results = scan.run(&|[through_terms, carried, x]| {
            let mut grads = Exprs::from(carried);
            grads[0] = grads[0] + through_terms[0] + x[0];
            let idle =
                |i: usize| grads.get(i.wrapping_sub(gates)).copied().unwrap_or(x[0].constant(0.0));
            let all = cell::backward(cell, &x[1..=tape.len()], &grads).into_iter().enumerate();
            all.map(|(i, grad)| self.if_live(x, grad, idle(i))).collect()
        })?;

        let dhidden = &results[0];
        let dweight = step.when(1, || {
            let before = tape[1].cast(dtype)?.flatten(0, 1)?;
            dhidden.flatten(0, 1)?.transposed(0, 1).matmul(&before)
        })?;
        let dh = step.when(2, || {
            let first = dhidden.select(0, if self.reverse { -1 } else { 0 })?;
            first.matmul(weight)?.try_add(&results[1])
        })?;
        let dterms = match cell {
            Cell::Gru => {
                let shared = dhidden.sliced(2, 0, 2 * weight.shape()[1], 1);
                Tensor::cat(&[shared, results[2].cast(dtype)?], 2)?
            }
            _ => dhidden.clone(),
        };
        // The input after `h` is an LSTM's `c`, or a GRU's hidden bias.
        let last = if cell == Cell::Lstm { &results[2] } else { dhidden };
        Ok(parts![dterms, dweight, dh, last.clone()])
    }

    /// Adds a last sequence for [`if_live`](Self::if_live) to read, if some steps are padding.
    fn with_liveness(&self, mut sequences: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let live = self.live.as_ref().map(|live| live.expanded(sequences[0].shape()));
        sequences.extend(live.transpose()?);
        Ok(sequences)
    }

    fn if_live<'a>(&self, sequences: &[Expr<'a>], then: Expr<'a>, otherwise: Expr<'a>) -> Expr<'a> {
        match self.live {
            Some(_) => sequences[sequences.len() - 1].select(then, otherwise),
            None => then,
        }
    }
}
