//! What a model's files say about generation: `generation_config.json`, or else `config.json`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rushlight::Result;
use serde_json::Value;

use super::options::Length;
use super::stop::StopStrings;
use super::{Detokenizer, EarlyStopping, GenerateOptions};
use crate::Pretrained;
use crate::config::{Class, Config};
use crate::error::{about, bail};

const FILE: &str = "generation_config.json";

/// `GenerationConfig`.
const GENERATION: Class = Class {
    defaults: r#"{
        "bos_token_id": null, "eos_token_id": null, "decoder_start_token_id": null,
        "max_length": null, "max_new_tokens": null, "min_length": 0, "min_new_tokens": null,
        "max_time": null, "stop_strings": null, "num_return_sequences": 1,
        "do_sample": false, "temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0, "top_h": null,
        "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
        "num_beams": 1, "length_penalty": 1, "early_stopping": false, "num_beam_groups": 1,
        "repetition_penalty": 1, "no_repeat_ngram_size": 0, "sequence_bias": null,
        "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0,
        "bad_words_ids": null, "suppress_tokens": null, "begin_suppress_tokens": null,
        "forced_bos_token_id": null, "forced_eos_token_id": null, "renormalize_logits": false,
        "exponential_decay_length_penalty": null, "guidance_scale": 1, "token_healing": false,
        "watermarking_config": null, "penalty_alpha": 0, "dola_layers": null, "constraints": null,
        "force_words_ids": null, "is_assistant": false
    }"#,
    aliases: &[],
    harmless: &[
        "pad_token_id",
        // It acts only on groups of beams.
        "diversity_penalty",
        // NaN and infinity are errors here.
        "remove_invalid_values",
        // How the work is done, and what else is returned.
        "cache_config",
        "cache_implementation",
        "compile_config",
        "continuous_batching_config",
        "disable_compile",
        "low_memory",
        "max_cache_len",
        "output_attentions",
        "output_hidden_states",
        "output_logits",
        "output_scores",
        "prefill_chunk_size",
        "return_dict_in_generate",
        "use_cache",
        // Speculation changes only the speed.
        "assistant_confidence_threshold",
        "assistant_early_exit",
        "assistant_ensemble_weight",
        "assistant_lookbehind",
        "max_matching_ngram_size",
        "num_assistant_tokens",
        "num_assistant_tokens_schedule",
        "prompt_lookup_num_tokens",
        "speculation_type",
        "target_lookbehind",
        "use_mtp",
    ],
};

/// A model's settings for generation.
#[derive(Clone, Debug)]
pub(crate) struct Generation {
    /// As they are saved.
    pub config: Config,
    pub options: GenerateOptions,
    pub start_token: Option<u32>,
    pub decoder_start_token: Option<u32>,
    pub stop_tokens: Vec<u32>,
}

impl Generation {
    /// The settings in `files`, whose `config.json` is `model`.
    pub fn load(files: &Pretrained, model: &Config) -> Result<Self> {
        let read = match (files.settings(FILE)?, files.gguf()) {
            (Some(config), _) => Self::new(config, model).map_err(about(FILE)),
            (None, Some(file)) => Self::of_gguf(file, model),
            (None, None) => Self::of_model(model),
        };
        let mut generation = read.map_err(about(files))?;
        if let Some(stops) = &mut generation.options.stop_strings {
            stops.tokenizer = tokenizer(files);
        }
        Ok(generation)
    }

    /// The settings that a `config.json` has among its own.
    pub fn of_model(model: &Config) -> Result<Self> {
        let known = Config::parse(GENERATION.defaults)?;
        let mut config = Config::from(model.map.clone());
        config.map.retain(|key, _| known.map.contains_key(key) || key == "pad_token_id");
        if model.or("force_bos_token_to_be_generated", false)? {
            config.set("forced_bos_token_id", token(model, "bos_token_id")?);
        }
        Self::new(config, model)
    }

    fn new(mut config: Config, model: &Config) -> Result<Self> {
        config.map.retain(|_, value| !value.is_null());
        let mut followed = None;
        let verdict = config.follow(&[&GENERATION], |settings| {
            let start_token = token(settings, "bos_token_id")?;
            followed = Some(Self {
                config: config.clone(),
                options: options(settings)?,
                start_token: start_token.or(token(model, "bos_token_id")?),
                decoder_start_token: token(settings, "decoder_start_token_id")?.or(start_token),
                stop_tokens: tokens(settings, "eos_token_id")?,
            });
            Ok(())
        });
        let refusal = verdict.err().map(|error| error.message().to_owned());
        let Some(mut generation) = followed else {
            bail!(Format, "{}", refusal.unwrap_or_default())
        };
        generation.options.refusal = refusal;
        Ok(generation)
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        self.config.save(&folder.join(FILE))
    }
}

fn options(settings: &Config) -> Result<GenerateOptions> {
    let count = |key| Ok::<_, rushlight::Error>(settings.optional::<f64>(key)?.map(|x| x as usize));
    let temperature = settings.get("temperature")?;
    let whole_limit = count("max_length")?.map(Length::Whole);
    let whole_minimum = Length::Whole(count("min_length")?.unwrap_or(0));
    let strings: Vec<String> = settings.one_or_many("stop_strings")?;
    Ok(GenerateOptions {
        limit: count("max_new_tokens")?.map(Length::New).or(whole_limit),
        minimum: count("min_new_tokens")?.map_or(whole_minimum, Length::New),
        max_time: settings.optional("max_time")?.and_then(duration),
        temperature: if settings.get("do_sample")? { temperature } else { 0.0 },
        top_h: settings.optional("top_h")?,
        top_k: count("top_k")?.unwrap_or(0),
        top_p: settings.get::<f64>("top_p")?.min(1.0),
        min_p: settings.get("min_p")?,
        typical_p: settings.get::<f64>("typical_p")?.min(1.0),
        epsilon_cutoff: settings.get("epsilon_cutoff")?,
        eta_cutoff: settings.get("eta_cutoff")?,
        repetition_penalty: settings.get("repetition_penalty")?,
        no_repeat_ngram_size: count("no_repeat_ngram_size")?.unwrap_or(0),
        encoder_repetition_penalty: settings.get("encoder_repetition_penalty")?,
        encoder_no_repeat_ngram_size: count("encoder_no_repeat_ngram_size")?.unwrap_or(0),
        length_decay: settings.optional("exponential_decay_length_penalty")?,
        sequence_bias: sequence_bias(settings)?,
        bad_words: settings.or("bad_words_ids", Vec::new())?,
        suppress_tokens: tokens(settings, "suppress_tokens")?,
        begin_suppress_tokens: tokens(settings, "begin_suppress_tokens")?,
        forced_first: token(settings, "forced_bos_token_id")?,
        forced_last: tokens(settings, "forced_eos_token_id")?,
        renormalize: settings.get("renormalize_logits")?,
        beams: count("num_beams")?.unwrap_or(1),
        length_penalty: settings.get("length_penalty")?,
        early_stopping: early_stopping(settings)?,
        samples: count("num_return_sequences")?.unwrap_or(1),
        stop_strings: (!strings.is_empty()).then_some(StopStrings { strings, tokenizer: None }),
        ..GenerateOptions::default()
    })
}

/// A time too long to hold is no limit.
fn duration(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}

/// Of two entries for one run, the later wins.
fn sequence_bias(settings: &Config) -> Result<Vec<(Vec<u32>, f32)>> {
    let entries: Vec<(Vec<u32>, f32)> = settings.or("sequence_bias", Vec::new())?;
    Ok(BTreeMap::from_iter(entries).into_iter().collect())
}

fn early_stopping(settings: &Config) -> Result<EarlyStopping> {
    Ok(match settings.get("early_stopping")? {
        Value::Bool(false) => EarlyStopping::Heuristic,
        Value::Bool(true) => EarlyStopping::Immediate,
        other if other == "never" => EarlyStopping::Never,
        other => bail!(Format, "`early_stopping` is {other}, and not true, false or \"never\""),
    })
}

/// A negative id matches no token.
fn tokens(settings: &Config, key: &str) -> Result<Vec<u32>> {
    let ids = settings.one_or_many::<i128>(key)?;
    Ok(ids.into_iter().filter_map(|id| id.try_into().ok()).collect())
}

fn token(settings: &Config, key: &str) -> Result<Option<u32>> {
    Ok(tokens(settings, key)?.first().copied())
}

/// If there is none, generation says that the stop strings need one.
#[cfg(feature = "tokenizer")]
fn tokenizer(files: &Pretrained) -> Option<Arc<dyn Detokenizer>> {
    Some(Arc::new(crate::Tokenizer::load(files).ok()?))
}

#[cfg(not(feature = "tokenizer"))]
fn tokenizer(_: &Pretrained) -> Option<Arc<dyn Detokenizer>> {
    None
}
