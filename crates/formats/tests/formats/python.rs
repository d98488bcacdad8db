//! Against the real packages. `RUSHLIGHT_PYTHON` names a Python that has `numpy`, `torch`,
//! `safetensors` and `gguf`. `peers.py` writes files, each beside the values that it holds.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use rushlight_formats::safetensors::Description;
use rushlight_formats::{Archive, npy, safetensors};
use serde_json::{Value, json};

use crate::{metadata, values};

fn peers(job: &str, folder: &Path) {
    let python = std::env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/peers.py");
    assert!(Command::new(python).args([script, job]).arg(folder).status().unwrap().success());
}

/// Runs a job, and holds each file that it wrote to its `expected.json`.
fn compare(job: &str, files: usize) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    peers(job, folder.path());
    let expected: BTreeMap<String, Value> =
        serde_json::from_slice(&fs::read(folder.path().join("expected.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), files);
    for (file, expected) in expected {
        let opened = Archive::open(folder.path().join(&file));
        if let Some(cause) = expected.as_str() {
            let message = opened.unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
            continue;
        }
        let archive = opened.unwrap();
        assert_eq!(
            archive.entries().len(),
            expected["tensors"].as_object().unwrap().len(),
            "{file}"
        );
        for entry in archive.entries() {
            let bits = values(&archive, entry.name()).into_iter();
            let bits: Vec<_> = bits.map(|x| (!x.is_nan()).then_some((x + 0.0).to_bits())).collect();
            let found = json!([entry.shape(), bits]);
            assert!(found == expected["tensors"][entry.name()], "{file}: {}", entry.name());
        }
        let found = metadata(&archive);
        for item in expected["metadata"].as_array().unwrap() {
            assert!(found.iter().any(|line| item == line), "{file}: no {item} in {found:?}");
        }
    }
    folder
}

#[test]
#[ignore = "needs RUSHLIGHT_PYTHON, with gguf"]
fn gguf_decodes_bit_for_bit_as_its_package_does() {
    compare("gguf", 2);
}

#[test]
#[ignore = "needs RUSHLIGHT_PYTHON, with numpy"]
fn numpy_reads_and_writes_the_same_arrays() {
    let folder = compare("numpy", 6);
    let archive = Archive::open(folder.path().join("plain.npz")).unwrap();
    for entry in archive.entries() {
        let (dtype, bytes) = entry.read().unwrap();
        let mut file =
            File::create(folder.path().join(format!("ours-{}.npy", entry.name()))).unwrap();
        npy::write_header(&mut file, dtype, entry.shape()).unwrap();
        file.write_all(&bytes).unwrap();
    }
    peers("check_numpy", folder.path());
}

#[test]
#[ignore = "needs RUSHLIGHT_PYTHON, with torch and safetensors"]
fn torch_files_load_and_safetensors_reads_what_we_write() {
    let folder = compare("torch", 9);
    let archive = Archive::open(folder.path().join("all.safetensors")).unwrap();
    let entries = archive.entries();
    let described = entries.iter().map(|entry| Description {
        name: entry.name().into(),
        element: entry.element().clone(),
        shape: entry.shape().into(),
    });
    let mut file = File::create(folder.path().join("ours.safetensors")).unwrap();
    let notes = BTreeMap::from([("format".into(), "pt".into())]);
    let fill = |i: usize, out: &mut dyn Write| -> rushlight_formats::Result<()> {
        Ok(out.write_all(&entries[i].stored()?)?)
    };
    safetensors::write(&mut file, &described.collect::<Vec<_>>(), &notes, fill).unwrap();
    peers("check_safetensors", folder.path());
}
