//! FlashAttention: scores are computed for a block of queries and a block of keys at a time, so they
//! only ever exist in the cache.
//!
//! The queries of all heads that share a key head are the rows of one problem, ordered by position
//! and then by head. So a block of rows sees one run of keys, and grouped decoding reads its cache
//! once. "Head" in these files means such a problem.
//!
//! [`operand`], [`tile`] and [`product`] hold the pointers, and check each access. That leaves
//! [`forward`] and [`backward`] to promise only that their tasks write to different places.

mod backward;
mod dropout;
mod few_queries;
mod forward;
mod mask;
mod operand;
mod product;
mod softmax;
mod streamed;
mod tile;
mod workspace;

use alloc::boxed::Box;
use core::ops::Range;

use dropout::Dropout;
use mask::Mask;
use operand::{Head, HeadLayout, Heads};
use product::PairKernels;
use rushlight_kernel::attention::{Attention, Inputs};
use rushlight_kernel::{Buffer, Call, Launch, Spec};
use softmax::RowKernels;
use tile::Tile;

use crate::matmul::{Microkernels, Pair, Sum, TASK_WORK, TILE_ROWS};
use crate::{Level, pool};

/// The keys in a block. Packed, 256 keys of 64 or 128 features and their values take 128 or 256 KiB,
/// and stay in the L2 cache.
const BLOCK_KEYS: usize = 256;
/// An estimate: reading a key takes about as long as scoring it for this many rows.
const ROWS_PER_READ: usize = 8;

pub(crate) fn forward(level: Level, options: &Attention, call: &Call) -> Box<dyn Launch> {
    let problem = AttentionProblem::new(level, options, options.inputs(call.inputs));
    if few_queries::suits(&problem, options.inputs(call.inputs)) {
        return Box::new(few_queries::FewQueries::new(level, problem, call));
    }
    Box::new(forward::Forward::new(problem, call))
}

pub(crate) fn backward(level: Level, options: &Attention, call: &Call) -> Box<dyn Launch> {
    let problem = AttentionProblem::new(level, options, options.backward_inputs(call.inputs).1);
    Box::new(backward::Backward::new(problem, call))
}

/// What the forward and the backward share.
struct AttentionProblem {
    options: Attention,
    kernels: &'static Microkernels<f32>,
    pairs: PairKernels,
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
    inputs: Inputs<HeadLayout>,
}

impl AttentionProblem {
    fn new(level: Level, options: &Attention, inputs: Inputs<&Spec>) -> Self {
        let [batch, query_heads, queries, key_width] = sizes(inputs.q);
        let [_, key_heads, keys, value_width] = sizes(inputs.v);
        let layout = |spec: &Spec| HeadLayout::new(spec, key_heads);
        let bias = |bias| layout(&expanded(bias, &[batch, query_heads, queries, keys]));
        // What a whole sequence shares becomes one row for each of its heads.
        let per_sequence = |spec: &Spec, sequences: usize, columns: usize| {
            let row = spec.layout.reshape(&[sequences, 1, 1, columns]);
            let row = row.expect("only sizes of 1 are added");
            layout(&Spec { dtype: spec.dtype, layout: row.expand(&[batch, key_heads, 1, columns]) })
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
                q: layout(inputs.q),
                k: layout(inputs.k),
                v: layout(inputs.v),
                bias: inputs.bias.map(bias),
                padding: inputs.padding.map(|padding| per_sequence(padding, batch, keys)),
                sinks: inputs.sinks.map(layout),
                start: inputs.start.map(|start| per_sequence(start, batch, 1)),
                seed: inputs.seed.map(|seed| per_sequence(seed, 1, 1)),
            },
        }
    }

    /// The inputs in their buffers.
    ///
    /// # Safety
    /// The buffers fit the specs that this was made from, and nothing writes to them.
    unsafe fn within<'a>(&'a self, buffers: Inputs<&&'a Buffer>) -> Inputs<Heads<'a>> {
        // SAFETY: the caller makes the same promise.
        let bind = |layout: &'a HeadLayout, buffer: &&'a Buffer| unsafe { layout.within(buffer) };
        let optional =
            |layout: &'a Option<HeadLayout>, buffer| Some(bind(layout.as_ref()?, buffer?));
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

    /// The inputs of one head.
    fn head<'a>(&'a self, inputs: &Inputs<Heads<'a>>, number: usize) -> HeadInputs<'a> {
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
    fn useful_threads(&self, inputs: &Inputs<Heads>, forwards: usize) -> usize {
        let mask = Mask::new(self, &inputs.map(|operand| operand.head(0)));
        let per_row = mask.visible(&(0..self.rows)).len() * (self.key_width + self.value_width);
        let work = (forwards * self.heads * (self.rows + ROWS_PER_READ)).saturating_mul(per_row);
        pool::threads().min(work / TASK_WORK).max(1)
    }

    /// The scale goes on the queries, which are fewer than the scores. But pairs of bf16 would round
    /// them again, so there it goes on the [sums](Self::scale_of_sums) that they are in.
    fn scale_queries(&self, q: &mut Tile) {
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
fn blocks_of(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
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
