//! Named values on their way into a module. Loading checks every name and shape, then reads every
//! value, and only then writes, so that a failure changes nothing.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::exchange::shard;
#[cfg(feature = "std")]
use crate::files::{StoredTensor, TensorFile};
use crate::{Device, Result, Tensor, Variable};

/// How many names of each kind a report prints.
const LISTED: usize = 12;
/// Older weights lack batch norm's counter. As in PyTorch, it then keeps its value.
const BATCH_COUNTER: &str = "num_batches_tracked";

/// Tensors by name, in memory or still in their file, for a module to load.
///
/// ```
/// # use rushlight::prelude::*;
/// let trained = nn::sequential![nn::Linear::new(4, 8)?, nn::Linear::new(8, 1000)?];
/// let model = nn::sequential![nn::Linear::new(4, 8)?, Tensor::relu, nn::Linear::new(8, 3)?];
///
/// let weights = trained.state_dict().rename(|name| Some(name.replace("1.", "2.")))?;
/// let report = model.load_partial(&weights)?;
/// assert_eq!(report.loaded, ["0.weight", "0.bias"]);
/// assert_eq!(report.misshapen[0].name, "2.weight");
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct StateDict(BTreeMap<String, StateValue>);

#[derive(Clone)]
enum StateValue {
    Memory(Tensor),
    #[cfg(feature = "std")]
    File(alloc::boxed::Box<StoredTensor>),
}

impl StateDict {
    /// The tensors of a file in any supported format. Each is read only when it is loaded.
    #[cfg(feature = "std")]
    #[track_caller]
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Ok(Self::from(&TensorFile::open(path)?))
    }

    /// Each name, in alphabetical order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The tensor called `name`. One that is in a file is read onto the current device.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<Tensor> {
        op("get", || match self.0.get(name) {
            Some(StateValue::Memory(tensor)) => Ok(tensor.clone()),
            #[cfg(feature = "std")]
            Some(StateValue::File(stored)) => stored.load(),
            None => bail!(Argument, "there is no tensor {name:?}"),
        })
    }

    /// Adds a tensor, in place of any of that name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.0.insert(name.into(), StateValue::Memory(tensor));
    }

    /// Gives each tensor the name that `rename` returns, or drops it for `None`.
    #[track_caller]
    pub fn rename(self, mut rename: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let mut renamed = BTreeMap::new();
        for (old, value) in self.0 {
            let Some(new) = rename(&old) else { continue };
            if renamed.insert(new.clone(), value).is_some() {
                op("rename", || bail!(Argument, "{old:?} and another would both be {new:?}"))?;
            }
        }
        Ok(Self(renamed))
    }

    /// The tensors of the part called `part`, under their names within it.
    #[cfg(feature = "std")]
    pub(crate) fn part(&self, part: &str) -> Self {
        let own = |(name, value): (&String, &StateValue)| {
            Some((within(name, part)?.into(), value.clone()))
        };
        Self(self.0.iter().filter_map(own).collect())
    }

    /// What loading into `state` would do.
    #[cfg(feature = "std")]
    pub(crate) fn report(&self, state: &[(String, Variable)]) -> LoadReport {
        self.matched(state).0
    }

    /// Sets the variables of `state`. If `strict`, anything left over on either side is an error.
    pub(crate) fn load_into(
        &self,
        state: &[(String, Variable)],
        strict: bool,
    ) -> Result<LoadReport> {
        let (report, matches) = self.matched(state);
        ensure!(!strict || report.is_exact(), Format, "the weights do not fit the model\n{report}");
        let values = matches.iter().map(|(variable, names)| self.read_tied(variable, names));
        let values = values.collect::<Result<Vec<_>>>()?;
        for (variable, _) in &matches {
            variable.announce_load()?;
        }
        for ((variable, _), value) in matches.iter().zip(values) {
            variable.set(&value)?;
        }
        Ok(report)
    }

    /// The value for `variable`, which must be the same under each of its `names`.
    fn read_tied(&self, variable: &Variable, names: &[&str]) -> Result<Tensor> {
        let read = |name: &str| {
            self.0[name].read(variable).map_err(|error| error.within(format_args!("{name}")))
        };
        let first = names[0];
        let value = read(first)?;
        for other in &names[1..] {
            let same = read(other)?.to_bytes()? == value.to_bytes()?;
            ensure!(same, Format, "{first} and {other} are tied, but their values differ");
        }
        Ok(value)
    }

    /// Each variable that can be loaded, with those of its names that are here.
    fn matched<'a>(
        &self,
        state: &'a [(String, Variable)],
    ) -> (LoadReport, Vec<(&'a Variable, Vec<&'a str>)>) {
        let mut report = LoadReport::default();
        let mut matches = BTreeMap::new();
        let mut present = BTreeSet::new();
        for (name, variable) in state {
            let Some(value) = self.0.get(name) else { continue };
            present.insert(variable.id());
            let expected = variable.whole_shape().map_or_else(|| variable.shape(), Vec::from);
            let found = value.shape().to_vec();
            if expected == found || variable.upgrade().is_some() {
                report.loaded.push(name.clone());
                let (_, names) = matches.entry(variable.id()).or_insert((variable, vec![]));
                names.push(name.as_str());
            } else {
                report.misshapen.push(Misshapen { name: name.clone(), expected, found });
            }
        }
        for (name, variable) in state {
            // A tied variable is missing only once.
            let is_absent = present.insert(variable.id());
            if is_absent && name.rsplit('.').next() != Some(BATCH_COUNTER) {
                report.missing.push(name.clone());
            }
        }
        let known: BTreeSet<&str> = state.iter().map(|(name, _)| name.as_str()).collect();
        report.unexpected =
            self.names().filter(|name| !known.contains(name)).map(String::from).collect();
        let mut matches: Vec<_> = matches.into_values().collect();
        matches.sort_by_key(|(_, names)| names[0]);
        (report, matches)
    }
}

/// The rest of `name`, if it lies in the part called `part`.
#[cfg(feature = "std")]
pub(crate) fn within<'a>(name: &'a str, part: &str) -> Option<&'a str> {
    match name.strip_prefix(part)? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    }
}

impl StateValue {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Memory(tensor) => tensor.shape(),
            #[cfg(feature = "std")]
            Self::File(stored) => stored.shape(),
        }
    }

    /// The value, in the dtype and on the device of `variable`.
    fn read(&self, variable: &Variable) -> Result<Tensor> {
        let dtype = variable.dtype();
        let device = variable.device();
        // Whichever device has the value may lack the other dtype, so the host converts.
        let via = |found| if found == Some(dtype) { device } else { Device::cpu() };
        let mut value = match self {
            Self::Memory(tensor) => tensor.detach().moved(via(Some(tensor.dtype())))?,
            #[cfg(feature = "std")]
            Self::File(stored) => via(stored.dtype()).scope(|| stored.load())?,
        };
        value.check()?;
        if let Some(upgrade) = variable.upgrade() {
            value = upgrade(&value)?;
        }
        if variable.whole_shape().is_some() {
            value = shard::own(&value)?;
        }
        value.cast(dtype)?.moved(device)?.packed()
    }
}

#[cfg(feature = "std")]
impl From<&TensorFile> for StateDict {
    fn from(file: &TensorFile) -> Self {
        let entry = |stored: StoredTensor| (stored.name().into(), StateValue::File(stored.into()));
        Self(file.tensors().map(entry).collect())
    }
}

impl<S: Into<String>> FromIterator<(S, Tensor)> for StateDict {
    fn from_iter<I: IntoIterator<Item = (S, Tensor)>>(tensors: I) -> Self {
        // Collecting would compile a sort for each kind of module.
        let mut values = Self::default();
        for (name, tensor) in tensors {
            values.insert(name, tensor);
        }
        values
    }
}

impl fmt::Debug for StateDict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.0.iter().map(|(name, value)| (name, value.shape()))).finish()
    }
}

/// What [`Module::load_partial`](super::Module::load_partial) did. It prints what was left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The names that were loaded.
    pub loaded: Vec<String>,
    /// Variables that got no value under any of their names.
    pub missing: Vec<String>,
    /// Values that the module has no variable for.
    pub unexpected: Vec<String>,
    /// Values that were left out for their shape.
    pub misshapen: Vec<Misshapen>,
}

/// A value whose shape is not its variable's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misshapen {
    /// The name that they share.
    pub name: String,
    /// The variable's shape.
    pub expected: Vec<usize>,
    /// The value's shape.
    pub found: Vec<usize>,
}

impl LoadReport {
    /// Whether nothing was left over on either side.
    pub fn is_exact(&self) -> bool {
        self.missing.is_empty() && self.unexpected.is_empty() && self.misshapen.is_empty()
    }
}

impl fmt::Display for LoadReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |fault: &Misshapen| {
            format!("{} is {:?}, expected {:?}", fault.name, fault.found, fault.expected)
        };
        let misshapen: Vec<_> = self.misshapen.iter().map(describe).collect();
        write!(f, "  matching: {}", self.loaded.len())?;
        for (kind, names) in [
            ("missing", &self.missing),
            ("unexpected", &self.unexpected),
            ("misshapen", &misshapen),
        ] {
            let mut listed: Vec<_> =
                names.iter().take(LISTED).map(|name| name.escape_debug().to_string()).collect();
            if names.len() > LISTED {
                listed.push(format!("and {} more", names.len() - LISTED));
            }
            if !listed.is_empty() {
                write!(f, "\n  {kind}: {}", listed.join("; "))?;
            }
        }
        Ok(())
    }
}
