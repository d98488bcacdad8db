//! Preparing a table.

use rushlight::data::table::{self, Preparation, PrepareOptions, Task};
use rushlight::io::{CsvOptions, Table};
use rushlight::prelude::*;

use crate::{assert_close, assert_refused};

const PLANTS: &str =
    "size,soil,kind\n1,clay,short\n?,sand,tall\n8,,tall\n2,sand,short\n9,clay,tall\n";

fn read(text: &str) -> Result<Table> {
    Table::from_csv_bytes(text.as_bytes(), CsvOptions::default().allow_missing(true))
}

#[test]
fn a_saved_preparation_scales_new_rows_as_the_training_rows() -> Result<()> {
    let prepared = table::prepare(read(PLANTS)?, PrepareOptions::default().test_share(0.0))?;
    let preparation = Preparation::from_json(&prepared.preparation.to_json())?;
    assert_eq!(preparation, prepared.preparation);
    assert_eq!(preparation.classes().unwrap(), ["short", "tall"]);

    let options = preparation.csv_options(CsvOptions::default());
    let new = Table::from_csv_bytes(b"soil,size\npeat,10\nsand,\n", options)?;
    assert_eq!(preparation.notes(&new).len(), 2);
    let inputs = preparation.inputs(new)?.all()?;
    // The sizes have a mean of 5 and a variance of 12.5.
    assert_close(&inputs.select(0, 0)?, &[std::f64::consts::SQRT_2, 0.0, 0.0]);
    assert!(inputs.to_vec::<f32>()?[3].is_nan());
    let raw = preparation.scale_raw(&tensor![[10.0f32, 0.0, 0.0]])?;
    assert_close(&(raw - inputs.narrow(0, 0, 1)?), &[0.0; 3]);

    let features = preparation.features()?;
    let head = nn::Linear::new(features.width(), 2)?;
    let scores = nn::sequential![features, head].forward(&inputs)?.to_vec::<f32>()?;
    assert!(scores.len() == 4 && scores.iter().all(|score| score.is_finite()));
    assert_refused(preparation.inputs(read(PLANTS)?), "other columns");
    Ok(())
}

#[test]
fn gaps_never_reach_a_tensor_unprepared() -> Result<()> {
    assert_refused(read(PLANTS)?.to_tensor(), "\"size\" has missing values");
    assert_refused(Table::from_csv_bytes(PLANTS.as_bytes(), CsvOptions::default()), "row 3");
    let regress = PrepareOptions::default().task(Task::Regress);
    assert_refused(table::prepare(read(PLANTS)?, regress), "holds text");
    Ok(())
}
