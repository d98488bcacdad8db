//! Resizing one dimension by a table of taps, and the adjoint of that, which is its gradient.

use alloc::vec::Vec;
use core::ops::Range;

use rushlight_kernel::host;

use super::blend;
use crate::routine::{Input, Outcome, Output, Share, level, share_batch};
use crate::scratch::Scratch;
use crate::simd::{Float, MAX_LANES, Vector, vectorized, with_vector};

/// A multiply-add here takes about this part of the time of one in a plain loop.
const PACE: usize = 4;

/// The position and weight of each tap, in order of their outputs.
struct Taps {
    taps: Vec<(usize, f32)>,
    /// Where the taps of each output start, and where the last end.
    starts: Vec<usize>,
}

impl Taps {
    /// From `(output, position, weight)`, by a counting sort.
    fn new(count: usize, all: impl Iterator<Item = (usize, usize, f32)> + Clone) -> Outcome<Self> {
        let mut starts = host::filled(count + 2, 0)?;
        all.clone().for_each(|(output, ..)| starts[output + 2] += 1);
        (2..starts.len()).for_each(|output| starts[output] += starts[output - 1]);
        let mut taps = host::filled(starts[count + 1], (0, 0.0))?;
        for (output, position, weight) in all {
            taps[starts[output + 1]] = (position, weight);
            starts[output + 1] += 1;
        }
        starts.pop();
        Ok(Self { taps, starts })
    }

    fn count(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    fn of(&self, output: usize) -> &[(usize, f32)] {
        &self.taps[self.starts[output]..self.starts[output + 1]]
    }
}

/// From contiguous `x [items, len, width]` to `[items, count, width]`, none of which is 0.
///
/// `positions` and `weights` are `[items, taps, outputs]`, and the same for every item. Output `i`
/// is the sum of the rows at its positions, by weight. In the `adjoint`, row `i` is instead added
/// to the outputs at its positions.
pub fn resize(
    [x, positions, weights]: [Input; 3],
    count: usize,
    adjoint: bool,
    outputs: [Output; 1],
) -> Outcome {
    let items = x.shape()[0];
    let len = x.shape()[1];
    let width = x.shape()[2];
    if items == 0 {
        return Ok(());
    }
    let depth = positions.shape()[1];
    let columns = positions.shape()[2];
    let all_positions = positions.values::<i64>();
    let all_weights = weights.values::<f32>();
    let entries = (0..depth).flat_map(|tap| (0..columns).map(move |column| (tap, column)));
    let entries = entries.map(|(tap, column)| {
        let at = |table: Input| tap * table.stride(1) + column * table.stride(2);
        let position = all_positions[at(positions)] as usize;
        let weight = all_weights[at(weights)];
        if adjoint { (position, column, weight) } else { (column, position, weight) }
    });
    let taps = Taps::new(count, entries)?;
    let x = x.packed::<f32>();
    assert!(taps.taps.iter().all(|tap| tap.0 < len));

    if width == 1 {
        let cost = (taps.taps.len() + len + count) / PACE;
        return share_batch(items, cost, outputs, &|Share { items, outputs: [output], .. }| {
            let lines = &x[items.start * len..items.end * len];
            with_vector!(level(), V => along_lines::<V>(lines, len, &taps, output))
        });
    }
    let cost = (taps.taps.len() / count + 1) * width.div_ceil(PACE);
    share_batch(items * count, cost, outputs, &|Share {
                                                    items: rows, outputs: [output], ..
                                                }| {
        with_vector!(level(), V => across_rows::<V>(x, [len, width], &taps, rows, output));
        Ok(())
    })
}

/// Computes some `rows` of the output, counted through all the items.
fn across_rows<V: Vector>(
    x: &[f32],
    [len, width]: [usize; 2],
    taps: &Taps,
    rows: Range<usize>,
    mut output: Output,
) {
    vectorized!(V, {
        let count = taps.count();
        let mut item = rows.start / count;
        let mut row = rows.start % count;
        for _ in rows {
            let source = x[item * len * width..][..len * width].as_ptr();
            let sources =
                taps.of(row).iter().map(|&(at, weight)| (source.wrapping_add(at * width), weight));
            // SAFETY: each position is below `len`, and the whole row is written.
            unsafe { blend::<V>(sources, output.take_uninit(width), width) };
            (item, row) = if row + 1 == count { (item + 1, 0) } else { (item, row + 1) };
        }
    })
}

/// Resizes the last dimension. Lines are transposed a vector's worth at a time, so that each fills
/// a lane and nothing need be gathered.
fn along_lines<V: Vector>(x: &[f32], len: usize, taps: &Taps, mut output: Output) -> Outcome {
    let scratch = Scratch::new::<V>(len.next_multiple_of(V::LANES))?;
    let columns = scratch.pointer::<V>();
    let count = taps.count();
    // SAFETY: the scratch holds a vector for each position, and is filled before it is read. Each
    // line of the output is written whole.
    vectorized!(V, unsafe {
        for lines in x.chunks(V::LANES * len) {
            let height = lines.len() / len;
            let mut square = [V::zero(); MAX_LANES];
            for start in (0..len).step_by(V::LANES) {
                for (line, vector) in square[..V::LANES].iter_mut().enumerate() {
                    let from = lines.as_ptr().add(line.min(height - 1) * len + start);
                    *vector = f32::load_up_to(from, len - start);
                }
                V::transpose(&mut square);
                columns.add(start).copy_from_nonoverlapping(square.as_ptr(), V::LANES);
            }
            let to = output.take_uninit::<f32>(height * count);
            for start in (0..count).step_by(V::LANES) {
                for (vector, column) in square[..V::LANES].iter_mut().zip(start..count) {
                    let mut sum = V::zero();
                    for &(at, weight) in taps.of(column) {
                        sum = (*columns.add(at)).mul_add(V::splat(weight), sum);
                    }
                    *vector = sum;
                }
                V::transpose(&mut square);
                for (line, &vector) in square[..V::LANES].iter().enumerate() {
                    if line < height {
                        f32::store_up_to(vector, to.add(line * count + start), count - start);
                    }
                }
            }
        }
    });
    Ok(())
}
