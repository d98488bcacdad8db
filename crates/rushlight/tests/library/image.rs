//! Image files and their transforms.

use std::fs;

use rushlight::data::image;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

#[test]
fn a_folder_of_classes_loads_and_a_damaged_image_is_named() -> Result<()> {
    let root = tempfile::tempdir()?;
    for (class, name) in [("dog", "a.jpg"), ("cat", "b.PNG")] {
        fs::create_dir(root.path().join(class))?;
        let pixels = ::image::RgbImage::from_raw(2, 1, vec![255, 0, 51, 0, 102, 0]).unwrap();
        pixels.save(root.path().join(class).join(name)).unwrap();
    }
    fs::write(root.path().join("cat/notes.txt"), "no image")?;
    let (dataset, classes) = image::folder(&root)?;
    assert_eq!(classes, ["cat", "dog"]);
    let (images, labels) = dataset.all()?;
    assert_eq!((images.shape(), labels.to_vec::<i64>()?), (&[2, 3, 1, 2][..], vec![0, 1]));
    assert_close(&images.select(0, 0)?, &[1.0, 0.0, 0.0, 0.4, 0.2, 0.0]);
    fs::write(root.path().join("cut.png"), b"\x89PNG\r\n\x1a\n")?;
    assert_refused(image::read(root.path().join("cut.png")), "cut.png");
    Ok(())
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
