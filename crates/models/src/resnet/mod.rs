//! ResNet, under the names of torchvision and timm. It also loads that of `transformers`.

mod design;

use design::{Design, Pool};
use rushlight::nn::{BatchNorm2d, Conv2d, ConvOptions, Dropout, Hooks, Linear, PoolOptions};
use rushlight::nn::{Sequential, init};
use rushlight::prelude::*;

use crate::config::Config;
use crate::error::about;
use crate::weights::{self, Weights};
use crate::{ImageProcessor, Pretrained};

/// How much the stem shrinks an image.
const STEM_STRIDE: usize = 4;

/// From `[batch, 3, height, width]` images to `[batch, classes]` logits. A model with no classes
/// gives its [features](Self::features).
#[derive(Clone, Debug, Module)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    dropout: Option<Dropout>,
    /// The classifier. Replace it to train on other classes.
    pub fc: Linear,
    #[module(skip)]
    pool: Pool,
    #[module(skip)]
    pub(crate) processor: ImageProcessor,
    hooks: Hooks,
}

impl ResNet {
    /// ResNet-18, 34, 50, 101 or 152, with random weights. A state dict from torchvision fits it.
    pub fn new(depth: usize, classes: usize) -> Result<Self> {
        let design = Design::standard(depth, classes)?;
        let model = Self::build(&design, ImageProcessor::for_imagenet()?)?;
        for filter in model.parameters().iter().filter(|weight| weight.shape().len() == 4) {
            filter.set(&init::kaiming_normal(filter.shape(), init::RELU_GAIN, init::Fan::Out)?)?;
        }
        Ok(model)
    }

    /// Whether `config` is a ResNet's, or timm's: no other model of timm's is supported.
    pub(crate) fn is_in(config: &Config) -> bool {
        config.value("architecture").is_some()
            || config.value("model_type").is_some_and(|found| found == "resnet")
    }

    /// Loads a model of timm or `transformers` onto the current device, in evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        let design = Design::read(&files.config()?).map_err(about(files))?;
        let processor =
            ImageProcessor::find(files)?.map_or_else(ImageProcessor::for_imagenet, Ok)?;
        let arrange = |model: &mut Self| {
            let mut weights = Weights::new(&files.weights()?, |name| Some(torchvision_name(name)));
            if design.classes == 0 {
                // Its classifier is there to be replaced, and holds no values.
                weights.draw(files, model, |name| name.starts_with("fc."), 1.0);
            }
            Ok(weights)
        };
        weights::load_model(files, DType::F32, |_| Self::build(&design, processor), arrange)
    }

    fn build(design: &Design, processor: ImageProcessor) -> Result<Self> {
        let (conv1, bn1) = conv_norm(design.channels, design.stem, 7, 2, 1)?;
        let [layer1, layer2, layer3, layer4] = Self::stages(design)?;
        let channels = design.stages.last().map_or(design.stem, |&(_, outputs)| outputs);
        let features = if design.pool == Pool::Both { 2 * channels } else { channels };
        Ok(Self {
            conv1,
            bn1,
            layer1,
            layer2,
            layer3,
            layer4,
            dropout: (design.dropout > 0.0).then(|| Dropout::new(design.dropout)),
            fc: Linear::new(features, design.classes)?,
            pool: design.pool,
            processor,
            hooks: Hooks::default(),
        })
    }

    fn stages(design: &Design) -> Result<[Sequential; 4]> {
        let total: usize = design.stages.iter().map(|&(blocks, _)| blocks).sum();
        let mut stages: [Vec<Block>; 4] = Default::default();
        let mut inputs = design.stem;
        let mut shrunk = STEM_STRIDE;
        let mut dilation = 1;
        let mut depth = 0;
        for (stage, &(blocks, outputs)) in design.stages.iter().enumerate() {
            for number in 0..blocks {
                let first_dilation = dilation;
                let mut stride = if stage > 0 && number == 0 { 2 } else { 1 };
                if shrunk >= design.output_stride {
                    dilation *= stride;
                    stride = 1;
                }
                shrunk *= stride;
                let dilations = [first_dilation, dilation];
                let mut block = Block::new(inputs, outputs, stride, dilations, design.bottleneck)?;
                let chance = design.drop_path * f64::from(depth) / (total - 1).max(1) as f64;
                block.drop_path = (chance > 0.0).then(|| Dropout::channels(chance));
                stages[stage].push(block);
                inputs = outputs;
                depth += 1;
            }
        }
        Ok(stages.map(Sequential::from_iter))
    }

    /// Resizes, crops and normalises a `[3, height, width]` image of bytes, or of values from 0 to
    /// 1, as the model's images were in testing. It gives a batch of one.
    pub fn prepare(&self, image: &Tensor) -> Result<Tensor> {
        self.processor.prepare(image)?.unsqueeze(0)
    }

    /// `[batch, channels]`: what the classifier reads.
    pub fn features(&self, images: &Tensor) -> Result<Tensor> {
        let x = self.bn1.forward(&self.conv1.forward(images)?)?.relu();
        let mut x = x.max_pool2d_with(3, PoolOptions::default().stride(2).padding(1))?;
        for stage in [&self.layer1, &self.layer2, &self.layer3, &self.layer4] {
            x = stage.forward(&x)?;
        }
        match self.pool {
            Pool::Mean => x.mean([2, 3]),
            Pool::Max => x.amax([2, 3]),
            Pool::Between => x.mean([2, 3])?.try_add(x.amax([2, 3])?)?.try_div(2),
            Pool::Both => Tensor::cat(&[x.mean([2, 3])?, x.amax([2, 3])?], 1),
        }
    }
}

impl Layer for ResNet {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let features = self.dropout.forward(&self.features(images)?)?;
        let has_classes = self.fc.weight.shape()[0] > 0;
        self.hooks.apply(if has_classes { self.fc.forward(&features)? } else { features })
    }
}

/// A name from `transformers` as torchvision's; any other as it is.
fn torchvision_name(name: &str) -> String {
    let name = name.strip_prefix("resnet.").unwrap_or(name);
    let in_stage = || {
        let parts: Vec<_> = name.strip_prefix("encoder.stages.")?.split('.').collect();
        let next = |number: &str| number.parse::<u16>().ok().map(|index| u32::from(index) + 1);
        let (stage, block, layer, value) = match parts[..] {
            [stage, "layers", block, "layer", number, kind, value] => {
                let kind = if kind == "convolution" { "conv" } else { "bn" };
                (stage, block, format!("{kind}{}", next(number)?), value)
            }
            [stage, "layers", block, "shortcut", kind, value] => {
                (stage, block, format!("downsample.{}", u8::from(kind != "convolution")), value)
            }
            _ => return None,
        };
        Some(format!("layer{}.{block}.{layer}.{value}", next(stage)?))
    };
    in_stage().unwrap_or_else(|| {
        name.replace("embedder.embedder.convolution", "conv1")
            .replace("embedder.embedder.normalization", "bn1")
            .replace("classifier.1", "fc")
    })
}

#[derive(Clone, Debug, Module)]
struct Block {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    conv2: Conv2d,
    bn2: BatchNorm2d,
    conv3: Option<Conv2d>,
    bn3: Option<BatchNorm2d>,
    drop_path: Option<Dropout>,
    downsample: Option<Sequential>,
}

impl Block {
    /// `dilations` are those of its first 3 × 3 convolution, and of any second.
    fn new(
        inputs: usize,
        outputs: usize,
        stride: usize,
        dilations: [usize; 2],
        bottleneck: bool,
    ) -> Result<Self> {
        let (conv1, bn1, conv2, bn2);
        let mut last = None;
        if bottleneck {
            let narrow = outputs / 4;
            (conv1, bn1) = conv_norm(inputs, narrow, 1, 1, 1)?;
            (conv2, bn2) = conv_norm(narrow, narrow, 3, stride, dilations[0])?;
            last = Some(conv_norm(narrow, outputs, 1, 1, 1)?);
        } else {
            (conv1, bn1) = conv_norm(inputs, outputs, 3, stride, dilations[0])?;
            (conv2, bn2) = conv_norm(outputs, outputs, 3, 1, dilations[1])?;
        }
        let (conv3, bn3) = last.unzip();
        let mut downsample = None;
        if stride > 1 || inputs != outputs {
            let (conv, norm) = conv_norm(inputs, outputs, 1, stride, 1)?;
            downsample = Some(nn::sequential![conv, norm]);
        }
        Ok(Self { conv1, bn1, conv2, bn2, conv3, bn3, drop_path: None, downsample })
    }
}

impl Layer for Block {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let x = self.bn1.forward(&self.conv1.forward(input)?)?.relu();
        let mut x = self.bn2.forward(&self.conv2.forward(&x)?)?;
        if let (Some(conv), Some(norm)) = (&self.conv3, &self.bn3) {
            x = norm.forward(&conv.forward(&x.relu())?)?;
        }
        if let Some(drop_path) = &self.drop_path {
            // With a dimension in front, each sample is a channel.
            x = drop_path.forward(&x.unsqueeze(0)?)?.squeeze(0)?;
        }
        Ok(x.try_add(self.downsample.forward(input)?)?.relu())
    }
}

fn conv_norm(
    inputs: usize,
    outputs: usize,
    size: usize,
    stride: usize,
    dilation: usize,
) -> Result<(Conv2d, BatchNorm2d)> {
    let options = ConvOptions::default().stride(stride).dilation(dilation).bias(false);
    let options = options.padding(size / 2 * dilation);
    Ok((Conv2d::with(inputs, outputs, size, options)?, BatchNorm2d::new(outputs)?))
}
