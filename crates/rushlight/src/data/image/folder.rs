//! Finding images, and their classes, in folders.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{read, read_bytes};
use crate::context::{self, Site, op};
use crate::data::{Dataset, Lazy};
use crate::error::{bail, ensure};
use crate::warning::warn;
use crate::{Error, ErrorKind, Result, Tensor};

const READABLE: &[&str] = &[
    "apng", "bmp", "gif", "jfif", "jpe", "jpeg", "jpg", "pam", "pbm", "pgm", "png", "pnm", "ppm",
    "tif", "tiff", "webp",
];
/// Pictures that a user would be surprised to have left out.
const UNREADABLE: &[&str] =
    &["arw", "avif", "cr2", "cr3", "dcm", "dng", "exr", "heic", "heif", "jp2", "jxl", "nef", "tga"];
/// What macOS's archives and Synology's drives add. Hidden names are skipped too.
const CLUTTER: &[&str] = &["__MACOSX", "@eaDir"];
const SPLITS: &[&str] =
    &["dev", "eval", "test", "testing", "train", "training", "val", "valid", "validation"];

/// The images of a [`Folder`], and its classes.
#[doc(alias = "ImageFolder")]
#[track_caller]
pub fn folder(path: impl AsRef<Path>) -> Result<(Lazy, Vec<String>)> {
    let folder = op("image::folder", || Folder::open(path))?;
    let classes = folder.classes.clone();
    Ok((Lazy(Arc::new(folder)), classes))
}

/// The image files at any depth in a folder, in torchvision's order: by folder, and then by name.
#[track_caller]
pub fn files(folder: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    op("image::files", || find(folder.as_ref()))
}

/// A folder that has a folder for each class, with that class's images at any depth. A folder with
/// no images is no class. An example is what [`read`] gives, and the position of its class.
#[derive(Clone)]
pub struct Folder {
    samples: Vec<(PathBuf, usize)>,
    classes: Vec<String>,
    bytes: bool,
    /// The user's line, for errors that arise on a worker.
    site: Option<Site>,
}

impl Folder {
    /// Lists the files, and reads none.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let root = path.as_ref();
        op("Folder::open", || {
            let mut images = find(root)?;
            let classless = Vec::from_iter(images.extract_if(.., |file| depth(file, root) == 1));
            ensure!(!images.is_empty(), Io, "{} has no folders of images", root.display());
            warn_left_out("images without a class", &classless, "in no class's folder");

            images.sort_by(|a, b| class(a, root).cmp(class(b, root)));
            let mut samples = Vec::new();
            let mut classes = Vec::new();
            for members in images.chunk_by(|a, b| class(a, root) == class(b, root)) {
                samples.extend(members.iter().map(|file| (file.clone(), classes.len())));
                classes.push(String::from(class(&members[0], root).to_string_lossy()));
            }

            // As in `train`, `seg_train` and `train2017`.
            let is_split = |name: &String| {
                name.to_lowercase()
                    .split(|c: char| !c.is_alphabetic())
                    .any(|word| SPLITS.contains(&word))
            };
            if classes.iter().all(is_split) && images.iter().any(|file| depth(file, root) > 2) {
                let is_train = |name: &&String| name.to_lowercase().contains("train");
                let example = root.join(classes.iter().find(is_train).unwrap_or(&classes[0]));
                bail!(
                    Argument,
                    "the folders in {} ({}) are splits, not classes; give one, such as {}",
                    root.display(),
                    classes.join(", "),
                    example.display()
                );
            }
            Ok(Self { samples, classes, bytes: false, site: context::site() })
        })
    }

    /// Whether images are what [`read_bytes`] gives, rather than floats.
    #[must_use]
    pub fn bytes(self, bytes: bool) -> Self {
        Self { bytes, ..self }
    }

    /// The names of the classes, in alphabetical order.
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    /// Each example's file, and the position of its class.
    pub fn samples(&self) -> &[(PathBuf, usize)] {
        &self.samples
    }
}

impl Dataset for Folder {
    type Item = (Tensor, Tensor);

    fn len(&self) -> usize {
        self.samples.len()
    }

    fn get(&self, index: usize) -> Result<Self::Item> {
        context::at(self.site, || {
            let Some((file, class)) = self.samples.get(index) else {
                bail!(Index, "there is no example {index} among {}", self.len())
            };
            let image = if self.bytes { read_bytes(file) } else { read(file) };
            Ok((image?, Tensor::new(*class as i64)))
        })
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Folder({} images of {} classes)", self.samples.len(), self.classes.len())
    }
}

fn depth(file: &Path, root: &Path) -> usize {
    file.strip_prefix(root).map_or(0, |inside| inside.iter().count())
}

fn class<'a>(file: &'a Path, root: &Path) -> &'a OsStr {
    file.strip_prefix(root).ok().and_then(|inside| inside.iter().next()).unwrap_or_default()
}

fn find(root: &Path) -> Result<Vec<PathBuf>> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || CLUTTER.contains(&&*name))
    };
    let mut images = Vec::new();
    let mut unreadable = Vec::new();
    for entry in WalkDir::new(root).follow_links(true).into_iter().filter_entry(is_wanted) {
        let entry = match entry {
            Ok(entry) => entry,
            // A link back to a folder that is being read has nothing new.
            Err(error) if error.loop_ancestor().is_some() => continue,
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_other_file) => continue,
            Err(error) => return Err(Error::new(ErrorKind::Io, error)),
        };
        if entry.file_type().is_file() && has_extension(entry.path(), READABLE) {
            images.push(entry.into_path());
        } else if entry.file_type().is_file() && has_extension(entry.path(), UNREADABLE) {
            unreadable.push(entry.into_path());
        }
    }
    unreadable.sort();
    let why = "in a format that cannot be read; convert to JPEG or PNG";
    if let ([], Some(first)) = (&images[..], unreadable.first()) {
        bail!(Unsupported, "{} is {why}", first.display());
    }
    warn_left_out("unreadable images", &unreadable, why);
    images.sort_by(|a, b| order(a).cmp(&order(b)));
    Ok(images)
}

fn order(file: &Path) -> (Option<&OsStr>, Option<&OsStr>) {
    (file.parent().map(Path::as_os_str), file.file_name())
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let found = path.extension().unwrap_or_default();
    extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension))
}

/// Whether a broken link's name shows that it was neither an image nor a folder.
fn is_other_file(path: &Path) -> bool {
    path.is_symlink() && path.extension().is_some() && !has_extension(path, READABLE)
}

fn warn_left_out(topic: &'static str, files: &[PathBuf], why: &str) {
    let Some(first) = files.first() else { return };
    let others = match files.len() - 1 {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    warn(topic, format_args!("left out {}{others}, as being {why}", first.display()));
}
