//! Connectionist temporal classification. A path runs through *states*, which are the target's
//! labels with a blank before, between and after them; at each step it stays, or moves on by one,
//! or skips a blank. The recursion is made of maps, so its gradient is derived; the CPU has a
//! routine for it too.

use alloc::vec::Vec;

use super::{Reduction, loss_dtype};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::fault::Fault;
use crate::options::options;
use crate::{DType, Expr, Result, Tensor};

const NEVER: f64 = f64::NEG_INFINITY;

options! {
    /// The options of [`ctc_loss_with`].
    pub struct CtcOptions {
        /// The class that stands for no label.
        blank: usize = 0,
        /// Gives 0 rather than infinity for a target that is too long for its input.
        zero_infinity: bool = false,
        /// The mean is of each loss divided by the length of its target.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The negative log-likelihood of each target, over all ways to align it with its input.
///
/// `log_probs` is `[steps, batch, classes]`, and each length is `[batch]`; all may lack the batch.
/// `targets` is `[batch, longest]`, or a vector of all targets end to end.
///
/// The gradient is the true one. PyTorch's adds `exp(log_probs)`, which a preceding
/// [`log_softmax`](Tensor::log_softmax) cancels, so the logits get the same from both.
#[track_caller]
pub fn ctc_loss(
    log_probs: &Tensor,
    targets: &Tensor,
    input_lengths: &Tensor,
    target_lengths: &Tensor,
) -> Result<Tensor> {
    ctc_loss_with(log_probs, targets, input_lengths, target_lengths, CtcOptions::default())
}

/// [`ctc_loss`], with options.
#[track_caller]
pub fn ctc_loss_with(
    log_probs: &Tensor,
    targets: &Tensor,
    input_lengths: &Tensor,
    target_lengths: &Tensor,
    options: CtcOptions,
) -> Result<Tensor> {
    let CtcOptions { blank, zero_infinity, reduction } = options;
    op("ctc_loss", || {
        let dtype = loss_dtype(&[log_probs])?;
        let batched = log_probs.rank() == 3;
        let (steps, batch, classes) = match *log_probs.shape() {
            [steps, classes] => (steps, 1, classes),
            [steps, batch, classes] => (steps, batch, classes),
            ref other => bail!(Shape, "expected [steps, batch, classes], not {other:?}"),
        };
        ensure!(blank < classes, Index, "the blank {blank} is not one of {classes} classes");
        let longest = targets.shape().last().copied().unwrap_or(0);
        let input_lengths = lengths(("input", Fault::InputLength), input_lengths, batch, steps)?;
        let target_lengths =
            lengths(("target", Fault::TargetLength), target_lengths, batch, longest)?;
        let states = states(targets, &target_lengths, steps, blank)?;

        let log_probs = log_probs.cast(dtype.widened())?.reshaped(&[steps, batch, classes])?;
        let likelihoods = log_likelihoods(&log_probs, &states, [&input_lengths, &target_lengths])?;
        let inputs = [&likelihoods, &target_lengths];
        let losses = Tensor::map_as(inputs, dtype.widened(), |[likelihood, length]| {
            let loss = length.gt(steps).select(f64::INFINITY, -likelihood);
            let loss = if zero_infinity { loss.eq(f64::INFINITY).select(0, loss) } else { loss };
            if reduction == Reduction::Mean { loss / length.maximum(1) } else { loss }
        })?;
        let shape = [batch];
        reduction.of(&losses.reshaped(&shape[..usize::from(batched)])?, dtype)
    })
}

/// The `given` lengths as a column of i64.
fn lengths(
    (of, fault): (&str, Fault),
    given: &Tensor,
    batch: usize,
    most: usize,
) -> Result<Tensor> {
    let found = given.shape();
    ensure!(given.numel() == batch, Shape, "expected {batch} {of} lengths, not {found:?}");
    let lengths = given.as_index()?.reshaped(&[batch, 1])?;
    let message = format_args!("each {of} length must be from 0 to {most}");
    lengths.refuse_saying(fault, message, |length| length.lt(0) | length.gt(most))?;
    Ok(lengths)
}

/// The class of each state: `[batch, 2 · longest + 1]`.
fn states(targets: &Tensor, lengths: &Tensor, steps: usize, blank: usize) -> Result<Tensor> {
    let batch = lengths.shape()[0];
    let device = lengths.device();
    let (starts, longest) = match *targets.shape() {
        [total] => (lengths.cumsum(0)?.try_sub(lengths)?, total),
        [rows, longest] if rows == batch => {
            (Tensor::positions(batch, device)?.try_mul(longest)?.unsqueeze(1)?, longest)
        }
        ref other => {
            bail!(Shape, "expected targets of [{batch}, longest] or a vector, not {other:?}")
        }
    };
    // A blank goes after the last target, where every state that is no label can read it.
    let count = targets.numel();
    let last = Tensor::filled(&[1], blank.into(), DType::I64, device)?;
    let labels = Tensor::cat(&[targets.as_index()?.reshaped(&[count])?, last], 0)?;
    // No path gets through more labels than there are steps.
    let state = Tensor::positions(2 * longest.min(steps) + 1, device)?;
    let index =
        Tensor::map_as([&starts, lengths, &state], DType::I64, |[start, length, state]| {
            let place = start + state / 2;
            let is_label = (state % 2).eq(1) & (state / 2).lt(length);
            is_label.select(place.lt(count).select(place, place + 1), count)
        })?;
    labels.gathered(0, &index.flatten(0, 1)?)?.reshaped(index.shape())
}

/// The log-likelihood of each target, as a column, given the `lengths` of inputs and of targets.
fn log_likelihoods(log_probs: &Tensor, states: &Tensor, lengths: [&Tensor; 2]) -> Result<Tensor> {
    let [steps, batch, _] = log_probs.sizes()?;
    let count = states.shape()[1];
    let index = states.unsqueeze(1)?.expanded(&[batch, steps, count])?;
    let emitted = log_probs.transposed(0, 1).gathered(2, &index)?;
    let margin = Tensor::filled(&[batch, 2], 0.into(), DType::I64, states.device())?;
    let skips = states.ne(Tensor::cat(&[&margin, states], 1)?.sliced(1, 0, count, 1))?;
    #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
    if crate::ops::routine::suits_cpu(&emitted) && emitted.dtype() == DType::F32 {
        let own_skips = skips.clone();
        let own_lengths = lengths.map(Tensor::clone);
        return crate::ops::routine::ctc::log_likelihoods(
            &emitted,
            &skips,
            lengths,
            move |emitted| definition(emitted, &own_skips, own_lengths.each_ref()),
        );
    }
    definition(&emitted, &skips, lengths)
}

/// From the log-probability `[batch, steps, states]` of each state's class, and whether a path can
/// reach each state by skipping one.
fn definition(emitted: &Tensor, skips: &Tensor, [inputs, targets]: [&Tensor; 2]) -> Result<Tensor> {
    let reached = paths(emitted, skips)?;
    let [_, batch, width] = reached.sizes()?;
    let ends = inputs.reshaped(&[1, batch, 1])?.expanded(&[1, batch, width])?;
    let reached = reached.gathered(0, &ends)?.without(&[0])?;
    // A path ends on the last label or on the blank after it.
    let end =
        |back: i64| reached.gathered(1, &targets.map(|n| (n * 2 + 2 - back).minimum(width - 1)));
    Tensor::map_as([&end(0)?, &end(1)?], emitted.dtype(), |ends| log_sum_exp(&ends))
}

/// The log-probability of being in each state after each number of steps, from none to all:
/// `[steps + 1, batch, 2 + states]`. Two states that are never reached go first.
fn paths(emitted: &Tensor, skips: &Tensor) -> Result<Tensor> {
    let [batch, steps, count] = emitted.sizes()?;
    let dtype = emitted.dtype();
    let device = emitted.device();
    let margin = Tensor::filled(&[batch, 2], NEVER.into(), dtype, device)?;
    let first = Tensor::positions(2 + count, device)?.expanded(&[batch, 2 + count])?;
    let mut reached =
        Vec::from([Tensor::map_as([&first], dtype, |[s]| s.eq(2).select(0.0, NEVER))?]);
    for step in 0..steps {
        let [skip, next, stay] = [0, 1, 2].map(|from| reached[step].sliced(1, from, count, 1));
        let inputs = [&stay, &next, &skip, skips, &emitted.select(1, step)?];
        let now = Tensor::map_as(inputs, dtype, |[stay, next, skip, skips, emitted]| {
            log_sum_exp(&[stay, next, skips.select(skip, NEVER)]) + emitted
        })?;
        reached.push(Tensor::cat(&[&margin, &now], 1)?);
    }
    Tensor::stack(&reached, 0)
}

/// Where every term is impossible so is the result, with a gradient of 0 rather than NaN.
fn log_sum_exp<'a>(terms: &[Expr<'a>]) -> Expr<'a> {
    let most = terms[1..].iter().fold(terms[0], |most, &term| most.maximum(term));
    let sum = terms[1..].iter().fold((terms[0] - most).exp(), |sum, &x| sum + (x - most).exp());
    most.eq(NEVER).select(NEVER, sum.log() + most)
}
