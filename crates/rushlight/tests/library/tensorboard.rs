//! Logs, as TensorBoard's own readers see them. `RUSHLIGHT_PYTHON` names a Python that has it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rushlight::io::SummaryWriter;
use rushlight::prelude::*;
use serde_json::{Value, json};

use crate::assert_refused;

/// What `read_events.py` reads from each run.
fn read(runs: &[&Path]) -> Vec<Value> {
    let python = std::env::var_os("RUSHLIGHT_PYTHON").expect("RUSHLIGHT_PYTHON is not set");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/library/read_events.py");
    let output = Command::new(python).arg(script).args(runs).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn only_file(folder: &Path) -> PathBuf {
    folder.read_dir().unwrap().next().unwrap().unwrap().path()
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn tensorboard_reads_scalars_images_and_histograms() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = SummaryWriter::new(folder.path())?;
    log.add_scalar("loss/é", 0.0, 0)?;
    log.add_scalar("loss/é", tensor![2.5].to(DType::BF16)?, 1 << 40)?;
    log.add_image("red", &tensor![[[1.0, 0.0]], [[0.0, 0.0]], [[0.0, 2.0]]], 3)?;
    log.add_histogram("spread", &tensor![-1, 0, 0, 3], 4)?;
    log.add_histogram("constant", &Tensor::ones(3)?, 5)?;
    let expected = json!({
        "scalars": { "loss/é": [[0, 0.0], [1u64 << 40, 2.5]] },
        "images": { "red": [[3, [[[255, 0, 0], [0, 0, 255]]]]] },
        // The least and greatest values, and the counts that are not 0.
        "histograms": {
            "spread": [[4, -1.0, 3.0, [1.0, 2.0, 1.0]]],
            "constant": [[5, 1.0, 1.0, [3.0]]],
        },
    });
    assert_eq!(read(&[folder.path()]), [expected]);
    Ok(())
}

#[test]
#[ignore = "needs Python with tensorboard"]
fn a_log_that_is_cut_off_by_a_kill_is_read_and_resumed() -> Result<()> {
    const CHILD: &str = "RUSHLIGHT_TEST_LOG";
    if let Some(folder) = std::env::var_os(CHILD) {
        let log = SummaryWriter::new(folder)?;
        for step in 0.. {
            log.add_scalar("x", step, step)?;
            eprintln!("{step}");
        }
    }
    let [killed, torn, resumed] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let mut child = Command::new(std::env::current_exe()?)
        .args(["--ignored", "--nocapture", "cut_off_by_a_kill"])
        .env(CHILD, killed.path())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "100"));
    child.kill()?;
    child.wait()?;

    // A power cut may also leave part of a record.
    let file = only_file(killed.path());
    let bytes = std::fs::read(&file)?;
    for folder in [&torn, &resumed] {
        std::fs::write(folder.path().join(file.file_name().unwrap()), &bytes[..bytes.len() - 7])?;
    }
    SummaryWriter::resume(resumed.path(), 50)?.add_scalar("x", -1, 50)?;

    let runs = read(&[killed.path(), torn.path(), resumed.path()]);
    let [killed, torn, resumed] = [0, 1, 2].map(|i| runs[i]["scalars"]["x"].as_array().unwrap());
    assert!(killed.len() > 100);
    assert!(killed.iter().enumerate().all(|(step, point)| *point == json!([step, step as f64])));
    assert_eq!(torn[..], killed[..killed.len() - 1]);
    assert_eq!(resumed[..], [&killed[..50], &[json!([50, -1.0])]].concat());
    Ok(())
}

#[test]
fn what_cannot_be_logged_is_refused_and_writes_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = SummaryWriter::new(folder.path())?;
    let file = only_file(folder.path());
    let len = file.metadata()?.len();
    let broken = tensor![1.0, f32::NAN];
    assert_refused(log.add_histogram("w", &broken, 0), "\"w\": the values hold NaN");
    assert_refused(log.add_image("x", &Tensor::ones([2, 4, 4])?, 0), "1, 3 or 4 channels");
    assert_refused(log.add_scalar("x", tensor![1.0, 2.0], 0), "[2]");
    assert_refused(compile(|| log.add_scalar("x", 1.0, 0)).call(()), "log it outside");
    assert_refused(SummaryWriter::new(&file), "events.out.tfevents");
    assert_eq!(file.metadata()?.len(), len);
    Ok(())
}
