//! Attention. Even seeds give the forward, and odd ones the backward.

use rushlight_kernel::named::Attention;
use rushlight_kernel::{Backend, DType, Layout, Named, Scalar, Spec};

use super::{Noisy, elements, float_dtype, named_case, saved, shifted_logsumexp, statistic};
use crate::array::Array;
use crate::case::family;
use crate::draw::{Draw, Values};
use crate::{Options, Report};

/// Heads as a model has them, split from one projection, or else any view.
fn heads(draw: &mut Draw, dtype: DType, shape: [usize; 4]) -> Array {
    let split = Layout::dense(&shape, [0, 2, 1, 3].into_iter());
    let layout = if draw.one_in(2) { split } else { draw.distinct_view(&shape) };
    draw.fill(dtype, layout, Values::Moderate)
}

/// A mask that hides some keys, and all of them from some queries.
fn mask(draw: &mut Draw, dtype: DType, shape: [usize; 4]) -> Array {
    let stored = [0, 1, 2, 3].map(|dim| if dim < 3 && draw.one_in(2) { 1 } else { shape[dim] });
    let mut values = Vec::new();
    for _ in 0..stored[..3].iter().product() {
        let hidden = draw.pick(&[0, 0, shape[3] / 2, shape[3] - 1, shape[3]]);
        let each =
            |key| if key < hidden || draw.one_in(5) { -f64::INFINITY } else { draw.signed() };
        values.extend((0..shape[3]).map(each).map(Scalar::from));
    }
    Array::new(dtype, draw.distinct_view(&stored), values).expand(&shape)
}

fn dot(a: &[Noisy], b: &[Noisy]) -> Noisy {
    a.iter().zip(b).map(|(&a, &b)| a * b).sum()
}

/// Causal, masked and grouped attention, from one query to several tiles, and its gradients.
pub fn attention(backend: &'static dyn Backend, options: &Options) -> Report {
    family(backend, options, |draw| {
        let dtype = float_dtype(draw);
        let (b, hk, shared) = (draw.scaled(2, 1), draw.between(1, 2), draw.pick(&[1, 1, 2, 3]));
        let (h, s) = (hk * shared, draw.scaled(20, 200));
        let other = draw.scaled(20, 140 / shared);
        let l = draw.pick(&[1, other, other, s.min(140 / shared)]);
        let d = draw.pick(&[1, 5, 8, 16, 32, 32, 64, 64, 80, 128]);
        let e = draw.pick(&[d, d, d, 3, 16]);
        let attention = Attention { scale: 1.0 / (d as f64).sqrt(), causal: draw.one_in(2) };
        let shapes = [[b, h, l, d], [b, hk, s, d], [b, hk, s, e]];
        let mut inputs = Vec::from(shapes.map(|shape| heads(draw, dtype, shape)));
        inputs.extend(draw.one_in(3).then(|| mask(draw, dtype, [b, h, l, s])));

        let ([q, k, v], mask) =
            ([0, 1, 2].map(|i| elements(&inputs[i])), inputs.get(3).map(elements));
        let (queries, scale) = (b * h * l, Noisy::exact(attention.scale).through(dtype.widened()));
        let key = |query: usize, j: usize| query / l / shared * s + j;
        let score = |query: usize, j: usize| match attention.causal && j > query % l {
            true => Noisy::exact(f64::NEG_INFINITY),
            false => {
                let bias = mask.as_ref().map_or(Noisy::default(), |mask| mask[query * s + j]);
                dot(&q[query * d..][..d], &k[key(query, j) * d..][..d]) * scale + bias
            }
        };
        let scores: Vec<_> = (0..queries * s).map(|at| score(at / s, at % s)).collect();
        let totals = scores.chunks(s).map(shifted_logsumexp);
        let totals: Vec<_> =
            totals.map(|(a, b)| if a.value.is_finite() { a + b } else { a }).collect();
        // Matrix units take the weights in the operands' own dtype.
        let weights = |totals: &[Noisy]| -> Vec<Noisy> {
            let weight = |at: usize| match totals[at / s].value.is_finite() {
                true => (scores[at] - totals[at / s]).exp().through(dtype),
                false => Noisy::default(),
            };
            (0..scores.len()).map(weight).collect()
        };
        let over_keys = |p: &[Noisy], x: &[Noisy], width: usize| -> Vec<Noisy> {
            let each = |i: usize, c| (0..s).map(|j| p[i * s + j] * x[key(i, j) * width + c]).sum();
            (0..queries * width).map(|at| each(at / width, at % width)).collect()
        };
        let out = over_keys(&weights(&totals), &v, e);
        let (output, per_query) =
            (heads_output(draw, dtype, [b, h, l, e]), statistic(dtype, &[b, h, l]));
        if draw.seed % 2 == 0 {
            let results = vec![(output, out), (per_query, totals)];
            return named_case(Named::Attention(attention), inputs, results);
        }

        let grad = heads(draw, dtype, [b, h, l, e]);
        let ((result, out), (logsumexp, totals)) =
            (saved(&output, &out), saved(&per_query, &totals));
        let (g, p) = (elements(&grad), weights(&totals));
        let mut ds = Vec::new();
        for (i, (g, out)) in g.chunks(e).zip(out.chunks(e)).enumerate() {
            let delta = dot(g, out);
            let each = |j| p[i * s + j] * (dot(g, &v[key(i, j) * e..][..e]) - delta);
            ds.extend((0..s).map(|j| (each(j).through(dtype) * scale).through(dtype)));
        }
        let over_queries = |p: &[Noisy], x: &[Noisy], width: usize| -> Vec<Noisy> {
            let each = |key: usize, c: usize| {
                let queries = (key / s * shared * l..).take(shared * l);
                queries.map(|i| p[i * s + key % s] * x[i * width + c]).sum()
            };
            (0..b * hk * s * width).map(|at| each(at / width, at % width)).collect()
        };
        let gradients = [over_keys(&ds, &k, d), over_queries(&ds, &q, d), over_queries(&p, &g, e)];
        let outputs = shapes.map(|shape| heads_output(draw, dtype, shape));
        let inputs = [vec![grad, result, logsumexp], inputs].concat();
        let results = outputs.into_iter().zip(gradients).collect();
        named_case(Named::AttentionBackward(attention), inputs, results)
    })
}

fn heads_output(draw: &mut Draw, dtype: DType, shape: [usize; 4]) -> Spec {
    let split = Layout::dense(&shape, [0, 2, 1, 3].into_iter());
    Spec { dtype, layout: if draw.one_in(2) { split } else { draw.dense(&shape) } }
}
