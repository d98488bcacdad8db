//! A file's tensors on their way into a model. They can be renamed and rearranged without being
//! read, so every shape is checked first, and then only one weight at a time is in transit.
//!
//! A weight that the model has no place for is an error, unless it is [left out](Weights::leave_out)
//! with a warning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::rc::Rc;

use rushlight::__private::warn;
use rushlight::Quantized;
use rushlight::io::{StoredTensor, TensorFile};
use rushlight::nn::init;
use rushlight::prelude::*;

use crate::Pretrained;
use crate::config::Config;
use crate::error::{about, bail, ensure};

/// How many names an error lists.
const LISTED: usize = 4;

#[derive(Default)]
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

    /// One weight that the file holds twice. The copies must agree.
    fn or_its_copy(self, copy: Self) -> Self {
        Self::new(self.shape.clone(), move || {
            let value = self.read()?;
            let agree = value.to_bytes()? == copy.read()?.to_bytes()?;
            ensure!(agree, Format, "the file has it under two names, with different values");
            Ok(value)
        })
    }

    /// With other values of the same shape.
    pub fn mapped(self, change: impl Fn(Tensor) -> Result<Tensor> + 'static) -> Self {
        Self::new(self.shape.clone(), move || change(self.read()?))
    }

    /// `count` rows along `dim`, which it must have. Quantised blocks stay as they are.
    pub fn selected(self, dim: usize, start: usize, count: usize, step: usize) -> Self {
        let mut shape = self.shape.clone();
        shape[dim] = count;
        let rows = Vec::from_iter((0..count).map(|row| (start + row * step) as i64));
        Self::new(shape, move || {
            select_rows(&self.read()?, dim as isize, &Tensor::from_slice(&rows, count)?)
        })
    }

    /// With the rows of `other` after its own. Quantised blocks of one format stay as they are.
    pub fn joined(self, other: Self, dim: usize) -> Self {
        let mut shape = self.shape.clone();
        if let Some((rows, more)) = shape.get_mut(dim).zip(other.shape.get(dim)) {
            *rows = rows.saturating_add(*more);
        }
        Self::new(shape, move || {
            let (first, second) = (self.read()?, other.read()?);
            match (first.quantized(), second.quantized()) {
                (Some(first), Some(second)) if first.format() == second.format() => {
                    Ok(Quantized::cat(&[&first, &second], dim as isize)?.to_tensor())
                }
                _ => Tensor::cat(&[first, second], dim as isize),
            }
        })
    }

    /// With its last two dimensions swapped.
    pub fn transposed(self) -> Self {
        let mut shape = self.shape.clone();
        let start = shape.len().saturating_sub(2);
        shape[start..].reverse();
        Self::new(shape, move || self.read()?.mt())
    }

    /// The first or the second half of its rows.
    pub fn half(self, number: usize) -> Self {
        let mut shape = self.shape.clone();
        if let Some(rows) = shape.first_mut() {
            *rows = rows.div_ceil(2);
        }
        Self::new(shape, move || {
            let value = self.read()?;
            let rows = value.size(0)?.div_ceil(2);
            Ok(value.narrow(0, number * rows, rows)?.contiguous())
        })
    }

    /// Along `dim`, each of `groups` runs of rows is a table of `columns` columns, and is read by
    /// columns. Quantised blocks stay as they are.
    pub fn regrouped(self, dim: isize, groups: usize, columns: isize) -> Self {
        Self::new(self.shape.clone(), move || {
            let value = self.read()?;
            let rows = Tensor::arange(value.size(dim)?)?.reshape((groups, -1, columns))?;
            select_rows(&value, dim, &rows.mt()?.flatten(0, -1)?)
        })
    }
}

fn select_rows(value: &Tensor, dim: isize, rows: &Tensor) -> Result<Tensor> {
    let rows = rows.to(value.device())?;
    match value.quantized() {
        Some(blocks) => Ok(blocks.index_select(dim, &rows)?.to_tensor()),
        None => value.index_select(dim, &rows),
    }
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
            let read = move || match sizes.len() {
                _ if is_bias => Tensor::zeros(&sizes[..]),
                1 => Tensor::ones(&sizes[..]),
                _ => init::normal(&sizes[..], 0.0, deviation),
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

/// Writes `model.safetensors` and `config.json` into `folder`. `stored` turns each variable's name
/// and value into those that `transformers` keeps. A tied one is written under its first name.
pub(crate) fn save_pretrained(
    folder: &Path,
    model: &dyn Module,
    config: &Config,
    stored: impl Fn(String, Tensor) -> Result<(String, Tensor)>,
) -> Result<()> {
    write_folder(folder, tensors(model, stored)?, config)
}

/// The first half of [`save_pretrained`].
pub(crate) fn tensors(
    model: &dyn Module,
    stored: impl Fn(String, Tensor) -> Result<(String, Tensor)>,
) -> Result<Vec<(String, Tensor)>> {
    let mut written = HashSet::new();
    let mut tensors = Vec::new();
    let state = model.state();
    for (name, variable) in &state {
        if name.contains(".adapter.") {
            bail!(Argument, "the model has a LoRA: save that by itself, or merge it first");
        }
        if written.insert(variable) {
            tensors.push(stored(name.clone(), variable.get().detach())?);
        }
    }
    Ok(tensors)
}

/// The second half of [`save_pretrained`].
pub(crate) fn write_folder(
    folder: &Path,
    tensors: Vec<(String, Tensor)>,
    config: &Config,
) -> Result<()> {
    // These describe the file that the model came from.
    let mut config = config.clone();
    for key in ["quantization_config", "dtype", "torch_dtype"] {
        config.0.remove(key);
    }
    create_folder(folder)?;
    save(&folder.join("model.safetensors"), tensors)?;
    config.save(&folder.join("config.json"))
}

/// Writes tensors as safetensors that PyTorch's loaders accept.
pub(crate) fn save(path: &Path, tensors: Vec<(String, Tensor)>) -> Result<()> {
    rushlight::io::save_with_metadata(path, tensors, [("format", "pt")])
}
