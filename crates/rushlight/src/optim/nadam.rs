//! Adam with Nesterov's momentum. It keeps one number for a whole parameter, the product of its
//! momenta so far, and so is not an elementwise rule.

use alloc::vec;
use alloc::vec::Vec;

use super::group::non_negative;
use super::{TensorRule, TensorUpdate, Tensorwise};
use crate::options::options;
use crate::{Result, Tensor};

/// NAdam (Dozat, 2016).
pub type NAdam = Tensorwise<NAdamOptions>;

options! {
    /// The options of [`NAdam`].
    pub struct NAdamOptions {
        /// How slowly the averages of the gradient and of its square move.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The strength of the weight decay.
        weight_decay: f64 = 0.0,
        /// How quickly the momentum rises from half the first beta to all of it.
        momentum_decay: f64 = 4e-3,
        /// Whether weights decay as in AdamW.
        decoupled_weight_decay: bool = false,
        /// Whether to climb rather than descend.
        maximize: bool = false,
    }
}

impl TensorRule for NAdamOptions {
    fn update(&self, at: TensorUpdate, state: &mut [Tensor]) -> Result<Tensor> {
        let inputs = [&at.step, &at.momentum, &at.lr, &state[2]];
        let [product, grad_rate, mean_rate, root] =
            Tensor::zip_map(inputs, |[step, beta, lr, product]| {
                let [now, next] = [step, step + 1].map(|step| {
                    beta * (1 - (step * (self.momentum_decay * libm::log(0.96))).exp() * 0.5)
                });
                let product = product * now;
                let root = (-(step * libm::log(self.betas.1)).expm1()).sqrt();
                [product, lr * (1 - now) / (1 - product), lr * next / (1 - product * next), root]
            })?;

        let [mean, square] = [&state[0], &state[1]];
        let inputs = [
            &at.weight,
            &at.grad,
            mean,
            square,
            &at.momentum,
            &at.lr,
            &grad_rate,
            &mean_rate,
            &root,
        ];
        let [weight, mean, square] = Tensor::zip_map(inputs, |inputs| {
            let [mut weight, grad, mean, square, beta, lr, grad_rate, mean_rate, root] = inputs;
            let mut grad = if self.maximize { -grad } else { grad };
            if self.decoupled_weight_decay {
                weight = weight * (1 - lr * self.weight_decay);
            } else if self.weight_decay != 0.0 {
                grad = grad + weight * self.weight_decay;
            }
            let mean = mean + (grad - mean) * (1 - beta);
            let square = square + (grad * grad - square) * (1.0 - self.betas.1);
            let step = (grad * grad_rate + mean * mean_rate) / (square.sqrt() / root + self.eps);
            [weight - step, mean, square]
        })?;
        state.clone_from_slice(&[mean, square, product]);
        Ok(weight)
    }

    fn state(&self, weight: &Tensor) -> Result<Vec<(&'static str, Tensor)>> {
        Ok(vec![
            ("exp_avg", weight.zeros_like()),
            ("exp_avg_sq", weight.zeros_like()),
            ("mu_product", Tensor::full_as((), 1, weight.dtype())?),
        ])
    }

    fn momentum(&self) -> Option<f64> {
        Some(self.betas.0)
    }

    fn check(&self) -> Result<()> {
        non_negative("momentum_decay", self.momentum_decay)?;
        super::adam::check(self.betas, self.eps, self.weight_decay)
    }
}
