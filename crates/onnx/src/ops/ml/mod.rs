//! The domain `ai.onnx.ml`: scikit-learn's scalers, encoders, linear models and tree ensembles.
//!
//! Where its specification is silent, as on two classes with one score, ONNX Runtime decides.

mod forest;
pub(super) mod labels;
pub(super) mod trees;

use rushlight::{DType, Keep, Result, Tensor};

use super::{Call, Operator, many, moves, plain, same, zip};
use crate::Value;
use crate::error::{bail, ensure};

const TRANSFORMS: [&str; 4] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"];

pub(super) const OPERATORS: &[Operator] = &[
    plain("ai.onnx.ml.Scaler", |n| {
        let inputs = [&n.x(0)?, &numbers(n, "offset", 0.0)?, &numbers(n, "scale", 1.0)?];
        zip(inputs, |[x, offset, scale]| (x - offset) * scale)?.to(DType::F32)
    }),
    plain("ai.onnx.ml.Normalizer", |n| {
        let x = n.x(0)?.to(DType::F32)?;
        let norm = match n.choice("norm", &["MAX", "L1", "L2"])? {
            "MAX" => x.amax(Keep(-1))?,
            "L1" => x.norm(1.0, Keep(-1))?,
            _ => x.norm(2.0, Keep(-1))?,
        };
        zip([&x, &norm], |[x, norm]| norm.eq(0).select(x, x / norm))
    }),
    same("ai.onnx.ml.Binarizer", |n| {
        let x = n.x(0)?;
        x.gt(n.float("threshold", 0.0))?.to(x.dtype())
    }),
    same("ai.onnx.ml.Imputer", impute),
    moves("ai.onnx.ml.ArrayFeatureExtractor", |n, x| {
        as_rows(x)?.index_select(-1, &n.x(1)?.reshape(-1)?)
    }),
    plain("ai.onnx.ml.FeatureVectorizer", |n| {
        let widths = n.sizes("inputdimensions", n.input_count(), 0)?;
        let part = |(input, width): (usize, usize)| {
            let x = as_rows(&n.x(input)?)?.flatten(1, -1)?.to(DType::F32)?;
            let kept = width.min(x.size(1)?);
            x.narrow(1, 0, kept)?.pad([0, width - kept])
        };
        Tensor::cat(&widths.into_iter().enumerate().map(part).collect::<Result<Vec<_>>>()?, 1)
    }),
    plain("ai.onnx.ml.LinearRegressor", |n| {
        let scores = linear(n)?;
        let targets = n.count("targets", Some(1))?;
        let found = scores.size(-1)?;
        ensure!(found == targets, Shape, "the coefficients give {found} targets, not {targets}");
        transformed(&scores, n.choice("post_transform", &TRANSFORMS)?)
    }),
    many("ai.onnx.ml.LinearClassifier", |n| {
        let scores = linear(n)?;
        let transform = n.choice("post_transform", &TRANSFORMS)?;
        let labels = labels::of_classes(n, "classlabels_ints")?;
        if scores.size(-1)? > 1 {
            return classified(&labels, &scores, transformed(&scores, transform)?);
        }
        let ranks = Tensor::cat(&[&scores.neg(), &scores], 1)?;
        if transform == "LOGISTIC" {
            return classified(&labels, &ranks, ranks.sigmoid());
        }
        classified(&labels, &ranks, Tensor::cat(&[&scores.rsub(1)?, &scores], 1)?)
    }),
    // A map for each row would only repeat the labels, so the scores stay a matrix.
    same("ai.onnx.ml.ZipMap", |n| as_rows(&n.x(0)?)),
];

/// A list of floats, which may be one for all features.
fn numbers(n: &Call, name: &'static str, default: f32) -> Result<Tensor> {
    match n.floats(name) {
        Some(list @ [_, ..]) => Tensor::from_slice(list, list.len()),
        _ => Tensor::full((), default),
    }
}

/// A vector is one row of features.
fn as_rows(x: &Tensor) -> Result<Tensor> {
    if x.rank() == 1 { x.unsqueeze(0) } else { Ok(x.clone()) }
}

fn impute(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let (missing, fill) = match (n.floats("imputed_value_floats"), n.ints("imputed_value_int64s")) {
        (Some(fill @ [_, ..]), _) => {
            let marker = n.float("replaced_value_float", 0.0);
            let missing = if marker.is_nan() { x.isnan() } else { x.eq(marker)? };
            (missing, Tensor::from_slice(fill, fill.len())?)
        }
        (_, Some(fill @ [_, ..])) => {
            (x.eq(n.int("replaced_value_int64", 0))?, Tensor::from_slice(fill, fill.len())?)
        }
        _ => bail!(Format, "it has no imputed values"),
    };
    missing.where_(fill.to(x.dtype())?, &x)
}

fn linear(n: &Call) -> Result<Tensor> {
    let x = as_rows(&n.x(0)?)?.to(DType::F32)?;
    let [_, features] = x.sizes()?;
    let weight = numbers(n, "coefficients", 0.0)?.reshape((-1, features))?;
    x.linear(&weight, None)?.try_add(numbers(n, "intercepts", 0.0)?)
}

/// Applies one of the [`TRANSFORMS`] to rows of scores.
fn transformed(scores: &Tensor, transform: &str) -> Result<Tensor> {
    /// A smaller score means that no tree voted for the class.
    const LEAST_VOTE: f64 = 1e-7;
    match transform {
        // ONNX Runtime leaves a lone score as it is.
        _ if scores.size(-1)? == 1 => Ok(scores.clone()),
        "SOFTMAX" => scores.softmax(-1),
        "LOGISTIC" => Ok(scores.sigmoid()),
        "SOFTMAX_ZERO" => {
            scores.map(|x| x.abs().gt(LEAST_VOTE).select(x, f64::NEG_INFINITY)).softmax(-1)
        }
        _ => Ok(scores.clone()),
    }
}

/// A classifier's outputs: the label of the greatest of each row of `ranks`, and the `scores`.
fn classified(labels: &Value, ranks: &Tensor, scores: Tensor) -> Result<Vec<Value>> {
    Ok(vec![labels::picked(labels, &ranks.argmax(-1)?)?, scores.into()])
}
