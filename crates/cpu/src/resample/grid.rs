//! Sampling channels-last images and volumes at a grid of points, by the nearest element or
//! linearly. The taps of a vector's worth of points are found together.

use core::ops::Range;

use rushlight_kernel::host;

use super::blend;
use crate::routine::{Input, Outcome, Output, Share, level, share_batch};
use crate::simd::{MAX_LANES, Math, Vector, vectorized, with_vector};

/// What lies beyond the edges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outside {
    /// Zeros.
    Zeros,
    /// The nearest edge.
    Border,
    /// Mirror images.
    Reflection,
}

/// How to sample.
#[derive(Clone, Copy)]
pub struct Grid {
    /// Whether to take the nearest element, rather than interpolate.
    pub nearest: bool,
    /// What lies beyond the edges.
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the corner elements.
    pub align_corners: bool,
}

impl Grid {
    /// The most elements in one channel, so that f32 can number them all.
    pub const MAX_PLACES: usize = 1 << 23;
}

/// Up to this many channels, a gradient is added one by one: a load cannot be served from the
/// partial vector that a neighbouring point has just stored.
const FEW_CHANNELS: usize = 4;
/// Finding a point's taps takes about as long as this many multiply-adds.
const POINT_COST: usize = 16;

/// Calls the instance of a function for a problem's number of corners.
macro_rules! for_corners {
    ($problem:expr, $function:ident($($argument:expr),*)) => {
        with_vector!(level(), V => match ($problem.options.nearest, $problem.lens.len()) {
            (true, _) => $function::<V, 1>($($argument),*),
            (false, 2) => $function::<V, 4>($($argument),*),
            (false, _) => $function::<V, 8>($($argument),*),
        })
    };
}

/// From contiguous `x [batch, lens.., channels]` and `grid [batch, points, dims]`, where `dims` is 2
/// or 3, to `[batch, points, channels]`. Only the batch may be empty.
pub fn grid_sample([x, grid]: [Input; 2], options: Grid, outputs: [Output; 1]) -> Outcome {
    let problem = Problem::new(x, grid, options);
    let zeros = host::filled(problem.channels, 0.0)?;
    let count = x.shape()[0] * problem.points;
    let cost = POINT_COST + problem.channels;
    share_batch(count, cost, outputs, &|Share { items, outputs: [output], .. }| {
        for_corners!(problem, forward(&problem, items, &zeros, output));
        Ok(())
    })
}

/// The gradients of `x` and of the grid, from those and the contiguous gradient of the result.
pub fn grid_sample_backward(
    [x, grid, grad]: [Input; 3],
    options: Grid,
    outputs: [Output; 2],
) -> Outcome {
    let problem = Problem::new(x, grid, options);
    let grad = grad.packed::<f32>();
    let points = problem.points;
    let channels = problem.channels;
    let cost = points * (POINT_COST + channels);
    share_batch(x.shape()[0], cost, outputs, &|Share {
                                                   items,
                                                   outputs: [mut of_x, mut of_grid],
                                                   ..
                                               }| {
        for item in items {
            let grad = &grad[item * points * channels..][..points * channels];
            let of_x = of_x.take(problem.places * channels);
            let of_grid = of_grid.take(points * problem.lens.len());
            for_corners!(problem, backward(&problem, item, grad, of_x, of_grid));
        }
        Ok(())
    })
}

struct Problem<'a> {
    x: &'a [f32],
    grid: &'a [f32],
    options: Grid,
    lens: &'a [usize],
    /// The product of the lens.
    places: usize,
    channels: usize,
    points: usize,
}

/// The corners around some points, with a lane for each point.
struct Corners<const N: usize> {
    /// Each corner's row in its image; or a number past every row if it lies outside.
    places: [[u32; MAX_LANES]; N],
    weights: [[f32; MAX_LANES]; N],
    /// The derivative of each weight by each coordinate.
    slopes: [[[f32; MAX_LANES]; 3]; N],
}

/// The two elements around some points, along one dimension.
#[derive(Clone, Copy)]
struct Neighbours<V> {
    /// NaN if it lies outside.
    positions: [V; 2],
    weights: [V; 2],
    /// The derivative of the second weight by the coordinate.
    slope: V,
}

impl<'a> Problem<'a> {
    fn new(x: Input<'a>, grid: Input<'a>, options: Grid) -> Self {
        let (&channels, lens) = x.shape()[1..].split_last().expect("a dimension of channels");
        let places = lens.iter().product();
        assert!(matches!(lens.len(), 2 | 3) && places <= Grid::MAX_PLACES);
        Self {
            x: x.packed(),
            grid: grid.packed(),
            options,
            lens,
            places,
            channels,
            points: grid.shape()[1],
        }
    }

    #[inline(always)]
    fn image(&self, item: usize) -> &'a [f32] {
        &self.x[item * self.places * self.channels..][..self.places * self.channels]
    }

    #[inline(always)]
    fn neighbours<V: Vector>(&self, coordinate: V, len: usize) -> Neighbours<V> {
        let Grid { nearest, outside, align_corners } = self.options;
        let zero = V::zero();
        let one = V::splat(1.0);
        let last = V::splat((len - 1) as f32);
        let (low, span) = if align_corners { (0.0, len - 1) } else { (-0.5, len) };
        let low = V::splat(low);
        let period = V::splat(2.0 * span as f32);
        let mut slope = V::splat(span as f32 / 2.0);
        let mut at = (coordinate + one) * slope + low;
        if outside == Outside::Reflection && span > 0 {
            let distance = (at - low).abs();
            let along = (distance / period).floor().mul_add(-period, distance);
            let is_mirrored = period.le(along + along);
            slope = V::select(at.lt(low), -slope, slope);
            slope = V::select(is_mirrored, -slope, slope);
            at = V::select(is_mirrored, period - along, along) + low;
        }
        if outside != Outside::Zeros {
            slope = V::select(zero.lt(at), V::select(at.lt(last), slope, zero), zero);
            at = V::select(zero.lt(at), V::select(at.lt(last), at, last), zero);
        }
        let first = if nearest { at.round() } else { at.floor() };
        let mut positions = [first, first + one];
        for position in &mut positions {
            let nowhere = V::splat(f32::NAN);
            *position = V::select(
                zero.le(*position),
                V::select(position.le(last), *position, nowhere),
                nowhere,
            );
        }
        if nearest {
            return Neighbours { positions, weights: [one, zero], slope: zero };
        }
        Neighbours { positions, weights: [one - (at - first), at - first], slope }
    }

    /// Finds the corners around some `points`, counted through the batch, which fit in a vector.
    #[inline(always)]
    fn find<V: Vector, const N: usize, const SLOPES: bool>(
        &self,
        points: Range<usize>,
        to: &mut Corners<N>,
    ) {
        let dims = match N {
            4 => 2,
            8 => 3,
            _ => self.lens.len(),
        };
        let grid = &self.grid[points.start * dims..points.end * dims];
        let zero = V::zero();
        let one = V::splat(1.0);
        let mut axes = [Neighbours { positions: [zero; 2], weights: [one; 2], slope: zero }; 3];
        let mut strides = [zero; 3];
        let mut stride = 1;
        // The first coordinate runs along the last dimension.
        for axis in 0..dims {
            let mut coordinates = [0.0; MAX_LANES];
            for (coordinate, point) in coordinates.iter_mut().zip(grid.chunks_exact(dims)) {
                *coordinate = point[axis];
            }
            let len = self.lens[dims - 1 - axis];
            axes[axis] = self.neighbours(V::read(&coordinates), len);
            strides[axis] = V::splat(stride as f32);
            stride *= len;
        }
        for corner in 0..N {
            let (mut place, mut weight, mut slopes) = (zero, one, [one; 3]);
            for axis in 0..dims {
                let side = corner >> axis & 1;
                let neighbours = axes[axis];
                place = neighbours.positions[side].mul_add(strides[axis], place);
                weight = weight * neighbours.weights[side];
                let own = if side == 1 { neighbours.slope } else { -neighbours.slope };
                for (by, slope) in slopes.iter_mut().enumerate() {
                    *slope = *slope * if by == axis { own } else { neighbours.weights[side] };
                }
            }
            let is_outside = place.is_nan();
            V::select(is_outside, zero, weight).write(&mut to.weights[corner]);
            // Beside this power of two, the low bits of a whole number are that number.
            let offset = Grid::MAX_PLACES as f32;
            let shifted = (place + V::splat(offset)).to_array();
            for (place, shifted) in to.places[corner].iter_mut().zip(&shifted) {
                *place = shifted.to_bits() ^ offset.to_bits();
            }
            if SLOPES {
                for (axis, slope) in slopes[..dims].iter().enumerate() {
                    slope.write(&mut to.slopes[corner][axis]);
                }
            }
        }
    }
}

impl<const N: usize> Corners<N> {
    const EMPTY: Self = Self {
        places: [[0; MAX_LANES]; N],
        weights: [[0.0; MAX_LANES]; N],
        slopes: [[[0.0; MAX_LANES]; 3]; N],
    };
}

/// Samples some `points`, counted through the batch. `zeros` is the row that lies outside.
fn forward<V: Vector, const N: usize>(
    problem: &Problem,
    points: Range<usize>,
    zeros: &[f32],
    mut output: Output,
) {
    vectorized!(V, {
        let channels = problem.channels;
        let mut corners = Corners::<N>::EMPTY;
        let mut next = points.start;
        while next < points.end {
            let item = next / problem.points;
            let image = problem.image(item).as_ptr();
            let end = points.end.min((item + 1) * problem.points);
            for start in (next..end).step_by(V::LANES) {
                let count = V::LANES.min(end - start);
                problem.find::<V, N, false>(start..start + count, &mut corners);
                // SAFETY: the loop writes all these rows.
                let to = unsafe { output.take_uninit::<f32>(count * channels) };
                for lane in 0..count {
                    let taps = (0..N).map(|corner| {
                        let place = corners.places[corner][lane] as usize;
                        let inside = image.wrapping_add(place.wrapping_mul(channels));
                        let row = core::hint::select_unpredictable(
                            place < problem.places,
                            inside,
                            zeros.as_ptr(),
                        );
                        (row, corners.weights[corner][lane])
                    });
                    // SAFETY: each tap is a row of the image, or the zeros.
                    unsafe { blend::<V>(taps, to.add(lane * channels), channels) };
                }
            }
            next = end;
        }
    })
}

/// Adds to the gradient of one image, and writes that of its grid.
fn backward<V: Vector, const N: usize>(
    problem: &Problem,
    item: usize,
    grad: &[f32],
    of_x: &mut [f32],
    of_grid: &mut [f32],
) {
    vectorized!(V, {
        let Problem { channels, points, places, .. } = *problem;
        let image = problem.image(item);
        let dims = problem.lens.len();
        let mut corners = Corners::<N>::EMPTY;
        for start in (0..points).step_by(V::LANES) {
            let count = V::LANES.min(points - start);
            let first = item * points + start;
            problem.find::<V, N, true>(first..first + count, &mut corners);
            let mut dots = [[0.0; MAX_LANES]; N];
            for lane in 0..count {
                let grad = &grad[(start + lane) * channels..][..channels];
                for (corner, dots) in dots.iter_mut().enumerate() {
                    let place = corners.places[corner][lane] as usize;
                    if place < places {
                        let row = place * channels..(place + 1) * channels;
                        let weight = corners.weights[corner][lane];
                        dots[lane] =
                            add_and_dot::<V>(grad, weight, &mut of_x[row.clone()], &image[row]);
                    }
                }
            }
            for axis in 0..dims {
                let mut sum = V::zero();
                for (dots, slopes) in dots.iter().zip(&corners.slopes) {
                    // A corner that lies outside may have a slope of NaN.
                    let dots = V::read(dots);
                    sum = V::select(
                        dots.eq(V::zero()),
                        sum,
                        dots.mul_add(V::read(&slopes[axis]), sum),
                    );
                }
                for (lane, &sum) in sum.to_array()[..count].iter().enumerate() {
                    of_grid[(start + lane) * dims + axis] = sum;
                }
            }
        }
    })
}

/// Adds `grad` times `weight` to `total`, and gives its dot product with `row`.
#[inline(always)]
fn add_and_dot<V: Vector>(grad: &[f32], weight: f32, total: &mut [f32], row: &[f32]) -> f32 {
    if grad.len() <= FEW_CHANNELS {
        let mut dot = 0.0;
        for channel in 0..FEW_CHANNELS {
            if channel < grad.len() {
                total[channel] += grad[channel] * weight;
                dot += grad[channel] * row[channel];
            }
        }
        return dot;
    }
    let mut dot = V::zero();
    for start in (0..grad.len()).step_by(V::LANES) {
        let grad = V::read(&grad[start..]);
        grad.mul_add(V::splat(weight), V::read(&total[start..])).write(&mut total[start..]);
        dot = grad.mul_add(V::read(&row[start..]), dot);
    }
    dot.sum()
}
