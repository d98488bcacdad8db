//! The command of release 0.1: its flags, JSON keys and exit statuses, and the runs that it stored.
//! The command's own package runs this file.

#[path = "support.rs"]
mod support;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use rushlight::{Tensor, io, tensor};
use serde_json::{Value, json};
use support::{file, recorded};

/// A copy of the stored files, with the runs unpacked.
struct Desk(tempfile::TempDir);

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else if from.extension().is_some_and(|it| it == "gz") {
            let mut unpacked = flate2::read::GzDecoder::new(File::open(from).unwrap());
            std::io::copy(&mut unpacked, &mut File::create(to.with_extension("")).unwrap())
                .unwrap();
        } else {
            fs::write(to, fs::read(from).unwrap()).unwrap();
        }
    }
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        copy(&file(""), folder.path());
        Self(folder)
    }

    fn output(&self, line: &str, input: Stdio) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rushlight"));
        command.args(line.split(' ')).args(["--device", "cpu", "--threads", "1", "--json"]);
        command.current_dir(&self.0).stdin(input).output().unwrap()
    }

    fn json(&self, line: &str) -> Vec<Value> {
        lines(self.output(line, Stdio::null()))
    }

    /// The run gives the scores that it gave, and goes on from its third epoch as it would have.
    fn check(&self, run: &str, data: &str, input: Tensor, losses: [f64; 2]) {
        io::save_npy(self.0.path().join("input.npy"), &input).unwrap();
        self.json(&format!("export runs/{run} run.onnx --opset 23"));
        assert!(self.json("run run.onnx input.npy --out out --repeat 2")[0]["ms"].is_number());
        let scores = io::load_tensor(self.0.path().join("out/output_0.npy")).unwrap();
        recorded(&format!("run of {run}"), &scores);

        let epochs = self.json(&format!("train {data} --out runs/{run} --resume --epochs 3"));
        assert!(epochs.len() == 1 && epochs[0]["epoch"] == 3, "{epochs:?}");
        // Steps magnify differences in rounding. Lost weights would be far further off.
        for (key, expected) in ["loss", "test_loss"].into_iter().zip(losses) {
            let found = epochs[0][key].as_f64().unwrap();
            assert!((found / expected - 1.0).abs() < 0.02, "{key} is {found}, not {expected}");
        }
    }
}

fn lines(output: Output) -> Vec<Value> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_run_on_images() {
    let desk = Desk::new();
    assert_eq!(desk.json("predict runs/images data/images").len(), 6);
    let image = Tensor::linspace(0.0, 1.0, 16).unwrap().reshape([1, 1, 4, 4]).unwrap();
    desk.check("images", "data/images", image, [1.093, 1.083]);
}

#[test]
fn a_run_that_classifies_rows() {
    let desk = Desk::new();
    let first = &desk.json("predict runs/classes data/homes.csv --decimal point")[0];
    assert!([json!("flat"), json!("house")].contains(&first["prediction"]));
    desk.check("classes", "data/homes.csv", tensor![[60.0, 150.0]], [0.6117, 0.6248]);
}

#[test]
fn a_run_that_regresses() {
    let desk = Desk::new();
    let first = desk.json("predict runs/numbers data/homes.csv")[0]["prediction"].as_f64();
    recorded("first price", &Tensor::new(first.unwrap() as f32));
    desk.check("numbers", "data/homes.csv", tensor![[60.0, 0.0, 1.0]], [1.213, 0.4630]);
}

#[test]
fn a_resumed_run_is_saved_in_the_new_form_and_resumes_again() {
    let (desk, train) = (Desk::new(), "train data/homes.csv --out runs/numbers --resume");
    let predict = || desk.json("predict runs/numbers data/homes.csv");
    let before = predict();
    assert!(desk.json(train).is_empty() && predict() == before);
    assert!(!desk.output(&format!("{train} --target area"), Stdio::null()).status.success());
    // The third epoch is worse than the second, whose weights were the stored ones.
    assert_eq!(desk.json(&format!("{train} --epochs 3"))[0]["best_epoch"], 2);
    assert!(predict() == before);
    assert_eq!(desk.json(&format!("{train} --epochs 40")).len(), 37);
    assert!(predict() != before && !desk.0.path().join("runs/numbers/earlier-1").exists());
}

#[test]
fn a_run_on_text() {
    let desk = Desk::new();
    let written = &desk.json("generate runs/text --prompt ab --max-tokens 3 --seed 1")[0];
    assert_eq!(written["text"].as_str().unwrap().len(), 3);
    desk.check("text", "data/text.txt", tensor![[1, 0]], [1.375, 1.202]);
}

#[test]
fn training_afresh() {
    let desk = Desk::new();
    let flags = "--epochs 2 --batch-size 8 --lr 0.01 --seed 3 --checkpoint-every 30";
    for (task, key) in [("kind --task classify", "test_accuracy"), ("price", "test_rmse")] {
        let epochs = desk.json(&format!("train data/homes.csv --target {task} {flags}"));
        assert_eq!(epochs.len(), 2);
        assert!(["epoch", "loss", "test_loss", key].iter().all(|&key| epochs[1][key].is_number()));
    }
    for name in ["model.safetensors", "checkpoint.safetensors", "loss.svg"] {
        assert!(desk.0.path().join("run").join(name).is_file());
    }
    let status = |line| desk.output(line, Stdio::null()).status.code();
    assert_eq!([status("train absent.csv"), status("train --epochs none")], [Some(1), Some(2)]);
}

#[test]
fn generating_and_chatting() {
    let desk = Desk::new();
    let whole = |line: &Value| {
        line["text"].is_string() && line["tokens"][3].is_number() && line["finish"] == "length"
    };
    for (flags, count) in [
        ("--temperature 0.8 --top-k 5 --top-p 0.9 --repetition-penalty 1.1 --seed 1", 1),
        ("--beams 2 --length-penalty 0.5 --samples 2", 2),
        ("--dtype bf16 --lora lora --prompt b", 2),
    ] {
        let lines = desk.json(&format!("generate llama --prompt cab --max-tokens 4 {flags}"));
        assert!(lines.len() == count && lines.iter().all(whole), "{lines:?}");
        assert_eq!(lines[0]["prompt_tokens"], json!([2, 0, 1]));
    }
    fs::write(desk.0.path().join("turns"), "cab\n").unwrap();
    let turns = File::open(desk.0.path().join("turns")).unwrap();
    let replies = lines(desk.output("chat llama --system bad --max-tokens 4", turns.into()));
    assert!(replies.len() == 1 && whole(&replies[0]), "{replies:?}");
}

#[test]
fn files_devices_and_timing() {
    let desk = Desk::new();
    desk.json("convert flower.npy flower.safetensors");
    let listed = &desk.json("inspect flower.safetensors")[0];
    let facts = json!([listed["name"], listed["dtype"], listed["shape"]]);
    assert_eq!(facts, json!(["flower", "f32", [3]]));
    assert!(desk.json("devices").iter().any(|it| it["name"] == "cpu" && it["available"] == true));
    let flags = "--seconds 0 --eager --inference --batch-size 2 --dtype f32";
    let timed = &desk.json(&format!("bench tiny {flags}"))[0];
    assert!(timed["workload"] == "tiny" && timed["ms"].is_number(), "{timed}");
}
