//! One run to a folder. The system holds the lock, so a run that is killed blocks no other.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use rushlight::Result;

use crate::files::in_file;
use crate::output::Output;
use crate::refuse;

const LOCK_FILE: &str = ".rushlight.lock";

/// The folder is this process's until this is dropped.
pub struct FolderLock {
    path: PathBuf,
    file: File,
}

impl FolderLock {
    /// Makes the folder if need be.
    pub fn take(folder: &Path, output: Output) -> Result<Self> {
        let path = folder.join(LOCK_FILE);
        let name = folder.display();
        if let Err(error) = fs::create_dir_all(folder) {
            refuse!("cannot make the folder {name}: {error}");
        }
        loop {
            let file = File::options().append(true).create(true).open(&path);
            let file = file.map_err(in_file(folder))?;
            match file.try_lock() {
                Ok(()) if was_removed(&file) => continue,
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    refuse!(
                        "another `rushlight train` is using {name}; wait, or give another --out"
                    )
                }
                // Some clusters' file systems have no locks.
                Err(TryLockError::Error(error)) => {
                    output.warn(format_args!("cannot lock {name} against other runs: {error}"));
                }
            }
            return Ok(Self { path, file });
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        if cfg!(unix) && !was_removed(&self.file) {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// A run may end, and remove the file, between our opening and locking it.
#[cfg(unix)]
fn was_removed(file: &File) -> bool {
    file.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::nlink(&found) == 0)
}

/// Other systems cannot tell, so there the file stays.
#[cfg(not(unix))]
fn was_removed(_: &File) -> bool {
    false
}
