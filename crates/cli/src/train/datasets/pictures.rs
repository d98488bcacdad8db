//! Examples from a folder of pictures with a subfolder for each class. They are decoded once, so
//! that a bad file is found before training starts, and epochs do not wait for decoding.

use std::path::{Path, PathBuf};

use rushlight::data::Lazy;
use rushlight::data::image::{self, Folder};
use rushlight::prelude::*;

use super::{SPLIT, TrainingData};
use crate::refuse;
use crate::trained::{Description, Input};

/// The fewest that leave one for testing.
const MIN_PICTURES: usize = 5;
/// The longest side by default, for a small CNN.
const USUAL_SIDE: usize = 64;
/// How many pictures are measured to choose the size.
const MEASURED: usize = 9;
const TRAIN_FOLDERS: [&str; 2] = ["train", "training"];
/// The test pictures choose the best epoch, so a set that is meant for that comes first.
const TEST_FOLDERS: [&str; 5] = ["val", "valid", "validation", "test", "testing"];

/// Each picture's file, and the position of its class.
type Samples = Vec<(PathBuf, usize)>;

impl TrainingData {
    pub(super) fn pictures(root: &Path, longer_side: Option<u16>, seed: u64) -> Result<Self> {
        let (train_folder, test_folder) = splits(root);
        let folder = Folder::open(train_folder.as_deref().unwrap_or(root))?;
        let classes = folder.classes();
        let samples = folder.samples();
        if classes.len() < 2 || samples.len() < MIN_PICTURES {
            refuse!(
                "{} has {} pictures in {} subfolder(s), and training needs at least {MIN_PICTURES} \
                 in a subfolder for each of 2 classes",
                root.display(),
                samples.len(),
                classes.len()
            );
        }
        let size @ [height, width] = size(samples, longer_side)?;
        let all = decoded(samples.into(), size)?;
        let [train, test] = match &test_folder {
            Some(test) => [all, decoded(with_classes_of(test, classes)?, size)?],
            None => all.random_split(SPLIT, seed)?,
        };
        let description = Description {
            input: Input::Pictures { height, width },
            target: "class".into(),
            classes: Some(classes.iter().map(|class| class.as_str().into()).collect()),
        };
        let mut dataset = Self::new(description, train, test)?;
        for (verb, folder) in [("training", train_folder), ("testing", test_folder)] {
            dataset.notes.extend(folder.map(|folder| format!("{verb} on {}", folder.display())));
        }
        Ok(dataset)
    }
}

/// The folders of the training and test pictures, if `root` has such.
fn splits(root: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
    let Some(train) = with_classes(root, &TRAIN_FOLDERS) else { return (None, None) };
    let test = with_classes(root, &TEST_FOLDERS).filter(|test| *test != train);
    // Alone, `bullet_train` is more likely a class.
    let name = train.file_name().unwrap_or_default();
    if test.is_none() && !TRAIN_FOLDERS.iter().any(|plain| name.eq_ignore_ascii_case(plain)) {
        return (None, None);
    }
    (Some(train), test)
}

/// The first subfolder whose name has one of these words, in any letter case, and folders of its own.
fn with_classes(root: &Path, names: &[&str]) -> Option<PathBuf> {
    let mut candidates = subfolders(root);
    candidates.sort();
    let is_called = |path: &Path, name: &str| {
        let own = path.file_name().unwrap_or_default().to_string_lossy();
        own.split(|c: char| !c.is_alphabetic()).any(|word| word.eq_ignore_ascii_case(name))
    };
    let mut named =
        names.iter().filter_map(|name| candidates.iter().find(|path| is_called(path, name)));
    // With pictures of its own, `train` is a class of vehicle.
    let holds_classes = |path: &PathBuf| {
        let is_own = |file: &PathBuf| file.parent() == Some(path);
        subfolders(path).len() > 1
            && image::files(path).is_ok_and(|files| !files.iter().any(is_own))
    };
    named.find(|&folder| holds_classes(folder)).cloned()
}

fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

/// The pictures of `folder`, labelled by the training set's `classes`.
fn with_classes_of(folder: &Path, classes: &[String]) -> Result<Samples> {
    let found = Folder::open(folder)?;
    let mut positions = Vec::new();
    for class in found.classes() {
        let Some(position) = classes.iter().position(|known| known == class) else {
            refuse!("{} has the class {class:?}, which the training set lacks", folder.display())
        };
        positions.push(position);
    }
    Ok(found.samples().iter().map(|(file, class)| (file.clone(), positions[*class])).collect())
}

/// The median height and width of a few pictures, scaled to the `longer_side`.
fn size(samples: &[(PathBuf, usize)], longer_side: Option<u16>) -> Result<[usize; 2]> {
    let mut sides = [Vec::new(), Vec::new()];
    for (file, _) in samples.iter().step_by(samples.len().div_ceil(MEASURED)) {
        let [_, height, width] = image::read(file)?.sizes()?;
        sides[0].push(height);
        sides[1].push(width);
    }
    let medians = sides.map(|mut lengths| {
        lengths.sort_unstable();
        lengths[lengths.len() / 2]
    });
    let longer = medians[0].max(medians[1]);
    let wanted = longer_side.map_or(longer.min(USUAL_SIDE), usize::from);
    Ok(medians.map(|side| (side * wanted).div_ceil(longer)))
}

fn decoded(samples: Samples, size: [usize; 2]) -> Result<Lazy> {
    let classes = Vec::from_iter(samples.iter().map(|&(_, class)| class as i64));
    // Halves take half of the memory, and still have finer steps than bytes.
    let files = data::from_fn(samples.len(), move |at| {
        image::read_resized(&samples[at].0, size)?.to(DType::F16)
    });
    let loader = DataLoader::new(files, 1).num_workers(rushlight::num_threads());
    let pictures = loader.iter().collect::<Result<Vec<_>>>()?;
    Ok(data::from_fn(classes.len(), move |at| {
        Ok((pictures[at].select(0, 0)?.to(DType::F32)?, Tensor::new(classes[at])))
    }))
}
