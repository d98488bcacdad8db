//! A few rows times the weights, which are unpacked in registers as they stream from memory.

use core::array::from_fn;

use rushlight_kernel::Quant;
use rushlight_kernel::quant::mxfp4_half_scale;

use super::blocks::{RUN, Run, group_len, halves_at, has_mins, is_signed, run, sizes};
use super::blocks::{small_factors, zero};
use super::rounded::RowLayout;
use crate::memory::prefetch;
use crate::simd::Vector;

/// The rows of weights that are read side by side, if their blocks are small. They are cut into this
/// many streams, and one is taken from each. Adjacent rows share pages, which defeats the
/// processor's own prefetching.
const COLUMNS: usize = 4;
/// The bytes by which each stream is prefetched. On Zen 4, twice as many cost a tenth.
const AHEAD: usize = 512;
/// The same for large blocks, which are read as one stream.
const AHEAD_ALONE: usize = 4096;

/// Writes the products of some rounded rows with `count` rows of weights, as a row of `count` for
/// each of the former.
pub(super) type Dots = unsafe fn(
    rounded: *const u8,
    rows: usize,
    &RowLayout,
    blocks: *const u8,
    count: usize,
    out: *mut f32,
);

/// A rounded row.
#[derive(Clone, Copy)]
struct Row {
    integers: *const i8,
    scales: *const f32,
    sums: *const f32,
    /// The blocks of weights that it spans.
    blocks: usize,
}

pub(super) unsafe fn dots<R: Run, const FORMAT: usize>(
    rounded: *const u8,
    rows: usize,
    layout: &RowLayout,
    blocks: *const u8,
    count: usize,
    out: *mut f32,
) {
    R::enter(
        #[inline(always)]
        // SAFETY: the caller's rows and weights are as long as the layout says.
        move || unsafe {
            let (len, bytes) = sizes::<FORMAT>();
            let per_row = layout.len / len;
            let row_bytes = per_row * bytes;
            let row = |number: usize| {
                let start = rounded.add(number * layout.bytes);
                let scales = start.add(layout.scales).cast();
                let sums = start.add(layout.sums).cast();
                Row { integers: start.cast(), scales, sums, blocks: per_row }
            };
            let start = |column: usize| blocks.add(column * row_bytes);
            if len > RUN {
                prefetch(blocks, AHEAD_ALONE);
                for column in 0..count {
                    for number in 0..rows {
                        *out.add(number * count + column) =
                            large_blocks::<R, FORMAT>(row(number), start(column));
                    }
                }
                return;
            }
            let stream = count.div_ceil(COLUMNS);
            for first in (0..count).step_by(stream) {
                prefetch(start(first), AHEAD);
            }
            for place in 0..stream {
                // Columns past the last repeat it.
                let columns: [_; COLUMNS] = from_fn(|i| (place + i * stream).min(count - 1));
                // Rows after the first find these weights in the cache.
                for number in 0..rows {
                    let totals = small_blocks::<R, FORMAT>(row(number), columns.map(start));
                    for i in 0..COLUMNS {
                        *out.add(number * count + columns[i]) = totals[i].sum();
                    }
                }
            }
        },
    );
}

/// For blocks of one run. The results are spread over the lanes.
#[inline(always)]
unsafe fn small_blocks<R: Run, const FORMAT: usize>(
    row: Row,
    starts: [*const u8; COLUMNS],
) -> [R::Vector; COLUMNS] {
    let format = const { Quant::ALL[FORMAT] };
    let bytes = sizes::<FORMAT>().1;
    let splat = R::Vector::splat;
    let mut totals = [R::Vector::zero(); COLUMNS];
    let share = 1.0 / R::Vector::LANES as f32;
    for i in 0..row.blocks {
        // SAFETY: the row and each column have this many blocks.
        unsafe {
            let x = R::load(row.integers.add(i * RUN).cast());
            let own_scale = splat(*row.scales.add(i));
            // Zeros and minimums multiply the sum of the run, of which each lane takes a share.
            let times = if has_mins(format) { share } else { share * f32::from(zero(format)) };
            let sum = splat(*row.sums.add(i)) * splat(times);
            for column in 0..COLUMNS {
                let block = starts[column].add(i * bytes);
                prefetch(block.wrapping_add(AHEAD), bytes);
                let products = run::<R, FORMAT>(block, 0).products(is_signed(format), x);
                let scaled = match zero(format) {
                    0 => products * own_scale,
                    _ => products.mul_add(own_scale, -sum),
                };
                let scale = match format {
                    Quant::Mxfp4 => splat(mxfp4_half_scale(*block)),
                    _ => R::half(block),
                };
                totals[column] = scaled.mul_add(scale, totals[column]);
                if has_mins(format) {
                    totals[column] = R::half(block.add(2)).mul_add(sum, totals[column]);
                }
            }
        }
    }
    totals
}

/// For blocks of eight runs.
#[inline(always)]
unsafe fn large_blocks<R: Run, const FORMAT: usize>(row: Row, start: *const u8) -> f32 {
    let (format, (len, bytes)) = (const { Quant::ALL[FORMAT] }, sizes::<FORMAT>());
    let groups = len / group_len(format);
    // Runs take turns at two totals, so that none waits for the last.
    let mut totals = [R::Vector::zero(); 2];
    for i in 0..row.blocks {
        prefetch(start.wrapping_add(i * bytes + AHEAD_ALONE), bytes);
        // SAFETY: the row and the column have this many blocks.
        unsafe {
            let block = start.add(i * bytes);
            let [small_scales, small_mins] = small_factors(format, block);
            let halves = block.add(halves_at(format));
            let mut scales = [0.0; 16];
            for at in (0..groups).step_by(R::Vector::LANES) {
                let own = |from: *const f32| R::Vector::load(from.add(i * groups + at));
                let scale = R::half(halves) * R::widen(small_scales.as_ptr().add(at));
                (scale * own(row.scales)).store(scales.as_mut_ptr().add(at));
                let min = if has_mins(format) {
                    R::half(halves.add(2)) * R::widen(small_mins.as_ptr().add(at))
                } else {
                    scale * R::Vector::splat(zero(format).into())
                };
                totals[0] = (-min).mul_add(own(row.sums), totals[0]);
            }
            // Read from memory, a scale is broadcast for free.
            let scales = core::hint::black_box(&scales);
            macro_rules! runs {
                ($($run:literal)*) => {$(
                    let x = R::load(row.integers.add(i * len + $run * RUN).cast());
                    let weights = run::<R, FORMAT>(block, $run);
                    let total = totals[$run % 2];
                    totals[$run % 2] = match groups {
                        8 => weights.products(is_signed(format), x).mul_add(R::Vector::splat(scales[$run]), total),
                        _ => weights.add_halves(x, [scales[2 * $run], scales[2 * $run + 1]], total),
                    };
                )*};
            }
            runs!(0 1 2 3 4 5 6 7);
        }
    }
    (totals[0] + totals[1]).sum()
}
