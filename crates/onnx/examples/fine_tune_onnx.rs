//! Fine-tunes an imported ONNX model on the built-in digits, and exports the result.
//!
//! `fine_tune_onnx [IN.onnx [OUT.onnx]]` takes any model from `[batch, 64]` pixels to 10 scores.
//! Without one, it first makes a model that has only ever seen digits upside down.

use std::path::{Path, PathBuf};

use rushlight::prelude::*;
use rushlight_onnx::{ExportOptions, Model, export};

fn main() -> Result<()> {
    manual_seed(0)?;
    let [train, test] = data::digits()?.random_split([0.8, 0.2], 0)?;
    let (train, test) = (train.all()?, test.all()?);
    let folder = tempfile::tempdir()?;
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    let given = paths.next();
    let (from, to) = (folder.path().join("given.onnx"), folder.path().join("tuned.onnx"));
    let (from, to) = (given.clone().unwrap_or(from), paths.next().unwrap_or(to));
    if given.is_none() {
        let model =
            nn::sequential![nn::Linear::new(64, 64)?, Tensor::gelu, nn::Linear::new(64, 10)?];
        fit(&model, &train.0.flip(1)?, &train.1)?;
        save(&model, &from)?;
    }

    let model = Model::open(&from)?;
    println!("{model:?} has {} parameters", model.parameter_count());
    let before = accuracy(&model, &test)?;
    fit(&model, &train.0, &train.1)?;
    save(&model, &to)?;
    let after = accuracy(&Model::open(&to)?, &test)?;
    println!("accuracy {:.1}% before, {:.1}% after", 100.0 * before, 100.0 * after);
    assert!(given.is_some() || (before < 0.6 && after > 0.93));
    Ok(())
}

/// An imported model trains as any other layer does.
fn fit(model: &impl Layer, x: &Tensor, y: &Tensor) -> Result<()> {
    model.train()?;
    let optimizer = optim::AdamW::new(model.parameters(), 1e-2)?;
    let step = compile(|x: &Tensor, y: &Tensor| {
        optimizer.step(nn::cross_entropy(&model.forward(x)?, y)?.backward()?)
    });
    for _ in 0..300 {
        let rows = Tensor::randint(0, y.numel() as i64, [64])?;
        step.call((&x.index_select(0, &rows)?, &y.index_select(0, &rows)?))?;
    }
    model.eval()
}

fn save(model: &impl Layer, path: &Path) -> Result<()> {
    let options = ExportOptions::default().inputs(["pixels"]).dynamic("pixels", 0, "batch");
    export(path, model, |x: &Tensor| model.forward(x), &Tensor::zeros([1, 64])?, options)
}

fn accuracy(model: &Model, (x, y): &(Tensor, Tensor)) -> Result<f32> {
    let scores = model.run(&[x.into()])?;
    scores[0].tensor()?.argmax(-1)?.eq(y)?.to(DType::F32)?.mean(..)?.item()
}
