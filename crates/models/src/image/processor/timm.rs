//! timm's `pretrained_cfg`, as its transform for evaluation follows it.

use rushlight::Result;
use rushlight::nn::Interpolation;

use super::{ImageProcessor, Library, MAX_SIDE, Resize, before_crop, per_channel};
use crate::config::{Class, Config, within};
use crate::error::bail;

/// The keys that `resolve_data_config` reads.
const KEYS: Class = Class {
    defaults: r#"{
        "crop_mode": "center", "crop_pct": 0.875, "input_size": [3, 224, 224],
        "interpolation": "bicubic", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]
    }"#,
    aliases: &[],
    harmless: &[],
};

pub(super) fn read(model: &Config) -> Result<ImageProcessor> {
    // The first files on the hub had no section for it.
    let mut settings = Config::from(model.or("pretrained_cfg", model.map.clone())?);
    settings.map.retain(|_, value| !value.is_null());
    settings.follow(&[&KEYS], |seen| {
        let [_, height, width]: [usize; 3] = seen.get("input_size")?;
        let height = within("input_size", height, MAX_SIDE)?;
        let width = within("input_size", width, MAX_SIDE)?;
        let scaled = [before_crop(seen, height)?, before_crop(seen, width)?];
        let resize = match seen.get::<String>("crop_mode")?.as_str() {
            "squash" => Resize::Exactly(scaled),
            "center" if scaled[0] == scaled[1] => Resize::ShorterSide(scaled[0]),
            "center" => Resize::Around(scaled),
            other => bail!(Unsupported, "`crop_mode` is {other:?}, not \"center\" or \"squash\""),
        };
        let mode = match seen.get::<String>("interpolation")?.as_str() {
            "bilinear" => Interpolation::Bilinear,
            "bicubic" => Interpolation::Bicubic,
            other => bail!(Unsupported, "`interpolation` is {other:?}, which is not supported"),
        };
        Ok(ImageProcessor {
            library: Library::Timm,
            resize: Some(resize),
            mode,
            crops: vec![[height, width]],
            scale: 1.0 / 255.0,
            mean: per_channel(seen, "mean")?,
            std: per_channel(seen, "std")?,
            converts_grey: false,
            settings: None,
        })
    })
}
