use rushlight::nn::PoolOptions;
use rushlight::prelude::*;

use super::check_gradients;
use crate::{assert_close, assert_refused, gradient, on_each_device};

fn options() -> PoolOptions {
    PoolOptions::default()
}

#[test]
fn the_first_of_a_tie_gets_the_whole_gradient() -> Result<()> {
    on_each_device(|| {
        let x = tensor![[1.0, 5.0, 5.0]].with_grad()?;
        assert_close(&gradient(&x.max_pool1d(3)?, &x)?, &[0.0, 1.0, 0.0]);
        assert_close(&gradient(&x.adaptive_max_pool1d(2)?, &x)?, &[0.0, 2.0, 0.0]);
        Ok(())
    })
}

#[test]
fn padding_never_wins_and_nan_always_does() -> Result<()> {
    on_each_device(|| {
        let x = tensor![[f32::NEG_INFINITY, f32::NEG_INFINITY, 7.0, f32::NAN]].with_grad()?;
        let options = options().stride(1).padding(1);
        let (y, indices) = x.max_pool1d_with_indices(3, options.clone())?;
        assert_eq!(indices.to_vec::<i64>()?, [0, 2, 3, 3]);
        for y in [y, x.max_pool1d_with(3, options.clone())?] {
            assert_close(&y, &[f64::NEG_INFINITY, 7.0, f64::NAN, f64::NAN]);
            assert_close(&gradient(&y, &x)?, &[1.0, 0.0, 1.0, 2.0]);
        }
        let integers = tensor![[-5, -7]].to(DType::I32)?.max_pool1d_with(2, options)?;
        assert_eq!(integers.to_vec::<i64>()?, [-5, -5, -7]);
        Ok(())
    })
}

#[test]
fn a_window_that_steps_over_the_input_finds_nothing() -> Result<()> {
    let x = tensor![[3.0]].with_grad()?;
    let y = x.max_pool1d_with(2, options().padding(1).dilation(2))?;
    assert_close(&y, &[f64::NEG_INFINITY]);
    assert_close(&gradient(&y, &x)?, &[0.0]);
    Ok(())
}

#[test]
fn a_window_may_hold_more_positions_than_a_byte_can_number() -> Result<()> {
    let x = Tensor::arange(400.0)?.reshape([1, 20, 20])?.with_grad()?;
    assert_eq!(gradient(&x.max_pool2d(20)?, &x)?.argmax(..)?.item::<i64>()?, 399);
    Ok(())
}

#[test]
fn an_average_counts_padding_but_not_what_hangs_past_it() -> Result<()> {
    let (x, options) =
        (tensor![[6.0, 6.0, 6.0, 6.0]], options().stride(2).padding(1).ceil_mode(true));
    assert_close(&x.avg_pool1d_with(3, options.clone())?, &[4.0, 6.0, 3.0]);
    assert_close(&x.avg_pool1d_with(3, options.clone().count_include_pad(false))?, &[6.0; 3]);
    assert_close(&x.avg_pool1d_with(3, options.divisor_override(2))?, &[6.0, 9.0, 3.0]);
    Ok(())
}

#[test]
fn an_average_of_tiles_shares_its_gradient_in_any_order_of_strides() -> Result<()> {
    on_each_device(|| {
        let planes = tensor![
            [[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0, 8.0]],
            [[0.0, 4.0, 0.0, 0.0], [0.0, 0.0, 8.0, 0.0]]
        ];
        let channels_last = planes.permute([1, 2, 0])?.contiguous().permute([2, 0, 1])?;
        for x in [planes, channels_last] {
            let x = x.with_grad()?;
            let y = x.avg_pool2d(2)?;
            assert_close(&y, &[3.5, 5.5, 1.0, 2.0]);
            let weighted = y.try_mul(tensor![[[4.0, 8.0]], [[12.0, 16.0]]])?;
            let lines = [[1.0, 1.0, 2.0, 2.0], [3.0, 3.0, 4.0, 4.0]];
            assert_close(&gradient(&weighted, &x)?, &lines.map(|line| [line; 2]).concat().concat());
        }
        Ok(())
    })
}

#[test]
fn uneven_adaptive_windows_overlap() -> Result<()> {
    let x = tensor![[1.0, 2.0, 6.0, 4.0, f32::INFINITY]];
    assert_close(&nn::AdaptiveAvgPool1d::new(3).forward(&x)?, &[1.5, 4.0, f64::INFINITY]);
    assert_eq!(x.adaptive_max_pool1d_with_indices(3)?.1.to_vec::<i64>()?, [1, 2, 4]);
    Ok(())
}

#[test]
fn pools_have_two_derivatives() -> Result<()> {
    let (image, ragged) = (&[&[1, 2, 4, 5][..]], options().stride(2).padding(1).ceil_mode(true));
    check_gradients(image, |x| x[0].max_pool2d_with(3, ragged.clone().dilation([1, 2])))?;
    check_gradients(image, |x| x[0].avg_pool2d_with(3, ragged.clone()))?;
    check_gradients(image, |x| x[0].avg_pool2d([2, 1]))?;
    check_gradients(image, |x| x[0].max_pool3d(2))?;
    check_gradients(image, |x| x[0].adaptive_max_pool2d([3, 2]))?;
    check_gradients(image, |x| x[0].adaptive_avg_pool2d([3, 7]))?;
    check_gradients(image, |x| x[0].adaptive_avg_pool2d(1))
}

#[test]
fn mistakes_are_explained() -> Result<()> {
    let x = Tensor::ones([1, 3, 4, 4])?;
    assert_refused(nn::MaxPool2d::new(5).forward(&x), "MaxPool2d: a window spanning 5");
    assert_refused(x.max_pool2d(0), "kernel size must be at least 1");
    assert_refused(x.max_pool2d_with(2, options().padding(2)), "over half the kernel");
    assert_refused(x.max_pool2d_with(usize::MAX, options().ceil_mode(true)), "too many elements");
    assert_refused(x.avg_pool2d_with(2, options().dilation(2)), "no dilation");
    assert_refused(x.adaptive_avg_pool2d(usize::MAX), "too many elements");
    assert_refused(x.avg_pool1d(2), "expected [batch, channels, length]");
    Ok(())
}
