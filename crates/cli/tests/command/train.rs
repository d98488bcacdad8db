//! `train` and `predict`.

use serde_json::{Value, json};

use crate::{Desk, SPECIES, iris};

fn last(epochs: &[Value], key: &str) -> f64 {
    epochs.last().unwrap()[key].as_f64().unwrap()
}

#[test]
fn the_digits_reach_97_percent_and_the_run_predicts_them() {
    let desk = Desk::new();
    let epochs = desk.json("train");
    assert!(epochs.iter().zip(1..).all(|(line, number)| line["epoch"] == number));
    assert!(last(&epochs, "test_accuracy") >= 0.97);
    assert!(desk.read("run/loss.svg").starts_with(b"<svg"));

    let (x, y) = rushlight::data::digits().unwrap().into_tensors();
    rushlight::io::save_npy(desk.0.path().join("x.npy"), &x).unwrap();
    let (found, labels) = (desk.json("predict run x.npy"), y.to_vec::<i64>().unwrap());
    let right = found.iter().zip(labels).filter(|(line, label)| line["prediction"] == *label);
    assert!(right.count() > 1770);

    // Floats from 0 to 16, as scikit-learn has them; and on a scale that the model never saw.
    rushlight::io::save_npy(desk.0.path().join("x.npy"), &(&x * 16.0)).unwrap();
    assert_eq!(desk.json("predict run x.npy"), found);
    rushlight::io::save_npy(desk.0.path().join("x.npy"), &(&x * 255.0)).unwrap();
    desk.fails("predict run x.npy", 1, "go up to 255");
}

#[test]
fn a_table_trains_alike_however_it_was_saved() {
    let (desk, clean) = (Desk::new(), iris(SPECIES));
    desk.write("clean.csv", &clean);
    let expected = desk.json("train clean.csv --target species --epochs 3");
    let european = clean.replace(',', ";").replace('.', ",").replace('\n', "\r\n");
    let reversed = |line: &str| Vec::from_iter(line.rsplit(',')).join(" \t") + "\n";
    for saved in [
        format!("\u{feff}Flowers;;;;\r\n\r\n{european};;;;\r\n"),
        clean.replace("species", "SPECIES").lines().map(reversed).collect(),
    ] {
        desk.write("saved.txt", saved);
        assert_eq!(desk.json("train saved.txt --target species --epochs 3"), expected);
    }
}

#[test]
fn predictions_follow_column_names_and_never_become_formulas() {
    let desk = Desk::new();
    desk.write("iris.csv", iris(["=1+1", "b", "c"]).replace("species", "<b>&"));
    desk.json("train iris.csv --epochs 30");
    assert!(String::from_utf8(desk.read("run/loss.svg")).unwrap().contains("&#60;b&#62;&#38;"));
    let header = "Petal Width,petal_length,id,sepal_width,sepal_length";
    desk.write("new.csv", format!("{header}\n0.2,1.4,x,3.5,5.1\n2.5,6.7,y,3.3,7.5\n"));
    assert_eq!(desk.run("predict run new.csv"), "prediction\n'=1+1\nc\n");
    assert_eq!(desk.json("predict run new.csv")[0], json!({ "prediction": "=1+1", "row": 2 }));
    desk.write("new.csv", "petal_width,petal_length,sepal_width\n0.2,1.4,3.5\n");
    desk.fails("predict run new.csv", 1, "sepal_length");
}

#[test]
fn a_quantity_is_predicted_in_its_own_units() {
    let desk = Desk::new();
    let row = |i: i32| {
        let (kind, extra) = [("flat", 0), ("house", 20_000)][i as usize % 2];
        format!("{},{kind},{}\n", 40 + i, 100_000 + 500 * i + extra)
    };
    desk.write("homes.csv", format!("area,kind,price\n{}", String::from_iter((0..200).map(row))));
    let epochs = desk.json("train homes.csv --epochs 40");
    assert!(last(&epochs, "test_rmse") < 2000.0 && epochs[0].get("test_accuracy").is_none());
    desk.write("new.csv", "area,kind\n140,house\n");
    assert!((last(&desk.json("predict run new.csv"), "prediction") - 170_000.0).abs() < 3000.0);
}

#[test]
fn a_text_trains_a_gpt() {
    let desk = Desk::new();
    desk.write("rhyme.txt", "the café sat on the mat.\r\n".repeat(12));
    let epochs = desk.json("train rhyme.txt --epochs 8 --batch-size 2");
    assert!(last(&epochs, "test_loss") < 0.7 * last(&epochs[..1], "test_loss"));
    desk.fails("predict run rhyme.txt", 1, "generate");
}

#[test]
fn an_idx_folder_trains_to_the_same_bytes_with_any_number_of_threads() {
    let desk = Desk::new();
    let labels = Vec::from_iter((0..40).map(|i| i % 2));
    let pixels =
        labels.iter().flat_map(|&label| (0..15).map(move |i| (i % 3 == label) as u8 * 200));
    let images =
        Vec::from_iter([0, 0, 8, 3, 0, 0, 0, 40, 0, 0, 0, 5, 0, 0, 0, 3].into_iter().chain(pixels));
    for part in ["train", "t10k"] {
        desk.write(&format!("{part}-images-idx3-ubyte"), &images);
        desk.write(
            &format!("{part}-labels-idx1-ubyte"),
            [&[0, 0, 8, 1, 0, 0, 0, 40], &labels[..]].concat(),
        );
    }
    assert_eq!(last(&desk.json("train . --epochs 10 --threads 1 --out a"), "test_accuracy"), 1.0);
    desk.json("train . --epochs 10 --threads 3 --out b");
    assert!(desk.read("a/model.safetensors") == desk.read("b/model.safetensors"));
    assert!(desk.run("predict a t10k-images-idx3-ubyte").starts_with("prediction\n0\n1\n0\n"));
    desk.write("train-images-idx3-ubyte", &images[..100]);
    desk.fails("train .", 1, "truncated");
}

#[test]
fn mistakes_are_named() {
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    desk.write("stray.csv", iris(SPECIES).replacen("3.2", "oops", 1));
    desk.write("short.txt", "hello");
    desk.write("play.md", "To be, or not\nto be, that\nis all\nthere is\n");
    desk.fails("train play.md", 1, "a .txt file");
    desk.fails("train none.csv", 1, "none.csv");
    desk.fails("train iris.csv --target colour", 1, "colour");
    desk.fails("train iris.csv --task regress", 1, "holds text");
    desk.fails("train stray.csv", 1, "sepal_width");
    desk.fails("train short.txt", 1, "at least 20");
    desk.fails("train --target x", 1, "for a table");
    desk.fails("train iris.csv --lr 1e30", 1, "lower --lr");
    desk.fails("train iris.csv --out iris.csv", 1, "cannot make the folder");
    desk.fails("train --epochs 0", 2, "--epochs");
    desk.fails("train --lr nan", 2, "--lr");
    desk.fails("predict nowhere iris.csv", 1, "nowhere");
}

#[test]
fn a_column_of_names_is_left_out_or_can_be_ignored() {
    let (desk, plain) = (Desk::new(), iris(SPECIES));
    let named = |(row, line)| {
        format!("{},{line}\n", if row == 0 { "id".into() } else { format!("p{row}") })
    };
    desk.write("named.csv", plain.lines().enumerate().map(named).collect::<String>());
    desk.write("plain.csv", plain);
    desk.fails("train named.csv --epochs 1", 0, "left out \"id\"");
    desk.fails("train named.csv --ignore colour", 1, "colour");
    let expected = desk.json("train plain.csv --epochs 2");
    desk.write("gaps.csv", String::from_utf8(desk.read("named.csv")).unwrap().replace("p7,", ","));
    assert_eq!(desk.json("train gaps.csv --epochs 2 --ignore id"), expected);
    assert_eq!(desk.json("train named.csv --epochs 1 --ignore id"), expected[..1]);
    assert_eq!(desk.json("train named.csv --epochs 2 --resume"), expected[1..]);
}

#[test]
fn codes_can_be_taken_for_categories_and_stay_so() {
    let desk = Desk::new();
    let doors = |row: usize| ["2", "3", "4", "5more"][row % 4];
    let rows = (0..60).map(|row| format!("{},{}\n", doors(row), ["odd", "even"][row % 2]));
    desk.write("cars.csv", format!("doors,kind\n{}", String::from_iter(rows)));
    let expected = desk.json("train cars.csv --epochs 2 --categorical doors");
    desk.run("train cars.csv --epochs 1 --categorical doors");
    assert_eq!(desk.json("train cars.csv --epochs 2 --resume"), expected[1..]);
    assert_eq!(desk.json("predict run cars.csv").len(), 60);
}

#[test]
fn a_new_run_replaces_the_old_model_by_its_first_line() {
    use std::io::BufRead;
    let desk = Desk::new();
    desk.write("iris.csv", iris(SPECIES));
    desk.run("train iris.csv --epochs 1 --target petal_width");
    let mut command = desk.command("train iris.csv --epochs 100000 --json");
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    std::io::BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(desk.json("predict run iris.csv")[0]["prediction"].is_string());
}
