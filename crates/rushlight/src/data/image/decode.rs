//! From files to pixels.

use alloc::format;
use std::io::Cursor;
use std::path::Path;

use ::image::metadata::Orientation;
use ::image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::geometry::resize_unrounded;
use super::to_float;
use crate::context::op;
use crate::warning::warn;
use crate::{DType, Error, ErrorKind, Result, Tensor, host};

type Failure = alloc::boxed::Box<dyn core::error::Error>;

/// A JPEG, PNG, WebP, BMP, GIF, TIFF or PNM file, as `[3, height, width]` f32 values of red, green
/// and blue, from 0 to 1.
///
/// It is turned upright as its EXIF data says, keeps all of 16 bits, and loses any transparency. Of
/// several frames, it is the first. A file that is cut off is an error, and so is one that would
/// unpack to more than 512 MiB.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> Result<Tensor> {
    op("image::read", || to_float(&pixels(upright(path.as_ref())?)?)?.permute([2, 0, 1]))
}

/// As [`read`], but u8 values from 0 to 255, whatever the file's depth. A large photo is cropped
/// and resized faster this way, before [`to_float`].
#[doc(alias = "decode_image")]
#[track_caller]
pub fn read_bytes(path: impl AsRef<Path>) -> Result<Tensor> {
    op("image::read_bytes", || {
        pixels(upright(path.as_ref())?.into_rgb8().into())?.permute([2, 0, 1])
    })
}

/// [`read`], and then [`resize`](super::resize) to `[height, width]`, but faster.
#[track_caller]
pub fn read_resized(path: impl AsRef<Path>, size: [usize; 2]) -> Result<Tensor> {
    op("image::read_resized", || {
        let image = pixels(upright(path.as_ref())?)?.permute([2, 0, 1])?;
        let resized = resize_unrounded(&image, size)?;
        if image.dtype() == DType::U8 { resized.try_div(255.0) } else { Ok(resized) }
    })
}

fn upright(path: &Path) -> Result<DynamicImage> {
    let failed = |kind, cause: Failure| Error::new(kind, format!("{}: {cause}", path.display()));
    let bytes = std::fs::read(path).map_err(Error::from);
    let bytes = bytes.map_err(|error| failed(error.kind(), error.message().into()))?;
    let (mut image, orientation) =
        decode(&bytes, path).map_err(|cause| match cause.downcast_ref::<Error>() {
            Some(error) => failed(error.kind(), error.message().into()),
            None => failed(ErrorKind::Format, cause),
        })?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn decode(bytes: &[u8], path: &Path) -> Result<(DynamicImage, Orientation), Failure> {
    // Files from the web often have another format's extension.
    let format = ::image::guess_format(bytes).or_else(|_| ImageFormat::from_path(path))?;
    if format == ImageFormat::Jpeg {
        return decode_jpeg(bytes, path);
    }
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    // The pixels, the decoder's own copy, and up to six times as much for 16-bit grey as floats.
    let copies = if decoder.color_type().has_color() { 4 } else { 8 };
    host::expect_room((decoder.total_bytes() as usize).saturating_mul(copies))?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((DynamicImage::from_decoder(decoder)?, orientation))
}

/// The `image` crate would fill in whatever a JPEG lacks, without a word.
fn decode_jpeg(bytes: &[u8], path: &Path) -> Result<(DynamicImage, Orientation), Failure> {
    let decoder = |strict| {
        let options = DecoderOptions::default().set_strict_mode(strict);
        let options = options.set_max_width(usize::MAX).set_max_height(usize::MAX);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
        // With either setting, running out of data is an error.
        decoder.set_incremental_mode(!strict);
        decoder
    };
    let explained = |error: DecodeErrors| -> Failure {
        if error.is_recoverable_eof() { "the file is cut off".into() } else { error.into() }
    };

    let mut lenient = decoder(false);
    lenient.decode_headers().map_err(explained)?;
    let (width, height) = lenient.dimensions().ok_or("the image has no size")?;
    Limits::default().reserve(3 * width as u64 * height as u64)?;
    let orientation = lenient.exif().and_then(|exif| Orientation::from_exif_chunk(exif));

    // Like libjpeg, we read a file with a small fault, and say so.
    let len = lenient.output_buffer_size().ok_or("the image has no size")?;
    let mut pixels = host::filled(len, 0)?;
    if let Err(fault) = decoder(true).decode_into(&mut pixels) {
        pixels.fill(0);
        lenient.decode_into(&mut pixels).map_err(explained)?;
        warn("damaged image", format_args!("{} may be damaged: {fault}", path.display()));
    }
    if orientation.is_some_and(|turn| turn != Orientation::NoTransforms) {
        host::expect_room(len)?;
    }
    let image = RgbImage::from_raw(width as u32, height as u32, pixels);
    let image = image.ok_or("its colours cannot be converted to RGB")?;
    Ok((image.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}

/// `[height, width, 3]` bytes; or floats, if the image has more than 8 bits. Each pixel's values
/// stay side by side in memory, which is what resizing is fastest on.
fn pixels(image: DynamicImage) -> Result<Tensor> {
    let shape = [image.height() as usize, image.width() as usize, 3];
    let color = image.color();
    if color.bytes_per_pixel() == color.channel_count() {
        Tensor::from_slice(image.into_rgb8().as_raw(), shape)
    } else {
        Tensor::from_slice(image.into_rgb32f().as_raw(), shape)
    }
}
