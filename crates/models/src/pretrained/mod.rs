//! Where a model's files are: in a folder, in one GGUF file, or on the hub.

pub(crate) mod gguf;
#[cfg(feature = "hub")]
mod hub;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::{fmt, io};

use rushlight::io::TensorFile;
use rushlight::{Error, Result};

use crate::config::Config;
use crate::error::{about, bail, ensure};

/// What a folder may call its weights, best first.
const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
/// The most bytes of settings or vocabulary that are read.
const MAX_TEXT: u64 = 256 << 20;

/// The files of a pretrained model. Those on the hub are downloaded when they are first needed,
/// into the cache that Python's libraries share.
pub struct Pretrained {
    name: String,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    Gguf(TensorFile),
    #[cfg(feature = "hub")]
    Hub(Box<hub::Repository>),
}

/// How far the download of one file has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DownloadProgress<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// The bytes so far.
    pub done: u64,
    /// The bytes in all, or 0 if that is not known.
    pub total: u64,
}

impl Pretrained {
    /// Opens a folder or a GGUF file. With the feature `hub`, a name that is neither is looked up
    /// there: `owner/model` or `owner/model/file.gguf`, either of which may end in `@revision`.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::open_with_progress(name, |_| {})
    }

    /// As [`open`](Self::open), and tells `progress` about each download, now or later.
    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    pub fn open_with_progress(
        name: impl AsRef<Path>,
        progress: impl Fn(DownloadProgress<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let path = name.as_ref();
        let name = name.as_ref().display().to_string();
        let place = match path.metadata() {
            Ok(found) if found.is_dir() => Place::Folder(path.into()),
            Ok(_) => Place::Gguf(open_gguf(path)?),
            #[cfg(feature = "hub")]
            Err(_) if hub::Name::parse(&name).is_some() => hub::open(&name, progress)?,
            Err(why) => bail!(Io, "{name}: {why}"),
        };
        Ok(Self { name, place })
    }

    /// The names of a classifier's classes, if its configuration has them.
    pub fn labels(&self) -> Result<Option<Vec<String>>> {
        let config = self.config()?;
        match config.optional::<BTreeMap<usize, String>>("id2label").map_err(about(self))? {
            Some(labels) => Ok(Some(labels.into_values().collect())),
            None => config.optional("label_names").map_err(about(self)),
        }
    }

    pub(crate) fn gguf(&self) -> Option<&TensorFile> {
        if let Place::Gguf(file) = &self.place { Some(file) } else { None }
    }

    pub(crate) fn config(&self) -> Result<Config> {
        match &self.place {
            Place::Gguf(file) => gguf::config(file).map_err(about(self)),
            _ => self.settings("config.json")?.ok_or_else(|| self.lacks("config.json")),
        }
    }

    pub(crate) fn settings(&self, name: &str) -> Result<Option<Config>> {
        let parsed = self.text(name)?.map(|json| Config::parse(&json));
        parsed.transpose().map_err(about(format_args!("{self}: {name}")))
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        let Some(path) = self.file(name)? else { return Ok(None) };
        let read = || {
            let file = File::open(&path)?;
            ensure!(file.metadata()?.len() <= MAX_TEXT, Format, "it is over {MAX_TEXT} bytes");
            let text = io::read_to_string(file.take(MAX_TEXT))?;
            Ok(Some(text.trim_start_matches('\u{feff}').into()))
        };
        read().map_err(about(path.display()))
    }

    pub(crate) fn weights(&self) -> Result<TensorFile> {
        if let Some(file) = self.gguf() {
            return Ok(file.clone());
        }
        for name in WEIGHTS {
            let Some(path) = self.file(name)? else { continue };
            if name.ends_with(".json") {
                let index = self.settings(name)?.unwrap_or_default();
                let map: BTreeMap<String, String> = index.get("weight_map").map_err(about(self))?;
                for shard in BTreeSet::from_iter(map.into_values()) {
                    self.required(&shard)?;
                }
            }
            return TensorFile::open(path);
        }
        Err(self.lacks(WEIGHTS[0]))
    }

    pub(crate) fn required(&self, name: &str) -> Result<PathBuf> {
        self.file(name)?.ok_or_else(|| self.lacks(name))
    }

    pub(crate) fn lacks(&self, name: &str) -> Error {
        #[cfg(feature = "hub")]
        if let Place::Hub(repository) = &self.place
            && let Some(doubt) = repository.doubt()
        {
            let why = format!("{self} has no {name} in the cache, and {doubt}");
            return Error::new(rushlight::ErrorKind::Io, why);
        }
        Error::new(rushlight::ErrorKind::Io, format_args!("{self} has no {name}"))
    }

    fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        // Some names come out of the model's own files.
        let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(inside, Format, "{self}: {name:?} lies outside the model's folder");
        match &self.place {
            Place::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Place::Gguf(_) => Ok(None),
            #[cfg(feature = "hub")]
            Place::Hub(repository) => repository.file(name).map_err(about(self)),
        }
    }
}

fn open_gguf(path: &Path) -> Result<TensorFile> {
    let file = TensorFile::open(path)?;
    let name = path.display();
    let format = file.format();
    ensure!(
        format == "gguf",
        Argument,
        "{name} is a {format} file, which does not describe a model; name the model's folder"
    );
    Ok(file)
}

/// The name that it was opened by.
impl fmt::Display for Pretrained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for Pretrained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pretrained").field(&self.name).finish()
    }
}
