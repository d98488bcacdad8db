//! Attention as ONNX's operator of that name, or spelt out where that cannot serve.

use rushlight::Result;
use rushlight_graph::View;
use rushlight_kernel::attention::{Attention, Inputs};

use super::draft::{Draft, Wire};
use crate::error::ensure;
use crate::proto::Attribute;

/// The first opset that has the operator.
const ATTENTION_OPSET: u32 = 23;

impl Draft {
    pub fn attention(
        &mut self,
        options: &Attention,
        operands: &[View],
        shape: &[usize],
    ) -> Result<Wire> {
        let has_state = options.start || options.drops();
        ensure!(!has_state, Unsupported, "attention with dropout or a cache cannot be exported");
        let inputs = options.inputs(operands);
        let [q, k, v] = self.wholes(operands)?;
        let [heads, queries, keys] = [q.shape[1], q.shape[2], k.shape[2]];
        let mask = self.attention_mask(options, inputs, &q, keys)?;

        if self.opset >= ATTENTION_OPSET && options.scale > 0.0 && !options.sinks {
            // The operator pads a short mask, where we broadcast it.
            let mask = mask.map(|mask| {
                let leading = &mask.shape[..mask.shape.len().saturating_sub(2)];
                self.expand(&mask, &[leading, &[queries, keys]].concat())
            });
            let attributes = [
                Attribute::float("scale", options.scale),
                Attribute::int("is_causal", options.causal.into()),
            ];
            let operands = Vec::from_iter([&q, &k, &v].into_iter().chain(&mask));
            return Ok(self.op("Attention", &operands, &attributes, shape));
        }

        let [k, v] = [k, v].map(|x| self.repeat_heads(x, heads));
        let k = self.transpose(&k, &[0, 1, 3, 2]);
        let products = self.op("MatMul", &[&q, &k], &[], &[shape[0], heads, queries, keys]);
        let mut scores = self.with("Mul", &products, options.scale);
        let can_hide_all = mask.is_some();
        let mut mask = mask;
        if options.causal {
            let query = self.positions(&[queries, 1]);
            let key = self.positions(&[keys]);
            let seen = self.zip("LessOrEqual", &[&key, &query]);
            mask = Some(self.hide_unless(&seen, mask, &q));
        }
        if let Some(mask) = mask {
            scores = self.zip("Add", &[&scores, &mask]);
        }
        let mut weights = match inputs.sinks {
            Some(sinks) => self.softmax_with_sinks(scores, sinks)?,
            None => self.zip("Softmax", &[&scores]),
        };
        if can_hide_all {
            let blind = self.zip("IsNaN", &[&weights]);
            let zero = self.scalar(0, q.dtype);
            weights = self.zip("Where", &[&blind, &zero, &weights]);
        }
        Ok(self.op("MatMul", &[&weights, &v], &[], shape))
    }

    /// The bias, the padding and the window, as one thing to add to the scores.
    fn attention_mask(
        &mut self,
        options: &Attention,
        inputs: Inputs<&View>,
        q: &Wire,
        keys: usize,
    ) -> Result<Option<Wire>> {
        let mut mask = inputs.bias.map(|bias| self.lean(bias)).transpose()?;
        if let Some(padding) = inputs.padding {
            let padding = self.whole(padding)?;
            let padding = self.reshape(&padding, &[q.shape[0], 1, 1, keys]);
            mask = Some(match mask {
                Some(bias) => self.zip("Add", &[&bias, &padding]),
                None => padding,
            });
        }
        if let Some(window) = options.window {
            let query = self.positions(&[q.shape[2], 1]);
            let key = self.positions(&[keys]);
            let difference = self.zip("Sub", &[&query, &key]);
            let distance = self.zip("Abs", &[&difference]);
            let seen = self.with("Less", &distance, i64::try_from(window).unwrap_or(i64::MAX));
            mask = Some(self.hide_unless(&seen, mask, q));
        }
        Ok(mask)
    }

    fn hide_unless(&mut self, seen: &Wire, mask: Option<Wire>, q: &Wire) -> Wire {
        let mask = mask.unwrap_or_else(|| self.scalar(0, q.dtype));
        let hidden = self.scalar(f64::NEG_INFINITY, q.dtype);
        self.zip("Where", &[seen, &mask, &hidden])
    }

    fn repeat_heads(&mut self, x: Wire, heads: usize) -> Wire {
        let &[batch, own, len, width] = &x.shape[..] else { return x };
        let x = self.reshape(&x, &[batch, own, 1, len, width]);
        let x = self.expand(&x, &[batch, own, heads / own, len, width]);
        self.reshape(&x, &[batch, heads, len, width])
    }

    fn softmax_with_sinks(&mut self, scores: Wire, sinks: &View) -> Result<Wire> {
        let dtype = scores.dtype;
        let keys = scores.shape[3];
        let sinks = self.whole(sinks)?;
        let sinks = self.reshape(&sinks, &[&sinks.shape[..], &[1]].concat());
        let scores = self.cast(&scores, sinks.dtype);
        let joined = self.concat(&[scores, sinks], 3);
        let weights = self.zip("Softmax", &[&joined]);
        let weights = self.slice(&weights, 3, [0, -1, 1], keys);
        Ok(self.cast(&weights, dtype))
    }
}
