//! What a model shows of itself so that a LoRA can be added to it.

use std::collections::HashMap;
use std::mem;

use rushlight::nn::{Embedding, Linear, Sequential};
use rushlight::prelude::*;

use crate::error::bail;

/// A model that can take a [`Lora`](crate::Lora). Only this crate's models are.
pub trait Adaptable: Module + Layers {}

/// The part of [`Adaptable`] that stays inside the crate.
pub trait Layers {
    /// Every linear and embedding layer, in the same order each time.
    fn layers(&mut self) -> Vec<Site<'_>>;

    fn base(&self) -> Base;

    /// The modules that an adapter trains and saves whole, such as a classifier's head.
    fn trained_whole(&self) -> Vec<String> {
        Vec::new()
    }

    /// A path in an adapter's file as the model has it, if `transformers` has since renamed it.
    fn modern_path(&self, path: &str) -> String {
        path.into()
    }

    /// Called before the layer at `path` stops sharing the matrix of the embeddings, so that the
    /// model's configuration can say so.
    fn will_untie(&mut self, path: &str) -> Result<()> {
        bail!(Unsupported, "{path} shares its weight, and this architecture cannot give it its own")
    }

    /// Called after an adapter is added to the layers, or merged into them.
    fn layers_changed(&mut self) {}
}

/// A layer that can take a branch.
pub enum Site<'a> {
    /// In attention or a feed-forward layer. These are adapted by default.
    Projection(&'a mut Linear),
    /// Any other linear layer, such as the output layer or a pooler.
    Head(&'a mut Linear),
    Embedding(&'a mut Embedding),
}

/// What an adapter needs to know of the model under it.
pub struct Base {
    /// Where the model came from.
    pub name: Option<String>,
    /// PEFT's `task_type`.
    pub task: Option<&'static str>,
    /// Whether `transformers` keeps its projections as `[inputs, outputs]`.
    pub is_transposed: bool,
    pub is_training: bool,
}

impl Site<'_> {
    pub fn weight(&mut self) -> &mut Variable {
        match self {
            Self::Projection(layer) | Self::Head(layer) => &mut layer.weight,
            Self::Embedding(layer) => &mut layer.weight,
        }
    }

    pub fn adapter(&mut self) -> &mut Option<Sequential> {
        match self {
            Self::Projection(layer) | Self::Head(layer) => &mut layer.adapter,
            Self::Embedding(layer) => &mut layer.adapter,
        }
    }
}

/// Each layer of `model`, with its path.
pub(crate) fn sites(model: &mut dyn Adaptable) -> Result<Vec<(String, Site<'_>)>> {
    // Tied layers share a weight, so each holds a marker of its own while the names are listed.
    let marker = |_| Variable::buffer(Tensor::zeros([0])?);
    let markers = (0..model.layers().len()).map(marker).collect::<Result<Vec<_>>>()?;
    let mut held = markers.clone();
    swap_weights(model, &mut held);
    let state = model.state();
    swap_weights(model, &mut held);

    let names: HashMap<_, _> = state.iter().map(|(name, variable)| (variable, name)).collect();
    let path = |marker: &Variable| Some(names.get(marker)?.strip_suffix(".weight")?.to_owned());
    let layers = markers.iter().zip(model.layers());
    Ok(layers.filter_map(|(marker, site)| Some((path(marker)?, site))).collect())
}

fn swap_weights(model: &mut dyn Adaptable, others: &mut [Variable]) {
    for (mut site, other) in model.layers().into_iter().zip(others) {
        mem::swap(site.weight(), other);
    }
}

/// The paths that `is_chosen` picks, of the layers whose weight has another name too.
pub(crate) fn tied(
    model: &mut dyn Adaptable,
    is_chosen: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let state = model.state();
    let mut paths = Vec::new();
    for (path, mut site) in sites(model)? {
        let weight = &*site.weight();
        if is_chosen(&path) && state.iter().filter(|(_, other)| other == weight).count() > 1 {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// Gives each of those layers a copy of its weight.
pub(crate) fn untie(model: &mut dyn Adaptable, is_chosen: impl Fn(&str) -> bool) -> Result<()> {
    let paths = tied(model, is_chosen)?;
    for path in paths.iter() {
        model.will_untie(path)?;
    }
    for (path, mut site) in sites(model)? {
        if paths.contains(&path) {
            *site.weight() = site.weight().deep_clone()?;
        }
    }
    Ok(())
}
