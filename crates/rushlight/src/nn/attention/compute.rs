//! Attention by the named kernel, and by its definition.

use rushlight_kernel::{Layout, Named, Op, Reduction, Spec};
use smallvec::{SmallVec, smallvec};

use super::Problem;
use super::mask::{HIDDEN, added, band};
use crate::compile::exposed;
use crate::dispatch::Kernel;
use crate::ops::{Backward, Fused, Slot};
use crate::{Result, Tensor, autograd};

impl Problem {
    pub fn output(&self) -> Result<Tensor> {
        if self.dropout > 0.0 {
            return Ok(self.by_definition()?.0);
        }
        let ([batch, heads, queries, _], [.., keys, width]) =
            (self.q.sizes::<4>()?, self.v.sizes::<4>()?);
        let mask = self.mask.as_ref().map(|mask| mask.expanded(&[batch, heads, queries, keys]));
        let mask = mask.transpose()?;
        let inputs: SmallVec<[_; 4]> =
            [&self.q, &self.k, &self.v].into_iter().chain(&mask).collect();
        // With heads inside positions in memory, splitting and merging them copies nothing.
        let by_position = |shape: &[usize]| Spec {
            dtype: self.q.dtype(),
            layout: Layout::dense(shape, [0, 2, 1, 3].into_iter()),
        };
        let outputs = [
            by_position(&[batch, heads, queries, width]),
            Spec::contiguous(self.q.dtype().widened(), &[batch, heads, queries]),
        ];
        let forward = Kernel::new(Op::Named(Named::Attention(self.attention)), &inputs, outputs);
        if let Some(sinks) = &self.sinks {
            return self.with_sinks(forward, sinks);
        }
        let statistics = [Slot::Grad, Slot::Output(0), Slot::Output(1)];
        let backward = Backward {
            op: Op::Named(Named::AttentionBackward(self.attention)),
            reads: statistics.into_iter().chain((0..inputs.len()).map(Slot::Input)).collect(),
            gives: (0..3).map(|input| (input, by_position(inputs[input].shape()))).collect(),
        };
        let attention = self.attention;
        Fused { forward, backward: smallvec![backward] }.run(move |x| {
            let (q, k, v, mask) = (x[0].clone(), x[1].clone(), x[2].clone(), x.get(3).cloned());
            Ok(Self { q, k, v, mask, sinks: None, attention, dropout: 0.0 }.by_definition()?.0)
        })
    }

    /// A sink only rescales each row, by an amount that follows from the kernel's statistic. That
    /// has no gradient, and other formats lack it, so training and export go by the definition.
    fn with_sinks(&self, kernel: Kernel, sinks: &Tensor) -> Result<Tensor> {
        let trains = autograd::wanted(kernel.inputs) || autograd::wanted(&[sinks]);
        let is_empty = kernel.inputs.iter().any(|x| x.numel() == 0);
        if trains || is_empty || exposed::is_exposing() || !kernel.is_accepted() {
            return Ok(self.by_definition()?.0);
        }
        let outputs = kernel.run()?;
        let inputs = [&outputs[0], &outputs[1].unsqueeze(-1)?, sinks];
        Tensor::map_as(inputs, self.q.dtype(), |[output, logsumexp, sink]| {
            logsumexp.eq(HIDDEN).select(0, output * (logsumexp - sink).sigmoid())
        })
    }

    /// The result and the widened weights, in plain ops.
    pub fn by_definition(&self) -> Result<(Tensor, Tensor)> {
        let ([batch, heads, queries, _], [_, shared, keys, width]) =
            (self.q.sizes()?, self.v.sizes()?);
        let wide = self.q.dtype().widened();
        // The queries that share keys form one tall matrix, so keys are never repeated.
        let tall = |x: &Tensor| {
            x.reshaped(&[batch, shared, heads / shared.max(1) * queries, x.shape()[3]])
        };
        let scores = tall(&self.q.cast(wide)?)?.matmul(&self.k.cast(wide)?.transposed(2, 3))?;
        let weights = self.weights(&scores.reshaped(&[batch, heads, queries, keys])?)?;
        let output = tall(&weights)?.matmul(&self.v.cast(wide)?)?;
        Ok((output.reshaped(&[batch, heads, queries, width])?.cast(self.q.dtype())?, weights))
    }

    fn weights(&self, scores: &Tensor) -> Result<Tensor> {
        let ([batch, heads, queries, keys], scale) = (scores.sizes()?, self.attention.scale);
        let wide = scores.dtype();
        if scores.numel() == 0 {
            return Ok(scores.clone());
        }
        let causal = self.attention.causal.then(|| band(scores, [queries, keys], None, true, None));
        let (scores, blind) = match added(self.mask.clone(), causal.transpose()?)? {
            None => (scores.try_mul(scale)?, None),
            Some(mask) => {
                // A row that sees nothing would be NaN. It is let see all, and zeroed afterwards.
                let best = mask.reduced(Reduction::Max, &[mask.rank() - 1], mask.dtype())?;
                let blind = best.eq(HIDDEN)?;
                let masked = Tensor::map_as([scores, &mask, &blind], wide, |[x, mask, blind]| {
                    blind.select(0, x * scale + mask)
                })?;
                (masked, self.mask.is_some().then_some(blind))
            }
        };
        let weights = match &self.sinks {
            None => scores.softmax(3)?,
            Some(sinks) => {
                let sinks = sinks.expanded(&[batch, heads, queries, 1])?;
                Tensor::cat(&[scores, sinks], 3)?.softmax(3)?.sliced(3, 0, keys, 1)
            }
        };
        let weights = blind.iter().try_fold(weights, |weights, blind| blind.where_(0, weights))?;
        weights.dropout(self.dropout, true)
    }
}
