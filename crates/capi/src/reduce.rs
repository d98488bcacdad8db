//! Reductions, over all elements or along one dimension.

use rushlight::Keep;

use crate::call::{make, make_two};
use crate::types::{rush_status, rush_tensor};

/// The sum of all elements.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sum(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.sum(..)?))
}

/// Their mean.
#[unsafe(no_mangle)]
pub extern "C" fn rush_mean(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.mean(..)?))
}

/// The greatest.
#[unsafe(no_mangle)]
pub extern "C" fn rush_max(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.max()?))
}

/// The least.
#[unsafe(no_mangle)]
pub extern "C" fn rush_min(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.min()?))
}

/// The row-major position of the first greatest.
#[unsafe(no_mangle)]
pub extern "C" fn rush_argmax(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.argmax(..)?))
}

/// The row-major position of the first least.
#[unsafe(no_mangle)]
pub extern "C" fn rush_argmin(x: rush_tensor, out: Option<&mut rush_tensor>) -> rush_status {
    make(out, || Ok(x.get()?.argmin(..)?))
}

/// The sum along `dim`, which stays with size 1 if `keep` is true.
#[unsafe(no_mangle)]
pub extern "C" fn rush_sum_dim(
    x: rush_tensor,
    dim: isize,
    keep: bool,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        let x = x.get()?;
        Ok(if keep { x.sum(Keep(dim)) } else { x.sum(dim) }?)
    })
}

/// The mean along `dim`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_mean_dim(
    x: rush_tensor,
    dim: isize,
    keep: bool,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        let x = x.get()?;
        Ok(if keep { x.mean(Keep(dim)) } else { x.mean(dim) }?)
    })
}

/// The position of the first greatest along `dim`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_argmax_dim(
    x: rush_tensor,
    dim: isize,
    keep: bool,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        let x = x.get()?;
        Ok(if keep { x.argmax(Keep(dim)) } else { x.argmax(dim) }?)
    })
}

/// The position of the first least along `dim`.
#[unsafe(no_mangle)]
pub extern "C" fn rush_argmin_dim(
    x: rush_tensor,
    dim: isize,
    keep: bool,
    out: Option<&mut rush_tensor>,
) -> rush_status {
    make(out, || {
        let x = x.get()?;
        Ok(if keep { x.argmin(Keep(dim)) } else { x.argmin(dim) }?)
    })
}

/// The greatest along `dim`, and its position.
#[unsafe(no_mangle)]
pub extern "C" fn rush_max_dim(
    x: rush_tensor,
    dim: isize,
    keep: bool,
    values: Option<&mut rush_tensor>,
    indices: Option<&mut rush_tensor>,
) -> rush_status {
    make_two([values, indices], || {
        let x = x.get()?;
        Ok(if keep { x.max_dim(Keep(dim)) } else { x.max_dim(dim) }?)
    })
}

/// The least along `dim`, and its position.
#[unsafe(no_mangle)]
pub extern "C" fn rush_min_dim(
    x: rush_tensor,
    dim: isize,
    keep: bool,
    values: Option<&mut rush_tensor>,
    indices: Option<&mut rush_tensor>,
) -> rush_status {
    make_two([values, indices], || {
        let x = x.get()?;
        Ok(if keep { x.min_dim(Keep(dim)) } else { x.min_dim(dim) }?)
    })
}
