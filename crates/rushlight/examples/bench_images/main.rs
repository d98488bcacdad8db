//! Decodes and augments a folder of photos on one thread, for `bench/images.py` to time.
//!
//! `bench_images FOLDER train|jitter|test floats|bytes`

use rushlight::data::image::{self, ColorJitterOptions};
use rushlight::prelude::*;

const SIZE: [usize; 2] = [224, 224];

fn train(photo: &Tensor) -> Result<Tensor> {
    normalize(&crop_and_flip(photo)?)
}

fn jitter(photo: &Tensor) -> Result<Tensor> {
    let options = ColorJitterOptions::default().brightness(0.4).contrast(0.4).saturation(0.4);
    let jittered = image::color_jitter(&crop_and_flip(photo)?, options.hue(0.1))?;
    image::random_erasing(&normalize(&image::random_rotation(&jittered, 15.0)?)?)
}

fn test(photo: &Tensor) -> Result<Tensor> {
    normalize(&image::to_float(&image::center_crop(&image::resize_shorter(photo, 256)?, SIZE)?)?)
}

fn crop_and_flip(photo: &Tensor) -> Result<Tensor> {
    image::random_flip(&image::to_float(&image::random_resized_crop(photo, SIZE)?)?)
}

fn normalize(photo: &Tensor) -> Result<Tensor> {
    image::normalize(photo, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const USAGE: &str = "usage: bench_images FOLDER train|jitter|test floats|bytes";
    let [_, folder, recipe, form] = &Vec::from_iter(std::env::args())[..] else {
        return Err(USAGE.into());
    };
    let transform = match recipe.as_str() {
        "train" => train,
        "jitter" => jitter,
        "test" => test,
        _ => return Err(USAGE.into()),
    };
    rushlight::set_num_threads(1);
    let photos = image::Folder::open(folder)?.bytes(form == "bytes");
    let photos = photos.map(move |(photo, class)| Ok((transform(&photo)?, class)));
    let loader = DataLoader::new(photos, 32).shuffle(0);
    let mut count = 0;
    for _epoch in 0..2 {
        for batch in &loader {
            count += batch?.0.size(0)?;
        }
    }
    println!("{count}");
    Ok(())
}
