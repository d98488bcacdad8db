//! The README's quick start.

use std::process::Command;

#[test]
fn the_readme_opens_with_this_program() {
    let readme = include_str!("../../../README.md");
    let first_block = |fence| readme.split_once(fence)?.1.split("```").next();
    let command = first_block("```sh\n").and_then(|block| block.lines().next());
    assert_eq!(command, Some("cargo run --release -p digits"));
    assert_eq!(first_block("```rust\n"), Some(include_str!("../src/main.rs")));
}

#[test]
fn it_learns_to_read_digits() {
    let output = Command::new(env!("CARGO_BIN_EXE_digits")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    let percentage = printed.split_whitespace().rev().find_map(|word| word.strip_suffix('%'));
    assert!(percentage.unwrap().parse::<f32>().unwrap() > 95.0, "{printed}");
}
