//! `run` and `export`.

use rushlight::io;
use rushlight::prelude::*;
use rushlight_onnx::ElementType;
use rushlight_onnx::proto::{self, Message};

use crate::{Desk, SPECIES, iris};

#[test]
fn an_exported_run_can_be_inspected() {
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    desk.run("train iris.csv --epochs 1");
    desk.run("export run iris.onnx");
    let (exported, saved) =
        (desk.json("inspect iris.onnx"), desk.json("inspect run/model.safetensors"));
    assert!(!exported.is_empty() && exported.iter().all(|it| saved.contains(it)), "{exported:?}");
}

#[test]
fn a_text_run_exports_however_short_its_context() -> Result<()> {
    let desk = Desk::new();
    for (characters, context, shown) in [(20, 1, "1"), (90, 8, "8"), (100, 9, "sequence")] {
        desk.write("text.txt", &"abcde".repeat(20)[..characters]);
        desk.run("train text.txt --epochs 1");
        desk.run("export run text.onnx");
        let listing = desk.run("inspect text.onnx");
        assert!(listing.contains(&format!("(i64 [batch, {shown}])")), "{listing}");
        io::save_npy(desk.0.path().join("x.npy"), &Tensor::randint(0, 5, [3, context])?)?;
        desk.run("run text.onnx x.npy --out out");
        let scores = io::load_tensor(desk.0.path().join("out/output_0.npy"))?;
        assert_eq!(scores.shape(), [3, context, 5]);
    }
    Ok(())
}

#[test]
fn numpy_values_are_converted_only_if_they_fit_the_input() -> Result<()> {
    let tensor = Some(proto::TensorType { elem_type: ElementType::I8 as i32, shape: None });
    let kind = Some(proto::Type { tensor, ..Default::default() });
    let ports = vec![proto::ValueInfo { name: "x".into(), kind }];
    let graph = Some(proto::Graph { input: ports.clone(), output: ports, ..Default::default() });
    let opset_import = vec![proto::OperatorSet { domain: String::new(), version: 18 }];
    let desk = Desk::new();
    desk.write(
        "echo.onnx",
        proto::Model { graph, opset_import, ..Default::default() }.encode_to_vec(),
    );

    let (line, path) = ("run echo.onnx x.npy --out out", desk.0.path().join("x.npy"));
    io::save_npy(&path, &tensor![-128f32, 127.0].to(DType::F64)?)?;
    desk.run(line);
    let echoed = io::load_tensor(desk.0.path().join("out/output_0.npy"))?;
    assert_eq!(echoed.to_vec::<i32>()?, [-128, 127]);
    // As an i8, 200 has the bits that it had as a u8, but is -56.
    for stray in [tensor![200i64].to(DType::U8)?, tensor![128i64], tensor![0.5f32]] {
        io::save_npy(&path, &stray)?;
        desk.fails(line, 1, "do not fit the input");
    }
    Ok(())
}
