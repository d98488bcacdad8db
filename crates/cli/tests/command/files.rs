//! `inspect` and `convert`.

use rushlight::io;
use rushlight::prelude::*;
use serde_json::json;

use crate::Desk;

#[test]
fn a_file_converts_and_lists_its_tensors() -> Result<()> {
    let desk = Desk::new();
    io::save_npy(desk.0.path().join("x.npy"), &Tensor::arange(6)?.reshape([2, 3])?)?;
    assert!(desk.json("convert x.npy y.safetensors").is_empty());
    let listed = [json!({ "name": "x", "dtype": "i64", "shape": [2, 3] })];
    assert_eq!(desk.json("inspect y.safetensors"), listed);
    desk.fails("convert x.npy y.gguf", 2, ".safetensors");

    let whole = desk.read("y.safetensors");
    desk.write("cut.safetensors", &whole[..whole.len() - 1]);
    desk.fails("inspect cut.safetensors", 1, "truncated");
    desk.fails("convert cut.safetensors y.safetensors", 1, "truncated");
    assert_eq!(desk.read("y.safetensors"), whole);
    Ok(())
}

#[test]
fn metadata_is_shown_as_plain_text() -> Result<()> {
    let desk = Desk::new();
    let (tensors, metadata) = ([("w", tensor![1.0])], [("note", "a\u{1b}[2Jb")]);
    io::save_with_metadata(desk.0.path().join("w.safetensors"), tensors, metadata)?;
    assert!(desk.run("inspect w.safetensors").contains("note = a\\u{1b}[2Jb"));
    Ok(())
}
