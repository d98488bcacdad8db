//! The command, as users run it. It is one binary, since each costs a link.

mod check;
mod completions;
mod distributed;
mod earlier;
#[cfg(feature = "generate")]
mod encoders;
mod files;
#[cfg(feature = "onnx")]
mod firmware;
#[cfg(feature = "generate")]
mod generate;
#[cfg(all(feature = "generate", feature = "hub"))]
mod hub;
#[cfg(feature = "onnx")]
mod onnx;
mod pictures;
#[cfg(feature = "onnx")]
mod plans;
#[cfg(feature = "generate")]
mod quantize;
mod resume;
mod tables;
mod train;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// An empty folder to run the command in.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// The names in a folder, in order.
    fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(folder)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rushlight"));
        command.args(line.split_whitespace()).args(["--device", "cpu"]).current_dir(&self.0);
        command
    }

    /// The output of a command that succeeds, and has no more to say on standard error than a short
    /// run does.
    #[track_caller]
    fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            said.lines().all(|line| line.starts_with("note: ") || line.contains("no better than")),
            "{said}"
        );
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    /// The lines of JSON of a command that succeeds, and its standard error.
    #[track_caller]
    fn said(&self, line: &str) -> (Vec<Value>, String) {
        let output = self.command(&format!("{line} --json")).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{said}");
        let lines = String::from_utf8(output.stdout).unwrap();
        (lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), said)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        let output = self.run(&format!("{line} --json"));
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    fn fails(&self, line: &str, status: i32, text: &str) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(text), "expected {text:?} in: {message}");
        assert_eq!(output.status.code(), Some(status));
    }
}

/// The Iris table, with these names for the species.
fn iris(species: [&str; 3]) -> String {
    let (x, y) = rushlight::data::iris().unwrap().into_tensors();
    let (x, y) = (x.to_vec::<f32>().unwrap(), y.to_vec::<i64>().unwrap());
    let row = |(x, y): (&[f32], i64)| {
        format!("{},{},{},{},{}\n", x[0], x[1], x[2], x[3], species[y as usize])
    };
    let rows: String = x.chunks(4).zip(y).map(row).collect();
    format!("sepal_length,sepal_width,petal_length,petal_width,species\n{rows}")
}

const SPECIES: [&str; 3] = ["setosa", "versicolor", "virginica"];
