//! Distributions. Each is built from the arguments whose names are a prefix and a parameter's.

use rushlight::distributions::*;
use rushlight::{Result, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "Bernoulli.entropy" => bernoulli(a, "")?.entropy()?;
    "Bernoulli.kl" => kl_divergence(&bernoulli(a, "p_")?, &bernoulli(a, "q_")?)?;
    "Bernoulli.log_prob" => bernoulli(a, "")?.log_prob(a.tensor("value"))?;
    "Beta.entropy" => beta(a, "")?.entropy()?;
    "Beta.kl" => kl_divergence(&beta(a, "p_")?, &beta(a, "q_")?)?;
    "Beta.log_prob" => beta(a, "")?.log_prob(a.tensor("value"))?;
    "Categorical.entropy" => categorical(a, "")?.entropy()?;
    "Categorical.kl" => kl_divergence(&categorical(a, "p_")?, &categorical(a, "q_")?)?;
    "Categorical.log_prob" => categorical(a, "")?.log_prob(a.tensor("value"))?;
    "Dirichlet.entropy" => dirichlet(a, "")?.entropy()?;
    "Dirichlet.kl" => kl_divergence(&dirichlet(a, "p_")?, &dirichlet(a, "q_")?)?;
    "Dirichlet.log_prob" => dirichlet(a, "")?.log_prob(a.tensor("value"))?;
    "Gamma.entropy" => gamma(a, "")?.entropy()?;
    "Gamma.kl" => kl_divergence(&gamma(a, "p_")?, &gamma(a, "q_")?)?;
    "Gamma.log_prob" => gamma(a, "")?.log_prob(a.tensor("value"))?;
    "Laplace.entropy" => laplace(a, "")?.entropy()?;
    "Laplace.kl" => kl_divergence(&laplace(a, "p_")?, &laplace(a, "q_")?)?;
    "Laplace.log_prob" => laplace(a, "")?.log_prob(a.tensor("value"))?;
    "MultivariateNormal.entropy" => multivariate(a, "")?.entropy()?;
    "MultivariateNormal.kl" => kl_divergence(&multivariate(a, "p_")?, &multivariate(a, "q_")?)?;
    "MultivariateNormal.log_prob" => multivariate(a, "")?.log_prob(a.tensor("value"))?;
    "Normal.entropy" => normal(a, "")?.entropy()?;
    "Normal.kl" => kl_divergence(&normal(a, "p_")?, &normal(a, "q_")?)?;
    "Normal.log_prob" => normal(a, "")?.log_prob(a.tensor("value"))?;
    "Poisson.kl" => kl_divergence(&poisson(a, "p_")?, &poisson(a, "q_")?)?;
    "Poisson.log_prob" => poisson(a, "")?.log_prob(a.tensor("value"))?;
    "Uniform.entropy" => uniform(a, "")?.entropy()?;
    "Uniform.kl" => kl_divergence(&uniform(a, "p_")?, &uniform(a, "q_")?)?;
    "Uniform.log_prob" => uniform(a, "")?.log_prob(a.tensor("value"))?;
}

fn optional<'a>(a: &'a Args, prefix: &str, name: &str) -> Option<&'a Tensor> {
    a.maybe(&format!("{prefix}{name}"), Args::tensor)
}

fn given<'a>(a: &'a Args, prefix: &str, name: &str) -> &'a Tensor {
    a.tensor(&format!("{prefix}{name}"))
}

fn bernoulli(a: &Args, prefix: &str) -> Result<Bernoulli> {
    match optional(a, prefix, "probs") {
        Some(probs) => Bernoulli::from_probs(probs),
        None => Bernoulli::from_logits(given(a, prefix, "logits")),
    }
}

fn beta(a: &Args, prefix: &str) -> Result<Beta> {
    Beta::new(given(a, prefix, "concentration1"), given(a, prefix, "concentration0"))
}

fn categorical(a: &Args, prefix: &str) -> Result<Categorical> {
    match optional(a, prefix, "probs") {
        Some(probs) => Categorical::from_probs(probs),
        None => Categorical::from_logits(given(a, prefix, "logits")),
    }
}

fn dirichlet(a: &Args, prefix: &str) -> Result<Dirichlet> {
    Dirichlet::new(given(a, prefix, "concentration"))
}

fn gamma(a: &Args, prefix: &str) -> Result<Gamma> {
    Gamma::new(given(a, prefix, "concentration"), given(a, prefix, "rate"))
}

fn laplace(a: &Args, prefix: &str) -> Result<Laplace> {
    Laplace::new(given(a, prefix, "loc"), given(a, prefix, "scale"))
}

fn multivariate(a: &Args, prefix: &str) -> Result<MultivariateNormal> {
    let loc = given(a, prefix, "loc");
    match optional(a, prefix, "covariance_matrix") {
        Some(covariance) => MultivariateNormal::new(loc, covariance),
        None => MultivariateNormal::from_scale_tril(loc, &given(a, prefix, "scale_tril").tril(0)?),
    }
}

fn normal(a: &Args, prefix: &str) -> Result<Normal> {
    Normal::new(given(a, prefix, "loc"), given(a, prefix, "scale"))
}

fn poisson(a: &Args, prefix: &str) -> Result<Poisson> {
    Poisson::new(given(a, prefix, "rate"))
}

fn uniform(a: &Args, prefix: &str) -> Result<Uniform> {
    Uniform::new(given(a, prefix, "low"), given(a, prefix, "high"))
}
