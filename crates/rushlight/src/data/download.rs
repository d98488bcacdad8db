//! Data sets that are fetched once, checked, and kept in a cache.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;
use std::fs;
use std::path::PathBuf;

use md5::{Digest, Md5};

use super::{Lazy, idx_folder};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::{Error, ErrorKind, Result, io};

/// The most bytes of one file.
const LIMIT: u64 = 1 << 30;

/// MNIST's training and test sets (LeCun, Cortes and Burges), as [`idx_folder`] gives them.
#[track_caller]
pub fn mnist() -> Result<[Lazy; 2]> {
    idx_folder(Download::mnist().fetch()?)
}

/// Fashion-MNIST's training and test sets (Zalando), as [`idx_folder`] gives them.
#[track_caller]
pub fn fashion_mnist() -> Result<[Lazy; 2]> {
    idx_folder(Download::fashion_mnist().fetch()?)
}

/// Files of up to 1 GiB under one address, with the MD5 checksums that data sets publish.
#[derive(Clone, Debug)]
#[must_use]
pub struct Download {
    name: String,
    address: String,
    files: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

impl Download {
    /// A data set that is kept in the cache's folder `name`. It has no files yet.
    pub fn new(name: &str, address: &str) -> Self {
        Self { name: name.into(), address: address.into(), files: Vec::new(), cache: None }
    }

    /// MNIST, from PyTorch's mirror.
    pub fn mnist() -> Self {
        Self::new("mnist", "https://ossci-datasets.s3.amazonaws.com/mnist")
            .file("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873")
            .file("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432")
            .file("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3")
            .file("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c")
    }

    /// Fashion-MNIST, from its repository.
    pub fn fashion_mnist() -> Self {
        let address =
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion";
        Self::new("fashion-mnist", address)
            .file("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d")
            .file("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe")
            .file("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79")
            .file("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310")
    }

    /// Adds a file, with its checksum in hexadecimal.
    pub fn file(mut self, name: &str, md5: &str) -> Self {
        self.files.push((name.into(), md5.to_ascii_lowercase()));
        self
    }

    /// Fetches from another address.
    pub fn mirror(self, address: &str) -> Self {
        Self { address: address.into(), ..self }
    }

    /// Uses this cache, rather than `$RUSHLIGHT_CACHE` or else `rushlight` among the user's caches.
    pub fn cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Fetches each file that the cache lacks or has damaged, and returns their folder.
    #[track_caller]
    pub fn fetch(&self) -> Result<PathBuf> {
        op("fetch", || {
            let Some(cache) = self.cache.clone().or_else(rushlight_system::cache_folder) else {
                bail!(Io, "there is no home folder for the cache; set RUSHLIGHT_CACHE")
            };
            let folder = cache.join(&self.name);
            fs::create_dir_all(&folder).map_err(|error| failed(folder.display(), error))?;
            for (name, expected) in &self.files {
                let path = folder.join(name);
                if fs::read(&path).is_ok_and(|bytes| checksum(&bytes) == *expected) {
                    continue;
                }
                let address = format!("{}/{name}", self.address.trim_end_matches('/'));
                let bytes = get(&address).map_err(|error| failed(&address, error))?;
                let found = checksum(&bytes);
                ensure!(
                    found == *expected,
                    Format,
                    "{address} has the checksum {found}, not {expected}"
                );
                io::write_atomically(path, |out| Ok(out.write_all(&bytes)?))?;
            }
            Ok(folder)
        })
    }
}

fn get(address: &str) -> Result<Vec<u8>, ureq::Error> {
    let [minute, hour] = [60, 3600].map(|seconds| Some(Duration::from_secs(seconds)));
    let limits = ureq::get(address).config().timeout_connect(minute).timeout_global(hour);
    let request = limits.tls_config(rushlight_https::tls()?).build();
    request.call()?.into_body().into_with_config().limit(LIMIT).read_to_vec()
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

fn failed(place: impl core::fmt::Display, cause: impl core::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format_args!("{place}: {cause}"))
}
