//! Resizing bytes in fixed point, as Pillow and PyTorch do: rows first and then columns, with a
//! rounding after each. Floats would leave many pixels a level off, which shows in the logits.

use rushlight::nn::Interpolation;
use rushlight::prelude::*;

use super::Library;

/// Pillow's bits after the point. PyTorch keeps only as many as fit the greatest weight in an i16.
const MAX_BITS: u32 = 22;

/// How one dimension goes from its inputs to its outputs.
struct Filter {
    /// For each output, its first input, and the weights of that and the following ones.
    taps: Vec<(usize, Vec<i32>)>,
    bits: u32,
}

pub(super) fn resize(
    image: &Tensor,
    size: [usize; 2],
    mode: Interpolation,
    library: Library,
) -> Result<Tensor> {
    let [channels, height, width] = image.sizes()?;
    let across = Filter::new(width, size[1], mode, library);
    let down = Filter::new(height, size[0], mode, library);

    let mut narrow = Vec::with_capacity(channels * height * size[1]);
    for row in image.to_vec::<u8>()?.chunks_exact(width) {
        for (first, weights) in &across.taps {
            let terms = row[*first..].iter().zip(weights);
            narrow.push(across.byte(terms.map(|(&byte, weight)| i32::from(byte) * weight).sum()));
        }
    }

    let mut resized = Vec::with_capacity(channels * size[0] * size[1]);
    let mut sums = vec![0; size[1]];
    for plane in narrow.chunks_exact(height * size[1]) {
        for (first, weights) in &down.taps {
            sums.fill(0);
            for (row, weight) in plane.chunks_exact(size[1]).skip(*first).zip(weights) {
                for (sum, &byte) in sums.iter_mut().zip(row) {
                    *sum += i32::from(byte) * weight;
                }
            }
            resized.extend(sums.iter().map(|&sum| down.byte(sum)));
        }
    }
    image.device().scope(|| Tensor::from_slice(&resized, [channels, size[0], size[1]]))
}

impl Filter {
    fn new(inputs: usize, outputs: usize, mode: Interpolation, library: Library) -> Self {
        let (kernel, radius): (fn(f64) -> f64, f64) = match mode {
            Interpolation::Bicubic => (cubic, 2.0),
            _ => (triangle, 1.0),
        };
        let step = inputs as f64 / outputs as f64;
        // In shrinking, the kernel widens so that every input counts.
        let stretch = step.max(1.0);
        let mut exact = Vec::with_capacity(outputs);
        for output in 0..outputs {
            let centre = (output as f64 + 0.5) * step;
            let first = (centre - radius * stretch + 0.5) as usize;
            let end = ((centre + radius * stretch + 0.5) as usize).min(inputs);
            let weight = |input: usize| kernel((input as f64 + 0.5 - centre).abs() / stretch);
            let total: f64 = (first..end).map(weight).sum();
            exact.push((first, Vec::from_iter((first..end).map(|input| weight(input) / total))));
        }

        let fixed = |weight: f64, bits: u32| (weight * f64::from(1 << bits)).round() as i32;
        let greatest = exact.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        let fits = |&bits: &u32| library == Library::Timm || fixed(greatest, bits) < 1 << 15;
        let bits = (1..=MAX_BITS).rev().find(fits).unwrap_or(1);
        let rounded = |(first, weights): (usize, Vec<f64>)| {
            (first, weights.into_iter().map(|weight| fixed(weight, bits)).collect())
        };
        Self { taps: exact.into_iter().map(rounded).collect(), bits }
    }

    fn byte(&self, sum: i32) -> u8 {
        ((sum + (1 << (self.bits - 1))) >> self.bits).clamp(0, 255) as u8
    }
}

fn triangle(distance: f64) -> f64 {
    (1.0 - distance).max(0.0)
}

/// Keys's kernel, with a = -0.5.
fn cubic(distance: f64) -> f64 {
    match distance {
        ..1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
        1.0..2.0 => ((2.5 - 0.5 * distance) * distance - 4.0) * distance + 2.0,
        _ => 0.0,
    }
}
