use rushlight::nn::NormOptions;
use rushlight::prelude::*;

use super::{channels_last, check_gradients, noise};
use crate::{assert_close, assert_refused, gradient, on_each_device};

fn training() -> NormOptions {
    NormOptions::default().training(true)
}

#[test]
fn rms_norm_passes_its_gradient_on() -> Result<()> {
    on_each_device(|| {
        let x = tensor![3.0, 4.0].with_grad()?;
        assert_close(&gradient(&x.rms_norm(2, None, 1e-6)?, &x)?, &[0.04525, -0.03394]);
        Ok(())
    })
}

#[test]
fn a_large_mean_costs_no_accuracy() -> Result<()> {
    on_each_device(|| {
        let (x, expected) = (tensor![[[10000.0, 10001.0, 10002.0]]], [-1.2247, 0.0, 1.2247]);
        assert_close(&x.layer_norm(3, None, None, 1e-5)?, &expected);
        assert_close(&x.batch_norm(None, None, None, training())?, &expected);
        assert_close(&x.instance_norm(None, None, None, training())?, &expected);
        assert_close(&x.group_norm(1, None, None, 1e-5)?, &expected);
        Ok(())
    })
}

#[test]
fn nor_does_an_outlier_in_first_place() -> Result<()> {
    manual_seed(0)?;
    let x = noise(&[100_000, 2])? + Tensor::full([1, 2], 3000.0)?.pad([0, 0, 0, 99_999])?;
    let norm = |x: &Tensor| x.batch_norm(None, None, None, training())?.narrow(0, 0, 2);
    assert_close(&norm(&x)?, &norm(&x.to(DType::F64)?)?.to_vec::<f64>()?);
    Ok(())
}

#[test]
fn norms_have_two_derivatives() -> Result<()> {
    let (rows, channels): (&[&[usize]], &[&[usize]]) =
        (&[&[2, 2, 3], &[2, 3], &[2, 3]], &[&[2, 4, 2, 2], &[4], &[4]]);
    check_gradients(rows, |x| x[0].layer_norm([2, 3], Some(&x[1]), Some(&x[2]), 0.1))?;
    check_gradients(&rows[..2], |x| x[0].rms_norm([2, 3], Some(&x[1]), 0.1))?;
    check_gradients(channels, |x| x[0].batch_norm(None, Some(&x[1]), Some(&x[2]), training()))?;
    check_gradients(channels, |x| x[0].group_norm(2, Some(&x[1]), Some(&x[2]), 0.1))?;
    check_gradients(&[&[2, 4]], |x| x[0].group_norm(2, None, None, 0.1))?;
    check_gradients(&channels[..2], |x| {
        x[0].instance_norm(None, Some(&x[1]), None, training().eps(0.1))
    })
}

/// The running mean and variance and the count, of a layer with only those.
fn statistics(layer: &impl Module) -> Result<Tensor> {
    let values = layer.state().into_iter().map(|(_, value)| value.get().reshape(-1));
    Tensor::cat(&values.collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn running_statistics_move_in_training_and_serve_in_evaluation() -> Result<()> {
    for compiled in [false, true] {
        let norm = nn::BatchNorm1d::with(1, NormOptions::default().affine(false).momentum(0.5))?;
        let step = rushlight::compile(|x: &Tensor| norm.forward(x));
        let forward = |x: &Tensor| if compiled { step.call(x) } else { norm.forward(x) };
        assert_close(&forward(&tensor![[1.0], [3.0]])?, &[-1.0, 1.0]);
        assert_close(&forward(&tensor![[5.0], [1.0]])?, &[1.0, -1.0]);
        assert_close(&statistics(&norm)?, &[2.0, 4.75, 2.0]);
        norm.eval()?;
        assert_close(&forward(&tensor![[2.0], [6.75]])?, &[0.0, 4.75f64.sqrt()]);
        assert_close(&statistics(&norm)?, &[2.0, 4.75, 2.0]);
    }
    Ok(())
}

#[test]
fn without_momentum_every_batch_has_an_equal_share() -> Result<()> {
    let norm = nn::BatchNorm1d::with(1, NormOptions::default().affine(false).momentum(None))?;
    let step = rushlight::compile(|x: &Tensor| norm.forward(x));
    for x in [tensor![[1.0], [3.0]], tensor![[5.0], [1.0]], tensor![[9.0], [11.0]]] {
        _ = step.call(&x)?;
    }
    assert_close(&statistics(&norm)?, &[5.0, 4.0, 3.0]);
    Ok(())
}

#[test]
fn half_inputs_meet_f32_weights() -> Result<()> {
    manual_seed(0)?;
    on_each_device(|| {
        let layers: [(&dyn Layer, DType); 5] = [
            (&nn::PReLU::new(2)?, DType::BF16),
            (&nn::LayerNorm::new(4)?, DType::F32),
            (&nn::RMSNorm::new(4)?, DType::F32),
            (&nn::BatchNorm2d::new(2)?, DType::BF16),
            (&nn::GroupNorm::new(1, 2)?, DType::F32),
        ];
        let x = channels_last(&noise(&[2, 2, 3, 4])?)?;
        for (layer, dtype) in layers {
            let y = rushlight::autocast(DType::BF16, || layer.forward(&x.to(DType::BF16)?))?;
            assert_eq!(y.dtype(), dtype);
            assert!((&y - layer.forward(&x)?).abs().amax(..)?.item::<f32>()? < 0.02);
            assert_eq!(y.sum(..)?.backward()?.of(&layer.parameters()[0])?.dtype(), DType::F32);
        }
        Ok(())
    })
}

#[test]
fn mistakes_are_explained() -> Result<()> {
    let x = Tensor::ones([1, 3, 4, 4])?;
    assert_refused(nn::LayerNorm::new(3)?.forward(&x), "cannot normalise [1, 3, 4, 4]");
    assert_refused(nn::BatchNorm2d::new(4)?.forward(&x), "needs a weight of [3], not [4]");
    assert_refused(nn::BatchNorm1d::new(3)?.forward(&x), "1 more size(s)");
    assert_refused(nn::BatchNorm1d::new(3)?.forward(&Tensor::ones([1, 3])?), "more than one value");
    assert_refused(nn::BatchNorm2d::new(3)?.forward(&x.to(DType::F64)?), "f64 and f32");
    assert_refused(x.batch_norm(None, None, None, NormOptions::default()), "running statistics");
    assert_refused(x.batch_norm(None, None, None, training().eps(0.0)), "eps must be positive");
    assert_refused(x.group_norm(0, None, None, 1e-5), "0 group(s)");
    Ok(())
}
