//! L-BFGS, which takes all its parameters as one vector and learns their curvature from its last
//! few moves.

mod history;
mod line_search;

use alloc::vec::Vec;
use core::slice;

use history::History;
use line_search::{Trial, strong_wolfe};

use super::group::Number;
use super::rules::all_non_negative;
use super::state::single_bool;
use super::{Group, Optimizer};
use crate::autograd::set_grad_enabled;
use crate::context::{self, op};
use crate::error::ensure;
use crate::nn::Module;
use crate::options::options;
use crate::{DType, Gradients, Result, Tensor, Variable, no_grad, trace};

options! {
    /// The options of [`LBFGS`].
    pub struct LBFGSOptions {
        /// The most iterations in one step.
        max_iter: usize = 20,
        /// The most evaluations of the loss in one step, if not a quarter more than `max_iter`.
        max_eval: Option<usize> = None,
        /// A step ends once no element of the gradient is greater than this.
        tolerance_grad: f64 = 1e-7,
        /// A step ends once the loss, or every weight, changes by less than this.
        tolerance_change: f64 = 1e-9,
        /// How many moves are remembered, at most 10,000. Each takes twice the weights' memory.
        history_size: usize = 100,
        /// Whether to search each line for a point that meets the strong Wolfe conditions, as
        /// PyTorch's `line_search_fn="strong_wolfe"`.
        strong_wolfe: bool = false,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

/// Limited-memory BFGS, for a loss that is the same each time that it is evaluated.
///
/// It branches on values, so its step cannot be compiled. [`Optimizer::step`] is one iteration,
/// without a line search.
///
/// ```
/// # use rushlight::prelude::*;
/// let w = Variable::parameter(tensor![5.0, -3.0])?;
/// let options = optim::LBFGSOptions::default().strong_wolfe(true);
/// let optimizer = optim::LBFGS::with([w.clone()], 1.0, options)?;
/// optimizer.step_with(|| (w.get() - 1.0).square().sum(..))?;
/// assert!(w.get().allclose(&tensor![1.0, 1.0])?);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct LBFGS {
    group: Group,
    #[module(skip)]
    options: LBFGSOptions,
    iterations: Number,
    /// The last move, and the gradient before it.
    last_move: Variable,
    last_grad: Variable,
    history: History,
}

impl LBFGS {
    /// With PyTorch's defaults, among which is a learning rate `lr` of 1.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item = Variable>, lr: f64) -> Result<Self> {
        Self::with(parameters, lr, LBFGSOptions::default())
    }

    /// With these options.
    #[track_caller]
    pub fn with(
        parameters: impl IntoIterator<Item = Variable>,
        lr: f64,
        options: LBFGSOptions,
    ) -> Result<Self> {
        const MAX_HISTORY: usize = 10_000;
        op("optimizer", || {
            let LBFGSOptions { tolerance_grad, tolerance_change, history_size, .. } = options;
            all_non_negative([("tolerance_grad", tolerance_grad)])?;
            all_non_negative([("tolerance_change", tolerance_change)])?;
            let fits = (1..=MAX_HISTORY).contains(&history_size);
            ensure!(fits, Argument, "history_size must be from 1 to {MAX_HISTORY}");
            let group = Group::new(Vec::from_iter(parameters), lr, None)?;
            let parameters = group.parameters();
            let len = parameters.iter().map(|parameter| parameter.stored().numel()).sum();
            let dtype = parameters.iter().map(Variable::dtype).fold(DType::F32, DType::max);
            let zeros = Tensor::filled(&[len], 0.into(), dtype, parameters[0].device())?;
            Ok(Self {
                iterations: Number::new(0.0)?,
                last_move: Variable::buffer(zeros.clone())?,
                last_grad: Variable::buffer(zeros.clone())?,
                history: History::new(history_size, &zeros)?,
                group,
                options,
            })
        })
    }

    /// Takes up to `max_iter` iterations on `loss`, which it evaluates as often as it needs, and
    /// returns the first loss. If an evaluation fails, the weights are those of a whole iteration.
    #[doc(alias = "closure")]
    #[track_caller]
    pub fn step_with(&self, mut loss: impl FnMut() -> Result<Tensor>) -> Result<Tensor> {
        let mut evaluate = || {
            let loss = context::at(None, || set_grad_enabled(true, &mut loss))?;
            Ok((loss.detach(), self.flat_gradient(loss.backward()?)?))
        };
        op("LBFGS::step_with", || {
            self.prepare()?;
            no_grad(|| self.iterate(&mut evaluate))
        })
    }

    fn iterate(&self, evaluate: &mut dyn FnMut() -> Result<(Tensor, Tensor)>) -> Result<Tensor> {
        let LBFGSOptions { max_iter, tolerance_grad, tolerance_change, .. } = self.options;
        let max_eval = self.options.max_eval.unwrap_or(max_iter.saturating_add(max_iter / 4));
        let sign = if self.options.maximize { -1.0 } else { 1.0 };
        let (first_loss, mut grad) = evaluate()?;
        let mut loss = sign * number(&first_loss)?;
        let mut evaluations = 1;
        for iteration in 1..=max_iter {
            if greatest(&grad)? <= tolerance_grad {
                break;
            }
            let Some((direction, length)) = self.next_line(&grad)? else { break };
            let start = Trial { length: 0.0, loss, slope: number(&grad.dot(&direction)?)?, grad };
            let origin = self.weights()?;
            let mut try_at = |length: f64| {
                self.set_weights(&origin.add_scaled(&direction, length)?)?;
                evaluations += 1;
                let outcome = evaluate();
                self.set_weights(&origin)?;
                let (loss, grad) = outcome?;
                let slope = number(&grad.dot(&direction)?)?;
                Ok(Trial { length, loss: sign * number(&loss)?, slope, grad })
            };
            let reached = if self.options.strong_wolfe {
                let resolution = tolerance_change / greatest(&direction)?;
                strong_wolfe(start, length, resolution, &mut try_at)?
            } else if iteration < max_iter {
                try_at(length)?
            } else {
                // Nothing would use the loss there.
                Trial { length, ..start }
            };
            let moved = self.advance(&origin, &direction, reached.length)?;
            let has_settled = greatest(&moved)? <= tolerance_change
                || (reached.loss - loss).abs() < tolerance_change;
            if has_settled || evaluations >= max_eval {
                break;
            }
            (loss, grad) = (reached.loss, reached.grad);
        }
        Ok(first_loss)
    }

    /// Learns from the last move, and gives the direction and the length to try next, unless the
    /// loss does not fall that way.
    fn next_line(&self, grad: &Tensor) -> Result<Option<(Tensor, f64)>> {
        let done = self.iterations.get()?;
        let mut length = self.group.learning_rate()?;
        if done == 0.0 {
            length *= (1.0 / number(&grad.abs().sum(..)?)?).min(1.0);
        } else {
            self.history.learn(&self.last_move.get(), &grad.try_sub(self.last_grad.get())?)?;
        }
        self.iterations.set(done + 1.0)?;
        self.last_grad.set(grad)?;
        self.last_move.set(&grad.zeros_like())?;
        let direction = self.history.direction(grad)?;
        let is_level = number(&grad.dot(&direction)?)? > -self.options.tolerance_change;
        Ok(if is_level { None } else { Some((direction, length)) })
    }

    /// Moves the weights from `origin`, and returns the move.
    fn advance(&self, origin: &Tensor, direction: &Tensor, length: f64) -> Result<Tensor> {
        let moved = direction.try_mul(length)?;
        self.set_weights(&origin.try_add(&moved)?)?;
        self.last_move.set(&moved)?;
        Ok(moved)
    }

    fn prepare(&self) -> Result<()> {
        ensure!(
            !trace::is_tracing(),
            Compile,
            "L-BFGS branches on values; compile the loss, and take the step outside"
        );
        // The model may have been moved since the optimiser was made.
        let device = self.group.parameters()[0].device();
        self.last_move.to(device)?;
        self.last_grad.to(device)?;
        self.history.move_to(device)
    }

    /// The gradient to descend. It is zero for a parameter that has none.
    fn flat_gradient(&self, gradients: Gradients) -> Result<Tensor> {
        let gradients = gradients.for_step(self.group.parameters().iter())?;
        ensure!(!gradients.is_sharded(), Gradient, "this optimiser needs whole gradients");
        let flat = self.flattened(|parameter| match gradients.get(parameter) {
            Some(grad) if parameter.is_trainable() => grad.detach(),
            _ => parameter.stored().zeros_like(),
        })?;
        Ok(if self.options.maximize { flat.neg() } else { flat })
    }

    fn weights(&self) -> Result<Tensor> {
        self.flattened(|parameter| parameter.get().detach())
    }

    fn flattened(&self, part: impl Fn(&Variable) -> Tensor) -> Result<Tensor> {
        let flat = |parameter| part(parameter).flatten(0, -1)?.cast(self.last_move.dtype());
        let parts = self.group.parameters().iter().map(flat).collect::<Result<Vec<_>>>()?;
        Tensor::cat(&parts, 0)
    }

    fn set_weights(&self, flat: &Tensor) -> Result<()> {
        let mut start = 0;
        for parameter in self.group.parameters() {
            let shape = parameter.shape();
            let part = flat.sliced(0, start, shape.iter().product(), 1);
            start += part.numel();
            if parameter.is_trainable() {
                Variable::update([parameter], [&part.reshaped(&shape)?], |_, [new]| [new])?;
            }
        }
        Ok(())
    }
}

impl Optimizer for LBFGS {
    fn groups(&self) -> &[Group] {
        slice::from_ref(&self.group)
    }

    fn step_if(&self, gradients: Gradients, condition: Option<&Tensor>) -> Result<()> {
        op("step", || {
            self.prepare()?;
            let has_search = self.options.strong_wolfe;
            ensure!(!has_search, Argument, "a line search needs the loss; call `step_with`");
            let is_taken = condition.map_or(Ok(true), |taken| single_bool(taken)?.item())?;
            let grad = self.flat_gradient(gradients)?;
            if !is_taken || greatest(&grad)? <= self.options.tolerance_grad {
                return Ok(());
            }
            let Some((direction, length)) = self.next_line(&grad)? else { return Ok(()) };
            self.advance(&self.weights()?, &direction, length).map(drop)
        })
    }
}

fn number(single: &Tensor) -> Result<f64> {
    single.item()
}

fn greatest(vector: &Tensor) -> Result<f64> {
    number(&vector.abs().max()?)
}
