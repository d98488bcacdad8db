//! From tokens to the first hidden state.

use rushlight::nn::{Dropout, Embedding, Hooks, LayerNorm};
use rushlight::prelude::*;

use crate::adaptable::Site;
use crate::config::Config;
use crate::error::ensure;
use crate::tokens;
use crate::transformer::{self, BlockDesign, Named, named};

#[derive(Clone, Debug)]
pub(super) struct EmbeddingDesign {
    pub words_name: &'static str,
    pub norm_name: &'static str,
    pub vocabulary: usize,
    pub padding: Option<isize>,
    pub context: usize,
    pub positions: Positions,
    /// The kinds of segment, if they have embeddings.
    pub types: Option<usize>,
    pub dropout: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Positions {
    /// They are left to attention.
    None,
    FromZero,
    /// Padding has its id as its position, and the other tokens count on from there.
    AfterPadding(usize),
}

impl EmbeddingDesign {
    /// BERT's, without segments.
    pub fn read(config: &Config, dropout: f64) -> Result<Self> {
        Ok(Self {
            words_name: "word_embeddings",
            norm_name: "LayerNorm",
            vocabulary: config.size("vocab_size")?,
            padding: config.optional("pad_token_id")?,
            context: config.size("max_position_embeddings")?,
            positions: Positions::FromZero,
            types: None,
            dropout,
        })
    }

    /// The same, with positions counted as RoBERTa counts them.
    pub fn after_padding(self, padding: usize) -> Result<Self> {
        let context = (self.context - 1).saturating_sub(padding);
        ensure!(context > 0, Format, "`pad_token_id` is {padding}, which leaves no positions");
        let positions = Positions::AfterPadding(padding);
        Ok(Self { context, positions, padding: Some(padding as isize), ..self })
    }
}

#[derive(Clone, Debug, Module)]
pub(super) struct Embeddings {
    #[module(flatten)]
    pub words: Named<Embedding>,
    position_embeddings: Option<Embedding>,
    token_type_embeddings: Option<Embedding>,
    #[module(flatten)]
    norm: Named<LayerNorm>,
    dropout: Dropout,
    hooks: Hooks,
}

impl Embeddings {
    pub fn new(design: &EmbeddingDesign, block: &BlockDesign) -> Result<Self> {
        let width = block.width;
        let words = tokens::padded_embedding(design.vocabulary, width, design.padding)?;
        let position_embeddings = match design.positions {
            Positions::None => None,
            Positions::FromZero => Some(Embedding::new(design.context, width)?),
            Positions::AfterPadding(padding) => {
                let rows = padding + 1 + design.context;
                Some(Embedding::with_padding(rows, width, padding as isize)?)
            }
        };
        let types = design.types.map(|count| Embedding::new(count, width));
        Ok(Self {
            words: named(design.words_name, words),
            position_embeddings,
            token_type_embeddings: types.transpose()?,
            norm: named(design.norm_name, block.layer_norm()?),
            dropout: Dropout::new(design.dropout),
            hooks: Hooks::default(),
        })
    }

    pub fn forward(&self, ids: &Tensor, types: Option<&Tensor>) -> Result<Tensor> {
        let mut sum = self.words.forward(ids)?;
        if let Some(table) = &self.token_type_embeddings {
            sum = sum.try_add(table.forward(types.unwrap_or(&ids.zeros_like()))?)?;
        }
        if let Some(table) = &self.position_embeddings {
            let positions = match table.padding_idx() {
                Some(padding) => {
                    let is_token = ids.ne(padding as i64)?;
                    is_token.where_(is_token.cumsum(1)?, 0)?.try_add(padding as i64)?
                }
                None => transformer::positions(ids)?,
            };
            sum = sum.try_add(table.forward(&positions)?)?;
        }
        self.hooks.apply(self.dropout.forward(&self.norm.forward(&sum)?)?)
    }

    pub fn sites(&mut self) -> Vec<Site<'_>> {
        let others = self.position_embeddings.iter_mut().chain(&mut self.token_type_embeddings);
        others.chain([&mut *self.words]).map(Site::Embedding).collect()
    }
}
