//! Regression by a Gaussian process. L-BFGS finds its length scale, amplitude and noise by maximising
//! the marginal likelihood, which it differentiates through a Cholesky factorisation.

use std::f64::consts::TAU;

use rushlight::TriangularOptions;
use rushlight::prelude::*;

const POINTS: usize = 300;
const NOISE: f64 = 0.1;

/// Each setting is held as its logarithm, so that it stays positive.
#[derive(Module)]
struct Process {
    log_length: Variable,
    log_amplitude: Variable,
    log_noise: Variable,
}

impl Process {
    fn new() -> Result<Self> {
        let setting = || Variable::parameter(Tensor::full_as((), 0, DType::F64)?);
        Ok(Self { log_length: setting()?, log_amplitude: setting()?, log_noise: setting()? })
    }

    /// The squared exponential kernel, between each of `a` and each of `b`.
    fn covariance(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let distances = (a.unsqueeze(1)? - b) / self.log_length.get().exp();
        Ok((2 * self.log_amplitude.get() - distances.square() / 2).exp())
    }

    /// The Cholesky factor of the covariance of what is observed at `x`.
    fn factor(&self, x: &Tensor) -> Result<Tensor> {
        let identity = Tensor::eye_as(x.numel(), x.numel(), x.dtype())?;
        (self.covariance(x, x)? + identity * (2 * self.log_noise.get()).exp()).cholesky()
    }

    /// Minus the log of the marginal likelihood, for each point.
    fn loss(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let factor = self.factor(x)?;
        let whitened = factor.solve_triangular(&y.unsqueeze(1)?, TriangularOptions::default())?;
        // The determinant itself is far too small for any float.
        let half_log_det = factor.diagonal(0, 0, 1)?.log().mean(..)?;
        Ok(whitened.square().mean(..)? / 2 + half_log_det + TAU.ln() / 2.0)
    }

    /// The mean and the standard deviation of the function at `places`.
    fn predict(&self, x: &Tensor, y: &Tensor, places: &Tensor) -> Result<(Tensor, Tensor)> {
        let between = self.covariance(x, places)?;
        let weights = between.cholesky_solve(&self.factor(x)?)?;
        let variance = (2 * self.log_amplitude.get()).exp() - (&between * &weights).sum(0)?;
        Ok((y.matmul(&weights)?, variance.sqrt()))
    }
}

fn truth(x: &Tensor) -> Tensor {
    x.map(|x| x.sin() + (x * 3).cos() / 2)
}

fn main() -> Result<()> {
    manual_seed(0)?;
    let x = Tensor::rand(POINTS)?.to(DType::F64)? * 10;
    let y = truth(&x) + x.randn_like()? * NOISE;

    let process = Process::new()?;
    let options = optim::LBFGSOptions::default().max_iter(30).strong_wolfe(true);
    let optimizer = optim::LBFGS::with(process.parameters(), 1.0, options)?;
    let first = optimizer.step_with(|| process.loss(&x, &y))?.item::<f64>()?;
    println!("loss from {first:.3} to {:.3}", process.loss(&x, &y)?.item::<f64>()?);
    let noise = process.log_noise.get().exp().item::<f64>()?;
    println!("noise {noise:.3}, and in truth {NOISE}");

    let places = Tensor::linspace(0.0, 10.0, 200)?.to(DType::F64)?;
    let (mean, deviation) = no_grad(|| process.predict(&x, &y, &places))?;
    let errors = (mean - truth(&places)).abs();
    let error = errors.mean(..)?.item::<f64>()?;
    let covered = errors.lt(2 * deviation)?.to(DType::F64)?.mean(..)?.item::<f64>()?;
    println!(
        "mean error {error:.3}; {:.0}% of the truth is within two deviations",
        100.0 * covered
    );
    assert!((noise / NOISE - 1.0).abs() < 0.2 && error < NOISE / 2.0 && covered > 0.8);
    Ok(())
}
