//! Scaled dot-product attention in blocks, so that scores only ever exist in the cache.
//!
//! The queries of all heads that share a key head are the rows of one problem, ordered by position
//! and then by head. So a causal band of rows sees a prefix of the keys, and grouped decoding reads
//! its cache once.

mod backward;
mod forward;
mod rows;

use alloc::boxed::Box;
use core::array::from_fn;
use core::ops::Range;

use rows::RowKernels;
use rushlight_kernel::named::Attention;
use rushlight_kernel::{Buffer, Call, Launch, Result, Spec};

use crate::Level;
use crate::matmul::{Ahead, Axis, Kernels, Matrix, Sum};
use crate::scratch::Scratch;

/// The keys in a block.
const KEYS: usize = 256;
/// The multiply-adds that are worth a task of their own.
const TASK_WORK: usize = 1 << 18;

pub(crate) fn forward(level: Level, options: &Attention, call: &Call) -> Box<dyn Launch> {
    Box::new(forward::Forward::new(Problem::new(level, options, call.inputs), call))
}

pub(crate) fn backward(level: Level, options: &Attention, call: &Call) -> Box<dyn Launch> {
    Box::new(backward::Backward::new(Problem::new(level, options, &call.inputs[3..]), call))
}

/// An operand `[batch, heads, positions, ..]`, as one matrix for each key head of each sequence.
struct Heads {
    heads: Axis,
    rows: Axis,
    /// The first row.
    row: Matrix,
}

impl Heads {
    fn new(spec: &Spec, key_heads: usize) -> Self {
        let (shape, strides) = (&spec.layout.shape, &spec.layout.strides);
        let group = shape[1] / key_heads;
        let heads = [(shape[0], strides[0]), (key_heads, strides[1] * group as isize)];
        let rows = [(shape[2], strides[2]), (group, strides[1])];
        let row = Matrix::new(spec, [2, shape.len() - 1]);
        let row = if shape.len() == 3 { row.part(0..1, 0..1) } else { row };
        Self { heads: Axis::new(heads.into_iter()), rows: Axis::new(rows.into_iter()), row }
    }

    fn head<'a>(&'a self, buffer: &Buffer, head: usize) -> Head<'a> {
        Head { rows: &self.rows, row: self.row.within(buffer).moved(self.heads.offset(head)) }
    }
}

/// One matrix out of [`Heads`].
#[derive(Clone, Copy)]
struct Head<'a> {
    rows: &'a Axis,
    row: Matrix,
}

impl Head<'_> {
    /// Rows that are evenly spaced, as those of keys and values are.
    fn matrix(&self, rows: Range<usize>) -> Matrix {
        self.row.with_rows((
            self.rows.offset(rows.start),
            self.rows.stride().unwrap_or(0),
            rows.len(),
        ))
    }

    /// Lists up to a block of rows for prefetching.
    fn expect(&self, rows: Range<usize>, ahead: &mut Ahead) {
        if self.rows.stride().is_some() {
            ahead.push(self.matrix(rows.start..rows.end.min(rows.start + KEYS)));
        }
    }

    fn cols(self, cols: Range<usize>) -> Self {
        Self { row: self.row.part(0..1, cols), ..self }
    }

    /// The first element of a row.
    fn at<T>(&self, row: usize) -> *mut T {
        self.row.moved(self.rows.offset(row)).start as *mut T
    }
}

type Sheet = crate::matmul::Sheet<f32>;

/// Scratch for sheets of these rows and columns, one after the other.
fn sheets<const N: usize>(shapes: [[usize; 2]; N]) -> Result<(Scratch, [Sheet; N])> {
    // An odd number of cache lines keeps a long row's columns from crowding one set of the cache.
    let pitches = shapes.map(|[_, cols]| 16 * (cols.div_ceil(16) | usize::from(cols >= 128)));
    let (scratch, starts) = Scratch::parts::<f32, N>(from_fn(|i| shapes[i][0] * pitches[i]))?;
    Ok((scratch, from_fn(|i| Sheet { start: starts[i], pitch: pitches[i] })))
}

/// What the forward and the backward share.
struct Problem {
    kernels: &'static Kernels<f32>,
    row_kernels: &'static RowKernels,
    scale: f32,
    causal: bool,
    /// The number of key heads in one sequence, and in all.
    key_heads: usize,
    heads: usize,
    /// The query heads for each key head.
    group: usize,
    rows: usize,
    keys: usize,
    /// The sizes of a key and of a value.
    key_size: usize,
    value_size: usize,
    q: Heads,
    k: Heads,
    v: Heads,
    mask: Option<Heads>,
}

impl Problem {
    /// From `q`, `k`, `v` and perhaps a mask.
    fn new(level: Level, options: &Attention, inputs: &[Spec]) -> Self {
        let (q, v) = (&inputs[0].layout.shape, &inputs[2].layout.shape);
        let heads = |spec| Heads::new(spec, v[1]);
        Self {
            kernels: f32::kernels(level),
            row_kernels: RowKernels::new(level),
            scale: options.scale as f32,
            causal: options.causal,
            key_heads: v[1],
            heads: v[0] * v[1],
            group: q[1] / v[1],
            rows: q[1] / v[1] * q[2],
            keys: v[2],
            key_size: q[3],
            value_size: v[3],
            q: heads(&inputs[0]),
            k: heads(&inputs[1]),
            v: heads(&inputs[2]),
            mask: inputs.get(3).map(heads),
        }
    }

    /// Roughly the multiply-adds that the forward takes as long as.
    fn work(&self) -> usize {
        (self.heads * (self.rows + 8)).saturating_mul(self.keys * (self.key_size + self.value_size))
    }

    /// How many of `keys`, from the first, the causal rule lets a row see.
    fn seen(&self, row: usize, keys: &Range<usize>) -> usize {
        match self.causal {
            true => (row / self.group + 1).clamp(keys.start, keys.end) - keys.start,
            false => keys.len(),
        }
    }

    /// Widens rows of an operand into a sheet.
    unsafe fn load(&self, from: Head, rows: Range<usize>, mut to: Sheet) {
        for run in from.rows.runs(rows) {
            // SAFETY: the caller's rows are in the operand, and have room in the sheet.
            unsafe { self.kernels.copy(&from.row.with_rows(run), to.start, to.pitch as isize) };
            to = to.from(run.2);
        }
    }

    /// Rounds rows of a sheet, each times its factor, into an operand.
    unsafe fn store(
        &self,
        from: Sheet,
        to: Head,
        rows: Range<usize>,
        factor: impl Fn(usize) -> f32,
    ) {
        for (i, row) in rows.enumerate() {
            let target = to.row.moved(to.rows.offset(row));
            // SAFETY: the caller's rows are in the operand, and in the sheet.
            unsafe { (self.row_kernels.store)(from.row(i), factor(i), &target) };
        }
    }

    /// How many keys, from the first, matter to any of some rows. A cache's mask hides all of its
    /// unused room, which then costs no more than this scan. `spare` has room for a block.
    unsafe fn reach(&self, mask: Option<Head>, rows: Range<usize>, spare: Sheet) -> usize {
        let seen = self.seen(rows.end - 1, &(0..self.keys));
        let Some(mask) = mask else { return seen };
        let (mut reach, mut previous) = (0, None);
        for row in rows.rev() {
            // Heads usually share their mask.
            let mut end = if previous == Some(mask.rows.offset(row)) { reach } else { seen };
            previous = Some(mask.rows.offset(row));
            while end > reach {
                let keys = end.saturating_sub(KEYS).max(reach)..end;
                // SAFETY: the row and keys are the mask's, and `spare` has room for them.
                match unsafe { self.visible(Some(mask), row..row + 1, &keys, spare) } {
                    0 => end = keys.start,
                    visible => (reach, end) = (keys.start + visible, 0),
                }
            }
        }
        reach
    }

    /// How many of `keys`, from the first, matter to a band of rows. If there is a mask, that part
    /// of it is left in `bias`.
    unsafe fn visible(
        &self,
        mask: Option<Head>,
        rows: Range<usize>,
        keys: &Range<usize>,
        bias: Sheet,
    ) -> usize {
        let seen = self.seen(rows.end - 1, keys);
        let Some(mask) = mask else { return seen };
        // SAFETY: the rows and keys are the mask's, and `bias` has room for them.
        unsafe {
            self.load(mask.cols(keys.start..keys.start + seen), rows.clone(), bias);
            (0..rows.len()).rev().fold(0, |visible, row| {
                let rest = core::slice::from_raw_parts(bias.row(row).add(visible), seen - visible);
                visible + unhidden(rest)
            })
        }
    }
}

/// The length of a row of a mask, without the hidden keys at its end.
fn unhidden(bias: &[f32]) -> usize {
    let shows = |bias: &f32| *bias != f32::NEG_INFINITY;
    // Without a branch for each key, the compiler checks a whole chunk at once.
    let hidden = |chunk: &&[f32; 32]| !chunk.iter().fold(false, |any, bias| any | shows(bias));
    let skipped = 32 * bias.as_rchunks().1.iter().rev().take_while(hidden).count();
    bias[..bias.len() - skipped].iter().rposition(shows).map_or(0, |last| last + 1)
}
