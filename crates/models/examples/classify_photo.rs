//! Says what a PNG or JPEG photo shows, with ResNet-18.
//!
//! `cargo run --release -p rushlight-models --all-features --example classify_photo PHOTO`

use rushlight::prelude::*;
use rushlight_models::{Pretrained, ResNet};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: classify_photo PHOTO")?;
    let photo = data::image::read_bytes(path)?;
    let model = ResNet::load(&Pretrained::open("timm/resnet18.a1_in1k")?)?;
    // timm does not publish the names of ImageNet's classes. This reads only a configuration.
    let labels = Pretrained::open("microsoft/resnet-50")?.labels()?.ok_or("there are no labels")?;

    let logits = no_grad(|| model.forward(&model.prepare(&photo)?))?;
    let (probabilities, classes) = logits.softmax(1)?.topk(5, 1)?;
    for (probability, class) in probabilities.to_vec::<f32>()?.iter().zip(classes.to_vec::<i64>()?)
    {
        println!("{:5.1}%  {}", 100.0 * probability, labels[class as usize]);
    }
    Ok(())
}
