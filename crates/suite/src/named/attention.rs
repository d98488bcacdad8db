//! Attention. Even seeds give the forward, and odd ones the backward.

use rushlight_kernel::attention::{Attention, Inputs};
use rushlight_kernel::program::threefry;
use rushlight_kernel::{Backend, DType, Layout, Named, Scalar, Spec};

use super::{Noisy, elements, float_dtype, named_case, saved, shifted_logsumexp, statistic};
use crate::array::{Array, addresses};
use crate::case::{Case, family};
use crate::draw::{Draw, Values};
use crate::{Options, Report};

const HIDDEN: f64 = f64::NEG_INFINITY;

/// Attention with each of its options, from one query to several tiles, and its gradients.
pub fn attention(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let problem = Problem::new(draw);
        if draw.seed % 2 == 0 { problem.forward(draw) } else { problem.backward(draw) }
    })
}

/// Heads as a model has them, split from one projection, or else any view.
fn heads(draw: &mut Draw, dtype: DType, shape: [usize; 4]) -> Array {
    let split = Layout::dense(&shape, [0, 2, 1, 3].into_iter());
    let layout = if draw.one_in(2) { split } else { draw.distinct_view(&shape) };
    draw.fill(dtype, layout, Values::Moderate)
}

fn heads_output(draw: &mut Draw, dtype: DType, shape: &[usize]) -> Spec {
    let split = Layout::dense(shape, [0, 2, 1, 3].into_iter());
    Spec { dtype, layout: if draw.one_in(2) { split } else { draw.dense(shape) } }
}

/// A mask that hides some keys, and all of them from some rows. Unless it is `graded`, it adds
/// nothing to the others.
fn mask(draw: &mut Draw, dtype: DType, shape: &[usize], graded: bool) -> Array {
    let (&keys, rows) = shape.split_last().expect("keys");
    let mut values = Vec::new();
    for _ in 0..rows.iter().product() {
        let first = draw.pick(&[0, 0, 0, keys / 2, keys - 1, keys]);
        let end = draw.pick(&[keys, keys, keys - keys / 3]);
        for key in 0..keys {
            let is_hidden = !(first..end).contains(&key) || (graded && draw.one_in(5));
            let value = if graded { draw.signed() } else { 0.0 };
            values.push(Scalar::from(if is_hidden { HIDDEN } else { value }));
        }
    }
    Array::new(dtype, draw.distinct_view(shape), values)
}

/// `shape`, with some of its first `dims` sizes made 1.
fn narrowed<const N: usize>(draw: &mut Draw, shape: [usize; N], dims: usize) -> [usize; N] {
    std::array::from_fn(|dim| if dim < dims && draw.one_in(2) { 1 } else { shape[dim] })
}

fn dot(a: &[Noisy], b: &[Noisy]) -> Noisy {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

/// One call's inputs. Queries and keys are numbered across all heads and sequences.
struct Problem {
    options: Attention,
    inputs: Inputs<Array>,
    dtype: DType,
    /// `[b, h, l, s]`.
    scores: [usize; 4],
    /// The query heads for each key head.
    group: usize,
}

impl Problem {
    fn new(draw: &mut Draw) -> Self {
        let dtype = float_dtype(draw);
        let b = draw.scaled(3, 2);
        let hk = draw.between(1, 2);
        let group = draw.pick(&[1, 1, 2, 3]);
        let h = hk * group;
        let s = draw.scaled(20, 300);
        let other = draw.scaled(20, 140 / group);
        let l = draw.pick(&[1, other, other, s.min(140 / group)]);
        let d = draw.pick(&[1, 5, 8, 16, 32, 32, 64, 64, 80, 128]);
        let e = draw.pick(&[d, d, d, 3, 16]);
        let options = Attention {
            scale: 1.0 / (d as f64).sqrt(),
            causal: draw.one_in(2),
            window: draw.pick(&[
                None,
                None,
                None,
                None,
                Some(1),
                Some(9),
                Some(70),
                Some(usize::MAX),
            ]),
            dropout: draw.pick(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.1, 0.5, 0.9]),
            bias: draw.one_in(2),
            padding: draw.one_in(3),
            sinks: draw.one_in(3),
            start: draw.one_in(3),
        };
        let mut inputs = Inputs {
            q: heads(draw, dtype, [b, h, l, d]),
            k: heads(draw, dtype, [b, hk, s, d]),
            v: heads(draw, dtype, [b, hk, s, e]),
            bias: None,
            padding: None,
            sinks: None,
            start: None,
            seed: None,
        };
        if options.bias {
            let shape = narrowed(draw, [b, h, l, s], 3);
            let stored = if draw.one_in(4) { narrowed(draw, shape, 3) } else { shape };
            inputs.bias = Some(mask(draw, dtype, &stored, true).expand(&shape));
        }
        if options.padding {
            let graded = draw.one_in(3);
            inputs.padding = Some(mask(draw, dtype, &[b, s], graded));
        }
        if options.sinks {
            let stored = narrowed(draw, [b, h, l], 3);
            let layout = draw.distinct_view(&stored);
            let sink = || Scalar::from(if draw.one_in(8) { HIDDEN } else { 3.0 * draw.signed() });
            inputs.sinks = Some(Array::filled(dtype.widened(), layout, sink).expand(&[b, h, l]));
        }
        if options.start {
            let layout = draw.distinct_view(&[b]);
            let start = || {
                let within = draw.between(0, s) as i64;
                Scalar::from(draw.pick(&[0, within, within, within, i64::MIN, i64::MAX]))
            };
            inputs.start = Some(Array::filled(DType::I64, layout, start));
        }
        if options.drops() {
            let layout = draw.distinct_view(&[]);
            inputs.seed = Some(Array::new(DType::I64, layout, [draw.bits().into()]));
        }
        Self { options, inputs, dtype, scores: [b, h, l, s], group }
    }

    fn queries(&self) -> usize {
        self.scores[..3].iter().product()
    }

    /// The key that a query's score number `j` is for.
    fn key(&self, query: usize, j: usize) -> usize {
        let [_, _, l, s] = self.scores;
        query / l / self.group * s + j
    }

    /// Whether positions let query `i` of a sequence see its key `j`.
    fn sees(&self, start: Option<i64>, i: usize, j: usize) -> bool {
        let [_, _, l, s] = self.scores;
        let start = start.map(|start| start.clamp(0, s as i64) as usize);
        let position = start.unwrap_or(0) + i;
        start.is_none_or(|start| j < start + l)
            && (j <= position || !self.options.causal)
            && self.options.window.is_none_or(|window| position.abs_diff(j) < window)
    }

    fn scale(&self) -> Noisy {
        Noisy::exact(self.options.scale).through(self.dtype.widened())
    }

    fn scores(&self) -> Vec<Noisy> {
        let [_, h, l, s] = self.scores;
        let Inputs { q, k, bias, padding, start, .. } = &self.inputs;
        let d = q.shape()[3];
        let q = elements(q);
        let k = elements(k);
        let bias = bias.as_ref().map(|bias| elements(&bias.clone().expand(&self.scores)));
        let padding = padding.as_ref().map(elements);
        let starts = start.as_ref().map(Array::values);
        let score = |query: usize, j: usize| {
            let sequence = query / (h * l);
            if !self.sees(starts.as_ref().map(|starts| starts[sequence].to_i64()), query % l, j) {
                return Noisy::exact(HIDDEN);
            }
            let bias = bias.as_ref().map_or(Noisy::default(), |bias| bias[query * s + j]);
            let mask = padding.as_ref().map_or(bias, |padding| bias + padding[sequence * s + j]);
            dot(&q[query * d..][..d], &k[self.key(query, j) * d..][..d]) * self.scale() + mask
        };
        (0..self.queries() * s).map(|at| score(at / s, at % s)).collect()
    }

    fn logsumexp(&self, scores: &[Noisy]) -> Vec<Noisy> {
        let sinks = self.inputs.sinks.as_ref().map(elements);
        let total = |(query, row): (usize, &[Noisy])| {
            let mut row = row.to_vec();
            row.extend(sinks.as_ref().map(|sinks| sinks[query]));
            let (greatest, rest) = shifted_logsumexp(&row);
            if greatest.value.is_finite() { greatest + rest } else { greatest }
        };
        scores.chunks(self.scores[3]).enumerate().map(total).collect()
    }

    /// Matrix units take these in the operands' own dtype.
    fn probabilities(&self, scores: &[Noisy], logsumexp: &[Noisy]) -> Vec<Noisy> {
        let each = |(at, &score)| share(score, logsumexp[at / self.scores[3]]).through(self.dtype);
        scores.iter().enumerate().map(each).collect()
    }

    /// `x`, which has a value for each score, after dropout. The rule is spelt out here, as a
    /// change to it would alter what users' seeds give.
    fn dropped(&self, x: &[Noisy]) -> Vec<Noisy> {
        let Some(seed) = &self.inputs.seed else { return x.to_vec() };
        let seed = seed.values()[0].to_i64();
        let s = self.scores[3];
        let gain = Noisy::exact(1.0 / (1.0 - self.options.dropout)).through(self.dtype.widened());
        let each = |(at, &x): (usize, &Noisy)| {
            let query = (at / s) as i64;
            let j = (at % s) as i64;
            let drawn = (threefry(seed, (query << 32) + j / 4) >> (j % 4 * 16)) as u16;
            let is_kept = f64::from(drawn) >= (self.options.dropout * 65536.0).round();
            if is_kept { x * gain } else { Noisy::default() }
        };
        x.iter().enumerate().map(each).collect()
    }

    /// For each query, the rows of `x` for its keys, weighted.
    fn over_keys(&self, weights: &[Noisy], x: &Array) -> Vec<Noisy> {
        let s = self.scores[3];
        let width = x.shape()[3];
        let x = elements(x);
        let each = |query: usize, column: usize| {
            (0..s).map(|j| weights[query * s + j] * x[self.key(query, j) * width + column]).sum()
        };
        (0..self.queries() * width).map(|at| each(at / width, at % width)).collect()
    }

    /// For each key, the rows of `x` for its queries, weighted.
    fn over_queries(&self, weights: &[Noisy], x: &Array) -> Vec<Noisy> {
        let [b, h, l, s] = self.scores;
        let width = x.shape()[3];
        let x = elements(x);
        let each = |key: usize, column: usize| {
            let queries = (key / s * self.group * l..).take(self.group * l);
            queries.map(|query| weights[query * s + key % s] * x[query * width + column]).sum()
        };
        (0..b * h / self.group * s * width).map(|at| each(at / width, at % width)).collect()
    }

    /// Both outputs of the forward, with their specs.
    fn results(&self, draw: &mut Draw, scores: &[Noisy]) -> [(Spec, Vec<Noisy>); 2] {
        let [b, h, l, _] = self.scores;
        let logsumexp = self.logsumexp(scores);
        let weights = self.dropped(&self.probabilities(scores, &logsumexp));
        let out = heads_output(draw, self.dtype, &[b, h, l, self.inputs.v.shape()[3]]);
        [
            (out, self.over_keys(&weights, &self.inputs.v)),
            (statistic(self.dtype, &[b, h, l]), logsumexp),
        ]
    }

    fn forward(self, draw: &mut Draw) -> Case {
        let results = self.results(draw, &self.scores());
        let inputs = self.inputs.list().collect();
        let case = named_case(Named::Attention(self.options), inputs, results.into());
        assert!(self.options.fits(&specs(&case), &case.outputs));
        case
    }

    fn backward(self, draw: &mut Draw) -> Case {
        let (dtype, [b, h, l, s]) = (self.dtype, self.scores);
        let Inputs { q, k, v, bias, sinks, .. } = &self.inputs;
        let e = v.shape()[3];
        let scores = self.scores();
        let [(out_array, out), (logsumexp_array, logsumexp)] =
            self.results(draw, &scores).map(|(spec, values)| saved(&spec, &values));
        let grad_array = heads(draw, dtype, [b, h, l, e]);
        let grad = elements(&grad_array);
        let values = elements(v);

        let probabilities = self.probabilities(&scores, &logsumexp);
        let deltas: Vec<_> = grad.chunks(e).zip(out.chunks(e)).map(|(a, b)| dot(a, b)).collect();
        let dweight =
            |at: usize| dot(&grad[at / s * e..][..e], &values[self.key(at / s, at % s) * e..][..e]);
        let dweights = self.dropped(&Vec::from_iter((0..scores.len()).map(dweight)));
        let dscore = |at: usize| probabilities[at] * (dweights[at] - deltas[at / s]);
        let dscores: Vec<_> = (0..scores.len()).map(dscore).collect();
        let scaled = |dscore: &Noisy| (dscore.through(dtype) * self.scale()).through(dtype);
        let dproducts: Vec<_> = dscores.iter().map(scaled).collect();
        let weights = self.dropped(&probabilities);

        let mut results = vec![
            (heads_output(draw, dtype, q.shape()), self.over_keys(&dproducts, k)),
            (heads_output(draw, dtype, k.shape()), self.over_queries(&dproducts, q)),
            (heads_output(draw, dtype, v.shape()), self.over_queries(&weights, &grad_array)),
        ];
        if let Some(sinks) = sinks {
            let dsink = |(query, sink): (usize, Noisy)| {
                Noisy::default() - share(sink, logsumexp[query]) * deltas[query]
            };
            let dsinks = elements(sinks).into_iter().enumerate().map(dsink).collect();
            results.push((statistic(dtype, sinks.shape()), dsinks));
        }
        if let Some(bias) = bias
            && !draw.one_in(4)
        {
            let spec = statistic(dtype, bias.shape());
            let mut terms = vec![Vec::new(); spec.layout.numel()];
            for (at, dscore) in
                addresses(&spec.layout.expand(&self.scores)).into_iter().zip(dscores)
            {
                terms[at].push(dscore);
            }
            results.push((spec, terms.into_iter().map(|terms| terms.into_iter().sum()).collect()));
        }
        let inputs = [grad_array, out_array, logsumexp_array].into_iter().chain(self.inputs.list());
        let case = named_case(Named::AttentionBackward(self.options), inputs.collect(), results);
        assert!(self.options.fits_backward(&specs(&case), &case.outputs));
        case
    }
}

/// The probability of a score.
fn share(score: Noisy, logsumexp: Noisy) -> Noisy {
    if logsumexp.value.is_finite() { (score - logsumexp).exp() } else { Noisy::default() }
}

fn specs(case: &Case) -> Vec<Spec> {
    case.inputs.iter().map(|input| input.spec.clone()).collect()
}
