//! The work between attention's products, row by row: the online softmax, and its gradient.

use core::ops::Range;

use super::dropout::KEYS_AT_ONCE;
use super::tile::Tile;
use super::{BLOCK_KEYS, Head, HeadInputs};
use crate::Level;
use crate::matmul::Matrix;
use crate::simd::{Float, Math, Vector, vectorized, with_float, with_vector};

const HIDDEN: f32 = f32::NEG_INFINITY;

/// The functions of this file, for one set of instructions.
pub(super) struct RowKernels {
    pub scale: fn(&mut Tile, f32),
    pub add: fn(&mut [f32], &[f32]),
    pub row_dots: fn(&Tile, &Tile, &mut [f32]),
    pub softmax: fn(&ScoreBlock, &mut Tile, &mut [OnlineSoftmax], &mut Tile),
    pub softmax_backward: fn(&ScoreBlock, &mut Tile, &mut Tile, Head, &[f32]),
    store: unsafe fn(&[f32], f32, &Matrix),
}

impl RowKernels {
    pub fn new(level: Level) -> &'static Self {
        with_vector!(level, V => &Self {
            scale: scale::<V>,
            add: add::<V>,
            row_dots: row_dots::<V>,
            softmax: softmax::<V>,
            softmax_backward: softmax_backward::<V>,
            store: store::<V>,
        })
    }

    /// Rounds each row of a tile, times its factor, into `rows` of a head.
    ///
    /// # Safety
    /// The head is an output's, and nothing else is using those rows.
    pub unsafe fn store(
        &self,
        from: &Tile,
        factor: impl Fn(usize) -> f32,
        to: Head,
        rows: &Range<usize>,
    ) {
        assert_eq!(from.columns(), to.width());
        for (number, row) in rows.clone().enumerate() {
            // SAFETY: a head's rows are in bounds, and the caller vouches for the rest.
            unsafe { (self.store)(from.row(number), factor(number), &to.row(row)) };
        }
    }
}

/// Where a tile of scores lies among all of them.
pub(super) struct ScoreBlock<'a> {
    pub head: &'a HeadInputs<'a>,
    pub rows: &'a Range<usize>,
    pub keys: &'a Range<usize>,
}

/// Dropout's factors for one row of a block.
type DropoutFactors = [[f32; KEYS_AT_ONCE]; BLOCK_KEYS / KEYS_AT_ONCE];

impl ScoreBlock<'_> {
    /// What dropout, if there is any, multiplies row `number` of the tile by.
    #[inline(always)]
    fn dropout<'f, V: Vector>(
        &self,
        number: usize,
        buffer: &'f mut DropoutFactors,
    ) -> Option<&'f [f32]> {
        let dropout = self.head.dropout.as_ref()?;
        let factors = &mut buffer[..self.keys.len().div_ceil(KEYS_AT_ONCE)];
        dropout.draw::<V>(self.rows.start + number, self.keys.start, factors);
        Some(factors.as_flattened())
    }
}

/// A softmax over the scores so far: FlashAttention's running maximum and denominator.
#[derive(Clone, Copy)]
pub(super) struct OnlineSoftmax {
    greatest: f32,
    /// The sum of `exp(score - greatest)`.
    total: f32,
}

impl OnlineSoftmax {
    pub const EMPTY: Self = Self { greatest: HIDDEN, total: 0.0 };

    /// Over one score, as a sink is.
    pub fn of(score: f32) -> Self {
        if score == HIDDEN { Self::EMPTY } else { Self { greatest: score, total: 1.0 } }
    }

    /// Over the scores of both.
    pub fn joined(self, other: Self) -> Self {
        let whole = Self { greatest: self.greatest.max(other.greatest), total: 0.0 };
        let total = self.total * self.rescaling(whole) + other.total * other.rescaling(whole);
        Self { total, ..whole }
    }

    /// What turns its weights into those of a `whole` of which it is a part.
    pub fn rescaling(self, whole: Self) -> f32 {
        libm::expf(self.greatest - shift(whole.greatest))
    }

    /// What turns the weights into probabilities. A row that saw no key stays zero.
    pub fn normaliser(self) -> f32 {
        if self.total == 0.0 { 0.0 } else { self.total.recip() }
    }

    pub fn logsumexp(self) -> f32 {
        self.greatest + libm::logf(self.total)
    }
}

/// What to subtract from scores, so that minus infinity gives no weight, and not NaN.
#[inline(always)]
pub(super) fn shift(greatest: f32) -> f32 {
    if greatest == HIDDEN { 0.0 } else { greatest }
}

/// Hides the scores of a padded row that lie outside `seen`.
#[inline(always)]
fn hide<V: Vector>(row: &mut [f32], seen: Range<usize>) {
    for at in (0..seen.start).step_by(V::LANES) {
        let scores = &mut row[at..at + V::LANES];
        let before = V::first(V::LANES.min(seen.start - at));
        V::select(before, V::splat(HIDDEN), V::read(scores)).write(scores);
    }
    for at in (seen.end - seen.end % V::LANES..row.len()).step_by(V::LANES) {
        let scores = &mut row[at..at + V::LANES];
        let within = V::first(seen.end.saturating_sub(at));
        V::select(within, V::read(scores), V::splat(HIDDEN)).write(scores);
    }
}

#[inline(always)]
fn scale_row<V: Vector>(row: &mut [f32], factor: f32) {
    for values in row.chunks_exact_mut(V::LANES) {
        (V::read(values) * V::splat(factor)).write(values);
    }
}

fn scale<V: Vector>(tile: &mut Tile, factor: f32) {
    vectorized!(V, {
        for row in 0..tile.rows() {
            scale_row::<V>(tile.padded_row::<V>(row), factor);
        }
    })
}

fn add<V: Vector>(sums: &mut [f32], terms: &[f32]) {
    vectorized!(V, {
        for (sums, terms) in sums.chunks_mut(V::LANES).zip(terms.chunks(V::LANES)) {
            (V::read(sums) + V::read(terms)).write(sums);
        }
    })
}

/// The dot product of each row of `a` with that row of `b`.
fn row_dots<V: Vector>(a: &Tile, b: &Tile, dots: &mut [f32]) {
    vectorized!(V, {
        for (row, dot) in dots.iter_mut().enumerate() {
            let mut sum = V::zero();
            for (a, b) in a.row(row).chunks(V::LANES).zip(b.row(row).chunks(V::LANES)) {
                sum = V::read(a).mul_add(V::read(b), sum);
            }
            *dot = sum.sum();
        }
    })
}

/// Turns scores into weights, and rescales what each row of `out` has accumulated to match.
fn softmax<V: Vector>(
    block: &ScoreBlock,
    scores: &mut Tile,
    softmaxes: &mut [OnlineSoftmax],
    out: &mut Tile,
) {
    vectorized!(V, {
        // Two passes over the rows, so that one row's reduction does not stall the next one's.
        let columns = block.head.mask.columns(block.rows, block.keys);
        for (number, (softmax, seen)) in softmaxes.iter_mut().zip(columns).enumerate() {
            let row = scores.padded_row::<V>(number);
            hide::<V>(row, seen);
            let mut greatest = V::splat(softmax.greatest);
            for scores in row.chunks_exact(V::LANES) {
                // This may drop a NaN, but its weight will still be one.
                greatest = V::read(scores).max(greatest);
            }
            let greatest = greatest.greatest();
            if softmax.total != 0.0 && greatest > softmax.greatest {
                let factor = V::splat(softmax.greatest - greatest).exp().to_array()[0];
                scale_row::<V>(out.padded_row::<V>(number), factor);
                softmax.total *= factor;
            }
            softmax.greatest = greatest;
        }
        let mut buffer = [[0.0; KEYS_AT_ONCE]; _];
        for (number, softmax) in softmaxes.iter_mut().enumerate() {
            let row = scores.padded_row::<V>(number);
            let shift = V::splat(shift(softmax.greatest));
            let mut total = V::zero();
            for scores in row.chunks_exact_mut(V::LANES) {
                let weights = (V::read(scores) - shift).exp();
                weights.write(scores);
                total = total + weights;
            }
            softmax.total += total.sum();
            if let Some(factors) = block.dropout::<V>(number, &mut buffer) {
                let factors = factors.chunks_exact(V::LANES);
                for (weights, factors) in row.chunks_exact_mut(V::LANES).zip(factors) {
                    (V::read(weights) * V::read(factors)).write(weights);
                }
            }
        }
    })
}

/// Turns `scores` into the weights that the values got, and the weights' `gradients` into those of
/// the scores. `deltas` has each row's `grad · out`.
fn softmax_backward<V: Vector>(
    block: &ScoreBlock,
    scores: &mut Tile,
    gradients: &mut Tile,
    logsumexp: Head,
    deltas: &[f32],
) {
    vectorized!(V, {
        let mut buffer = [[0.0; KEYS_AT_ONCE]; _];
        for (number, seen) in block.head.mask.columns(block.rows, block.keys).enumerate() {
            let shift = V::splat(shift(logsumexp.statistic(block.rows.start + number)));
            let delta = V::splat(deltas[number]);
            let row = scores.padded_row::<V>(number);
            hide::<V>(row, seen);
            let gradients = gradients.padded_row::<V>(number).chunks_exact_mut(V::LANES);
            let vectors = row.chunks_exact_mut(V::LANES).zip(gradients);
            if let Some(factors) = block.dropout::<V>(number, &mut buffer) {
                for ((scores, gradients), factors) in vectors.zip(factors.chunks_exact(V::LANES)) {
                    let probabilities = (V::read(scores) - shift).exp();
                    let factors = V::read(factors);
                    (probabilities * factors).write(scores);
                    (probabilities * (V::read(gradients) * factors - delta)).write(gradients);
                }
            } else {
                for (scores, gradients) in vectors {
                    let probabilities = (V::read(scores) - shift).exp();
                    probabilities.write(scores);
                    (probabilities * (V::read(gradients) - delta)).write(gradients);
                }
            }
        }
    })
}

/// Writes a row, times `factor`, to the first row of `to`.
///
/// # Safety
/// That row is as long, in bounds and writable.
unsafe fn store<V: Vector>(from: &[f32], factor: f32, to: &Matrix) {
    #[inline(always)]
    unsafe fn narrow<V: Vector, F: Float>(from: &[f32], factor: f32, to: &Matrix) {
        let at = |column| to.at::<F>(0, column).cast_mut();
        if to.is_row_major() {
            for (number, values) in from.chunks(V::LANES).enumerate() {
                let scaled = V::read(values) * V::splat(factor);
                // SAFETY: the store stops at the end of the row.
                unsafe { F::store_up_to(scaled, at(number * V::LANES), values.len()) };
            }
        } else {
            for (column, value) in from.iter().enumerate() {
                // SAFETY: the row has this column.
                unsafe { at(column).write(F::narrow(value * factor)) };
            }
        }
    }
    // SAFETY: the caller makes the same promise.
    vectorized!(V, unsafe { with_float!(to.dtype, F => narrow::<V, F>(from, factor, to)) })
}
