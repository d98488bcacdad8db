//! Image files, and folders of them.

use std::fs;
use std::path::Path;

use ::image::ImageEncoder;
use rushlight::data::image;
use rushlight::prelude::*;

use crate::{assert_close, assert_refused, assert_same, warnings_of};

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

/// A smooth picture, which even a JPEG keeps well.
fn picture(height: usize, width: usize) -> Result<Tensor> {
    let (down, across) = (Tensor::linspace(0.0, 1.0, height)?, Tensor::linspace(0.0, 1.0, width)?);
    let planes = Tensor::meshgrid(&[down, across])?;
    Tensor::stack(&[&planes[0], &planes[1], &(&planes[0] * &planes[1])], 0)
}

fn write_pictures(root: &Path, names: &[&str]) -> Result<()> {
    for name in names {
        fs::create_dir_all(root.join(name).parent().unwrap())?;
        image::save(&picture(2, 2)?, root.join(name))?;
    }
    Ok(())
}

fn greatest_difference(a: &Tensor, b: &Tensor) -> Result<f64> {
    assert_eq!(a.shape(), b.shape());
    (a - b).abs().max()?.item()
}

#[test]
fn a_class_has_its_subfolders_and_a_folder_without_images_is_no_class() -> Result<()> {
    let root = tempfile::tempdir()?;
    let wanted = ["cat/z.png", "cat/day2/b.png", "cat 2/d.png", "dog/images/c.png"];
    write_pictures(root.path(), &wanted)?;
    write_pictures(root.path(), &["__MACOSX/cat/a.png", "cat/._a.png", "cat/.cache/a.png"])?;
    fs::create_dir_all(root.path().join("a note/folder.png"))?;
    fs::write(root.path().join("a note/labels.txt"), "")?;
    #[cfg(unix)]
    std::os::unix::fs::symlink(root.path(), root.path().join("cat/loop"))?;

    let folder = image::Folder::open(&root)?;
    assert_eq!(folder.classes(), ["cat", "cat 2", "dog"]);
    assert_eq!(folder.clone().bytes(true).get(0)?.0.dtype(), DType::U8);
    let expected = wanted.map(|name| root.path().join(name)).into_iter().zip([0, 0, 1, 2]);
    assert_eq!(folder.samples(), Vec::from_iter(expected));
    assert_eq!(image::folder(&root)?.0.all()?.1.to_vec::<i64>()?, [0, 0, 1, 2]);
    assert_eq!(image::files(root.path().join("cat/day2"))?, [root.path().join(wanted[1])]);
    Ok(())
}

#[test]
fn no_picture_is_left_out_without_a_word() -> Result<()> {
    let root = tempfile::tempdir()?;
    write_pictures(root.path(), &["cat/a.png", "stray.png"])?;
    fs::write(root.path().join("cat/b.HEIC"), "")?;
    let warnings = warnings_of(|| image::folder(&root).map(drop))?;
    assert!(warnings[0].contains("b.HEIC") && warnings[1].contains("stray.png"), "{warnings:?}");
    Ok(())
}

#[test]
fn splits_are_not_taken_for_classes() -> Result<()> {
    let root = tempfile::tempdir()?;
    write_pictures(root.path(), &["train/cat/a.png", "train/dog/b.png", "val/cat/c.png"])?;
    assert_refused(image::folder(&root), "(train, val) are splits, not classes");
    assert_eq!(image::folder(root.path().join("train"))?.1, ["cat", "dog"]);
    let root = tempfile::tempdir()?;
    write_pictures(root.path(), &["seg_train/cat/a.png", "seg_test/cat/b.png"])?;
    assert_refused(image::folder(&root), "are splits, not classes");
    Ok(())
}

#[test]
fn each_format_is_read_whole_and_refused_when_cut_off() -> Result<()> {
    let (root, original) = (tempfile::tempdir()?, picture(40, 56)?);
    fs::create_dir(root.path().join("class"))?;
    let rounding = 0.5 / 255.0 + 1e-6;
    let lossless = ["png", "bmp", "webp", "tiff", "ppm"].map(|extension| (extension, rounding));
    for (extension, tolerance) in lossless.into_iter().chain([("jpg", 0.05), ("gif", 0.15)]) {
        let path = root.path().join(format!("class/a.{extension}"));
        image::save(&original, &path)?;
        assert!(greatest_difference(&image::read(&path)?, &original)? < tolerance, "{extension}");
        let (bytes, other) = (fs::read(&path)?, root.path().join("other.png"));
        fs::write(&other, &bytes)?;
        assert_same(&image::read(&other)?, &image::read(&path)?);
        for len in [0, 10, bytes.len() / 2, bytes.len() * 9 / 10] {
            fs::write(&other, &bytes[..len])?;
            assert_refused(image::read(&other), "other.png");
        }
        fs::remove_file(other)?;
    }
    fs::write(root.path().join("class/b.pgm"), b"P5 2 1 255\n\x33\xff")?;
    let (dataset, _) = image::folder(&root)?;
    assert_close(&dataset.get(7)?.0, &[0.2, 1.0, 0.2, 1.0, 0.2, 1.0]);
    Ok(())
}

#[test]
fn a_cut_jpeg_is_named_at_the_users_line_even_from_a_worker() -> Result<()> {
    let root = tempfile::tempdir()?;
    let path = root.path().join("cat/half.jpg");
    fs::create_dir(root.path().join("cat"))?;
    image::save(&Tensor::rand([3, 64, 64])?, &path)?;
    let bytes = fs::read(&path)?;
    let half = &bytes[..bytes.len() / 2];
    fs::write(&path, half)?;
    let first = |dataset| DataLoader::new(dataset, 1).num_workers(1).iter().next().unwrap();
    assert_refused(first(image::folder(&root)?.0), "half.jpg: the file is cut off");

    // It has an end, so it is read, as libjpeg would.
    fs::write(&path, [half, b"\xff\xd9"].concat())?;
    assert!(warnings_of(|| image::read(&path).map(drop))?[0].contains("half.jpg may be damaged"));
    // Phones put a video after the end.
    fs::write(&path, [&bytes, &b"more data"[..]].concat())?;
    assert!(warnings_of(|| image::read(&path).map(drop))?.is_empty());
    Ok(())
}

#[test]
fn a_photo_is_turned_upright() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("photo.jpg");
    let pixels = (picture(16, 24)? * 255.0).to(DType::U8)?.permute([1, 2, 0])?.to_bytes()?;
    let read = |orientation: u8| {
        let exif = [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[orientation], &[0; 7]];
        let mut encoder = ::image::codecs::jpeg::JpegEncoder::new(fs::File::create(&path)?);
        encoder.set_exif_metadata(exif.concat()).unwrap();
        encoder.write_image(&pixels, 24, 16, ::image::ExtendedColorType::Rgb8).unwrap();
        image::read(&path)
    };
    let stored = read(1)?;
    assert_same(&read(2)?, &stored.flip(2)?);
    assert_same(&read(3)?, &stored.flip([1, 2])?);
    assert_same(&read(6)?, &stored.transpose(1, 2)?.flip(2)?);
    assert_same(&read(8)?, &stored.transpose(1, 2)?.flip(1)?);
    assert_same(&image::read_resized(&path, [5, 7])?, &image::resize(&read(8)?, [5, 7])?);
    assert_same(&image::to_float(&image::read_bytes(&path)?)?, &read(8)?);
    Ok(())
}

#[test]
fn sixteen_bits_are_all_kept() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let levels = ::image::ImageBuffer::from_fn(1536, 1, |x, _| ::image::Luma([x as u16]));
    for name in ["scan.png", "scan.tif"] {
        levels.save(folder.path().join(name)).unwrap();
        let found = image::read(folder.path().join(name))?.select(0, 1)? * 65535.0;
        assert_close(&found, &Vec::from_iter((0..1536).map(f64::from)));
    }
    Ok(())
}

#[test]
fn saving_clamps_lays_out_a_batch_and_spares_the_old_file_on_failure() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("a.png");
    image::save(&Tensor::ones([3, 1, 2, 2])?, &path)?;
    assert_eq!(image::read(&path)?.shape(), [3, 6, 14]);
    image::save(&tensor![[-1.0, 0.199, 7.0]], &path)?;
    assert_refused(image::save(&Tensor::ones([2, 2, 2])?, &path), "1, 3 or 4 channels");
    assert_refused(image::save(&Tensor::ones([2, 2])?, folder.path().join("a.txt")), "a.txt");
    assert_close(&image::read(&path)?.select(0, 0)?, &[0.0, 0.2, 1.0]);
    Ok(())
}
