//! Operators on boxes. Their work depends on where the boxes are, so those are read to the host.

use rushlight::{Keep, Result, Tensor};

use super::call::size;
use super::{Call, Operator, plain, same};
use crate::error::ensure;
use crate::memory;

/// The most samples along one side of a region.
const MAX_SAMPLES: usize = 1 << 16;

pub(super) const OPERATORS: &[Operator] =
    &[same("RoiAlign", align), same("MaxRoiPool", max_pool), plain("NonMaxSuppression", suppress)];

/// `f` of each region's image and corners, stacked.
fn regions(
    x: &Tensor,
    boxes: impl Iterator<Item = (i64, [f64; 4])>,
    bins: [usize; 2],
    f: impl Fn(&Tensor, [f64; 4]) -> Result<Tensor>,
) -> Result<Tensor> {
    let [_, channels, height, width] = x.sizes()?;
    ensure!(height > 0 && width > 0, Shape, "the images {:?} are empty", x.shape());
    ensure!(
        bins.iter().all(|&count| count <= MAX_SAMPLES),
        Unsupported,
        "the output {bins:?} is too large"
    );
    let pooled = boxes.map(|(image, corners)| f(&x.select(0, image)?, corners));
    match pooled.collect::<Result<Vec<_>>>()? {
        none if none.is_empty() => Tensor::full_as([0, channels, bins[0], bins[1]], 0, x.dtype()),
        pooled => Tensor::stack(&pooled, 0),
    }
}

fn align(n: &Call) -> Result<Tensor> {
    let transform =
        n.choice("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?;
    let centred = transform == "half_pixel" && n.opset >= 16;
    let scale = n.float("spatial_scale", 1.0);
    let bins = [n.count("output_height", Some(1))?, n.count("output_width", Some(1))?];
    let ratio = size("sampling_ratio", n.int("sampling_ratio", 0), 0)?;
    let averages = n.choice("mode", &["avg", "max"])? == "avg";
    // Along one axis: each sample's two neighbours times their weights, as `[bins, samples, 2]`.
    let sample = |x: &Tensor, axis: isize, ends: [f64; 2], bins: usize| {
        let [start, end] = ends.map(|at| at * scale - if centred { 0.5 } else { 0.0 });
        let bin = if centred { end - start } else { (end - start).max(1.0) } / bins as f64;
        let len = x.size(axis)? as f64;
        let samples = if ratio > 0 { ratio } else { bin.ceil() as usize };
        ensure!(samples.saturating_mul(bins) <= MAX_SAMPLES, Unsupported, "a region is too large");
        let mut places = Vec::new();
        let mut weights = Vec::new();
        for number in 0..bins * samples.max(1) {
            let at = start + (number as f64 + 0.5) * bin / samples as f64;
            let counts = f64::from((-1.0..=len).contains(&at));
            let at = at.max(0.0).min(len - 1.0);
            places.extend([at as i64, (at + 1.0).min(len - 1.0) as i64]);
            weights.extend([1.0 - at.fract(), at.fract()].map(|weight| (weight * counts) as f32));
        }
        let weights = super::along(&Tensor::from_slice(&weights, weights.len())?, axis, x.rank())?;
        let found = x.index_select(axis, &Tensor::from_slice(&places, places.len())?)?;
        found.try_mul(weights.to(x.dtype())?)?.unflatten(axis, (bins, -1, 2))
    };
    let corners = n.read::<f64>(1)?;
    let images = n.read::<i64>(2)?;
    ensure!(
        corners.len() == 4 * images.len(),
        Shape,
        "each region needs four numbers and an image"
    );
    let boxes = images.into_iter().zip(corners.as_chunks().0.iter().copied());
    regions(&n.x(0)?, boxes, bins, |image, [left, top, right, bottom]| {
        let terms = sample(&sample(image, 1, [top, bottom], bins[0])?, 4, [left, right], bins[1])?;
        if averages { terms.sum([3, 6])?.mean([2, 4]) } else { terms.amax([2, 3, 5, 6]) }
    })
}

fn max_pool(n: &Call) -> Result<Tensor> {
    let bins = n.sizes("pooled_shape", 2, 1)?;
    let scale = n.float("spatial_scale", 1.0);
    let rows = n.read::<f64>(1)?;
    // Along one axis: the greatest in each bin, and which bins are empty.
    let pool = |x: &Tensor, axis: isize, ends: [f64; 2], bins: usize| {
        let [start, end] = ends.map(|at| (at * scale).round());
        let len = x.size(axis)?;
        let bin = (end - start + 1.0).max(1.0) as f32 / bins as f32;
        let one = |number: usize| {
            let edges = [(number as f32 * bin).floor(), ((number + 1) as f32 * bin).ceil()];
            let [low, high] = edges.map(|edge| ((start + f64::from(edge)) as usize).min(len));
            if high > low {
                x.narrow(axis, low, high - low)?.amax(Keep(axis))
            } else {
                Ok(x.narrow(axis, 0, 1)?.zeros_like())
            }
        };
        Tensor::cat(&(0..bins).map(one).collect::<Result<Vec<_>>>()?, axis)
    };
    let boxes = rows.as_chunks().0.iter().map(|&[image, a, b, c, d]| (image as i64, [a, b, c, d]));
    regions(&n.x(0)?, boxes, [bins[0], bins[1]], |image, [left, top, right, bottom]| {
        pool(&pool(image, 1, [top, bottom], bins[0])?, 2, [left, right], bins[1])
    })
}

fn suppress(n: &Call) -> Result<Tensor> {
    let ([batch, classes, count], found) = (n.x(1)?.sizes()?, n.x(0)?.sizes()?);
    ensure!(
        found == [batch, count, 4],
        Shape,
        "the boxes must be [{batch}, {count}, 4], not {found:?}"
    );
    let most = n.item::<i64>(2)?.unwrap_or(0);
    let overlap = n.item::<f32>(3)?.unwrap_or(0.0);
    let least = n.item::<f32>(4)?;
    let centred = n.flag("center_point_box");
    // Each box as its low and high edge along each axis.
    let edges = |&[a, b, c, d]: &[f32; 4]| {
        if centred {
            [[a - c / 2.0, a + c / 2.0], [b - d / 2.0, b + d / 2.0]]
        } else {
            [[a.min(c), a.max(c)], [b.min(d), b.max(d)]]
        }
    };
    let boxes = memory::collect(n.read(0)?.as_chunks().0.iter().map(edges))?;
    let area = |edges: [[f32; 2]; 2]| {
        edges.map(|[low, high]| (high - low).max(0.0)).iter().product::<f32>()
    };
    let clash = |a: [[f32; 2]; 2], b: [[f32; 2]; 2]| {
        let shared =
            area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
        shared / (area(a) + area(b) - shared) > overlap
    };
    let most_kept = count.min(most.max(0) as usize);
    let mut chosen = memory::with_capacity(3 * batch * classes * most_kept)?;
    for (row, scores) in n.read::<f32>(1)?.chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..];
        let mut kept = memory::with_capacity::<usize>(most_kept)?;
        let mut order = memory::collect(0..count)?;
        order.retain(|&at| least.is_none_or(|least| scores[at] > least));
        order.sort_unstable_by(|&a, &b| scores[b].total_cmp(&scores[a]).then(a.cmp(&b)));
        for at in order {
            if (kept.len() as i64) < most
                && !kept.iter().any(|&other| clash(boxes[other], boxes[at]))
            {
                kept.push(at);
            }
        }
        chosen.extend(kept.into_iter().flat_map(|at| [row / classes, row % classes, at]));
    }
    super::create::vector(&chosen)?.reshape([chosen.len() / 3, 3])
}
