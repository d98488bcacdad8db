//! Holds the library to the sample of PyTorch's results that `make_cases.py` writes.
//!
//! `RUSHLIGHT_CASES` names another folder that the script wrote.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rushlight::{DType, Tensor};
use serde_json::json;

use crate::case::{Case, CaseFile, Results, Suite, is_refusal};
use crate::table::Table;
use crate::{files, layers, ops, optim};

const SUITES: [(&str, Suite); 3] =
    [("layers", layers::run), ("ops", ops::run), ("optim", optim::run)];

#[test]
fn eager_calls_give_pytorchs_results() {
    check_all(false);
}

#[test]
fn compiled_calls_give_pytorchs_results() {
    check_all(true);
}

#[test]
fn every_known_name_has_a_case_with_results() {
    assert_covered("layers", layers::TABLES);
    assert_covered("ops", ops::TABLES);
    assert_covered("optim", optim::TABLES);
}

#[test]
fn a_wrong_result_is_noticed() {
    let expected = Tensor::from_slice(&[1e-9, f32::INFINITY, f32::NAN], 3).unwrap();
    let agrees = |values: [f32; 3], relative| {
        compare(&Tensor::from_slice(&values, 3).unwrap(), &expected, relative).is_ok()
    };
    assert!(agrees([0.0, f32::INFINITY, f32::NAN], false));
    assert!(!agrees([0.0, f32::INFINITY, f32::NAN], true));
    assert!(!agrees([1e-4, f32::INFINITY, f32::NAN], false));
    assert!(!agrees([1e-9, f32::MAX, f32::NAN], false));
    assert!(!agrees([1e-9, f32::INFINITY, 0.0], false));
    assert!(compare(&expected.to(DType::F64).unwrap(), &expected, false).is_err());
}

fn files_of(suite: &str) -> Vec<CaseFile> {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("sample");
    let folder = std::env::var_os("RUSHLIGHT_CASES").map_or(sample, PathBuf::from).join(suite);
    CaseFile::all_in(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()))
}

fn assert_covered<T>(suite: &str, tables: &[Table<T>]) {
    let mut missing = BTreeSet::from_iter(tables.iter().copied().flatten().map(|line| line.0));
    for file in files_of(suite) {
        for case in file.cases(false).filter(|case| case.json["results"].is_object()) {
            missing.remove(case.name);
        }
    }
    assert!(missing.is_empty(), "add {missing:?} to calls/, and run make_cases.py");
}

fn check_all(compiled: bool) {
    let mut failures = Vec::new();
    for (name, suite) in SUITES {
        for file in files_of(name) {
            for case in file.cases(compiled) {
                if let Err(reason) = check(&case, suite) {
                    failures.push(format!("{}: {reason}", case.id()));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{} cases fail:\n{}", failures.len(), failures.join("\n"));
}

fn check(case: &Case, suite: Suite) -> Result<(), String> {
    let must_refuse = case.json["error"] == true;
    match case.run(suite).ok_or("it panicked")? {
        Ok(_) if must_refuse => Err("PyTorch refuses this call".into()),
        Ok(results) => check_results(case, &results),
        Err(error) if must_refuse && is_refusal(&error) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

fn check_results(case: &Case, results: &Results) -> Result<(), String> {
    let expected = case.json["results"].as_object().ok_or("the case has no results")?;
    let found_keys = BTreeSet::from_iter(results.iter().map(|(key, _)| key));
    let expected_keys = BTreeSet::from_iter(expected.keys());
    if found_keys != expected_keys {
        return Err(format!("it gives {found_keys:?}, and PyTorch {expected_keys:?}"));
    }
    for (key, found) in results {
        let wanted = files::load(case.archive, &json!({ "tensor": expected[key] })).unwrap();
        compare(found, &wanted, case.json["match"] == "relative")
            .map_err(|difference| format!("{key} {difference}"))?;
    }
    Ok(())
}

/// The relative error that is allowed. Halves are computed in f32 and rounded a few times, so they
/// get 4 units in the last place; f32 gets 128, for long formulas; and f64 enough to notice any
/// step that was taken in f32.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 4.0 / 128.0,
        DType::F16 => 4.0 / 1024.0,
        DType::F32 => 128.0 * f64::from(f32::EPSILON),
        DType::F64 => 1e-10,
        _ => 0.0,
    }
}

/// Inputs are of the order of 1, so a smaller result may be what is left when such terms cancel.
/// It is allowed their error, unless the comparison is `relative`.
fn compare(found: &Tensor, wanted: &Tensor, relative: bool) -> Result<(), String> {
    let describe = |tensor: &Tensor| format!("{} {:?}", tensor.dtype(), tensor.shape());
    if describe(found) != describe(wanted) {
        return Err(format!("is {}, and PyTorch's {}", describe(found), describe(wanted)));
    }
    let tolerance = tolerance(wanted.dtype());
    let terms = if relative { 0.0 } else { 1.0 };
    let agree = |(&found, &wanted): (&f64, &f64)| {
        if wanted.is_finite() {
            (found - wanted).abs() <= tolerance * (wanted.abs() + terms)
        } else {
            found == wanted || found.is_nan() && wanted.is_nan()
        }
    };
    let [found, wanted] = [found, wanted].map(|tensor| tensor.to_vec::<f64>().unwrap());
    if found.iter().zip(&wanted).all(agree) {
        return Ok(());
    }
    Err(format!("is {found:?}, and PyTorch's {wanted:?}"))
}
