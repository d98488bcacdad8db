//! One layer in one direction, over all steps. Only what must wait for the step before is done
//! step by step: a matmul and a map. The input's terms, and the gradient of each weight, are one
//! large matmul.

use alloc::vec::Vec;

use rushlight_kernel::program::Builder;
use smallvec::SmallVec;

use super::RecurrentWeights;
use super::cell::{Cell, Exprs};
use crate::autograd::{self, Parts, Step, no_grad, parts};
use crate::compile::exposed::{Work, whole};
use crate::compile::is_tracing;
use crate::tensor::Tensors;
use crate::{DType, Expr, Result, Tensor, Variable, autocast};

/// Runs over `x [steps, batch, inputs]` from `states`, each `[batch, width]`. It gives the output
/// of every step, and then the final states.
pub(super) fn unroll(
    cell: Cell,
    weights: &RecurrentWeights,
    x: &Tensor,
    states: &[Tensor],
    reverse: bool,
) -> Result<Vec<Tensor>> {
    let mut biases = [&weights.bias_ih, &weights.bias_hh].map(|b| b.as_ref().map(Variable::get));
    if is_tracing()
        && let Some(outputs) = exposed(cell, weights, x, states, reverse)
    {
        return Ok(outputs);
    }
    // Only a GRU tells its two biases apart.
    if let (true, [Some(input), Some(hidden)]) = (cell != Cell::Gru, &biases) {
        biases = [Some(input.try_add(hidden)?), None];
    }
    let terms = x.linear(&weights.weight_ih.get(), biases[0].as_ref())?;
    let mut inputs = alloc::vec![terms];
    for operand in [&weights.weight_hh.get()].into_iter().chain(states).chain(&biases[1]) {
        inputs.push(operand.autocast()?);
        inputs[0].expect_same_dtype(&inputs[inputs.len() - 1])?;
    }

    let recurrence = Recurrence { cell, reverse };
    let operands: Vec<_> = inputs.iter().collect();
    let saves = autograd::wanted(&operands);
    let (mut outputs, tape) = no_grad(|| recurrence.forward(&inputs, saves))?;
    if saves {
        let saved = inputs.clone();
        autograd::record(&operands, &mut outputs, move |step| match autograd::is_grad_enabled() {
            true => autograd::through(step, &saved, |x| Ok(recurrence.forward(x, false)?.0)),
            false => recurrence.backward(step, &saved, &tape),
        });
    }
    Ok(outputs)
}

/// Other formats have an operator for the whole layer, which serves for any number of steps.
fn exposed(
    cell: Cell,
    weights: &RecurrentWeights,
    x: &Tensor,
    states: &[Tensor],
    reverse: bool,
) -> Option<Vec<Tensor>> {
    let RecurrentWeights { weight_ih, weight_hh, bias_ih, bias_hh } = weights;
    let stored =
        [weight_ih, weight_hh].into_iter().chain(bias_ih).chain(bias_hh).map(Variable::get);
    let inputs: Vec<_> = [x].into_iter().chain(states).cloned().chain(stored).collect();
    let every = [&x.shape()[..1], states[0].shape()].concat();
    let shapes: Vec<_> = [&every[..]].into_iter().chain(states.iter().map(Tensor::shape)).collect();
    let cell = ["Tanh", "Relu", "Gru", "Lstm"][cell as usize];
    whole(Work::Recurrent { cell, reverse }, &inputs, &shapes)
}

/// Its inputs are the terms `[steps, batch, gates · width]`, the hidden weight, the initial states
/// and perhaps a hidden bias.
#[derive(Clone, Copy)]
struct Recurrence {
    cell: Cell,
    reverse: bool,
}

struct Tape {
    /// The `h` that each step started from, in the order of time.
    before: Tensor,
    /// In the order run: the memory that each step started from, and then all that it gave.
    steps: Vec<Vec<Tensor>>,
}

impl Recurrence {
    /// The times, in the order in which they are run.
    fn times(self, count: usize) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        (0..count).map(move |step| if self.reverse { count - 1 - step } else { step })
    }

    /// Joins tensors that came in the order run, in the order of time.
    fn joined(self, mut pieces: Vec<Tensor>) -> Result<Tensor> {
        if self.reverse {
            pieces.reverse();
        }
        Tensor::cat(&pieces, 0)
    }

    fn forward(self, inputs: &[Tensor], saves: bool) -> Result<(Vec<Tensor>, Tape)> {
        let (cell, terms, dtype) = (self.cell, &inputs[0], inputs[0].dtype());
        let ([count, batch, _], width) = (terms.sizes()?, inputs[1].shape()[1]);
        let (gates, bias) = (cell.gates(), inputs.get(2 + cell.states()));
        let terms = terms.flatten(0, 1)?;
        // Transposed once, the weight is read in order by every step.
        let weight = match count {
            1 => inputs[1].clone(),
            _ => inputs[1].transposed(0, 1).packed()?.transposed(0, 1),
        };
        let mut states = Tensors::from(&inputs[2..2 + cell.states()]);
        let (mut history, mut steps) = (alloc::vec![states[0].clone()], Vec::new());
        for time in self.times(count) {
            let hidden = autocast(None, || states[0].linear(&weight, bias))?;
            let memory = states[cell.states() - 1].clone();
            let sides = [terms.sliced(0, time * batch, batch, 1), hidden];
            let gate = |i: usize| sides[i / gates].sliced(1, i % gates * width, width, 1);
            let operands: Vec<_> = (0..2 * gates).map(gate).chain([memory.clone()]).collect();
            // Only `h` is rounded, since only it goes into a matmul.
            let results = map(&operands, dtype, 1, |x| {
                let mut all = cell.forward(&x[..gates], &x[gates..], x[2 * gates]);
                all.truncate(if saves { all.len() } else { cell.states() });
                all
            })?;
            states = results[..cell.states()].into();
            history.push(states[0].clone());
            steps.extend(saves.then(|| [memory].into_iter().chain(results).collect()));
        }
        let history = self.joined(history)?;
        let [before, after] = [self.reverse, !self.reverse]
            .map(|later| history.sliced(0, usize::from(later) * batch, count * batch, 1));
        let finals = states.iter().map(|state| state.cast(dtype));
        let outputs = [after.reshaped(&[count, batch, width])].into_iter().chain(finals);
        Ok((outputs.collect::<Result<_>>()?, Tape { before, steps }))
    }

    fn backward(self, step: &Step, inputs: &[Tensor], tape: &Tape) -> Result<Parts> {
        let (cell, terms, weight) = (self.cell, &inputs[0], &inputs[1]);
        let (gates, width) = (cell.gates(), weight.shape()[1]);
        let zeros = inputs[2].zeros_like();
        let given = |output: usize| step.grads.get(output).cloned().flatten();
        let [mut dh, mut dmemory] = [1, 2].map(|output| given(output).unwrap_or(zeros.clone()));
        let (mut dhidden, mut dlast) = (Vec::new(), Vec::new());
        for (number, time) in self.times(tape.steps.len()).enumerate().rev() {
            let dy = given(0).map_or_else(|| Ok(zeros.clone()), |all| all.select(0, time))?;
            let mut operands = tape.steps[number].clone();
            operands.extend([dy, dh.clone(), dmemory.clone()]);
            let grads = map(&operands, terms.dtype(), gates, |x| match *x {
                [memory, ref saved @ .., dy, dh, dc] => cell.backward(saved, memory, [dy + dh, dc]),
                _ => unreachable!("the operands above"),
            })?;
            dmemory = grads.get(gates).cloned().unwrap_or(dmemory);
            dlast.extend(grads.get(gates + 1).cloned());
            let joined =
                if gates == 1 { grads[0].clone() } else { Tensor::cat(&grads[..gates], 1)? };
            if number > 0 || step.wants(2) {
                dh = joined.matmul(weight)?;
            }
            dhidden.push(joined);
        }

        let in_time = |pieces: Vec<Tensor>| self.joined(pieces.into_iter().rev().collect());
        let dhidden = in_time(dhidden)?;
        let dweight = step.when(1, || dhidden.transposed(0, 1).matmul(&tape.before))?;
        let (dterms, dh) = match cell {
            Cell::Gru => {
                let dlast = in_time(dlast)?.cast(terms.dtype())?;
                let dterms = Tensor::cat(&[dhidden.sliced(1, 0, 2 * width, 1), dlast], 1)?;
                (dterms, step.when(2, || dh.try_add(&dmemory))?)
            }
            _ => (dhidden.clone(), Some(dh)),
        };
        // The input after `h` is an LSTM's `c`, or a GRU's hidden bias.
        let last = if cell == Cell::Lstm { dmemory } else { dhidden };
        Ok(parts![dterms.reshaped(terms.shape())?, dweight, dh, last])
    }
}

/// A map of any number of operands and results. The first `rounded` results are stored as `dtype`,
/// and the rest stay widened.
fn map(
    operands: &[Tensor],
    dtype: DType,
    rounded: usize,
    f: impl for<'a> FnOnce(&[Expr<'a>]) -> Exprs<'a>,
) -> Result<Tensors> {
    type List<T> = SmallVec<[T; 10]>;
    let builder = Builder::default();
    let results = f(&operands.iter().map(|x| builder.input(x.dtype())).collect::<List<_>>());
    let stored = |result| if result < rounded { dtype } else { dtype.widened() };
    let dtypes: List<_> = (0..results.len()).map(stored).collect();
    Tensor::apply(builder.finish(results), &operands.iter().collect::<List<_>>(), &dtypes)
}
