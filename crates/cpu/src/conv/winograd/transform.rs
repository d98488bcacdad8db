//! The transforms between pixels or taps and points. Each applies one rule down the columns of a
//! small grid of vectors, and then along its rows.

use super::rules::{three_taps, two_taps};
use crate::Level;
use crate::simd::{Vector, vectorized, with_vector};

/// Square grids in memory, each of whose cells is a run of channels. Distances are in elements.
#[derive(Clone, Copy)]
pub(super) struct Grids {
    pub start: *mut f32,
    /// The distances between grids, between the rows of one, and between the cells of a row.
    pub next: usize,
    pub down: usize,
    pub across: usize,
}

/// Transforms so many grids, each of whose cells has so many channels.
///
/// # Safety
/// On both sides, each cell can be used up to a whole number of vectors.
pub(super) type Transform = unsafe fn(from: &Grids, to: &Grids, grids: usize, channels: usize);

/// One of Winograd's methods.
pub(in crate::conv) struct Transforms {
    /// The side of a tile of the output, and of the weight.
    pub(super) tile: usize,
    pub(super) taps: usize,
    pub(super) image: Transform,
    pub(super) weight: Transform,
    pub(super) output: Transform,
    /// As `output`, adding to what is there.
    pub(super) add_output: Transform,
    /// The adjoint of `output`.
    pub(super) output_gradient: Transform,
    /// The adjoint of `weight`.
    pub(super) weight_gradient: Transform,
}

/// A [`Transform`] from its rule, which takes a line of so many cells to one of so many.
macro_rules! transform {
    ($from:literal => $to:literal: |$line:pat_param| $rule:expr) => {
        transform!($from => $to, adds = false: |$line| $rule)
    };
    ($from:literal => $to:literal, adds = $adds:literal: |$line:pat_param| $rule:expr) => {
        // SAFETY: the caller makes the promise of `Transform`.
        |from, to, grids, channels| unsafe {
            apply::<V, $from, $to, $adds>(*from, *to, grids, channels, #[inline(always)] |$line| $rule)
        }
    };
}

impl Transforms {
    pub(super) fn all(level: Level) -> &'static [Self] {
        with_vector!(level, V => &const { Self::methods::<V>() })
    }

    const fn methods<V: Vector>() -> [Self; 3] {
        [Self::two_by_three::<V>(), Self::four_by_three::<V>(), Self::four_by_two::<V>()]
    }

    /// The side of the pixels under a tile, and of their points.
    pub(super) fn side(&self) -> usize {
        self.tile + self.taps - 1
    }

    pub(super) fn points(&self) -> usize {
        self.side() * self.side()
    }

    /// F(2, 3), which evaluates at 0, ±1 and infinity.
    const fn two_by_three<V: Vector>() -> Self {
        Self {
            tile: 2,
            taps: 3,
            image: transform!(4 => 4: |[a, b, c, d]| [a - c, b + c, c - b, b - d]),
            weight: transform!(3 => 4: |[a, b, c]| [a, half(a + c + b), half(a + c - b), c]),
            output: transform!(4 => 2: |[a, b, c, d]| [a + b + c, b - c - d]),
            add_output: transform!(4 => 2, adds = true: |[a, b, c, d]| [a + b + c, b - c - d]),
            output_gradient: transform!(2 => 4: |[a, b]| [a, a + b, a - b, -b]),
            weight_gradient: transform!(4 => 3: |[a, b, c, d]| {
                [a + half(b + c), half(b - c), half(b + c) + d]
            }),
        }
    }

    /// F(4, 3).
    const fn four_by_three<V: Vector>() -> Self {
        Self {
            tile: 4,
            taps: 3,
            image: transform!(6 => 6: |line| three_taps::image(line)),
            weight: transform!(3 => 6: |line| three_taps::weight(line)),
            output: transform!(6 => 4: |line| three_taps::output(line)),
            add_output: transform!(6 => 4, adds = true: |line| three_taps::output(line)),
            output_gradient: transform!(4 => 6: |line| three_taps::output_gradient(line)),
            weight_gradient: transform!(6 => 3: |line| three_taps::weight_gradient(line)),
        }
    }

    /// F(4, 2).
    const fn four_by_two<V: Vector>() -> Self {
        Self {
            tile: 4,
            taps: 2,
            image: transform!(5 => 5: |line| two_taps::image(line)),
            weight: transform!(2 => 5: |line| two_taps::weight(line)),
            output: transform!(5 => 4: |line| two_taps::output(line)),
            add_output: transform!(5 => 4, adds = true: |line| two_taps::output(line)),
            output_gradient: transform!(4 => 5: |line| two_taps::output_gradient(line)),
            weight_gradient: transform!(5 => 2: |line| two_taps::weight_gradient(line)),
        }
    }
}

#[inline(always)]
fn half<V: Vector>(value: V) -> V {
    value * V::splat(0.5)
}

/// Applies `rule` down and across each grid, and stores the results or `ADDS` them.
///
/// # Safety
/// As a [`Transform`].
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the grid in registers")]
unsafe fn apply<V: Vector, const FROM: usize, const TO: usize, const ADDS: bool>(
    from: Grids,
    to: Grids,
    grids: usize,
    channels: usize,
    rule: impl Fn([V; FROM]) -> [V; TO],
) {
    vectorized!(V, {
        for grid in 0..grids {
            for channel in (0..channels).step_by(V::LANES) {
                let source = from.start.wrapping_add(grid * from.next + channel);
                let target = to.start.wrapping_add(grid * to.next + channel);
                let mut halfway = [[V::zero(); FROM]; TO];
                for j in 0..FROM {
                    let mut column = [V::zero(); FROM];
                    for i in 0..FROM {
                        // SAFETY: this is a vector of one of the caller's cells.
                        column[i] = unsafe { V::load(source.add(i * from.down + j * from.across)) };
                    }
                    let column = rule(column);
                    for i in 0..TO {
                        halfway[i][j] = column[i];
                    }
                }
                for i in 0..TO {
                    let row = rule(halfway[i]);
                    for j in 0..TO {
                        // SAFETY: as above.
                        unsafe {
                            let cell = target.add(i * to.down + j * to.across);
                            let sum = if ADDS { row[j] + V::load(cell) } else { row[j] };
                            sum.store(cell);
                        }
                    }
                }
            }
        }
    })
}
