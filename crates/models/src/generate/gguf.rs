//! What a GGUF file says about generation, as llama.cpp's samplers take it.

use rushlight::Result;
use rushlight::io::TensorFile;

use super::Generation;
use crate::config::{Class, Config};
use crate::error::{about, ensure};
use crate::pretrained::gguf;

const PREFIX: &str = "general.sampling.";
const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";

const SAMPLING: Class = Class {
    defaults: r#"{
        "sequence": "penalties;top_k;top_p;min_p;temperature", "temp": 0.8, "top_k": 40,
        "top_p": 0.95, "min_p": 0.05, "penalty_repeat": 1, "penalty_last_n": 64,
        "xtc_probability": 0, "mirostat": 0
    }"#,
    aliases: &[],
    // They act only with the last two.
    harmless: &["xtc_threshold", "mirostat_tau", "mirostat_eta"],
};

/// The two orders of samplers that there are: that of `transformers`, and that of llama.cpp.
const TEMPERATURE_FIRST: [&str; 5] = ["penalties", "temperature", "top_k", "top_p", "min_p"];
const TEMPERATURE_LAST: [&str; 5] = ["penalties", "top_k", "top_p", "min_p", "temperature"];

impl Generation {
    /// A file with no `general.sampling` keys is greedy. With any, the rest have llama.cpp's values.
    pub(super) fn of_gguf(file: &TensorFile, model: &Config) -> Result<Self> {
        let mut config = model.clone();
        if let Some(tokens) = gguf::section(file, SUPPRESSED).value("") {
            config.set("suppress_tokens", tokens.clone());
        }
        let keys = gguf::section(file, PREFIX);
        if keys.map.is_empty() {
            return Self::of_model(&config);
        }
        let mut window = None;
        let mut filters_first = false;
        let verdict = keys.follow(&[&SAMPLING], |keys| {
            window = usize::try_from(keys.get::<i64>("penalty_last_n")?).ok();
            filters_first = translate(keys, &mut config)?;
            Ok(())
        });
        let mut generation = Self::of_model(&config)?;
        generation.options.penalty_window = window;
        generation.options.filters_first = filters_first;
        if let Err(error) = verdict.map_err(about("`general.sampling`")) {
            generation.options.refusal = Some(error.message().into());
        }
        Ok(generation)
    }

    /// The keys that make llama.cpp choose tokens as these settings do.
    #[cfg(feature = "tokenizer")]
    pub fn write_gguf(&self, metadata: &mut Config) {
        let options = &self.options;
        if !options.suppress_tokens.is_empty() {
            metadata.set(SUPPRESSED, options.suppress_tokens.clone());
        }
        if options.is_sampling() || options.repetition_penalty != 1.0 {
            let order = if options.filters_first { TEMPERATURE_LAST } else { TEMPERATURE_FIRST };
            let window = options.penalty_window.map_or(-1, |window| window as i64);
            let mut set =
                |key: &str, value: serde_json::Value| metadata.set(&[PREFIX, key].concat(), value);
            set("sequence", order.join(";").into());
            set("temp", options.temperature.into());
            set("top_k", options.top_k.into());
            set("top_p", options.top_p.into());
            set("min_p", options.min_p.into());
            set("penalty_repeat", options.repetition_penalty.into());
            set("penalty_last_n", window.into());
        }
    }
}

/// Sets the keys of `generation_config.json`, and tells whether the temperature comes last.
fn translate(keys: &Config, config: &mut Config) -> Result<bool> {
    let sequence = keys.get::<String>("sequence")?;
    let names = sequence.split(';').map(|name| match name.trim() {
        "temp" => "temperature".into(),
        "nucleus" => "top_p".into(),
        name => name.replace('-', "_"),
    });
    // The other samplers do nothing unless a flag of llama.cpp's says so.
    let names: Vec<_> = names.filter(|name| TEMPERATURE_LAST.contains(&name.as_str())).collect();
    let value = |sampler: &str, key: &str, idle: f64| -> Result<f64> {
        let value = keys.get(key)?;
        let is_used = names.iter().any(|name| name == sampler);
        Ok(if is_used { value } else { idle })
    };
    let temperature = value("temperature", "temp", 1.0)?;
    config.set("repetition_penalty", value("penalties", "penalty_repeat", 1.0)?);
    let filters = [
        ("top_k", serde_json::Value::from(value("top_k", "top_k", 0.0)? as usize)),
        ("top_p", value("top_p", "top_p", 1.0)?.into()),
        ("min_p", value("min_p", "min_p", 0.0)?.into()),
    ];
    if temperature > 0.0 {
        config.set("do_sample", true);
        config.set("temperature", temperature);
        for (key, value) in filters {
            config.set(key, value);
        }
    }
    let follows =
        |order: [&str; 5]| names.is_sorted_by_key(|name| order.iter().position(|own| own == name));
    ensure!(
        follows(TEMPERATURE_FIRST) || follows(TEMPERATURE_LAST),
        Unsupported,
        "a `sequence` of {sequence:?} is not supported"
    );
    Ok(follows(TEMPERATURE_LAST))
}
