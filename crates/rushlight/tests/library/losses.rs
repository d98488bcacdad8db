//! Losses: their values, their edges, their gradients and their warning.

use rushlight::autograd::gradcheck;
use rushlight::nn::{CrossEntropyOptions, Reduction};
use rushlight::prelude::*;

use super::{assert_close, assert_refused, gradcheck_twice, gradient, on_each_device, warnings_of};

#[test]
fn binary_cross_entropy_does_not_saturate() -> Result<()> {
    on_each_device(|| {
        let each = || nn::BceOptions::default().reduction(Reduction::None);
        let (x, target) = (tensor![200.0, -200.0].with_grad()?, tensor![0.0, 1.0]);
        let loss = nn::binary_cross_entropy_with_logits_with(&x, &target, each())?;
        assert_close(&loss, &[200.0, 200.0]);
        assert_close(&gradient(&loss, &x)?, &[1.0, -1.0]);

        let p = tensor![1.0, 0.0, 1.0, 0.0].with_grad()?;
        let loss = nn::binary_cross_entropy_with(&p, &tensor![0.0, 1.0, 1.0, 0.0], each())?;
        assert_close(&loss, &[100.0, 100.0, 0.0, 0.0]);
        assert_close(&gradient(&loss, &p)?, &[1e12, -1e12, 0.0, 0.0]);
        Ok(())
    })
}

#[test]
fn an_ignored_label_is_not_counted_and_gets_no_gradient() -> Result<()> {
    on_each_device(|| {
        let x = Tensor::zeros([2, 4])?.with_grad()?;
        let loss = nn::cross_entropy(&x, &tensor![1, -100])?;
        assert_close(&loss, &[4f64.ln()]);
        assert_close(&gradient(&loss, &x)?, &[0.25, -0.75, 0.25, 0.25, 0.0, 0.0, 0.0, 0.0]);

        let loss = nn::cross_entropy(&x, &tensor![-100, -100])?;
        assert_close(&loss, &[f64::NAN]);
        assert_close(&gradient(&loss, &x)?, &[0.0; 8]);
        Ok(())
    })
}

#[test]
fn targets_that_cannot_be_meant_are_refused() -> Result<()> {
    on_each_device(|| {
        let x = Tensor::zeros([2, 4])?;
        assert_refused(nn::cross_entropy(&x, &tensor![1, 4]), "4 is out of range");
        assert_refused(nn::nll_loss(&x, &tensor![1, -1]), "-1 is out of range");
        assert_refused(nn::cross_entropy(&x, &tensor![[1], [2]]), "labels of [2], not [2, 1]");
        assert_refused(nn::cross_entropy(&x, &tensor![1.0, 2.0]), "convert labels");
        assert_refused(nn::mse_loss(&x, &Tensor::zeros([3])?), "cannot broadcast");
        Ok(())
    })?;
    let (logit, one) = (tensor![-2.0], tensor![1.0]);
    assert_refused(nn::binary_cross_entropy(&logit, &one), "binary_cross_entropy_with_logits");
    assert_refused(nn::gaussian_nll_loss(&one, &one, &logit), "a variance is negative");
    let compiled = compile(|var: &Tensor| nn::gaussian_nll_loss(&one, &one, var));
    assert_eq!(compiled.call(&logit).unwrap_err().message(), "a variance is negative");
    Ok(())
}

#[test]
fn a_target_that_broadcasts_is_reported_once_for_each_line() -> Result<()> {
    let (column, row) = (Tensor::zeros([3, 1])?, Tensor::ones([3])?);
    let line = line!() + 3;
    let warnings = warnings_of(|| {
        for _ in 0..3 {
            assert_close(&nn::mse_loss(&column, &row)?, &[1.0]);
            assert_close(&nn::huber_loss(&row, &column)?, &[0.5]);
            assert_close(&nn::l1_loss(&row, &row.unsqueeze(0)?)?, &[0.0]);
        }
        Ok(())
    })?;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert!(warnings[0].starts_with("mse_loss: the input is [3, 1] but the target is [3]"));
    assert!(warnings[0].contains(&format!("{}:{line}:", file!())), "{}", warnings[0]);
    Ok(())
}

#[test]
fn losses_beyond_pytorch_follow_their_definitions() -> Result<()> {
    on_each_device(|| {
        let (p, t) = (tensor![[0.25, 0.75], [1.0, 0.0]], tensor![[0.0, 1.0], [0.0, 1.0]]);
        let expected = -(0.75f64.ln() + 1e-8f64.ln()) / 2.0;
        assert_close(&nn::cross_entropy_on_probabilities(&p, &t)?, &[expected]);
        assert_close(&nn::dice_loss(&p, &t)?, &[1.0 - 2.5 / 5.0]);

        let x = tensor![0.0, 0.0, -500.0, 500.0, 500.0].with_grad()?;
        let each = nn::FocalOptions::default().gamma(0.5).reduction(Reduction::None);
        let loss = nn::focal_loss_with(&x, &tensor![1.0, 0.0, 1.0, 0.0, 1.0], each)?;
        let even = 0.5f64.sqrt() * 2f64.ln();
        assert_close(&loss, &[0.25 * even, 0.75 * even, 125.0, 375.0, 0.0]);
        assert_close(&gradient(&loss, &x)?.narrow(0, 2, 3)?, &[-0.25, 0.75, 0.0]);

        let a = tensor![[3.0, 4.0], [3.0, 4.0], [0.0, 0.0]].with_grad()?;
        let loss = nn::contrastive_loss(&a, &a.zeros_like(), &tensor![true, false, false], 7.0)?;
        assert_close(&loss, &[(25.0 + 4.0 + 49.0) / 3.0]);
        assert_close(&gradient(&loss, &a)?, &[2.0, 8.0 / 3.0, -0.8, -3.2 / 3.0, 0.0, 0.0]);

        let (queries, keys) = (tensor![[2.0, 0.0], [0.0, 3.0]], tensor![[5.0, 0.0], [0.0, 1.0]]);
        assert_close(&nn::info_nce_loss(&queries, &keys, 0.5)?, &[(-2f64).exp().ln_1p()]);
        Ok(())
    })
}

#[test]
fn ctc_sums_over_every_alignment() -> Result<()> {
    on_each_device(|| {
        // Of the 8 equally likely paths of 3 steps, 6 spell "1", 1 spells "11" and 1 nothing.
        let x = Tensor::zeros([3, 4, 2])?.with_grad()?;
        let (steps, lengths) = (tensor![3, 3, 3, 2], tensor![1, 2, 0, 2]);
        let each = nn::CtcOptions::default().reduction(Reduction::None);
        let loss = |targets: &Tensor, options| {
            nn::ctc_loss_with(&x.log_softmax(2)?, targets, &steps, &lengths, options)
        };
        let expected = [(8.0f64 / 6.0).ln(), 8f64.ln(), 8f64.ln(), f64::INFINITY];
        assert_close(&loss(&tensor![[1, -1], [1, 1], [9, 9], [1, 1]], each)?, &expected);
        assert_close(&loss(&tensor![1, 1, 1, 1, 1], each)?, &expected);
        let finite = loss(&tensor![1, 1, 1, 1, 1], each.zero_infinity(true))?;
        assert_close(&gradient(&finite, &x)?.select(1, 3)?, &[0.0; 6]);
        assert!(loss(&tensor![1, 1, 1, 1], each).is_err(), "too few labels for the lengths");
        Ok(())
    })
}

#[test]
fn half_logits_are_summed_in_f32_and_stay_f32_under_autocast() -> Result<()> {
    let x = Tensor::full_as([40_000, 8], 0, DType::F16)?;
    let labels = Tensor::full([40_000], 3)?;
    let loss = nn::cross_entropy(&x, &labels)?;
    assert_eq!((loss.dtype(), loss.item::<f64>()?), (DType::F16, 2.080_078_125));
    let loss = rushlight::autocast(DType::F16, || nn::cross_entropy(&x, &labels))?;
    assert_eq!(loss.dtype(), DType::F32);
    assert_close(&loss, &[8f64.ln()]);
    Ok(())
}

#[test]
fn losses_have_first_and_second_derivatives() -> Result<()> {
    type Loss = fn(&Tensor, &Tensor) -> Result<Tensor>;
    fn weighted() -> CrossEntropyOptions {
        CrossEntropyOptions::default().weight(&tensor![0.5, 2.0, 1.0]).ignore_index(-7)
    }
    let losses: [Loss; 23] = [
        nn::mse_loss,
        nn::l1_loss,
        nn::huber_loss,
        nn::soft_margin_loss,
        nn::poisson_nll_loss,
        nn::binary_cross_entropy_with_logits,
        nn::focal_loss,
        nn::cross_entropy,
        |x, y| {
            nn::smooth_l1_loss_with(
                x,
                y,
                nn::SmoothL1Options::default().beta(0.7).reduction(Reduction::None),
            )
        },
        |x, y| nn::binary_cross_entropy(&x.sigmoid(), &y.sigmoid()),
        |x, y| nn::dice_loss(&x.sigmoid(), &y.sigmoid()),
        |x, y| nn::kl_div(x, &y.exp()),
        |x, y| nn::gaussian_nll_loss(x, y, &y.exp()),
        |x, y| nn::cross_entropy_on_probabilities(&x.sigmoid(), y),
        |x, y| nn::cross_entropy(&(x * y), &tensor![2, 0]),
        |x, y| nn::cross_entropy_with(&(x * y), &tensor![1, -7], weighted()),
        |x, y| nn::cross_entropy_with(&(x * y), &tensor![1, 2], weighted().label_smoothing(0.2)),
        |x, y| nn::nll_loss_with(&(x * y), &tensor![0, 1], weighted()),
        |x, y| {
            nn::cosine_embedding_loss_with(
                x,
                y,
                &tensor![1, -1],
                nn::MarginOptions::default().margin(-1.0).reduction(Reduction::Sum),
            )
        },
        |x, y| nn::triplet_margin_loss(x, y, &(x + y * 0.1)),
        |x, y| nn::contrastive_loss(x, y, &tensor![1, 0], 9.0),
        |x, y| nn::info_nce_loss(x, y, 0.3),
        |x, y| {
            let steps = Tensor::cat(&[x, y], 0)?;
            nn::ctc_loss(&steps, &tensor![1, 1], &Tensor::new(4), &Tensor::new(2))
        },
    ];
    on_each_device(|| {
        let x = tensor![[0.3, -1.2, 0.0], [2.0, 0.4, -0.6]];
        let y = tensor![[1.1, 0.2, -0.5], [0.1, 0.8, -0.9]];
        losses.iter().try_for_each(|loss| gradcheck_twice(&[&x, &y], |x| loss(&x[0], &x[1])))?;
        let signs = tensor![[1, -1, 1], [-1, -1, 1]];
        gradcheck(&[&x, &y], |x| nn::margin_ranking_loss(&x[0], &x[1], &signs))?;
        gradcheck(&[&x], |x| nn::hinge_embedding_loss(&x[0], &signs))
    })
}
