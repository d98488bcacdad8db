//! Sampling an image or a volume wherever a grid of coordinates says.

use rushlight_kernel::{Shape, Spec};

use super::Interpolation;
use super::interpolate::filter;
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::options;
use crate::tensor::shape::{check_size, resized, sizes};
use crate::{DType, Expr, IntoShape, Result, Tensor};

/// What [`Tensor::grid_sample`] finds outside its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest edge.
    Border,
    /// Mirror images, without end.
    Reflection,
}

options! {
    /// The options of [`Tensor::grid_sample`].
    pub struct GridSampleOptions {
        /// `Nearest`, `Bilinear` or `Bicubic`, for images and volumes alike.
        mode: Interpolation = Interpolation::Bilinear,
        /// What lies outside.
        padding_mode: GridPadding = GridPadding::Zeros,
        /// Whether -1 and 1 are the centres of the corner elements, rather than their outer edges.
        align_corners: bool = false,
    }
}

impl GridSampleOptions {
    /// A position among `len`, brought inside as the padding says.
    fn bounded<'a>(&self, mut at: Expr<'a>, len: usize) -> Expr<'a> {
        let last = (len - 1) as f64;
        let (low, span) = if self.align_corners { (0.0, last) } else { (-0.5, last + 1.0) };
        match self.padding_mode {
            GridPadding::Zeros => return at,
            GridPadding::Reflection if span > 0.0 => {
                let along = at.lt(low).select(low - at, at - low) % (2.0 * span);
                at = along.lt(span).select(along, 2.0 * span - along) + low;
            }
            _ => {}
        }
        at.gt(0).select(at.lt(last).select(at, last), 0)
    }

    /// The position and weight of one of `taps` around a `coordinate` in a dimension of `len`.
    fn tap<'a>(
        &self,
        coordinate: Expr<'a>,
        tap: Expr<'a>,
        taps: usize,
        len: usize,
    ) -> [Expr<'a>; 2] {
        let at = if self.align_corners {
            (coordinate + 1) * ((len - 1) as f64 / 2.0)
        } else {
            (coordinate + 1) * (len as f64 / 2.0) - 0.5
        };
        let inside = self.bounded(at, len);
        let cubic = at.floor() + tap - 1;
        let fraction = inside - inside.floor();
        match taps {
            1 => [inside.round(), at.constant(1)],
            2 => [inside.floor() + tap, tap.eq(0).select(1 - fraction, fraction)],
            _ => [self.bounded(cubic, len), filter(taps, -0.75, cubic - at)],
        }
    }
}

impl Tensor {
    /// Samples `[batch, channels, height, width]` at each `(x, y)` of a `grid`, which is
    /// `[batch, rows, columns, 2]` and runs from -1 to 1 across the input. A volume takes a grid
    /// of `(x, y, z)`.
    #[track_caller]
    pub fn grid_sample(&self, grid: &Tensor, options: GridSampleOptions) -> Result<Self> {
        op("grid_sample", || {
            sample(&self.autocast_beside(grid)?, &grid.autocast_beside(self)?, options)
        })
    }

    /// The grid that applies these `[batch, 2, 3]` or `[batch, 3, 4]` affine transforms in
    /// [`grid_sample`](Self::grid_sample), for an output of `shape`.
    #[track_caller]
    pub fn affine_grid(&self, shape: impl IntoShape, align_corners: bool) -> Result<Self> {
        op("affine_grid", || {
            self.expect_float()?;
            let shape = sizes(&shape.signed_sizes())?;
            let own = self.shape();
            let dims = shape.len().saturating_sub(2);
            let fits = matches!(dims, 2 | 3) && own == [shape[0], dims, dims + 1];
            ensure!(fits, Shape, "transforms of {own:?} do not suit an output of {shape:?}");
            let lens = &shape[2..];
            let points = Spec::contiguous(self.dtype(), &[lens.iter().product(), dims + 1]);
            check_size(&points.layout.shape)?;
            let points = Self::tabulate(points, self.device(), [], |i, []| {
                let mut place = i / (dims + 1);
                let mut value = i.constant(1);
                for (column, &len) in lens.iter().rev().enumerate() {
                    let twice = (place % len * 2 - (len as i64 - 1)).cast(self.dtype().widened());
                    let across = len.saturating_sub(align_corners.into()).max(1);
                    value = (i % (dims + 1)).eq(column).select(twice / across, value);
                    place = place / len;
                }
                value
            })?;
            let shape: Shape = shape[..1].iter().chain(lens).copied().chain([dims]).collect();
            crate::autocast(None, || points.matmul(&self.transposed(1, 2)))?.reshaped(&shape)
        })
    }
}

fn sample(x: &Tensor, grid: &Tensor, options: GridSampleOptions) -> Result<Tensor> {
    x.expect_float()?;
    x.expect_same_dtype(grid)?;
    let shape = x.shape();
    let found = grid.shape();
    let dims = x.rank().saturating_sub(2);
    let fits = matches!(dims, 2 | 3) && found.len() == dims + 2 && found[dims + 1] == dims;
    let fits = fits && found[0] == shape[0] && !shape[2..].contains(&0);
    ensure!(fits, Shape, "cannot sample an image or volume of {shape:?} at a grid of {found:?}");
    let taps = match (options.mode, dims) {
        (Interpolation::Nearest, _) => 1usize,
        (Interpolation::Bilinear, _) | (Interpolation::Trilinear, 3) => 2,
        (Interpolation::Bicubic, _) => 4,
        (mode, _) => bail!(Argument, "cannot sample {shape:?} by {mode:?} interpolation"),
    };
    check_size(&[&shape[..2], &found[1..=dims]].concat())?;
    #[cfg(any(not(target_os = "none"), target_pointer_width = "64"))]
    {
        use super::routine::resample;
        let GridSampleOptions { padding_mode, align_corners, .. } = options;
        if let Some(how) = resample::sampling(x, grid, taps, padding_mode, align_corners) {
            let wide = x.cast(DType::F32)?;
            let grid = grid.cast(DType::F32)?;
            let definition = move |x: &Tensor, grid: &Tensor| definition(x, grid, taps, options);
            return resample::grid_sample(&wide, &grid, how, definition)?.cast(x.dtype());
        }
    }
    definition(x, grid, taps, options)
}

/// Gathers `taps` elements along each dimension around each point, and adds them up by weight.
fn definition(
    x: &Tensor,
    grid: &Tensor,
    taps: usize,
    options: GridSampleOptions,
) -> Result<Tensor> {
    let shape = x.shape();
    let found = grid.shape();
    let dims = x.rank() - 2;
    let batch = shape[0];
    let channels = shape[1];
    let wide = x.dtype().widened();
    let corners = taps.pow(dims as u32);
    let points = found[1..=dims].iter().product();
    let all = [batch, channels, corners, points];
    check_size(&all)?;
    let result: Shape = shape[..2].iter().chain(&found[1..=dims]).copied().collect();

    // Each dimension adds to every corner's index and multiplies its weight.
    let constant = |value: i32, dtype| Tensor::filled(&[], value.into(), dtype, x.device());
    let mut found = [constant(0, DType::I64)?, constant(1, wide)?, constant(1, DType::Bool)?];
    let corner = Tensor::positions(corners, x.device())?.reshaped(&[corners, 1])?;
    let grid = grid.cast(wide)?.reshaped(&[batch, 1, 1, points, dims])?;
    for (dim, &len) in shape[2..].iter().enumerate() {
        let inputs = [&grid.select(-1, dims - 1 - dim)?, &corner, &found[0], &found[1], &found[2]];
        found = Tensor::zip_map(inputs, |[coordinate, corner, index, weight, inside]| {
            let tap = corner / taps.pow(dim as u32) % taps;
            let [at, share] = options.tap(coordinate, tap, taps, len);
            let within = at.ge(0) & at.lt(len);
            let at = within.select(at, 0).cast(DType::I64).minimum(len - 1);
            [index * len + at, weight * share, inside & within]
        })?;
    }
    let [index, weight, inside] = found;
    let flat = [batch, channels, corners * points];
    let index = index.reshaped(&resized(&flat, 1, 1))?.expanded(&flat)?;
    let values = x.cast(wide)?.flatten(2, -1)?.gathered_in_order(2, &index)?.reshaped(&all)?;
    let terms = Tensor::map_as([&values, &weight, &inside], wide, |[value, weight, inside]| {
        inside.select(value * weight, 0)
    })?;
    terms.summed(&[2], x.dtype())?.reshaped(&result)
}
