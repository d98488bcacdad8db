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
    // The scaling of the inputs has no name in the run.
    let weights =
        exported.iter().filter(|tensor| tensor["name"].as_str().unwrap().starts_with("network"));
    assert!(
        weights.clone().count() > 6 && weights.clone().all(|tensor| saved.contains(tensor)),
        "{exported:?}"
    );
    assert!(exported.iter().all(|tensor| tensor["dtype"] != "f64"), "{exported:?}");
}

/// The raw values of a row, built from nothing but the exported metadata.
fn described_row(inputs: &[serde_json::Value], cells: &[(&str, &str, f64)]) -> Vec<f64> {
    let value = |input: &serde_json::Value| {
        let &(_, text, number) = cells.iter().find(|cell| input["column"] == cell.0).unwrap();
        match input["category"].as_str() {
            _ if text.is_empty() => f64::NAN,
            Some(category) => f64::from(category == text),
            None => number,
        }
    };
    inputs.iter().map(value).collect()
}

#[test]
fn an_exported_table_run_gives_the_results_of_predict() -> Result<()> {
    let desk = Desk::new();
    for (offset, dtype) in [(0.0, "f32"), (1.7e12, "f64")] {
        let row = |i: usize| {
            let size =
                if i.is_multiple_of(9) { String::new() } else { (offset + i as f64).to_string() };
            let (day, mass) =
                (format!("{}-{:02}-14", 2015 + i % 7, 1 + i % 12), 1.2f64.powi(i as i32));
            format!(
                "{size},{},{day},{mass},{}\n",
                ["clay", "sand", ""][i % 3],
                offset + 3.0 * i as f64
            )
        };
        desk.write(
            "t.csv",
            format!("size,soil,day,mass,y\n{}", String::from_iter((0..80).map(row))),
        );
        desk.run("train t.csv --epochs 5");
        desk.run("export run t.onnx");
        assert!(desk.run("inspect t.onnx").contains(&format!("({dtype} [batch, 5])")));

        let exported = proto::Model::decode(&desk.read("t.onnx")[..]).unwrap();
        let entry =
            exported.metadata_props.iter().find(|entry| entry.key == "rushlight.description");
        let description: serde_json::Value = serde_json::from_str(&entry.unwrap().value).unwrap();
        let inputs = description["input"]["table"]["preparation"]["inputs"].as_array().unwrap();
        let (mut text, mut raw) = (String::from("size,soil,day,mass\n"), Vec::new());
        for (size, soil) in
            [(Some(offset + 7.0), "sand"), (None, "peat"), (Some(offset + 900.0), "")]
        {
            let spelt = size.map_or(String::new(), |size| size.to_string());
            text += &format!("{spelt},{soil},2021-03-14,40\n");
            let size = ("size", &spelt[..], size.unwrap_or(0.0));
            raw.extend(described_row(
                inputs,
                &[size, ("soil", soil, 0.0), ("day", "-", 18700.0), ("mass", "-", 40.0)],
            ));
        }
        desk.write("new.csv", text);
        io::save_npy(desk.0.path().join("x.npy"), &Tensor::from_slice(&raw, [3, 5])?)?;
        desk.run("run t.onnx x.npy --out out");
        let found = io::load_tensor(desk.0.path().join("out/output_0.npy"))?.to_vec::<f64>()?;
        for (found, line) in found.iter().zip(desk.said("predict run new.csv").0) {
            assert!((found - line["prediction"].as_f64().unwrap()).abs() < 2e-3, "{found}, {line}");
        }
    }
    Ok(())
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
