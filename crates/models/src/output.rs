//! What a Transformer computes on the way to its result: hidden states and attention maps.

use rushlight::nn::AttentionOptions;
use rushlight::prelude::*;

/// All that one pass computed, under the names that `transformers` gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// `[batch, positions, width]`: what a head reads.
    pub last_hidden_state: Tensor,
    /// The input of each layer, and then the last layer's output.
    pub hidden_states: Vec<Tensor>,
    /// For each layer, `[batch, heads, queries, keys]`: how much each position takes from each other.
    pub attentions: Vec<Tensor>,
    /// The same, from a decoder's positions to its encoder's. Other models have none.
    pub cross_attentions: Vec<Tensor>,
}

/// Goes through a pass with the layers, and gathers an [`Output`]. The default one keeps nothing,
/// and so lets attention run as one kernel.
#[derive(Debug, Default)]
pub(crate) struct Recorder {
    pub is_on: bool,
    pub hidden_states: Vec<Tensor>,
    pub attentions: Vec<Tensor>,
    pub cross_attentions: Vec<Tensor>,
}

impl Recorder {
    /// Runs a pass that returns its last hidden state, and keeps all that it shows.
    pub fn record(pass: impl FnOnce(&mut Self) -> Result<Tensor>) -> Result<Output> {
        let mut recorder = Self { is_on: true, ..Self::default() };
        let last_hidden_state = pass(&mut recorder)?;
        let Self { hidden_states, attentions, cross_attentions, .. } = recorder;
        Ok(Output { last_hidden_state, hidden_states, attentions, cross_attentions })
    }

    pub fn state(&mut self, state: &Tensor) {
        if self.is_on {
            self.hidden_states.push(state.clone());
        }
    }

    /// Scaled dot-product attention on queries, keys and values. A recorded pass has no cache.
    pub fn attend(&mut self, operands: [&Tensor; 3], options: AttentionOptions) -> Result<Tensor> {
        attend(operands, options, self.is_on.then_some(&mut self.attentions))
    }

    /// As [`attend`](Self::attend), on an encoder's keys and values.
    pub fn cross_attend(
        &mut self,
        operands: [&Tensor; 3],
        options: AttentionOptions,
    ) -> Result<Tensor> {
        attend(operands, options, self.is_on.then_some(&mut self.cross_attentions))
    }
}

fn attend(
    [query, key, value]: [&Tensor; 3],
    options: AttentionOptions,
    maps: Option<&mut Vec<Tensor>>,
) -> Result<Tensor> {
    let Some(maps) = maps else {
        return nn::scaled_dot_product_attention(query, key, value, options);
    };
    // Attending to the identity gives the weights themselves, whatever the options are.
    let [batch, groups, keys, _] = value.sizes()?;
    let identity = value.device().scope(|| Tensor::eye(keys))?.to(value.dtype())?;
    let identity = identity.expand([batch, groups, keys, keys])?;
    let weights = nn::scaled_dot_product_attention(query, key, &identity, options)?;
    let grouped = weights.unflatten(1, (groups, -1))?;
    maps.push(weights);
    grouped.matmul(&value.unsqueeze(2)?)?.flatten(1, 2)
}
