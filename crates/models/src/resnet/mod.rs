//! ResNet, under the names of torchvision and timm. It also loads that of `transformers`.

mod preparation;

use preparation::Preparation;
use rushlight::nn::{
    BatchNorm2d, Conv2d, ConvOptions, Hooks, Linear, PoolOptions, Sequential, init,
};
use rushlight::prelude::*;

use crate::Pretrained;
use crate::config::{Config, MAX_LAYERS, within};
use crate::error::{about, bail};
use crate::weights::Weights;

/// From `[batch, 3, height, width]` images to `[batch, classes]` logits.
#[derive(Clone, Debug, Module)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm2d,
    layer1: Sequential,
    layer2: Sequential,
    layer3: Sequential,
    layer4: Sequential,
    /// The classifier. Replace it to train on other classes.
    pub fc: Linear,
    #[module(skip)]
    preparation: Preparation,
    hooks: Hooks,
}

struct Design {
    stem: usize,
    /// The number of blocks in each stage, and the channels that they give.
    stages: Vec<(usize, usize)>,
    bottleneck: bool,
    classes: usize,
}

impl Design {
    fn standard(depth: usize, classes: usize) -> Result<Self> {
        let (blocks, bottleneck) = match depth {
            18 => ([2, 2, 2, 2], false),
            34 => ([3, 4, 6, 3], false),
            50 => ([3, 4, 6, 3], true),
            101 => ([3, 4, 23, 3], true),
            152 => ([3, 8, 36, 3], true),
            _ => bail!(Unsupported, "a ResNet has 18, 34, 50, 101 or 152 layers, not {depth}"),
        };
        let channels = [64, 128, 256, 512].map(|it| if bottleneck { 4 * it } else { it });
        Ok(Self {
            stem: 64,
            stages: blocks.into_iter().zip(channels).collect(),
            bottleneck,
            classes,
        })
    }

    fn read(config: &Config) -> Result<Self> {
        if let Some(name) = config.optional::<String>("architecture")? {
            return match name.strip_prefix("resnet").and_then(|depth| depth.parse().ok()) {
                Some(depth) => Self::standard(depth, config.size("num_classes")?),
                None => bail!(Unsupported, "the architecture {name:?} is not a plain ResNet"),
            };
        }
        config.expect("model_type", String::from("resnet"))?;
        config.expect("hidden_act", String::from("relu"))?;
        config.expect("downsample_in_first_stage", false)?;
        config.expect("downsample_in_bottleneck", false)?;
        let blocks: Vec<u16> = config.get("depths")?;
        within("depths", blocks.iter().map(|&count| usize::from(count.max(1))).sum(), MAX_LAYERS)?;
        let channels: Vec<usize> = config.get("hidden_sizes")?;
        within("the number of stages", blocks.len(), 4)?;
        let labels = config.section("id2label")?.0.len();
        Ok(Self {
            stem: config.size_or("embedding_size", 64)?,
            stages: blocks.into_iter().map(usize::from).zip(channels).collect(),
            bottleneck: config.text_or("layer_type", "bottleneck")? == "bottleneck",
            classes: if labels > 0 { labels } else { config.size_or("num_labels", 2)? },
        })
    }
}

impl ResNet {
    /// ResNet-18, 34, 50, 101 or 152, with random weights. A state dict from torchvision fits it.
    pub fn new(depth: usize, classes: usize) -> Result<Self> {
        let model = Self::build(&Design::standard(depth, classes)?, Preparation::default())?;
        for filter in model.parameters().iter().filter(|it| it.shape().len() == 4) {
            filter.set(&init::kaiming_normal(filter.shape(), init::RELU_GAIN, init::Fan::Out)?)?;
        }
        Ok(model)
    }

    /// Loads a model of timm or `transformers` onto the current device, in evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        let config = files.config()?;
        let design = Design::read(&config).map_err(about(files))?;
        let settings = match config.0.contains_key("pretrained_cfg") {
            true => config.section("pretrained_cfg").map_err(about(files))?,
            false => files.settings("preprocessor_config.json")?.unwrap_or_default(),
        };
        let build = || Self::build(&design, Preparation::read(&settings)?);
        let model = nn::uninitialized(build).map_err(about(files))?;
        let weights = Weights::new(&files.weights()?, |name| Some(torchvision_name(name)));
        weights.load_into(&model, DType::F32).map_err(about(files))?;
        model.eval().map(|()| model)
    }

    fn build(design: &Design, preparation: Preparation) -> Result<Self> {
        let ((conv1, bn1), mut inputs) = (conv_norm(3, design.stem, 7, 2)?, design.stem);
        let mut stages = Vec::new();
        for (stage, &(blocks, outputs)) in design.stages.iter().enumerate() {
            let block = |number| {
                let stride = if stage > 0 && number == 0 { 2 } else { 1 };
                Block::new(
                    std::mem::replace(&mut inputs, outputs),
                    outputs,
                    stride,
                    design.bottleneck,
                )
            };
            stages.push((0..blocks).map(block).collect::<Result<_>>()?);
        }
        let fc = Linear::new(inputs, design.classes)?;
        let mut stages = stages.into_iter();
        let [layer1, layer2, layer3, layer4] = [(); 4].map(|()| stages.next().unwrap_or_default());
        Ok(Self {
            conv1,
            bn1,
            layer1,
            layer2,
            layer3,
            layer4,
            fc,
            preparation,
            hooks: Hooks::default(),
        })
    }

    /// Resizes, crops and normalises a `[3, height, width]` image of values from 0 to 1, as the
    /// model's images were in testing. It gives a batch of one.
    pub fn prepare(&self, image: &Tensor) -> Result<Tensor> {
        self.preparation.apply(image)
    }

    /// `[batch, channels]`: what the classifier reads.
    pub fn features(&self, images: &Tensor) -> Result<Tensor> {
        let x = self.bn1.forward(&self.conv1.forward(images)?)?.relu();
        let x = x.max_pool2d_with(3, PoolOptions::default().stride(2).padding(1))?;
        let stages = [&self.layer1, &self.layer2, &self.layer3, &self.layer4];
        stages.into_iter().try_fold(x, |x, stage| stage.forward(&x))?.mean([2, 3])
    }
}

impl Layer for ResNet {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        self.hooks.apply(self.fc.forward(&self.features(images)?)?)
    }
}

/// A name from `transformers` as torchvision's; any other as it is.
fn torchvision_name(name: &str) -> String {
    let in_stage = || {
        let parts: Vec<_> = name.strip_prefix("resnet.encoder.stages.")?.split('.').collect();
        let next = |number: &str| number.parse::<u16>().ok().map(|it| u32::from(it) + 1);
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
        name.replace("resnet.embedder.embedder.convolution", "conv1")
            .replace("resnet.embedder.embedder.normalization", "bn1")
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
    downsample: Option<Sequential>,
}

impl Block {
    fn new(inputs: usize, outputs: usize, stride: usize, bottleneck: bool) -> Result<Self> {
        let narrow = outputs / 4;
        let ((conv1, bn1), (conv2, bn2)) = match bottleneck {
            true => (conv_norm(inputs, narrow, 1, 1)?, conv_norm(narrow, narrow, 3, stride)?),
            false => (conv_norm(inputs, outputs, 3, stride)?, conv_norm(outputs, outputs, 3, 1)?),
        };
        let (conv3, bn3) =
            bottleneck.then(|| conv_norm(narrow, outputs, 1, 1)).transpose()?.unzip();
        let shortcut =
            (stride > 1 || inputs != outputs).then(|| conv_norm(inputs, outputs, 1, stride));
        let downsample = shortcut.transpose()?.map(|(conv, norm)| nn::sequential![conv, norm]);
        Ok(Self { conv1, bn1, conv2, bn2, conv3, bn3, downsample })
    }
}

impl Layer for Block {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let x = self.bn1.forward(&self.conv1.forward(input)?)?.relu();
        let mut x = self.bn2.forward(&self.conv2.forward(&x)?)?;
        if let (Some(conv), Some(norm)) = (&self.conv3, &self.bn3) {
            x = norm.forward(&conv.forward(&x.relu())?)?;
        }
        Ok(x.try_add(self.downsample.forward(input)?)?.relu())
    }
}

fn conv_norm(
    inputs: usize,
    outputs: usize,
    size: usize,
    stride: usize,
) -> Result<(Conv2d, BatchNorm2d)> {
    let options = ConvOptions::default().stride(stride).padding(size / 2).bias(false);
    Ok((Conv2d::with(inputs, outputs, size, options)?, BatchNorm2d::new(outputs)?))
}
