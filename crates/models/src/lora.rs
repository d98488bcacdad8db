//! Low-rank adaptation: each chosen layer gains a small trainable branch, and all else is frozen.
//! The layer's own weight is only multiplied by, so it may be quantised.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rushlight::__private::{Copies, setters};
use rushlight::io::TensorFile;
use rushlight::nn::{Dropout, Linear, Visitor};
use rushlight::prelude::*;
use serde_json::Value;

use crate::adaptable::projections;
use crate::config::{Config, within};
use crate::error::{about, bail, ensure};
use crate::weights::{self, Weights};
use crate::{Adaptable, Pretrained};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
/// What PEFT puts before a layer's path.
const PREFIX: &str = "base_model.model.";
const MAX_RANK: usize = 4096;

/// The options of [`Lora::new`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoraOptions {
    rank: usize,
    alpha: f64,
    dropout: f64,
    target_modules: Option<Vec<String>>,
}

impl Default for LoraOptions {
    fn default() -> Self {
        Self { rank: 8, alpha: 8.0, dropout: 0.0, target_modules: None }
    }
}

setters! { LoraOptions:
    /// The width of each branch, 8 by default.
    rank: usize;
    /// A branch's output is multiplied by `alpha / rank`. It is 8 by default.
    alpha: f64;
    /// The dropout on a branch's input, 0 by default.
    dropout: f64;
    /// The layers to adapt, by the ends of their paths, such as `q_proj`. By default, they are all
    /// the projections of attention and of the dense feed-forward layers.
    target_modules: &[&str] => Some(target_modules.iter().map(|&name| name.into()).collect());
}

/// The branches that were added to a model. Its variables have PEFT's names.
///
/// ```
/// use rushlight::prelude::*;
/// use rushlight_models::{LanguageModel, Lora, LoraOptions};
///
/// let config = r#"{"model_type": "gpt2", "vocab_size": 9, "n_embd": 8, "n_head": 2, "n_layer": 1}"#;
/// let mut model = LanguageModel::from_config(config)?;
/// let lora = Lora::new(&mut model, LoraOptions::default().rank(2))?;
/// let optimizer = optim::AdamW::new(lora.parameters(), 1e-3)?;
/// let ids = tensor![[1i64, 2, 3]];
/// optimizer.step(model.loss(&ids, &ids)?.backward()?)?;
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lora {
    branches: Vec<(String, Branch)>,
    config: Config,
}

#[derive(Clone, Debug, Module)]
struct Branch {
    #[module(rename = "lora_A")]
    down: Linear,
    #[module(rename = "lora_B")]
    up: Linear,
    dropout: Dropout,
    scale: f64,
    merged: Merged,
}

/// Whether a branch has been added into its layer's weight. Clones of the model share that weight
/// and keep the branch, which must not then count twice.
#[derive(Clone, Debug, Default)]
struct Merged(Arc<AtomicBool>);

impl Merged {
    fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Module for Merged {
    fn visit(&self, _: &mut Visitor<'_>) {}

    fn unshare(&mut self, _: &Copies) {
        self.0 = Arc::new(self.get().into());
    }
}

impl Layer for Branch {
    /// The branch stays in f32 beside a model of any dtype, as small updates need.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let x = self.dropout.forward(&input.to(self.down.weight.dtype())?)?;
        let scale = if self.merged.get() { 0.0 } else { self.scale };
        self.up.forward(&self.down.forward(&x)?.try_mul(scale)?)
    }
}

impl Lora {
    /// Adds branches to `model`, and freezes the rest of it. At first they change nothing.
    pub fn new(model: &mut dyn Adaptable, options: LoraOptions) -> Result<Self> {
        let LoraOptions { rank, alpha, dropout, target_modules } = options;
        let paths = projections(model)?.into_iter().map(|(path, _)| path).collect::<Vec<_>>();
        let ending = |path: &String| path.rsplit('.').next().map(String::from);
        let all = Vec::from_iter(paths.iter().filter_map(ending).collect::<BTreeSet<_>>());
        let targets = target_modules.unwrap_or_else(|| all.clone());
        let names =
            |target: &String, path: &String| format!(".{path}").ends_with(&format!(".{target}"));
        if let Some(stray) = targets.iter().find(|it| !paths.iter().any(|path| names(it, path))) {
            bail!(Argument, "the model has no layer {stray:?} to adapt; it has {}", all.join(", "));
        }

        let mut config = Config::default();
        config.set("peft_type", "LORA");
        let base = model.base();
        config.set("task_type", base.task);
        config.set("base_model_name_or_path", base.name);
        config.set("target_modules", targets.clone());
        config.set("fan_in_fan_out", base.is_transposed);
        config.set("r", rank);
        config.set("lora_alpha", alpha);
        config.set("lora_dropout", dropout);
        let lora = Self::build(model, config, |path| targets.iter().any(|it| names(it, path)))?;
        lora.attach(model).map(|()| lora)
    }

    /// Adds to `model` the branches that PEFT, or [`save_pretrained`](Self::save_pretrained), wrote.
    pub fn load(model: &mut dyn Adaptable, files: &Pretrained) -> Result<Self> {
        let config = files.settings(CONFIG)?.ok_or_else(|| files.lacks(CONFIG))?;
        let file = TensorFile::open(files.required(WEIGHTS)?)?;
        let weights = Weights::new(&file, |name| Some(name.into()));
        let is_adapted = |path: &String| weights.contains(&format!("{PREFIX}{path}.lora_A.weight"));
        let build = || expect_plain(&config).and_then(|()| Self::build(model, config, is_adapted));
        let lora = nn::uninitialized(build).map_err(about(files))?;
        weights.load_into(&lora, DType::F32).map_err(about(files))?;
        lora.attach(model).map(|()| lora)
    }

    fn build(
        model: &mut dyn Adaptable,
        config: Config,
        adapts: impl Fn(&String) -> bool,
    ) -> Result<Self> {
        let (rank, dropout) =
            (within("r", config.get("r")?, MAX_RANK)?, config.or("lora_dropout", 0.0)?);
        ensure!(
            (0.0..=1.0).contains(&dropout),
            Argument,
            "the dropout must be 0 to 1, not {dropout}"
        );
        let divisor =
            if config.or("use_rslora", false)? { (rank as f64).sqrt() } else { rank as f64 };
        let scale = config.get::<f64>("lora_alpha")? / divisor;
        let (device, mut branches) = (model.parameters()[0].device(), Vec::new());
        for (path, layer) in projections(model)? {
            ensure!(layer.adapter.is_none(), Argument, "the model already has a LoRA");
            if let (true, &[outputs, inputs]) = (adapts(&path), &layer.weight.shape()[..]) {
                let down = device.scope(|| Linear::with_bias(inputs, rank, false))?;
                let zeros =
                    device.scope(|| Variable::parameter(Tensor::zeros([outputs, rank])?))?;
                let up = Linear::from_variables(zeros, None);
                let (dropout, merged) = (Dropout::new(dropout), Merged::default());
                branches.push((path, Branch { down, up, dropout, scale, merged }));
            }
        }
        ensure!(!branches.is_empty(), Argument, "the LoRA adapts none of the model's layers");
        Ok(Self { branches, config })
    }

    fn attach(&self, model: &mut dyn Adaptable) -> Result<()> {
        model.freeze()?;
        if !model.base().is_training {
            self.eval()?;
        }
        for (layer, branch) in self.layers_of(model)? {
            layer.adapter = Some(nn::sequential![branch.clone()]);
        }
        model.layers_changed();
        Ok(())
    }

    fn layers_of<'a>(
        &self,
        model: &'a mut dyn Adaptable,
    ) -> Result<Vec<(&'a mut Linear, &Branch)>> {
        let branch = |path: &String| self.branches.iter().find(|(own, _)| own == path);
        let layers = projections(model)?.into_iter();
        Ok(layers.filter_map(|(path, layer)| Some((layer, &branch(&path)?.1))).collect())
    }

    /// Adds the branches into the weights of `model`, and removes them. It then runs as fast as
    /// before. A quantised weight that has a branch becomes floats. The weights stay frozen.
    pub fn merge(self, model: &mut dyn Adaptable) -> Result<()> {
        let layers = self.layers_of(model)?;
        let holds = |(layer, branch): &(&mut Linear, &Branch)| {
            layer.adapter.parameters() == branch.parameters()
        };
        let ours = layers.len() == self.branches.len() && layers.iter().all(holds);
        ensure!(ours, Argument, "this LoRA is not part of that model");
        for (layer, Branch { down, up, scale, merged, .. }) in layers {
            if !merged.get() {
                let sum = no_grad(|| {
                    let change = up.weight.get().matmul(&down.weight.get())?;
                    layer.weight.get().add_scaled(&change, *scale)?.to(layer.weight.dtype())
                })?;
                layer.weight.set(&sum)?;
                merged.0.store(true, Ordering::Relaxed);
            }
            layer.adapter = None;
        }
        model.layers_changed();
        Ok(())
    }

    /// Writes `adapter_config.json` and `adapter_model.safetensors` into `folder`, as PEFT does.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let tensors = self.state().into_iter().map(|(name, variable)| (name, variable.get()));
        weights::create_folder(folder)?;
        weights::save(&folder.join(WEIGHTS), tensors.collect())?;
        self.config.save(&folder.join(CONFIG))
    }
}

/// Refuses PEFT's variants that have the same tensors as a plain LoRA, but another meaning.
fn expect_plain(config: &Config) -> Result<()> {
    config.expect("peft_type", String::from("LORA"))?;
    ["use_dora", "use_qalora"].iter().try_for_each(|key| config.expect(key, false))?;
    for key in ["alpha_pattern", "rank_pattern", "alora_invocation_tokens", "layer_replication"] {
        let unused = config.optional::<Value>(key)?.is_none_or(|it| it == serde_json::json!({}));
        ensure!(unused, Unsupported, "`{key}` is not supported");
    }
    match config.0.get("init_lora_weights").and_then(Value::as_str) {
        None | Some("gaussian" | "eva" | "orthogonal") => Ok(()),
        Some(other) => {
            bail!(Unsupported, "a LoRA that starts from {other:?} changes the base model")
        }
    }
}

impl Module for Lora {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.branches.iter().for_each(|(path, it)| visitor.child(&format!("{PREFIX}{path}"), it));
    }
}
