//! FlashAttention: scores are computed for a band of queries and a block of keys at a time, so they
//! only ever exist in the cache.
//!
//! The queries of all heads that share a key head are the rows of one problem, ordered by position
//! and then by head. So a band of rows sees one run of keys, and grouped decoding reads its cache
//! once. "Head" in these files means such a problem.
//!
//! [`operand`] and [`tile`] hold the pointers, and check each access. That leaves [`forward`] and
//! [`backward`] to promise only that their tasks write to different places.

mod backward;
mod dropout;
mod few_queries;
mod forward;
mod mask;
mod operand;
mod relay;
mod shared_bias;
mod softmax;
mod tile;

use alloc::boxed::Box;
use core::ops::Range;

use dropout::Dropout;
use mask::Mask;
use operand::{Head, Heads, Operand};
use rushlight_kernel::attention::{Attention, Inputs};
use rushlight_kernel::{Buffer, Call, Launch, Spec};
use softmax::RowKernels;
use tile::Pairs;

use crate::matmul::{Microkernels, Pair, Sum, TILE_ROWS};
use crate::{Level, pool};

/// The keys in a block.
const BLOCK: usize = 256;
/// The multiply-adds that are worth a task of their own.
const TASK_WORK: usize = 1 << 18;
/// Reading a key takes about as long as scoring it for this many rows.
const ROWS_PER_READ: usize = 8;

pub(crate) fn forward(level: Level, options: &Attention, call: &Call) -> Box<dyn Launch> {
    let problem = Problem::new(level, options, options.inputs(call.inputs));
    if few_queries::suits(&problem, options.inputs(call.inputs)) {
        return Box::new(few_queries::FewQueries::new(level, problem, call));
    }
    Box::new(forward::Forward::new(problem, call))
}

pub(crate) fn backward(level: Level, options: &Attention, call: &Call) -> Box<dyn Launch> {
    let problem = Problem::new(level, options, options.backward_inputs(call.inputs).1);
    Box::new(backward::Backward::new(problem, call))
}

/// What the forward and the backward share.
struct Problem {
    options: Attention,
    kernels: &'static Microkernels<f32>,
    pairs: Pairs,
    row_kernels: &'static RowKernels,
    /// The number of key heads in one sequence, and in all.
    key_heads: usize,
    heads: usize,
    /// The query heads for each key head.
    group: usize,
    queries: usize,
    /// `group * queries`.
    rows: usize,
    keys: usize,
    key_width: usize,
    value_width: usize,
    inputs: Inputs<Heads>,
}

impl Problem {
    fn new(level: Level, options: &Attention, inputs: Inputs<&Spec>) -> Self {
        let [batch, query_heads, queries, key_width] = sizes(inputs.q);
        let [_, key_heads, keys, value_width] = sizes(inputs.v);
        let heads = |spec: &Spec| Heads::new(spec, key_heads);
        let bias = |bias| heads(&expanded(bias, &[batch, query_heads, queries, keys]));
        // What a whole sequence shares becomes one row for each of its heads.
        let per_sequence = |spec: &Spec, sequences: usize, columns: usize| {
            let row = spec.layout.reshape(&[sequences, 1, 1, columns]);
            let row = row.expect("only sizes of 1 are added");
            let layout = row.expand(&[batch, key_heads, 1, columns]);
            heads(&Spec { dtype: spec.dtype, layout })
        };
        let rows = query_heads / key_heads * queries;
        Self {
            options: *options,
            kernels: f32::kernels(level),
            // Pairs must be packed, which one tile's rows do not repay.
            pairs: if rows > TILE_ROWS { Pair::kernels(level, inputs.q.dtype) } else { None },
            row_kernels: RowKernels::new(level),
            key_heads,
            heads: batch * key_heads,
            group: query_heads / key_heads,
            queries,
            rows,
            keys,
            key_width,
            value_width,
            inputs: Inputs {
                q: heads(inputs.q),
                k: heads(inputs.k),
                v: heads(inputs.v),
                bias: inputs.bias.map(bias),
                padding: inputs.padding.map(|padding| per_sequence(padding, batch, keys)),
                sinks: inputs.sinks.map(heads),
                start: inputs.start.map(|start| per_sequence(start, batch, 1)),
                seed: inputs.seed.map(|seed| per_sequence(seed, 1, 1)),
            },
        }
    }

    /// The inputs in their buffers.
    ///
    /// # Safety
    /// The buffers fit the specs that this was made from, and nothing writes to them.
    unsafe fn within<'a>(&'a self, buffers: Inputs<&&'a Buffer>) -> Inputs<Operand<'a>> {
        // SAFETY: the caller makes the same promise.
        let bind = |heads: &'a Heads, buffer: &&'a Buffer| unsafe { heads.within(buffer) };
        let optional = |heads: &'a Option<Heads>, buffer| Some(bind(heads.as_ref()?, buffer?));
        Inputs {
            q: bind(&self.inputs.q, buffers.q),
            k: bind(&self.inputs.k, buffers.k),
            v: bind(&self.inputs.v, buffers.v),
            bias: optional(&self.inputs.bias, buffers.bias),
            padding: optional(&self.inputs.padding, buffers.padding),
            sinks: optional(&self.inputs.sinks, buffers.sinks),
            start: optional(&self.inputs.start, buffers.start),
            seed: optional(&self.inputs.seed, buffers.seed),
        }
    }

    /// The rows and columns of the tile in which a [`tile::Multiplier`] packs its left factors, for
    /// scores of this shape.
    fn left_factors(&self, [rows, keys]: [usize; 2]) -> [usize; 2] {
        let columns = keys.max(self.key_width).max(self.value_width);
        if self.pairs.is_some() { [rows, columns] } else { [0, 0] }
    }

    /// The inputs of one head.
    fn head<'a>(&'a self, inputs: &Inputs<Operand<'a>>, number: usize) -> HeadInputs<'a> {
        let inputs = inputs.map(|operand| operand.head(number));
        HeadInputs {
            q: inputs.q,
            k: inputs.k,
            v: inputs.v,
            sinks: inputs.sinks,
            mask: Mask::new(self, &inputs),
            dropout: inputs.seed.map(|seed| Dropout::new(self, seed.integer(), number)),
        }
    }

    /// How many threads there is work for, going by the keys that the first sequence uses, in a
    /// pass that takes as long as this many forwards.
    fn useful_threads(&self, inputs: &Inputs<Operand>, forwards: usize) -> usize {
        let mask = Mask::new(self, &inputs.map(|operand| operand.head(0)));
        let per_row = mask.visible(&(0..self.rows)).len() * (self.key_width + self.value_width);
        let work = (forwards * self.heads * (self.rows + ROWS_PER_READ)).saturating_mul(per_row);
        pool::threads().min(work / TASK_WORK).max(1)
    }

    /// The scale goes on the queries, which are fewer than the scores. But pairs of bf16 would round
    /// them again, so there it goes on the [sums](Self::scale_of_sums) that they are in.
    fn scale_queries(&self, q: &mut tile::Tile) {
        if self.pairs.is_none() {
            (self.row_kernels.scale)(q, self.options.scale as f32);
        }
    }

    fn scale_of_sums(&self) -> Option<f32> {
        self.pairs.is_some().then_some(self.options.scale as f32)
    }
}

struct HeadInputs<'a> {
    q: Head<'a>,
    k: Head<'a>,
    v: Head<'a>,
    sinks: Option<Head<'a>>,
    mask: Mask<'a>,
    dropout: Option<Dropout>,
}

fn sizes(spec: &Spec) -> [usize; 4] {
    spec.layout.shape[..].try_into().expect("four dimensions")
}

fn expanded(spec: &Spec, shape: &[usize]) -> Spec {
    Spec { dtype: spec.dtype, layout: spec.layout.expand(shape) }
}

/// `range`, cut at each multiple of `len`. The cuts do not move with the range, so sums are taken
/// in one order however the work is shared out.
fn pieces(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    let numbers = if range.is_empty() { 0..0 } else { range.start / len..range.end.div_ceil(len) };
    numbers.map(move |number| overlap(&(number * len..(number + 1) * len), &range))
}

/// The part of `range` that lies within `bounds`.
#[inline]
fn overlap(range: &Range<usize>, bounds: &Range<usize>) -> Range<usize> {
    let clamp = |at: usize| at.min(bounds.end).max(bounds.start);
    clamp(range.start)..clamp(range.end)
}

/// `range`, counted from the start of `whole`.
#[inline]
fn relative(range: &Range<usize>, whole: &Range<usize>) -> Range<usize> {
    range.start - whole.start..range.end - whole.start
}
