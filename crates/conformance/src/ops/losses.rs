//! Losses, embedding and attention.

use rushlight::nn::{self, Reduction};
use rushlight::{Result, Tensor};

use crate::args::Args;
use crate::table::table;

table! { |a| -> Vec<Tensor>;
    "binary_cross_entropy" => nn::binary_cross_entropy_with(a.input(), target(a), bce(a))?;
    "binary_cross_entropy_with_logits" => {
        let options = given(bce(a), a, "pos_weight", nn::BceOptions::pos_weight);
        nn::binary_cross_entropy_with_logits_with(a.input(), target(a), options)?
    };
    "cosine_embedding_loss" => {
        nn::cosine_embedding_loss_with(a.tensor("input1"), a.tensor("input2"), target(a), margin(a))?
    };
    "cross_entropy" => nn::cross_entropy_with(a.input(), target(a), ignoring(a, smoothed(a)))?;
    "cross_entropy.probabilities" => nn::cross_entropy_with(a.input(), target(a), smoothed(a))?;
    "ctc_loss" => {
        let log_probs = a.tensor("log_probs");
        let targets = a.tensor("targets");
        let inputs = lengths(a, "input_lengths")?;
        let labels = lengths(a, "target_lengths")?;
        let options = nn::CtcOptions::default().blank(a.size("blank")?).reduction(reduction(a));
        let options = options.zero_infinity(a.flag("zero_infinity"));
        nn::ctc_loss_with(log_probs, targets, &inputs, &labels, options)?
    };
    "embedding" => a.input().embedding(a.tensor("weight"), a.maybe("padding_idx", Args::int))?;
    "gaussian_nll_loss" => {
        let options = nn::GaussianNllOptions::default().full(a.flag("full")).eps(a.float("eps"));
        let options = options.reduction(reduction(a));
        nn::gaussian_nll_loss_with(a.input(), target(a), a.tensor("var"), options)?
    };
    "hinge_embedding_loss" => {
        nn::hinge_embedding_loss_with(a.input(), target(a), margin(a))?
    };
    "huber_loss" => {
        let options = nn::HuberOptions::default().delta(a.float("delta"));
        nn::huber_loss_with(a.input(), target(a), options.reduction(reduction(a)))?
    };
    "kl_div" => {
        let options = nn::KlDivOptions::default().log_target(a.flag("log_target"));
        nn::kl_div_with(a.input(), target(a), options.reduction(reduction(a)))?
    };
    "l1_loss" => nn::l1_loss_with(a.input(), target(a), reduction(a))?;
    "margin_ranking_loss" => {
        nn::margin_ranking_loss_with(a.tensor("input1"), a.tensor("input2"), target(a), margin(a))?
    };
    "mse_loss" => nn::mse_loss_with(a.input(), target(a), reduction(a))?;
    "nll_loss" => nn::nll_loss_with(a.input(), target(a), ignoring(a, classes(a)))?;
    "poisson_nll_loss" => {
        let options = nn::PoissonNllOptions::default().log_input(a.flag("log_input"));
        let options = options.full(a.flag("full")).eps(a.float("eps")).reduction(reduction(a));
        nn::poisson_nll_loss_with(a.input(), target(a), options)?
    };
    "scaled_dot_product_attention" => {
        let mut options = nn::AttentionOptions::default().is_causal(a.flag("is_causal"));
        if let Some(scale) = a.maybe("scale", Args::float) {
            options = options.scale(scale);
        }
        let options = given(options, a, "attn_mask", nn::AttentionOptions::attn_mask);
        let [q, k, v] = ["query", "key", "value"].map(|name| a.tensor(name));
        nn::scaled_dot_product_attention(q, k, v, options.enable_gqa(a.flag("enable_gqa")))?
    };
    "smooth_l1_loss" => {
        let options = nn::SmoothL1Options::default().beta(a.float("beta"));
        nn::smooth_l1_loss_with(a.input(), target(a), options.reduction(reduction(a)))?
    };
    "soft_margin_loss" => nn::soft_margin_loss_with(a.input(), target(a), reduction(a))?;
    "triplet_margin_loss" => {
        let options = nn::TripletOptions::default().margin(a.float("margin")).p(a.float("p"));
        let options = options.eps(a.float("eps")).swap(a.flag("swap")).reduction(reduction(a));
        let [anchor, near, far] = ["anchor", "positive", "negative"].map(|name| a.tensor(name));
        nn::triplet_margin_loss_with(anchor, near, far, options)?
    };
}

/// `options`, with the tensor called `name` set if it is not null.
fn given<T>(options: T, a: &Args, name: &str, set: fn(T, &Tensor) -> T) -> T {
    match a.maybe(name, Args::tensor) {
        Some(tensor) => set(options, tensor),
        None => options,
    }
}

fn target<'a>(a: &'a Args) -> &'a Tensor {
    a.tensor("target")
}

fn reduction(a: &Args) -> Reduction {
    match a.text("reduction") {
        "none" => Reduction::None,
        "mean" => Reduction::Mean,
        "sum" => Reduction::Sum,
        "batchmean" => Reduction::BatchMean,
        other => panic!("there is no reduction {other}"),
    }
}

fn bce(a: &Args) -> nn::BceOptions {
    given(nn::BceOptions::default().reduction(reduction(a)), a, "weight", nn::BceOptions::weight)
}

fn classes(a: &Args) -> nn::CrossEntropyOptions {
    let options = nn::CrossEntropyOptions::default().reduction(reduction(a));
    given(options, a, "weight", nn::CrossEntropyOptions::weight)
}

fn smoothed(a: &Args) -> nn::CrossEntropyOptions {
    classes(a).label_smoothing(a.float("label_smoothing"))
}

fn ignoring(a: &Args, options: nn::CrossEntropyOptions) -> nn::CrossEntropyOptions {
    options.ignore_index(a.int("ignore_index") as i64)
}

fn lengths(a: &Args, name: &str) -> Result<Tensor> {
    let lengths: Vec<_> = a.ints(name).into_iter().map(|length| length as i64).collect();
    Tensor::from_slice(&lengths, lengths.len())
}

fn margin(a: &Args) -> nn::MarginOptions {
    nn::MarginOptions::default().margin(a.float("margin")).reduction(reduction(a))
}
