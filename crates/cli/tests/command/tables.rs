//! `train` and `predict` on tables as people have them.

use rushlight::prelude::*;
use serde_json::{Value, json};

use crate::Desk;

fn table(header: &str, count: usize, row: impl Fn(usize) -> String) -> String {
    (0..count).fold(format!("{header}\n"), |text, i| text + &row(i) + "\n")
}

/// `size,soil,kind`, where a plant over 5 is tall; with `change` applied to each row's cells.
fn plants(change: impl Fn(usize, &mut [String; 3])) -> String {
    table("size,soil,kind", 200, |i| {
        let size = (i * 37 % 200) as f64 / 20.0 + 0.01;
        let kind = if size > 5.0 { "tall" } else { "short" };
        let mut cells = [format!("{size:.2}"), ["clay", "sand"][i % 2].into(), kind.into()];
        change(i, &mut cells);
        cells.join(",")
    })
}

/// With what `train` said.
fn trained(text: String, flags: &str) -> (Desk, String) {
    let desk = Desk::new();
    desk.write("t.csv", text);
    let (_, said) = desk.said(&format!("train t.csv --epochs 15 {flags}"));
    (desk, said)
}

fn predictions(desk: &Desk, text: &str) -> Vec<Value> {
    desk.write("new.csv", text);
    desk.said("predict run new.csv").0.iter().map(|line| line["prediction"].clone()).collect()
}

/// The line of the epoch whose weights were saved.
fn best(epochs: &[Value]) -> &Value {
    &epochs[epochs.last().unwrap()["best_epoch"].as_u64().unwrap() as usize - 1]
}

#[test]
fn missing_inputs_are_filled_and_rows_with_no_target_skipped_and_each_is_said_once() {
    let gaps = plants(|i, cells| match i % 20 {
        0 => cells[0].clear(),
        1 => cells[1].clear(),
        2 => cells[2].clear(),
        3..=13 => cells[0] = "?".into(),
        _ => {}
    });
    let blank_column = gaps.replace('\n', ",\n").replacen(",\n", ",notes\n", 1);
    let (desk, said) = trained(blank_column, "--target kind");
    for part in [
        "skipped 10 rows with no \"kind\"",
        "120 in \"size\" (\"?\")",
        "10 in \"soil\"",
        "\"notes\"",
    ] {
        assert_eq!(said.matches(part).count(), 1, "{part} in: {said}");
    }
    assert_eq!(predictions(&desk, "size,soil\n9.999,\n0.5,clay\n"), ["tall", "short"]);
}

#[test]
fn that_a_value_is_missing_is_learnt() {
    let lost = plants(|i, cells| {
        if i % 5 == 0 {
            (cells[0], cells[2]) = (String::new(), "lost".into());
        }
    });
    let found = predictions(&trained(lost, "").0, "size,soil\n,clay\n9,clay\n1,sand\n");
    assert_eq!(found, ["lost", "tall", "short"]);
}

#[test]
fn na_is_a_category_in_a_column_that_is_said_to_hold_them() {
    let regions = || table("x,region", 90, |i| format!("{i},{}", ["NA", "EU", "AS"][i / 30]));
    assert!(trained(regions(), "").1.contains("use --categorical"));
    let (desk, _) = trained(regions(), "--categorical region");
    assert_eq!(predictions(&desk, "x\n5\n85\n"), ["NA", "AS"]);
}

#[test]
fn ids_and_free_text_are_left_out_and_a_new_category_is_only_warned_of() {
    let extra = |(i, line): (usize, &str)| match i {
        0 => format!("code,remark,PlantId,{line}\n"),
        _ => format!("C{i:05},\"Seen on walk {}, by the gate\",{i},{line}\n", i % 150),
    };
    let (desk, said) = trained(plants(|_, _| ()).lines().enumerate().map(extra).collect(), "");
    assert!(said.contains("left out \"code\", \"PlantId\", \"remark\""), "{said}");
    assert_eq!(predictions(&desk, "size,soil\n9,peat\n1,peat\n"), ["tall", "short"]);
    let (_, said) = desk.said("predict run new.csv");
    assert!(said.lines().count() == 1 && said.contains("\"soil\"") && said.contains("peat"));
}

#[test]
fn a_file_with_no_header_trains_and_predicts_with_no_flag() {
    let bare = plants(|_, _| ()).replace("size,soil,kind", "?,sand,tall");
    for text in [bare.clone(), bare.replace(',', "  ")] {
        let (desk, _) = trained(text.clone(), "--target 3");
        assert_eq!(predictions(&desk, &text).len(), 201);
        assert_eq!(predictions(&desk, "9,sand\n1,clay\n"), ["tall", "short"]);
    }
}

#[test]
fn what_is_ambiguous_names_its_flag_and_a_resume_remembers_it() {
    let desk = Desk::new();
    let rows = |first: &str, cell: fn(usize) -> String| {
        table(first, 30, |i| format!("{};{}", cell(i), ["a", "b"][i % 2]))
    };
    for (text, named, flag) in [
        (rows("900;c", |i| i.to_string()), "--no-header", "--no-header"),
        (rows("day;y", |i| format!("01/{:02}/2020", 1 + i % 12)), "--dates", "--dates day-first"),
        (rows("x;y", |i| format!("1.{}", 100 + i)), "--decimal", "--decimal point"),
        (
            rows("n;y", |i| if i == 9 { "3+".into() } else { (i % 3).to_string() }),
            "--categorical",
            "--categorical n",
        ),
    ] {
        desk.write("t.csv", text);
        desk.fails("train t.csv", 1, named);
        desk.run(&format!("train t.csv --epochs 1 {flag}"));
        assert_eq!(desk.json("train t.csv --epochs 2 --resume").len(), 1);
    }
    desk.write("t.csv", "{\"x\": 1, \"y\": \"x\"}\n".repeat(9));
    desk.fails("train t.csv", 1, "JSON");
    desk.write("t.csv", table("size soil", 9, |i| format!("{i} wet clay")));
    desk.fails("train t.csv", 1, "separator");
}

#[test]
fn predictions_line_up_with_their_rows_and_bring_columns_and_probabilities() {
    let (desk, _) = trained(plants(|_, _| ()), "");
    desk.write("new.csv", "size,soil\n1,clay\n,\n9,sand\n");
    assert_eq!(desk.run("predict run new.csv"), "prediction\nshort\n\"\"\ntall\n");
    desk.write("new.csv", "id,size,soil\n0041,1,clay\n\n,,\n0042,9,sand\n,,\n");
    assert_eq!(
        desk.run("predict run new.csv --keep id"),
        "id,prediction\n0041,short\n,\n0042,tall\n"
    );
    let lines = desk.json("predict run new.csv --keep id --probabilities");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| &line["row"])), [2, 4, 5]);
    assert_eq!((&lines[0]["id"], &lines[1]["prediction"]), (&json!("0041"), &Value::Null));
    let chance = |class: &str| lines[2]["probabilities"][class].as_f64().unwrap();
    assert!(chance("tall") > 0.9 && (chance("tall") + chance("short") - 1.0).abs() < 1e-6);
    let text = desk.run("predict run new.csv --probabilities");
    assert!(text.starts_with("prediction,probability_short,probability_tall\nshort,0.9"), "{text}");
    desk.fails("predict run new.csv --keep name", 1, "no column \"name\"");
}

#[test]
fn no_offset_or_scale_changes_the_error() {
    let desk = Desk::new();
    let train = |x: fn(f64) -> f64, offset: f64, flags: &str| {
        desk.write(
            "t.csv",
            table("x,y", 300, |i| format!("{:e},{}", x(i as f64), offset + i as f64 / 2.0)),
        );
        best(&desk.json(&format!("train t.csv {flags}")))["test_rmse"].as_f64().unwrap()
    };
    let plain = train(|x| x, 0.0, "--epochs 10");
    for x in [|x| x + 1.7e9, |x| x + 1.7e12, |x| x * 1e-25, |x| x * 1e19] {
        assert!((train(x, 0.0, "--epochs 10") / plain - 1.0).abs() < 0.01);
    }
    let rmse = train(|x| x, 1.7e9, "");
    assert!(rmse < 0.1, "{rmse}");
    let found = predictions(&desk, "x\n101\n")[0].as_f64().unwrap();
    assert!((found - 1_700_000_050.5).abs() < 0.2, "{found}");
    desk.fails("predict run new.csv --probabilities", 1, "predicts a number");
}

#[test]
fn a_long_tail_does_not_hide_the_small_values() {
    let mass = |i: usize| 10f64.powf((i * 37 % 200) as f64 / 20.0);
    let text = table("mass,y", 200, |i| {
        format!("{},{}", mass(i), if mass(i) > 30.0 { "big" } else { "small" })
    });
    assert_eq!(predictions(&trained(text, "--lr 0.01").0, "mass\n3\n1000\n"), ["small", "big"]);
}

#[test]
fn dates_give_the_season_of_a_later_year() {
    let row = |i: usize| {
        let (year, month) = (2015 + i / 60, 1 + i / 5 % 12);
        format!(
            "{year}-{month:02}-{:02},{}",
            1 + i % 5 * 6,
            if (5..=9).contains(&month) { "warm" } else { "cold" }
        )
    };
    let (desk, _) = trained(table("day,weather", 360, row), "");
    assert_eq!(predictions(&desk, "day\n2021-07-14\n2022-01-09\n"), ["warm", "cold"]);
}

#[test]
fn a_row_of_totals_is_named_and_changes_nothing() {
    let homes = table("area,price", 60, |i| format!("{},{}", 40 + i, 100 + 3 * i));
    let (clean, _) = trained(homes.clone(), "");
    let (desk, said) = trained(homes + "Total,11310\n", "");
    assert!(said.contains("row 62, as a total"), "{said}");
    assert!(desk.read("run/model.safetensors") == clean.read("run/model.safetensors"));
}

#[test]
fn labels_keep_their_spelling() {
    for (short, tall, in_json) in [
        ("007", "010", json!("007")),
        ("+", "-", json!("+")),
        ("2", "4", json!(2)),
        ("1.0", "2.0", json!(1.0)),
    ] {
        let (desk, _) =
            trained(plants(|_, _| ()).replace("short", short).replace("tall", tall), "");
        assert_eq!(predictions(&desk, "size,soil\n1,clay\n9,clay\n")[0], in_json);
        assert_eq!(desk.run("predict run new.csv"), format!("prediction\n{short}\n{tall}\n"));
    }
}

#[test]
fn the_best_epochs_weights_are_saved() -> Result<()> {
    let values =
        rushlight::Generator::new(1)?.scope(|| Tensor::randn([700, 9]))?.to_vec::<f32>()?;
    let row = |i: usize| {
        let cells = String::from_iter(values[9 * i..][..8].iter().map(|x| format!("{x},")));
        format!("{cells}{}", values[9 * i] + values[9 * i + 8] > 0.0)
    };
    let desk = Desk::new();
    desk.write("t.csv", table("a,b,c,d,e,f,g,h,y", 700, row));
    let epochs = desk.json("train t.csv --epochs 40");
    let loss = |line: &Value| line["test_loss"].as_f64().unwrap();
    let best = best(&epochs);
    assert!(loss(best) < 0.58 && epochs.iter().all(|line| loss(line) >= loss(best)), "{best}");
    assert_ne!(best["epoch"], 40);
    let told = desk.run(&format!("train t.csv --epochs {} --out short", best["epoch"]));
    assert!(
        told.contains("on the 140 test rows") && told.contains("the commonest class"),
        "{told}"
    );
    assert!(desk.read("run/model.safetensors") == desk.read("short/model.safetensors"));
    Ok(())
}

#[test]
fn a_model_that_only_knows_the_commonest_class_is_called_that() {
    let desk = Desk::new();
    desk.write(
        "t.csv",
        table("amount,fraud", 2000, |i| format!("{},{}", i % 50, u8::from(i % 117 == 0))),
    );
    let (epochs, said) = desk.said("train t.csv --epochs 3");
    assert!(said.contains("no better than always predicting the commonest class"), "{said}");
    assert_eq!(epochs[2]["test_accuracy"], epochs[2]["baseline_accuracy"]);
    assert_eq!(epochs[2]["test_balanced_accuracy"], 0.5);
}
