//! Damaged copies of good files must load or be refused: no panic, and no large allocation.

use rushlight_formats::table::{Options, Table};

use crate::build::{self, ramp};
use crate::{gguf, load, torch};

const ROUNDS: usize = 3000;

/// Calls `check` on seeded mutations of `original`, and returns how many it accepted.
fn mutate(original: &[u8], check: impl Fn(&[u8]) -> bool) -> usize {
    let mut state = original.len() as u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    let pieces: [&[u8]; 8] =
        [&[0; 4], &[255; 8], &[255, 255, 255, 127], b"99999999999", b"\"", b"\n", b",", b"-"];
    let mut accepted = 0;
    for _ in 0..ROUNDS {
        let mut bytes = original.to_vec();
        for _ in 0..=below(3) {
            let (at, piece) = (below(bytes.len()), pieces[below(pieces.len())]);
            let end = bytes.len().min(at + piece.len());
            match below(6) {
                0 => bytes[at] ^= 1 << below(8),
                1 => bytes[at] = below(256) as u8,
                2 => bytes[at] = original[below(original.len())],
                3 => bytes[at..end].copy_from_slice(&piece[..end - at]),
                4 => drop(bytes.splice(at..at, piece.iter().copied())),
                _ => drop(bytes.remove(at)),
            }
        }
        accepted += usize::from(check(&bytes));
    }
    accepted
}

fn survives(file: &[u8]) {
    load(file).unwrap();
    for len in 0..file.len() {
        assert!(load(&file[..len]).is_err(), "{len} of {} bytes were accepted", file.len());
    }
    let accepted = mutate(file, |bytes| load(bytes).is_ok());
    assert!((1..ROUNDS).contains(&accepted), "{accepted} mutations were accepted");
}

#[test]
fn safetensors() {
    let header = r#"{"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},
        "b":{"dtype":"I8","shape":[8],"data_offsets":[24,32]}}"#;
    survives(&build::safetensors(header, &ramp(8)));
}

#[test]
fn idx() {
    let file = build::idx(0x0d, &[2, 1, 3], &ramp(6));
    survives(&file);
    survives(&build::gzip(&file));
}

#[test]
fn gguf() {
    survives(&gguf::sample(false));
    survives(&gguf::sample(true));
}

#[test]
fn npy() {
    let file = build::npy("'>f4'", "True", "(2, 3)", &ramp(6));
    survives(&file);
    survives(&build::zip(&[("x.npy", &file)], true));
}

#[test]
fn torch() {
    survives(&build::torch(&torch::sample(), false));
    survives(&build::legacy_torch(&torch::sample()));
}

#[test]
fn csv() {
    let file =
        "Title\r\n\r\na;\"b;é\";c\r\n1,5;x;1.234,5 €\r\n-2;\"y\"\"\n\";(3%)\r\n;;\r\n".as_bytes();
    let known = Options {
        schema: Some(Table::parse(file, &Options::default()).unwrap().schema()),
        ..Options::default()
    };
    let lenient = Options { allow_missing: true, ..Options::default() };
    for options in [Options::default(), known, lenient] {
        let accepted = mutate(file, |bytes| {
            let Ok(table) = Table::parse(bytes, &options) else { return false };
            assert!(table.rows() > 0);
            assert!(table.columns.iter().all(|column| column.values.len() == table.rows()));
            true
        });
        assert!((1..ROUNDS).contains(&accepted));
    }
}
