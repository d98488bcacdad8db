//! Transforms of images. The expected numbers are torchvision 0.29's.

use rushlight::data::image::{self, ColorJitterOptions, ErasingOptions, GridOptions};
use rushlight::data::image::{ResizedCropOptions, RotateOptions};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, assert_same, on_each_device};

fn pattern(shape: &[usize]) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|i: usize| (i * 37 % 101) as f32 / 100.0);
    Tensor::from_slice(&Vec::from_iter(values), shape)
}

/// Checks the shape, and a sum in which neighbours have other weights.
#[track_caller]
fn assert_digest(found: Result<Tensor>, shape: &[usize], expected: f64) {
    let found = found.unwrap();
    let values = found.to_vec::<f64>().unwrap().into_iter().enumerate();
    let sum: f64 = values.map(|(i, value)| value * (i * 7 % 13 + 1) as f64).sum();
    assert_eq!(found.shape(), shape);
    assert!((sum - expected).abs() < 2e-3, "found {sum}, expected {expected}");
}

#[test]
fn transforms_follow_torchvision() -> Result<()> {
    let x = Tensor::arange(8.0)?.reshape([1, 2, 4])?;
    assert_close(&image::resize_shorter(&x, 1)?, &[2.714286, 4.285714]);
    assert_close(&image::center_crop(&x, [1, 1])?, &[2.0]);
    assert_close(&image::normalize(&x, [1.0], [2.0])?.sum(..)?, &[10.0]);
    assert_refused(image::center_crop(&x, [3, 1]), "cannot cut [3, 1] from [2, 4]");
    let corner = |_| image::random_crop(&image::random_flip(&x)?, [2, 3])?.to_vec::<i64>();
    let corners = (0..64).map(corner).collect::<Result<std::collections::BTreeSet<_>>>()?;
    assert!(corners.iter().map(|crop| crop[0]).eq(0..4));
    Ok(())
}

#[test]
fn resizing_gives_torchvisions_values_in_any_layout() -> Result<()> {
    on_each_device(|| {
        let planes = pattern(&[3, 23, 31])?;
        let pixels = planes.permute([1, 2, 0])?.contiguous().permute([2, 0, 1])?;
        for x in [&planes, &pixels] {
            assert_digest(image::resize(x, [7, 9]), &[3, 7, 9], 655.8725);
            assert_digest(image::resize(x, [30, 12]), &[3, 30, 12], 3773.3891);
            assert_digest(image::resize(x, [23, 40]), &[3, 23, 40], 9542.5648);
            assert_digest(image::resize(x, [1, 1]), &[3, 1, 1], 5.4944);
        }
        let batch = pattern(&[2, 9, 11, 3])?.permute([0, 3, 1, 2])?.narrow(3, 2, 8)?.flip(2)?;
        let general = image::resize(&batch.to(DType::F64)?, [4, 13])?;
        assert_same(&image::resize(&batch, [4, 13])?, &general);
        for view in [batch.flip(3)?, batch.transpose(2, 3)?, batch.narrow(3, 1, 1)?.flip(3)?] {
            let general = image::resize(&view.to(DType::F64)?, [5, 3])?;
            assert_same(&image::resize(&view, [5, 3])?, &general);
        }

        let bytes = (pixels * 255.0).to(DType::U8)?.narrow(2, 1, 30)?;
        let (rounded, exact) = (image::resize(&bytes, [7, 9])?, image::to_float(&bytes)?);
        let error = image::to_float(&rounded)? - image::resize(&exact, [7, 9])?;
        assert_eq!(rounded.dtype(), DType::U8);
        assert!(error.abs().max()?.item::<f64>()? < 0.501 / 255.0);
        Ok(())
    })
}

#[test]
fn colours_change_as_in_torchvision() -> Result<()> {
    on_each_device(|| {
        let (x, shape) = (pattern(&[3, 5, 8])?, [3, 5, 8]);
        assert_digest(image::adjust_brightness(&x, 1.3), &shape, 503.804);
        assert_digest(image::adjust_contrast(&x, 1.6), &shape, 407.84);
        assert_digest(image::adjust_saturation(&x, 0.4), &shape, 412.9725);
        assert_digest(image::adjust_hue(&x, 0.2), &shape, 380.76);
        assert_digest(image::adjust_hue(&x, -0.45), &shape, 355.864);
        assert_digest(image::rgb_to_grayscale(&x), &[1, 5, 8], 135.907);
        let shape = [2, 3, 5, 8];
        assert_digest(image::adjust_contrast(&pattern(&shape)?, 0.3), &shape, 841.2324);
        assert_close(&image::adjust_hue(&Tensor::full([3, 1, 1], 0.3)?, 0.1)?, &[0.3; 3]);
        assert_refused(image::adjust_brightness(&x.to(DType::U8)?, 1.0), "u8");
        Ok(())
    })
}

#[test]
fn rotation_is_torchvisions() -> Result<()> {
    on_each_device(|| {
        let (x, grey) = (pattern(&[3, 5, 8])?, RotateOptions::default().fill(0.5));
        assert_digest(image::rotate(&x, 25.0), &[3, 5, 8], 356.19);
        assert_digest(image::rotate(&x, 180.0), &[3, 5, 8], 420.92);
        assert_digest(image::rotate_with(&x, -100.0, grey.expand(true)), &[3, 9, 8], 725.29);
        assert_digest(image::rotate_with(&x, 90.0, grey.expand(true)), &[3, 8, 5], 420.02);
        assert_digest(image::rotate_with(&x, -90.0, grey.expand(true)), &[3, 8, 5], 397.45);
        let (shape, smooth) = ([2, 3, 5, 8], grey.interpolation(nn::Interpolation::Bilinear));
        assert_digest(image::rotate_with(&pattern(&shape)?, 33.0, smooth), &shape, 811.3829);
        assert_digest(
            image::random_rotation_with(&x, (25.0, 25.0), grey.fill(0.0)),
            &[3, 5, 8],
            356.19,
        );
        Ok(())
    })
}

#[test]
fn grids_are_torchvisions() -> Result<()> {
    let (x, stretch) = (pattern(&[5, 1, 2, 3])?, GridOptions::default().normalize(true));
    assert_digest(image::make_grid(&x), &[3, 6, 27], 297.2);
    let narrow = stretch.nrow(2).padding(1).pad_value(0.5);
    assert_digest(image::make_grid_with(&(&x * 3.0 - 1.0), narrow), &[3, 10, 9], 937.5567);
    assert_digest(image::make_grid_with(&x, stretch.scale_each(true)), &[3, 6, 27], 302.9671);
    let range = stretch.value_range(Some((0.2, 0.7)));
    assert_digest(image::make_grid_with(&x, range), &[3, 6, 27], 323.66);
    Ok(())
}

#[test]
fn a_resized_crop_has_the_area_and_ratio_asked_for() -> Result<()> {
    manual_seed(0)?;
    let x = Tensor::arange(160.0)?.reshape([1, 10, 16])?;
    // A tenth of the area, four times as wide as high, is 2 by 8.
    let exact = ResizedCropOptions::default().scale((0.1, 0.1)).ratio((4.0, 4.0));
    let mut corners = std::collections::BTreeSet::new();
    for _ in 0..1200 {
        let crop = image::random_resized_crop_with(&x, [2, 8], exact)?;
        let corner = crop.min()?.item::<i64>()? as usize;
        assert_same(&crop, &x.narrow(1, corner / 16, 2)?.narrow(2, corner % 16, 8)?);
        corners.insert(corner);
    }
    assert_eq!(corners.len(), 9 * 9);
    // No square has the whole area, so it is the middle.
    let square = exact.scale((1.0, 1.0)).ratio((1.0, 1.0));
    assert_same(&image::random_resized_crop_with(&x, [10, 10], square)?, &x.narrow(2, 3, 10)?);
    assert_refused(image::random_resized_crop_with(&x, [2, 2], exact.scale((1.0, 0.5))), "scale");
    Ok(())
}

#[test]
fn jitter_and_erasing_stay_within_their_ranges() -> Result<()> {
    manual_seed(0)?;
    let x = Tensor::full([3, 10, 16], 0.5)?;
    let jitter = |_| image::color_jitter(&x, ColorJitterOptions::default().brightness(0.4));
    let jittered = Tensor::stack(&(0..200).map(jitter).collect::<Result<Vec<_>>>()?, 0)?;
    assert!((0.3..0.31).contains(&jittered.min()?.item::<f64>()?));
    assert!((0.69..0.7).contains(&jittered.max()?.item::<f64>()?));

    let exact = ErasingOptions::default().p(0.25).scale((0.1, 0.1)).ratio((0.25, 0.25));
    let mut erased = 0;
    for _ in 0..400 {
        let zeros = image::random_erasing_with(&x, exact)?.eq(0)?;
        let lines =
            [zeros.any([0, 2])?.sum(..)?.item::<i64>()?, zeros.any([0, 1])?.sum(..)?.item()?];
        assert!(lines == [0, 0] || (lines == [2, 8] && zeros.sum(..)?.item::<i64>()? == 48));
        erased += lines[0] / 2;
    }
    assert!((75..125).contains(&erased));
    let noisy = image::random_erasing_with(&x, exact.p(1.0).value(None))?;
    assert_eq!(noisy.ne(0.5)?.sum(..)?.item::<i64>()?, 48);
    Ok(())
}

#[test]
fn mixed_labels_say_how_much_of_each_image_there_is() -> Result<()> {
    manual_seed(0)?;
    // Each image is 1 in the channel of its class.
    let labels = tensor![2, 0, 1];
    let images = labels.one_hot(3)?.to(DType::F32)?.reshape([3, 3, 1, 1])?.repeat([1, 1, 6, 9])?;
    for mix in [image::mixup, image::cutmix] {
        for _ in 0..30 {
            let (mixed, shares) = mix(&images, &labels, 3, 1.0)?;
            assert_same(&mixed.mean([2, 3])?, &shares);
            // The first is mixed with the last.
            assert_eq!(shares.i((0, 0))?.item::<f32>()?, 0.0);
        }
    }
    for alpha in [0.001, 0.2, 4.0] {
        let share = |_| image::mixup(&images, &labels, 3, alpha)?.1.i((0, 2));
        let shares = Tensor::stack(&(0..600).map(share).collect::<Result<Vec<_>>>()?, 0)?;
        let variance = (&shares - 0.5).square().mean(..)?.item::<f64>()?;
        assert!((variance * (8.0 * alpha + 4.0) - 1.0).abs() < 0.15, "{alpha}: {variance}");
    }
    assert_refused(image::mixup(&images.select(0, 0)?, &labels, 3, 1.0), "`map_batch`");
    Ok(())
}

#[test]
fn augmented_batches_resume_exactly_with_any_workers() -> Result<()> {
    let loader = || {
        let jitter = ColorJitterOptions::default().brightness(0.3).contrast(0.3).hue(0.1);
        let photos = data::from_fn(9, move |i| {
            let x = image::random_resized_crop(&pattern(&[3, 12 + i, 14])?, [8, 8])?;
            let x = image::random_vertical_flip(&image::random_rotation(&x, 20.0)?)?;
            Ok((image::random_erasing(&image::color_jitter(&x, jitter)?)?, Tensor::new(i as i64)))
        });
        DataLoader::new(photos.map_batch(|(x, y)| image::mixup(&x, &y, 9, 0.4)), 3).shuffle(1)
    };
    let bytes = |batch: Result<(Tensor, Tensor)>| batch.unwrap().0.to_bytes().unwrap();
    let (first, second) = (loader(), loader().num_workers(2));
    let mut found = Vec::from_iter(first.iter().take(1).map(bytes));
    second.load_state_dict(&first.state_dict())?;
    found.extend(second.iter().map(bytes));
    assert_eq!(found, Vec::from_iter(loader().iter().map(bytes)));
    Ok(())
}
