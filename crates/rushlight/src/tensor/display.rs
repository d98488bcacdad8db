//! Printing, laid out and elided as PyTorch does it.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

use super::Data;
use crate::{DType, Result, Tensor};

// These are PyTorch's defaults.
/// Tensors with more elements than this show only the edges of each dimension.
const THRESHOLD: usize = 1000;
/// The positions that are then shown at each end.
const EDGE: usize = 3;
const LINE_WIDTH: usize = 80;
const DECIMALS: usize = 4;
/// Floats are in scientific notation if one's size is outside this range, zero apart.
const FIXED_POINT: RangeInclusive<f64> = 1e-4..=1e8;
/// They also are if the greatest is more than this many times the least.
const MOST_SPREAD: f64 = 1000.0;

const PREFIX: &str = "tensor(";

/// Prints as PyTorch does, with four decimals unless a precision is given: `{:.2}`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(PREFIX)?;
        let shown = self.has_values().then(|| Shown::of(self, f.precision().unwrap_or(DECIMALS)));
        match (&shown, self.data()) {
            (Some(Ok(shown)), _) => shown.write(f, 0, &shown.cells)?,
            (Some(Err(error)), _) | (_, Data::Failed(error)) => write!(f, "<{error}>")?,
            (None, Data::Batched(_)) => write!(f, "<one example>, size={:?}", self.shape())?,
            (None, _) => write!(f, "<traced>, size={:?}", self.shape())?,
        }
        if self.numel() == 0 && self.rank() > 1 {
            write!(f, ", size={:?}", self.shape())?;
        }
        if !self.device().is_cpu() {
            write!(f, ", device={}", self.device())?;
        }
        if !matches!(self.dtype(), DType::F32 | DType::I64 | DType::Bool) {
            write!(f, ", dtype={}", self.dtype())?;
        }
        f.write_str(")")
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The elements that are printed, as text.
struct Shown {
    /// For each dimension, how many positions are shown, and whether others lie between them.
    dims: Vec<(usize, bool)>,
    cells: Vec<String>,
    width: usize,
}

impl Shown {
    fn of(tensor: &Tensor, precision: usize) -> Result<Self> {
        let mut edges = tensor.detach();
        let mut dims = Vec::new();
        for (dim, &size) in tensor.shape().iter().enumerate() {
            let elided = tensor.numel() > THRESHOLD && size > 2 * EDGE;
            if elided {
                let ends = [0, size - EDGE].map(|start| edges.sliced(dim, start, EDGE, 1));
                edges = Tensor::cat(&ends, dim as isize)?;
            }
            dims.push((edges.shape()[dim], elided));
        }
        let cells: Vec<String> = match tensor.dtype() {
            DType::Bool => edges.to_vec::<bool>()?.iter().map(bool::to_string).collect(),
            dtype if dtype.is_floating_point() => format_floats(&edges.to_vec()?, precision),
            _ => edges.to_vec::<i64>()?.iter().map(i64::to_string).collect(),
        };
        Ok(Self { dims, width: cells.iter().map(String::len).max().unwrap_or(0), cells })
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, dim: usize, cells: &[String]) -> fmt::Result {
        if cells.is_empty() {
            return f.write_str("[]");
        }
        let Some(&(size, elided)) = self.dims.get(dim) else {
            return write!(f, "{:>1$}", cells[0], self.width);
        };
        let indent = PREFIX.len() + dim + 1;
        // The number of dimensions inside this one.
        let inner = self.dims.len() - dim - 1;
        let per_line = (LINE_WIDTH.saturating_sub(indent - 1) / (self.width + 2)).max(1);
        let mut items: Vec<_> = cells.chunks(cells.len() / size).map(Some).collect();
        if elided {
            items.insert(EDGE, None);
        }
        for (position, item) in items.into_iter().enumerate() {
            match position {
                0 => f.write_str("[")?,
                _ if inner == 0 && position % per_line != 0 => f.write_str(", ")?,
                _ => write!(f, ",{}{:indent$}", "\n".repeat(inner.max(1)), "")?,
            }
            match item {
                Some(cells) => self.write(f, dim + 1, cells)?,
                None => f.write_str(if inner == 0 { " ..." } else { "..." })?,
            }
        }
        f.write_str("]")
    }
}

/// One style suits all the values: whole numbers, fixed point, or scientific.
fn format_floats(values: &[f64], precision: usize) -> Vec<String> {
    let sizes = || values.iter().map(|x| x.abs()).filter(|x| x.is_finite() && *x != 0.0);
    let least = sizes().fold(f64::INFINITY, f64::min);
    let most = sizes().fold(0.0, f64::max);
    let scientific = most / least > MOST_SPREAD || sizes().any(|x| !FIXED_POINT.contains(&x));
    let whole = sizes().all(|x| x == libm::trunc(x));
    let format = |x: &f64| match x {
        _ if x.is_nan() => "nan".to_string(),
        _ if x.is_infinite() => x.to_string(),
        _ if scientific => {
            let text = format!("{x:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        _ if whole => format!("{x:.0}."),
        _ => format!("{x:.precision$}"),
    };
    values.iter().map(format).collect()
}
