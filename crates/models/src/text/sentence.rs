//! One vector for a sentence, as `sentence-transformers` computes it.

use rushlight::prelude::*;
use serde_json::Value;
use tokenizers::TruncationParams;

use super::{Tokenizer, failure};
use crate::config::{self, Config};
use crate::error::{about, bail, ensure};
use crate::{Bert, Pretrained};

/// The sentences that go through the model at once.
const BATCH: usize = 32;

/// A [`Bert`] and its tokenizer, with the pooling that its `modules.json` names, or else the mean.
#[derive(Clone, Debug, Module)]
pub struct SentenceEncoder {
    #[module(flatten)]
    bert: Bert,
    mode: nn::Mode,
    #[module(skip)]
    tokenizer: Tokenizer,
    #[module(skip)]
    pooling: Pooling,
    lowercases: bool,
    normalizes: bool,
}

#[derive(Clone, Copy, Debug)]
enum Pooling {
    First,
    Mean,
    Max,
}

impl SentenceEncoder {
    /// Loads a model onto the current device, in evaluation mode.
    pub fn load(files: &Pretrained) -> Result<Self> {
        let modules = files.text("modules.json")?.unwrap_or("[]".into());
        let (mut pooling, mut normalizes) = (Pooling::Mean, false);
        for module in config::parse::<Vec<Value>>(&modules).map_err(about(files))? {
            let [kind, path] = ["type", "path"].map(|key| module[key].as_str().unwrap_or_default());
            match kind.rsplit('.').next().unwrap_or_default() {
                "Transformer" => {}
                "Normalize" => normalizes = true,
                "Pooling" => {
                    let name = format!("{path}/config.json");
                    let settings = files.settings(&name)?.ok_or_else(|| files.lacks(&name))?;
                    pooling = Pooling::read(&settings).map_err(about(files))?;
                }
                _ => bail!(Unsupported, "{files}: the module {kind:?} is not supported"),
            }
        }
        let (bert, mut tokenizer) = (Bert::load(files)?, Tokenizer::load(files)?);
        let settings = files.settings("sentence_bert_config.json")?.unwrap_or_default();
        let max_length = settings.size_or("max_seq_length", bert.context())?.min(bert.context());
        let room = max_length > tokenizer.encode("")?.len();
        ensure!(room, Format, "{files}: {max_length} tokens leave no room for a sentence");
        let truncation = TruncationParams { max_length, ..TruncationParams::default() };
        tokenizer.inner.with_truncation(Some(truncation)).map_err(failure)?;
        let lowercases = settings.or("do_lower_case", false)?;
        let mode = nn::Mode::default();
        mode.eval()?;
        Ok(Self { bert, mode, tokenizer, pooling, lowercases, normalizes })
    }

    /// `[sentences, width]`. A sentence that is too long for the model loses its end. Gradients are
    /// recorded only after [`train`](Module::train).
    pub fn encode(&self, sentences: &[impl AsRef<str>]) -> Result<Tensor> {
        if self.mode.is_training() {
            self.vectors(sentences)
        } else {
            no_grad(|| self.vectors(sentences))
        }
    }

    fn vectors(&self, sentences: &[impl AsRef<str>]) -> Result<Tensor> {
        ensure!(!sentences.is_empty(), Argument, "there are no sentences");
        let tokenize = |sentence: &str| match self.lowercases {
            true => self.tokenizer.encode(&sentence.to_lowercase()),
            false => self.tokenizer.encode(sentence),
        };
        let batches = sentences.chunks(BATCH).map(|batch| {
            let rows = batch.iter().map(|it| tokenize(it.as_ref())).collect::<Result<Vec<_>>>()?;
            self.bert.device().scope(|| self.pooled(&rows))
        });
        let vectors = Tensor::cat(&batches.collect::<Result<Vec<_>>>()?, 0)?;
        if self.normalizes { vectors.normalize(1) } else { Ok(vectors) }
    }

    fn pooled(&self, rows: &[Vec<u32>]) -> Result<Tensor> {
        let longest = rows.iter().map(Vec::len).max().unwrap_or(0);
        let cells = || rows.iter().flat_map(|row| (0..longest).map(|at| row.get(at)));
        let ids: Vec<_> = cells().map(|id| id.map_or(0, |&id| i64::from(id))).collect();
        let ids = Tensor::from_slice(&ids, [rows.len(), longest])?;
        let mask =
            Tensor::from_slice(&Vec::from_iter(cells().map(|id| id.is_some())), ids.shape())?;
        let states = self.bert.forward_with(&ids, Some(&mask), None)?;
        let mask = mask.unsqueeze(2)?;
        match self.pooling {
            // A view would keep every position's state alive.
            Pooling::First => Ok(states.select(1, 0)?.contiguous()),
            Pooling::Mean => mask.where_(&states, 0)?.sum(1)?.try_div(mask.sum(1)?.clamp_min(1)?),
            Pooling::Max => mask.where_(&states, f64::NEG_INFINITY)?.amax(1),
        }
    }
}

impl Pooling {
    fn read(settings: &Config) -> Result<Self> {
        let flags = settings.0.iter().filter(|(_, value)| **value == true);
        let flags: Vec<_> =
            flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect();
        Ok(match &*settings.text_or("pooling_mode", &flags.join(" and "))? {
            "cls" | "cls_token" => Self::First,
            "mean" | "mean_tokens" => Self::Mean,
            "max" | "max_tokens" => Self::Max,
            other => bail!(Unsupported, "pooling by {other:?} is not supported"),
        })
    }
}
