//! Makes each change that `sweep.py` made to a folder, and compares what we then give.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::{env, fs};

use super::peers::Reference;
use super::*;

pub type Found = BTreeMap<String, Tensor>;

pub fn found<const N: usize>(tensors: [(&str, Tensor); N]) -> Found {
    tensors.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// What the changes came to, so that one run shows every fault.
#[derive(Default)]
pub struct Sweep {
    refused: BTreeSet<String>,
    faults: Vec<String>,
    compared: usize,
}

impl Sweep {
    pub fn run(
        &mut self,
        case: &Reference,
        run: impl Fn(&Pretrained) -> Result<Found>,
    ) -> Result<()> {
        let copy = tempfile::tempdir()?;
        copy_folder(&case.folder, copy.path())?;
        for (number, change) in case.fact::<Vec<Value>>("changes").iter().enumerate() {
            let [file, keys] = ["file", "change"].map(|key| change[key].as_str().unwrap());
            let what = format!("{} with {keys} in {file}", case.folder.display());
            let path = copy.path().join(file);
            let original = fs::read_to_string(&path).ok();
            put(&path, change["text"].as_str())?;
            match run(&Pretrained::open(&copy)?) {
                Ok(found) => self.compare(case, number, &found, &what)?,
                Err(error) => {
                    let key = keys.split('"').nth(1).and_then(|key| key.rsplit('.').next());
                    match key {
                        Some(key) if error.message().contains(&format!("`{key}`")) => {
                            self.refused.insert(key.into());
                        }
                        _ => self.faults.push(format!("{what}: {error}")),
                    }
                }
            }
            put(&path, original.as_deref())?;
        }
        Ok(())
    }

    fn compare(
        &mut self,
        case: &Reference,
        number: usize,
        found: &Found,
        what: &str,
    ) -> Result<()> {
        let prefix = format!("{number}.");
        let names = case.tensors.keys().filter_map(|name| name.strip_prefix(&prefix));
        if !names.clone().eq(found.keys()) {
            let names = Vec::from_iter(names);
            self.faults.push(format!("{what}: {:?}, not {names:?}", found.keys()));
            return Ok(());
        }
        for (name, value) in found {
            let expected = &case.tensors[&format!("{prefix}{name}")];
            if !agrees(value, expected)? {
                self.faults.push(format!("{what}: {name} differs"));
                break;
            }
        }
        self.compared += 1;
        Ok(())
    }

    /// Asserts that all agreed but for the `refused` keys, in over `least` comparisons.
    #[track_caller]
    pub fn finish(self, least: usize, refused: &str) {
        let found = Vec::from_iter(self.refused).join(" ");
        assert!(self.faults.is_empty(), "{}\nrefused: {found}", self.faults.join("\n"));
        assert_eq!(found, refused);
        assert!(self.compared > least, "only {} were compared", self.compared);
    }
}

/// Integers exactly, and floats as `assert_same` has them.
fn agrees(found: &Tensor, expected: &Tensor) -> Result<bool> {
    if found.shape() != expected.shape() {
        return Ok(false);
    }
    let greatest = |x: &Tensor| x.detach().abs().max()?.item::<f64>();
    let share = if expected.dtype().is_floating_point() { 1e-4 } else { 0.0 };
    Ok(greatest(&(found - expected))? <= share * greatest(expected)? + 2e-6)
}

fn put(path: &Path, text: Option<&str>) -> Result<()> {
    match text {
        Some(text) => Ok(fs::write(path, text)?),
        None => Ok(fs::remove_file(path)?),
    }
}

fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()))?;
        } else if entry.file_name() != "expected.safetensors" {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// Has the references load each folder in `root`, and give what is saved beside it.
pub fn read_in_python(root: &Path) -> Result<()> {
    let python = env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/encoders.py");
    assert!(Command::new(python).args([script, "read"]).arg(root).status()?.success());
    Ok(())
}
