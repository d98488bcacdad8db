//! How a branch joins the residual stream: with a norm before it or after the sum.

use rushlight::nn::{Dropout, Hooks, LayerNorm, RMSNorm};
use rushlight::prelude::*;

use super::{BlockDesign, Named, NormKind, named};

/// What differs between the branches of one block.
pub(super) struct ResidualDesign {
    /// The name of the branch's last linear layer.
    pub last_layer: &'static str,
    pub norm: Option<&'static str>,
    /// The name of the factors that scale the branch, and their first value.
    pub scale: Option<(&'static str, f64)>,
    pub dropout: f64,
}

#[derive(Clone, Debug, Module)]
pub(super) struct Residual<B: Module> {
    #[module(flatten)]
    pub branch: B,
    #[module(flatten)]
    norm: Option<Named<Norm>>,
    norm_first: bool,
    #[module(flatten)]
    scale: Option<Named<Variable>>,
    dropout: Dropout,
    drop_path: Option<Dropout>,
    #[module(flatten)]
    after_branch: Option<Named<HookPoint>>,
    #[module(flatten)]
    after_sum: Option<Named<HookPoint>>,
}

#[derive(Clone, Debug, Module)]
enum Norm {
    Layer(LayerNorm),
    Rms(RMSNorm),
}

/// A module of the reference, of which only the output is kept here.
#[derive(Clone, Debug, Default, Module)]
struct HookPoint {
    hooks: Hooks,
}

impl<B: Module> Residual<B> {
    pub fn new(branch: B, block: &BlockDesign, design: ResidualDesign) -> Result<Self> {
        let mut norm = None;
        if let Some(name) = design.norm {
            norm = Some(named(name, Norm::new(block)?));
        }
        let mut scale = None;
        if let Some((name, value)) = design.scale {
            let factors = Tensor::full_as([block.width], value, DType::F32)?;
            scale = Some(named(name, Variable::parameter(factors)?));
        }
        let drop_path = block.dropouts.path;
        let hook_point = |name| named(name, HookPoint::default());
        Ok(Self {
            branch,
            norm,
            norm_first: block.norm_first,
            scale,
            dropout: Dropout::new(design.dropout),
            drop_path: (drop_path > 0.0).then(|| Dropout::channels(drop_path)),
            after_branch: design.branch_module().map(hook_point),
            after_sum: design.sum_module().map(hook_point),
        })
    }

    /// `run` applies the branch.
    pub fn forward(
        &self,
        x: &Tensor,
        run: impl FnOnce(&B, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let input = if self.norm_first { self.norm.forward(x)? } else { x.clone() };
        let mut change = self.after_branch.forward(&run(&self.branch, &input)?)?;
        change = self.dropout.forward(&change)?;
        if let Some(scale) = &self.scale {
            change = change.try_mul(scale.get())?;
        }
        if let Some(drop_path) = &self.drop_path {
            // With a dimension in front, each sample is a channel.
            change = drop_path.forward(&change.unsqueeze(0)?)?.squeeze(0)?;
        }
        let mut sum = change.try_add(x)?;
        if !self.norm_first {
            sum = self.norm.forward(&sum)?;
        }
        self.after_sum.forward(&sum)
    }
}

impl ResidualDesign {
    /// The module of the reference that is the branch alone: the one that holds its last layer,
    /// unless that holds the norm too.
    fn branch_module(&self) -> Option<&'static str> {
        let (parent, _) = self.last_layer.rsplit_once('.')?;
        let holds_norm = self.norm.is_some_and(|norm| norm.starts_with(&format!("{parent}.")));
        (!holds_norm).then_some(parent)
    }

    /// The one that gives the sum: the outermost that holds the norm, such as BERT's `attention`.
    /// A list, such as T5's `layer`, is never called, so there it is the item, `layer.0`.
    fn sum_module(&self) -> Option<&'static str> {
        let norm = self.norm?;
        let mut splits = norm.match_indices('.').map(|(dot, _)| (&norm[..dot], &norm[dot + 1..]));
        let (module, _) = splits.find(|(_, child)| !child.starts_with(char::is_numeric))?;
        Some(module)
    }
}

impl Norm {
    fn new(design: &BlockDesign) -> Result<Self> {
        match design.norm_kind {
            NormKind::Layer => design.layer_norm().map(Self::Layer),
            NormKind::Rms => RMSNorm::with(design.width, design.norm).map(Self::Rms),
        }
    }
}

impl Layer for Norm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Layer(norm) => norm.forward(x),
            Self::Rms(norm) => norm.forward(x),
        }
    }
}

impl Layer for HookPoint {
    fn forward(&self, output: &Tensor) -> Result<Tensor> {
        self.hooks.apply(output.clone())
    }
}
