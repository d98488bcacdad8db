//! Losses that pull pairs together or push them apart.

use super::{Reduction, check_target, cross_entropy, loss_dtype, widened_map};
use crate::context::op;
use crate::error::ensure;
use crate::options::{options, setters};
use crate::{Result, Tensor};

/// The options of [`margin_ranking_loss_with`], [`hinge_embedding_loss_with`] and
/// [`cosine_embedding_loss_with`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct MarginOptions {
    margin: Option<f64>,
    reduction: Reduction,
}

setters! { MarginOptions:
    /// By default 1 for the hinge, and 0 for the others.
    margin: f64 => Some(margin);
    /// The mean, by default.
    reduction: Reduction;
}

/// The mean of `max(0, -target · (first - second))`: a target of 1 ranks `first` higher, and -1
/// `second`.
#[track_caller]
pub fn margin_ranking_loss(first: &Tensor, second: &Tensor, target: &Tensor) -> Result<Tensor> {
    margin_ranking_loss_with(first, second, target, MarginOptions::default())
}

/// [`margin_ranking_loss`], where the winner must lead by a margin.
#[track_caller]
pub fn margin_ranking_loss_with(
    first: &Tensor,
    second: &Tensor,
    target: &Tensor,
    options: MarginOptions,
) -> Result<Tensor> {
    let margin = options.margin.unwrap_or(0.0);
    let reduction = options.reduction;
    op("margin_ranking_loss", || {
        expect_same_rank([first, second, target])?;
        check_target(first, target)?;
        reduction.over([first, second, target], |[a, b, target]| (margin - target * (a - b)).relu())
    })
}

/// The mean of the distances `input` where the target is 1, and of `max(0, 1 - input)` where it is
/// -1.
#[track_caller]
pub fn hinge_embedding_loss(input: &Tensor, target: &Tensor) -> Result<Tensor> {
    hinge_embedding_loss_with(input, target, MarginOptions::default())
}

/// [`hinge_embedding_loss`], with another margin in place of 1.
#[track_caller]
pub fn hinge_embedding_loss_with(
    input: &Tensor,
    target: &Tensor,
    options: MarginOptions,
) -> Result<Tensor> {
    let margin = options.margin.unwrap_or(1.0);
    let reduction = options.reduction;
    op("hinge_embedding_loss", || {
        check_target(input, target)?;
        let dtype = loss_dtype(&[input])?;
        let losses = widened_map([input, target], dtype, |[x, target]| {
            target.ne(1).select((margin - x).relu(), 0) + target.ne(-1).select(x, 0)
        })?;
        reduction.of(&losses, dtype)
    })
}

/// With `cos` the cosine between matching rows: the mean of `1 - cos` where the target is 1, and
/// of `max(0, cos)` where it is -1.
#[track_caller]
pub fn cosine_embedding_loss(first: &Tensor, second: &Tensor, target: &Tensor) -> Result<Tensor> {
    cosine_embedding_loss_with(first, second, target, MarginOptions::default())
}

/// [`cosine_embedding_loss`], where unlike rows are free up to a cosine of the margin.
#[track_caller]
pub fn cosine_embedding_loss_with(
    first: &Tensor,
    second: &Tensor,
    target: &Tensor,
    options: MarginOptions,
) -> Result<Tensor> {
    let margin = options.margin.unwrap_or(0.0);
    let reduction = options.reduction;
    op("cosine_embedding_loss", || {
        let [a, b, y] = [first, second, target].map(Tensor::shape);
        let fits = y.len() <= 1 && a.len() == y.len() + 1 && b.len() == a.len();
        ensure!(
            fits,
            Shape,
            "expected two matrices and a target for each row, not {a:?}, {b:?} and {y:?}"
        );
        let dtype = loss_dtype(&[first, second])?;
        let dot = |a, b| widened_map([a, b], dtype, |[a, b]| a * b)?.sum(-1);
        let both = dot(first, second)?;
        let left = dot(first, first)?;
        let right = dot(second, second)?;
        check_target(&both, target)?;
        let losses = widened_map([&both, &left, &right, target], dtype, |[both, a, b, target]| {
            let cosine = both / ((a + 1e-12) * (b + 1e-12)).sqrt();
            target.eq(1).select(1 - cosine, target.eq(-1).select((cosine - margin).relu(), 0))
        })?;
        reduction.of(&losses, dtype)
    })
}

options! {
    /// The options of [`triplet_margin_loss_with`].
    pub struct TripletOptions {
        /// How much farther the negative must be.
        margin: f64 = 1.0,
        /// The order of the norm.
        p: f64 = 2.0,
        /// What is added to each difference.
        eps: f64 = 1e-6,
        /// Measures the negative from the positive, if that is nearer than the anchor.
        swap: bool = false,
        /// How the losses become a result.
        reduction: Reduction = Reduction::Mean,
    }
}

/// The mean of `max(0, d(anchor, positive) - d(anchor, negative) + 1)`, with `d` the distance
/// along the last dimension.
#[track_caller]
pub fn triplet_margin_loss(
    anchor: &Tensor,
    positive: &Tensor,
    negative: &Tensor,
) -> Result<Tensor> {
    triplet_margin_loss_with(anchor, positive, negative, TripletOptions::default())
}

/// [`triplet_margin_loss`], with options.
#[track_caller]
pub fn triplet_margin_loss_with(
    anchor: &Tensor,
    positive: &Tensor,
    negative: &Tensor,
    options: TripletOptions,
) -> Result<Tensor> {
    let TripletOptions { margin, p, eps, swap, reduction } = options;
    op("triplet_margin_loss", || {
        ensure!(margin > 0.0, Argument, "the margin must be positive, not {margin}");
        expect_same_rank([anchor, positive, negative])?;
        let dtype = loss_dtype(&[anchor, positive, negative])?;
        let distance = |a, b| widened_map([a, b], dtype, |[a, b]| a - b + eps)?.norm(p, -1);
        let near = distance(anchor, positive)?;
        let mut far = distance(anchor, negative)?;
        if swap {
            far = far.minimum(distance(positive, negative)?)?;
        }
        reduction.of(&widened_map([&near, &far], dtype, |[a, b]| (margin + a - b).relu())?, dtype)
    })
}

/// With `d` the distance between matching rows: the mean of `d²` where `matching` is true or 1,
/// and of `max(0, margin - d)²` where it is false, 0 or -1.
#[track_caller]
pub fn contrastive_loss(
    first: &Tensor,
    second: &Tensor,
    matching: &Tensor,
    margin: f64,
) -> Result<Tensor> {
    op("contrastive_loss", || {
        let dtype = loss_dtype(&[first, second])?;
        let squared = widened_map([first, second], dtype, |[a, b]| (a - b) * (a - b))?.sum(-1)?;
        check_target(&squared, matching)?;
        let losses = widened_map([&squared, matching], dtype, |[squared, matching]| {
            // The square root has no slope at 0, and equal rows have no direction to part in.
            let short = (margin - squared.eq(0).select(0, squared.sqrt())).relu();
            matching.gt(0).select(squared, short * short)
        })?;
        Reduction::Mean.of(&losses, dtype)
    })
}

/// [`cross_entropy`] over the cosines between all `queries` and `keys`, divided by `temperature`.
/// Key `i` is the right one for query `i`; any further keys are wrong for all.
#[track_caller]
pub fn info_nce_loss(queries: &Tensor, keys: &Tensor, temperature: f64) -> Result<Tensor> {
    op("info_nce_loss", || {
        ensure!(temperature > 0.0, Argument, "the temperature must be positive, not {temperature}");
        let q = queries.shape();
        let k = keys.shape();
        let fits = matches!((q, k), ([m, a], [n, b]) if m <= n && a == b);
        ensure!(
            fits,
            Shape,
            "expected a key of the same width for each query, not {q:?} and {k:?}"
        );
        let dtype = loss_dtype(&[queries, keys])?;
        let unit = |x: &Tensor| x.cast(dtype.widened())?.normalize(1);
        let logits = unit(queries)?.try_div(temperature)?.linear(&unit(keys)?, None)?;
        cross_entropy(&logits, &Tensor::positions(q[0], queries.device())?)?.cast(dtype)
    })
}

fn expect_same_rank(inputs: [&Tensor; 3]) -> Result<()> {
    let [a, b, c] = inputs.map(Tensor::shape);
    let same = a.len() == b.len() && a.len() == c.len();
    ensure!(same, Shape, "expected one number of dimensions, not {a:?}, {b:?} and {c:?}");
    Ok(())
}
