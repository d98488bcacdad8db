//! Weights in files beside the model. A model may come from anyone, so it names only files in its
//! own folder.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use rushlight::Result;

use crate::error::{bail, ensure, within};
use crate::proto::Entry;

/// The `needed` bytes that `entries` point at, from the model at the path `model`.
pub(crate) fn read(entries: &[Entry], model: Option<&Path>, needed: usize) -> Result<Vec<u8>> {
    let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
    let Some(location) = entry("location") else {
        bail!(Format, "its external data has no location")
    };
    let Some(model) = model else {
        bail!(Unsupported, "its data is in the file {location:?}, so open the model by its path");
    };
    let number = |key, absent: u64| match entry(key).map(str::parse) {
        None => Ok(absent),
        Some(Ok(number)) => Ok(number),
        Some(Err(_)) => bail!(Format, "its {key} is not a number of bytes"),
    };
    let read = || {
        let offset = number("offset", 0)?;
        let length = number("length", needed as u64)?;
        ensure!(length == needed as u64, Format, "{needed} bytes are needed, not {length}");
        let mut file = File::open(locate(location, model)?)?;
        let size = file.metadata()?.len();
        let fits = offset.checked_add(length).is_some_and(|end| end <= size);
        ensure!(
            fits,
            Format,
            "it is truncated: {length} bytes from {offset} are not among its {size}"
        );
        let mut bytes = crate::memory::filled(needed, 0)?;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error| within(format_args!("the external data {location:?}"), error))
}

fn locate(location: &str, model: &Path) -> Result<PathBuf> {
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(Path::new(location).components().all(descends), Format, "it leaves the model's folder");
    let model = std::path::absolute(model)?;
    let folder = |file: &Path| file.parent().unwrap_or(file).to_path_buf();
    let path = fs::canonicalize(folder(&model).join(location))?;
    // In a hub's cache the model and its data are both links, into one other folder.
    let homes = [fs::canonicalize(folder(&model))?, folder(&fs::canonicalize(&model)?)];
    let inside = homes.iter().any(|home| path.starts_with(home));
    ensure!(inside, Format, "it is a link that leaves the model's folder");
    ensure!(path.is_file(), Format, "it is not a plain file");
    Ok(path)
}
