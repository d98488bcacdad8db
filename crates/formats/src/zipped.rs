//! Zip files, which hold both NumPy's `.npz` and PyTorch's `.pt`.

use std::io::Read;

use zip::ZipArchive;
use zip::result::ZipError;

use crate::error::{quoted, refuse};
use crate::region::{Reader, Region};
use crate::{Archive, Error, Result};

/// A file within a zip.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub name: String,
    /// The unpacked size that the zip claims.
    pub len: u64,
    /// Its place in the zip, if it is not compressed.
    #[cfg(feature = "torch")]
    pub in_place: Option<Region>,
    zip: ZipArchive<Reader>,
    index: usize,
}

fn damaged(error: impl Into<ZipError>) -> Error {
    match error.into() {
        ZipError::Io(error) => Error::unpacking("zip file", error),
        other => Error::new(format!("truncated or damaged zip file: {other}")),
    }
}

#[cfg_attr(not(feature = "torch"), expect(unused_variables))]
pub(crate) fn parse(bytes: &Region, unnamed: &str) -> Result<Archive> {
    let mut zip = ZipArchive::new(bytes.reader()).map_err(damaged)?;
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let handle = zip.clone();
        let file = zip.by_index_raw(index).map_err(damaged)?;
        members.push(Member {
            name: String::from_utf8_lossy(file.name_raw()).into(),
            len: file.size(),
            #[cfg(feature = "torch")]
            in_place: match (file.compression(), file.data_start(), file.encrypted()) {
                (zip::CompressionMethod::Stored, Some(start), false) => {
                    Some(bytes.part(start, file.size())?)
                }
                _ => None,
            },
            zip: handle,
            index,
        });
    }
    let pickles = members.iter().filter_map(|member| member.name.strip_suffix("data.pkl"));
    match pickles.min_by_key(|folder| folder.len()) {
        #[cfg(feature = "torch")]
        Some(folder) => crate::torch::parse_zip(&members, folder, unnamed),
        #[cfg(not(feature = "torch"))]
        Some(_) => refuse!(Unsupported, "reading PyTorch's files needs the `torch` feature"),
        #[cfg(feature = "numpy")]
        None => crate::npy::parse_zip(&members),
        #[cfg(not(feature = "numpy"))]
        None => refuse!(
            Unsupported,
            "this zip is not PyTorch's, and reading .npz needs the `numpy` feature"
        ),
    }
}

impl Member {
    /// Up to `len` bytes from the start. The buffer grows only as real data arrives.
    pub fn head(&self, len: u64) -> Result<Vec<u8>> {
        let mut zip = self.zip.clone();
        let mut bytes = Vec::new();
        let read = (zip.by_index(self.index).map_err(damaged))
            .and_then(|file| file.take(len).read_to_end(&mut bytes).map_err(damaged));
        read.map_err(|error| error.within(quoted(&self.name)))?;
        Ok(bytes)
    }

    /// The whole of it, held to its checksum and its size.
    pub fn read(&self) -> Result<Region> {
        let bytes = self.head(self.len.saturating_add(1))?;
        if bytes.len() as u64 != self.len {
            refuse!("{} does not unpack to the {} bytes claimed", quoted(&self.name), self.len);
        }
        Ok(Region::held(bytes))
    }
}
