//! The stack of Transformer blocks that BERT's family, ViT, DINOv2 and CLIP are all built on. Each
//! architecture only fills in a [`BlockDesign`].

mod attention;
mod design;
mod feed_forward;
mod named;

use attention::SelfAttention;
pub(crate) use design::{BlockDesign, Dropouts, Names, Qkv, Up};
use feed_forward::FeedForward;
pub(crate) use named::{Named, named};
use rushlight::nn::{AttentionOptions, Dropout, Hooks, LayerNorm};
use rushlight::prelude::*;

use crate::adaptable::Site;
use crate::output::Recorder;

/// From `[batch, positions, width]` to the same.
#[derive(Clone, Debug, Module)]
pub(crate) struct Encoder {
    #[module(flatten)]
    blocks: Vec<Block>,
}

#[derive(Clone, Debug, Module)]
struct Block {
    #[module(flatten)]
    attention: SelfAttention,
    #[module(flatten)]
    around_attention: Residual,
    #[module(flatten)]
    feed_forward: FeedForward,
    #[module(flatten)]
    around_feed_forward: Residual,
    hooks: Hooks,
}

/// How a branch joins the residual stream.
#[derive(Clone, Debug, Module)]
struct Residual {
    #[module(flatten)]
    norm: Option<Named<LayerNorm>>,
    norm_first: bool,
    #[module(flatten)]
    scale: Option<Named<Variable>>,
    dropout: Dropout,
    drop_path: Option<Dropout>,
    /// Hooks for the module of the reference that is the branch alone, if it has one.
    #[module(flatten)]
    after_branch: Option<Named<Point>>,
    /// The same, for the one that also holds the sum and its norm.
    #[module(flatten)]
    after_norm: Option<Named<Point>>,
}

/// A module of the reference, of which only the output is kept here.
#[derive(Clone, Debug, Default, Module)]
struct Point {
    hooks: Hooks,
}

impl Layer for Point {
    fn forward(&self, output: &Tensor) -> Result<Tensor> {
        self.hooks.apply(output.clone())
    }
}

impl Encoder {
    pub fn new(designs: &[BlockDesign]) -> Result<Self> {
        Ok(Self { blocks: designs.iter().map(Block::new).collect::<Result<_>>()? })
    }

    /// Shows `recorder` the input of each block. The last state is the caller's to show, since some
    /// architectures normalise it first.
    pub fn forward(
        &self,
        mut x: Tensor,
        masks: &AttentionOptions,
        recorder: &mut Recorder,
    ) -> Result<Tensor> {
        for block in &self.blocks {
            recorder.state(&x);
            x = block.around_attention.add(&x, |x| block.attention.forward(x, masks, recorder))?;
            x = block.around_feed_forward.add(&x, |x| block.feed_forward.forward(x))?;
            x = block.hooks.apply(x)?;
        }
        Ok(x)
    }

    pub fn sites(&mut self) -> Vec<Site<'_>> {
        let mut projections = Vec::new();
        for block in &mut self.blocks {
            projections.extend(block.attention.projections());
            projections.extend(block.feed_forward.projections());
        }
        projections.into_iter().map(Site::Projection).collect()
    }
}

impl Block {
    fn new(design: &BlockDesign) -> Result<Self> {
        let BlockDesign { names, dropouts, .. } = design;
        let residual = |branch: usize, norm: Option<&'static str>, dropout| -> Result<Residual> {
            let last_layer = [names.attention_output, names.down][branch];
            let owner = last_layer.rsplit_once('.').map(|(owner, _)| owner);
            let is_apart =
                |owner: &&str| !norm.is_some_and(|norm| norm.starts_with(&format!("{owner}.")));
            let point = |name| named(name, Point::default());
            let mut residual = Residual {
                after_branch: owner.filter(is_apart).map(point),
                after_norm: norm
                    .and_then(|norm| norm.split_once('.'))
                    .map(|(owner, _)| point(owner)),
                norm: None,
                norm_first: design.norm_first,
                scale: None,
                dropout: Dropout::new(dropout),
                drop_path: (dropouts.path > 0.0).then(|| Dropout::channels(dropouts.path)),
            };
            if let Some(name) = norm {
                residual.norm = Some(named(name, design.layer_norm()?));
            }
            if let Some((names, value)) = design.layer_scale {
                let factors = Tensor::full_as([design.width], value, DType::F32)?;
                residual.scale = Some(named(names[branch], Variable::parameter(factors)?));
            }
            Ok(residual)
        };
        let attention_norm = design.has_attention_norm.then_some(names.attention_norm);
        let feed_forward_norm = Some(names.feed_forward_norm);
        Ok(Self {
            attention: SelfAttention::new(design)?,
            around_attention: residual(0, attention_norm, dropouts.attention_output)?,
            feed_forward: FeedForward::new(design)?,
            around_feed_forward: residual(1, feed_forward_norm, dropouts.feed_forward_output)?,
            hooks: Hooks::default(),
        })
    }
}

impl Residual {
    fn add(&self, x: &Tensor, branch: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let input = if self.norm_first { self.norm.forward(x)? } else { x.clone() };
        let mut change = self.dropout.forward(&self.after_branch.forward(&branch(&input)?)?)?;
        if let Some(scale) = &self.scale {
            change = change.try_mul(scale.get())?;
        }
        if let Some(drop_path) = &self.drop_path {
            // With a dimension in front, each sample is a channel.
            change = drop_path.forward(&change.unsqueeze(0)?)?.squeeze(0)?;
        }
        let sum = change.try_add(x)?;
        if self.norm_first { Ok(sum) } else { self.after_norm.forward(&self.norm.forward(&sum)?) }
    }
}

/// `0, 1, 2, ..` along the second dimension of `x`.
pub(crate) fn positions(x: &Tensor) -> Result<Tensor> {
    x.device().scope(|| Tensor::arange(x.size(1)?))
}

/// Hides the positions at which an `attention_mask` is zero or false.
pub(crate) fn hiding_padding(attention_mask: Option<&Tensor>) -> Result<AttentionOptions> {
    Ok(match attention_mask {
        Some(mask) => AttentionOptions::default().key_padding_mask(&mask.eq(0)?),
        None => AttentionOptions::default(),
    })
}
