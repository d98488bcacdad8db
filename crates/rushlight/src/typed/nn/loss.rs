//! The losses. Each gives a single number; where the options keep every loss, name the result's
//! shape, which is then checked.

use crate::Result;
use crate::nn::{self, CrossEntropyOptions};
use crate::typed::rules::{CrossEntropy, Matches};
use crate::typed::tensor::run;
use crate::typed::{Dim, Shape, Typed};

macro_rules! losses {
    ($($rule:ident: $($name:ident($first:ident $(, $operand:ident $shape:ident)*))*;)*) => {$($(
        #[doc = concat!("[`nn::", stringify!($name), "`], typed.")]
        #[track_caller]
        pub fn $name<S: Shape $(+ $rule<$shape>)* $(, $shape: Shape)*>(
            $first: &Typed<S> $(, $operand: &Typed<$shape>)*
        ) -> Result<Typed<()>> {
            run(stringify!($name), &[$first $(, $operand)*], || nn::$name($first $(, $operand)*))
        }
    )*)*};
}

losses! {
    CrossEntropy: cross_entropy(input, target T) nll_loss(input, target T);
    Matches:
        mse_loss(input, target T)
        l1_loss(input, target T)
        huber_loss(input, target T)
        smooth_l1_loss(input, target T)
        poisson_nll_loss(input, target T)
        gaussian_nll_loss(input, target T, var V)
        kl_div(input, target T)
        binary_cross_entropy(input, target T)
        binary_cross_entropy_with_logits(input, target T)
        cross_entropy_on_probabilities(input, target T)
        soft_margin_loss(input, target T)
        focal_loss(input, target T)
        dice_loss(input, target T)
        hinge_embedding_loss(input, target T)
        margin_ranking_loss(first, second R, target T)
        triplet_margin_loss(anchor, positive P, negative N);
}

/// [`nn::cross_entropy_with`], for labels. The result's shape `O` is that of the labels if the
/// options keep each loss, and otherwise `shape![]`.
#[track_caller]
pub fn cross_entropy_with<O: Shape, S: Shape + CrossEntropy<T>, T: Shape>(
    input: &Typed<S>,
    target: &Typed<T>,
    options: CrossEntropyOptions,
) -> Result<Typed<O>> {
    run("cross_entropy", &[input, target], || nn::cross_entropy_with(input, target, options))
}

/// [`nn::cosine_embedding_loss`], typed.
#[track_caller]
pub fn cosine_embedding_loss<Batch: Dim, Width: Dim>(
    first: &Typed<(Batch, Width)>,
    second: &Typed<(Batch, Width)>,
    target: &Typed<(Batch,)>,
) -> Result<Typed<()>> {
    run("cosine_embedding_loss", &[first, second, target], || {
        nn::cosine_embedding_loss(first, second, target)
    })
}

/// [`nn::ctc_loss`], for padded targets.
#[track_caller]
pub fn ctc_loss<Time: Dim, Batch: Dim, Classes: Dim, Longest: Dim>(
    log_probs: &Typed<(Time, Batch, Classes)>,
    targets: &Typed<(Batch, Longest)>,
    input_lengths: &Typed<(Batch,)>,
    target_lengths: &Typed<(Batch,)>,
) -> Result<Typed<()>> {
    run("ctc_loss", &[log_probs, targets, input_lengths, target_lengths], || {
        nn::ctc_loss(log_probs, targets, input_lengths, target_lengths)
    })
}
