//! The image processors of `transformers`. They differ in their defaults, and ConvNeXt's also in
//! what it makes of a size.

use rushlight::Result;
use rushlight::nn::Interpolation;
use serde_json::Value;

use super::{ImageProcessor, Library, MAX_SIDE, Resize, before_crop, per_channel};
use crate::config::{Class, Config, within};
use crate::error::{bail, ensure};

const KEYS: Class = Class {
    defaults: r#"{
        "crop_size": null, "default_to_square": true, "do_center_crop": false,
        "do_convert_rgb": false, "do_normalize": true, "do_pad": false, "do_rescale": true,
        "do_resize": true, "image_mean": 0.5, "image_std": 0.5, "input_data_format": null,
        "resample": 2, "rescale_factor": 0.00392156862745098, "size": {"height": 224, "width": 224}
    }"#,
    aliases: &[],
    // Each is read only if its step is on.
    harmless: &[
        "crop_pct",
        "crop_size",
        "default_to_square",
        "image_mean",
        "image_std",
        "rescale_factor",
        "size",
    ],
};

const VIT: Class = Class { defaults: "{}", aliases: &[], harmless: &[] };
const BIT: Class = Class {
    defaults: r#"{
        "crop_size": 224, "default_to_square": false, "do_center_crop": true,
        "do_convert_rgb": true, "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711], "resample": 3,
        "size": {"shortest_edge": 224}
    }"#,
    ..VIT
};
const CONVNEXT: Class = Class {
    defaults: r#"{
        "crop_pct": 0.875, "default_to_square": false, "resample": 3, "size": {"shortest_edge": 384}
    }"#,
    ..VIT
};

/// From this size on, ConvNeXt's processor squashes an image, where it would crop a smaller one.
const CONVNEXT_SQUASHES: usize = 384;

pub(super) fn read(mut settings: Config, model: &Config) -> Result<ImageProcessor> {
    let (key, name) = class_name(&settings, model)?;
    let class = match name.as_str() {
        "ViT" => &VIT,
        "Bit" | "CLIP" => &BIT,
        "ConvNext" => &CONVNEXT,
        _ => bail!(
            Unsupported,
            "`{key}` asks for the image processor of {name:?}, but only those of ViT, Bit, CLIP \
             and ConvNext are supported"
        ),
    };
    settings.set("image_processor_type", format!("{name}ImageProcessor"));
    if name == "CLIP" && settings.or("use_square_size", false)? {
        settings.set("size", [224, 224]);
    }
    settings.follow(&[&KEYS, class], |seen| {
        let is_on = |step: &str| seen.or(step, false);
        let mut processor = ImageProcessor {
            library: Library::Transformers,
            resize: None,
            mode: mode(seen)?,
            crops: Vec::new(),
            scale: if is_on("do_rescale")? { seen.get("rescale_factor")? } else { 1.0 },
            mean: vec![0.0],
            std: vec![1.0],
            converts_grey: is_on("do_convert_rgb")?,
            settings: Some(settings.clone()),
        };
        if is_on("do_resize")? {
            let mut resize = size(seen, "size", is_on("default_to_square")?)?;
            if name == "ConvNext" {
                let Resize::ShorterSide(side) = resize else {
                    bail!(Format, "`size` needs a `shortest_edge` for ConvNext's processor")
                };
                resize = Resize::Exactly([side, side]);
                if side < CONVNEXT_SQUASHES {
                    resize = Resize::ShorterSide(before_crop(seen, side)?);
                    processor.crops.push([side, side]);
                }
            }
            processor.resize = Some(resize);
        }
        if is_on("do_center_crop")? {
            let Resize::Exactly(crop) = size(seen, "crop_size", true)? else {
                bail!(Format, "`crop_size` needs a `height` and a `width`")
            };
            processor.crops.push(crop);
        }
        if is_on("do_normalize")? {
            processor.mean = per_channel(seen, "image_mean")?;
            processor.std = per_channel(seen, "image_std")?;
            ensure!(!processor.std.contains(&0.0), Format, "`image_std` has a zero");
        }
        Ok(processor)
    })
}

/// The start of its class's name, as `AutoImageProcessor` finds it, and the key that gave it.
fn class_name(settings: &Config, model: &Config) -> Result<(&'static str, String)> {
    let places = [
        (settings, "image_processor_type"),
        (settings, "feature_extractor_type"),
        (model, "image_processor_type"),
    ];
    for (file, key) in places {
        if let Some(class) = file.optional::<String>(key)? {
            let endings = ["Fast", "Pil", "ImageProcessor", "FeatureExtractor"];
            let name = endings.iter().fold(&*class, |name, ending| name.trim_end_matches(ending));
            return Ok((key, name.into()));
        }
    }
    let model_type = model.text_or("model_type", "")?;
    let name = match model_type.as_str() {
        "vit" => "ViT",
        "dinov2" => "Bit",
        "clip" => "CLIP",
        "resnet" => "ConvNext",
        other => other,
    };
    Ok(("model_type", name.into()))
}

/// By Pillow's numbers.
fn mode(settings: &Config) -> Result<Interpolation> {
    Ok(match settings.or("resample", 2)? {
        0 => Interpolation::NearestExact,
        2 => Interpolation::Bilinear,
        3 => Interpolation::Bicubic,
        other => bail!(
            Unsupported,
            "`resample` is {other}, not 0 for nearest, 2 for bilinear or 3 for bicubic"
        ),
    })
}

/// A size in any of its spellings. A lone number is a square's side, or else the shorter side.
fn size(settings: &Config, key: &str, is_square: bool) -> Result<Resize> {
    let side = |value: &Value| match value.as_u64() {
        Some(side) => within(key, side as usize, MAX_SIDE),
        None => bail!(Format, "`{key}` has {value}, which is not a number of pixels"),
    };
    let given: Value = settings.get(key)?;
    Ok(match &given {
        Value::Array(sides) if sides.len() == 2 => {
            Resize::Exactly([side(&sides[0])?, side(&sides[1])?])
        }
        Value::Object(sides) => {
            let set = sides.iter().filter(|(_, value)| !value.is_null());
            let mut names: Vec<_> = set.map(|(name, _)| name.as_str()).collect();
            names.sort_unstable();
            let side = |name: &str| side(&given[name]);
            match names[..] {
                ["height", "width"] => Resize::Exactly([side("height")?, side("width")?]),
                ["shortest_edge"] => Resize::ShorterSide(side("shortest_edge")?),
                ["max_height", "max_width"] => {
                    Resize::Inside([side("max_height")?, side("max_width")?])
                }
                _ => bail!(Unsupported, "`{key}` is {given}, which is not supported"),
            }
        }
        number if is_square => Resize::Exactly([side(number)?; 2]),
        number => Resize::ShorterSide(side(number)?),
    })
}
