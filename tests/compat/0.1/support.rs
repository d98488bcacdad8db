//! Where the stored files are, and comparisons that leave room for another processor's rounding.

use std::path::PathBuf;

use rushlight::Tensor;

pub fn file(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../tests/compat/0.1/files").join(name)
}

#[track_caller]
pub fn close(found: &Tensor, expected: &[f64]) {
    let found = found.to_vec::<f64>().unwrap();
    let near = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-4 + 1e-3 * b.abs();
    let same = found.len() == expected.len() && found.iter().zip(expected).all(near);
    assert!(same, "expected {expected:?}, but found {found:?}");
}

/// Compares with what release 0.1 gave.
#[track_caller]
pub fn recorded(name: &str, found: &Tensor) {
    let all = std::fs::read_to_string(file("recorded.txt")).unwrap();
    let line = all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap();
    close(found, &Vec::from_iter(line.split(' ').map(|number| number.parse().unwrap())));
}
