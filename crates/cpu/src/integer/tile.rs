//! The microkernel: a tile of i32 sums in registers, which takes four terms of each at a step.

use super::pack::{self, Pack};
use crate::matmul::prefetch;

/// The terms of a sum that one step adds. They are the bytes of one lane.
pub(super) const STEP: usize = 4;
/// The most rows, vectors and columns in any tile.
pub(super) const MAX_ROWS: usize = 6;
const MAX_VECTORS: usize = 4;
pub(super) const MAX_WIDTH: usize = 64;
const CACHE_LINE: usize = 64;
/// How far a lone tile fetches ahead of what it reads. On two cores of Zen 4, one row by 81 MB of
/// weights took about a tenth longer with half this distance, and longer still with a whole panel.
const STREAM_AHEAD: usize = 2048;

/// A way to add four products of an unsigned and a signed byte to each lane of a register.
pub(super) trait Dot {
    /// A register, which is read from memory as it lies: lanes of i32, or of four weights.
    type Lanes: Copy;
    /// Four inputs, and a register of weights, in the forms that [`Self::add`] wants.
    type Inputs: Copy;
    type Weights: Copy;

    const LANES: usize = size_of::<Self::Lanes>() / STEP;
    /// The largest tile that leaves registers for the operands.
    const ROWS: usize;
    const VECTORS: usize;
    /// What [`Self::inputs`] takes off each byte.
    const LOWERED: u8 = 0;

    /// Calls `body` with the instructions enabled.
    #[inline(always)]
    fn enter<T>(body: impl FnOnce() -> T) -> T {
        body()
    }

    fn inputs(bytes: [u8; STEP]) -> Self::Inputs;
    fn weights(lanes: Self::Lanes) -> Self::Weights;
    /// The sums wrap.
    fn add(sums: Self::Lanes, inputs: Self::Inputs, weights: Self::Weights) -> Self::Lanes;
}

/// Some rows of the left side, each of which can be read to a whole number of steps.
#[derive(Clone, Copy)]
pub(super) struct Left {
    pub start: *const u8,
    pub pitch: isize,
    pub rows: usize,
    pub zero: u8,
}

/// Packed columns of the weight: the sum of each, and then their terms step by step.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub start: *const u8,
    pub vectors: usize,
    pub steps: usize,
}

/// The operands of one tile.
struct Operands {
    left: Left,
    panel: Panel,
    /// What each column's sum starts from.
    starts: *const i32,
    sums: *mut i32,
    /// Memory that will soon be needed. Each step fetches as much of it as it reads of the panel,
    /// and moves on by `ahead_step` bytes.
    ahead: *const u8,
    ahead_step: usize,
}

type Tile = unsafe fn(&Operands);

/// The functions for one set of instructions.
pub(super) struct Kernels {
    pub lanes: usize,
    /// The columns in a whole panel.
    pub width: usize,
    pub pack: Pack,
    rows: usize,
    lowered: u8,
    /// By vectors, then by rows, each less one.
    tiles: [[Tile; MAX_ROWS]; MAX_VECTORS],
}

const fn tiles<D: Dot, const VECTORS: usize>() -> [Tile; MAX_ROWS] {
    [
        tile::<D, 1, VECTORS>,
        tile::<D, 2, VECTORS>,
        tile::<D, 3, VECTORS>,
        tile::<D, 4, VECTORS>,
        tile::<D, 5, VECTORS>,
        tile::<D, 6, VECTORS>,
    ]
}

impl Kernels {
    pub const fn new<D: Dot>() -> Self {
        Self {
            lanes: D::LANES,
            width: D::LANES * D::VECTORS,
            pack: pack::pack::<D>,
            rows: D::ROWS,
            lowered: D::LOWERED,
            tiles: [tiles::<D, 1>(), tiles::<D, 2>(), tiles::<D, 3>(), tiles::<D, 4>()],
        }
    }

    /// Writes `(left - zero) · panel` to `sums`, in rows as wide as the panel's vectors.
    ///
    /// # Safety
    /// All that the arguments describe is in bounds, and the panel was packed for these kernels.
    pub unsafe fn multiply(&self, left: Left, panel: Panel, sums: *mut i32) {
        let width = panel.vectors * self.lanes;
        // SAFETY: a panel starts with the sum of each column, and is aligned as its vectors are.
        let column_sums = unsafe { core::slice::from_raw_parts(panel.start.cast::<i32>(), width) };
        let factor = i32::from(self.lowered) - i32::from(left.zero);
        let mut starts = [0; MAX_WIDTH];
        for (start, sum) in starts.iter_mut().zip(column_sums) {
            *start = sum.wrapping_mul(factor);
        }

        // The first tile reads this panel from memory, and the others leave that idle. So between
        // them they fetch the next one, which follows it.
        let count = left.rows.div_ceil(self.rows);
        let step_bytes = width * STEP;
        let distance = if count == 1 { STREAM_AHEAD } else { (panel.steps + 1) * step_bytes };
        let ahead_step = step_bytes.div_ceil(count);
        for number in 0..count {
            let rows = crate::pool::split(left.rows, count, number);
            let start = left.start.wrapping_offset(rows.start as isize * left.pitch);
            let operands = Operands {
                left: Left { start, ..left },
                panel,
                starts: starts.as_ptr(),
                sums: sums.wrapping_add(rows.start * width),
                ahead: panel.start.wrapping_add(distance + number * panel.steps * ahead_step),
                ahead_step,
            };
            // SAFETY: these are some of the caller's rows.
            unsafe { self.tiles[panel.vectors - 1][rows.len() - 1](&operands) };
        }
    }
}

/// # Safety
/// As [`Kernels::multiply`], with `ROWS` rows and a panel of `VECTORS`.
#[expect(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
unsafe fn tile<D: Dot, const ROWS: usize, const VECTORS: usize>(operands: &Operands) {
    if const { ROWS > D::ROWS || VECTORS > D::VECTORS } {
        unreachable!("a tile too large for the registers");
    }
    let Operands { left, panel, starts, sums: to, ahead, ahead_step } = *operands;
    D::enter(
        #[inline(always)]
        // SAFETY: every access is to an element that the operands describe.
        move || unsafe {
            let starts = starts.cast::<[D::Lanes; VECTORS]>().read_unaligned();
            let mut sums = [starts; ROWS];
            let terms = panel.start.cast::<D::Lanes>().add(VECTORS);
            for step in 0..panel.steps {
                for line in (0..size_of::<[D::Lanes; VECTORS]>()).step_by(CACHE_LINE) {
                    prefetch(ahead as usize + step * ahead_step + line);
                }
                let mut weights = [D::weights(starts[0]); VECTORS];
                for j in 0..VECTORS {
                    weights[j] = D::weights(*terms.add(step * VECTORS + j));
                }
                for i in 0..ROWS {
                    let row = left.start.offset(i as isize * left.pitch).cast::<[u8; STEP]>();
                    let inputs = D::inputs(*row.add(step));
                    for j in 0..VECTORS {
                        sums[i][j] = D::add(sums[i][j], inputs, weights[j]);
                    }
                }
            }
            for i in 0..ROWS {
                for j in 0..VECTORS {
                    *to.cast::<D::Lanes>().add(i * VECTORS + j) = sums[i][j];
                }
            }
        },
    );
}
