//! Folders of IDX files, as their publishers and downloaders lay them out.

use std::fs;
use std::path::Path;

use rushlight::prelude::*;

use crate::assert_refused;

const IMAGES: [u8; 20] = [0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 0, 51, 102, 255];

/// Writes a set of two images, whose first label is `label`.
fn write_set(folder: &Path, prefix: &str, label: u8) -> Result<()> {
    fs::create_dir_all(folder)?;
    for part in ["train", "test"] {
        fs::write(folder.join(format!("{prefix}{part}-images-idx3-ubyte")), IMAGES)?;
        let labels = [0, 0, 8, 1, 0, 0, 0, 2, label, 3];
        fs::write(folder.join(format!("{prefix}{part}-labels-idx1-ubyte")), labels)?;
    }
    Ok(())
}

fn labels(sets: Result<[data::Lazy; 2]>) -> Vec<i64> {
    sets.unwrap()[1].all().unwrap().1.to_vec().unwrap()
}

#[test]
fn qmnists_labels_have_the_class_first() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let numbers = [0x0c02i32, 2, 8].into_iter().chain(7..15).chain(3..11);
    let table = Vec::from_iter(numbers.flat_map(i32::to_be_bytes));
    for part in ["train", "test"] {
        fs::write(folder.path().join(format!("qmnist-{part}-images-idx3-ubyte")), IMAGES)?;
        fs::write(folder.path().join(format!("qmnist-{part}-labels-idx2-int")), &table)?;
    }
    assert_eq!(labels(data::idx_folder(&folder)), [7, 3]);
    // Its repository also has plain labels, and a third set that is not for training.
    write_set(folder.path(), "qmnist-", 7)?;
    fs::write(folder.path().join("xnist-labels-idx2-int.xz"), "")?;
    assert_eq!(labels(data::idx_folder(&folder)), [7, 3]);
    Ok(())
}

#[test]
fn emnists_splits_are_listed_and_chosen() -> Result<()> {
    for inner in ["", "gzip", "EMNIST/raw"] {
        let folder = tempfile::tempdir()?;
        write_set(&folder.path().join(inner), "emnist-digits-", 1)?;
        assert_eq!(labels(data::idx_split(&folder, "digits")), [1, 3]);
        write_set(&folder.path().join(inner), "emnist-letters-", 2)?;
        assert_eq!(data::idx_splits(&folder)?, ["digits", "letters"]);
        assert_refused(data::idx_folder(&folder), "the splits digits, letters");
        assert_eq!(labels(data::idx_split(&folder, "digits")), [1, 3]);
        assert_eq!(labels(data::idx_split(&folder, "EMNIST-letters")), [2, 3]);
        assert_refused(data::idx_split(&folder, "mnist"), "only digits, letters");
    }
    Ok(())
}

#[test]
fn torchvisions_folders_load_from_any_level() -> Result<()> {
    let root = tempfile::tempdir()?;
    assert!(data::idx_splits(&root)?.is_empty());
    write_set(&root.path().join("MNIST/raw"), "", 1)?;
    for inner in ["", "MNIST", "MNIST/raw"] {
        assert_eq!(labels(data::idx_folder(root.path().join(inner))), [1, 3]);
    }
    write_set(&root.path().join("FashionMNIST/raw"), "", 2)?;
    assert_eq!(data::idx_splits(&root)?, ["fashionmnist", "mnist"]);
    assert_eq!(labels(data::idx_split(&root, "FashionMNIST")), [2, 3]);
    Ok(())
}
