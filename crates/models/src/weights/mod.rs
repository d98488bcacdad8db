//! A file's tensors on their way into a model. They can be renamed and rearranged without being
//! read, so every shape is checked first, and then only one weight at a time is in transit.
//!
//! A weight that the model has no place for is an error, unless it is [left out](Weights::leave_out)
//! with a warning.

mod saving;
mod weight;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use rushlight::__private::warn;
use rushlight::io::TensorFile;
use rushlight::nn::{Linear, init};
use rushlight::prelude::*;
pub(crate) use saving::{create_folder, save, save_pretrained, tensors, write_folder};
pub(crate) use weight::Weight;

use crate::Pretrained;
use crate::error::{about, bail, ensure};

/// How many names an error lists.
const LISTED: usize = 4;

#[derive(Default)]
pub(crate) struct Weights(BTreeMap<String, Weight>);

/// How every model is loaded. `new` builds it from the name of its `files`, with no values in its
/// variables. `arrange` gives the weights under that model's names, and may remove the parts that
/// the files lack. The result has them as `dtype`, and is in evaluation mode.
pub(crate) fn load_model<M: Module>(
    files: &Pretrained,
    dtype: DType,
    new: impl FnOnce(Option<String>) -> Result<M>,
    arrange: impl FnOnce(&mut M) -> Result<Weights>,
) -> Result<M> {
    let mut model = nn::uninitialized(|| new(Some(files.to_string()))).map_err(about(files))?;
    let weights = arrange(&mut model)?;
    weights.load_into(&model, dtype).map_err(about(files))?;
    model.eval()?;
    Ok(model)
}

impl Weights {
    /// The tensors of `file`, under the names that `rename` gives. `None` is for what is no
    /// weight, such as a stored mask or table of positions.
    pub fn new(file: &TensorFile, rename: impl Fn(&str) -> Option<String>) -> Self {
        let mut weights = BTreeMap::<String, Weight>::new();
        for stored in file.tensors() {
            let Some(name) = rename(stored.name()) else { continue };
            let mut weight = Weight::stored(stored);
            if let Some(first) = weights.remove(&name) {
                weight = first.or_its_copy(weight);
            }
            weights.insert(name, weight);
        }
        Self(weights)
    }

    /// Drops the weights that `is_unused` picks, such as the head of another task, and warns of it.
    pub fn leave_out(&mut self, files: &Pretrained, is_unused: impl Fn(&str) -> bool) {
        let unused = self.0.extract_if(.., |name, _| is_unused(name));
        let names: Vec<_> = unused.map(|(name, _)| name.escape_debug().to_string()).collect();
        if !names.is_empty() {
            warn(format_args!("{files} has more than this model{}", listed("left out", names)));
        }
    }

    /// Leaves out all but an encoder's trunk and its `pooler`, which it loses if there are no
    /// weights for it.
    pub fn keep_encoder(
        &mut self,
        files: &Pretrained,
        pooler: &mut Option<Linear>,
        is_trunk: impl Fn(&str) -> bool,
    ) {
        if !self.contains("pooler.dense.weight") {
            *pooler = None;
        }
        let is_pooler = |name: &str| pooler.is_some() && name.starts_with("pooler.");
        self.leave_out(files, |name| !is_trunk(name) && !is_pooler(name));
    }

    /// Gives a first value to each variable of `model` that `may_be_new` picks, unless there is a
    /// weight of its shape. It returns their names.
    pub fn draw(
        &mut self,
        files: &Pretrained,
        model: &dyn Module,
        may_be_new: impl Fn(&str) -> bool,
        deviation: f64,
    ) -> Vec<String> {
        let state = model.state();
        let fits = |(name, variable): &&(String, Variable)| {
            !may_be_new(name) || self.0.get(name).is_some_and(|old| old.shape == variable.shape())
        };
        let mut settled: HashSet<_> = state.iter().filter(fits).map(|(_, known)| known).collect();
        let new: BTreeMap<_, _> = state
            .iter()
            .filter(|(_, variable)| settled.insert(variable))
            .map(|(name, variable)| (name.clone(), variable.shape()))
            .collect();
        self.leave_out(files, |name| new.contains_key(name));
        for (name, shape) in &new {
            let is_bias = name.ends_with("bias");
            let sizes = shape.clone();
            let read = move || {
                if is_bias {
                    Tensor::zeros(&sizes[..])
                } else if sizes.len() == 1 {
                    Tensor::ones(&sizes[..])
                } else {
                    init::normal(&sizes[..], 0.0, deviation)
                }
            };
            self.insert(name.clone(), Weight::new(shape.clone(), read));
        }
        new.into_keys().collect()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn insert(&mut self, name: String, weight: Weight) {
        self.0.insert(name, weight);
    }

    pub fn remove(&mut self, name: &str) -> Result<Weight> {
        let Some(weight) = self.0.remove(name) else { bail!(Format, "{name} is missing") };
        Ok(weight)
    }

    /// What comes before `ending` in each name that has it.
    pub fn stems(&self, ending: &str) -> Vec<String> {
        self.0.keys().filter_map(|name| name.strip_suffix(ending).map(String::from)).collect()
    }

    /// Changes each weight whose name ends in `ending`.
    pub fn change(&mut self, ending: &str, change: impl Fn(Weight) -> Weight) {
        for (name, weight) in &mut self.0 {
            if name.ends_with(ending) {
                *weight = change(weight.clone());
            }
        }
    }

    /// Sets every variable of a new `model`, with floats as `dtype`. Tied ones need only one name.
    pub fn load_into(&self, model: &dyn Module, dtype: DType) -> Result<()> {
        ensure!(dtype.is_floating_point(), DType, "weights must be floats, not {dtype}");
        let mut state = model.state();
        let host = Device::cpu();
        self.check(&state)?;
        // A weight in transit is in memory twice, so the largest go while most of it is free.
        state.sort_by_cached_key(|(_, variable)| {
            Reverse(variable.shape().iter().product::<usize>())
        });
        let mut loaded = HashMap::new();
        for (name, variable) in &state {
            let Some(weight) = self.0.get(name) else { continue };
            let value = host.scope(|| weight.read()).map_err(about(name))?;
            if variable.dtype().is_floating_point() {
                let found = value.dtype();
                ensure!(found.is_floating_point(), Format, "{name} holds {found}, not floats");
                variable.to(dtype)?;
            }
            // The host converts, since a device may lack the file's dtype.
            let value = value.to(variable.dtype())?.to(variable.device())?;
            match loaded.insert(variable, name) {
                None => variable.set(&value)?,
                Some(first) => ensure!(
                    variable.get().to_bytes()? == value.to_bytes()?,
                    Format,
                    "{first} and {name} differ, although `tie_word_embeddings` is true"
                ),
            }
        }
        host.empty_cache();
        Ok(())
    }

    fn check(&self, state: &[(String, Variable)]) -> Result<()> {
        let mut misshapen = Vec::new();
        let mut given = HashSet::new();
        for (name, variable) in state {
            let Some(Weight { shape: found, .. }) = self.0.get(name) else { continue };
            given.insert(variable);
            let expected = variable.shape();
            if *found != expected {
                misshapen.push(format!("{name} is {found:?}, expected {expected:?}"));
            }
        }
        let mut missing = Vec::new();
        for (name, variable) in state {
            // Old checkpoints lack batch norm's counter, which only training reads.
            if variable.dtype().is_floating_point() && !given.contains(variable) {
                missing.push(name.clone());
            }
        }
        let known: HashSet<_> = state.iter().map(|(name, _)| name).collect();
        let unexpected = self.0.keys().filter(|name| !known.contains(name));
        let unexpected = unexpected.map(|name| name.escape_debug().to_string()).collect();

        let faults = listed("wrong shape", misshapen)
            + &listed("missing", missing)
            + &listed("unexpected", unexpected);
        ensure!(faults.is_empty(), Format, "the weights do not fit the configuration{faults}");
        Ok(())
    }
}

fn listed(kind: &str, items: Vec<String>) -> String {
    match items.len() {
        0 => String::new(),
        1..=LISTED => format!("\n  {kind}: {}", items.join("; ")),
        count => format!("\n  {kind}: {}; and {} more", items[..LISTED].join("; "), count - LISTED),
    }
}

/// Draws a Transformer's weights as `transformers` does: normal matrices, and no biases.
pub(crate) fn initialize(model: &dyn Module, deviation: f64) -> Result<()> {
    for (name, parameter) in model.named_parameters() {
        if name.ends_with("bias") {
            parameter.set(&parameter.get().zeros_like())?;
        } else if parameter.shape().len() > 1 {
            parameter.set(&init::normal(parameter.shape(), 0.0, deviation)?)?;
        }
    }
    Ok(())
}
