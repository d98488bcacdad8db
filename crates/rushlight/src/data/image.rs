//! PNG and JPEG files as tensors of `[channels, height, width]`, and torchvision's usual transforms.
//! Each transform also takes a batch, and treats its images alike.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use std::path::{Path, PathBuf};

use ::image::{ImageFormat, ImageReader, ImageResult, RgbImage};

use super::{Lazy, from_fn};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::nn::{InterpolateOptions, Interpolation};
use crate::{DType, Device, Error, ErrorKind, Result, Tensor};

/// An image as `[3, height, width]` f32 values of red, green and blue, from 0 to 1. One that
/// would unpack to more than 512 MiB is refused.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    fn decode(path: &Path) -> ImageResult<RgbImage> {
        Ok(ImageReader::open(path)?.with_guessed_format()?.decode()?.into_rgb8())
    }
    op("image::read", || {
        let image = decode(path.as_ref()).map_err(|error| {
            let missing = matches!(error, ::image::ImageError::IoError(_));
            let kind = if missing { ErrorKind::Io } else { ErrorKind::Format };
            Error::new(kind, format!("{}: {error}", path.as_ref().display()))
        })?;
        let shape = [image.height() as usize, image.width() as usize, 3];
        let pixels = Tensor::from_slice(image.as_raw(), shape)?.permute([2, 0, 1])?;
        pixels.cast(DType::F32)?.try_div(255.0)
    })
}

/// The images in a folder that has a folder for each class, and the classes in alphabetical order.
/// An example is what [`read`] gives, and the position of its class.
#[doc(alias = "ImageFolder")]
#[track_caller]
pub fn folder(path: impl AsRef<Path>) -> Result<(Lazy, Vec<String>)> {
    op("image::folder", || {
        let (mut files, mut classes) = (Vec::new(), Vec::new());
        let is_image = |path: &PathBuf| ImageFormat::from_path(path).is_ok();
        for class in listed(path.as_ref())?.into_iter().filter(|path| path.is_dir()) {
            let label = classes.len() as i64;
            files.extend(listed(&class)?.into_iter().filter(is_image).map(|file| (file, label)));
            classes.push(class.file_name().unwrap_or_default().to_string_lossy().into());
        }
        ensure!(!files.is_empty(), Io, "{} has no folders of images", path.as_ref().display());
        let len = files.len();
        Ok((from_fn(len, move |i| Ok((read(&files[i].0)?, Tensor::new(files[i].1)))), classes))
    })
}

/// A folder's entries in order, without hidden ones.
fn listed(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<PathBuf> = listed
        .map_err(|error| Error::new(ErrorKind::Io, format!("{}: {error}", folder.display())))?;
    paths.retain(|it| !it.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    Ok(paths)
}

fn sides(image: &Tensor) -> Result<[usize; 2]> {
    match *image.shape() {
        [_, height, width] | [_, _, height, width] if height > 0 && width > 0 => {
            Ok([height, width])
        }
        ref other => bail!(Shape, "expected [channels, height, width] or a batch, not {other:?}"),
    }
}

/// Resizes to `[height, width]`, bilinearly and with antialiasing.
#[track_caller]
pub fn resize(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    op("image::resize", || {
        sides(image)?;
        let options = InterpolateOptions::default().mode(Interpolation::Bilinear).antialias(true);
        match image.rank() {
            3 => image.unsqueeze(0)?.interpolate(size, options)?.select(0, 0),
            _ => image.interpolate(size, options),
        }
    })
}

/// Resizes so that the shorter side is `size`, keeping the proportions.
#[track_caller]
pub fn resize_shorter(image: &Tensor, size: usize) -> Result<Tensor> {
    op("image::resize_shorter", || {
        let [height, width] = sides(image)?;
        resize(image, [height, width].map(|side| side.saturating_mul(size) / height.min(width)))
    })
}

/// Cuts `[height, width]` from the middle.
#[track_caller]
pub fn center_crop(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    // A half rounds to even, as in torchvision.
    op("image::center_crop", || {
        crop(image, size, |spare| Ok(spare / 2 + usize::from(spare % 4 == 3)))
    })
}

/// Cuts `[height, width]` from a random place.
#[track_caller]
pub fn random_crop(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    op("image::random_crop", || crop(image, size, |spare| below(spare + 1)))
}

fn crop(image: &Tensor, size: [usize; 2], start: fn(usize) -> Result<usize>) -> Result<Tensor> {
    let (whole @ [height, width], [rows, columns]) = (sides(image)?, size);
    ensure!(rows <= height && columns <= width, Shape, "cannot cut {size:?} from {whole:?}");
    image.narrow(-2, start(height - rows)?, rows)?.narrow(-1, start(width - columns)?, columns)
}

/// Mirrors left and right, half of the time.
#[track_caller]
pub fn random_flip(image: &Tensor) -> Result<Tensor> {
    op("image::random_flip", || {
        sides(image)?;
        if below(2)? == 1 { image.flip(-1) } else { Ok(image.clone()) }
    })
}

fn below(count: usize) -> Result<usize> {
    Ok(Device::cpu().scope(|| Tensor::randint(0, count as i64, ()))?.item::<i64>()? as usize)
}

/// `(image - mean) / std`, with a value of each for each channel.
#[track_caller]
pub fn normalize<const N: usize>(image: &Tensor, mean: [f64; N], std: [f64; N]) -> Result<Tensor> {
    op("image::normalize", || {
        sides(image)?;
        image.expect_float()?;
        let channels = image.size(-3)?;
        ensure!(channels == N, Shape, "the image has {channels} channels, and the mean {N}");
        ensure!(!std.contains(&0.0), Argument, "a deviation is zero");
        let column = |values: &[f64]| {
            Device::cpu()
                .scope(|| Tensor::from_slice(values, [N, 1, 1]))?
                .cast(image.dtype())?
                .moved(image.device())
        };
        image.try_sub(column(&mean)?)?.try_div(column(&std)?)
    })
}
