//! The stack of Transformer blocks under BERT's family, ViT, DINOv2, CLIP, T5, BART and Whisper.
//! Each architecture only fills in a [`BlockDesign`].

mod attention;
mod design;
mod feed_forward;
mod named;
mod pass;
mod relative;
mod residual;

use attention::Attention;
pub(crate) use design::{AttentionNames, BlockDesign, Dropouts, Names, NormKind, Qkv, Up};
use feed_forward::FeedForward;
pub(crate) use named::{Named, named};
pub(crate) use pass::{Pass, hiding_padding, positions};
pub(crate) use relative::distance_bucket;
use residual::{Residual, ResidualDesign};
use rushlight::nn::{Hooks, Mode};
use rushlight::prelude::*;

use crate::adaptable::Site;

/// From `[batch, positions, width]` to the same.
#[derive(Clone, Debug, Module)]
pub(crate) struct Stack {
    #[module(flatten)]
    blocks: Vec<Block>,
    /// The chance that training skips a block.
    layerdrop: f64,
    mode: Mode,
}

#[derive(Clone, Debug, Module)]
struct Block {
    #[module(flatten)]
    attention: Residual<Attention>,
    /// From a decoder to its encoder.
    #[module(flatten)]
    cross_attention: Option<Residual<Attention>>,
    #[module(flatten)]
    feed_forward: Residual<FeedForward>,
    hooks: Hooks,
}

impl Stack {
    pub fn new(designs: &[BlockDesign]) -> Result<Self> {
        let blocks = designs.iter().map(Block::new).collect::<Result<_>>()?;
        Ok(Self { blocks, layerdrop: 0.0, mode: Mode::default() })
    }

    /// `count` blocks of one design.
    pub fn repeated(design: &BlockDesign, count: usize) -> Result<Self> {
        Self::new(&vec![design.clone(); count])
    }

    pub fn with_layerdrop(self, layerdrop: f64) -> Self {
        Self { layerdrop, ..self }
    }

    pub fn is_training(&self) -> bool {
        self.mode.is_training()
    }

    /// Shows the pass's recorder the input of each block. The last state is the caller's to show,
    /// since some architectures normalise it first.
    pub fn forward(&self, mut x: Tensor, pass: &mut Pass) -> Result<Tensor> {
        for (layer, block) in self.blocks.iter().enumerate() {
            pass.recorder.state(&x);
            let mut output = block.forward(&x, layer, pass)?;
            if self.layerdrop > 0.0 && self.is_training() {
                // Chosen by a tensor, so that a compiled step draws anew at each call.
                let is_skipped = x.device().scope(|| Tensor::rand([1]))?.lt(self.layerdrop)?;
                output = is_skipped.where_(&x, output)?;
            }
            x = output;
        }
        Ok(x)
    }

    /// For a decoder's [`Pass`]: the keys and the values of `encoded`, for each block in turn.
    pub fn memory(&self, encoded: &Tensor) -> Result<Vec<Tensor>> {
        let mut memory = Vec::new();
        for cross in self.blocks.iter().flat_map(|block| &block.cross_attention) {
            memory.extend(cross.branch.keys_and_values(encoded)?);
        }
        Ok(memory)
    }

    pub fn sites(&mut self) -> Vec<Site<'_>> {
        let mut projections = Vec::new();
        for block in &mut self.blocks {
            projections.extend(block.attention.branch.projections());
            if let Some(cross) = &mut block.cross_attention {
                projections.extend(cross.branch.projections());
            }
            projections.extend(block.feed_forward.branch.projections());
        }
        projections.into_iter().map(Site::Projection).collect()
    }
}

impl Block {
    fn new(design: &BlockDesign) -> Result<Self> {
        let BlockDesign { names, dropouts, .. } = design;
        let own_names = names.attention();
        let around_attention = ResidualDesign {
            last_layer: own_names.output,
            norm: design.has_attention_norm.then_some(own_names.norm),
            scale: design.layer_scale.map(|([name, _], value)| (name, value)),
            dropout: dropouts.attention_output,
        };
        let attention = Attention::new(design, own_names)?;
        let attention = Residual::new(attention, design, around_attention)?;

        let mut cross_attention = None;
        if let Some(cross_names) = design.cross_attention {
            let around = ResidualDesign {
                last_layer: cross_names.output,
                norm: Some(cross_names.norm),
                scale: None,
                dropout: dropouts.attention_output,
            };
            let branch = Attention::new(design, cross_names)?;
            cross_attention = Some(Residual::new(branch, design, around)?);
        }

        let around_feed_forward = ResidualDesign {
            last_layer: names.down,
            norm: Some(names.feed_forward_norm),
            scale: design.layer_scale.map(|([_, name], value)| (name, value)),
            dropout: dropouts.feed_forward_output,
        };
        let feed_forward = Residual::new(FeedForward::new(design)?, design, around_feed_forward)?;
        Ok(Self { attention, cross_attention, feed_forward, hooks: Hooks::default() })
    }

    fn forward(&self, x: &Tensor, layer: usize, pass: &mut Pass) -> Result<Tensor> {
        let mut x = self.attention.forward(x, |branch, x| branch.attend_to_self(x, layer, pass))?;
        if let Some(cross) = &self.cross_attention {
            x = cross.forward(&x, |branch, x| branch.attend_to_memory(x, layer, pass))?;
        }
        let x = self.feed_forward.forward(&x, FeedForward::forward)?;
        self.hooks.apply(x)
    }
}
