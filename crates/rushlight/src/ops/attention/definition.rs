//! Attention and its backward in plain ops, which hold all the scores at once.

use rushlight_kernel::attention::{Attention, DRAW_BITS, Inputs, KEYS_PER_BLOCK, Saved};
use rushlight_kernel::program::Binary;
use rushlight_kernel::{Named, Reduction, Spec};
use smallvec::smallvec;

use super::HIDDEN;
use crate::error::bail;
use crate::tensor::Tensors;
use crate::{DType, Result, Tensor, autocast};

/// Every output of attention or of its backward, with the dtypes and shapes of `outputs` but in any
/// layout.
pub(crate) fn define(op: &Named, inputs: &[Tensor], outputs: &[Spec]) -> Result<Tensors> {
    autocast(None, || match *op {
        Named::Attention(options) => {
            let definition = Definition::new(options, options.inputs(inputs))?;
            let Forward { output, scores, .. } = definition.forward()?;
            Ok(smallvec![output, definition.logsumexp(&scores)?])
        }
        Named::AttentionBackward(options) => {
            let (saved, inputs) = options.backward_inputs(inputs);
            let wants_bias = options.gradients(outputs).dbias.is_some();
            Definition::new(options, inputs)?.backward(saved, wants_bias)
        }
        _ => bail!(Unsupported, "{} is not attention", op.name()),
    })
}

/// One call's operands. All that is computed from them is widened.
pub(crate) struct Definition<'a> {
    options: Attention,
    inputs: Inputs<&'a Tensor>,
    wide: DType,
    batch: usize,
    heads: usize,
    key_heads: usize,
    queries: usize,
    keys: usize,
}

pub(crate) struct Forward {
    pub output: Tensor,
    /// After dropout.
    pub weights: Tensor,
    scores: Scores,
}

struct Scores {
    /// Scaled and masked. A row that sees no key would give NaN, so it holds zeros instead.
    values: Tensor,
    /// Which rows those are, if there can be any.
    blind: Option<Tensor>,
}

impl Scores {
    fn zero_blind_rows(&self, weights: Tensor) -> Result<Tensor> {
        match &self.blind {
            Some(blind) => blind.where_(0, weights),
            None => Ok(weights),
        }
    }
}

impl<'a> Definition<'a> {
    pub fn new(options: Attention, inputs: Inputs<&'a Tensor>) -> Result<Self> {
        let [batch, heads, queries, _] = inputs.q.sizes()?;
        let [_, key_heads, keys, _] = inputs.k.sizes()?;
        let wide = inputs.q.dtype().widened();
        Ok(Self { options, inputs, wide, batch, heads, key_heads, queries, keys })
    }

    pub fn forward(&self) -> Result<Forward> {
        let scores = self.scores()?;
        let mut weights = scores.values.clone();
        if weights.numel() > 0 {
            weights = self.with_sinks(&weights)?.softmax(3)?;
            if self.options.sinks {
                weights = weights.sliced(3, 0, self.keys, 1);
            }
            weights = self.dropped(scores.zero_blind_rows(weights)?, self.kept()?.as_ref())?;
        }
        let output = self.times(&weights, self.inputs.v)?.cast(self.inputs.q.dtype())?;
        Ok(Forward { output, weights, scores })
    }

    fn logsumexp(&self, scores: &Scores) -> Result<Tensor> {
        let total = self.with_sinks(&scores.values)?.logsumexp(3)?;
        let Some(blind) = &scores.blind else { return Ok(total) };
        let blind = blind.without(&[blind.rank() - 1])?;
        match self.inputs.sinks {
            Some(sinks) => blind.where_(sinks, total),
            None => blind.where_(HIDDEN, total),
        }
    }

    fn backward(&self, saved: Saved<&Tensor>, wants_bias: bool) -> Result<Tensors> {
        let Inputs { q, k, v, bias, sinks, .. } = self.inputs;
        let wide = self.wide;
        let scale = self.options.scale;
        let scores = self.scores()?;
        let kept = self.kept()?;
        let logsumexp = saved.logsumexp.unsqueeze(3)?;
        let probabilities =
            Tensor::map_as([&scores.values, &logsumexp], wide, |[score, total]| {
                (score - total).exp()
            })?;
        let probabilities = scores.zero_blind_rows(probabilities)?;

        // The mean of a row's gradients, weighted by its probabilities, is `grad · out`.
        let terms = Tensor::map_as([saved.grad, saved.out], wide, |[grad, out]| grad * out)?;
        let delta = terms.summed(&[3], wide)?;
        let dweights = self.dropped(self.times(saved.grad, &v.transposed(2, 3))?, kept.as_ref())?;
        let dscores =
            Tensor::map_as([&probabilities, &dweights, &delta], wide, |[p, dp, delta]| {
                p * (dp - delta)
            })?;

        let scaled = |x: Tensor| Tensor::map_as([&x], q.dtype(), |[x]| x * scale);
        let weights = self.dropped(probabilities, kept.as_ref())?;
        let mut gradients: Tensors = smallvec![
            scaled(self.times(&dscores, k)?)?,
            scaled(self.summed_over_queries(&dscores, q)?)?,
            self.summed_over_queries(&weights, saved.grad)?.cast(q.dtype())?,
        ];
        if let Some(sinks) = sinks {
            let operands = [sinks, saved.logsumexp, &delta.without(&[3])?];
            gradients.push(Tensor::map_as(operands, wide, |[sink, total, delta]| {
                total.eq(HIDDEN).select(0, -(sink - total).exp() * delta)
            })?);
        }
        if let Some(bias) = bias
            && wants_bias
        {
            gradients.push(dscores.summed_to(bias.shape())?);
        }
        Ok(gradients)
    }

    /// The queries that share keys form one tall matrix, so keys are never repeated.
    fn tall(&self, x: &Tensor) -> Result<Tensor> {
        let rows = self.heads / self.key_heads.max(1) * self.queries;
        x.cast(self.wide)?.reshaped(&[self.batch, self.key_heads, rows, x.shape()[3]])
    }

    /// A row for each query, times a matrix for each key head.
    fn times(&self, rows: &Tensor, matrices: &Tensor) -> Result<Tensor> {
        let product = self.tall(rows)?.matmul(&matrices.cast(self.wide)?)?;
        product.reshaped(&[self.batch, self.heads, self.queries, matrices.shape()[3]])
    }

    /// For each key, the sum of the queries' `rows`, each times its weight.
    fn summed_over_queries(&self, weights: &Tensor, rows: &Tensor) -> Result<Tensor> {
        self.tall(weights)?.transposed(2, 3).matmul(&self.tall(rows)?)
    }

    fn scores(&self) -> Result<Scores> {
        let Attention { scale, bias, padding, window, .. } = self.options;
        let products = self.times(self.inputs.q, &self.inputs.k.transposed(2, 3))?;
        let mask = if products.numel() > 0 { self.mask()? } else { None };
        let Some(mask) = mask else {
            return Ok(Scores { values: products.try_mul(scale)?, blind: None });
        };
        // Causality alone leaves every query the first key.
        if !bias && !padding && window.is_none() {
            let values =
                Tensor::map_as([&products, &mask], self.wide, |[x, mask]| x * scale + mask);
            return Ok(Scores { values: values?, blind: None });
        }
        let blind = mask.reduced(Reduction::Max, &[mask.rank() - 1], self.wide)?.eq(HIDDEN)?;
        let values = Tensor::map_as([&products, &mask, &blind], self.wide, |[x, mask, blind]| {
            blind.select(0, x * scale + mask)
        })?;
        Ok(Scores { values, blind: Some(blind) })
    }

    /// All that is added to the scores.
    fn mask(&self) -> Result<Option<Tensor>> {
        let padding = self.inputs.padding.map(|x| x.reshaped(&[self.batch, 1, 1, self.keys]));
        let mut sum: Option<Tensor> = None;
        for term in [self.inputs.bias.cloned(), padding.transpose()?, self.band()?].iter().flatten()
        {
            let term = term.cast(self.wide)?;
            sum = Some(match sum {
                Some(sum) => sum.try_add(term)?,
                None => term,
            });
        }
        Ok(sum)
    }

    /// The mask that depends only on positions.
    fn band(&self) -> Result<Option<Tensor>> {
        let Attention { causal, window, start, .. } = self.options;
        if !causal && window.is_none() && !start {
            return Ok(None);
        }
        let [behind, ahead] = self.options.reach(isize::MAX as usize);
        let [query, key] = Tensor::coordinates(self.queries, self.keys, self.inputs.q.device())?;
        let Some(start) = self.inputs.start else {
            return Ok(Some(Tensor::map_as([&query, &key], self.wide, |[query, key]| {
                ((query - key).le(behind) & (key - query).le(ahead)).select(0.0, HIDDEN)
            })?));
        };
        let start = start.reshaped(&[self.batch, 1, 1, 1])?;
        Ok(Some(Tensor::map_as([&query, &key, &start], self.wide, |[query, key, start]| {
            let key = key - start.maximum(0).minimum(self.keys);
            let near = (query - key).le(behind) & (key - query).le(ahead);
            (near & key.lt(self.queries)).select(0.0, HIDDEN)
        })?))
    }

    fn with_sinks(&self, scores: &Tensor) -> Result<Tensor> {
        match self.inputs.sinks {
            Some(sinks) => Tensor::cat(&[scores.clone(), sinks.unsqueeze(3)?], 3),
            None => Ok(scores.clone()),
        }
    }

    /// Which weights dropout keeps, by the rule of [`draws`](rushlight_kernel::attention::draws).
    fn kept(&self) -> Result<Option<Tensor>> {
        let Some(seed) = self.inputs.seed else { return Ok(None) };
        let rows = self.batch * self.heads * self.queries;
        let [query, key] = Tensor::coordinates(rows, self.keys, seed.device())?;
        let query = query.reshaped(&[self.batch, self.heads, self.queries, 1])?;
        let least_kept = i64::from(self.options.least_kept());
        let kept = Tensor::map_as([&query, &key, seed], DType::Bool, |[query, key, seed]| {
            let block = key >> i64::from(KEYS_PER_BLOCK.ilog2());
            let bits = seed.binary(Binary::Threefry, (query << 32) | block);
            let place = (key & (KEYS_PER_BLOCK - 1)) * DRAW_BITS;
            ((bits >> place) & ((1i64 << DRAW_BITS) - 1)).ge(least_kept)
        });
        kept.map(Some)
    }

    fn dropped(&self, x: Tensor, kept: Option<&Tensor>) -> Result<Tensor> {
        let Some(kept) = kept else { return Ok(x) };
        let gain = self.options.gain();
        Tensor::map_as([&x, kept], self.wide, |[x, kept]| x * kept.select(x.constant(gain), 0))
    }
}
