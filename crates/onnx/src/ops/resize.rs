//! Resizing and sampling images. A resize goes axis by axis, as a weighted sum of a few lookups.

use rushlight::nn::{GridPadding, GridSampleOptions, Interpolation};
use rushlight::{Result, Tensor};

use super::call::axes;
use super::create::shape;
use super::{Call, Operator, along, same, widened};
use crate::error::{bail, ensure};
use crate::memory;

/// The most lookups in the table for one axis.
const MAX_TAPS: f64 = (1 << 24) as f64;
const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

pub(super) const OPERATORS: &[Operator] = &[
    same("Resize", resize),
    same("Upsample", resize),
    same("GridSample", grid_sample),
    same("AffineGrid", |n| n.x(0)?.affine_grid(shape(&n.read(1)?)?, n.flag("align_corners"))),
];

fn grid_sample(n: &Call) -> Result<Tensor> {
    let mode = match n.choice("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])? {
        "nearest" => Interpolation::Nearest,
        "cubic" | "bicubic" => Interpolation::Bicubic,
        _ => Interpolation::Bilinear,
    };
    let padding = match n.choice("padding_mode", &["zeros", "border", "reflection"])? {
        "zeros" => GridPadding::Zeros,
        "border" => GridPadding::Border,
        _ => GridPadding::Reflection,
    };
    let options = GridSampleOptions::default().mode(mode).padding_mode(padding);
    let x = n.x(0)?;
    let float = if x.dtype().is_floating_point() { x.dtype() } else { rushlight::DType::F32 };
    x.to(float)?.grid_sample(&n.x(1)?.to(float)?, options.align_corners(n.flag("align_corners")))
}

/// How one axis is resized.
struct Stretch {
    axis: isize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part of the input that is kept, as fractions of it.
    crop: [f64; 2],
}

fn stretches(n: &Call, x: &Tensor) -> Result<Vec<Stretch>> {
    let read = |input| n.given(input).map_or(Ok(Vec::new()), |_| n.read::<f64>(input));
    let (crops, scales, sizes) = match n.floats("scales") {
        Some(scales) => {
            (Vec::new(), scales.iter().map(|&scale| scale.into()).collect(), Vec::new())
        }
        None if n.opset < 11 => (Vec::new(), read(1)?, Vec::new()),
        None => (read(1)?, read(2)?, read(3)?),
    };
    let axes = axes(n.ints("axes"), x.rank())?;
    let lens = axes.iter().map(|&axis| x.shape()[axis as usize] as f64);
    let count = axes.len();
    let fits = scales.len() + sizes.len() == count && (scales.is_empty() || sizes.is_empty());
    ensure!(fits, Shape, "it needs {count} scales or {count} sizes");
    let ratios = sizes.iter().zip(lens.clone()).map(|(size, len)| size / len);
    let common =
        match n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
            "stretch" => None,
            "not_larger" => ratios.reduce(f64::min),
            _ => ratios.reduce(f64::max),
        };
    let stretch = |(at, len): (usize, f64)| {
        let (scale, to) = match (common, sizes.get(at)) {
            (Some(scale), _) => (scale, (scale * len).round()),
            (None, Some(&size)) => (size / len, size),
            // Scales are f32, and runtimes multiply them as such.
            (None, None) => (scales[at], (scales[at] as f32 * len as f32).floor().into()),
        };
        let valid = to == len || to == 0.0 || (scale > 0.0 && len > 0.0 && to > 0.0);
        ensure!(valid && to.max(len) <= MAX_TAPS, Shape, "cannot resize {len} to {to}");
        let crop =
            if crops.len() == 2 * count { [crops[at], crops[count + at]] } else { [0.0, 1.0] };
        Ok(Stretch { axis: axes[at], from: len as usize, to: to as usize, scale, crop })
    };
    lens.enumerate().map(stretch).collect()
}

impl Stretch {
    /// Where in the input a place in the output lies.
    fn source(&self, transform: &str, place: usize) -> f64 {
        let at = place as f64;
        let from = self.from as f64;
        let to = self.to as f64;
        let (centred, [start, end]) = ((at + 0.5) / self.scale - 0.5, self.crop);
        match transform {
            "align_corners" | "pytorch_half_pixel" if self.to == 1 => 0.0,
            "tf_crop_and_resize" if self.to == 1 => (start + end) / 2.0 * (from - 1.0),
            "tf_crop_and_resize" => {
                at * (end - start) * (from - 1.0) / (to - 1.0) + start * (from - 1.0)
            }
            "align_corners" => at * (from - 1.0) / (to - 1.0),
            "asymmetric" => at / self.scale,
            "tf_half_pixel_for_nn" => centred + 0.5,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (self.scale * from)) + centred,
            _ => centred,
        }
    }

    fn pick(&self, x: &Tensor, places: impl ExactSizeIterator<Item = f64>) -> Result<Tensor> {
        let places =
            memory::collect(places.map(|at| (at as i64).min(self.from as i64 - 1).max(0)))?;
        x.index_select(self.axis, &Tensor::from_slice(&places, places.len())?)
    }

    fn nearest(&self, n: &Call, x: &Tensor, sources: &[f64]) -> Result<Tensor> {
        let round: fn(f64) -> f64 = match n
            .choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?
        {
            _ if n.opset < 11 && self.scale < 1.0 => f64::ceil,
            _ if n.opset < 11 => f64::floor,
            "round_prefer_floor" => |at| (at - 0.5).ceil(),
            "round_prefer_ceil" => |at| (at + 0.5).floor(),
            "floor" => f64::floor,
            _ => f64::ceil,
        };
        // A scale is no more exact than an f32: with 0.2, place 1 must come from 5, not 4.9999999.
        self.pick(x, sources.iter().map(|&at| round(f64::from(at as f32))))
    }

    fn filtered(&self, n: &Call, x: &Tensor, sources: &[f64], cubic: bool) -> Result<Tensor> {
        let squeeze = if n.flag("antialias") { self.scale.min(1.0) } else { 1.0 };
        let a = n.float("cubic_coeff_a", -0.75);
        let excludes = n.flag("exclude_outside");
        let reach = (if cubic { 2.0 } else { 1.0 } / squeeze).ceil();
        ensure!(2.0 * reach * self.to as f64 <= MAX_TAPS, Unsupported, "the filter is too large");
        let taps = 2 * reach as usize;
        let mut places = memory::with_capacity(taps * sources.len())?;
        let mut weights = memory::with_capacity(taps * sources.len())?;
        for source in sources {
            let around = (0..taps).map(|tap| source.floor() + 1.0 - reach + tap as f64);
            let weight = |place: f64| match (place - source).abs() * squeeze {
                _ if excludes && !(0.0..self.from as f64).contains(&place) => 0.0,
                d if !cubic => (1.0 - d).max(0.0),
                d if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
                d if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
                _ => 0.0,
            };
            let total: f64 = around.clone().map(weight).sum();
            weights.extend(around.clone().map(|place| weight(place) / total));
            places.extend(around);
        }
        let weights =
            rushlight::Device::cpu().scope(|| Tensor::from_slice(&weights, weights.len()))?;
        let weights = along(&weights.to(x.dtype())?.to(x.device())?, self.axis, x.rank())?;
        let split = |x: Tensor| x.unflatten(self.axis, [self.to, taps]);
        split(self.pick(x, places.into_iter())?)?.try_mul(split(weights)?)?.sum(self.axis + 1)
    }
}

fn resize(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let mode = n.choice("mode", &["nearest", "linear", "bilinear", "cubic"])?;
    let transform = if n.opset < 11 {
        "asymmetric"
    } else {
        n.choice("coordinate_transformation_mode", TRANSFORMS)?
    };
    let crops = transform == "tf_crop_and_resize";
    let floats = x.dtype().is_floating_point();
    let mut y = match mode {
        "nearest" => x.clone(),
        _ if floats => widened(&x)?,
        _ if x.dtype() == rushlight::DType::Bool => bail!(DType, "bools cannot be interpolated"),
        _ => x.to(rushlight::DType::F32)?,
    };
    let mut outside = Tensor::full((), false)?;
    for stretch in stretches(n, &x)? {
        let sources =
            memory::collect((0..stretch.to).map(|place| stretch.source(transform, place)))?;
        if stretch.from == stretch.to
            && sources.iter().zip(0..).all(|(&at, place)| at == f64::from(place))
        {
            continue;
        }
        y = match mode {
            _ if stretch.to == 0 => y.narrow(stretch.axis, 0, 0)?,
            "nearest" => stretch.nearest(n, &y, &sources)?,
            _ => stretch.filtered(n, &y, &sources, mode == "cubic")?,
        };
        let lost =
            memory::collect(sources.iter().map(|&at| at < 0.0 || at > stretch.from as f64 - 1.0))?;
        if crops {
            outside = outside.logical_or(along(
                &Tensor::from_slice(&lost, lost.len())?,
                stretch.axis,
                y.rank(),
            )?)?;
        }
    }
    if crops {
        y = y.masked_fill(&outside, n.float("extrapolation_value", 0.0))?;
    }
    match (floats, n.element(0)?.range()) {
        (false, (low, high)) if mode != "nearest" => y.round().clamp(low as f64, high as f64),
        _ => y.to(x.dtype()),
    }
}
