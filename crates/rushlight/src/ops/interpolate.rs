//! Resizing. Every mode is separable, so each dimension in turn gathers a few taps for each
//! output, and adds them up by weight.

use alloc::vec::Vec;

use rushlight_kernel::{Shape, Spec};

use super::window::per_dim;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::setters;
use crate::tensor::shape::{Signed, check_size};
use crate::trace::arrays;
use crate::{DType, Expr, IntoShape, Result, Tensor};

/// How to find a value between a tensor's elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// One element. In resizing it is the one at or before the output's corner, as in OpenCV.
    #[default]
    Nearest,
    /// The element under the output's centre, as in Pillow.
    NearestExact,
    /// Linear, in one dimension.
    Linear,
    /// Linear, in two dimensions.
    Bilinear,
    /// Linear, in three dimensions.
    Trilinear,
    /// Cubic, in two dimensions.
    Bicubic,
    /// The mean of what the output covers, as adaptive average pooling.
    Area,
}

/// The options of [`Tensor::interpolate`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct InterpolateOptions {
    mode: Interpolation,
    align_corners: Option<bool>,
    antialias: bool,
}

setters! { InterpolateOptions:
    /// How to interpolate; [`Nearest`](Interpolation::Nearest) by default.
    mode: Interpolation;
    /// Whether a linear or cubic mode lines up the centres of the corner elements, rather than
    /// their outer edges, as it does by default.
    align_corners: impl Into<Option<bool>> => align_corners.into();
    /// Whether a bilinear or bicubic filter widens when shrinking, so that every element counts,
    /// as in Pillow. By default it does not.
    antialias: bool;
}

impl Tensor {
    /// Resizes the one to three spatial dimensions of `[batch, channels, ..]` to `size`.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// let options = nn::InterpolateOptions::default().mode(nn::Interpolation::Linear);
    /// let y = tensor![[[0.0, 4.0]]].interpolate(4, options)?;
    /// assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), rushlight::Error>(())
    /// ```
    #[track_caller]
    pub fn interpolate(&self, size: impl IntoShape, options: InterpolateOptions) -> Result<Self> {
        op("interpolate", || resize(self, &size.signed_sizes(), None, options))
    }

    /// As [`interpolate`](Self::interpolate), by one factor or one for each spatial dimension.
    /// Sizes round down.
    #[track_caller]
    pub fn interpolate_by(
        &self,
        scale_factor: &[f64],
        options: InterpolateOptions,
    ) -> Result<Self> {
        op("interpolate", || {
            let lens = spatial(self)?;
            let valid = scale_factor.iter().all(|&factor| factor > 0.0);
            ensure!(valid, Argument, "the factors must be positive, not {scale_factor:?}");
            let factors: Vec<f64> = match scale_factor {
                [one] => alloc::vec![*one; lens.len()],
                all if all.len() == lens.len() => all.into(),
                all => bail!(Argument, "the factors {all:?} do not suit the sizes {lens:?}"),
            };
            let size =
                lens.iter().zip(&factors).map(|(&len, factor)| (len as f64 * factor) as isize);
            resize(self, &size.collect::<Signed>(), Some(&factors), options)
        })
    }
}

fn spatial(x: &Tensor) -> Result<&[usize]> {
    let shape = x.shape();
    let valid = matches!(shape.len(), 3..=5) && !shape[1..].contains(&0);
    ensure!(valid, Shape, "expected a batch, channels and one to three sizes, not {shape:?}");
    Ok(&shape[2..])
}

fn resize(
    x: &Tensor,
    size: &[isize],
    factors: Option<&[f64]>,
    options: InterpolateOptions,
) -> Result<Tensor> {
    use Interpolation::*;
    let (InterpolateOptions { mode, align_corners, antialias }, lens) = (options, spatial(x)?);
    let dims = lens.len();
    let taps = match (mode, dims) {
        (Nearest | NearestExact | Area, _) => 1,
        (Linear, 1) | (Bilinear, 2) | (Trilinear, 3) => 2,
        (Bicubic, 2) => 4,
        _ => bail!(Shape, "{mode:?} interpolation does not suit the shape {:?}", x.shape()),
    };
    ensure!(taps > 1 || align_corners.is_none(), Argument, "{mode:?} has no corners to align");
    ensure!(!antialias || (taps > 1 && dims == 2), Argument, "{mode:?} cannot antialias");
    if mode == Area {
        return x.adaptive_avg_pooled(dims, size);
    }
    let x = &x.in_safe_dtype()?;
    let counts = per_dim("output size", size, dims, 1)?;
    let wide = x.dtype().widened().max(DType::F32);
    let aligned = align_corners == Some(true);
    let mut y = if taps == 1 { x.clone() } else { x.expect_float().and_then(|()| x.cast(wide))? };
    // Whole rows are the cheapest to blend, so the last dimension goes when the tensor is smallest.
    let shrinks = !arrays::is_active() && counts[dims - 1] < lens[dims - 1];
    for turn in 0..dims {
        let i = if shrinks { turn } else { dims - 1 - turn };
        let len = lens[i];
        let count = counts[i];
        let step = match factors {
            _ if aligned && count == 1 => 0.0,
            _ if aligned => (len - 1) as f64 / (count - 1) as f64,
            // PyTorch forgets the factor where it keeps or doubles the size of an image.
            Some(factors) if !(mode == Nearest && dims == 2 && [len, 2 * len].contains(&count)) => {
                1.0 / factors[i]
            }
            _ => len as f64 / count as f64,
        };
        let axis = Axis { dim: i + 2, len, count, step, taps, wide };
        y = match mode {
            _ if len == count && (step == 1.0 || taps == 2 || antialias) => y,
            Nearest => axis.nearest(&y, 0.0)?,
            NearestExact => axis.nearest(&y, 0.5)?,
            _ if antialias => axis.smoothed(&y)?,
            _ => axis.sampled(&y, aligned)?,
        };
    }
    y.cast(x.dtype())
}

/// One dimension, going from `len` elements to `count`.
struct Axis {
    dim: usize,
    len: usize,
    count: usize,
    /// The distance between outputs, in inputs.
    step: f64,
    /// The width of the filter.
    taps: usize,
    /// The dtype of coordinates.
    wide: DType,
}

/// From an output's number and a tap's, to the tap's position and weight.
type Filter<'f> = &'f dyn for<'a> Fn(Expr<'a>, Expr<'a>) -> [Expr<'a>; 2];

impl Axis {
    fn nearest(&self, x: &Tensor, offset: f64) -> Result<Tensor> {
        x.picked(self.dim, self.count, &|i| {
            ((i.cast(self.wide) + offset) * self.step).cast(DType::I64).minimum(self.len - 1)
        })
    }

    fn sampled(&self, x: &Tensor, aligned: bool) -> Result<Tensor> {
        self.filtered(x, self.taps, false, &|i, tap| {
            let centre = if aligned { i * self.step } else { (i + 0.5) * self.step - 0.5 };
            let position = centre.floor() + tap - (self.taps / 2 - 1);
            [position, filter(self.taps, -0.75, position - centre)]
        })
    }

    fn smoothed(&self, x: &Tensor) -> Result<Tensor> {
        let width = self.step.max(1.0);
        let reach = (self.taps / 2) as f64 * width;
        let taps = (libm::ceil(2.0 * reach) as usize).saturating_add(1).min(self.len);
        self.filtered(x, taps, true, &|i, tap| {
            let centre = (i + 0.5) * self.step;
            let position = (centre - reach + 0.5).floor().maximum(0) + tap;
            let weight = filter(self.taps, -0.5, (position + 0.5 - centre) / width);
            [position, position.lt(self.len).select(weight, 0)]
        })
    }

    fn filtered(&self, x: &Tensor, taps: usize, normalize: bool, filter: Filter) -> Result<Tensor> {
        let dim = self.dim;
        let count = self.count;
        let wide = self.wide;
        let mut shape = Shape::from_elem(1, x.rank() - dim + 1);
        shape[..2].copy_from_slice(&[taps, count]);
        check_size(&shape)?;
        let table = |dtype, column: usize| {
            Tensor::tabulate(Spec::contiguous(dtype, &shape), x.device(), [], |i, []| {
                let [position, weight] = filter((i % count).cast(wide), (i / count).cast(wide));
                [position.cast(DType::I64).maximum(0).minimum(self.len - 1), weight][column]
            })
        };
        let positions = table(DType::I64, 0)?;
        let mut weights = table(wide, 1)?;
        if normalize {
            weights = weights.try_div(weights.summed(&[0], wide)?)?;
        }
        #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
        if let Some(y) = super::routine::resample::resize(x, dim, &positions, &weights)? {
            return Ok(y);
        }
        let tap = |tap: usize| {
            let index =
                positions.select(0, tap)?.reshaped(&[count])?.spread_along(dim, x.shape())?;
            Ok::<_, crate::Error>((x.gathered_in_order(dim, &index)?, weights.select(0, tap)?))
        };
        let (values, weight) = tap(0)?;
        (1..taps).map(tap).try_fold(values.try_mul(weight)?, |sum, tap| {
            let (values, weight) = tap?;
            Tensor::map_as([&sum, &values, &weight], wide, |[sum, value, weight]| {
                sum + value * weight
            })
        })
    }
}

/// The weight at `offset` from the centre: a triangle for two taps, and for four Keys' cubic with
/// a `slope` at 1.
pub(super) fn filter(taps: usize, slope: f64, offset: Expr<'_>) -> Expr<'_> {
    let x = offset.abs();
    if taps == 2 {
        return (1 - x).relu();
    }
    let near = (x * (slope + 2.0) - (slope + 3.0)) * x * x + 1;
    x.le(1).select(near, x.lt(2).select((((x - 5) * x + 8) * x - 4) * slope, 0))
}
