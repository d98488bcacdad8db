//! CLIP: an encoder of images and one of texts, whose projections share a space.

mod towers;

use std::path::Path;

use rushlight::nn::{Linear, Mode};
use rushlight::prelude::*;
use towers::{TextTower, VisionTower};

use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::config::{Class, Config, MODEL};
use crate::error::{about, ensure, unsupported_architecture};
use crate::labels::widened;
use crate::output::Recorder;
use crate::weights::{self, Weights};
use crate::{Output, Pretrained};

const KEYS: Class = Class {
    defaults: r#"{
        "initializer_factor": 1, "logit_scale_init_value": 2.6592, "projection_dim": 512,
        "text_config": null, "text_config_dict": null, "vision_config": null,
        "vision_config_dict": null
    }"#,
    aliases: &[],
    // Each tower has its own.
    harmless: &["is_causal", "tie_last_hidden_states"],
};
/// Of new weights, before `initializer_factor`.
const DEVIATION: f64 = 0.02;

/// CLIP. Images come from an [`ImageProcessor`](crate::ImageProcessor), and may have any size.
///
/// ```no_run
/// # #[cfg(feature = "tokenizer")] {
/// use rushlight::prelude::*;
/// use rushlight_models::{Clip, EncodeOptions, ImageProcessor, Pretrained, Tokenizer};
///
/// let files = Pretrained::open("openai/clip-vit-base-patch32")?;
/// let photo = ImageProcessor::load(&files)?.prepare(&data::image::read_bytes("pet.jpg")?)?;
/// let captions = ["a photo of a cat", "a photo of a dog"];
/// let text = Tokenizer::load(&files)?.encode_batch(&captions, EncodeOptions::default())?;
/// let logits = Clip::load(&files)?.logits(&photo.unsqueeze(0)?, &text.input_ids, None)?;
/// println!("{}", logits.softmax(1)?);
/// # }
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct Clip {
    logit_scale: Variable,
    text_model: TextTower,
    vision_model: VisionTower,
    visual_projection: Linear,
    text_projection: Linear,
    mode: Mode,
    deviation: f64,
    /// Where the model came from, and its `config.json`.
    #[module(skip)]
    name: Option<String>,
    #[module(skip)]
    config: Config,
}

impl Clip {
    /// Whether `files` hold a CLIP.
    pub fn is_in(files: &Pretrained) -> Result<bool> {
        Ok(files.config()?.value("model_type").is_some_and(|found| found == "clip"))
    }

    /// A model with random weights, from the text of a `config.json`.
    pub fn from_config(json: &str) -> Result<Self> {
        let model = Self::new(Config::parse(json)?, None)?;
        weights::initialize(&model, model.deviation).map(|()| model)
    }

    /// Loads a model onto the current device, in f32 and in evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let config = files.config()?;
        let rename = |name: &str| (!name.ends_with("position_ids")).then(|| name.into());
        let arrange = |_: &mut Self| Ok(Weights::new(&files.weights()?, rename));
        weights::load_model(files, dtype, |name| Self::new(config, name), arrange)
    }

    fn new(config: Config, name: Option<String>) -> Result<Self> {
        let model_type = config.text_or("model_type", "clip")?;
        if model_type != "clip" {
            return Err(unsupported_architecture(&model_type, "a model of images and texts"));
        }
        config.follow(&[&MODEL, &KEYS], |seen| {
            // The older key of each pair wins.
            let part = |key: &str| {
                let usual = seen.section(key)?.map;
                seen.or(&format!("{key}_dict"), usual).map(Config::from)
            };
            let text_model =
                TextTower::new(&part("text_config")?).map_err(about("`text_config`"))?;
            let vision_model =
                VisionTower::new(&part("vision_config")?).map_err(about("`vision_config`"))?;
            let shared = seen.size("projection_dim")?;
            let scale: f32 = seen.get("logit_scale_init_value")?;
            Ok(Self {
                logit_scale: Variable::parameter(Tensor::new(scale))?,
                visual_projection: Linear::with_bias(vision_model.width, shared, false)?,
                text_projection: Linear::with_bias(text_model.width, shared, false)?,
                text_model,
                vision_model,
                mode: Mode::default(),
                deviation: DEVIATION * seen.or("initializer_factor", 1.0)?,
                name,
                config: config.clone(),
            })
        })
    }

    /// Writes the configuration and the weights into `folder`, for [`load`](Self::load) and for
    /// `transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let mut config = self.config.clone();
        config.set("model_type", "clip");
        config.set("architectures", ["CLIPModel"]);
        weights::save_pretrained(folder.as_ref(), self, &config)
    }

    /// The most tokens that it can read.
    pub fn context(&self) -> usize {
        self.text_model.context
    }

    /// Where its weights are.
    pub fn device(&self) -> Device {
        self.logit_scale.device()
    }

    /// `[batch, width]`, from `[batch, channels, height, width]` pixels. They are not normalised.
    #[doc(alias = "get_image_features")]
    pub fn image_features(&self, pixels: &Tensor) -> Result<Tensor> {
        let states = self.vision_model.states(pixels, &mut Recorder::default())?;
        self.visual_projection.forward(&self.vision_model.pool(&states)?)
    }

    /// `[batch, width]`, from `[batch, positions]` ids. Padding after a text needs no mask.
    #[doc(alias = "get_text_features")]
    pub fn text_features(&self, ids: &Tensor, attention_mask: Option<&Tensor>) -> Result<Tensor> {
        let states = self.text_model.states(ids, attention_mask, &mut Recorder::default())?;
        self.text_projection.forward(&self.text_model.pool(&states, ids)?)
    }

    /// The [`text_features`](Self::text_features) of texts, in f32 and with no gradients. One that
    /// is too long is truncated.
    #[cfg(feature = "tokenizer")]
    pub fn encode_texts(
        &self,
        tokenizer: &crate::Tokenizer,
        texts: &[impl AsRef<str>],
    ) -> Result<Tensor> {
        let options = crate::EncodeOptions::default().max_length(self.context());
        let rows = tokenizer.rows(texts.iter().map(|text| (text.as_ref(), None)), options)?;
        tokenizer.by_length(&rows, self.device(), |batch| {
            no_grad(|| self.text_features(&batch.input_ids, None))?.to(DType::F32)
        })
    }

    /// `[images, texts]`: the scaled cosine of each pair.
    #[doc(alias = "logits_per_image")]
    pub fn logits(
        &self,
        pixels: &Tensor,
        ids: &Tensor,
        attention_mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let images = self.image_features(pixels)?.normalize(1)?;
        let texts = self.text_features(ids, attention_mask)?.normalize(1)?;
        images.matmul(&texts.t()?)?.try_mul(self.logit_scale.get().exp())
    }

    /// The contrastive loss of `logits` whose images and texts match, in order.
    pub fn loss(&self, logits: &Tensor) -> Result<Tensor> {
        let [images, texts] = logits.sizes()?;
        ensure!(images == texts, Shape, "{images} images do not pair up with {texts} texts");
        let logits = widened(logits)?;
        let matches = logits.device().scope(|| Tensor::arange(images))?;
        let by_image = nn::cross_entropy(&logits, &matches)?;
        by_image.try_add(nn::cross_entropy(&logits.t()?, &matches)?)?.try_div(2)
    }

    /// The hidden states and attention maps of the encoder of images.
    pub fn image_output(&self, pixels: &Tensor) -> Result<Output> {
        Recorder::record(|recorder| self.vision_model.states(pixels, recorder))
    }

    /// The hidden states and attention maps of the encoder of texts.
    pub fn text_output(&self, ids: &Tensor, attention_mask: Option<&Tensor>) -> Result<Output> {
        Recorder::record(|recorder| self.text_model.states(ids, attention_mask, recorder))
    }
}

impl Adaptable for Clip {}

impl Layers for Clip {
    fn layers(&mut self) -> Vec<Site<'_>> {
        let mut sites = self.text_model.sites();
        sites.extend(self.vision_model.sites());
        sites.extend([&mut self.visual_projection, &mut self.text_projection].map(Site::Head));
        sites
    }

    fn base(&self) -> Base {
        Base {
            name: self.name.clone(),
            task: None,
            is_transposed: false,
            is_training: self.mode.is_training(),
        }
    }
}
