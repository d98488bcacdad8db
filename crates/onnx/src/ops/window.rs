//! The geometry that convolution and pooling share.

use rushlight::index::step;
use rushlight::{Result, Scalar, Tensor};

use super::call::size;
use super::{Call, shape::framed};
use crate::error::ensure;

/// Windows over the dimensions after batch and channel.
pub(super) struct Windows {
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
    /// How far past the padding the last window reaches, in ceiling mode.
    pub beyond: Vec<usize>,
}

/// The sizes after batch and channel.
pub(super) fn spatial(x: &Tensor) -> Result<&[usize]> {
    ensure!(x.rank() > 2, Shape, "expected [batch, channels, ..], not {:?}", x.shape());
    x.shape()[2..].iter().try_for_each(|&len| size("a size", len as i64, 0).map(drop))?;
    Ok(&x.shape()[2..])
}

impl Windows {
    /// As the attributes say, with the padding that they give in numbers.
    pub fn declared(n: &Call, sizes: &[usize]) -> Result<Self> {
        let dims = sizes.len();
        ensure!(!sizes.contains(&0), Shape, "the kernel {sizes:?} is empty");
        let mut before = n.sizes("pads", 2 * dims, 0)?;
        let strides = n.sizes("strides", dims, 1)?;
        let dilations = n.sizes("dilations", dims, 1)?;
        let after = before.split_off(dims);
        Ok(Self { sizes: sizes.to_vec(), strides, dilations, before, after, beyond: vec![0; dims] })
    }

    /// The same over `lens`, with automatic padding and ceiling mode worked out.
    pub fn over(n: &Call, lens: &[usize], sizes: &[usize]) -> Result<Self> {
        ensure!(lens.len() == sizes.len(), Shape, "a kernel of {sizes:?} does not suit {lens:?}");
        let mut windows = Self::declared(n, sizes)?;
        let mode = auto_pad(n)?;
        for (dim, &len) in lens.iter().enumerate() {
            let stride = windows.strides[dim];
            let span = windows.span(dim);
            if mode == "VALID" {
                (windows.before[dim], windows.after[dim]) = (0, 0);
            }
            if mode.starts_with("SAME") {
                let reach = len.div_ceil(stride).saturating_sub(1) * stride + span;
                let total = reach.saturating_sub(len);
                windows.before[dim] =
                    if mode == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) };
                windows.after[dim] = total - windows.before[dim];
            } else if n.flag("ceil_mode") {
                let padded = windows.before[dim] + len + windows.after[dim];
                let last = padded.saturating_sub(span).div_ceil(stride) * stride;
                // No window starts in the padding on the right.
                if last < windows.before[dim] + len {
                    windows.beyond[dim] = (last + span).saturating_sub(padded);
                }
            }
        }
        Ok(windows)
    }

    pub fn span(&self, dim: usize) -> usize {
        (self.sizes[dim] - 1) * self.dilations[dim] + 1
    }

    /// Whether the two sides differ so little that a convolution can do the padding itself.
    pub fn pads_evenly(&self) -> bool {
        self.before.iter().zip(&self.after).all(|(before, after)| *after <= before + 1)
    }

    /// `x` with `fill` in its padding.
    pub fn padded(&self, x: &Tensor, fill: impl Into<Scalar>) -> Result<Tensor> {
        frame(x, &self.before, &self.after, fill.into())
    }

    /// From a padded `x`, `[batch, channels, ..places, ..window]`.
    pub fn slid(&self, x: &Tensor, fill: impl Into<Scalar>) -> Result<Tensor> {
        let x = frame(x, &vec![0; self.sizes.len()], &self.beyond, fill.into())?;
        (0..self.sizes.len()).try_fold(x, |x, dim| {
            let whole = x.unfold(dim as isize + 2, self.span(dim), self.strides[dim])?;
            whole.slice(-1, step(.., self.dilations[dim]))
        })
    }

    /// The dimensions of one window in what [`slid`](Self::slid) gives.
    pub fn axes(&self) -> Vec<isize> {
        (-(self.sizes.len() as isize)..0).collect()
    }
}

pub(super) fn auto_pad(n: &Call) -> Result<&'static str> {
    n.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]).map(
        |mode| match mode {
            "" => "NOTSET",
            _ => mode,
        },
    )
}

fn frame(x: &Tensor, before: &[usize], after: &[usize], fill: Scalar) -> Result<Tensor> {
    if fill.to_f64() == 0.0 {
        return x
            .pad(before.iter().zip(after).rev().flat_map(|(&a, &b)| [a, b]).collect::<Vec<_>>());
    }
    let fill = Tensor::full_as((), fill, x.dtype())?;
    let sides = before.iter().zip(after).zip(2..);
    sides
        .into_iter()
        .try_fold(x.clone(), |x, ((&a, &b), axis)| framed(&x, axis, [a as i64, b as i64], &fill))
}

/// Each element's row-major position, in a tensor of this shape.
pub(super) fn positions(shape: &[usize]) -> Result<Tensor> {
    Tensor::arange(Tensor::zeros(shape)?.numel())?.reshape(shape)
}
