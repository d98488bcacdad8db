//! Scaled dot-product attention as a named op: its options, its operands by name, and the rules
//! that all backends share for which keys a query sees and which weights are dropped.

use crate::program::threefry;
use crate::{DType, Spec};

/// The options of attention, which also say which of the optional [`Inputs`] it has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    /// What multiplies `q · k`.
    pub scale: f64,
    /// Whether a query sees no key past its own position.
    pub causal: bool,
    /// A query sees only the keys fewer than this many positions from its own. It is not 0.
    pub window: Option<usize>,
    /// The chance, from 0 to 1, that a weight is zeroed. Unless it is 0, there is a `seed`.
    pub dropout: f64,
    /// Whether there is a `bias`.
    pub bias: bool,
    /// Whether there is a `padding`.
    pub padding: bool,
    /// Whether there are `sinks`.
    pub sinks: bool,
    /// Whether there is a `start`.
    pub start: bool,
}

/// The inputs of the forward, in order.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<T> {
    /// `[b, h, l, d]`. Head `i` uses key head `i / (h / hk)`.
    pub q: T,
    /// `[b, hk, s, d]`.
    pub k: T,
    /// `[b, hk, s, e]`.
    pub v: T,
    /// `[b or 1, h or 1, l or 1, s]`, added to the scores.
    pub bias: Option<T>,
    /// `[b, s]`, added too. It is apart from the bias, since their sum would be as large as the
    /// scores. It has no gradient.
    pub padding: Option<T>,
    /// `[b, h, l]` of the widened dtype: a score that joins each softmax, but has no value.
    pub sinks: Option<T>,
    /// i64 `[b]`, clamped to `0..=s`: how much of a cache was filled before these queries. Query
    /// `i` is then at position `start + i`, and no query sees a key past the last of them.
    pub start: Option<T>,
    /// i64 `[]`: the key of dropout's [`draws`].
    pub seed: Option<T>,
}

/// The inputs of the backward that come before the forward's, in order.
#[derive(Clone, Copy, Debug)]
pub struct Saved<T> {
    /// The gradient of `out`.
    pub grad: T,
    /// `[b, h, l, e]`.
    pub out: T,
    /// The statistic `[b, h, l]`, of the scores and the sink.
    pub logsumexp: T,
}

/// The outputs of the backward, in order. Each has the shape of its input.
#[derive(Clone, Copy, Debug)]
pub struct Gradients<T> {
    /// Of the queries.
    pub dq: T,
    /// Of the keys.
    pub dk: T,
    /// Of the values.
    pub dv: T,
    /// A statistic, given whenever there are sinks.
    pub dsinks: Option<T>,
    /// A statistic, given only if the call has an output for it.
    pub dbias: Option<T>,
}

impl<T> Inputs<T> {
    /// `f` of each.
    pub fn map<U>(self, mut f: impl FnMut(T) -> U) -> Inputs<U> {
        Inputs {
            q: f(self.q),
            k: f(self.k),
            v: f(self.v),
            bias: self.bias.map(&mut f),
            padding: self.padding.map(&mut f),
            sinks: self.sinks.map(&mut f),
            start: self.start.map(&mut f),
            seed: self.seed.map(&mut f),
        }
    }

    /// Those that there are, in order.
    pub fn list(self) -> impl Iterator<Item = T> {
        let optional = [self.bias, self.padding, self.sinks, self.start, self.seed];
        [self.q, self.k, self.v].into_iter().chain(optional.into_iter().flatten())
    }
}

/// The keys that share one block of random bits.
pub const KEYS_PER_BLOCK: usize = 4;
/// The bits in the draw for one weight.
pub const DRAW_BITS: usize = 64 / KEYS_PER_BLOCK;

/// Dropout's draws for the keys from `KEYS_PER_BLOCK * block`, the first in the lowest bits.
/// `query` is the row-major position in `[b, h, l]`, modulo 2³².
///
/// A block for each weight would take about as long as the rest of attention.
#[inline(always)]
pub fn draws(seed: i64, query: u32, block: u32) -> u64 {
    threefry(seed, i64::from(query) << 32 | i64::from(block)) as u64
}

impl Attention {
    /// Names the inputs of the forward.
    pub fn inputs<'a, T>(&self, inputs: &'a [T]) -> Inputs<&'a T> {
        let mut rest = inputs[3..].iter();
        let mut next = |present: bool| if present { rest.next() } else { None };
        Inputs {
            q: &inputs[0],
            k: &inputs[1],
            v: &inputs[2],
            bias: next(self.bias),
            padding: next(self.padding),
            sinks: next(self.sinks),
            start: next(self.start),
            seed: next(self.drops()),
        }
    }

    /// Names the inputs of the backward.
    pub fn backward_inputs<'a, T>(&self, inputs: &'a [T]) -> (Saved<&'a T>, Inputs<&'a T>) {
        let saved = Saved { grad: &inputs[0], out: &inputs[1], logsumexp: &inputs[2] };
        (saved, self.inputs(&inputs[3..]))
    }

    /// Names the outputs of the backward.
    pub fn gradients<'a, T>(&self, outputs: &'a [T]) -> Gradients<&'a T> {
        let mut rest = outputs[3..].iter();
        Gradients {
            dq: &outputs[0],
            dk: &outputs[1],
            dv: &outputs[2],
            dsinks: if self.sinks { rest.next() } else { None },
            dbias: rest.next(),
        }
    }

    /// How many positions behind its own a query sees, and how many ahead; each at most `limit`.
    pub fn reach(&self, limit: usize) -> [usize; 2] {
        let behind = self.window.map_or(limit, |window| limit.min(window - 1));
        [behind, if self.causal { 0 } else { behind }]
    }

    /// Whether there is dropout.
    pub fn drops(&self) -> bool {
        self.dropout > 0.0
    }

    /// The least draw that keeps its weight.
    pub fn least_kept(&self) -> u32 {
        libm::round(self.dropout * f64::from(1u32 << DRAW_BITS)) as u32
    }

    /// What multiplies the weights that are kept.
    pub fn gain(&self) -> f64 {
        if self.dropout < 1.0 { 1.0 / (1.0 - self.dropout) } else { 0.0 }
    }

    /// Whether the options are in range, and a forward's operands are as many as they say and have
    /// the dtypes and shapes documented here. Backends trust that they do.
    pub fn fits(&self, inputs: &[Spec], outputs: &[Spec]) -> bool {
        let optional = [self.bias, self.padding, self.sinks, self.start, self.drops()];
        let count = 3 + optional.into_iter().map(usize::from).sum::<usize>();
        let [out, logsumexp] = outputs else { return false };
        if inputs.len() != count || self.window == Some(0) || !(0.0..=1.0).contains(&self.dropout) {
            return false;
        }
        let Inputs { q, k, v, bias, padding, sinks, start, seed } = self.inputs(inputs);
        let [b, h, l, d] = q.layout.shape[..] else { return false };
        let [_, hk, s, e] = v.layout.shape[..] else { return false };
        let dtype = q.dtype;
        let broadcasts = |bias: &Spec| match bias.layout.shape[..] {
            [batch, heads, queries, keys] => {
                let sizes = [(batch, b), (heads, h), (queries, l)];
                let leading = sizes.into_iter().all(|(own, whole)| own == 1 || own == whole);
                leading && keys == s && bias.dtype == dtype
            }
            _ => false,
        };
        dtype.is_floating_point()
            && ![b, h, l, d, hk, s, e].contains(&0)
            && h.is_multiple_of(hk)
            && is(k, dtype, &[b, hk, s, d])
            && is(v, dtype, &[b, hk, s, e])
            && bias.is_none_or(broadcasts)
            && padding.is_none_or(|padding| is(padding, dtype, &[b, s]))
            && sinks.is_none_or(|sinks| is(sinks, dtype.widened(), &[b, h, l]))
            && start.is_none_or(|start| is(start, DType::I64, &[b]))
            && seed.is_none_or(|seed| is(seed, DType::I64, &[]))
            && is(out, dtype, &[b, h, l, e])
            && is_statistic(logsumexp, dtype, &[b, h, l])
    }

    /// As [`fits`](Self::fits), for a backward.
    pub fn fits_backward(&self, inputs: &[Spec], outputs: &[Spec]) -> bool {
        let least = 3 + usize::from(self.sinks);
        if inputs.len() < 3
            || !self.fits(&inputs[3..], &inputs[1..3])
            || !(least..=least + usize::from(self.bias)).contains(&outputs.len())
        {
            return false;
        }
        let (saved, forward) = self.backward_inputs(inputs);
        let Inputs { q, k, v, bias, sinks, .. } = forward;
        let Gradients { dq, dk, dv, dsinks, dbias } = self.gradients(outputs);
        let alike = [(saved.grad, saved.out), (dq, q), (dk, k), (dv, v)];
        let mut statistics = dsinks.zip(sinks).into_iter().chain(dbias.zip(bias));
        alike.into_iter().all(|(gradient, x)| is(gradient, x.dtype, &x.layout.shape))
            && statistics.all(|(gradient, x)| is_statistic(gradient, x.dtype, &x.layout.shape))
    }
}

fn is(spec: &Spec, dtype: DType, shape: &[usize]) -> bool {
    spec.dtype == dtype && spec.layout.shape[..] == *shape
}

fn is_statistic(spec: &Spec, dtype: DType, shape: &[usize]) -> bool {
    is(spec, dtype.widened(), shape) && spec.layout.is_contiguous()
}
