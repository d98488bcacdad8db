use rushlight::nn::Interpolation::{self, Area, Bicubic, Bilinear, Linear, Nearest, NearestExact};
use rushlight::nn::{ConvOptions, GridPadding, GridSampleOptions, InterpolateOptions, PadMode};
use rushlight::prelude::*;

use super::{check_gradients, noise};
use crate::{assert_close, assert_refused};

fn by(mode: Interpolation) -> InterpolateOptions {
    InterpolateOptions::default().mode(mode)
}

#[test]
fn each_padding_extends_an_edge_its_own_way() -> Result<()> {
    let pad = |pad: [isize; 2], mode| tensor![1, 2, 3].pad_with(pad, mode)?.to_vec::<i64>();
    assert_eq!(pad([2, 1], PadMode::Constant(9.0))?, [9, 9, 1, 2, 3, 9]);
    assert_eq!(pad([2, 2], PadMode::Reflect)?, [3, 2, 1, 2, 3, 2, 1]);
    assert_eq!(pad([2, 2], PadMode::Replicate)?, [1, 1, 1, 2, 3, 3, 3]);
    assert_eq!(pad([2, 2], PadMode::Circular)?, [2, 3, 1, 2, 3, 1, 2]);
    assert_eq!(pad([-1, 2], PadMode::Reflect)?, [2, 3, 2, 1]);
    assert_eq!(pad([-4, 3], PadMode::Replicate)?, [3, 3]);
    assert_eq!(pad([-1, 2], PadMode::Circular)?, [2, 3, 2, 3]);
    Ok(())
}

#[test]
fn each_interpolation_samples_its_own_way() -> Result<()> {
    let x = tensor![[[0.0, 4.0, 12.0]]];
    assert_close(&x.interpolate(2, by(Nearest))?, &[0.0, 4.0]);
    assert_close(&x.interpolate(2, by(NearestExact))?, &[0.0, 12.0]);
    assert_close(&x.interpolate(2, by(Area))?, &[2.0, 8.0]);
    assert_close(&x.interpolate(2, by(Linear))?, &[1.0, 10.0]);
    assert_close(&x.interpolate(5, by(Linear).align_corners(true))?, &[0.0, 2.0, 4.0, 8.0, 12.0]);
    // The factor itself places the samples, not the size that it rounds to.
    assert_close(&x.interpolate_by(&[0.8], by(Linear))?, &[0.5, 7.0]);
    assert_close(&nn::Upsample::new(2.0).forward(&x)?, &[0.0, 0.0, 4.0, 4.0, 12.0, 12.0]);
    let image = x.unsqueeze(0)?;
    assert_close(
        &image.interpolate_by(&[1.0, 2.2], by(Nearest))?,
        &[0.0, 0.0, 4.0, 4.0, 12.0, 12.0],
    );
    assert_close(&image.interpolate([1, 2], by(Bicubic))?, &[0.625, 10.328125]);
    assert_close(&image.interpolate([1, 2], by(Bilinear).antialias(true))?, &[1.5, 9.0]);
    Ok(())
}

#[test]
fn a_grid_finds_zeros_edges_or_mirrors_outside() -> Result<()> {
    let x = tensor![[[[2.0, 6.0, 10.0]]]];
    let grid = tensor![[[[-0.5, 0.0], [1.5, 0.0], [1e30, 0.0], [f32::NAN, 0.0]]]];
    let options = GridSampleOptions::default().align_corners(true);
    let sample = |padding| x.grid_sample(&grid, options.padding_mode(padding));
    assert_close(&sample(GridPadding::Zeros)?, &[4.0, 5.0, 0.0, 0.0]);
    assert_close(&sample(GridPadding::Border)?, &[4.0, 10.0, 10.0, 2.0]);
    assert_close(&sample(GridPadding::Reflection)?.narrow(-1, 0, 2)?, &[4.0, 8.0]);
    Ok(())
}

#[test]
fn an_affine_grid_can_transpose_an_image() -> Result<()> {
    manual_seed(0)?;
    let (x, swap) = (noise(&[1, 2, 3, 4])?, tensor![[[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]]);
    for aligned in [false, true] {
        let grid = swap.affine_grid([1, 2, 4, 3], aligned)?;
        let y = x.grid_sample(&grid, GridSampleOptions::default().align_corners(aligned))?;
        assert_close(&y, &x.transpose(2, 3)?.to_vec::<f64>()?);
    }
    Ok(())
}

#[test]
fn patches_go_into_channels_and_back() -> Result<()> {
    let (x, options) = (tensor![[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]], ConvOptions::default());
    let columns = x.im2col(2, options.clone())?;
    assert_close(&columns, &[1.0, 2.0, 2.0, 3.0, 4.0, 5.0, 5.0, 6.0]);
    assert_close(&columns.fold([2, 3], 2, options)?, &[1.0, 4.0, 3.0, 4.0, 10.0, 6.0]);
    let shuffled = nn::PixelShuffle::new(2).forward(&Tensor::arange(8)?.reshape([4, 1, 2])?)?;
    assert_eq!(shuffled.to_vec::<i64>()?, [0, 2, 1, 3, 4, 6, 5, 7]);
    assert_eq!(shuffled.pixel_unshuffle(2)?.to_vec::<i64>()?, [0, 1, 2, 3, 4, 5, 6, 7]);
    Ok(())
}

#[test]
fn resampling_has_two_derivatives() -> Result<()> {
    let image = &[&[1, 2, 3, 4][..]];
    check_gradients(image, |x| x[0].pad_with([2, -1, 1, 0], PadMode::Reflect)?.pad([0, 1]))?;
    check_gradients(image, |x| x[0].interpolate([4, 3], by(Bicubic)))?;
    check_gradients(&[&[4, 6]], |x| x[0].fold([2, 3], 2, ConvOptions::default().padding([1, 0])))?;
    for (mode, padding) in [(Bilinear, GridPadding::Reflection), (Bicubic, GridPadding::Zeros)] {
        let options = GridSampleOptions::default().mode(mode).padding_mode(padding);
        check_gradients(&[image[0], &[1, 2, 2, 2]], |x| x[0].grid_sample(&(&x[1] * 1.5), options))?;
    }
    Ok(())
}

#[test]
fn mistakes_are_explained() -> Result<()> {
    let x = Tensor::ones([1, 3, 4, 4])?;
    assert_refused(x.pad([1, 1, 1]), "two amounts for each");
    assert_refused(x.pad([-3, -2]), "cuts more than there is");
    assert_refused(x.pad([isize::MAX, isize::MAX]), "too many elements");
    assert_refused(x.pad_with([4, 0], PadMode::Reflect), "needs more than the 4");
    assert_refused(x.interpolate(2, by(Linear)), "does not suit the shape");
    assert_refused(x.interpolate(2, by(Nearest).align_corners(true)), "no corners");
    assert_refused(x.interpolate_by(&[f64::NAN], by(Bilinear)), "must be positive");
    assert_refused(x.interpolate_by(&[1e300], by(Bilinear)), "too many elements");
    assert_refused(x.grid_sample(&x, GridSampleOptions::default()), "at a grid of [1, 3, 4, 4]");
    assert_refused(x.pixel_shuffle(2), "do not divide by 4");
    assert_refused(x.pixel_unshuffle(usize::MAX), "too many elements");
    Ok(())
}
