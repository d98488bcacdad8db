//! Where the stored files are, and what release 0.2 computed from them.

#[path = "../0.1/support.rs"]
mod earlier;

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};

pub use earlier::close;
use rushlight::{DType, Result, Tensor};

pub fn file(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/compat/0.2/files").join(name)
}

/// An input that owes nothing to the random numbers.
pub fn wave(shape: &[usize]) -> Result<Tensor> {
    Tensor::arange(shape.iter().product::<usize>())?.to(DType::F32)?.sin().reshape(shape)
}

/// Compares with what release 0.2 gave.
#[track_caller]
pub fn recorded(name: &str, found: &Tensor) {
    let all = fs::read_to_string(file("recorded.txt")).unwrap();
    let line = all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap();
    close(found, &Vec::from_iter(line.split(' ').map(|number| number.parse().unwrap())));
}

/// Copies a file, with the one-digit version that follows `key` changed to 9.
pub fn copy_as_version_9(from: &Path, to: &Path, key: &str) {
    let mut bytes = fs::read(from).unwrap();
    let start = bytes.windows(key.len()).position(|text| text == key.as_bytes()).unwrap();
    *bytes[start + key.len()..].iter_mut().find(|byte| byte.is_ascii_digit()).unwrap() = b'9';
    fs::write(to, bytes).unwrap();
}

#[track_caller]
pub fn refuses_version_9<T: Debug>(outcome: Result<T>) {
    let message = outcome.unwrap_err().to_string().replace('"', "");
    assert!(message.contains("version 9"), "{message}");
}
