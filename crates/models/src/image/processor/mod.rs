//! How a model's images are resized, cropped and normalised.

mod resample;
mod timm;
mod transformers;

use std::path::Path;

use rushlight::nn::{InterpolateOptions, Interpolation};
use rushlight::prelude::*;
use serde_json::Value;

use crate::config::Config;
use crate::error::{about, bail, ensure};
use crate::{Pretrained, weights};

const SETTINGS: &str = "preprocessor_config.json";
/// Where a model for both text and images may keep the same, under `image_processor`.
const JOINT_SETTINGS: &str = "processor_config.json";
/// An image is scaled by its shorter side, so a thin strip would grow without bound.
const MAX_ASPECT: usize = 100;
const MAX_SIDE: usize = 4096;
/// The images that go through a model at once.
const BATCH: usize = 8;

/// Prepares images as a model's own were prepared in testing.
///
/// ```no_run
/// use rushlight::prelude::*;
/// use rushlight_models::{ImageProcessor, Pretrained, Vit};
///
/// let files = Pretrained::open("facebook/dinov2-small")?;
/// let (model, processor) = (Vit::load(&files)?, ImageProcessor::load(&files)?);
/// let pixels = processor.prepare(&data::image::read_bytes("cat.jpg")?)?;
/// let states = model.forward(&pixels.unsqueeze(0)?)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "AutoImageProcessor", alias = "preprocessor")]
pub struct ImageProcessor {
    library: Library,
    resize: Option<Resize>,
    mode: Interpolation,
    /// Each takes the middle of the one before.
    crops: Vec<[usize; 2]>,
    /// What a byte is multiplied by, before it is normalised.
    scale: f64,
    /// One value, or one for each channel.
    mean: Vec<f32>,
    std: Vec<f32>,
    converts_grey: bool,
    /// The `preprocessor_config.json` that it came from.
    settings: Option<Config>,
}

/// The two round differently, in a crop's margin and in resizing bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Library {
    Transformers,
    Timm,
}

/// All but the first keep the proportions.
#[derive(Clone, Copy, Debug)]
enum Resize {
    Exactly([usize; 2]),
    ShorterSide(usize),
    /// As large as fits in this.
    Inside([usize; 2]),
    /// As small as covers this.
    Around([usize; 2]),
}

impl ImageProcessor {
    /// Reads `preprocessor_config.json`, or timm's `pretrained_cfg`.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::find(files)?.ok_or_else(|| files.lacks(SETTINGS))
    }

    pub(crate) fn find(files: &Pretrained) -> Result<Option<Self>> {
        let model = files.settings("config.json")?.unwrap_or_default();
        if model.value("architecture").is_some() {
            return timm::read(&model).map(Some).map_err(about(files));
        }
        let joint = files.settings(JOINT_SETTINGS)?.unwrap_or_default();
        let (name, settings) = match joint.value("image_processor") {
            Some(Value::Object(part)) => (JOINT_SETTINGS, Some(Config::from(part.clone()))),
            _ => (SETTINGS, files.settings(SETTINGS)?),
        };
        let processor = settings.map(|settings| transformers::read(settings, &model));
        processor.transpose().map_err(about(format_args!("{files}: {name}")))
    }

    /// ImageNet's usual recipe, as torchvision has it.
    pub(crate) fn for_imagenet() -> Result<Self> {
        timm::read(&Config::parse(r#"{"interpolation": "bilinear"}"#)?)
    }

    /// Writes `preprocessor_config.json` into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let Some(settings) = &self.settings else {
            bail!(Unsupported, "timm's settings for images have no file of their own")
        };
        weights::create_folder(folder.as_ref())?;
        settings.save(&folder.as_ref().join(SETTINGS))
    }

    /// From a `[channels, height, width]` image to the f32 values that the model reads.
    ///
    /// The image is u8, or floats from 0 to 1. Bytes are rounded after resizing, and so give exactly
    /// what Python gives for the same file. Floats are not, and gradients flow through them.
    pub fn prepare(&self, image: &Tensor) -> Result<Tensor> {
        let shape = image.shape();
        let &[channels @ (1 | 3), height @ (1..), width @ (1..)] = shape else {
            bail!(Shape, "expected an image of [3, height, width], or of 1 channel, not {shape:?}")
        };
        let is_strip = height.max(width) / height.min(width) > MAX_ASPECT;
        ensure!(!is_strip, Shape, "one side of {shape:?} is over {MAX_ASPECT} times the other");
        let is_bytes = image.dtype() == DType::U8;
        ensure!(
            is_bytes || image.dtype().is_floating_point(),
            DType,
            "an image holds u8 or floats, not {}",
            image.dtype()
        );

        let mut pixels = match self.resize {
            Some(resize) => self.resized(image, resize.size_for([height, width]))?,
            None => image.clone(),
        };
        for &size in &self.crops {
            pixels = self.middle(&pixels, size)?;
        }
        if channels == 1 && self.converts_grey {
            pixels = Tensor::cat(&[pixels.clone(), pixels.clone(), pixels], 0)?;
        }
        let scale = if is_bytes { self.scale } else { self.scale * 255.0 };
        let column = |values: &[f32]| {
            image.device().scope(|| Tensor::from_slice(values, [values.len(), 1, 1]))
        };
        let scaled = pixels.to(DType::F32)?.try_mul(scale)?;
        scaled.try_sub(column(&self.mean)?)?.try_div(column(&self.std)?)
    }

    /// Runs `pass` on batches of prepared images, and joins its results.
    pub(crate) fn in_batches(
        &self,
        images: &[Tensor],
        device: Device,
        pass: impl Fn(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        ensure!(!images.is_empty(), Argument, "there are no images");
        let mut results = Vec::new();
        for some in images.chunks(BATCH) {
            let prepared: Vec<_> =
                some.iter().map(|image| self.prepare(image)).collect::<Result<_>>()?;
            // Without a crop, their sizes may differ.
            for alike in prepared.chunk_by(|one, next| one.shape() == next.shape()) {
                let pixels = Tensor::stack(alike, 0)?.to(device)?;
                results.push(no_grad(|| pass(&pixels))?.to(DType::F32)?.contiguous());
            }
        }
        Tensor::cat(&results, 0)
    }

    fn resized(&self, image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
        let is_filtered = self.mode != Interpolation::NearestExact;
        let options = InterpolateOptions::default().mode(self.mode).antialias(is_filtered);
        let as_floats =
            || image.to(DType::F32)?.unsqueeze(0)?.interpolate(size, options)?.squeeze(0);
        match image.dtype() {
            DType::U8 if is_filtered => resample::resize(image, size, self.mode, self.library),
            DType::U8 => as_floats()?.to(DType::U8),
            _ => as_floats()?.clamp(0, 1),
        }
    }

    /// Where the image is smaller than `size`, it is framed in black.
    fn middle(&self, image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
        let mut image = image.clone();
        for (dim, wanted) in [1, 2].into_iter().zip(size) {
            let len = image.size(dim)?;
            if let Some(excess) = len.checked_sub(wanted) {
                let margin = match self.library {
                    Library::Transformers => excess / 2,
                    Library::Timm => (excess as f64 / 2.0).round_ties_even() as usize,
                };
                image = image.narrow(dim, margin, wanted)?;
            } else {
                let black = |len| {
                    let mut shape = image.shape().to_vec();
                    shape[dim as usize] = len;
                    image.device().scope(|| Tensor::full_as(&shape[..], 0, image.dtype()))
                };
                let lack = wanted - len;
                let framed = [black(lack / 2)?, image.clone(), black(lack.div_ceil(2))?];
                image = Tensor::cat(&framed, dim)?;
            }
        }
        Ok(image)
    }
}

impl Resize {
    fn size_for(self, image: [usize; 2]) -> [usize; 2] {
        let [height, width] = image.map(|side| side as f64);
        let size = match self {
            Self::Exactly(size) => size,
            Self::ShorterSide(side) => image.map(|len| len * side / image[0].min(image[1])),
            Self::Inside([most_height, most_width]) => {
                let scale = (most_height as f64 / height).min(most_width as f64 / width);
                [height, width].map(|side| (side * scale) as usize)
            }
            Self::Around([least_height, least_width]) => {
                let ratio = (height / least_height as f64).min(width / least_width as f64);
                [height, width].map(|side| (side / ratio).round_ties_even() as usize)
            }
        };
        size.map(|side| side.max(1))
    }
}

/// A mean or a deviation: one number, or one for each channel.
fn per_channel(settings: &Config, key: &str) -> Result<Vec<f32>> {
    let values: Vec<f32> = match settings.value(key) {
        Some(Value::Number(_)) => vec![settings.get(key)?],
        _ => settings.get(key)?,
    };
    ensure!(matches!(values.len(), 1 | 3), Format, "`{key}` must have 1 or 3 values");
    Ok(values)
}

/// The side to resize to, so that `crop_pct` of it is `side`.
fn before_crop(settings: &Config, side: usize) -> Result<usize> {
    let share = settings.or("crop_pct", 0.875)?;
    ensure!((0.25..=4.0).contains(&share), Format, "`crop_pct` is {share}, not 0.25 to 4");
    Ok(((side as f64 / share) as usize).max(1))
}
