//! Antialiased bilinear resizing on the host, which a loader does to every photo. It gives what
//! [`Tensor::interpolate`] does, but reads each row once, where it lies, so that a crop is not
//! copied and the work stays in the cache.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::host;

use crate::{DType, Device, Error, Result, Tensor, trace};

/// Longer sides go to the backend, which has threads, and reports any lack of memory.
const LONGEST_SIDE: usize = 1 << 16;

pub(super) fn suits(image: &Tensor, size: [usize; 2]) -> bool {
    let is_plain = image.buffer().is_some() && !image.requires_grad() && !trace::is_tracing();
    let on_host =
        image.device() == Device::cpu() && matches!(image.dtype(), DType::F32 | DType::U8);
    let mut lens = image.shape().iter().chain(&size);
    is_plain && on_host && lens.all(|len| (1..=LONGEST_SIDE).contains(len))
}

/// The result is f32, in the units of `image`.
pub(super) fn resize(image: &Tensor, size: [usize; 2]) -> Result<Tensor> {
    let batch = if image.rank() == 3 { image.unsqueeze(0)? } else { image.clone() };
    let shape = batch.shape();
    let strides = &batch.layout().strides;
    let interleaved = shape[1] == 3 && strides[1] == 1 && strides[3] == 3;
    if strides[3] < 0 && shape[3] > 1 {
        // The filter is symmetric, and the result is smaller than a photo.
        return resize(&image.flip(-1)?, size)?.flip(-1);
    } else if !interleaved && strides[3] != 1 && shape[3] > 1 {
        return resize(&image.packed()?, size);
    }

    let filters = [Filter::new(shape[2], size[0]), Filter::new(shape[3], size[1])];
    let lanes = if interleaved { 3 } else { 1 };
    let plane_len = size[0] * size[1];
    let zeros = |len| host::filled(len, 0.0f32).map_err(Error::from_backend);
    let mut planes = zeros(plane_len.saturating_mul(shape[0] * shape[1]))?;
    let row_len = shape[3] * lanes;
    let most_taps = filters[0].outputs().map(|(_, weights)| weights.len()).max().unwrap_or(1);
    let mut ring = zeros(most_taps * row_len)?;
    for (index, planes) in planes.chunks_exact_mut(lanes * plane_len).enumerate() {
        let example = index * lanes / shape[1];
        let channel = index * lanes % shape[1];
        let start = example as isize * strides[0] + channel as isize * strides[1];
        let mut rows = Rows {
            image,
            next_start: batch.layout().offset as isize + start,
            stride: strides[2],
            row_len,
            done: 0,
            ring: &mut ring,
            bytes: Vec::new(),
        };
        if interleaved {
            resample::<3, 4>(&mut rows, &filters, planes)?;
        } else {
            resample::<1, 1>(&mut rows, &filters, planes)?;
        }
    }
    let shape = [&image.shape()[..image.rank() - 2], &size].concat();
    Device::cpu().scope(|| Tensor::from_slice(&planes, &shape[..]))
}

/// How one dimension goes from its inputs to its outputs.
struct Filter {
    /// Each output's first input, and where its weights lie.
    spans: Vec<(usize, Range<usize>)>,
    weights: Vec<f32>,
}

impl Filter {
    fn new(len: usize, count: usize) -> Self {
        let step = len as f64 / count as f64;
        let reach = step.max(1.0);
        let mut spans = Vec::with_capacity(count);
        let mut weights = Vec::new();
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
        Self { spans, weights }
    }

    /// Each output's first input, and the weights of that and the following ones.
    fn outputs(&self) -> impl Iterator<Item = (usize, &[f32])> {
        self.spans.iter().map(|(first, span)| (*first, &self.weights[span.clone()]))
    }
}

/// The last few rows that were read from an image, as f32.
struct Rows<'a> {
    image: &'a Tensor,
    /// Where the next row lies in the image's buffer, in elements.
    next_start: isize,
    stride: isize,
    row_len: usize,
    done: usize,
    ring: &'a mut [f32],
    bytes: Vec<u8>,
}

impl Rows<'_> {
    fn slot(&self, row: usize) -> Range<usize> {
        let start = row * self.row_len % self.ring.len();
        start..start + self.row_len
    }

    fn get(&self, row: usize) -> &[f32] {
        &self.ring[self.slot(row)]
    }

    fn read_until(&mut self, end: usize) -> Result<()> {
        let buffer = self.image.buffer().expect("`suits` saw a buffer");
        while self.done < end {
            let slot = self.slot(self.done);
            let start = self.next_start as usize;
            let row = &mut self.ring[slot];
            if self.image.dtype() == DType::U8 {
                self.bytes.resize(self.row_len, 0);
                buffer.read(start, &mut self.bytes).map_err(Error::from_backend)?;
                for (value, &byte) in row.iter_mut().zip(&self.bytes) {
                    *value = byte.into();
                }
            } else {
                let bytes = bytemuck::cast_slice_mut(row);
                buffer.read(start * size_of::<f32>(), bytes).map_err(Error::from_backend)?;
            }
            self.done += 1;
            self.next_start += self.stride;
        }
        Ok(())
    }

    /// The weighted sum of the rows from `top` on. Taking two at a time halves the stores.
    fn blend(&self, top: usize, weights: &[f32], sums: &mut [f32]) {
        let (first, pairs) = weights.as_rchunks::<2>();
        if let [weight] = first {
            for (sum, value) in sums.iter_mut().zip(self.get(top)) {
                *sum = weight * value;
            }
        } else {
            sums.fill(0.0);
        }
        for (row, [upper, lower]) in (top + first.len()..).step_by(2).zip(pairs) {
            for ((sum, above), below) in sums.iter_mut().zip(self.get(row)).zip(self.get(row + 1)) {
                *sum += upper * above + lower * below;
            }
        }
    }
}

/// From an image of `CHANNELS` values a pixel to a plane for each channel. A pixel is summed as one
/// vector of `LANES`, whose spare lanes hold the start of the next pixel, and are dropped.
fn resample<const CHANNELS: usize, const LANES: usize>(
    rows: &mut Rows,
    [down, across]: &[Filter; 2],
    planes: &mut [f32],
) -> Result<()> {
    let width = across.spans.len();
    let plane_len = planes.len() / CHANNELS;
    let mut row = vec![0.0; rows.row_len + LANES - CHANNELS];
    let mut pixels = vec![[0.0; LANES]; width];
    for (y, (top, weights)) in down.outputs().enumerate() {
        rows.read_until(top + weights.len())?;
        rows.blend(top, weights, &mut row);
        for (pixel, (left, weights)) in pixels.iter_mut().zip(across.outputs()) {
            let mut sums = [0.0; LANES];
            for (x, weight) in (left..).zip(weights) {
                let values = &row[x * CHANNELS..x * CHANNELS + LANES];
                sums = core::array::from_fn(|lane| sums[lane] + weight * values[lane]);
            }
            *pixel = sums;
        }
        for (channel, plane) in planes.chunks_exact_mut(plane_len).enumerate() {
            for (value, pixel) in plane[y * width..].iter_mut().zip(&pixels) {
                *value = pixel[channel];
            }
        }
    }
    Ok(())
}
