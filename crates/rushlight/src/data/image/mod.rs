//! Image files as tensors of `[channels, height, width]`, and torchvision's usual transforms.
//!
//! Each transform also takes a batch, and then, as in torchvision, a random one treats its images
//! alike. In [`Dataset::map`](super::Dataset::map), each image has draws of its own.
//!
//! ```no_run
//! # use rushlight::{data::image, prelude::*};
//! let (photos, classes) = image::folder("photos")?;
//! let augmented = photos.map(|(photo, class)| {
//!     Ok((image::random_flip(&image::random_resized_crop(&photo, [224, 224])?)?, class))
//! });
//! let loader = DataLoader::new(augmented, 64).shuffle(0).num_workers(4);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod color;
mod decode;
mod folder;
mod geometry;
mod mix;
mod resample;
mod rotate;
mod save;

pub use color::{
    ColorJitterOptions, adjust_brightness, adjust_contrast, adjust_hue, adjust_saturation,
    color_jitter, normalize, rgb_to_grayscale, to_float,
};
pub use decode::{read, read_bytes, read_resized};
pub use folder::{Folder, files, folder};
pub use geometry::{
    ResizedCropOptions, center_crop, random_crop, random_flip, random_resized_crop,
    random_resized_crop_with, random_vertical_flip, resize, resize_shorter,
};
pub use mix::{ErasingOptions, cutmix, mixup, random_erasing, random_erasing_with};
pub use rotate::{RotateOptions, random_rotation, random_rotation_with, rotate, rotate_with};
#[cfg(feature = "tensorboard")]
pub(crate) use save::Picture;
pub use save::{GridOptions, make_grid, make_grid_with, save};

use crate::error::bail;
use crate::{Result, Tensor};

fn sides(image: &Tensor) -> Result<[usize; 2]> {
    match *image.shape() {
        [_, height, width] | [_, _, height, width] if height > 0 && width > 0 => {
            Ok([height, width])
        }
        ref other => bail!(Shape, "expected [channels, height, width] or a batch, not {other:?}"),
    }
}
