//! Low-rank adaptation: each chosen layer gains a small trainable branch, and all else is frozen.
//! The layer's own weight is only multiplied by, so it may be quantised.

mod branch;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use branch::{Branch, EMBEDDING_NAMES, LINEAR_NAMES};
use rushlight::__private::setters;
use rushlight::io::TensorFile;
use rushlight::nn::Visitor;
use rushlight::prelude::*;
use settings::{Settings, ends_in};

use crate::adaptable::{Site, sites, tied, untie};
use crate::config::Config;
use crate::error::{about, bail, ensure};
use crate::weights::{self, Weights};
use crate::{Adaptable, Pretrained};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const OLDER_WEIGHTS: &str = "adapter_model.bin";
/// What PEFT puts before a layer's path.
const PREFIX: &str = "base_model.model.";
/// What it puts after the path of a layer that has a branch, for the layer's own weights.
const BASE_LAYER: &str = ".base_layer";

/// The options of [`Lora::new`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LoraOptions {
    rank: usize,
    alpha: f64,
    dropout: f64,
    target_modules: Option<Vec<String>>,
    modules_to_save: Vec<String>,
}

impl Default for LoraOptions {
    fn default() -> Self {
        Self {
            rank: 8,
            alpha: 8.0,
            dropout: 0.0,
            target_modules: None,
            modules_to_save: Vec::new(),
        }
    }
}

setters! { LoraOptions:
    /// The width of each branch, 8 by default.
    rank: usize;
    /// A branch's output is multiplied by `alpha / rank`. It is 8 by default.
    alpha: f64;
    /// The dropout on a branch's input, 0 by default.
    dropout: f64;
    /// The linear and embedding layers to adapt, by the ends of their paths, such as `q_proj`. By
    /// default, they are all the projections of attention and of the dense feed-forward layers.
    target_modules: &[&str] => Some(target_modules.iter().map(|&name| name.into()).collect());
    /// The modules to train and save whole, named in the same way. A classifier's head always is.
    modules_to_save: &[&str] => modules_to_save.iter().map(|&name| name.into()).collect();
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
    branches: Branches,
    /// The model's own variables that are part of the adapter, by their names.
    whole: BTreeMap<String, Variable>,
    config: Config,
}

/// Each with its layer's path, in the order of the model.
type Branches = Vec<(String, Branch)>;

impl Lora {
    /// Adds branches to `model`, and freezes the rest of it, but for a classifier's head. At first
    /// they change nothing.
    pub fn new(model: &mut dyn Adaptable, options: LoraOptions) -> Result<Self> {
        let mut whole = BTreeSet::from_iter(model.trained_whole());
        for name in options.modules_to_save {
            let has_it =
                |(path, _): &(String, _)| format!(".{path}").contains(&format!(".{name}."));
            ensure!(model.state().iter().any(has_it), Argument, "the model has no module {name:?}");
            whole.insert(name);
        }
        let mut config = Config::default();
        config.set("peft_type", "LORA");
        let base = model.base();
        config.set("task_type", base.task);
        config.set("base_model_name_or_path", base.name);
        config.set("target_modules", targets(model, options.target_modules)?);
        config.set("modules_to_save", (!whole.is_empty()).then(|| Vec::from_iter(whole)));
        config.set("fan_in_fan_out", base.is_transposed);
        config.set("r", options.rank);
        config.set("lora_alpha", options.alpha);
        config.set("lora_dropout", options.dropout);

        let settings = Settings::read(&config)?;
        let branches = branches(model, &settings, |path| settings.adapts(path))?;
        let mut lora = Self { branches, whole: BTreeMap::new(), config };
        lora.attach(model, &settings, BTreeMap::new()).map(|()| lora)
    }

    /// Adds to `model` the branches that PEFT, or [`save_pretrained`](Self::save_pretrained), wrote.
    /// Any weights that were saved whole, such as a head, are written over the model's own.
    pub fn load(model: &mut dyn Adaptable, files: &Pretrained) -> Result<Self> {
        let config = files.settings(CONFIG)?.ok_or_else(|| files.lacks(CONFIG))?;
        let settings = Settings::read(&config).map_err(about(format_args!("{files}: {CONFIG}")))?;
        let path = files
            .required(WEIGHTS)
            .or_else(|lack| files.required(OLDER_WEIGHTS).map_err(|_| lack))?;
        let file = TensorFile::open(path)?;
        let own_name = |name: &str| {
            model.modern_path(&name.strip_prefix(PREFIX).unwrap_or(name).replace(BASE_LAYER, ""))
        };
        // The settings may name a layer as the file does, or as the model now does.
        let mut adapted = BTreeSet::new();
        for stored in file.tensors() {
            let Some(path) = layer_of(stored.name().trim_start_matches(PREFIX)) else { continue };
            if settings.adapts(path) || settings.adapts(&own_name(path)) {
                adapted.insert(own_name(path));
            }
        }
        let mut weights = Weights::new(&file, |name| Some(own_name(name)));
        weights.leave_out(files, |name| layer_of(name).is_some_and(|path| !adapted.contains(path)));

        // Everything is read aside, so that a file that does not fit changes nothing.
        let build = || branches(model, &settings, |path| adapted.contains(path));
        let branches = nn::uninitialized(build).map_err(about(files))?;
        let mut values = BTreeMap::new();
        for (name, variable) in model.state() {
            if weights.contains(&name) {
                let empty = || Variable::buffer(Tensor::zeros(variable.shape())?);
                values.insert(name, variable.device().scope(empty)?);
            }
        }
        let aside = Parts { prefix: "", branches: &branches, whole: &values };
        weights.load_into(&aside, DType::F32).map_err(about(files))?;
        let mut lora = Self { branches, whole: BTreeMap::new(), config };
        lora.attach(model, &settings, values).map_err(about(files))?;
        Ok(lora)
    }

    /// `values` are for some of the model's own variables.
    fn attach(
        &mut self,
        model: &mut dyn Adaptable,
        settings: &Settings,
        values: BTreeMap<String, Variable>,
    ) -> Result<()> {
        if settings.ties_weights {
            let changes = |path: &str| settings.trains_whole(path) || self.branch(path).is_some();
            let tied = tied(model, changes)?;
            ensure!(tied.is_empty(), Unsupported, "`ensure_weight_tying` is not supported");
        }
        // As in PEFT, a layer that is trained whole has a copy to itself.
        untie(model, |path| settings.trains_whole(path))?;
        model.freeze()?;
        for (name, variable) in model.state() {
            let is_trained = settings.trains_whole(&name);
            let value = values.get(&name);
            if let Some(value) = value {
                variable.set(&value.get().to(variable.dtype())?)?;
            }
            let is_trained_bias =
                settings.trains_biases && name.ends_with("bias") && value.is_some();
            if (is_trained || is_trained_bias) && variable.is_parameter() {
                make_trainable(&variable)?;
            }
            if is_trained || value.is_some() {
                self.whole.insert(name, variable);
            }
        }
        if !model.base().is_training {
            self.eval()?;
        }
        for (path, mut site) in sites(model)? {
            if let Some(branch) = self.branch(&path) {
                *site.adapter() = Some(nn::sequential![branch.clone()]);
            }
        }
        model.layers_changed();
        Ok(())
    }

    fn branch(&self, path: &str) -> Option<&Branch> {
        self.branches.iter().find(|(own, _)| own == path).map(|(_, branch)| branch)
    }

    /// Adds the branches into the weights of `model`, and removes them. It then runs as fast as
    /// before. A quantised weight that has a branch becomes floats, and one that two layers shared
    /// becomes two. The weights stay frozen.
    pub fn merge(self, model: &mut dyn Adaptable) -> Result<()> {
        let mut held = 0;
        for (path, mut site) in sites(model)? {
            if let Some(branch) = self.branch(&path)
                && branch.parameters() == site.adapter().parameters()
            {
                held += 1;
            }
        }
        ensure!(held == self.branches.len(), Argument, "this LoRA is not part of that model");
        untie(model, |path| self.branch(path).is_some())?;
        for (path, mut site) in sites(model)? {
            if let Some(branch) = self.branch(&path) {
                branch.merge_into(site.weight())?;
                *site.adapter() = None;
            }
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

/// The `target_modules` that were asked for, if the model has them, or else its projections.
fn targets(model: &mut dyn Adaptable, asked: Option<Vec<String>>) -> Result<Vec<String>> {
    let mut projections = Vec::new();
    let mut others = Vec::new();
    for (path, site) in sites(model)? {
        if let Site::Projection(_) = site { projections.push(path) } else { others.push(path) }
    }
    let last_part = |path: &String| path.rsplit('.').next().unwrap_or_default().to_owned();
    let Some(asked) = asked else {
        // A last part such as `dense` would also name a pooler.
        let name = |path: &String| match last_part(path) {
            short if others.iter().any(|other| ends_in(other, &short)) => path.clone(),
            short => short,
        };
        return Ok(BTreeSet::from_iter(projections.iter().map(name)).into_iter().collect());
    };
    let paths = || projections.iter().chain(&others);
    if let Some(stray) = asked.iter().find(|name| !paths().any(|path| ends_in(path, name))) {
        let known = Vec::from_iter(BTreeSet::from_iter(paths().map(last_part)));
        bail!(Argument, "the model has no layer {stray:?} to adapt; it has {}", known.join(", "));
    }
    Ok(asked)
}

fn branches(
    model: &mut dyn Adaptable,
    settings: &Settings,
    adapts: impl Fn(&str) -> bool,
) -> Result<Branches> {
    let mut branches = Vec::new();
    for (path, mut site) in sites(model)? {
        ensure!(site.adapter().is_none(), Argument, "the model already has a LoRA");
        if adapts(&path) {
            let (rank, scale) = settings.rank_and_scale(&path)?;
            branches.push((path, Branch::new(&mut site, rank, scale, settings.dropout)?));
        }
    }
    ensure!(!branches.is_empty(), Argument, "the LoRA adapts none of the model's layers");
    Ok(branches)
}

/// The path of the layer, if `name` is that of a branch's matrix.
fn layer_of(name: &str) -> Option<&str> {
    let mut endings = LINEAR_NAMES.into_iter().chain(EMBEDDING_NAMES);
    endings.find_map(|ending| name.strip_suffix(ending)?.strip_suffix('.'))
}

/// Quantised blocks cannot be trained, so they become floats.
fn make_trainable(variable: &Variable) -> Result<()> {
    if variable.get().quantized().is_some() {
        variable.set(&no_grad(|| variable.get().try_mul(1))?)?;
    }
    variable.set_trainable(true)
}

/// An adapter's variables, under the paths that they have in its model.
struct Parts<'a> {
    prefix: &'a str,
    branches: &'a Branches,
    whole: &'a BTreeMap<String, Variable>,
}

impl Module for Parts<'_> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (path, branch) in self.branches {
            visitor.child(&format!("{}{path}", self.prefix), branch);
        }
        for (name, variable) in self.whole {
            visitor.child(&format!("{}{name}", self.prefix), variable);
        }
    }
}

impl Module for Lora {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let in_peft = |(name, variable): (&String, &Variable)| match name.rsplit_once('.') {
            Some((path, kind)) if self.branch(path).is_some() => {
                (format!("{path}{BASE_LAYER}.{kind}"), variable.clone())
            }
            _ => (name.clone(), variable.clone()),
        };
        let whole = self.whole.iter().map(in_peft).collect();
        Parts { prefix: PREFIX, branches: &self.branches, whole: &whole }.visit(visitor);
    }
}
