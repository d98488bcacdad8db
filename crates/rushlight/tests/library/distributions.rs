//! Samplers, by the moments and gradients of seeded draws. The conformance corpus has the densities.

use rushlight::distributions::*;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, assert_same, gradcheck_twice, gradient};

const DRAWS: usize = 20_000;

/// Asserts that the mean of the rows of `found` is within five standard errors of `expected`.
#[track_caller]
fn assert_mean(found: &Tensor, expected: &Tensor) {
    let errors = || -> Result<Vec<f64>> {
        let found = found.to(DType::F64)?;
        let error = found.std(0)? / (DRAWS as f64).sqrt() + expected.abs() * 1e-5 + 1e-7;
        ((found.mean(0)? - expected) / error).abs().to_vec()
    };
    let errors = errors().unwrap();
    assert!(errors.iter().all(|&error| error < 5.0), "{errors:?} standard errors from {expected}");
}

#[track_caller]
fn assert_moments(distribution: &impl Distribution) -> Result<()> {
    let (draws, mean) = (distribution.sample(DRAWS)?, distribution.mean()?.detach());
    assert!(!draws.requires_grad());
    assert_eq!(draws.dtype(), mean.dtype());
    assert_mean(&draws, &mean);
    assert_mean(&(&draws - mean).square(), &distribution.variance()?.detach());
    if let Ok(entropy) = distribution.entropy() {
        assert_mean(&-distribution.log_prob(&draws)?, &entropy.detach());
    }
    Ok(())
}

#[test]
fn draws_have_the_moments_and_entropy_of_their_distribution() -> Result<()> {
    manual_seed(1)?;
    for dtype in [DType::F32, DType::F64] {
        let a = tensor![0.3, 1.0, 2.5, 40.0].to(dtype)?;
        assert_moments(&Normal::new(&a, a.flip(0)?)?)?;
        assert_moments(&Laplace::new(-1.0, &a)?)?;
        assert_moments(&Uniform::new(-2.0, &a)?)?;
        assert_moments(&Gamma::new(&a, 2.0)?)?;
        assert_moments(&Beta::new(&a, 1.5)?)?;
        assert_moments(&Dirichlet::new(&a)?)?;
        assert_moments(&Independent::new(Normal::new(&a, 2.0)?, 1)?)?;
        assert_moments(&Bernoulli::from_logits(a.log())?)?;
        assert_moments(&Poisson::new(tensor![0.0, 0.2, 9.9, 10.0, 55.0, 1e6].to(dtype)?)?)?;
    }
    Ok(())
}

#[test]
fn counts_come_as_often_as_their_probabilities_say() -> Result<()> {
    manual_seed(2)?;
    let counts = Tensor::arange(20)?.to(DType::F32)?.narrow(0, 3, 17)?;
    for rate in [9.5, 10.5] {
        let poisson = Poisson::new(rate)?;
        assert_mean(&poisson.sample([DRAWS, 1])?.eq(&counts)?, &poisson.log_prob(&counts)?.exp());
    }
    let probs = tensor![[0.1, 0.0, 0.9], [0.5, 0.3, 0.2]];
    let many = Categorical::from_probs(&probs)?.sample(DRAWS)?;
    let one_each = Categorical::from_logits(&probs.log().expand([DRAWS, 2, 3])?)?.sample(())?;
    for draws in [many, one_each] {
        assert_mean(&draws.one_hot(3)?, &probs);
    }
    Ok(())
}

/// Gives each draw parameters of its own, so that its own gradient is seen.
#[track_caller]
fn assert_unbiased<D: Distribution>(make: impl Fn(&Tensor) -> Result<D>) -> Result<()> {
    let parameter = tensor![0.05, 0.7, 3.0, 200.0].with_grad()?;
    let (whole, each) = (make(&parameter)?, parameter.expand([DRAWS, 4])?.with_grad()?);
    let (draws, mean) = (make(&each)?.rsample(())?, whole.mean()?);
    let weights = tensor![1.0, -2.0, 3.0, 0.5];
    let expected = gradient(&((whole.variance()? + mean.square()) * &weights), &parameter)?;
    assert_mean(&gradient(&(draws.square() * weights), &each)?, &expected);
    Ok(())
}

#[test]
fn gradients_through_draws_are_those_of_the_moments() -> Result<()> {
    manual_seed(3)?;
    assert_unbiased(|a| Normal::new(a, a.sqrt()))?;
    assert_unbiased(|a| Laplace::new(a, a.sqrt()))?;
    assert_unbiased(|a| Uniform::new(-a, a * 2.0))?;
    assert_unbiased(|a| Gamma::new(a, 1.5))?;
    assert_unbiased(|a| Gamma::new(2.0, a))?;
    assert_unbiased(|a| Beta::new(a, 2.0))?;
    assert_unbiased(Dirichlet::new)
}

#[test]
fn a_gamma_draw_moves_with_its_quantile() -> Result<()> {
    manual_seed(4)?;
    for a in [0.5, 1.0, 2.5, 30.0] {
        let concentration = Tensor::full_as(200, a, DType::F64)?.with_grad()?;
        let draws = Gamma::new(&concentration, 1.0)?.rsample(())?;
        // The distribution function is x times the density times Σ xᵏ / (a (a + 1) … (a + k)).
        let (x, a) = (draws.detach(), concentration.with_grad()?);
        let density = Gamma::new(&a, 1.0)?.log_prob(&x)?.exp();
        let terms = (x.unsqueeze(1)? / (a.unsqueeze(1)? + Tensor::arange(120)?)).cumprod(1)?;
        let expected = -gradient(&(&density * terms.sum(1)?), &a)? / density;
        assert_same(&gradient(&draws, &concentration)?, &expected);
    }
    Ok(())
}

#[test]
fn tiny_concentrations_and_half_types_stay_in_the_support() -> Result<()> {
    manual_seed(5)?;
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        let a = tensor![1e-3, 1e-3, 2e-3].to(dtype)?;
        let (gamma, dirichlet) = (Gamma::new(&a, 1.0)?, Dirichlet::new(&a)?);
        let (beta, uniform) = (Beta::new(&a, &a)?, Uniform::new(&a + 1.0, 1.5)?);
        let densities = [
            gamma.log_prob(&gamma.sample(500)?)?,
            dirichlet.log_prob(&dirichlet.sample(500)?)?,
            beta.log_prob(&beta.sample(500)?)?,
            uniform.log_prob(&uniform.sample(500)?)?,
        ];
        for density in densities {
            assert_eq!(density.dtype(), dtype);
            assert!(density.isfinite().all(..)?.item::<bool>()?);
        }
    }
    Ok(())
}

#[test]
fn compiled_draws_are_the_eager_ones_and_new_each_time() -> Result<()> {
    let draw = |a: &Tensor| {
        let a = a.with_grad()?;
        let beta = Beta::new(&a, 2.0)?.rsample(3)?;
        let others = [Poisson::new(&a)?.sample(3)?, Laplace::new(0.0, &a)?.sample(3)?];
        let classes = Categorical::from_probs(&a)?.sample([3, 2])?.to(DType::F32)?;
        Tensor::cat(
            &[
                &beta.detach(),
                &gradient(&beta, &a)?.unsqueeze(0)?,
                &others[0],
                &others[1],
                &classes,
            ],
            0,
        )
    };
    let (compiled, a) = (compile(draw), tensor![0.5, 30.0]);
    manual_seed(6)?;
    let eager = [draw(&a)?, draw(&a)?];
    assert!(!eager[0].equal(&eager[1])?);
    manual_seed(6)?;
    eager.iter().for_each(|eager| assert_same(&compiled.call(&a).unwrap(), eager));
    assert!(compiled.call(&tensor![0.5, -1.0]).unwrap_err().message().contains("out of its range"));
    Ok(())
}

#[test]
fn densities_and_divergences_have_second_gradients() -> Result<()> {
    let (a, b) = (tensor![0.6, 2.5].to(DType::F64)?, tensor![1.5, 0.8].to(DType::F64)?);
    gradcheck_twice(&[&a, &b], |x| Gamma::new(&x[0], &x[1])?.log_prob(&(&x[0] + &x[1])))?;
    gradcheck_twice(&[&a, &b], |x| {
        kl_divergence(&Dirichlet::new(&x[0])?, &Dirichlet::new(&x[1])?)
    })?;
    gradcheck_twice(&[&a, &b], |x| {
        kl_divergence(&Categorical::from_probs(&x[0])?, &Categorical::from_logits(&x[1])?)
    })
}

#[test]
fn a_masked_class_passes_no_nan_to_the_gradient() -> Result<()> {
    let logits = tensor![0.0, 0.0, f32::NEG_INFINITY].with_grad()?;
    let policy = Categorical::from_logits(&logits)?;
    let loss =
        policy.entropy()? + policy.log_prob(&Tensor::new(0))? + kl_divergence(&policy, &policy)?;
    assert_close(&gradient(&loss, &logits)?, &[0.5, -0.5, 0.0]);
    Ok(())
}

#[test]
fn what_lies_out_of_range_is_refused() -> Result<()> {
    assert_refused(Normal::new(0.0, tensor![1.0, 0.0]), "scale must be above 0");
    assert_refused(Normal::new(f64::NAN, 1.0), "loc must be a number");
    assert_refused(Uniform::new(1.0, 1.0), "high - low must be above 0");
    assert_refused(Categorical::from_probs(&tensor![0.0, 0.0]), "over their sum");
    assert_refused(Poisson::new(1.0)?.log_prob(&tensor![0.5]), "a whole number");
    assert_refused(Dirichlet::new(&tensor![1.0, 1.0])?.log_prob(&tensor![0.5, 0.6]), "add up to 1");
    let batch = Categorical::from_logits(&Tensor::zeros([2, 3])?)?;
    assert_refused(batch.log_prob(&tensor![3, 0]), "0 to 2");
    assert_refused(batch.rsample(()), "`sample`");
    Ok(())
}

#[test]
fn draws_of_a_multivariate_normal_have_its_moments() -> Result<()> {
    manual_seed(8)?;
    let (loc, covariance) = (tensor![[1.0, -2.0], [0.0, 3.0]], tensor![[2.0, -1.0], [-1.0, 1.0]]);
    let covariance = covariance.with_grad()?;
    let draws = MultivariateNormal::new(&loc, &covariance)?.rsample([100, 400])?;
    assert_eq!(draws.shape(), [100, 400, 2, 2]);
    let near = rushlight::CloseOptions::default().atol(0.05);
    assert!(draws.mean([0, 1])?.allclose_with(&loc, near)?);
    let found = (draws - &loc).flatten(0, 2)?.mt()?.cov()?;
    assert!(found.allclose_with(&covariance, near)?);
    assert!(gradient(&found, &covariance)?.allclose_with(&Tensor::ones([2, 2])?, near)?);

    assert_refused(MultivariateNormal::new(&loc, &covariance.tril(0)?), "must be symmetric");
    assert_refused(MultivariateNormal::from_scale_tril(&loc, &covariance), "lower triangular");
    assert_refused(MultivariateNormal::new(&loc, &-&covariance), "not positive definite");
    Ok(())
}
