//! Antialiased bilinear resizing on the host, which a loader does to every photo. It gives what
//! [`Tensor::interpolate`] does, but a row at a time, so that the work stays in the cache.

use alloc::vec;
use alloc::vec::Vec;

use crate::{DType, Device, Result, Tensor, compile};

/// Larger outputs go to the backend, which has threads, and reports a lack of memory.
const MOST_ELEMENTS: usize = 1 << 26;

pub(super) fn suits(image: &Tensor, [height, width]: [usize; 2]) -> bool {
    let planes: usize = image.shape()[..image.rank() - 2].iter().product();
    let elements = planes.saturating_mul(height).saturating_mul(width);
    let is_plain = !image.requires_grad() && !compile::is_tracing();
    let on_host = image.device() == Device::cpu() && image.dtype() == DType::F32;
    is_plain && on_host && (1..=MOST_ELEMENTS).contains(&elements)
}

pub(super) fn resize(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let channel_dim = image.rank() - 3;
    let (outer, sides) = image.shape().split_at(channel_dim + 1);
    let filters = [Filter::new(sides[0], size[0]), Filter::new(sides[1], size[1])];
    let interleaved = outer[channel_dim] == 3 && image.layout().strides[channel_dim] == 1;
    let planes = if interleaved {
        resample::<3, 4>(&image.movedim(-3, -1)?.to_vec()?, &filters)
    } else {
        resample::<1, 1>(&image.to_vec()?, &filters)
    };
    Device::cpu().scope(|| Tensor::from_slice(&planes, &[outer, &size].concat()[..]))
}

/// How one dimension goes from `len` inputs to its outputs.
struct Filter {
    len: usize,
    /// Each output's first input, and where its weights lie.
    spans: Vec<(usize, core::ops::Range<usize>)>,
    weights: Vec<f32>,
}

impl Filter {
    fn new(len: usize, count: usize) -> Self {
        let step = len as f64 / count as f64;
        let reach = step.max(1.0);
        let (mut spans, mut weights) = (Vec::with_capacity(count), Vec::new());
        for output in 0..count {
            let centre = (output as f64 + 0.5) * step;
            let first = (centre - reach + 0.5) as usize;
            let end = ((centre + reach + 0.5) as usize).min(len);
            let end = if len == count { first + 1 } else { end };
            let triangle = |at: usize| (1.0 - (at as f64 + 0.5 - centre).abs() / reach).max(0.0);
            let total: f64 = (first..end).map(triangle).sum();
            spans.push((first, weights.len()..weights.len() + end - first));
            weights.extend((first..end).map(|at| (triangle(at) / total) as f32));
        }
        Self { len, spans, weights }
    }

    /// Each output's first input, and the weights of that and the following ones.
    fn outputs(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.spans.iter().map(|(first, span)| (*first, &self.weights[span.clone()]))
    }
}

/// From images of `CHANNELS` values a pixel to a plane for each channel. A pixel is summed as one
/// vector of `LANES`, whose spare lanes hold the start of the next pixel, and are dropped.
fn resample<const CHANNELS: usize, const LANES: usize>(
    images: &[f32],
    [down, across]: &[Filter; 2],
) -> Vec<f32> {
    let row_len = across.len * CHANNELS;
    let width = across.spans.len();
    let plane_len = down.spans.len() * width;
    let images = images.chunks_exact(down.len * row_len);
    let mut planes = vec![0.0; images.len() * CHANNELS * plane_len];
    let mut row = vec![0.0; row_len + LANES - CHANNELS];
    for (image, planes) in images.zip(planes.chunks_exact_mut(CHANNELS * plane_len)) {
        for (y, (top, weights)) in down.outputs().enumerate() {
            row.fill(0.0);
            for (source, weight) in image[top * row_len..].chunks_exact(row_len).zip(weights) {
                for (sum, value) in row.iter_mut().zip(source) {
                    *sum += weight * value;
                }
            }
            for (x, (left, weights)) in across.outputs().enumerate() {
                let pixels = row[left * CHANNELS..].windows(LANES).step_by(CHANNELS);
                let mut sums = [0.0; LANES];
                for (weight, pixel) in weights.iter().zip(pixels) {
                    sums = core::array::from_fn(|lane| sums[lane] + weight * pixel[lane]);
                }
                for (channel, &sum) in sums[..CHANNELS].iter().enumerate() {
                    planes[channel * plane_len + y * width + x] = sum;
                }
            }
        }
    }
    planes
}
