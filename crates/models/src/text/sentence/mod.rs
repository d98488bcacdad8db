//! One vector for a sentence, as `sentence-transformers` computes it.

mod modules;
mod pooling;
mod recipe;

use std::path::Path;
use std::sync::Arc;

use modules::SentenceModule;
use pooling::Pooling;
use recipe::Recipe;
use rushlight::prelude::*;
use tokenizers::normalizers::{Lowercase, Sequence};

use super::{Batch, EncodeOptions, Tokenizer, failure};
use crate::adaptable::{Adaptable, Base, Layers, Site};
use crate::error::{about, bail, ensure};
use crate::{Bert, Pretrained, Task};

/// A [`Bert`] and its tokenizer, with the pooling that its `modules.json` names, or else the mean.
#[derive(Clone, Debug, Module)]
#[doc(alias = "SentenceTransformer")]
pub struct SentenceEncoder {
    #[module(flatten)]
    bert: Bert,
    steps: Vec<SentenceModule>,
    #[module(skip)]
    tokenizer: Arc<Tokenizer>,
    #[module(skip)]
    recipe: Arc<Recipe>,
    #[module(skip)]
    pooling: Pooling,
    max_length: usize,
}

impl SentenceEncoder {
    /// Loads a model onto the current device, in f32 and in evaluation mode. A classifier, such as
    /// a reranker, is refused: its states mean little without its head.
    pub fn load(files: &Pretrained) -> Result<Self> {
        Self::load_as(files, DType::F32)
    }

    /// As [`load`](Self::load), in any float `dtype`. Pooling is always in at least f32.
    pub fn load_as(files: &Pretrained, dtype: DType) -> Result<Self> {
        let task = Task::read(&files.config()?).map_err(about(files))?;
        let read = Recipe::read(files);
        if let Some(task) = task
            && task != Task::MaskedLm
            && !read.as_ref().is_ok_and(|(recipe, _)| recipe.pooling.is_some())
        {
            bail!(
                Argument,
                "{files}: `architectures` has a head for {task:?}, so the model is a classifier or \
                 a reranker, and gives no embeddings; run it with `rushlight classify` or \
                 `TextClassifier`"
            );
        }
        let (recipe, steps) = read?;
        let bert = Bert::load_as(files, dtype)?;
        let mut tokenizer = Tokenizer::load(files)?;
        if recipe.lowercases {
            let mut steps = vec![Lowercase.into()];
            steps.extend(tokenizer.inner.get_normalizer().cloned());
            tokenizer.inner.with_normalizer(Some(Sequence::new(steps))).map_err(failure)?;
        }
        let limit = recipe.max_length.or(tokenizer.max_length());
        let max_length = limit.unwrap_or(usize::MAX).min(bert.context());
        let fits = max_length > tokenizer.encode("")?.len();
        ensure!(fits, Format, "{files}: {max_length} tokens leave no room for a sentence");
        let pooling = recipe.pooling.clone().unwrap_or_default();
        let tokenizer = Arc::new(tokenizer);
        let recipe = Arc::new(recipe);
        Ok(Self { bert, steps, tokenizer, recipe, pooling, max_length })
    }

    /// Writes a folder for [`load`](Self::load) and for `sentence-transformers`.
    pub fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        self.bert.save_pretrained(folder)?;
        self.tokenizer.save_pretrained(folder)?;
        self.recipe.save(folder)?;
        self.steps.iter().try_for_each(|step| step.save(folder))
    }

    /// `[sentences, width]`. Each sentence follows the model's default prompt, if it has one, and
    /// is truncated if it is too long. Gradients are recorded only after [`train`](Module::train).
    pub fn encode(&self, sentences: &[impl AsRef<str>]) -> Result<Tensor> {
        self.encode_after(&self.recipe.default_prompt, sentences.iter().map(AsRef::as_ref))
    }

    /// As [`encode`](Self::encode), with the model's prompt of this name, such as `query`.
    pub fn encode_with_prompt(&self, sentences: &[impl AsRef<str>], name: &str) -> Result<Tensor> {
        self.encode_after(self.recipe.prompt(name)?, sentences.iter().map(AsRef::as_ref))
    }

    fn encode_after<'a>(
        &self,
        prompt: &str,
        sentences: impl Iterator<Item = &'a str>,
    ) -> Result<Tensor> {
        let texts: Vec<_> = sentences.map(|sentence| format!("{prompt}{sentence}")).collect();
        ensure!(!texts.is_empty(), Argument, "there are no sentences");
        if self.bert.base().is_training {
            self.vectors(&texts, prompt)
        } else {
            no_grad(|| self.vectors(&texts, prompt))
        }
    }

    fn vectors(&self, texts: &[String], prompt: &str) -> Result<Tensor> {
        let options = EncodeOptions::default().max_length(self.max_length);
        let rows = self.tokenizer.rows(texts.iter().map(|text| (text.as_str(), None)), options)?;
        let skipped = self.unpooled_tokens(prompt)?;
        let pooled = |batch: &Batch| {
            let Batch { input_ids, attention_mask, token_type_ids, .. } = batch;
            let states =
                self.bert.forward_with(input_ids, Some(attention_mask), token_type_ids.as_ref())?;
            self.pooling.apply(&states, attention_mask, skipped)
        };
        let mut vectors = self.tokenizer.by_length(&rows, self.bert.device(), pooled)?;
        for step in &self.steps {
            vectors = step.forward(&vectors)?;
        }
        match self.recipe.truncate_dim {
            Some(width) => Ok(vectors.narrow(1, 0, width.min(vectors.size(1)?))?.contiguous()),
            None => Ok(vectors),
        }
    }

    /// How many tokens at the start of each text the pooling leaves out.
    fn unpooled_tokens(&self, prompt: &str) -> Result<usize> {
        if self.pooling.includes_prompt || prompt.is_empty() {
            return Ok(0);
        }
        let tokens = self.tokenizer.encode(prompt)?;
        let has_end = tokens.last().is_some_and(|&last| self.tokenizer.is_special(last));
        Ok(tokens.len() - usize::from(has_end))
    }
}

impl Adaptable for SentenceEncoder {}

impl Layers for SentenceEncoder {
    fn layers(&mut self) -> Vec<Site<'_>> {
        self.bert.layers()
    }

    fn base(&self) -> Base {
        self.bert.base()
    }
}
