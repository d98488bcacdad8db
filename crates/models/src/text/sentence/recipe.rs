//! What a folder of `sentence-transformers` says besides the model: the text that goes in, and the
//! modules that follow.

use std::collections::BTreeMap;
use std::path::Path;

use rushlight::{Result, io};
use serde_json::Value;

use super::modules::SentenceModule;
use super::pooling::Pooling;
use crate::config::{self, Class, Config};
use crate::error::{about, bail, ensure};
use crate::{Pretrained, weights};

const MODULES: &str = "modules.json";
const MODEL_SETTINGS: &str = "config_sentence_transformers.json";
/// The first versions named this file after the architecture.
const TEXT_SETTINGS: [&str; 4] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json",
];

const MODEL_KEYS: Class = Class {
    defaults: r#"{
        "default_prompt_name": null, "model_type": "SentenceTransformer", "prompts": {},
        "truncate_dim": null
    }"#,
    aliases: &[],
    harmless: &["similarity_fn_name"],
};

const TEXT_KEYS: Class = Class {
    defaults: r#"{
        "config_args": null, "config_kwargs": null, "do_lower_case": false, "max_seq_length": null,
        "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        "model_args": null, "model_kwargs": null, "module_output_name": "token_embeddings",
        "processing_kwargs": null, "processor_kwargs": null, "query_expansion": null,
        "tokenizer_args": null, "tokenizer_name_or_path": null,
        "transformer_task": "feature-extraction"
    }"#,
    aliases: &[],
    // The lengths are those of `encode_query` and `encode_document`, and not of `encode`.
    harmless: &["document_length", "query_length", "unpad_inputs"],
};

#[derive(Clone, Debug, Default)]
pub(super) struct Recipe {
    /// `None` for a folder that is not of `sentence-transformers`.
    pub pooling: Option<Pooling>,
    pub max_length: Option<usize>,
    pub lowercases: bool,
    pub prompts: BTreeMap<String, Option<String>>,
    pub default_prompt: String,
    pub truncate_dim: Option<usize>,
    /// The text of each file that was read, by its name.
    sources: BTreeMap<String, String>,
}

impl Recipe {
    pub fn read(files: &Pretrained) -> Result<(Self, Vec<SentenceModule>)> {
        let mut recipe = Self::default();
        // Without this file, the others are not read.
        let Some(modules) = files.text(MODULES)? else { return Ok((recipe, Vec::new())) };
        let steps = recipe.read_modules(files, modules)?;
        for name in TEXT_SETTINGS {
            let Some(settings) = recipe.open(files, name)? else { continue };
            let read = settings.follow(&[&TEXT_KEYS], |seen| {
                recipe.max_length = seen.optional("max_seq_length")?;
                recipe.lowercases = seen.or("do_lower_case", false)?;
                Ok(())
            });
            read.map_err(about(format_args!("{files}: {name}")))?;
            break;
        }
        if let Some(settings) = recipe.open(files, MODEL_SETTINGS)? {
            let read = settings.follow(&[&MODEL_KEYS], |seen| recipe.read_model_settings(seen));
            read.map_err(about(format_args!("{files}: {MODEL_SETTINGS}")))?;
        }
        Ok((recipe, steps))
    }

    fn read_modules(&mut self, files: &Pretrained, json: String) -> Result<Vec<SentenceModule>> {
        let modules: Vec<Value> = config::parse(&json).map_err(about(files))?;
        self.sources.insert(MODULES.into(), json);
        let mut steps = Vec::new();
        for module in &modules {
            let [class, path] =
                ["type", "path"].map(|key| module[key].as_str().unwrap_or_default());
            let kind = class.rsplit('.').next().unwrap_or_default();
            if kind == "Transformer" && path.is_empty() {
                continue;
            }
            let is_known = match self.pooling {
                None => kind == "Pooling",
                Some(_) => ["Dense", "Normalize"].contains(&kind),
            };
            ensure!(
                is_known,
                Unsupported,
                "{files}: {MODULES}: the module {class:?} in {path:?} is not supported; there may \
                 be a Transformer in the folder itself, a Pooling, and then Dense and Normalize"
            );
            let name = format!("{path}/config.json");
            let context = about(format!("{files}: {name}"));
            match (kind, self.open(files, &name)?) {
                ("Normalize", settings) => {
                    let settings = settings.unwrap_or_default();
                    steps.push(SentenceModule::normalize(&settings).map_err(context)?);
                }
                (_, None) => return Err(files.lacks(&name)),
                ("Pooling", Some(settings)) => {
                    self.pooling = Some(Pooling::read(&settings).map_err(context)?);
                }
                (_, Some(settings)) => {
                    steps.push(SentenceModule::dense(files, path, &settings).map_err(context)?);
                }
            }
        }
        Ok(steps)
    }

    fn read_model_settings(&mut self, seen: &Config) -> Result<()> {
        self.prompts = seen.or("prompts", BTreeMap::new())?;
        // These two always exist, and are empty unless they are given.
        for name in ["query", "document"] {
            self.prompts.entry(name.into()).or_default();
        }
        if let Some(name) = seen.optional::<String>("default_prompt_name")? {
            self.default_prompt =
                self.prompt(&name).map_err(about("`default_prompt_name`"))?.into();
        }
        if seen.value("truncate_dim").is_some() {
            self.truncate_dim = Some(seen.size("truncate_dim")?);
        }
        Ok(())
    }

    pub fn prompt(&self, name: &str) -> Result<&str> {
        let Some(prompt) = self.prompts.get(name) else {
            bail!(Argument, "there is no prompt {name:?}; the model has {:?}", self.prompts.keys())
        };
        Ok(prompt.as_deref().unwrap_or_default())
    }

    fn open(&mut self, files: &Pretrained, name: &str) -> Result<Option<Config>> {
        let Some(json) = files.text(name)? else { return Ok(None) };
        let settings = Config::parse(&json).map_err(about(format_args!("{files}: {name}")))?;
        self.sources.insert(name.into(), json);
        Ok(Some(settings))
    }

    /// Writes the files as they were read.
    pub fn save(&self, folder: &Path) -> Result<()> {
        for (name, json) in &self.sources {
            let path = folder.join(name);
            weights::create_folder(path.parent().unwrap_or(folder))?;
            io::write_atomically(path, |out| Ok(out.write_all(json.as_bytes())?))?;
        }
        Ok(())
    }
}
