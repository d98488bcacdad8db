//! Saving that cannot lose the old file: write a draft beside it, flush that to disk, and rename.
//!
//! A failed save removes its draft. A killed one cannot, so drafts have predictable names and are
//! locked while in use, and the next save in that folder clears away an unlocked one.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Replaces the file at `path` with what `fill` writes, or on any failure leaves it as it was.
pub fn write_atomically<E: From<Error>>(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let mut file = AtomicFile::create(path)?;
    fill(&mut file)?;
    Ok(file.commit()?)
}

/// A file that takes the place of its target on [`Self::commit`], and vanishes if dropped before.
/// Its errors name the target.
#[derive(Debug)]
pub struct AtomicFile {
    writer: BufWriter<File>,
    /// `None` once it is renamed, and for a target such as a pipe, which is written directly.
    draft: Option<PathBuf>,
    target: PathBuf,
}

impl AtomicFile {
    /// Starts a replacement for `path`, with its permissions. A link keeps pointing at it.
    pub fn create(path: &Path) -> Result<Self> {
        Self::start(path).map_err(|error| Error::from(error).in_file(path))
    }

    fn start(path: &Path) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let writer = BufWriter::new(File::options().write(true).open(path)?);
            return Ok(Self { writer, draft: None, target: path.into() });
        }
        let target = behind_links(path)?;
        let (draft, file) = new_draft(&target)?;
        let started = Self { writer: BufWriter::new(file), draft: Some(draft), target };
        match old.map(|old| old.permissions()) {
            Some(old) if old.readonly() => {
                return Err(io::Error::new(ErrorKind::PermissionDenied, "the file is read-only"));
            }
            // Some file systems have no permissions to set.
            Some(old) => drop(started.writer.get_ref().set_permissions(old)),
            None => {}
        }
        Ok(started)
    }

    /// Puts the new contents in place.
    pub fn commit(mut self) -> Result<()> {
        self.finish().map_err(|error| Error::from(error).in_file(&self.target))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        let Some(draft) = &self.draft else { return Ok(()) };
        self.writer.get_ref().sync_all()?;
        fs::rename(draft, &self.target)?;
        self.draft = None;
        // This makes the rename outlast a power cut, on systems that can sync a folder.
        let _ = File::open(self.target.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok(())
    }

    fn blame(&self, error: io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", self.target.display()))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.blame(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.blame(error))
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = fs::remove_file(draft);
        }
    }
}

/// Where `path` leads. Unlike for `canonicalize`, there need be no file there yet.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = path.to_path_buf();
    for _ in 0..=MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.set_file_name(next);
    }
    Err(io::Error::other("its links form a loop"))
}

/// Only the holder of a draft's lock may rename or remove it, so saves can run side by side.
fn new_draft(target: &Path) -> io::Result<(PathBuf, File)> {
    for slot in 0..u16::MAX {
        let path = target.with_file_name(format!(".rushlight-{slot}.draft"));
        if path.is_file()
            && let Ok(abandoned) = File::open(&path)
            && abandoned.try_lock().is_ok()
            && is_at(&abandoned, &path) == Some(true)
        {
            let _ = fs::remove_file(&path);
        }
        let file = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            other => other?,
        };
        // Until it is locked, another save may take it for abandoned.
        let taken = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if !taken && is_at(&file, &path) != Some(false) {
            return Ok((path, file));
        }
    }
    Err(io::Error::other("the folder is full of unfinished saves (.rushlight-*.draft)"))
}

/// Whether `path` still names `file`, where the system can tell.
#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> Option<bool> {
    use std::os::unix::fs::MetadataExt;
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    Some(Some(identity(file.metadata().ok()?)) == fs::symlink_metadata(path).ok().map(identity))
}

#[cfg(not(unix))]
fn is_at(_: &File, _: &Path) -> Option<bool> {
    None
}
