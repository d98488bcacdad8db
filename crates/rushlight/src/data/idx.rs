//! Folders of images and labels in the form of MNIST.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use std::path::{Path, PathBuf};

use super::{Dataset, Lazy, TensorDataset};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{DType, Error, ErrorKind, Result, io};

/// How far below the given folder the files may lie: torchvision's are in `EMNIST/raw`.
const DEPTH: usize = 2;
/// The columns of QMNIST's labels, of which the class is the first.
const QMNIST_COLUMNS: usize = 8;

/// The training and test sets in a folder of IDX files, plain or gzipped, such as MNIST's.
///
/// Each file's name holds `idx`; `train`, `t10k` or `test`; and `images` or `labels`. If the folder
/// has none, they may be one or two folders down, as in torchvision's `MNIST/raw`. An example is a
/// `[1, height, width]` f32 image and an i64 label. Bytes are scaled to lie from 0 to 1.
#[track_caller]
pub fn idx_folder(folder: impl AsRef<Path>) -> Result<[Lazy; 2]> {
    let folder = folder.as_ref();
    op("idx_folder", || {
        let files = files(folder)?;
        let splits = splits(&files);
        ensure!(
            splits.len() <= 1,
            Argument,
            "{} has the splits {}; choose one with `idx_split`",
            folder.display(),
            splits.join(", ")
        );
        load(&files, folder)
    })
}

/// The names of the sets that a folder has for [`idx_split`], in alphabetical order: for EMNIST,
/// `balanced`, `digits`, `letters` and so on. A folder with no IDX files has none.
#[track_caller]
pub fn idx_splits(folder: impl AsRef<Path>) -> Result<Vec<String>> {
    op("idx_splits", || Ok(splits(&files(folder.as_ref())?)))
}

/// As [`idx_folder`], for one of the folder's [`idx_splits`].
#[track_caller]
pub fn idx_split(folder: impl AsRef<Path>, split: &str) -> Result<[Lazy; 2]> {
    let folder = folder.as_ref();
    op("idx_split", || {
        let mut files = files(folder)?;
        let splits = splits(&files);
        let wanted = split.to_lowercase();
        files.retain(|file| file.split == wanted || file.words.join("-") == wanted);
        ensure!(
            !files.is_empty() || splits.is_empty(),
            Argument,
            "{} has no split {split:?}, only {}",
            folder.display(),
            splits.join(", ")
        );
        load(&files, folder)
    })
}

/// An IDX file, as its name describes it.
struct IdxFile {
    path: PathBuf,
    /// The name, without what tells a packed file from the same one unpacked.
    stem: String,
    is_test: bool,
    is_labels: bool,
    /// The words of its path that name the set: `emnist` and `digits`.
    words: Vec<String>,
    /// Those words, without the first ones if every set has them.
    split: String,
}

impl IdxFile {
    fn new(path: PathBuf, root: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let stem = name.trim_end_matches(".gz").replace('.', "-");
        let last = |words: &[&str]| words.iter().filter_map(|word| stem.rfind(word)).max();
        let part = last(&["train", "t10k", "test"])?;
        let kind = last(&["images", "labels"])?;
        if !stem.contains("idx") || !path.is_file() {
            return None;
        }
        let folders = path.parent()?.strip_prefix(root).ok()?.to_string_lossy().to_lowercase();
        // Some archives unpack each file into a folder of its own name.
        let folders = folders.split(['/', '\\']).filter(|name| !name.contains("idx"));
        let words = folders.chain([&stem[..part.min(kind)]]);
        let words = words.flat_map(|text| text.split(|c: char| !c.is_alphanumeric()));
        let mut words: Vec<String> =
            words.filter(|word| !["", "raw", "gzip"].contains(word)).map(String::from).collect();
        words.dedup();
        Some(Self {
            is_test: !stem[part..].starts_with("train"),
            is_labels: stem[kind..].starts_with("labels"),
            split: String::new(),
            path,
            stem,
            words,
        })
    }
}

/// The IDX files in `root`; or, if they are no whole set, those further down too.
fn files(root: &Path) -> Result<Vec<IdxFile>> {
    let mut files = Vec::new();
    let mut paths = listed(root)?;
    for depth in 0..=DEPTH {
        files.extend(paths.iter().filter_map(|path| IdxFile::new(path.clone(), root)));
        let kinds = BTreeSet::from_iter(files.iter().map(|file| (file.is_test, file.is_labels)));
        if kinds.len() == 4 || depth == DEPTH {
            break;
        }
        // A folder that cannot be read, such as `lost+found`, is no reason to refuse the others.
        paths = paths.iter().flat_map(|path| listed(path).unwrap_or_default()).collect();
    }
    name_splits(&mut files);
    Ok(files)
}

/// A folder's entries in order, without hidden ones.
fn listed(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listed
        .map_err(|error| Error::new(ErrorKind::Io, format!("{}: {error}", folder.display())))?;
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    Ok(paths)
}

fn name_splits(files: &mut [IdxFile]) {
    let Some(first) = files.first() else { return };
    // Each keeps its last word.
    let is_shared = |&at: &usize| {
        files.iter().all(|file| at + 1 < file.words.len() && file.words[at] == first.words[at])
    };
    let shared = (0..first.words.len()).take_while(is_shared).count();
    for file in files {
        let name = file.words[shared..].join("-");
        file.split = if name.is_empty() { "default".into() } else { name };
    }
}

fn splits(files: &[IdxFile]) -> Vec<String> {
    let names = BTreeSet::from_iter(files.iter().map(|file| &file.split));
    // Four files that make one set are one set, however each is named.
    let kinds = BTreeSet::from_iter(files.iter().map(|file| (file.is_test, file.is_labels)));
    let stems = BTreeSet::from_iter(files.iter().map(|file| (file.path.parent(), &file.stem)));
    let count = if kinds.len() == stems.len() { 1 } else { names.len() };
    names.into_iter().take(count).cloned().collect()
}

fn load(files: &[IdxFile], folder: &Path) -> Result<[Lazy; 2]> {
    let part = |is_test| {
        labelled(find(files, folder, is_test, false)?, find(files, folder, is_test, true)?)
    };
    Ok([part(false)?, part(true)?])
}

fn find<'a>(
    files: &'a [IdxFile],
    folder: &Path,
    is_test: bool,
    is_labels: bool,
) -> Result<&'a Path> {
    let mut found =
        files.iter().filter(|file| (file.is_test, file.is_labels) == (is_test, is_labels));
    let Some(first) = found.next() else {
        let part = if is_test { "t10k" } else { "train" };
        let kind = if is_labels { "labels-idx1" } else { "images-idx3" };
        bail!(Io, "{} has no file like {part}-{kind}-ubyte, plain or .gz", folder.display())
    };
    // The same file, packed and unpacked, is no choice. Nor are QMNIST's two forms of its labels.
    let plain = |file: &IdxFile| file.stem.replace("idx2-int", "idx1-ubyte");
    match found.find(|other| plain(other) != plain(first)) {
        Some(other) => {
            bail!(Io, "cannot choose between {} and {}", first.path.display(), other.path.display())
        }
        None => Ok(&first.path),
    }
}

fn labelled(images: &Path, labels: &Path) -> Result<Lazy> {
    let x = io::load_tensor(images)?;
    let y = io::load_tensor(labels)?;
    let images = images.display();
    let labels = labels.display();
    let &[count, _, _] = x.shape() else {
        bail!(Format, "{images}: expected [count, height, width], not {:?}", x.shape())
    };
    let y = match *y.shape() {
        [rows] if rows == count => y,
        [rows, 1] if rows == count => y.select(1, 0)?,
        [rows, QMNIST_COLUMNS] if rows == count && y.dtype() == DType::I32 => y.select(1, 0)?,
        ref found => bail!(Format, "{labels}: expected {count} labels, not {found:?}"),
    };
    ensure!(!y.dtype().is_floating_point(), Format, "{labels}: labels must be whole numbers");
    let white = if x.dtype() == DType::U8 { 255.0 } else { 1.0 };
    // Bytes stay bytes until they are used, in a quarter of the memory.
    let stored = TensorDataset::new((x.unsqueeze(1)?, y.cast(DType::I64)?))?;
    Ok(stored.map_batch(move |(x, y)| Ok((x.cast(DType::F32)?.try_div(white)?, y))))
}
