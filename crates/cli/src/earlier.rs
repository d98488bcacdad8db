//! Files that are in the way of new ones. They go to a new subfolder, `earlier-N`, and that is said.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use clap::Args;
use rushlight::Result;

use crate::files::in_file;
use crate::output::Output;

#[derive(Args, Clone, Copy)]
pub struct Overwrite {
    /// Replace earlier files of the same names, rather than move them to a subfolder
    #[arg(long)]
    overwrite: bool,
}

impl Overwrite {
    /// Frees these `names` in `folder`, in order.
    pub fn free_names(self, folder: &Path, names: &[&str], output: Output) -> Result<()> {
        let mut taken = names.to_vec();
        taken.retain(|name| folder.join(name).symlink_metadata().is_ok());
        if taken.is_empty() {
            return Ok(());
        }
        if self.overwrite {
            let mut paths = taken.iter().map(|name| folder.join(name));
            return paths.try_for_each(|path| fs::remove_file(&path).map_err(in_file(&path)));
        }
        let subfolder = new_subfolder(folder).map_err(in_file(folder))?;
        for name in &taken {
            let path = folder.join(name);
            fs::rename(&path, subfolder.join(name)).map_err(in_file(&path))?;
        }
        output.note(format_args!(
            "moved the earlier {} to {}",
            taken.join(", "),
            subfolder.display()
        ));
        Ok(())
    }

    /// Calls `write`, which replaces the file at `path` atomically. The old file stays in its place
    /// until then, since `write` may fail, or may have to read it.
    pub fn replace(
        self,
        path: &Path,
        output: Output,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let holds_data = fs::metadata(path).is_ok_and(|old| old.is_file() && old.len() > 0);
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return write() };
        if self.overwrite || !holds_data {
            return write();
        }
        let subfolder = new_subfolder(folder).map_err(in_file(path))?;
        let kept = subfolder.join(name);
        let written = duplicate(path, &kept).map_err(in_file(path)).and_then(|()| write());
        if written.is_ok() {
            output.note(format_args!(
                "moved the earlier {} to {}",
                name.display(),
                subfolder.display()
            ));
        } else {
            _ = fs::remove_file(&kept);
            _ = fs::remove_dir(&subfolder);
        }
        written
    }
}

fn new_subfolder(folder: &Path) -> io::Result<PathBuf> {
    let mut number = 1;
    loop {
        let path = folder.join(format!("earlier-{number}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => return made.map(|()| path),
        }
    }
}

/// A second name for the file that `from` leads to; or a copy, on a file system with no such names.
fn duplicate(from: &Path, to: &Path) -> io::Result<()> {
    let from = fs::canonicalize(from)?;
    fs::hard_link(&from, to).or_else(|_| fs::copy(&from, to).map(drop))
}
