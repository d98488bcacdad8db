//! `train --resume`.

use std::process::Stdio;
use std::time::Instant;

use crate::{Desk, SPECIES, iris};

#[track_caller]
fn assert_same_runs(desk: &Desk) {
    for file in ["model.safetensors", "checkpoint.safetensors", "loss.svg"] {
        let same = desk.read(&format!("whole/{file}")) == desk.read(&format!("run/{file}"));
        assert!(same, "{file} differs");
    }
}

#[test]
fn a_run_killed_at_random_moments_ends_with_the_same_bytes() {
    let (desk, train) = (Desk::new(), "train --epochs 2 --checkpoint-every 0 --resume");
    let started = Instant::now();
    desk.run(&format!("{train} --out whole"));
    let (whole, mut random, mut kills) = (started.elapsed(), 1u32, 0);
    loop {
        let mut child = desk.command(train).stdout(Stdio::null()).spawn().unwrap();
        random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        // The waits grow, so that even a slow machine gets to the end.
        let share = f64::from(random) / f64::from(u32::MAX) * 0.02 * f64::from(kills);
        std::thread::sleep(whole.mul_f64(share));
        if let Some(status) = child.try_wait().unwrap() {
            assert!(status.success() && kills > 0);
            break;
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        kills += 1;
    }
    assert_same_runs(&desk);
}

#[test]
fn a_finished_run_extends_with_its_own_settings() {
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    let settings = "--target sepal_width --lr 0.0123 --seed 5 --batch-size 7";
    let whole = desk.json(&format!("train iris.csv {settings} --epochs 4 --out whole"));
    desk.json(&format!("train iris.csv {settings} --epochs 2"));
    assert_eq!(desk.json("train iris.csv --epochs 4 --resume"), whole[2..]);
    assert!(desk.json("train iris.csv --resume").is_empty());
    assert_same_runs(&desk);
}

#[test]
fn other_settings_other_data_or_damage_stop_it_and_lose_nothing() {
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    desk.write("edited.csv", iris(SPECIES).replacen("3.2", "3.3", 1));
    desk.json("train iris.csv --epochs 2");
    desk.fails("train iris.csv --resume --seed 1", 1, "--seed 0, not 1");
    desk.fails("train iris.csv --resume --epochs 1", 1, "has done 2 epochs");
    desk.fails("train edited.csv --resume", 1, "other data");
    let mut bytes = desk.read("run/checkpoint.safetensors");
    *bytes.last_mut().unwrap() ^= 1;
    for damaged in [&bytes[..], &bytes[..1000], &[]] {
        desk.write("run/checkpoint.safetensors", damaged);
        desk.fails("train iris.csv --resume", 1, "damaged");
        assert!(desk.read("run/checkpoint.safetensors") == damaged);
    }
}
