//! From a photo to its label.

use rushlight::prelude::*;

use crate::error::{about, ensure};
use crate::labels::Labels;
use crate::{ImageProcessor, Prediction, Pretrained, ResNet, VitForClassification};

/// A ViT, a DINOv2 or a ResNet with a head, and its [`ImageProcessor`]. It records no gradients.
///
/// ```no_run
/// use rushlight::data::image;
/// use rushlight_models::{ImageClassifier, Pretrained};
///
/// let model = ImageClassifier::load(&Pretrained::open("google/vit-base-patch16-224")?)?;
/// println!("{}", model.classify(&[image::read_bytes("cat.jpg")?])?[0].label);
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ImageClassifier {
    network: Network,
    processor: ImageProcessor,
    labels: Labels,
}

#[derive(Clone, Debug)]
enum Network {
    Vit(Box<VitForClassification>),
    ResNet(Box<ResNet>),
}

impl ImageClassifier {
    /// Loads a model onto the current device, in f32.
    pub fn load(files: &Pretrained) -> Result<Self> {
        let config = files.config()?;
        if !ResNet::is_in(&config) {
            return Ok(Self::new(VitForClassification::load(files)?, ImageProcessor::load(files)?));
        }
        let model = ResNet::load(files)?;
        let count = model.fc.weight.shape()[0];
        ensure!(count > 0, Unsupported, "{files} has no classes, so it only gives embeddings");
        let mut labels = Labels::read(&config).map_err(about(files))?;
        // timm has keys of its own, and seldom any names.
        if config.value("architecture").is_some() {
            labels = Labels::numbered(count);
            if let Ok(Some(names)) = files.labels()
                && names.len() == count
            {
                labels.names = names;
            }
        }
        let processor = model.processor.clone();
        Ok(Self { network: Network::ResNet(Box::new(model)), processor, labels })
    }

    /// From parts that are loaded, such as a model with a LoRA, or one that has just been trained.
    pub fn new(model: VitForClassification, processor: ImageProcessor) -> Self {
        Self { labels: model.labels.clone(), network: Network::Vit(Box::new(model)), processor }
    }

    /// The class of each image, which is as [`ImageProcessor::prepare`] takes it.
    pub fn classify(&self, images: &[Tensor]) -> Result<Vec<Prediction>> {
        let model: &dyn Layer = match &self.network {
            Network::Vit(model) => &**model,
            Network::ResNet(model) => &**model,
        };
        let device = model.parameters()[0].device();
        let logits = self.processor.in_batches(images, device, |pixels| model.forward(pixels))?;
        self.labels.predictions(&logits)
    }
}
