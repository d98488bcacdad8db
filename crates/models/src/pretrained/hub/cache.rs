//! One repository's part of the cache, laid out as Python's client has it.
//!
//! | Path under `models--OWNER--MODEL` | Holds |
//! |---|---|
//! | `blobs/ETAG` | A file's bytes, which commits share |
//! | `snapshots/COMMIT/NAME` | A link to a blob |
//! | `refs/REVISION` | The commit that a branch or a tag last stood for |
//! | `.no_exist/COMMIT/NAME` | Nothing: the commit has no such file |

use std::fs::{self, File};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use rushlight::Result;
use rushlight::io::write_atomically;

use super::settings::Settings;
use crate::error::bail;

const WEIGHT_EXTENSIONS: [&str; 3] = ["safetensors", "bin", "gguf"];

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
    symlinks: bool,
}

/// Whether a word from the hub, such as a commit or an ETag, can name a file in one folder.
pub(super) fn is_file_name(word: &str) -> bool {
    !["", ".", ".."].contains(&word) && !word.contains(['/', '\\', ':'])
}

impl Cache {
    pub fn new(settings: &Settings, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self {
            folder: settings.cache.join(&name),
            locks: settings.cache.join(".locks").join(&name),
            symlinks: settings.symlinks,
        }
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let stored = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(stored.trim().to_owned()).filter(|commit| is_file_name(commit))
    }

    /// Notes what `revision` stands for. An old commit keeps the name until the new one has its
    /// weights too, so that an update that fails still leaves a model to fall back on.
    pub fn point(&self, revision: &str, commit: &str) {
        let stays =
            |old: String| old == commit || self.has_weights(&old) && !self.has_weights(commit);
        if revision == commit || self.commit_of(revision).is_some_and(stays) {
            return;
        }
        let path = self.folder.join("refs").join(revision);
        // A cache that can only be read still serves what it has.
        if create_parent(&path).is_ok() {
            _ = write_atomically(&path, |out| Ok(out.write_all(commit.as_bytes())?));
        }
    }

    pub fn file(&self, commit: &str, name: &str) -> Option<PathBuf> {
        Some(self.snapshot(commit).join(name)).filter(|path| path.is_file())
    }

    pub fn has_weights(&self, commit: &str) -> bool {
        let Ok(entries) = fs::read_dir(self.snapshot(commit)) else { return false };
        entries.flatten().map(|entry| entry.path()).any(|path| {
            let extension = path.extension().and_then(|extension| extension.to_str());
            WEIGHT_EXTENSIONS.contains(&extension.unwrap_or_default()) && path.is_file()
        })
    }

    pub fn is_absent(&self, commit: &str, name: &str) -> bool {
        self.absence(commit, name).is_file()
    }

    pub fn note_absent(&self, commit: &str, name: &str) {
        let path = self.absence(commit, name);
        // The note only saves a request.
        _ = create_parent(&path).and_then(|()| File::create(&path));
    }

    /// Adds a file to a snapshot. Unless its blob is there, `complete` is given what earlier
    /// downloads left of it. Other processes that want the blob wait for as long as that takes.
    pub fn add(
        &self,
        commit: &str,
        name: &str,
        etag: &str,
        complete: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<PathBuf> {
        let blob = self.folder.join("blobs").join(etag);
        let lock = self.checked(open(&self.locks.join(format!("{etag}.lock"))))?;
        let is_locked = lock.lock().is_ok();
        if let Some(path) = self.file(commit, name) {
            return Ok(path);
        }
        if !blob.is_file() {
            // Some network file systems have no locks. There, each download has a file of its own.
            let ending = if is_locked { "incomplete".into() } else { private_ending() };
            let partial = blob.with_added_extension(ending);
            let mut file = self.checked(open(&partial))?;
            let result = complete(&mut file).and_then(|()| self.checked(file.sync_all()));
            drop(file);
            if result.is_err() && !is_locked {
                _ = fs::remove_file(&partial);
            }
            result?;
            self.checked(fs::rename(&partial, &blob))?;
        }
        let path = self.snapshot(commit).join(name);
        let root = "../".repeat(Path::new(name).components().count() + 1);
        let relative: PathBuf = Path::new(&root).join("blobs").join(etag).components().collect();
        self.checked(self.link(&blob, &relative, &path))?;
        Ok(path)
    }

    fn link(&self, blob: &Path, relative: &Path, path: &Path) -> io::Result<()> {
        create_parent(path)?;
        let staged = path.with_added_extension(private_ending());
        // Windows lets few users make symbolic links, and FAT has links of neither kind.
        let is_linked = self.symlinks && symlink(relative, &staged).is_ok();
        if !is_linked && fs::hard_link(blob, &staged).is_err() {
            fs::copy(blob, &staged)?;
        }
        fs::rename(&staged, path)
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn absence(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    fn checked<T>(&self, result: io::Result<T>) -> Result<T> {
        result.or_else(|why| bail!(Io, "cannot write to {}: {why}", self.folder.display()))
    }
}

/// Names a file that no other thread or process is writing.
fn private_ending() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{}-{}.incomplete", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

fn open(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
