//! Dropout on the weights. Nothing is stored: the backward draws the same bits again.

use rushlight_kernel::attention::{DRAW_BITS, KEYS_PER_BLOCK, draws};

use super::AttentionProblem;
use crate::simd::{MAX_LANES, Vector};

/// The keys that are drawn for at once, with a block of bits in each lane of the widest vector.
pub(super) const KEYS_AT_ONCE: usize = MAX_LANES * KEYS_PER_BLOCK;

/// The dropout of one head.
pub(super) struct Dropout {
    seed: i64,
    /// The number of its first query head, among those of all sequences.
    first_head: usize,
    group: usize,
    queries: usize,
    least_kept: f32,
    gain: f32,
}

impl Dropout {
    pub fn new(problem: &AttentionProblem, seed: i64, head: usize) -> Self {
        Self {
            seed,
            first_head: head * problem.group,
            group: problem.group,
            queries: problem.queries,
            least_kept: problem.options.least_kept() as f32,
            gain: problem.options.gain() as f32,
        }
    }

    /// Gives what multiplies each of a row's weights from `first_key`, which starts a block of bits.
    #[inline(always)]
    pub fn draw<V: Vector>(
        &self,
        row: usize,
        first_key: usize,
        factors: &mut [[f32; KEYS_AT_ONCE]],
    ) {
        let query = (self.first_head + row % self.group) * self.queries + row / self.group;
        let least_kept = V::splat(self.least_kept);
        let low_bits = V::from_bits((1 << DRAW_BITS) - 1);
        for (number, factors) in factors.iter_mut().enumerate() {
            let first_block = (first_key / KEYS_PER_BLOCK + number * MAX_LANES) as u32;
            // With words of 32 bits, the compiler gives this loop a whole vector of lanes.
            let mut blocks = [[0u32; 2]; MAX_LANES];
            for (lane, words) in blocks.iter_mut().enumerate() {
                let bits = draws(self.seed, query as u32, first_block + lane as u32);
                *words = [low_half_first(bits as u32), low_half_first((bits >> 32) as u32)];
            }
            for (vector, factors) in factors.chunks_exact_mut(V::LANES).enumerate() {
                // SAFETY: the blocks hold 16 bits for each of the factors.
                let upper =
                    unsafe { V::load_upper(blocks.as_ptr().cast::<u16>().add(vector * V::LANES)) };
                let drawn = upper.shift_right(DRAW_BITS as u32).and(low_bits).bits_to_float();
                V::select(least_kept.le(drawn), V::splat(self.gain), V::zero()).write(factors);
            }
        }
    }
}

/// A word whose two draws lie in memory in the order of their keys.
#[inline(always)]
fn low_half_first(word: u32) -> u32 {
    if cfg!(target_endian = "big") { word.rotate_left(u16::BITS) } else { word }
}
