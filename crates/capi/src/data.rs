//! Iris, and preparing rows for training.

use rushlight::Tensor;
use rushlight::data::{self, Standardize};

use crate::call::{make, make_two, require};
use crate::types::{rush_status, rush_tensor};

/// 150 irises, in order of species: [150, 4] lengths in centimetres, and labels from 0 to 2. From
/// R. A. Fisher (1936), through the UCI Machine Learning Repository, under CC BY 4.0.
#[unsafe(no_mangle)]
pub extern "C" fn rush_iris(
    features: Option<&mut rush_tensor>,
    labels: Option<&mut rush_tensor>,
) -> rush_status {
    make_two([features, labels], || Ok(data::iris()?.into_tensors()))
}

/// The integers under `count`, in random order.
#[unsafe(no_mangle)]
pub extern "C" fn rush_randperm(count: usize, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(Tensor::randperm(count)?))
}

/// The rows of `x` and of `y`, in one random order.
#[unsafe(no_mangle)]
pub extern "C" fn rush_shuffle(
    x: rush_tensor,
    y: rush_tensor,
    shuffled_x: Option<&mut rush_tensor>,
    shuffled_y: Option<&mut rush_tensor>,
) -> rush_status {
    make_two([shuffled_x, shuffled_y], || {
        let x = x.get()?;
        let y = y.get()?;
        let rows = x.size(0)?;
        let others = y.size(0)?;
        require!(rows == others, RUSH_ERROR_SHAPE, "cannot shuffle {rows} rows with {others}");
        let order = x.device().scope(|| Tensor::randperm(rows))?;
        Ok((x.index_select(0, &order)?, y.index_select(0, &order)?))
    })
}

/// The mean and deviation of each feature over `rows`, which should be the training rows alone. A
/// feature that never varies has a deviation of 1.
#[unsafe(no_mangle)]
pub extern "C" fn rush_standardize_fit(
    rows: rush_tensor,
    mean: Option<&mut rush_tensor>,
    deviation: Option<&mut rush_tensor>,
) -> rush_status {
    make_two([mean, deviation], || {
        let fitted = Standardize::fit(&rows.get()?)?;
        Ok((fitted.mean.get(), fitted.std.get()))
    })
}

/// `(x - mean) / deviation`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_standardize(
    x: rush_tensor,
    mean: rush_tensor,
    deviation: rush_tensor,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(x.get()?.try_sub(mean.get()?)?.try_div(deviation.get()?)?))
}

/// For each label, a row of `classes` integers: 1 at the label, and 0 elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn rush_one_hot(
    labels: rush_tensor,
    classes: usize,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || Ok(labels.get()?.one_hot(classes)?))
}
