//! `train` and `predict` on folders of pictures, and on one of several IDX sets.

use std::fs;

use rushlight::data::image;
use rushlight::prelude::*;

use crate::Desk;

/// Pictures of several sizes, bright on their `left` or their `right`.
fn draw(desk: &Desk, folder: &str, count: usize) -> Result<()> {
    for (side, start) in [("left", 1.0), ("right", 0.0)] {
        let class = desk.0.path().join(folder).join(side);
        fs::create_dir_all(class.join("day2"))?;
        for i in 0..count {
            let ramp = Tensor::linspace(start, 1.0 - start, 8 + i % 3)? * (1.0 - i as f64 / 50.0);
            let name = format!("{}{i}.{}", ["", "day2/"][i % 2], ["png", "bmp", "jpg"][i % 3]);
            image::save(&ramp.expand([3, 6, 8 + i % 3])?, class.join(name))?;
        }
    }
    Ok(())
}

fn last_accuracy(desk: &Desk, line: &str) -> f64 {
    desk.said(line).0.last().unwrap()["test_accuracy"].as_f64().unwrap()
}

#[test]
fn a_folder_of_pictures_trains_unflipped_and_each_prediction_names_its_file() -> Result<()> {
    let desk = Desk::new();
    draw(&desk, "photos", 20)?;
    fs::create_dir(desk.0.path().join("photos/__MACOSX"))?;
    assert_eq!(last_accuracy(&desk, "train photos"), 1.0);
    let lines = desk.json("predict run photos --probabilities");
    assert_eq!((lines.len(), lines[0]["probabilities"].as_object().unwrap().len()), (40, 2));
    for line in &lines {
        assert!(line["file"].as_str().unwrap().contains(line["prediction"].as_str().unwrap()));
    }
    assert_eq!(
        desk.run("predict run photos/left/0.png"),
        "file,prediction\nphotos/left/0.png,left\n"
    );
    if cfg!(feature = "onnx") {
        desk.run("export run photos.onnx");
        assert!(desk.run("inspect photos.onnx").contains("[batch, 3, 6, 9]"));
    }

    // These classes differ only by a flip.
    let flipped = desk.said("train photos --flip").0;
    assert!(flipped.last().unwrap()["loss"].as_f64().unwrap() > 0.5);
    Ok(())
}

#[test]
fn a_run_with_flips_and_turns_resumes_to_the_same_bytes() -> Result<()> {
    let desk = Desk::new();
    draw(&desk, "photos", 5)?;
    let flags = "--flip-vertical --rotate 20 --image-size 5";
    desk.run(&format!("train photos {flags} --epochs 3 --out whole"));
    desk.run(&format!("train photos {flags} --epochs 1"));
    desk.fails("train photos --resume --flip", 1, "other flags");
    desk.run("train photos --epochs 3 --resume");
    assert!(desk.read("run/checkpoint.safetensors") == desk.read("whole/checkpoint.safetensors"));
    Ok(())
}

#[test]
fn a_sets_own_split_is_used_and_a_cut_file_is_named() -> Result<()> {
    let desk = Desk::new();
    draw(&desk, "photos/train", 4)?;
    draw(&desk, "photos/test", 3)?;
    assert!(desk.run("train photos --epochs 1").contains("8 images to train on, and 6 to test"));
    let whole = desk.read("photos/test/left/2.jpg");
    desk.write("photos/test/left/2.jpg", &whole[..whole.len() / 2]);
    desk.fails("train photos", 1, "2.jpg");
    desk.fails("predict run photos/test", 1, "2.jpg");
    assert_eq!(desk.list("run").len(), 3);
    Ok(())
}

#[test]
fn split_chooses_among_idx_sets() {
    let desk = Desk::new();
    for (split, count) in [("digits", 6), ("letters", 8)] {
        for part in ["train", "test"] {
            let header = [0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, 2, 0, 0, 0, 2];
            let images = Vec::from_iter(header.into_iter().chain(0..4 * count));
            let labels = [0, 0, 8, 1, 0, 0, 0, count].into_iter().chain((0..count).map(|i| i % 2));
            desk.write(&format!("emnist-{split}-{part}-images-idx3-ubyte"), images);
            desk.write(&format!("emnist-{split}-{part}-labels-idx1-ubyte"), Vec::from_iter(labels));
        }
    }
    desk.fails("train .", 1, "digits, letters; choose one with --split");
    assert!(desk.run("train . --split digits --epochs 1").contains("6 images to train on"));
    assert_eq!(desk.json("train . --resume --epochs 2").len(), 1);
    assert_eq!(desk.json("predict run . --split letters").len(), 8);
    desk.fails("train --split digits", 1, "--split is for");
}
