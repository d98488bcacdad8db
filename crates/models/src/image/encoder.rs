//! One vector for a photo.

use rushlight::prelude::*;

use crate::{Clip, ImageProcessor, Pretrained, ResNet, Vit};

/// A ViT, a DINOv2, a CLIP or a ResNet, and its [`ImageProcessor`]. It records no gradients.
#[derive(Clone, Debug)]
pub struct ImageEncoder {
    network: Network,
    processor: ImageProcessor,
    device: Device,
}

#[derive(Clone, Debug)]
enum Network {
    Vit(Box<Vit>),
    Clip(Box<Clip>),
    ResNet(Box<ResNet>),
}

impl ImageEncoder {
    /// Whether `files` hold a model of images.
    pub fn is_in(files: &Pretrained) -> Result<bool> {
        let config = files.config()?;
        Ok(ResNet::is_in(&config) || Vit::is_in(&config) || Clip::is_in(files)?)
    }

    /// Loads a model onto the current device, in f32.
    pub fn load(files: &Pretrained) -> Result<Self> {
        if ResNet::is_in(&files.config()?) {
            let model = ResNet::load(files)?;
            let processor = model.processor.clone();
            let device = model.fc.weight.device();
            return Ok(Self { network: Network::ResNet(Box::new(model)), processor, device });
        }
        let network = if Clip::is_in(files)? {
            Network::Clip(Box::new(Clip::load(files)?))
        } else {
            Network::Vit(Box::new(Vit::load(files)?))
        };
        Ok(Self { network, processor: ImageProcessor::load(files)?, device: Device::current() })
    }

    /// `[images, width]`: the class token's last state, CLIP's projected features, or what a
    /// ResNet's classifier reads. Each image is as [`ImageProcessor::prepare`] takes it.
    pub fn encode(&self, images: &[Tensor]) -> Result<Tensor> {
        self.processor.in_batches(images, self.device, |pixels| match &self.network {
            Network::Vit(model) => model.forward(pixels)?.select(1, 0),
            Network::Clip(model) => model.image_features(pixels),
            Network::ResNet(model) => model.features(pixels),
        })
    }

    /// The model, if it is a CLIP, which gives texts embeddings in the same space.
    pub fn clip(&self) -> Option<&Clip> {
        if let Network::Clip(model) = &self.network { Some(model) } else { None }
    }
}
