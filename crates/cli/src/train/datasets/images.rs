//! Examples that are images, and the flags for them.

use std::path::Path;

use clap::{Args, value_parser};
use rushlight::data::{Lazy, image};
use rushlight::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{READING_BATCH, SPLIT, TrainingData};
use crate::refuse;
use crate::trained::{Description, Input};

const MAX_CLASSES: usize = 4096;

/// A checkpoint keeps this, so that resuming need not repeat it.
#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageFlags {
    /// Which of a folder's IDX sets to use, such as EMNIST's digits
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// The longer side that pictures are resized to [default: their own, up to 64]
    #[arg(long, value_name = "PIXELS", conflicts_with = "split", value_parser = value_parser!(u16).range(1..=512))]
    image_size: Option<u16>,
    /// Mirror half of the training images left to right
    #[arg(long)]
    flip: bool,
    /// Mirror half of the training images top to bottom
    #[arg(long)]
    flip_vertical: bool,
    /// Turn each training image by up to this many degrees, either way
    #[arg(long, value_name = "DEGREES", value_parser = value_parser!(u8).range(1..=180))]
    rotate: Option<u8>,
}

impl ImageFlags {
    /// With `earlier`'s settings where it has none.
    pub fn or(&self, earlier: &Self) -> Self {
        Self {
            split: self.split.clone().or(earlier.split.clone()),
            image_size: self.image_size.or(earlier.image_size),
            flip: self.flip || earlier.flip,
            flip_vertical: self.flip_vertical || earlier.flip_vertical,
            rotate: self.rotate.or(earlier.rotate),
        }
    }

    /// Refuses flags that would do nothing for this `input`.
    pub fn expect_use_for(&self, input: &Input) -> Result<()> {
        match input {
            Input::Pictures { .. } => {}
            Input::Images { .. } if self.image_size.is_some() => {
                refuse!("--image-size is for a folder of pictures")
            }
            Input::Images { .. } => {}
            _ if *self != Self::default() => {
                refuse!("--split, --image-size, --flip and --rotate are for images")
            }
            _ => {}
        }
        Ok(())
    }

    pub fn has_split(&self) -> bool {
        self.split.is_some()
    }
}

impl TrainingData {
    pub fn digits(seed: u64) -> Result<Self> {
        let images = data::digits()?.map_batch(|(x, y)| Ok((x.reshape((-1, 1, 8, 8))?, y)));
        Self::images(images.random_split(SPLIT, seed)?, "digit", 16)
    }

    /// IDX files, or pictures in a subfolder for each class.
    pub fn folder(folder: &Path, flags: &ImageFlags, seed: u64) -> Result<Self> {
        let sets = match &flags.split {
            Some(split) => data::idx_split(folder, split)?,
            None if data::idx_splits(folder)?.is_empty() => {
                return Self::pictures(folder, flags.image_size, seed);
            }
            None => data::idx_folder(folder)?,
        };
        Self::images(sets, "label", 255)
    }

    /// With the training images changed at random, afresh in each epoch.
    pub fn augmented(self, flags: &ImageFlags) -> Self {
        let ImageFlags { flip, flip_vertical, rotate, .. } = *flags;
        if !flip && !flip_vertical && rotate.is_none() {
            return self;
        }
        let train = self.train.map(move |(mut picture, class)| {
            if flip {
                picture = image::random_flip(&picture)?;
            }
            if flip_vertical {
                picture = image::random_vertical_flip(&picture)?;
            }
            if let Some(degrees) = rotate {
                picture = image::random_rotation(&picture, degrees.into())?;
            }
            Ok((picture, class))
        });
        Self { train, ..self }
    }

    fn images([train, test]: [Lazy; 2], target: &str, white: u8) -> Result<Self> {
        if train.is_empty() || test.is_empty() {
            refuse!("there must be images for both training and testing");
        }
        let [_, height, width] = train.get(0)?.0.sizes()?;
        let [_, rows, columns] = test.get(0)?.0.sizes()?;
        if (height, width) != (rows, columns) {
            refuse!("training images are {height} by {width}, but test images {rows} by {columns}");
        }
        let mut classes = 0;
        for part in [&train, &test] {
            for batch in DataLoader::new(part.clone(), READING_BATCH) {
                let (_, labels) = batch?;
                for label in labels.to_vec::<i64>()? {
                    if !(0..MAX_CLASSES as i64).contains(&label) {
                        let greatest = MAX_CLASSES - 1;
                        refuse!("there is a label {label}, and each must be 0 to {greatest}");
                    }
                    classes = classes.max(label + 1);
                }
            }
        }
        let description = Description {
            input: Input::Images { height, width, white },
            target: target.into(),
            classes: Some((0..classes).map(Value::from).collect()),
        };
        Self::new(description, train, test)
    }
}
