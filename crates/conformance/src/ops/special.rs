//! Special functions, statistics and sparse ops.

use rushlight::nn::{BagMode, BagOptions};
use rushlight::{CovOptions, QuantileInterpolation, Result, SparseTensor, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "cdist" => a.tensor("x1").cdist(a.tensor("x2"), a.float("p"))?;
    "cov" => cov(a)?;
    "digamma" => a.input().digamma();
    "embedding_bag" => embedding_bag(a)?;
    "erfc" => a.input().erfc();
    "erfinv" => a.input().erfinv();
    "histc" => a.input().histc(a.size("bins")?, a.float("min"), a.float("max"))?;
    "i0" => a.input().i0();
    "lgamma" => a.input().lgamma();
    "logcumsumexp" => a.input().logcumsumexp(a.int("dim"))?;
    "logit" => match a.maybe("eps", Args::float) {
        Some(eps) => a.input().logit_with(eps),
        None => a.input().logit(),
    };
    "median" => a.input().median()?;
    "median.dim" => a.input().median_dim(&*a.dims())?;
    "nanmean" => a.input().nanmean(&*a.dims())?;
    "nansum" => a.input().nansum(&*a.dims())?;
    "quantile" => quantiles(a, &[a.float("q")])?.select(0, 0)?;
    "quantile.list" => quantiles(a, &a.floats("q"))?;
    "sinc" => a.input().sinc();
    "sparse.mm" => {
        let matrix = SparseTensor::coo(a.tensor("indices"), a.tensor("values"), a.array("size")?)?;
        matrix.mm(a.tensor("dense"))?
    };
    "unique" => Vec::from(<[Tensor; 3]>::from(a.input().unique()?));
    "xlogy" => a.input().xlogy(a.tensor("other"))?;
}

fn cov(a: &Args) -> Result<Tensor> {
    let mut options = CovOptions::default().correction(a.float("correction"));
    if let Some(weights) = a.maybe("fweights", Args::tensor) {
        options = options.fweights(weights);
    }
    if let Some(weights) = a.maybe("aweights", Args::tensor) {
        options = options.aweights(weights);
    }
    a.input().cov_with(options)
}

fn embedding_bag(a: &Args) -> Result<Tensor> {
    let mode = match a.text("mode") {
        "sum" => BagMode::Sum,
        "mean" => BagMode::Mean,
        _ => BagMode::Max,
    };
    let mut options =
        BagOptions::default().mode(mode).include_last_offset(a.flag("include_last_offset"));
    if let Some(offsets) = a.maybe("offsets", Args::tensor) {
        options = options.offsets(offsets);
    }
    if let Some(weights) = a.maybe("per_sample_weights", Args::tensor) {
        options = options.per_sample_weights(weights);
    }
    if let Some(padding) = a.maybe("padding_idx", Args::int) {
        options = options.padding_idx(padding);
    }
    a.input().embedding_bag(a.tensor("weight"), options)
}

fn quantiles(a: &Args, q: &[f64]) -> Result<Tensor> {
    let interpolation = match a.text("interpolation") {
        "linear" => QuantileInterpolation::Linear,
        "lower" => QuantileInterpolation::Lower,
        "higher" => QuantileInterpolation::Higher,
        "midpoint" => QuantileInterpolation::Midpoint,
        _ => QuantileInterpolation::Nearest,
    };
    a.input().quantile_with(q, &*a.dims(), interpolation)
}
