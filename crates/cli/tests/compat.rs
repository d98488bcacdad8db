//! The command as each release promised it. See `tests/compat` at the root.

#![cfg(all(feature = "generate", feature = "onnx"))]
#![allow(warnings, clippy::all, reason = "those files are never edited")]

#[path = "../../../tests/compat/0.1/command.rs"]
mod release_0_1;
#[path = "../../../tests/compat/0.2/command.rs"]
mod release_0_2;
