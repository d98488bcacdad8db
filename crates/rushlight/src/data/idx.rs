//! Folders of images and labels in the form of MNIST.

use alloc::format;
use alloc::vec::Vec;
use std::path::{Path, PathBuf};

use super::{Dataset, Lazy, TensorDataset};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{DType, Error, ErrorKind, Result, io};

/// The training and test sets in a folder of IDX files, plain or gzipped, such as MNIST's.
///
/// Each file's name holds `train`, `t10k` or `test`, and `images` or `labels`. An example is a
/// `[1, height, width]` f32 image and an i64 label. Bytes are scaled to lie from 0 to 1.
#[track_caller]
pub fn idx_folder(folder: impl AsRef<Path>) -> Result<[Lazy; 2]> {
    let folder = folder.as_ref();
    op("idx_folder", || {
        let listed = folder.read_dir().and_then(|all| all.map(|it| Ok(it?.path())).collect());
        let mut files: Vec<PathBuf> = listed
            .map_err(|error| Error::new(ErrorKind::Io, format!("{}: {error}", folder.display())))?;
        files.sort();
        let part = |names| {
            labelled(find(&files, folder, names, "images")?, find(&files, folder, names, "labels")?)
        };
        Ok([part(&["train"])?, part(&["t10k", "test"])?])
    })
}

fn find<'a>(files: &'a [PathBuf], folder: &Path, parts: &[&str], kind: &str) -> Result<&'a Path> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let mut found = files.iter().filter(|path| {
        let name = name(path);
        let named = parts.iter().any(|part| name.contains(part)) && name.contains(kind);
        named && name.contains("idx") && !name.starts_with('.') && path.is_file()
    });
    let Some(first) = found.next() else {
        let (folder, rank) = (folder.display(), if kind == "images" { 3 } else { 1 });
        bail!(Io, "{folder} has no file like {}-{kind}-idx{rank}-ubyte, plain or .gz", parts[0])
    };
    // The same file, packed and unpacked, is no choice.
    let stem = |path: &Path| name(path).trim_end_matches(".gz").replace('.', "-");
    match found.find(|other| stem(other) != stem(first)) {
        Some(other) => {
            bail!(Io, "cannot choose between {} and {}", first.display(), other.display())
        }
        None => Ok(first),
    }
}

fn labelled(images: &Path, labels: &Path) -> Result<Lazy> {
    let (x, y) = (io::load_tensor(images)?, io::load_tensor(labels)?);
    let (images, labels, found) = (images.display(), labels.display(), y.shape());
    let &[count, _, _] = x.shape() else {
        bail!(Format, "{images}: expected [count, height, width], not {:?}", x.shape())
    };
    ensure!(found == [count], Format, "{labels}: expected {count} labels, not {found:?}");
    ensure!(!y.dtype().is_floating_point(), Format, "{labels}: labels must be whole numbers");
    let white = if x.dtype() == DType::U8 { 255.0 } else { 1.0 };
    // Bytes stay bytes until they are used, in a quarter of the memory.
    let stored = TensorDataset::new((x.unsqueeze(1)?, y.cast(DType::I64)?))?;
    Ok(stored.map_batch(move |(x, y)| Ok((x.cast(DType::F32)?.try_div(white)?, y))))
}
