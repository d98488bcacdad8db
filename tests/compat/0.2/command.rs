//! What release 0.2 added to the command, and the runs that it stored. The command's own package
//! runs this file.

#[path = "support.rs"]
mod support;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use flate2::read::GzDecoder;
use rushlight::{Tensor, io};
use serde_json::Value;
use support::{close, copy_as_version_9, file, recorded, wave};

/// A copy of the stored files, in which the command runs.
struct Workspace(tempfile::TempDir);

fn unpack(from: &Path, to: &Path) -> std::io::Result<()> {
    if from.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            unpack(&from.join(&name), &to.join(&name))?;
        }
    } else if from.extension() == Some("gz".as_ref()) {
        let mut unpacked = File::create(to.with_extension(""))?;
        std::io::copy(&mut GzDecoder::new(File::open(from)?), &mut unpacked)?;
    } else {
        fs::write(to, fs::read(from)?)?;
    }
    Ok(())
}

impl Workspace {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        unpack(&file(""), folder.path()).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn output(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rushlight"));
        command.args(line.split(' ')).args(["--device", "cpu", "--threads", "1", "--json"]);
        command.current_dir(&self.0).output().unwrap()
    }

    fn json(&self, line: &str) -> Vec<Value> {
        let output = self.output(line);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        serde_json::Deserializer::from_slice(&output.stdout)
            .into_iter()
            .map(Result::unwrap)
            .collect()
    }

    fn error(&self, line: &str) -> String {
        let output = self.output(line);
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    }

    fn save(&self, name: &str, tensor: &Tensor) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        io::save_npy(self.path(name), tensor).unwrap();
    }

    fn load(&self, name: &str) -> Tensor {
        io::load_tensor(self.path(name)).unwrap()
    }

    /// The run goes on from its 30th epoch as it would have.
    fn resume(&self, run: &str, data: &str, test_loss: f64) {
        let epochs = self.json(&format!("train {data} --out runs/{run} --resume --epochs 31"));
        assert!(epochs.len() == 1 && epochs[0]["best_epoch"].is_number(), "{epochs:?}");
        // Steps magnify differences in rounding. Lost weights would be far further off.
        let found = epochs[0]["test_loss"].as_f64().unwrap();
        assert!((found / test_loss - 1.0).abs() < 0.02, "{found} is not {test_loss}");
    }
}

fn numbers<'a>(values: impl IntoIterator<Item = &'a Value>) -> Tensor {
    let values = Vec::from_iter(values.into_iter().map(|value| value.as_f64().unwrap()));
    Tensor::from_slice(&values, values.len()).unwrap()
}

#[test]
fn a_run_on_a_table_with_dates_and_gaps() {
    let workspace = Workspace::new();
    let rows = workspace.json("predict runs/prices data/homes.csv --keep kind");
    assert!(rows[0]["row"] == 2 && rows[0]["kind"] == "flat");
    recorded("prices", &numbers(rows[..6].iter().map(|row| &row["prediction"])));
    workspace.resume("prices", "data/homes.csv", 0.3582);
}

#[test]
fn a_run_on_a_table_with_no_header() {
    let workspace = Workspace::new();
    let rows = workspace.json("predict runs/kinds data/bare.csv --probabilities");
    recorded("flats", &numbers(rows[..4].iter().map(|row| &row["probabilities"]["flat"])));
    workspace.resume("kinds", "data/bare.csv", 0.5935);
}

#[test]
fn a_run_on_pictures() {
    let workspace = Workspace::new();
    let line = &workspace.json("predict runs/pictures data/pictures/dark/0.png --probabilities")[0];
    assert!(line["file"].is_string());
    recorded("dark", &numbers([&line["probabilities"]["dark"]]));
    workspace.resume("pictures", "data/pictures", 0.5880);
}

#[test]
fn a_run_of_a_later_version_is_refused() {
    let workspace = Workspace::new();
    let model = workspace.path("runs/prices/model.safetensors");
    copy_as_version_9(&model, &model, "rushlight.run");
    assert!(workspace.error("predict runs/prices data/homes.csv").contains("version \"9\""));
}

#[test]
fn earlier_files_are_kept_unless_they_are_to_be_overwritten() {
    let workspace = Workspace::new();
    let train = "train data/bare.csv --no-header --epochs 1 --out runs/prices";
    assert!(workspace.json(train)[0]["baseline_accuracy"].is_number());
    workspace.json(&format!("{train} --overwrite"));
    assert!(workspace.path("runs/prices/earlier-1/model.safetensors").is_file());
    assert!(!workspace.path("runs/prices/earlier-2").exists());
}

#[test]
fn plans_run() {
    let workspace = Workspace::new();
    for case in ["0", "1"] {
        workspace.save(&format!("cases/{case}/input_0.npy"), &wave(&[2, 1, 6, 6]).unwrap());
    }
    let lines = workspace.json("run plans/predictor-2.plan --inputs-from cases --out out");
    assert!(lines.len() == 2 && lines[1]["ms"].is_number());
    recorded("plans/predictor-2.plan", &workspace.load("out/1/output_0.npy"));

    workspace.save("x.npy", &wave(&[4, 3]).unwrap());
    workspace.save("y.npy", &rushlight::tensor![0, 1, 1, 0]);
    workspace.json("run plans/step.plan x.npy y.npy --out loss --save next.plan");
    recorded("fourth loss", &workspace.load("loss/output_0.npy"));
    assert!(io::Plan::is_at(workspace.path("next.plan")));
}

#[test]
fn a_run_is_exported_as_a_plan_and_as_source() {
    let workspace = Workspace::new();
    workspace.save("images.npy", &wave(&[2, 3, 8, 8]).unwrap().abs());
    workspace.json("export runs/pictures pictures.plan --example images.npy");
    workspace.json("run pictures.plan images.npy --out out");
    recorded("exported pictures", &workspace.load("out/output_0.npy"));

    let sizes = &workspace.json("export runs/pictures shade.c --int8 images.npy")[0];
    assert!(sizes["arena_bytes"].is_number() && sizes["constant_bytes"].is_number());
    assert!(fs::read_to_string(workspace.path("shade.h")).unwrap().contains("shade_predict("));
}

#[test]
fn encoders_run() {
    let workspace = Workspace::new();
    let picture = "--image data/pictures/light/0.png";
    let list = |line: &str, key: &str| numbers(workspace.json(line)[0][key].as_array().unwrap());
    recorded("clip image", &list(&format!("embed models/clip {picture}"), "embedding"));
    recorded("vit", &list(&format!("classify models/vit {picture}"), "logits"));
    recorded("embedded cat", &list("embed models/sentences --text cat", "embedding"));
    let found = &workspace.json("classify models/classifier --text cat --pair sat")[0];
    assert!(found["label"].is_string());
    let shares = numbers(found["logits"].as_array().unwrap()).softmax(0).unwrap();
    close(&shares.max().unwrap(), &[found["score"].as_f64().unwrap()]);
}

#[test]
#[cfg(feature = "audio")]
fn speech_is_transcribed() {
    let lines = Workspace::new().json("transcribe models/whisper data/tone.wav --language en");
    assert!(lines.len() == 1 && lines[0]["text"].is_string());
    recorded("whisper tokens", &numbers(lines[0]["segments"][0]["tokens"].as_array().unwrap()));
}

#[test]
fn a_model_is_quantised_and_generates() {
    let workspace = Workspace::new();
    let written = &workspace.json("quantize models/llama.gguf small.gguf --type q4_0")[0];
    assert_eq!(written["bytes"], fs::metadata(workspace.path("small.gguf")).unwrap().len());
    fs::write(workspace.path("prompt.txt"), "abc").unwrap();
    let flags = "--prompt-file prompt.txt --stop zz --min-p 0.1 --logprobs 1 --max-tokens 1";
    let line = &workspace.json(&format!("generate small.gguf {flags}"))[0];
    assert_eq!(line["prompt_tokens"], serde_json::json!([3, 2]));
    assert!(line["logprobs"][0].as_f64().unwrap() <= 0.0);
}

#[test]
fn a_device_is_checked() {
    let family = &Workspace::new().json("check gather --cases 2")[0];
    assert!(family["name"] == "gather" && family["passed"] == 2 && family["failed"] == 0);
}
