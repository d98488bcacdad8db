//! The transforms between pixels or taps and points. Each applies one rule down the columns of a
//! small grid of vectors, and then along its rows.

use crate::Level;
use crate::simd::{Vector, vectorized, with_vector};

/// Square grids in memory, each of whose cells is a run of channels. Distances are in elements.
#[derive(Clone, Copy)]
pub(super) struct Grids {
    pub start: *mut f32,
    pub next: usize,
    pub down: usize,
    pub across: usize,
}

/// Transforms this many grids of this many channels.
///
/// # Safety
/// On both sides, each cell can be used up to a whole number of vectors.
pub(super) type Transform = unsafe fn(&Grids, &Grids, [usize; 2]);

pub(super) struct Transforms {
    pub image: Transform,
    pub weight: Transform,
    pub output: Transform,
    /// As `output`, adding to what is there.
    pub add_output: Transform,
    /// The adjoint of `output`.
    pub output_gradient: Transform,
    /// The adjoint of `weight`.
    pub weight_gradient: Transform,
}

/// A [`Transform`] from its rule, which takes a line of so many cells to one of so many.
macro_rules! transform {
    ($from:literal => $to:literal $(, $add:ident)?: |$line:pat_param| $rule:expr) => {
        |from, to, counts| {
            let add = !stringify!($($add)?).is_empty();
            // SAFETY: the caller makes the promise of `Transform`.
            unsafe { apply::<V, $from, $to>(*from, *to, counts, add, #[inline(always)] |$line| $rule) }
        }
    };
}

impl Transforms {
    pub fn new(level: Level) -> &'static Self {
        with_vector!(level, V => &const { Self::of::<V>() })
    }

    const fn of<V: Vector>() -> Self {
        Self {
            image: transform!(4 => 4: |[a, b, c, d]| [a - c, b + c, c - b, b - d]),
            weight: transform!(3 => 4: |[a, b, c]| [a, half(a + c + b), half(a + c - b), c]),
            output: transform!(4 => 2: |[a, b, c, d]| [a + b + c, b - c - d]),
            add_output: transform!(4 => 2, add: |[a, b, c, d]| [a + b + c, b - c - d]),
            output_gradient: transform!(2 => 4: |[a, b]| [a, a + b, a - b, -b]),
            weight_gradient: transform!(4 => 3: |[a, b, c, d]| [a + half(b + c), half(b - c), half(b + c) + d]),
        }
    }
}

#[inline(always)]
fn half<V: Vector>(value: V) -> V {
    value * V::splat(0.5)
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices keep the grid in registers")]
unsafe fn apply<V: Vector, const FROM: usize, const TO: usize>(
    from: Grids,
    to: Grids,
    [grids, channels]: [usize; 2],
    add: bool,
    rule: impl Fn([V; FROM]) -> [V; TO],
) {
    // SAFETY: the caller makes the promise of `Transform`.
    vectorized!(V, unsafe {
        for grid in 0..grids {
            for channel in (0..channels).step_by(V::LANES) {
                let (source, target) = (
                    from.start.add(grid * from.next + channel),
                    to.start.add(grid * to.next + channel),
                );
                let mut halfway = [[V::zero(); FROM]; TO];
                for j in 0..FROM {
                    let mut column = [V::zero(); FROM];
                    for i in 0..FROM {
                        column[i] = V::load(source.add(i * from.down + j * from.across));
                    }
                    let column = rule(column);
                    for i in 0..TO {
                        halfway[i][j] = column[i];
                    }
                }
                for i in 0..TO {
                    let row = rule(halfway[i]);
                    for j in 0..TO {
                        let cell = target.add(i * to.down + j * to.across);
                        if add { row[j] + V::load(cell) } else { row[j] }.store(cell);
                    }
                }
            }
        }
    })
}
