//! Pooling. The library's pools serve where they can say the same; window views serve the rest.

use rushlight::nn::PoolOptions;
use rushlight::{Keep, Result, Scalar, Tensor};

use super::create::shape;
use super::window::{Windows, positions, spatial};
use super::{Call, Operator, many, same, widened};
use crate::Value;
use crate::error::ensure;

pub(super) const OPERATORS: &[Operator] = &[
    many("MaxPool", max_pool),
    same("AveragePool", |n| average(n, &n.x(0)?)),
    same("LpPool", |n| {
        let x = n.x(0)?;
        let windows = windows(n, &x)?;
        lp(n, &x, |powers| windows.slid(&windows.padded(powers, 0)?, 0)?.sum(windows.axes()))
    }),
    same("GlobalAveragePool", |n| n.x(0).and_then(|x| x.mean(everywhere(&x)?))),
    same("GlobalMaxPool", |n| n.x(0).and_then(|x| x.amax(everywhere(&x)?))),
    same("GlobalLpPool", |n| lp(n, &n.x(0)?, |powers| powers.sum(everywhere(powers)?))),
    same("MaxUnpool", unpool),
];

pub(super) fn everywhere(x: &Tensor) -> Result<Keep<Vec<isize>>> {
    Ok(Keep((2..).take(spatial(x)?.len()).collect()))
}

fn windows(n: &Call, x: &Tensor) -> Result<Windows> {
    let lens = spatial(x)?;
    ensure!(n.ints("kernel_shape").is_some(), Format, "the attribute kernel_shape is missing");
    Windows::over(n, lens, &n.sizes("kernel_shape", lens.len(), 1)?)
}

fn lp(n: &Call, x: &Tensor, sum: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let p = n.count("p", Some(2))? as f64;
    sum(&widened(x)?.abs().pow(p)?)?.pow(1.0 / p)?.to(x.dtype())
}

/// The library's options for these windows over an image, if it has some.
fn library_options(x: &Tensor, windows: &Windows) -> Option<PoolOptions> {
    let narrow = windows.before.iter().zip(&windows.sizes).all(|(pad, size)| 2 * pad <= *size);
    let fits = x.rank() == 4 && x.dtype().is_floating_point() && windows.before == windows.after;
    let options = PoolOptions::default().stride(&windows.strides).padding(&windows.before);
    let ceil = windows.beyond.iter().any(|&extra| extra > 0);
    (fits && narrow).then(|| options.dilation(&windows.dilations).ceil_mode(ceil))
}

fn max_pool(n: &Call) -> Result<Vec<Value>> {
    let x = n.x(0)?;
    let windows = windows(n, &x)?;
    if !n.wants(1)
        && let Some(options) = library_options(&x, &windows)
    {
        return super::values([x.max_pool2d_with(&windows.sizes, options)?]);
    }
    let lowest: Scalar = if x.dtype().is_floating_point() {
        f64::NEG_INFINITY.into()
    } else {
        n.element(0)?.range().0.into()
    };
    let each = |x: &Tensor, fill: Scalar| {
        windows.slid(&windows.padded(x, fill)?, fill)?.flatten(windows.axes()[0], -1)
    };
    let candidates = each(&x, lowest)?;
    let greatest = candidates.amax(Keep(-1))?;
    let mut results = vec![n.value(0)?.holding(greatest.squeeze(-1)?)];
    if n.wants(1) {
        let mut order: Vec<isize> = (0..x.rank() as isize).collect();
        if n.flag("storage_order") {
            order[2..].reverse();
        }
        let places = each(&positions(x.permute(&order)?.shape())?.permute(&order)?, (-1).into())?;
        // Padding may tie with the greatest, but must not win.
        let won = Tensor::zip_map([&candidates, &greatest, &places], |[x, best, place]| {
            [(x.eq(best) | x.isnan()) & place.ge(0)]
        })?;
        let first = won[0].to(rushlight::DType::U8)?.argmax(Keep(-1))?;
        results.push(places.gather(-1, &first)?.squeeze(-1)?.into());
    }
    Ok(results)
}

fn average(n: &Call, x: &Tensor) -> Result<Tensor> {
    let windows = windows(n, x)?;
    let counts_padding = n.flag("count_include_pad");
    if windows.dilations == [1, 1]
        && let Some(options) = library_options(x, &windows)
    {
        return x.avg_pool2d_with(&windows.sizes, options.count_include_pad(counts_padding));
    }
    // Without dilation PyTorch settles it: the overhang is not padding.
    let disputed =
        windows.beyond.iter().zip(&windows.dilations).any(|(&over, &gap)| over > 0 && gap > 1);
    ensure!(
        !(counts_padding && disputed),
        Unsupported,
        "count_include_pad with a dilated window that overhangs by ceil_mode is not supported: \
         the standard's cases count the overhang, and ONNX Runtime does not"
    );
    let sum = |x: &Tensor, fill| windows.slid(&windows.padded(x, fill)?, 0)?.sum(windows.axes());
    let counts = sum(&Tensor::ones([&[1, 1], spatial(x)?].concat())?, i32::from(counts_padding))?;
    sum(&widened(x)?, 0)?.try_div(counts)?.to(x.dtype())
}

/// As [`average`], but adds a small window's values one by one, as ONNX Runtime does. The mean of a
/// few quantised values often lies halfway between two steps, where its last bit decides.
pub(super) fn average_in_order(n: &Call, x: &Tensor) -> Result<Tensor> {
    /// Each value takes an op, and ties are rare among more.
    const MOST_VALUES: usize = 64;
    let windows = windows(n, x)?;
    if windows.sizes.iter().fold(1usize, |all, &size| all.saturating_mul(size)) > MOST_VALUES {
        return average(n, x);
    }
    let sum = |x: &Tensor, fill: i32| {
        let values = windows.slid(&windows.padded(x, fill)?, 0)?;
        let values = values.flatten(-(windows.sizes.len() as isize), -1)?.unbind(-1)?;
        values[1..].iter().try_fold(values[0].clone(), |sum, value| sum.try_add(value))
    };
    let ones = Tensor::ones([&[1, 1], spatial(x)?].concat())?;
    sum(x, 0)?.try_div(sum(&ones, n.flag("count_include_pad").into())?)
}

fn unpool(n: &Call) -> Result<Tensor> {
    let x = n.x(0)?;
    let lens = spatial(&x)?;
    let windows = Windows::declared(n, &n.sizes("kernel_shape", lens.len(), 1)?)?;
    let len = |dim: usize| {
        let reach = lens[dim].saturating_sub(1) * windows.strides[dim] + windows.sizes[dim];
        reach.saturating_sub(windows.before[dim] + windows.after[dim])
    };
    let sizes = match n.given(2) {
        Some(_) => shape(&n.read(2)?)?,
        None => x.shape()[..2].iter().copied().chain((0..lens.len()).map(len)).collect(),
    };
    let zeros = Tensor::full_as(&sizes, 0, x.dtype())?.flatten(0, -1)?;
    zeros.scatter(0, &n.x(1)?.flatten(0, -1)?, x.flatten(0, -1)?)?.reshape(sizes)
}
