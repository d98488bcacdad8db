//! Any file of tensors. Its first bytes tell its format; its name does not matter.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use crate::error::{quoted, refuse};
use crate::region::Region;
use crate::{Entry, Result, Value, idx, safetensors, shards};

/// How many bytes are enough to tell what a file is, even after some white space.
pub(crate) const SNIFFED: usize = 4096;

/// The kinds of tensor file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Hugging Face's safetensors.
    Safetensors,
    /// MNIST's IDX, plain or gzipped.
    Idx,
    /// llama.cpp's GGUF.
    Gguf,
    /// What `torch.save` writes.
    Torch,
    /// One NumPy array.
    Npy,
    /// A zip of NumPy arrays.
    Npz,
}

impl Format {
    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Safetensors => "safetensors",
            Self::Idx => "idx",
            Self::Gguf => "gguf",
            Self::Torch => "torch",
            Self::Npy => "npy",
            Self::Npz => "npz",
        }
    }
}

/// The tensors and metadata of a file. Opening one reads only its header.
#[derive(Clone, Debug)]
pub struct Archive {
    format: Format,
    entries: Vec<Entry>,
    positions: HashMap<String, usize>,
    pub(crate) metadata: BTreeMap<String, Value>,
}

impl Archive {
    /// Opens a file, an index of shards, or a model's folder.
    ///
    /// A tensor with no name, as in IDX and `.npy`, takes the file's name without its extension.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        shards::open(path).map_err(|error| error.in_file(path))
    }

    /// Opens a file's contents. A tensor with no name is called `tensor`.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        parse(&Region::held(bytes), "tensor")
    }

    /// The format, or that of the shards.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Every tensor. Names are unique.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The tensor called `name`.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.positions.get(name).map(|&position| &self.entries[position])
    }

    /// All that the file holds besides tensors.
    pub fn metadata(&self) -> &BTreeMap<String, Value> {
        &self.metadata
    }

    pub(crate) fn new(format: Format) -> Self {
        Self { format, entries: Vec::new(), positions: HashMap::new(), metadata: BTreeMap::new() }
    }

    /// Adds the entry that `describe` makes from the name, and names it in any error.
    pub(crate) fn add(
        &mut self,
        name: &str,
        describe: impl FnOnce(String) -> Result<Entry>,
    ) -> Result<()> {
        let entry = describe(name.into())
            .map_err(|error| error.within(format_args!("tensor {}", quoted(name))))?;
        if self.positions.insert(name.into(), self.entries.len()).is_some() {
            refuse!("two tensors are named {}", quoted(name));
        }
        self.entries.push(entry);
        Ok(())
    }

    /// One file by itself, whose contents are `bytes`.
    pub(crate) fn of_file(path: &Path, bytes: &Region) -> Result<Self> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut archive = parse(bytes, &stem).map_err(|error| error.in_file(path))?;
        let file: Arc<Path> = path.into();
        for entry in &mut archive.entries {
            entry.file = Some(file.clone());
        }
        Ok(archive)
    }
}

fn parse(bytes: &Region, unnamed: &str) -> Result<Archive> {
    let head = bytes.head(SNIFFED)?;
    match *head {
        [] => refuse!("the file is empty"),
        // Its first bytes are a length, which could look like any of the marks below.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => safetensors::parse(bytes),
        [0, 0, 8..=14, ..] => idx::parse(bytes, unnamed),
        [0x1f, 0x8b, 8, ..] => idx::parse_gzipped(bytes, unnamed),
        #[cfg(feature = "gguf")]
        [b'G', b'G', b'U', b'F', ..] => crate::gguf::parse(bytes),
        #[cfg(feature = "numpy")]
        [0x93, b'N', b'U', b'M', ..] => crate::npy::parse(bytes, unnamed),
        #[cfg(feature = "torch")]
        [0x80, 2..=5, 1..=255, ..] => crate::torch::parse_legacy(bytes, unnamed),
        #[cfg(any(feature = "numpy", feature = "torch"))]
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => crate::zipped::parse(bytes, unnamed),
        [_, _, _, _, _, _, _, _, b'{', ..] if !head[..8].is_ascii() || head[..8].contains(&0) => {
            safetensors::parse(bytes)
        }
        _ => refuse!("{}", diagnose(&head)),
    }
}

/// Why a file that no reader took is of no use.
fn diagnose(bytes: &[u8]) -> &'static str {
    match bytes.trim_ascii_start() {
        _ if bytes.len() < 10 => "truncated: the file is too short to hold a header",
        [b'G', b'G', b'U', b'F', ..] => "reading GGUF needs the `gguf` feature",
        [0x93, b'N', b'U', b'M', ..] => "reading .npy needs the `numpy` feature",
        [0x80, 2..=5, 1..=255, ..] => "reading PyTorch's files needs the `torch` feature",
        [b'P', b'K', 3, 4, ..] => "reading .pt needs the `torch` feature, and .npz `numpy`",
        [b'<', b'!' | b'h' | b'H' | b'?', ..] => {
            "this is a web page, not tensors; download it again"
        }
        text if text.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, not the file itself; run `git lfs pull`"
        }
        _ => "not a safetensors, GGUF, PyTorch, .npy, .npz or IDX file, or its header is damaged",
    }
}
