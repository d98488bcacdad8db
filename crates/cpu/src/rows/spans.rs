//! Loops and sums along a row, a vector at a time.

use crate::simd::Vector;

/// The columns that one vector covers: all its lanes, or those left at the end of a row.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: usize,
    pub len: usize,
}

impl Span {
    #[inline(always)]
    pub fn read<V: Vector>(self, row: &[f32]) -> V {
        V::read(&row[self.start..][..self.len])
    }

    #[inline(always)]
    pub fn write<V: Vector>(self, row: &mut [f32], value: V) {
        value.write(&mut row[self.start..][..self.len]);
    }

    /// `value`, with `filler` in the lanes past the end of the row.
    #[inline(always)]
    pub fn or<V: Vector>(self, value: V, filler: f32) -> V {
        if self.len == V::LANES {
            value
        } else {
            V::select(V::first(self.len), value, V::splat(filler))
        }
    }
}

/// Runs a block for each [`Span`] of `V` in a range of columns.
macro_rules! for_spans {
    ($span:ident in $cols:expr => $body:expr) => {{
        let core::ops::Range { mut start, end } = $cols;
        while start + V::LANES <= end {
            let $span = Span { start, len: V::LANES };
            $body;
            start += V::LANES;
        }
        if start < end {
            let $span = Span { start, len: end - start };
            $body;
        }
    }};
}
pub(super) use for_spans;

/// The sums of an array of vectors over each [`Span`] of a row. Long rows go by blocks.
macro_rules! sums {
    ($span:ident in $cols:expr => $terms:expr) => {{
        let (mut totals, mut first) = ([0f64; _], 0);
        while first < $cols {
            let (mut lanes, end) = ([V::zero(); _], $cols.min(first + 32 * V::LANES));
            for_spans!($span in first..end => lanes = super::spans::add_terms($span, lanes, $terms));
            totals = super::spans::add_lanes(totals, lanes);
            first = end;
        }
        totals.map(|total| total as f32)
    }};
}
pub(super) use sums;

#[inline(always)]
pub(super) fn add_terms<V: Vector, const N: usize>(
    span: Span,
    mut sums: [V; N],
    terms: [V; N],
) -> [V; N] {
    for i in 0..N {
        sums[i] = sums[i] + span.or(terms[i], 0.0);
    }
    sums
}

#[inline(always)]
pub(super) fn add_lanes<V: Vector, const N: usize>(
    mut totals: [f64; N],
    lanes: [V; N],
) -> [f64; N] {
    for i in 0..N {
        totals[i] += f64::from(lanes[i].sum());
    }
    totals
}
