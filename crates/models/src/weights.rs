//! A file's tensors on their way into a model. They can be renamed and rearranged without being
//! read, so every shape is checked first, and then only one weight at a time is in transit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;

use rushlight::io::{StoredTensor, TensorFile};
use rushlight::nn::init;
use rushlight::prelude::*;

use crate::error::{about, bail, ensure};

/// How many names an error lists.
const LISTED: usize = 4;

pub(crate) struct Weights(BTreeMap<String, Weight>);

/// A tensor that has not been read yet.
#[derive(Clone)]
pub(crate) struct Weight {
    pub shape: Vec<usize>,
    read: Rc<dyn Fn() -> Result<Tensor>>,
}

impl Weight {
    pub fn new(shape: Vec<usize>, read: impl Fn() -> Result<Tensor> + 'static) -> Self {
        Self { shape, read: Rc::new(read) }
    }

    fn stored(stored: StoredTensor) -> Self {
        Self::new(stored.shape().into(), move || match stored.is_quantized() {
            true => Ok(stored.load_quantized()?.to_tensor()),
            false => stored.load(),
        })
    }

    pub fn read(&self) -> Result<Tensor> {
        (self.read)()
    }

    /// With its last two dimensions swapped.
    pub fn transposed(self) -> Self {
        let mut shape = self.shape.clone();
        let start = shape.len().saturating_sub(2);
        shape[start..].reverse();
        Self::new(shape, move || self.read()?.mt())
    }

    /// Along `dim`, each of `groups` runs of rows is a table of `columns` columns, and is read by
    /// columns. Quantised blocks stay as they are.
    pub fn regrouped(self, dim: isize, groups: usize, columns: isize) -> Self {
        Self::new(self.shape.clone(), move || {
            let value = self.read()?;
            let rows = Tensor::arange(value.size(dim)?)?.reshape((groups, -1, columns))?;
            let order = rows.mt()?.flatten(0, -1)?;
            match value.quantized() {
                Some(blocks) => Ok(blocks.index_select(dim, &order)?.to_tensor()),
                None => value.index_select(dim, &order),
            }
        })
    }
}

impl Weights {
    /// The tensors of `file`, under the names that `rename` gives. It drops one with `None`.
    pub fn new(file: &TensorFile, rename: impl Fn(&str) -> Option<String>) -> Self {
        let named = |stored: StoredTensor| Some((rename(stored.name())?, Weight::stored(stored)));
        Self(file.tensors().filter_map(named).collect())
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
        let chosen = self.0.iter_mut().filter(|(name, _)| name.ends_with(ending));
        chosen.for_each(|(_, weight)| *weight = change(weight.clone()));
    }

    /// Sets every variable of a new `model`, with floats as `dtype`. Tied ones need only one name.
    pub fn load_into(&self, model: &dyn Module, dtype: DType) -> Result<()> {
        ensure!(dtype.is_floating_point(), DType, "weights must be floats, not {dtype}");
        let (mut state, host) = (model.state(), Device::cpu());
        self.check(&state)?;
        // A weight in transit is in memory twice, so the largest go while there is most room.
        state.sort_by_cached_key(|(_, it)| Reverse(it.shape().iter().product::<usize>()));
        let mut loaded = HashMap::new();
        for (name, variable) in &state {
            let Some(weight) = self.0.get(name) else { continue };
            let value = host.scope(|| weight.read()).map_err(about(name))?;
            let (found, floats) = (value.dtype(), variable.dtype().is_floating_point());
            ensure!(
                found.is_floating_point() || !floats,
                Format,
                "{name} holds {found}, not floats"
            );
            if floats {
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
        let variables: HashMap<_, _> = state.iter().map(|(name, it)| (name, it)).collect();
        let given: HashMap<_, _> =
            self.0.keys().filter_map(|name| Some((*variables.get(name)?, name))).collect();
        // Old checkpoints lack batch norm's counter, which only training reads.
        let needed = state.iter().filter(|(_, variable)| variable.dtype().is_floating_point());
        let missing =
            needed.filter(|(_, it)| !given.contains_key(it)).map(|(name, _)| name.clone());
        let unexpected = self.0.keys().filter(|name| !variables.contains_key(name));
        let misshapen = state.iter().filter_map(|(name, variable)| {
            let (found, expected) = (&self.0.get(name)?.shape, variable.shape());
            (*found != expected).then(|| format!("{name} is {found:?}, expected {expected:?}"))
        });
        let faults = [
            listed("wrong shape", misshapen.collect()),
            listed("missing", missing.collect()),
            listed("unexpected", unexpected.map(|name| name.escape_debug().to_string()).collect()),
        ];
        let faults = faults.concat();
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

pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).or_else(|why| bail!(Io, "{}: {why}", folder.display()))
}

/// Writes tensors as safetensors that PyTorch's loaders accept.
pub(crate) fn save(path: &Path, tensors: Vec<(String, Tensor)>) -> Result<()> {
    rushlight::io::save_with_metadata(path, tensors, [("format", "pt")])
}
