//! The tokens that tell Whisper what to do: the text so far, the language, the task, and whether to
//! give times.

use std::collections::BTreeMap;

use rushlight::prelude::*;

use super::timestamps::Timestamps;
use super::{TranscribeOptions, languages};
use crate::config::Class;
use crate::error::{bail, ensure};
use crate::{EncoderDecoder, Predictor};

/// What Whisper adds to `generation_config.json`.
const SETTINGS: Class = Class {
    defaults: r#"{
        "lang_to_id": null, "task_to_id": null, "is_multilingual": null, "language": null,
        "task": null, "forced_decoder_ids": null, "no_timestamps_token_id": null,
        "return_timestamps": false, "max_initial_timestamp_index": null,
        "condition_on_prev_tokens": false, "prev_sot_token_id": null, "no_speech_threshold": null,
        "force_unique_generate_call": false, "_detect_timestamp_from_logprob": true,
        "suppress_tokens": null
    }"#,
    aliases: &[],
    // They choose when to try a higher temperature, of which a file cannot give a list.
    harmless: &["compression_ratio_threshold", "logprob_threshold"],
};

#[derive(Clone, Debug)]
pub(super) struct Prompter {
    /// The token of each language, by its code.
    languages: BTreeMap<String, u32>,
    tasks: BTreeMap<String, u32>,
    language: Option<String>,
    task: Option<String>,
    /// The older way to say both. A gap is for the language that is heard.
    forced: Vec<Option<u32>>,
    pub timestamps: Option<Timestamps>,
    pub gives_times: bool,
    /// Whether a window is told what was written before it.
    pub recalls: bool,
    /// The token that opens that text.
    start_of_earlier: Option<u32>,
    /// The most tokens of it that are recalled.
    pub most_recalled: usize,
}

impl Prompter {
    pub fn new(model: &EncoderDecoder) -> Result<Self> {
        let facts = &model.facts;
        facts.generation.config.follow(&[&SETTINGS], |settings| {
            let tokens: BTreeMap<String, u32> = settings.or("lang_to_id", BTreeMap::new())?;
            let mut languages: BTreeMap<_, _> =
                tokens.into_iter().map(|(token, id)| (languages::code(&token), id)).collect();
            if !settings.or("is_multilingual", true)? {
                languages.clear();
            }
            let key = "forced_decoder_ids";
            let forced: Vec<(usize, Option<u32>)> =
                settings.or(key, facts.config.or(key, Vec::new())?)?;
            let is_run = forced.iter().map(|&(place, _)| place).eq(1..=forced.len());
            ensure!(is_run, Unsupported, "`{key}` must count its places from 1, with no gap");

            let latest_start = settings.optional("max_initial_timestamp_index")?;
            let mut timestamps = None;
            if let Some(off) = settings.optional::<u32>("no_timestamps_token_id")? {
                let is_known = (off as usize) < model.vocabulary();
                ensure!(is_known, Format, "`no_timestamps_token_id` is outside the vocabulary");
                let end_of_text = facts.generation.stop_tokens.first().copied().unwrap_or(off);
                timestamps = Some(Timestamps { first: off + 1, end_of_text, latest_start });
            }
            // Older files have this token only as the second to last of those that are banned.
            let banned: Vec<i64> = settings.or("suppress_tokens", Vec::new())?;
            let implied = banned.into_iter().nth_back(1).and_then(|id| id.try_into().ok());
            let start_of_earlier = settings.or("prev_sot_token_id", implied)?;
            Ok(Self {
                languages,
                tasks: settings.or("task_to_id", BTreeMap::new())?,
                language: settings.optional("language")?,
                task: settings.optional("task")?,
                forced: forced.into_iter().map(|(_, token)| token).collect(),
                timestamps,
                gives_times: settings.get("return_timestamps")?,
                recalls: settings.get("condition_on_prev_tokens")?,
                start_of_earlier,
                most_recalled: (model.context() / 2).saturating_sub(1),
            })
        })
    }

    /// The decoder's prompt, from its `start`. If no language is given, `session` hears which.
    pub fn prompt(
        &self,
        start: &[u32],
        options: &TranscribeOptions,
        gives_times: bool,
        session: &mut impl Predictor,
    ) -> Result<Vec<u32>> {
        let language =
            options.language.as_deref().or(self.language.as_deref()).map(languages::code);
        let task = if options.translate { Some("translate") } else { self.task.as_deref() };
        let mut prompt = start.to_vec();
        let forced = if language.is_none() && task.is_none() { &self.forced[..] } else { &[] };
        if self.languages.is_empty() {
            let is_plain = language.is_none_or(|code| code == "en") && !options.translate;
            ensure!(
                is_plain,
                Argument,
                "this model takes no language or task: it only writes down English"
            );
            prompt.extend(forced.iter().flatten());
        } else {
            prompt.push(match (&language, forced.first()) {
                (Some(code), _) => self.language_token(code)?,
                (None, Some(&Some(token))) => token,
                (None, _) => self.detect(start, session)?,
            });
            prompt.extend(forced.iter().skip(1).flatten());
            if let Some(task) = task.or(language.map(|_| "transcribe")) {
                let Some(token) = self.tasks.get(task) else {
                    bail!(Format, "`task_to_id` has no {task:?}")
                };
                prompt.push(*token);
            }
        }
        if let Some(timestamps) = self.timestamps {
            let off = timestamps.first - 1;
            prompt.pop_if(|last| *last == off);
            if !gives_times {
                prompt.push(off);
            }
        }
        Ok(prompt)
    }

    /// `prompt`, after any `earlier` text.
    pub fn after(&self, earlier: &[u32], prompt: &[u32]) -> Vec<u32> {
        if earlier.is_empty() {
            return prompt.into();
        }
        [self.start_of_earlier.as_slice(), earlier, prompt].concat()
    }

    /// The code of the language that `prompt` names.
    pub fn language_of(&self, prompt: &[u32]) -> Option<String> {
        let (code, _) = self.languages.iter().find(|(_, token)| prompt.contains(token))?;
        Some(code.clone())
    }

    fn language_token(&self, code: &str) -> Result<u32> {
        let Some(&token) = self.languages.get(code) else {
            let known = Vec::from_iter(self.languages.keys().map(String::as_str)).join(", ");
            bail!(Argument, "the model does not know the language {code:?}; it has {known}")
        };
        Ok(token)
    }

    fn detect(&self, start: &[u32], session: &mut impl Predictor) -> Result<u32> {
        let tokens = Vec::from_iter(self.languages.values().copied());
        let logits = session.predict(&[start.into()])?.select(0, 0)?;
        let index = logits.device().scope(|| Tensor::from_slice(&tokens, tokens.len()))?;
        Ok(tokens[logits.index_select(0, &index)?.argmax(0)?.item::<i64>()? as usize])
    }
}
