//! Scans, sorts, searches and selection, which take each line along one dimension on its own.

mod keys;
mod order;
mod partition;
mod scan;
pub mod search;
pub mod select;
mod sort;

use alloc::boxed::Box;
use core::array::from_fn;

use rushlight_kernel::{Buffer, Call, Launch, Result};
pub(crate) use scan::scan;
pub(crate) use sort::sort;

use crate::map::{View, task_count};
use crate::nest::{COLS, Nest, ROWS, operand};
use crate::pool;

/// Short lines are grouped until they have this many elements.
const GROUP_ELEMENTS: usize = 4096;
/// The most lines in a group, and the fewest that are worth taking side by side.
const WIDEST: usize = 256;
const NARROWEST: usize = 8;

/// Some lines of `N` operands, of which the first is the input. Each line is a row of the views.
struct Group<const N: usize> {
    views: [View; N],
    lines: usize,
    len: usize,
    /// Whether each line's elements lie right after those of the line before it.
    is_side_by_side: bool,
}

struct Lines<const N: usize, K> {
    nest: Nest,
    is_side_by_side: bool,
    /// The cost of an element, where a map's load or store is 1.
    cost: usize,
    kernel: K,
}

/// Runs `kernel` on groups of the call's lines along `dim`.
fn lines<const N: usize, K>(dim: usize, call: &Call, cost: usize, kernel: K) -> Box<dyn Launch>
where
    K: Fn(Group<N>) -> Result<()> + Send + Sync + 'static,
{
    let specs: [_; N] = from_fn(|i| if i == 0 { &call.inputs[0] } else { &call.outputs[i - 1] });
    let nest = Nest::along(dim, &specs.map(operand));
    let is_adjacent = |i: usize| nest.strides(ROWS)[i] == specs[i].dtype.size() as isize;
    let is_side_by_side = nest.sizes()[ROWS] >= NARROWEST && (0..N).all(is_adjacent);
    Box::new(Lines { nest, is_side_by_side, cost, kernel })
}

impl<const N: usize, K: Fn(Group<N>) -> Result<()> + Send + Sync> Launch for Lines<N, K> {
    unsafe fn run(&self, inputs: &[&Buffer], outputs: &[&Buffer]) -> Result<()> {
        let nest = &self.nest;
        let is_side_by_side = self.is_side_by_side;
        let buffers: [usize; N] =
            from_fn(|i| if i == 0 { inputs[0] } else { outputs[i - 1] }.handle());
        let len = nest.sizes()[COLS];
        let rows = nest.sizes()[ROWS];
        let height = if is_side_by_side {
            rows.div_ceil(pool::threads()).next_multiple_of(2 * NARROWEST).min(WIDEST)
        } else {
            (GROUP_ELEMENTS / len).clamp(1, WIDEST)
        };
        let down = rows.div_ceil(height);
        let groups = nest.planes() * down;
        let tasks = task_count(nest.numel().saturating_mul(self.cost), groups);
        pool::try_run(tasks, |task| {
            pool::split(groups, tasks, task).try_for_each(|group| {
                let plane = group / down;
                let row = group % down * height;
                let views = from_fn(|i| View {
                    start: buffers[i].wrapping_add_signed(nest.offset(i, ROWS, plane * rows + row))
                        as _,
                    row: nest.strides(ROWS)[i],
                    col: nest.strides(COLS)[i],
                });
                (self.kernel)(Group { views, lines: height.min(rows - row), len, is_side_by_side })
            })
        })
    }
}
