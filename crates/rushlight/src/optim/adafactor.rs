//! Adafactor, which keeps a matrix's mean squares by row and by column alone.

use alloc::vec;
use alloc::vec::Vec;

use super::rules::all_non_negative;
use super::{TensorRule, TensorUpdate, Tensorwise};
use crate::error::ensure;
use crate::options::options;
use crate::tensor::shape::resized;
use crate::{DType, Keep, Result, Tensor};

/// Adafactor (Shazeer and Stern, 2018), as in `torch.optim`: the learning rate, which is 0.01
/// there, is the most that a step may be as a share of the weights' size.
pub type Adafactor = Tensorwise<AdafactorOptions>;

options! {
    /// The options of [`Adafactor`].
    pub struct AdafactorOptions {
        /// The power of the step that is the newest square's share of the average.
        beta2_decay: f64 = -0.8,
        /// The least denominator, which is the state's precision unless given, and the least size
        /// that the weights are taken to have.
        eps: (Option<f64>, f64) = (None, 1e-3),
        /// The root mean square that an update is clipped to.
        d: f64 = 1.0,
        /// The strength of the decoupled weight decay.
        weight_decay: f64 = 0.0,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl TensorRule for AdafactorOptions {
    fn update(&self, at: TensorUpdate, state: &mut [Tensor]) -> Result<Tensor> {
        let dtype = at.weight.dtype();
        let precision = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let eps = self.eps.0.unwrap_or(precision);
        let share = at.step.pow(self.beta2_decay)?;
        let squares = at.grad.square();
        let variance = if let [rows, columns] = state {
            *rows = rows.lerp(&squares.mean(Keep(-1))?, &share)?;
            *columns = columns.lerp(&squares.mean(Keep(-2))?, &share)?;
            rows.try_div(rows.mean(Keep(-2))?.clamp_min(eps)?)?.try_mul(&*columns)?
        } else {
            state[0] = state[0].lerp(&squares, &share)?;
            state[0].clone()
        };
        let update = Tensor::map_as([&at.grad, &variance], dtype, |[grad, variance]| {
            grad / variance.sqrt().maximum(eps)
        })?;

        let inputs = [&at.weight.square().mean(..)?, &update.square().mean(..)?, &at.lr, &at.step];
        let rate = Tensor::map_as(inputs, dtype, |[weight_square, update_square, lr, step]| {
            let rate = weight_square.sqrt().maximum(self.eps.1) * lr.minimum(1.0 / step.sqrt());
            let clipped = rate / (update_square.sqrt() / self.d).maximum(1);
            if self.maximize { -clipped } else { clipped }
        })?;
        Tensor::map_as([&at.weight, &update, &rate, &at.lr], dtype, |[weight, update, rate, lr]| {
            weight * (1 - lr * self.weight_decay) - update * rate
        })
    }

    fn state(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        let Some(rows) = weight.rank().checked_sub(2) else {
            return Ok(vec![("variance", weight.zeros_like())]);
        };
        let without =
            |dim| Tensor::full_as(&resized(weight.shape(), dim, 1)[..], 0, weight.dtype());
        Ok(vec![("row_var", without(rows + 1)?), ("col_var", without(rows)?)])
    }

    fn check(&self) -> Result<()> {
        let Self { beta2_decay, d, .. } = *self;
        ensure!(beta2_decay <= 0.0, Argument, "beta2_decay must be 0 or less, not {beta2_decay}");
        ensure!(d >= 1.0, Argument, "d must be 1 or more, not {d}");
        all_non_negative([("eps", self.eps.0.unwrap_or(0.0)), ("eps", self.eps.1)])?;
        all_non_negative([("the weight decay", self.weight_decay)])
    }
}
