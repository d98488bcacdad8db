//! One thread's state while it runs some [`Code`]: its registers, and where each value's part of
//! the current block lies.

use core::cell::Cell;
use core::ops::Range;
use core::slice;

use rushlight_kernel::{DType, Error, Result};

use super::code::{Code, Operation, Place, Slot, Step, Varies};
use super::sweep::{Kernel, STAGES, Sweep};
use crate::nest::{COLS, Nest, ROWS};
use crate::scratch::Scratch;
use crate::wide::Run;

/// Rows and columns of elements. The strides are in bytes, and 0 where the value is broadcast.
#[derive(Clone, Copy)]
pub(crate) struct View {
    pub start: *mut u8,
    pub row: isize,
    pub col: isize,
}

impl View {
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> *mut u8 {
        self.start.wrapping_offset(row as isize * self.row + col as isize * self.col)
    }

    /// One of its rows, whose elements are of `dtype`.
    #[inline(always)]
    pub fn row(self, row: usize, dtype: DType) -> Run {
        Run { start: self.at(row, 0), stride: self.col, dtype }
    }

    /// Whether the rows, of `cols` elements, follow on from one another.
    #[inline(always)]
    pub fn is_flat(self, cols: usize) -> bool {
        self.row == self.col * cols as isize
    }
}

pub(crate) struct Frame<'a> {
    code: &'a Code,
    nest: &'a Nest,
    views: *mut View,
    sweep: Sweep,
    /// The rows and columns of the current block.
    extent: (usize, usize),
    /// The plane, row and column at which the current block starts.
    corner: (usize, usize, usize),
    /// The length of row that the registers are laid out for.
    width: usize,
    /// The loops that have moved since the steps last ran; `None` if they never have.
    moved: Option<Varies>,
    _memory: Scratch,
}

impl<'a> Frame<'a> {
    /// A frame for the buffers at `addresses`. Any operands left over are counters.
    #[inline(always)]
    pub fn new(
        code: &'a Code,
        nest: &'a Nest,
        mut addresses: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let table = code.values.len() * size_of::<View>();
        let memory = Scratch::new::<u8>(STAGES + code.register_bytes + table)?;
        let registers = memory.pointer::<u8>().wrapping_add(STAGES);
        let views = registers.wrapping_add(code.register_bytes).cast::<View>();
        let offsets = nest.offsets();
        let cols = nest.strides(COLS);
        let rows = nest.strides(ROWS);
        let narrow = nest.sizes()[COLS] == 1;
        for (slot, value) in code.values.iter().enumerate() {
            let size = value.dtype.size() as isize;
            let stride = |loops| if value.varies.along(loops) { size } else { 0 };
            let dense =
                |start| View { start, row: stride(Varies::ROWS), col: stride(Varies::COLS) };
            let view = match &value.place {
                Place::Operand => View {
                    start: addresses.next().unwrap_or(0).wrapping_add_signed(offsets[slot]) as _,
                    row: rows[slot],
                    col: if narrow { stride(Varies::COLS) } else { cols[slot] },
                },
                Place::Constant(bytes) => dense((&raw const *bytes).cast_mut().cast()),
                Place::Register(offset) => dense(registers.wrapping_add(*offset)),
                Place::Unplaced => dense(registers),
            };
            // SAFETY: the scratch has room for a view of each value, on a cache line.
            unsafe { views.add(slot).write(view) };
        }
        let sweep = Sweep {
            operation: Operation::Copy,
            rows: 0,
            cols: 0,
            views: [View { start: core::ptr::null_mut(), row: 0, col: 0 }; _],
            sizes: [0; _],
            stages: memory.pointer(),
            divided_by_zero: Cell::new(false),
        };
        let extent = (0, 0);
        let corner = (0, 0, 0);
        Ok(Self {
            code,
            nest,
            views,
            sweep,
            extent,
            corner,
            width: 1,
            moved: None,
            _memory: memory,
        })
    }

    /// Where each value's part of the current block is.
    #[inline]
    pub fn views(&mut self) -> &mut [View] {
        // SAFETY: `new` wrote this many views into memory that the frame owns.
        unsafe { slice::from_raw_parts_mut(self.views, self.code.values.len()) }
    }

    /// Moves to another block, of no more than the code's capacity.
    #[inline]
    pub fn seek(&mut self, plane: usize, rows: Range<usize>, cols: Range<usize>) {
        let code = self.code;
        let nest = self.nest;
        let (mut old_plane, old_row, old_col) = self.corner;
        let new_rows = (rows.start, rows.len()) != (old_row, self.extent.0);
        let new_cols = (cols.start, cols.len()) != (old_col, self.extent.1);
        let moved = Varies::PLANES.when(plane != old_plane).or(Varies::ROWS.when(new_rows));
        self.moved = self.moved.map(|before| before.or(moved).or(Varies::COLS.when(new_cols)));

        if code.register_bytes != 0 && rows.len() > 1 && cols.len() != self.width {
            self.width = cols.len();
            for (view, value) in self.views().iter_mut().zip(&code.values) {
                if matches!(value.place, Place::Register(_)) && value.varies == Varies::ALWAYS {
                    view.row = view.col * cols.len() as isize;
                }
            }
        }
        self.shift(COLS, old_col, cols.start);
        self.shift(ROWS, old_row, rows.start);
        let mut new_plane = plane;
        let mut level = 2;
        while old_plane != new_plane {
            let size = nest.sizes()[level];
            self.shift(level, old_plane % size, new_plane % size);
            (old_plane, new_plane, level) = (old_plane / size, new_plane / size, level + 1);
        }
        self.corner = (plane, rows.start, cols.start);
        self.extent = (rows.len(), cols.len());
    }

    #[inline(always)]
    fn shift(&mut self, level: usize, from: usize, to: usize) {
        if from != to {
            let strides = self.nest.strides(level);
            let steps = to as isize - from as isize;
            for (view, stride) in self.views().iter_mut().zip(strides) {
                view.start = view.start.wrapping_offset(steps * stride);
            }
        }
    }

    /// Computes the current block.
    ///
    /// # Safety
    /// The addresses were those of buffers that hold the nest's operands, the block lies within
    /// the nest, and nothing else is using its part of the outputs.
    #[inline]
    pub unsafe fn run(&mut self) -> Result<()> {
        let moved = self.moved.replace(Varies::NEVER);
        for step in &self.code.steps {
            if step.varies == Varies::ALWAYS || moved.is_none_or(|moved| step.varies.along(moved)) {
                // SAFETY: the caller vouches for the operands, and registers hold any block.
                unsafe { self.step(step) };
            }
        }
        if self.sweep.divided_by_zero.get() { Err(Error::DivisionByZero) } else { Ok(()) }
    }

    #[inline(always)]
    unsafe fn step(&mut self, step: &Step) {
        // SAFETY: slots come from the frame's code, and `new` wrote a view for each.
        let view = |slot: Slot| unsafe { *self.views.add(slot as usize) };
        if let Kernel::Single(kernel) = step.kernel {
            let args = [0, 1].map(|i| view(step.args[i]).start.cast_const());
            // SAFETY: the caller vouches for the views.
            return unsafe { kernel(view(step.result).start, args) };
        }
        let along = |loops, size| if step.varies.along(loops) { size } else { 1 };
        let rows = along(Varies::ROWS, self.extent.0);
        let cols = along(Varies::COLS, self.extent.1);
        let sweep = &mut self.sweep;
        let mut flat = true;
        let mut take = |slot| {
            let view = view(slot);
            flat &= view.is_flat(cols);
            view
        };
        sweep.views[0] = take(step.result);
        for (arg, &slot) in sweep.views[1..].iter_mut().zip(step.args()) {
            *arg = take(slot);
        }
        (sweep.rows, sweep.cols) = if flat { (1, rows * cols) } else { (rows, cols) };
        (sweep.operation, sweep.sizes) = (step.operation, step.sizes);
        // SAFETY: the caller vouches for the views.
        unsafe {
            match step.kernel {
                Kernel::Plain(kernel) => kernel(sweep),
                Kernel::Lanes(kernel) => (self.code.in_lanes)(kernel, sweep),
                Kernel::Single(_) => {}
            }
        }
    }
}
