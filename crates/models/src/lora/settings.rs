//! `adapter_config.json`: which layers have a branch, and how large and how strong each is.

use std::collections::BTreeMap;

use regex_lite::Regex;
use rushlight::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::config::{Class, Config, within};
use crate::error::{bail, ensure};

/// PEFT's `LoraConfig`. Many of its variants have the tensors of a plain LoRA, with another meaning.
const KEYS: Class = Class {
    defaults: r#"{
        "alora_invocation_tokens": null, "alpha_pattern": {}, "arrow_config": null, "bias": "none",
        "ensure_weight_tying": false, "exclude_modules": null, "init_lora_weights": true,
        "kasa_config": null, "layer_replication": null, "layers_pattern": null,
        "layers_to_transform": null, "lora_alpha": 8, "lora_bias": false, "lora_dropout": 0,
        "megatron_config": null, "modules_to_save": null, "monteclora_config": null,
        "peft_type": "LORA", "r": 8, "rank_pattern": {}, "target_modules": null,
        "target_parameters": null, "trainable_token_indices": null, "use_bdlora": null,
        "use_dora": false, "use_qalora": false, "use_rslora": false, "velora_config": null
    }"#,
    aliases: &[],
    // PEFT corrects the second by the kind of layer. The rest belong to ways of starting.
    harmless: &[
        "base_model_name_or_path",
        "fan_in_fan_out",
        "astra_config",
        "corda_config",
        "eva_config",
        "loftq_config",
        "lora_ga_config",
    ],
};

const MAX_RANK: usize = 4096;
/// The ways to start that leave the base model as it was.
const PLAIN_STARTS: [&str; 3] = ["gaussian", "eva", "orthogonal"];

#[derive(Debug)]
pub(super) struct Settings {
    rank: ByLayer<usize>,
    alpha: ByLayer<f64>,
    is_rank_stabilised: bool,
    pub dropout: f64,
    targets: Option<Choice>,
    excluded: Option<Choice>,
    /// The numbers of the only blocks to adapt, and what their lists are called.
    blocks: Vec<usize>,
    block_names: Vec<String>,
    pub whole_modules: Vec<String>,
    pub trains_biases: bool,
    pub ties_weights: bool,
}

/// Some modules, by their paths.
#[derive(Debug)]
enum Choice {
    Endings(Vec<String>),
    Pattern(Regex),
}

/// A value, with exceptions.
#[derive(Debug)]
struct ByLayer<T> {
    usual: T,
    exceptions: Vec<(Regex, T)>,
}

impl Settings {
    pub fn read(config: &Config) -> Result<Self> {
        config.follow(&[&KEYS], |seen| {
            if let Some(Value::String(start)) = seen.value("init_lora_weights") {
                ensure!(
                    PLAIN_STARTS.contains(&start.to_lowercase().as_str()),
                    Unsupported,
                    "`init_lora_weights` is {start:?}, and such a LoRA changes the base model"
                );
            }
            let dropout = seen.or("lora_dropout", 0.0)?;
            ensure!(
                (0.0..=1.0).contains(&dropout),
                Argument,
                "`lora_dropout` is {dropout}, not 0 to 1"
            );
            Ok(Self {
                rank: ByLayer::read(seen, "r", "rank_pattern")?,
                alpha: ByLayer::read(seen, "lora_alpha", "alpha_pattern")?,
                is_rank_stabilised: seen.or("use_rslora", false)?,
                dropout,
                targets: Choice::read(seen, "target_modules")?,
                excluded: Choice::read(seen, "exclude_modules")?,
                blocks: seen.one_or_many("layers_to_transform")?,
                block_names: seen.one_or_many("layers_pattern")?,
                whole_modules: seen.or("modules_to_save", Vec::new())?,
                trains_biases: seen.text_or("bias", "none")? != "none",
                ties_weights: seen.or("ensure_weight_tying", false)?,
            })
        })
    }

    /// Whether the layer at `path` may have a branch.
    pub fn adapts(&self, path: &str) -> bool {
        if self.trains_whole(path) || self.excluded.as_ref().is_some_and(|some| some.has(path)) {
            return false;
        }
        match &self.targets {
            None => true,
            Some(Choice::Endings(names)) if names.iter().any(|name| name == path) => true,
            Some(targets @ Choice::Endings(_)) => targets.has(path) && self.is_in_blocks(path),
            Some(targets) => targets.has(path),
        }
    }

    /// Whether `path` is in one of the `modules_to_save`.
    pub fn trains_whole(&self, path: &str) -> bool {
        let dotted = format!(".{path}.");
        self.whole_modules.iter().any(|name| dotted.contains(&format!(".{name}.")))
    }

    /// The rank of the branch at `path`, and what its output is multiplied by.
    pub fn rank_and_scale(&self, path: &str) -> Result<(usize, f64)> {
        let rank = within("r", self.rank.at(path), MAX_RANK)?;
        let divisor = if self.is_rank_stabilised { (rank as f64).sqrt() } else { rank as f64 };
        Ok((rank, self.alpha.at(path) / divisor))
    }

    fn is_in_blocks(&self, path: &str) -> bool {
        let parts: Vec<_> = path.split('.').collect();
        let is_list = |name: &str| {
            self.block_names.is_empty() || self.block_names.iter().any(|known| known == name)
        };
        let number = |pair: &[&str]| if is_list(pair[0]) { pair[1].parse().ok() } else { None };
        let number = parts.windows(2).find_map(number);
        self.blocks.is_empty() || number.is_some_and(|number| self.blocks.contains(&number))
    }
}

impl Choice {
    fn read(config: &Config, key: &str) -> Result<Option<Self>> {
        match config.value(key) {
            // The files say which layers those were.
            Some(Value::String(all)) if all.eq_ignore_ascii_case("all-linear") => Ok(None),
            Some(Value::String(text)) => Ok(Some(Self::Pattern(pattern(key, "", text)?))),
            _ => Ok(config.optional(key)?.map(Self::Endings)),
        }
    }

    fn has(&self, path: &str) -> bool {
        match self {
            Self::Endings(endings) => endings.iter().any(|ending| ends_in(path, ending)),
            Self::Pattern(pattern) => pattern.is_match(path),
        }
    }
}

impl<T: Copy + DeserializeOwned> ByLayer<T> {
    fn read(config: &Config, key: &str, exceptions_key: &str) -> Result<Self> {
        let mut exceptions = Vec::new();
        for (text, value) in config.or(exceptions_key, BTreeMap::<String, T>::new())? {
            exceptions.push((pattern(exceptions_key, r"(.*\.)?", &text)?, value));
        }
        Ok(Self { usual: config.get(key)?, exceptions })
    }

    fn at(&self, path: &str) -> T {
        let exception = self.exceptions.iter().find(|(pattern, _)| pattern.is_match(path));
        exception.map_or(self.usual, |&(_, value)| value)
    }
}

/// Whether `ending` is the last of the parts of `path`, or the last few.
pub(super) fn ends_in(path: &str, ending: &str) -> bool {
    path.strip_suffix(ending).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// For whole paths: `start`, and then `text`.
fn pattern(key: &str, start: &str, text: &str) -> Result<Regex> {
    Regex::new(&format!("^{start}({text})$"))
        .or_else(|why| bail!(Unsupported, "`{key}` has the pattern {text:?}: {why}"))
}
