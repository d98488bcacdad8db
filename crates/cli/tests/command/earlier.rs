//! No subcommand destroys a file, shares a run's folder, or panics at a closed pipe.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rushlight::{io, tensor};

use crate::{Desk, SPECIES, iris};

const FILES: [&str; 3] = ["checkpoint.safetensors", "loss.svg", "model.safetensors"];

fn trained() -> (Desk, [Vec<u8>; 3]) {
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    desk.run("train iris.csv --epochs 1");
    let files = contents(&desk, "run");
    (desk, files)
}

fn contents(desk: &Desk, folder: &str) -> [Vec<u8>; 3] {
    FILES.map(|name| desk.read(&format!("{folder}/{name}")))
}

#[test]
fn each_new_run_moves_the_last_aside_unless_told_to_overwrite() {
    let (desk, first) = trained();
    desk.fails("train iris.csv --epochs 2 --json", 0, "earlier-1");
    let second = contents(&desk, "run");
    desk.fails("train iris.csv --epochs 1 --target petal_width", 0, "earlier-2");
    assert!(
        contents(&desk, "run/earlier-1") == first && contents(&desk, "run/earlier-2") == second
    );
    desk.run("train iris.csv --epochs 1 --overwrite");
    assert!(contents(&desk, "run") == first);
    desk.run("train iris.csv --epochs 2 --resume");
    assert_eq!(desk.list("run").len(), 5);
}

#[test]
fn someone_elses_weights_are_kept_even_by_a_resume() {
    for (out, flags) in [(".", ""), (".", "--resume"), ("run", "--resume")] {
        let (desk, _) = trained();
        desk.write(&format!("{out}/model.safetensors"), "weights");
        desk.write(&format!("{out}/config.json"), "{}");
        desk.fails(&format!("train iris.csv --epochs 2 --out {out} {flags}"), 0, "earlier-1");
        assert_eq!(desk.list(&format!("{out}/earlier-1")), ["model.safetensors"]);
        assert_eq!(desk.read(&format!("{out}/earlier-1/model.safetensors")), b"weights");
        assert_eq!(desk.read(&format!("{out}/config.json")), b"{}");
    }
}

#[test]
fn a_refused_run_changes_nothing() {
    let (desk, before) = trained();
    desk.fails("train iris.csv --target colour --overwrite", 1, "colour");
    desk.fails("train iris.csv --lr 1e30", 1, "--lr");
    desk.fails("train absent.csv --out new", 1, "absent.csv");
    assert!(desk.list("run") == FILES && contents(&desk, "run") == before);
    assert_eq!(desk.list("."), ["iris.csv", "run"]);
}

#[test]
fn a_folder_in_use_is_refused_until_its_run_dies() {
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    let mut command = desk.command("train iris.csv --epochs 1000000 --json");
    let mut first = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(first.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let second = |flag| desk.command(&format!("train iris.csv --epochs 1 {flag}")).output();
    let refusals = ["", "--resume", "--overwrite"].map(second);
    first.kill().and_then(|()| first.wait()).unwrap();
    for refusal in refusals.map(Result::unwrap) {
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("is using run"));
        assert_eq!(refusal.status.code(), Some(1));
    }
    desk.run("train iris.csv --epochs 1");
}

#[test]
fn convert_keeps_the_file_that_it_replaces() {
    let (desk, [.., model]) = trained();
    io::save_npy(desk.0.path().join("x.npy"), &tensor![1.0f32]).unwrap();
    desk.fails("convert iris.csv run/model.safetensors", 1, "iris.csv");
    assert_eq!(desk.list("run"), FILES);
    desk.fails("convert x.npy run/model.safetensors", 0, "earlier-1");
    assert!(desk.read("run/earlier-1/model.safetensors") == model);
    desk.run("convert run/model.safetensors run/model.safetensors");
    assert_eq!(desk.json("inspect run/model.safetensors")[0]["name"], "x");
    desk.run("convert x.npy run/model.safetensors --overwrite");
    assert_eq!(desk.list("run").len(), 5);
}

#[cfg(feature = "onnx")]
#[test]
fn export_run_and_bench_keep_the_files_that_they_replace() {
    let (desk, _) = trained();
    io::save_npy(desk.0.path().join("x.npy"), &tensor![[1.0f32, 2.0, 3.0, 4.0]]).unwrap();
    for (number, (line, name)) in (1..).zip([
        ("export run iris.onnx", "iris.onnx"),
        ("run iris.onnx x.npy --out .", "output_0.npy"),
        ("bench tiny --seconds 0 --profile trace.json", "trace.json"),
    ]) {
        desk.write(name, "mine");
        desk.fails(line, 0, &format!("earlier-{number}"));
        assert_eq!(desk.read(&format!("earlier-{number}/{name}")), b"mine");
    }
}

#[test]
fn closed_pipes_stop_nothing() {
    let (desk, _) = trained();
    for (line, status) in [
        ("train iris.csv --epochs 2", 0),
        ("predict run iris.csv", 0),
        ("bench tiny --seconds 0 --plan", 0),
        ("train --help", 0),
        ("train absent.csv", 1),
        ("train --epochs none", 2),
    ] {
        let closed = || std::io::pipe().unwrap().1;
        let ended = desk.command(line).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{line}");
    }
}
