//! A GPT in the form of GPT-2, of any size.

use rushlight::nn::{AttentionOptions, Embedding, LayerNorm, Linear, init};
use rushlight::prelude::*;

#[derive(Module)]
pub struct Gpt {
    token: Embedding,
    position: Embedding,
    blocks: Vec<Block>,
    norm: LayerNorm,
}

impl Gpt {
    pub fn new(
        vocabulary: usize,
        context: usize,
        width: usize,
        heads: usize,
        layers: usize,
    ) -> Result<Self> {
        let table = |rows| {
            Variable::parameter(init::normal([rows, width], 0.0, 0.02)?)
                .map(Embedding::from_variable)
        };
        let token = table(vocabulary)?;
        let position = table(context)?;
        let blocks = (0..layers).map(|_| Block::new(width, heads)).collect::<Result<_>>()?;
        Ok(Self { token, position, blocks, norm: LayerNorm::new(width)? })
    }
}

impl Layer for Gpt {
    /// From `[batch, time]` ids to `[batch, time, vocabulary]` logits.
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self.token.forward(ids)? + self.position.weight.get().narrow(0, 0, ids.size(1)?)?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.forward(&x))?;
        self.norm.forward(&x)?.linear(&self.token.weight.get(), None)
    }
}

#[derive(Module)]
struct Block {
    heads: usize,
    norm1: LayerNorm,
    norm2: LayerNorm,
    qkv: Linear,
    out: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(width: usize, heads: usize) -> Result<Self> {
        Ok(Self {
            heads,
            norm1: LayerNorm::new(width)?,
            norm2: LayerNorm::new(width)?,
            qkv: Linear::new(width, 3 * width)?,
            out: Linear::new(width, width)?,
            up: Linear::new(width, 4 * width)?,
            down: Linear::new(4 * width, width)?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [batch, time, _] = x.sizes()?;
        let qkv =
            self.qkv.forward(&self.norm1.forward(x)?)?.reshape((batch, time, 3, self.heads, -1))?;
        let [q, k, v] = [0, 1, 2].map(|part| qkv.select(2, part)?.transpose(1, 2));
        let mixed = nn::scaled_dot_product_attention(
            &q?,
            &k?,
            &v?,
            AttentionOptions::default().is_causal(true),
        )?;
        let x = x + self.out.forward(&mixed.transpose(1, 2)?.flatten(2, 3)?)?;
        Ok(&x + self.down.forward(&self.up.forward(&self.norm2.forward(&x)?)?.gelu_tanh())?)
    }
}
