//! All the state of a training run, in one safetensors file with a version and a checksum.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use std::path::Path;

use rushlight_kernel::Exchange;

use crate::context::op;
use crate::error::{bail, ensure};
use crate::exchange::{World, exchange, shard};
use crate::files::checkpoint::{self, verified};
use crate::nn::state_dict::within;
use crate::nn::{Module, StateDict, Visitor, distinct};
use crate::{Device, Error, Generator, Result, Tensor, Variable};

const NOTE_PREFIX: &str = "note.";
const RANDOM: &str = "random";

/// The parts of a training run, to be saved and restored together. The current random generator
/// is always among them, under the name `random`.
///
/// ```
/// # use rushlight::{io::Checkpoint, prelude::*};
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("checkpoint.safetensors");
/// let model = nn::Linear::new(4, 3)?;
/// let optimizer = optim::AdamW::new(model.parameters(), 0.01)?;
/// let loader = DataLoader::new(data::iris()?, 50).shuffle(0);
/// let checkpoint =
///     Checkpoint::new().with("model", &model).with("optimizer", &optimizer).with("loader", &loader);
///
/// checkpoint.resume(&path)?;
/// for _epoch in loader.position()?.0..3 {
///     for batch in &loader {
///         let (x, y) = batch?;
///         optimizer.step(nn::cross_entropy(&model.forward(&x)?, &y)?.backward()?)?;
///     }
///     checkpoint.save(&path)?;
/// }
/// # Ok::<(), rushlight::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Checkpoint<'a> {
    parts: Vec<(String, &'a dyn Module)>,
    notes: BTreeMap<String, String>,
    world: Option<&'a World>,
}

impl fmt::Debug for Checkpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.parts.iter().map(|(name, _)| name).collect();
        f.debug_struct("Checkpoint").field("parts", &parts).finish_non_exhaustive()
    }
}

impl<'a> Checkpoint<'a> {
    /// No parts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a model, an optimiser, a scheduler, a loader or any other module.
    pub fn with(mut self, name: &str, part: &'a dyn Module) -> Self {
        self.parts.push((name.into(), part));
        self
    }

    /// Adds text of your own, which [`read_notes`](Self::read_notes) gives back.
    pub fn note(mut self, key: &str, text: impl Into<String>) -> Self {
        self.notes.insert(format!("{NOTE_PREFIX}{key}"), text.into());
        self
    }

    /// Makes saving a collective, in which the shards of all ranks are joined and rank 0 writes.
    /// The file is then as one process would have saved it, and loads on any number of ranks.
    pub fn across(mut self, world: &'a World) -> Self {
        self.world = Some(world);
        self
    }

    /// Replaces the file whole, or leaves it whole.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        op("Checkpoint::save", || {
            let mut tensors = BTreeMap::new();
            let writes = self.world.is_none_or(|w| w.rank() == 0);
            for (name, variable) in distinct(&self.everything()?) {
                let value = self.whole(&name, &variable)?;
                let repeated = writes && tensors.insert(name.clone(), value).is_some();
                ensure!(!repeated, Argument, "two parts both hold {name}; give them other names");
            }
            let written = if writes {
                checkpoint::save(path.as_ref(), tensors, self.notes.clone())
            } else {
                Ok(())
            };
            let outcome = if written.is_ok() { "a saved checkpoint" } else { "a failure to save" };
            // The other ranks must hear of a failure before this one returns it.
            let agreed = self.world.map_or(Ok(()), |world| world.agree(outcome));
            written.and(agreed)
        })
    }

    fn whole(&self, name: &str, variable: &Variable) -> Result<Tensor> {
        let Some(shape) = variable.whole_shape() else { return Ok(variable.get()) };
        let shared = self.world.is_some();
        ensure!(shared, Argument, "{name} is sharded, so every rank must save `across` its world");
        shard::whole(&exchange(Exchange::AllGather, &variable.get())?.moved(Device::cpu())?, shape)
    }

    /// Restores every part, on whichever device it now is. The file may have more, so a model can
    /// be loaded without its optimiser. A damaged file, or a part that does not fit, is an error,
    /// and then nothing changes.
    #[track_caller]
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        op("Checkpoint::load", || self.restore(path.as_ref(), false))
    }

    /// Loads the file and returns true; or returns false, only if nothing has that path. A part
    /// that only the file has is an error, since the next save would lose it.
    #[track_caller]
    pub fn resume(&self, path: impl AsRef<Path>) -> Result<bool> {
        if is_absent(path.as_ref()) {
            return Ok(false);
        }
        op("Checkpoint::resume", || self.restore(path.as_ref(), true)).map(|()| true)
    }

    fn restore(&self, path: &Path, takes_all: bool) -> Result<()> {
        let in_file = |error: Error| error.within(format_args!("{}", path.display()));
        let values = StateDict::from(&verified(path)?);
        let parts = || self.parts.iter().map(|(part, _)| part.as_str()).chain([RANDOM]);
        let is_ours =
            |name: &str| parts().any(|part| part.is_empty() || within(name, part).is_some());
        if let Some(other) = values.names().find(|name| takes_all && !is_ours(name)) {
            bail!(
                Format,
                "{} also holds {other:?}, which the next save would lose; add its part, or `load` \
                 only those that you need",
                path.display()
            );
        }
        // With nothing asked for in the file, the error should list what is there.
        let lacks = |part: &str| values.names().all(|name| within(name, part).is_none());
        let is_hopeless = self.parts.iter().all(|(part, _)| lacks(part));
        let values = values.rename(|name| (is_hopeless || is_ours(name)).then(|| name.into()))?;
        values.load_into(&self.everything()?.state(), true).map(drop).map_err(in_file)
    }

    /// The notes of a file that is whole; or `None`, only if nothing has that path.
    #[track_caller]
    pub fn read_notes(path: impl AsRef<Path>) -> Result<Option<BTreeMap<String, String>>> {
        if is_absent(path.as_ref()) {
            return Ok(None);
        }
        let file = op("Checkpoint::read_notes", || verified(path.as_ref()))?;
        let notes = file.metadata().filter_map(|(key, value)| {
            Some((key.strip_prefix(NOTE_PREFIX)?.into(), value.to_string()))
        });
        Ok(Some(notes.collect()))
    }

    fn everything(&self) -> Result<impl Module> {
        struct Everything<'a> {
            parts: &'a [(String, &'a dyn Module)],
            generator: Generator,
        }
        impl Module for Everything<'_> {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                for (name, part) in self.parts {
                    visitor.child(name, *part);
                }
                visitor.child(RANDOM, &self.generator);
            }
        }
        Ok(Everything { parts: &self.parts, generator: Generator::current()? })
    }
}

/// A broken link or a folder that cannot be read is a fault to report, not a new run.
fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
