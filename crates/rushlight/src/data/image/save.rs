//! From tensors to files.

use alloc::format;
use alloc::vec::Vec;
use std::io::Cursor;
use std::path::Path;

use ::image::{ExtendedColorType, ImageError, ImageFormat, write_buffer_with_format};

use super::sides;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::options;
use crate::{DType, Device, Error, ErrorKind, Result, Tensor, io, no_grad};

options! {
    /// The options of [`make_grid_with`].
    pub struct GridOptions {
        /// How many images stand in a row.
        nrow: usize = 8,
        /// How many pixels lie between them, and around them.
        padding: usize = 2,
        /// The value of those pixels.
        pad_value: f64 = 0.0,
        /// Whether to stretch the values, so that they run from 0 to 1.
        normalize: bool = false,
        /// What `normalize` takes to 0 and to 1, in place of the least and greatest values.
        value_range: Option<(f64, f64)> = None,
        /// Whether `normalize` finds those values in each image, and not in the whole batch.
        scale_each: bool = false,
    }
}

/// Lays a batch out as one image, eight to a row. Grey images get three channels.
#[track_caller]
pub fn make_grid(images: &Tensor) -> Result<Tensor> {
    make_grid_with(images, GridOptions::default())
}

/// [`make_grid`], with options.
#[track_caller]
pub fn make_grid_with(images: &Tensor, options: GridOptions) -> Result<Tensor> {
    op("image::make_grid", || {
        let GridOptions { nrow, padding, pad_value, .. } = options;
        let mut images = images.detach();
        while (2..4).contains(&images.rank()) {
            images = images.unsqueeze(0)?;
        }
        let [height, width] = sides(&images)?;
        let count = images.size(0)?;
        ensure!(count > 0 && nrow > 0, Argument, "cannot lay out {count} images, {nrow} to a row");
        if images.size(1)? == 1 {
            images = images.expanded(&[count, 3, height, width])?;
        }
        if options.normalize {
            images = stretched(&images, options)?;
        }
        if count == 1 {
            return images.select(0, 0);
        }

        let channels = images.size(1)?;
        let columns = nrow.min(count);
        let rows = count.div_ceil(columns);
        let fill = crate::nn::PadMode::Constant(pad_value);
        let cells =
            images.pad_with([padding, 0, padding, 0, 0, 0, 0, rows * columns - count], fill)?;
        let height = height + padding;
        let width = width + padding;
        let cells = cells.reshape([rows, columns, channels, height, width])?;
        let grid =
            cells.permute([2, 0, 3, 1, 4])?.reshape([channels, rows * height, columns * width]);
        grid?.pad_with([0, padding, 0, padding], fill)
    })
}

fn stretched(images: &Tensor, options: GridOptions) -> Result<Tensor> {
    images.expect_float()?;
    let (low, high) = if let Some((low, high)) = options.value_range {
        (images.full_like(low), images.full_like(high))
    } else if options.scale_each {
        (images.amin(crate::Keep([1, 2, 3]))?, images.amax(crate::Keep([1, 2, 3]))?)
    } else {
        (images.min()?, images.max()?)
    };
    let [stretched] = Tensor::zip_map([images, &low, &high], |[value, low, high]| {
        [(value.maximum(low).minimum(high) - low) / (high - low).maximum(1e-5)]
    })?;
    Ok(stretched)
}

/// Writes an image, or the [`make_grid`] of a batch, in the format that the extension names.
///
/// Floats run from 0 to 1, and are clamped there; u8 values are written as they are. A fourth
/// channel is opacity.
#[doc(alias = "save_image")]
#[track_caller]
pub fn save(image: &Tensor, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    op("image::save", || {
        let picture = Picture::of(image)?;
        let file = ImageFormat::from_path(path)
            .map_err(unsupported)
            .and_then(|format| picture.encode(format))
            .map_err(|error| {
                Error::new(error.kind(), format!("{}: {}", path.display(), error.message()))
            })?;
        io::write_atomically(path, |out| Ok(out.write_all(&file)?))
    })
}

/// An image, or the grid of a batch, as an encoder takes it.
pub(crate) struct Picture {
    pub width: u32,
    pub height: u32,
    pub color: ExtendedColorType,
    pixels: Vec<u8>,
}

impl Picture {
    pub fn of(image: &Tensor) -> Result<Self> {
        let grid = no_grad(|| make_grid(&image.moved(Device::cpu())?))?;
        let bytes = match grid.dtype() {
            DType::U8 => grid,
            DType::I32 | DType::I64 => bail!(DType, "expected floats or u8, not {}", grid.dtype()),
            _ => Tensor::map_as([&grid], DType::U8, |[value]| {
                (value.cast(DType::F32) * 255 + 0.5).maximum(0).minimum(255)
            })?,
        };
        let color = match bytes.size(0)? {
            3 => ExtendedColorType::Rgb8,
            4 => ExtendedColorType::Rgba8,
            other => bail!(Shape, "expected 1, 3 or 4 channels, not {other}"),
        };
        let [Ok(height), Ok(width)] = sides(&bytes)?.map(u32::try_from) else {
            bail!(Shape, "{:?} is too large for an image file", bytes.shape())
        };
        Ok(Self { width, height, color, pixels: bytes.permute([1, 2, 0])?.to_bytes()? })
    }

    pub fn encode(&self, format: ImageFormat) -> Result<Vec<u8>> {
        // Encoders hold a filtered copy, and a file that grows by doubling.
        crate::host::expect_room(self.pixels.len().saturating_mul(4))?;
        let mut file = Cursor::new(Vec::new());
        write_buffer_with_format(
            &mut file,
            &self.pixels,
            self.width,
            self.height,
            self.color,
            format,
        )
        .map_err(unsupported)?;
        Ok(file.into_inner())
    }
}

fn unsupported(error: ImageError) -> Error {
    Error::new(ErrorKind::Unsupported, error)
}
